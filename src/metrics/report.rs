//! What a report holds.

use std::time::Duration;

use super::{Metrics, Place};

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
    /// The diagnosis. A set's is the most serious of its Locks'.
    pub verdict: Verdict<K>,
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
    /// The total time for which a limit has kept the input from being read.
    pub input_stopped: Duration,
    /// The five longest queues, longest first.
    pub deepest: Vec<Queue<K>>,
    /// The five oldest holds, oldest first.
    pub oldest: Vec<Holder<K>>,
    /// For a set, a report on each Lock name that has been used, with guards as `"guards"`.
    pub locks: Vec<Report<K>>,
}

/// Whether there is backpressure, and why. The rules are in `docs/backpressure.md`.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(tag = "kind", rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Verdict<K> {
    /// Releases keep up with arrivals.
    Stable,
    /// Arrivals outrun releases, across many keys.
    Overloaded,
    /// Arrivals outrun releases, and much of the queue is on one key.
    HotKey {
        /// The key with the longest queue.
        key: K,
        /// Its share of the set's waiting records, from 0 to 1.
        share: f64,
    },
    /// A key has had waiters and no release for too long, or old holds keep a Lock at `max_held`.
    Stalled {
        /// The key, and where the record that holds it is.
        holder: Holder<K>,
        /// How long it has had waiters and no release.
        stalled_for: Duration,
    },
    /// Many unlocks match no hold. Usually the Lock's and the Unlock's keys differ.
    UnmatchedUnlocks {
        /// How many, recently.
        count: u64,
        /// Their share of recent unlocks, from 0 to 1.
        share: f64,
    },
}

impl<K> Verdict<K> {
    /// Every value of [`kind`](Self::kind), from the least serious to the most.
    pub(crate) const KINDS: [&'static str; 5] =
        ["stable", "overloaded", "hot_key", "stalled", "unmatched_unlocks"];

    /// The variant's name in snake case, which is safe to log since it holds no key.
    pub fn kind(&self) -> &'static str {
        Self::KINDS[self.severity()]
    }

    /// Whether this is [`Verdict::Stable`].
    pub fn is_stable(&self) -> bool {
        matches!(self, Self::Stable)
    }

    pub(super) fn severity(&self) -> usize {
        match self {
            Self::Stable => 0,
            Self::Overloaded => 1,
            Self::HotKey { .. } => 2,
            Self::Stalled { .. } => 3,
            Self::UnmatchedUnlocks { .. } => 4,
        }
    }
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
