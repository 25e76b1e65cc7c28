//! Reports: their measurements, their verdicts and the ways to get them.

mod delivery;
mod false_alarms;
mod findings;
mod hidden;
mod measurements;
mod outages;
#[cfg(feature = "test-extras")]
mod prometheus;
mod support;
mod verdicts;
