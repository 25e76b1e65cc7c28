//! What the table's counters mean: snapshots, rates and the verdict on backpressure.

mod calendar;
mod display;
#[cfg(feature = "metrics")]
mod export;
mod history;
mod judge;
mod pace;
mod place;
mod report;
mod snapshot;
mod status;
mod survey;
mod timings;
mod trend;

use std::time::Duration;

pub(crate) use history::History;
pub(crate) use pace::Pace;
pub use place::Place;
pub use report::{Holder, KeyState, Percentiles, Queue, Report, Verdict};
pub use snapshot::Metrics;
pub(crate) use status::{Bytes, LockStatus, Stop};
pub(crate) use survey::{Survey, slices};

use crate::table::Nanos;

/// Saturates at 584 years, which stands for never.
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
