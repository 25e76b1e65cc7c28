//! What the table's counters mean: snapshots, rates and the findings on backpressure.
//!
//! The [`History`] follows the counters, and what each Lock's reading waits for, as time passes. A
//! [`Survey`] copies that out and scans the table, in short steps. The rules in [`judge`] then turn
//! this evidence into findings, outside the set's mutex.

mod advice;
mod calendar;
mod display;
#[cfg(feature = "metrics")]
mod export;
mod finding;
mod history;
mod judge;
mod place;

mod report;
mod sampling;
mod scan;
mod snapshot;
mod source;
mod status;
mod survey;
mod timings;
mod top;
mod trend;
mod waits;

use std::time::Duration;

#[cfg(feature = "metrics")]
pub(crate) use export::Exporter;
pub use finding::{Blockage, CheckpointBlockage, Finding, Throttle, Verdict};
pub(crate) use history::History;
pub use place::Place;
pub use report::{Holder, KeyState, Percentiles, Queue, Report};
pub(crate) use sampling::Sampling;
pub use snapshot::Metrics;
pub use source::Lag;
pub(crate) use source::{Frontier, Source};
pub(crate) use status::{Bytes, FailureCounts, LockProfile, LockStatus, OperatorView};
pub(crate) use survey::{Survey, slices};
pub(crate) use waits::{Activity, Wait};

use crate::table::Nanos;

/// Saturates at 584 years, which stands for never.
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
