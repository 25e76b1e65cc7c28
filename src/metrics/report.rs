//! What a report holds.

use std::time::Duration;

use super::{Finding, Lag, Metrics, Place, Verdict};

/// Whether a set, or one Lock on it, is keeping up, with the evidence.
///
/// It prints as a few lines for a person, and serialises with the `serde` feature. It names keys,
/// which may be personal data; the log lines and exported metrics never do.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report<K> {
    /// The name of the set or Lock. A Lock without one is named for its place in the source.
    pub name: String,
    /// That of the first finding, or stable if there is none.
    pub verdict: Verdict<K>,
    /// All that is wrong, worst first. A set has those of all its Locks.
    pub findings: Vec<Finding<K>>,
    /// How far behind its source it is, if that is known. A set's is the sum of its Locks'.
    pub lag: Option<Lag>,
    /// While the buffer grows, how long it will take to fill at the present rate. Zero once it is
    /// full. A set's is the shortest of its Locks'.
    pub time_until_full: Option<Duration>,
    /// The share of its limit, in records or in bytes, that the fullest buffer has reached.
    pub fill: f64,
    /// The levels and totals.
    pub metrics: Metrics,
    /// Records that arrived each second, over the last window.
    pub arrival_rate: f64,
    /// Holds that ended each second, over the last window.
    pub release_rate: f64,
    /// From arrival to grant, sampled over the last six to twelve windows.
    pub wait_time: Percentiles,
    /// From grant to release, sampled likewise.
    pub hold_time: Percentiles,
    /// The total time for which a [`Blockage`](crate::Blockage) in the Lock has kept it from reading.
    pub input_stopped: Duration,
    /// The five longest queues, longest first.
    pub deepest: Vec<Queue<K>>,
    /// The five oldest holds, oldest first.
    pub oldest: Vec<Holder<K>>,
    /// For a set, a report on each Lock name that has been used, with guards as `"guards"`.
    pub locks: Vec<Report<K>>,
}

/// Percentiles of a duration, to 1% or a microsecond. All are zero if nothing was sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Percentiles {
    /// The median.
    pub p50: Duration,
    /// The 90th percentile.
    pub p90: Duration,
    /// The 99th percentile.
    pub p99: Duration,
}

/// A key's queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Queue<K> {
    /// The key.
    pub key: K,
    /// The records that wait for it, from every Lock on the set.
    pub waiting: u64,
}

/// One key of a hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Holder<K> {
    /// The key.
    pub key: K,
    /// The hold's fencing token.
    pub token: u64,
    /// The name of the Lock that took it, or `"guards"`.
    pub lock: String,
    /// The label given with the `owner` option.
    pub owner: Option<String>,
    /// Where its record is.
    pub place: Place,
    /// Whether it is a reader.
    pub shared: bool,
    /// How long ago it was granted, at least. A busy set does not read the clock for every grant,
    /// and dates those in between from its next reading.
    pub age: Duration,
    /// The time until its lease ends, if one is running.
    pub lease_left: Option<Duration>,
    /// The records that wait for the key.
    pub waiting: u64,
}

/// Who holds one key, and how many wait for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KeyState<K> {
    /// Its holders, oldest first. There are several only if they are readers or one chunk.
    pub holders: Vec<Holder<K>>,
    /// The records that wait for it. They can be waiting for another of their keys.
    pub waiting: u64,
}
