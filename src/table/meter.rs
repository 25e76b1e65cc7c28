//! Counters, kept for each Lock name, and the samples behind the percentiles.

use std::borrow::Cow;

use super::{Table, WaiterId};

/// One more arrival passes between samples for every this many records that are inside, which
/// keeps the samples in flight to a few hundred however deep the queues are.
const RECORDS_PER_SAMPLE_STEP: u64 = 64;
/// Likewise for every this many records since a burst began.
const BURST_PER_SAMPLE_STEP: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MeterId(u32);

impl MeterId {
    pub const GUARDS: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub received: u64,
    pub granted: u64,
    pub refused: u64,
    pub cancelled: u64,
    pub released: u64,
    pub expired: u64,
    pub forced: u64,
    pub times_full: u64,
}

/// A level, and the highest that it has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Gauge {
    pub now: u64,
    pub peak: u64,
}

impl Gauge {
    #[inline]
    pub fn rise(&mut self) {
        self.now += 1;
        if self.now > self.peak {
            self.peak = self.now;
        }
    }

    #[inline]
    pub fn fall(&mut self) {
        self.now -= 1;
    }
}

pub(crate) struct Meter {
    pub name: Cow<'static, str>,
    pub totals: Totals,
    pub held: Gauge,
    pub waiting: Gauge,
    pub buffered_bytes: usize,
    pub stopped_ports: usize,
    /// Whether any port was stopped when the history last looked.
    pub(super) was_seen_stopped: bool,
    /// The values of `totals.received` at the last sample and the next.
    last_sample: u64,
    pub(super) next_sample: u64,
    /// Its value when traffic was last calm.
    last_calm: u64,
}

/// A step in the life of a sampled record. The set supplies the time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sample {
    /// The record stands for `weight` arrivals. One of the next two steps follows at once.
    Arrived {
        meter: MeterId,
        weight: u64,
    },
    Queued(WaiterId),
    Granted {
        token: u64,
    },
    /// The record left its queues. `Granted` follows at once if that is why.
    Dequeued(WaiterId),
    Released {
        token: u64,
    },
}

impl<K> Table<K> {
    /// The meter of this name, which lasts as long as the table.
    pub fn meter_named(&mut self, name: Cow<'static, str>) -> MeterId {
        *self.meter_ids.entry(name).or_insert_with_key(|name| {
            self.meters.push(Meter::new(name.clone()));
            MeterId(self.meters.len() as u32 - 1)
        })
    }

    pub fn meters(&self) -> &[Meter] {
        &self.meters
    }

    #[inline(always)]
    pub(super) fn meter_mut(&mut self, meter: MeterId) -> &mut Meter {
        &mut self.meters[meter.index()]
    }

    /// Counts an arrival, and says whether it is sampled.
    #[inline(always)]
    pub(super) fn receive(&mut self, id: MeterId) -> bool {
        let meter = self.meter_mut(id);
        meter.totals.received += 1;
        let sampled = meter.totals.received >= meter.next_sample;
        if sampled {
            self.begin_sample(id);
        }
        sampled
    }

    #[cold]
    fn begin_sample(&mut self, id: MeterId) {
        let stride = self.moments.stride();
        let meter = self.meter_mut(id);
        let weight = meter.totals.received - meter.last_sample;
        meter.last_sample = meter.totals.received;
        meter.next_sample = meter.last_sample + meter.sample_gap(stride);
        self.sample(Sample::Arrived { meter: id, weight });
    }

    #[cold]
    pub(super) fn sample(&mut self, sample: Sample) {
        self.chores.samples.push(sample);
        self.chores.ask_time();
    }

    /// Notes that the history has seen the table as it is.
    pub fn mark_observed(&mut self) {
        self.chores.wants_time = false;
        self.meters.iter_mut().for_each(|meter| meter.was_seen_stopped = meter.stopped_ports > 0);
    }

    /// Brings forward the samples that were planned in busier times.
    pub fn replan_samples(&mut self) {
        let stride = self.moments.stride();
        for meter in &mut self.meters {
            let gap = meter.sample_gap(stride);
            meter.next_sample = meter.next_sample.min(meter.totals.received + gap);
        }
    }
}

impl Meter {
    pub(super) fn new(name: Cow<'static, str>) -> Self {
        Self {
            name,
            totals: Totals::default(),
            held: Gauge::default(),
            waiting: Gauge::default(),
            buffered_bytes: 0,
            stopped_ports: 0,
            last_sample: 0,
            next_sample: 0,
            last_calm: 0,
            was_seen_stopped: false,
        }
    }

    /// Counts an arrival, unless it is due to be sampled.
    #[inline(always)]
    pub(super) fn receive_unsampled(&mut self) -> bool {
        let is_unsampled = self.totals.received + 1 < self.next_sample;
        if is_unsampled {
            self.totals.received += 1;
        }
        is_unsampled
    }

    #[inline(always)]
    pub(super) fn grant(&mut self) {
        self.totals.granted += 1;
        self.held.rise();
    }

    #[inline(always)]
    pub(super) fn release(&mut self) {
        self.totals.released += 1;
        self.held.fall();
    }

    /// The gap widens by degrees, so that a short burst is sampled from end to end.
    fn sample_gap(&mut self, stride: u64) -> u64 {
        if stride == 1 {
            self.last_calm = self.totals.received;
        }
        let stride =
            stride.min(1 + (self.totals.received - self.last_calm) / BURST_PER_SAMPLE_STEP);
        stride.max(1 + (self.held.now + self.waiting.now) / RECORDS_PER_SAMPLE_STEP)
    }
}
