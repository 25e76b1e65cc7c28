//! Wait and hold times, from the records that the table samples.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::Percentiles;
use crate::table::{MeterId, Nanos, Sample, WaiterId};

const SIGNIFICANT_DIGITS: u8 = 2;

/// Microseconds, for this period and the one before. Nothing is allocated until it is used.
#[derive(Clone, Default)]
pub(crate) struct Times([Option<Histogram<u32>>; 2]);

impl Times {
    fn current(&mut self) -> &mut Histogram<u32> {
        self.0[0]
            .get_or_insert_with(|| Histogram::new(SIGNIFICANT_DIGITS).expect("a valid precision"))
    }

    fn record(&mut self, time: Nanos, weight: u32) {
        // A histogram that resizes itself takes any value that a `Nanos` can give.
        let _ = self.current().record_n(time / 1_000, weight);
    }

    fn rotate(&mut self) {
        self.0 = [None, self.0[0].take()];
    }

    pub fn add(&mut self, other: &Self) {
        for histogram in other.0.iter().flatten() {
            let _ = self.current().add(histogram);
        }
    }

    pub fn percentiles(&self) -> Percentiles {
        let mut both = Self::default();
        both.add(self);
        let at = |quantile| {
            Duration::from_micros(
                both.0[0].as_ref().map_or(0, |times| times.value_at_quantile(quantile)),
            )
        };
        Percentiles { p50: at(0.5), p90: at(0.9), p99: at(0.99) }
    }

    /// The times of this period or, if there are more than `most`, that many with the same spread.
    #[cfg(feature = "metrics")]
    pub fn samples(&self, most: u64) -> Vec<Duration> {
        let Some(times) = &self.0[0] else { return Vec::new() };
        let (scale, mut samples) = ((most as f64 / times.len() as f64).min(1.0), Vec::new());
        let mut so_far = 0;
        for value in times.iter_recorded() {
            so_far += value.count_since_last_iteration();
            let time = Duration::from_micros(value.value_iterated_to());
            samples.resize((so_far as f64 * scale).round() as usize, time);
        }
        samples
    }
}

#[derive(Clone, Default)]
pub(crate) struct LockTimes {
    pub wait: Times,
    pub hold: Times,
}

/// A sampled record, timed from its last step.
#[derive(Clone, Copy)]
struct Timed {
    meter: MeterId,
    weight: u32,
    since: Nanos,
}

#[derive(Default)]
pub(super) struct Timings {
    locks: Vec<LockTimes>,
    /// The same times, since they were last exported.
    #[cfg(feature = "metrics")]
    pub unexported: Vec<LockTimes>,
    waiting: BTreeMap<WaiterId, Timed>,
    holding: BTreeMap<u64, Timed>,
    /// The record that the next step is about.
    current: Option<Timed>,
}

impl Timings {
    pub fn observe(&mut self, sample: Sample, now: Nanos) {
        match sample {
            Sample::Arrived { meter, weight } => {
                let weight = weight.try_into().unwrap_or(u32::MAX);
                self.current = Some(Timed { meter, weight, since: now })
            }
            Sample::Queued(waiter) => {
                self.waiting.extend(self.current.take().map(|timed| (waiter, timed)))
            }
            Sample::Dequeued(waiter) => self.current = self.waiting.remove(&waiter),
            Sample::Granted { serial } => {
                if let Some(timed) = self.current.take() {
                    self.record(timed, now, |times| &mut times.wait);
                    self.holding.insert(serial, Timed { since: now, ..timed });
                }
            }
            Sample::Released { serial } => {
                if let Some(timed) = self.holding.remove(&serial) {
                    self.record(timed, now, |times| &mut times.hold);
                }
            }
        }
    }

    /// Starts a new period, forgetting the one before the last.
    pub fn rotate(&mut self) {
        for lock in &mut self.locks {
            lock.wait.rotate();
            lock.hold.rotate();
        }
    }

    pub fn of_lock(&self, meter: usize) -> LockTimes {
        self.locks.get(meter).cloned().unwrap_or_default()
    }

    fn record(&mut self, timed: Timed, now: Nanos, pick: fn(&mut LockTimes) -> &mut Times) {
        let record = |locks: &mut Vec<LockTimes>| {
            let index = timed.meter.index();
            locks.resize_with(locks.len().max(index + 1), LockTimes::default);
            pick(&mut locks[index]).record(now - timed.since, timed.weight);
        };
        record(&mut self.locks);
        #[cfg(feature = "metrics")]
        record(&mut self.unexported);
    }
}
