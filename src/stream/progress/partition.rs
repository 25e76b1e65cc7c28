//! A run of positions that can be taken away from a Lock, as a Kafka partition can.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::positions::Positions;
use super::{Footprint, Position, Snapshot};
use crate::metrics::Frontier;
use crate::set::sync::Mutex;

/// One assignment of a partition. If it comes back it is a new value, so that late work of the old
/// one finishes nothing. An input without partitions is one that is never revoked.
#[derive(Clone, Default)]
pub struct Partition(Arc<Shared>);

struct Shared {
    /// Rises with each partition that is made, so that sorting by it gives the same order in every run.
    serial: u64,
    positions: Mutex<Positions>,
    is_revoked: AtomicBool,
    is_cancelled: AtomicBool,
}

impl Default for Shared {
    fn default() -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (positions, is_revoked, is_cancelled) = Default::default();
        Self {
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            positions,
            is_revoked,
            is_cancelled,
        }
    }
}

impl Partition {
    pub(in crate::stream) fn serial(&self) -> u64 {
        self.0.serial
    }

    /// A partition whose positions never repeat.
    pub fn with_unique_positions() -> Self {
        let partition = Self::default();
        partition.positions().is_unique = true;
        partition
    }

    /// A partition that skips what had finished when `snapshot` was taken.
    pub fn resume(snapshot: Snapshot) -> Self {
        let partition = Self::default();
        *partition.positions() = Positions::resume(snapshot);
        partition
    }

    pub(super) fn positions(&self) -> crate::set::sync::MutexGuard<'_, Positions> {
        self.0.positions.lock()
    }

    /// Counts a record as unfinished, unless a snapshot says that it is not to run.
    pub fn begin(&self, position: u64, keys: Footprint) -> Option<Position> {
        let id = self.positions().begin(position, keys)?;
        Some(Position::new(self.clone(), id))
    }

    /// What has finished.
    pub fn snapshot(&self) -> Snapshot {
        self.positions().snapshot()
    }

    /// Whether it has skipped records that then did not match its snapshot. It runs no more, and
    /// has to be read again from its checkpoint as a new partition.
    pub fn is_mismatched(&self) -> bool {
        self.positions().is_mismatched()
    }

    /// The highest position with nothing unfinished at or before it.
    pub fn finished(&self) -> Option<u64> {
        self.positions().finished()
    }

    /// The highest position that has been read.
    pub fn highest(&self) -> Option<u64> {
        self.positions().highest
    }

    /// The lowest position that will never finish.
    pub fn abandoned(&self) -> Option<u64> {
        self.positions().abandoned()
    }

    /// Where its checkpoint has got to, for reports.
    pub(crate) fn frontier(&self) -> Frontier {
        self.positions().frontier()
    }

    /// Whether nothing is left that could yet finish.
    pub fn is_at_rest(&self) -> bool {
        self.positions().is_at_rest()
    }

    /// No more of its records start. Those that wait are dropped, since its next owner gets them.
    pub fn revoke(&self) {
        self.0.is_revoked.store(true, Ordering::SeqCst);
    }

    /// Its sections are cancelled as well.
    pub fn cancel(&self) {
        self.revoke();
        self.0.is_cancelled.store(true, Ordering::SeqCst);
    }

    /// Whether it has been revoked.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.0.is_revoked.load(Ordering::SeqCst)
    }

    pub(in crate::stream) fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::SeqCst)
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
