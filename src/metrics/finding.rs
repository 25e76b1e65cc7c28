//! What can be wrong with a Lock, and how much that matters.

use std::time::Duration;

use super::Holder;

/// A finding that holds up this share of the work comes before all that hold up less.
const WIDE_SHARE: f64 = 0.1;

/// One thing that is wrong, and how much it affects.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Finding<K> {
    /// What is wrong, with the evidence. It is never [`Verdict::Stable`].
    pub verdict: Verdict<K>,
    /// The name of the Lock, unless it is about the set as a whole.
    pub lock: Option<String>,
    /// An estimate of the share of that Lock's work which it holds up, from 0 to 1.
    pub affected: f64,
    /// The records inside the Lock that it holds up.
    pub records: u64,
    /// The keys that it is on, or 0 if it is not a matter of certain keys.
    pub keys: u64,
    /// Whether it says only that the Lock is working as fast as it can on a source that has always
    /// had more, as a file has. Such a finding is not logged.
    pub is_routine: bool,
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
    /// Nothing is wrong.
    Stable,
    /// Arrivals outrun releases on many keys, though workers are free.
    Overloaded,
    /// Arrivals outrun releases, and much of the queue is on this key.
    HotKey {
        /// The key.
        key: K,
        /// Its share of the set's waiting records, from 0 to 1.
        share: f64,
    },
    /// Keys have been held for too long, and that keeps other records from finishing.
    Stalled {
        /// The key that has been so for longest, and where the record that holds it is.
        holder: Holder<K>,
        /// How long it has had waiters and no release or, without waiters, has been held.
        stalled_for: Duration,
    },
    /// Nothing has finished for too long, and the records that are in the way have no keys to name.
    /// Its [`kind`](Self::kind) is `stalled`.
    #[non_exhaustive]
    StalledWithoutKeys {
        /// How long nothing has finished.
        stalled_for: Duration,
    },
    /// Many unlocks match no hold. Usually the Lock's and the Unlock's keys differ.
    UnmatchedUnlocks {
        /// How many, recently.
        count: u64,
        /// Their share of recent unlocks, from 0 to 1.
        share: f64,
    },
    /// There is more to do than the workers, or whatever polls the Lock, can take.
    #[non_exhaustive]
    Saturated {
        /// How many workers are all busy. `None` if the limit is whatever polls the Lock.
        workers: Option<u64>,
        /// How long the Lock has not caught up with its input.
        behind_for: Duration,
    },
    /// Many attempts fail, or many leases end.
    #[non_exhaustive]
    Failing {
        /// Their share of recent attempts, from 0 to 1.
        share: f64,
        /// How many of those attempts returned an error.
        errors: u64,
        /// How many of them outlasted their lease.
        leases_ended: u64,
        /// The records that are backing off now.
        backing_off: u64,
    },
    /// Keys are [held back](crate::HandedBack::hold_back), so their records come back unrun.
    #[non_exhaustive]
    HeldBack {
        /// How many have in the last window.
        handed_back: u64,
    },
    /// Records pile up behind a limit that was set on the Lock, though workers are free.
    #[non_exhaustive]
    Throttled {
        /// Which limit.
        by: Throttle,
    },
    /// Something other than the workers keeps the input from being read.
    #[non_exhaustive]
    InputBlocked {
        /// What does.
        cause: Blockage,
        /// For how long it has.
        blocked_for: Duration,
    },
    /// A checkpoint, or the commits of a Kafka partition, cannot advance.
    #[non_exhaustive]
    CheckpointStuck {
        /// The position or offset that it cannot pass.
        position: u64,
        /// The Kafka partition, as `topic/number`.
        partition: Option<String>,
        /// Why the record at that position has not finished.
        cause: CheckpointBlockage,
        /// How long ago a report first found it there.
        stuck_for: Duration,
    },
}

