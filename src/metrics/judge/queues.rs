//! Whether the queues on the keys are growing, on which keys, and when the buffer will be full.

use std::time::Duration;

use super::{Evidence, LockEvidence, MIN_EVIDENCE};
use crate::metrics::trend::{Trend, WINDOWS};
use crate::metrics::{Blockage, Finding, Queue, Verdict};

/// Below this share of its limit, a buffer that grows may only be taking a burst.
const BURST_FILL: f64 = 0.25;
const REFUSED_SHARE: f64 = 0.1;
/// A key is hot with this share of the set's waiting records,
const HOT_SHARE: f64 = 0.3;
/// or with the first of these, if the deepest few queues have the second between them.
const HOT_AMONG_FEW: (f64, f64) = (0.1, 0.75);

impl<K: Clone> Evidence<'_, K> {
    /// Whether more is arriving than the buffer can go on taking.
    pub(super) fn is_pressed(&self) -> bool {
        let recent = self.trend.change(1, 0);
        let is_draining = recent.growth < -2.0 * recent.noise();
        let is_past_a_burst = self
            .fullest()
            .is_some_and(|lock| lock.fill() >= BURST_FILL && lock.buffered as f64 >= MIN_EVIDENCE);
        self.is_stopped_by(Blockage::BufferFull)
            || self.is_refusing()
            || (is_past_a_burst && !is_draining)
            || grows_steadily(&self.trend)
    }

    pub(super) fn is_refusing(&self) -> bool {
        let recent = self.trend.change(1, 0);
        recent.refused >= MIN_EVIDENCE.max(REFUSED_SHARE * recent.arrived)
    }

    fn is_stopped_by(&self, cause: Blockage) -> bool {
        self.locks.iter().any(|lock| lock.status.stop == Some(cause))
    }

    /// The hot keys of a Lock that is under pressure, each with its id.
    pub(super) fn hot_keys(&self) -> impl Iterator<Item = (u64, Finding<K>)> {
        let in_set = self.set.trend.now().waiting;
        let share = move |queue: &Queue<K>| queue.waiting as f64 / in_set.max(queue.waiting) as f64;
        let of_the_few: f64 = self.deepest.iter().map(|(_, queue)| share(queue)).sum();
        let least = if of_the_few >= HOT_AMONG_FEW.1 { HOT_AMONG_FEW.0 } else { HOT_SHARE };
        let hot = self.deepest.iter().filter(move |(_, queue)| share(queue) >= least);
        hot.map(move |(id, queue)| {
            let verdict = Verdict::HotKey { key: queue.key.clone(), share: share(queue) };
            let finding = Finding::new(verdict, self.shortfall() * share(queue));
            (*id, Finding { records: queue.waiting, keys: 1, ..finding })
        })
    }

    /// For a Lock that is under pressure, unless stalled keys have most of the waiting records.
    pub(super) fn overloaded(&self) -> Option<Finding<K>> {
        let is_from_stalls = 2 * self.set.blocked_waiters > self.set.trend.now().waiting;
        let finding = Finding::new(Verdict::Overloaded, self.shortfall());
        (!is_from_stalls).then_some(Finding { records: self.trend.now().waiting, ..finding })
    }

    /// The share of the arrivals that is not getting through. A full buffer holds up all of them.
    pub(super) fn shortfall(&self) -> f64 {
        let recent = self.trend.change(1, 0);
        match self.is_stopped_by(Blockage::BufferFull) {
            true => 1.0,
            false => ((recent.growth + recent.refused) / recent.arrived.max(1.0)).clamp(0.0, 1.0),
        }
    }

    pub fn fullest(&self) -> Option<&LockEvidence> {
        self.locks.iter().max_by(|one, other| one.fill().total_cmp(&other.fill()))
    }

    pub fn time_until_full(&self) -> Option<Duration> {
        let fullest = self.fullest()?;
        let is_at_a_limit =
            self.is_stopped_by(Blockage::BufferFull) || self.is_stopped_by(Blockage::MaxHeld);
        if is_at_a_limit || fullest.fill() >= 1.0 {
            return Some(Duration::ZERO);
        }
        Duration::try_from_secs_f64(fullest.room() / self.trend.growth_rate()?).ok()
    }
}

/// Growth in every window that is kept. Queues that are settling at a high load also grow for a
/// while, but ever more slowly.
fn grows_steadily(trend: &Trend) -> bool {
    let (whole, older, newer) = (
        trend.change(WINDOWS, 0),
        trend.change(WINDOWS, WINDOWS / 2),
        trend.change(WINDOWS / 2, 0),
    );
    trend.grows_in_each_of(WINDOWS)
        && whole.growth > 4.0 * whole.noise()
        && newer.growth > 0.8 * older.growth
}
