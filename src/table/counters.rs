//! The counters of the table and of each name, and the samples behind the percentiles.

use std::borrow::Cow;

use ahash::AHashMap;

use super::{Notice, Table, WaiterId};

/// One more arrival passes between samples for every this many requests in the table, which keeps
/// the samples in flight to a few hundred however deep the queues are.
const REQUESTS_PER_SAMPLE_STEP: u64 = 64;

/// Names the counters that the clients of one name share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MeterId(u32);

impl MeterId {
    pub const GUARDS: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A level, and the highest that it has been.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    pub now: u64,
    pub peak: u64,
}

impl Gauge {
    #[inline(always)]
    pub(super) fn rise(&mut self) {
        self.now += 1;
        if self.now > self.peak {
            self.peak = self.now;
        }
    }
}

/// A request that has been received is waiting, held, refused, cancelled or else released.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub received: u64,
    pub waiting: Gauge,
    /// Those of the waiting that are in runs.
    pub in_runs: u64,
    pub held: Gauge,
    pub refused: u64,
    pub cancelled: u64,
    /// The refusals that were for a full buffer.
    pub overflows: u64,
    pub expired: u64,
    pub forced: u64,
    /// Releases and renewals of a hold that had been lost. Counted for the table only.
    pub late: u64,
    /// Releases by key or token that matched no hold. Counted for the table only.
    pub unmatched: u64,
}

/// A step in the life of a sampled request. The table's owner supplies the time.
#[derive(Clone, Copy, Debug)]
pub enum Sample {
    /// The request stands for `weight` arrivals. `Queued` or `Granted` follows at once.
    Arrived {
        meter: MeterId,
        weight: u64,
    },
    Queued(WaiterId),
    /// The request has left its queues. `Granted` follows at once if that is why.
    Dequeued(WaiterId),
    Granted {
        serial: u64,
    },
    Released {
        serial: u64,
    },
}

pub(super) struct Meters {
    pub total: Counters,
    named: Vec<(Cow<'static, str>, Counters)>,
    ids: AHashMap<Cow<'static, str>, MeterId>,
    /// The values of `total.received` at the last sample and at the next.
    last_sample: u64,
    next_sample: u64,
    sample_gap: u64,
}

impl Meters {
    pub fn new() -> Self {
        Self {
            total: Counters::default(),
            named: vec![("guards".into(), Counters::default())],
            ids: AHashMap::new(),
            last_sample: 0,
            next_sample: 0,
            sample_gap: 1,
        }
    }

    #[inline(always)]
    pub fn count(&mut self, meter: MeterId, change: impl Fn(&mut Counters)) {
        change(&mut self.total);
        change(&mut self.named[meter.index()].1);
    }

    fn gap(&self) -> u64 {
        let requests = self.total.held.now + self.total.waiting.now;
        self.sample_gap.max(1 + requests / REQUESTS_PER_SAMPLE_STEP)
    }
}

impl<K> Table<K> {
    /// The meter of this name, which lasts as long as the table.
    pub fn meter_named(&mut self, name: Cow<'static, str>) -> MeterId {
        let Meters { named, ids, .. } = &mut self.meters;
        *ids.entry(name).or_insert_with_key(|name| {
            named.push((name.clone(), Counters::default()));
            MeterId(named.len() as u32 - 1)
        })
    }

    pub fn counters(&self) -> &Counters {
        &self.meters.total
    }

    /// The name and counters of each meter, by [index](MeterId::index).
    pub fn meters(&self) -> &[(Cow<'static, str>, Counters)] {
        &self.meters.named
    }

    /// Samples one in `gap` arrivals from now on, or fewer while many requests are in the table.
    pub fn sample_every(&mut self, gap: u64) {
        let meters = &mut self.meters;
        meters.sample_gap = gap;
        meters.next_sample = meters.last_sample.saturating_add(meters.gap());
    }

    /// Counts an arrival, and says whether it is sampled.
    #[inline(always)]
    pub(super) fn receive(&mut self, meter: MeterId) -> bool {
        self.meters.count(meter, |counters| counters.received += 1);
        let is_sampled = self.meters.total.received >= self.meters.next_sample;
        if is_sampled {
            self.begin_sample(meter);
        }
        is_sampled
    }

    #[cold]
    fn begin_sample(&mut self, meter: MeterId) {
        let received = self.meters.total.received;
        let weight = received - std::mem::replace(&mut self.meters.last_sample, received);
        self.sample_every(self.meters.sample_gap);
        self.sample(Sample::Arrived { meter, weight });
    }

    #[cold]
    pub(super) fn sample(&mut self, sample: Sample) {
        self.notices.push(Notice::Sample(sample));
    }
}
