//! What an open Lock says about itself, for reports.

use crate::table::MeterId;

/// Why a Lock is not reading its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    BufferFull,
    TooManyHeld,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LockStatus {
    pub meter: MeterId,
    pub max_waiting: usize,
    pub bytes: Bytes,
    pub stop: Option<Stop>,
}

/// The statuses of several Locks, added up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Statuses {
    pub buffered_bytes: usize,
    /// How many are not reading their input now.
    pub stopped: usize,
    /// How often one has begun not to.
    pub stops: u64,
}

impl Statuses {
    pub(super) fn replace(&mut self, old: Option<&LockStatus>, new: Option<&LockStatus>) {
        let bytes = |status: Option<&LockStatus>| status.map_or(0, |status| status.bytes.used);
        let is_stopped = |status: Option<&LockStatus>| status.is_some_and(|it| it.stop.is_some());
        self.buffered_bytes = self.buffered_bytes - bytes(old) + bytes(new);
        self.stopped = self.stopped - usize::from(is_stopped(old)) + usize::from(is_stopped(new));
        self.stops += u64::from(is_stopped(new) && !is_stopped(old));
    }
}
