//! What an open Lock says about itself, for reports.

use std::sync::{Arc, Weak};

use super::{Activity, Blockage, Source};
use crate::table::MeterId;

/// The size of a Lock's buffer. A limit of 0 means that it is not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bytes {
    pub used: usize,
    pub limit: usize,
}

impl Bytes {
    pub fn is_full(self) -> bool {
        self.limit > 0 && self.used >= self.limit
    }
}

/// Totals of the records whose attempt has failed. The table counts the leases that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FailureCounts {
    pub errors: u64,
    /// Errors and ended leases after a record's first attempt.
    pub repeated: u64,
    /// The failures that were followed by a back-off.
    pub retried: u64,
    /// The attempts that failed, each of which can have had many records.
    pub attempts: u64,
    /// The records that came back unrun, since their key is held back.
    pub held_back: u64,
}

impl FailureCounts {
    fn add(&mut self, old: &Self, new: &Self) {
        self.errors += new.errors - old.errors;
        self.repeated += new.repeated - old.repeated;
        self.retried += new.retried - old.retried;
        self.attempts += new.attempts - old.attempts;
        self.held_back += new.held_back - old.held_back;
    }
}

/// What a set knows of one of its clients.
pub(crate) struct OperatorView {
    /// If it is a `process`, whether it is waiting only to be polled.
    pub is_runnable: Option<bool>,
    /// Without those that a drain holds back.
    pub held_back_keys: usize,
}

/// What a Lock says once, as it opens.
#[derive(Clone)]
pub(crate) struct LockProfile {
    pub meter: MeterId,
    pub max_waiting: usize,
    /// `None` for the pair.
    pub workers: Option<usize>,
    pub has_groups: bool,
    pub activity: Arc<Activity>,
    pub source: Weak<Source>,
}

/// What a Lock says again whenever it changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LockStatus {
    pub bytes: Bytes,
    /// The size of its backlog on disk, and the most that this can grow to.
    pub disk: Bytes,
    /// What keeps it from reading, whether or not it has a free worker.
    pub stop: Option<Blockage>,
    pub failures: FailureCounts,
}

/// The statuses of several Locks, added up.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Statuses {
    pub buffered_bytes: usize,
    pub spilled_bytes: usize,
    /// How many are not reading their input now.
    pub stopped: usize,
    /// Those of Locks that have closed are kept.
    pub failures: FailureCounts,
}

impl Statuses {
    pub fn replace(&mut self, old: &LockStatus, new: &LockStatus) {
        self.buffered_bytes = self.buffered_bytes - old.bytes.used + new.bytes.used;
        self.spilled_bytes = self.spilled_bytes - old.disk.used + new.disk.used;
        self.stopped =
            self.stopped - usize::from(old.stop.is_some()) + usize::from(new.stop.is_some());
        self.failures.add(&old.failures, &new.failures);
    }
}