/// What keeps a Lock from reading its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Blockage {
    /// An error of the input is waiting for the records that were read before it.
    InputError,
    /// The window of [`in_input_order`](crate::Process::in_input_order) is full.
    OrderingWindow,
    /// The buffer is at `max_waiting` or `max_buffered_bytes`.
    BufferFull,
    /// The Lock is at `max_held`.
    MaxHeld,
    /// The consumer is not polling the Lock, or not taking its outputs.
    Consumer,
    /// The store has not answered for the records that have been read.
    Store,
    /// The Lock is waiting for its input, and yet the source's [lag](crate::Lock::lag) says that there is more.
    Source,
    /// The Lock's backlog on disk is at its limit, cannot be written, or is behind with writing.
    Backlog,
}

/// A limit that keeps records which have their keys from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Throttle {
    /// [`rate_per_key`](crate::Lock::rate_per_key).
    RatePerKey,
    /// [`max_running_per_group`](crate::Process::max_running_per_group).
    MaxRunningPerGroup,
}

/// Why a record keeps a checkpoint from advancing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum CheckpointBlockage {
    /// It was handed back and dropped without being settled, or its section panicked. It never will.
    Dropped,
    /// It is still waiting, running, backing off or in an error, or its output has not been taken.
    InFlight,
}

impl<K> Verdict<K> {
    /// Every value of [`kind`](Self::kind).
    #[cfg(feature = "metrics")]
    pub(super) const KINDS: [&'static str; 11] = [
        "stable",
        "overloaded",
        "hot_key",
        "stalled",
        "unmatched_unlocks",
        "saturated",
        "failing",
        "held_back",
        "throttled",
        "input_blocked",
        "checkpoint_stuck",
    ];

    /// The variant's name in snake case, which is safe to log since it holds no key.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Stable => "stable",
            Self::Overloaded => "overloaded",
            Self::HotKey { .. } => "hot_key",
            Self::Stalled { .. } | Self::StalledWithoutKeys { .. } => "stalled",
            Self::UnmatchedUnlocks { .. } => "unmatched_unlocks",
            Self::Saturated { .. } => "saturated",
            Self::Failing { .. } => "failing",
            Self::HeldBack { .. } => "held_back",
            Self::Throttled { .. } => "throttled",
            Self::InputBlocked { .. } => "input_blocked",
            Self::CheckpointStuck { .. } => "checkpoint_stuck",
        }
    }

    /// Whether this is [`Verdict::Stable`].
    pub fn is_stable(&self) -> bool {
        matches!(self, Self::Stable)
    }

    /// Lower for a finding that can be the cause of others. An input error or a full window comes
    /// before the stall that it waits for, since it is what lets one record stop all the rest.
    fn precedence(&self) -> u8 {
        match self {
            Self::UnmatchedUnlocks { .. } => 0,
            Self::Failing { .. } | Self::HeldBack { .. } => 1,
            Self::InputBlocked {
                cause: Blockage::InputError | Blockage::OrderingWindow, ..
            } => 2,
            Self::Stalled { .. } | Self::StalledWithoutKeys { .. } => 3,
            Self::Throttled { .. } => 4,
            Self::HotKey { .. } | Self::Overloaded => 5,
            Self::CheckpointStuck { .. } => 6,
            Self::InputBlocked { .. } => 7,
            Self::Saturated { .. } | Self::Stable => 8,
        }
    }
}

impl<K> Finding<K> {
    pub(super) fn new(verdict: Verdict<K>, affected: f64) -> Self {
        let affected = affected.clamp(0.0, 1.0);
        Self { verdict, lock: None, affected, records: 0, keys: 0, is_routine: false }
    }

    /// Puts the worst first. Those that hold up much of the work go by cause and effect, and the
    /// others follow by their share. What is routine comes last, so that it hides no stuck key.
    pub(super) fn sort(findings: &mut [Self]) {
        let rank = |finding: &Self| {
            let is_wide = finding.affected >= WIDE_SHARE;
            (finding.is_routine, if is_wide { finding.verdict.precedence() } else { u8::MAX })
        };
        findings.sort_by(|a, b| rank(a).cmp(&rank(b)).then(b.affected.total_cmp(&a.affected)));
    }
}
