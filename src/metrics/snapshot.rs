//! The counters, as users see them.

use super::status::Statuses;
use crate::table::Counters;

/// The counters of a set, or of one Lock on it, at one instant.
///
/// They count records (rows, for Arrow) and guards, however many keys each has. At every instant
/// `received = waiting + granted + refused + cancelled` and `granted = held + released`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Metrics {
    /// Records that hold their keys now.
    pub held: u64,
    /// Records that are waiting for a key now.
    pub waiting: u64,
    /// The most that `held` has been.
    pub peak_held: u64,
    /// The most that `waiting` has been.
    pub peak_waiting: u64,
    /// Keys that are held or waited for now. Counted for the set only.
    pub keys: u64,
    /// The memory that waiting records keep alive, where that is measured.
    pub buffered_bytes: u64,
    /// Those of the waiting records that are in a backlog on disk.
    pub spilled: u64,
    /// The space that backlogs take on disk.
    pub spilled_bytes: u64,
    /// Records that have asked for keys. A `try_lock` that fails has not.
    pub received: u64,
    /// Records that were granted. One that is then dropped with its operator moves to `cancelled`.
    pub granted: u64,
    /// Holds that have ended, for any reason.
    pub released: u64,
    /// Records that were handed back without a grant.
    pub refused: u64,
    /// Records that were dropped with their operator, and guards that were given up before they came.
    pub cancelled: u64,
    /// Attempts that returned an error or panicked.
    pub failed: u64,
    /// Back-offs that began, after an error or an ended lease.
    pub retried: u64,
    /// Records that came back unrun because their key was held back. They also count as released.
    pub held_back: u64,
    /// Leases that ran out.
    pub expired: u64,
    /// Holds that were released by force.
    pub forced: u64,
    /// Unlocks and renewals that came after their hold was lost. Counted for the set only.
    pub late: u64,
    /// Unlocks by token or by key that matched no hold. Counted for the set only.
    pub unmatched: u64,
}

impl Metrics {
    pub(super) fn new(counters: &Counters, statuses: &Statuses) -> Self {
        let Counters { received, waiting, held, refused, cancelled, .. } = *counters;
        let granted = received - waiting.now - refused - cancelled;
        Self {
            held: held.now,
            waiting: waiting.now,
            peak_held: held.peak,
            peak_waiting: waiting.peak,
            keys: 0,
            buffered_bytes: statuses.buffered_bytes as u64,
            spilled: counters.in_runs,
            spilled_bytes: statuses.spilled_bytes as u64,
            received,
            granted,
            released: granted - held.now,
            refused,
            cancelled,
            failed: statuses.failures.errors,
            retried: statuses.failures.retried,
            held_back: statuses.failures.held_back,
            expired: counters.expired,
            forced: counters.forced,
            late: counters.late,
            unmatched: counters.unmatched,
        }
    }
}
