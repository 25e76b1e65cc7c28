//! The rules behind the findings. `docs/backpressure.md` states them for users.
//!
//! Each file has the rules for one kind of trouble. This one leaves out the findings that are only
//! the effects of another, and whose advice would therefore be wrong.

mod checkpoints;
mod failures;
mod input;
mod queues;
mod stalls;
mod throttles;
mod unlocks;

use std::time::Duration;

use ahash::AHashSet;
pub(super) use unlocks::{Unlocks, unmatched};

use super::scan::HoldCounts;
use super::source::SourceReading;
use super::trend::{Point, Trend};
use super::waits::Waits;
use super::{Finding, Holder, Lag, LockProfile, LockStatus, Queue};
use crate::table::Nanos;

/// A handful of records is no evidence, however small the limit.
const MIN_EVIDENCE: f64 = 8.0;

pub(super) struct SetEvidence {
    pub window: Nanos,
    pub stall_after: Nanos,
    pub trend: Trend,
    /// The keys that have had waiters and no release for the stall limit, and those waiters.
    pub blocked_keys: AHashSet<u64>,
    pub blocked_waiters: u64,
}

/// What is known of the Locks of one name.
pub(super) struct Evidence<'a, K> {
    pub set: &'a SetEvidence,
    pub is_guards: bool,
    pub trend: Trend,
    /// The counters when a record last succeeded, or none was inside.
    pub last_progress: Point,
    pub last_success: Point,
    pub locks: Vec<LockEvidence>,
    pub holds: HoldCounts,
    /// Each with the id of its key.
    pub deepest: Vec<(u64, Queue<K>)>,
    pub oldest: Vec<Holder<K>>,
    /// Among the holds as old as the stall limit, the one that has blocked its key for longest, and
    /// the oldest of all, each with that time.
    pub blocker: Option<(Holder<K>, Duration)>,
    pub slowest: Option<(Holder<K>, Duration)>,
}

/// What is known of one open Lock.
pub(super) struct LockEvidence {
    pub profile: LockProfile,
    pub status: LockStatus,
    pub waits: Waits,
    /// The records in its buffer, and those on disk.
    pub buffered: u64,
    pub spilled: u64,
    pub backing_off: u64,
    pub held_back_keys: u64,
    /// How long it has had something to read, and has not been polled.
    pub unpolled_for: Nanos,
    pub source: SourceReading,
}

fn share(used: f64, limit: usize) -> f64 {
    match limit {
        0 | usize::MAX => 0.0,
        limit => used / limit as f64,
    }
}

impl LockEvidence {
    /// The share of its limit, in records or in bytes, that its buffer or its disk has reached.
    pub fn fill(&self) -> f64 {
        let bytes = self.status.bytes;
        share(self.buffered as f64, self.profile.max_waiting)
            .max(share(bytes.used as f64, bytes.limit))
            .max(self.disk_fill())
    }

    fn disk_fill(&self) -> f64 {
        share(self.status.disk.used as f64, self.status.disk.limit)
    }

    /// How many more records can wait. Once it spills, they go to disk.
    pub fn room(&self) -> f64 {
        let (records, fill) = match self.spilled {
            0 => (self.buffered, self.fill()),
            spilled => (spilled, self.disk_fill()),
        };
        records as f64 * (1.0 / fill - 1.0)
    }

    /// The records inside it that have an attempt still to come.
    pub fn backlog(&self) -> u64 {
        self.buffered + self.spilled + self.backing_off
    }

    pub fn lag(&self) -> Option<Lag> {
        self.source.lag.as_ref().map(Lag::of)
    }
}

impl<K: Clone> Evidence<'_, K> {
    /// The findings of the name's own report.
    pub fn findings(&self, name: &str) -> Vec<Finding<K>> {
        self.judge(name, self.holds.blocked.keys > 0)
    }

    /// Its `own` findings, but for a queue behind another name's stall, which the set reports as that
    /// stall.
    pub fn findings_for_the_set(&self, name: &str, own: &[Finding<K>]) -> Vec<Finding<K>> {
        let has_only_another_stalled =
            self.holds.blocked.keys == 0 && !self.set.blocked_keys.is_empty();
        if has_only_another_stalled { self.judge(name, true) } else { own.to_vec() }
    }

    fn judge(&self, name: &str, leaves_out_stalled_keys: bool) -> Vec<Finding<K>> {
        let stall = self.stalled();
        let is_mostly_stuck = self.is_stuck() || self.are_most_holds_stuck();
        let mut capacity = Vec::from_iter(self.throttled());
        if self.is_pressed() && !(is_mostly_stuck && stall.is_some()) {
            let is_stalled = |key| self.set.blocked_keys.contains(&key);
            let hot =
                self.hot_keys().filter(|(key, _)| !(leaves_out_stalled_keys && is_stalled(*key)));
            capacity.extend(hot.map(|(_, finding)| finding));
            if capacity.is_empty() && !self.lacks_workers() && !self.is_a_group_at_its_limit() {
                capacity.extend(self.overloaded());
            }
        }
        if !is_mostly_stuck {
            capacity.extend(self.saturated());
        }
        let is_routine = self.is_routine() && !self.is_stuck();
        capacity.iter_mut().for_each(|finding| finding.is_routine = is_routine);

        let faults = [
            self.failing(),
            self.held_back(),
            stall,
            self.input_blocked(),
            self.checkpoint_stuck(),
        ];
        let findings = faults.into_iter().flatten().chain(capacity);
        findings.map(|finding| Finding { lock: Some(name.to_owned()), ..finding }).collect()
    }

    /// Whether records have been inside for the stall limit, and none has succeeded. A guard may be
    /// kept for as long as its owner likes.
    fn is_stuck(&self) -> bool {
        let now = self.trend.now();
        !self.is_guards
            && now.held + now.waiting > 0
            && now.at - self.last_progress.at >= self.set.stall_after
    }
}
