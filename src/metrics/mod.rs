//! What the table's counters mean: snapshots, rates and the verdict on backpressure.

mod calendar;
mod display;
#[cfg(feature = "metrics")]
mod export;
mod history;
mod judge;
mod report;
mod snapshot;
mod survey;
mod timings;
mod trend;

use std::time::Duration;

pub(crate) use history::History;
pub use report::{Holder, KeyState, Percentiles, Queue, Report, Verdict};
pub use snapshot::Metrics;
pub(crate) use survey::{Survey, slices};

use crate::table::Nanos;

/// Saturates at 584 years, which stands for never.
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
