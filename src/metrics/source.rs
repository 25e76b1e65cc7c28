//! How far a Lock is behind its source, and where its checkpoints have got to.
//!
//! Both are asked for when a report is made, outside the set's mutex, since a lag is the user's code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ahash::AHashMap;
use parking_lot::Mutex;

use super::trend::{Point, Series, Trend};
use crate::table::Nanos;

/// How far behind its source a Lock is, if it has been [told](crate::Lock::lag).
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Lag {
    /// The records that are still to run: those in the source, in the Lock's buffer or backing off.
    pub records: u64,
    /// How many more that is each second. It is negative while the Lock is catching up.
    pub growth_rate: f64,
    /// Whether it is growing by more than chance would explain.
    pub is_growing: bool,
    /// While it shrinks, how long catching up will take at this rate. Zero once there is no lag.
    pub time_to_catch_up: Option<Duration>,
}

impl Lag {
    pub(super) fn of(trend: &Trend) -> Self {
        let (records, (change, _)) = (trend.now().waiting, trend.steady_stretch());
        let growth_rate = change.per_second(change.growth);
        let time = if records == 0 { 0.0 } else { records as f64 / -growth_rate };
        Self {
            records,
            growth_rate,
            is_growing: change.growth > 3.0 * change.noise().max(change.growth.sqrt()),
            time_to_catch_up: Duration::try_from_secs_f64(time).ok(),
        }
    }

    /// The lag of two Locks together.
    pub(super) fn plus(self, other: Self) -> Self {
        let times = self.time_to_catch_up.zip(other.time_to_catch_up);
        Self {
            records: self.records.saturating_add(other.records),
            growth_rate: self.growth_rate + other.growth_rate,
            is_growing: self.is_growing || other.is_growing,
            time_to_catch_up: times.map(|(one, other)| one.max(other)),
        }
    }
}

/// The front of one checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Frontier {
    pub partition: Option<String>,
    /// The lowest position that is unfinished, if any is.
    pub unfinished: Option<u64>,
    /// The lowest that will never finish.
    pub dropped: Option<u64>,
    /// Many records can share a position. This changes when one at the lowest begins or finishes.
    pub activity: (u64, usize),
}

type Probe<T> = Option<Box<dyn Fn() -> T + Send + Sync>>;

/// A Lock owns this, and its set has only a weak reference, so it is never dropped under the mutex.
#[derive(Default)]
pub(crate) struct Source {
    pub lag: Probe<Option<u64>>,
    pub frontiers: Probe<Vec<Frontier>>,
    past: Mutex<Past>,
}

#[derive(Default)]
struct Past {
    /// In this series the lag stands for the waiting records.
    lag: Option<Series>,
    /// When each checkpoint was first found as it is now.
    found_at: AHashMap<Frontier, Nanos>,
}

#[derive(Default)]
pub(super) struct SourceReading {
    pub lag: Option<Trend>,
    /// Each with how long it has been where it is.
    pub frontiers: Vec<(Frontier, Nanos)>,
}

impl Source {
    /// `now` has the Lock's counters, with its backlog as waiting.
    pub(super) fn read(&self, now: Point, window: Nanos) -> SourceReading {
        // A lag that panics must not take the rest of the report with it.
        let unread = self.lag.as_ref().and_then(|lag| catch_unwind(AssertUnwindSafe(lag)).ok()?);
        let frontiers = self.frontiers.as_ref().map(|frontiers| frontiers()).unwrap_or_default();

        let mut past = self.past.lock();
        let lag = unread.map(|unread| {
            let point = Point { waiting: now.waiting.saturating_add(unread), ..now };
            let series = past.lag.get_or_insert_with(|| Series::starting_with(point));
            // Another thread's report may have begun later than this one, and got here first.
            if point.at >= series.latest().at {
                series.observe(point, window);
            }
            series.trend_of_samples(window)
        });
        let earlier = std::mem::take(&mut past.found_at);
        let with_time = |frontier: Frontier| {
            let since = earlier.get(&frontier).copied().unwrap_or(now.at);
            if frontier.unfinished.is_some() {
                past.found_at.insert(frontier.clone(), since);
            }
            (frontier, now.at.saturating_sub(since))
        };
        SourceReading { lag, frontiers: frontiers.into_iter().map(with_time).collect() }
    }
}
