//! One partition, from when the group gives it to this member until it takes it back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use crate::Checkpoint;
use crate::stream::share::{Share, ShareId};

const NONE: i64 = -1;

/// A partition that comes back is a new assignment, so late work of the old one commits nothing.
pub(super) struct Assignment {
    pub topic: String,
    pub partition: i32,
    pub share: Share,
    is_revoked: AtomicBool,
    committed: AtomicI64,
    is_reported_stuck: AtomicBool,
    /// The last offset that librdkafka delivered. Alone in a cache line, since the polling thread
    /// writes it for each record while the Lock's thread reads the rest.
    delivered: Padded,
}

#[repr(align(128))]
struct Padded(AtomicI64);

impl Assignment {
    pub fn new(topic: &str, partition: i32) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = ShareId::MIN.saturating_add(COUNT.fetch_add(1, Ordering::Relaxed));
        Arc::new(Self {
            topic: topic.to_owned(),
            partition,
            share: Share { id, checkpoint: Checkpoint::for_unique_positions() },
            is_revoked: AtomicBool::new(false),
            committed: AtomicI64::new(NONE),
            is_reported_stuck: AtomicBool::new(false),
            delivered: Padded(AtomicI64::new(NONE)),
        })
    }

    pub fn is(&self, topic: &str, partition: i32) -> bool {
        self.partition == partition && self.topic == topic
    }

    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::Release);
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Ordering::Acquire)
    }

    /// Notes a delivery, and returns false if the partition has gone back, as after a truncation.
    pub fn advance_to(&self, offset: i64) -> bool {
        let is_later = offset > self.delivered.0.load(Ordering::Relaxed);
        if is_later {
            self.delivered.0.store(offset, Ordering::Relaxed);
        }
        is_later
    }

    /// Counts a record as unfinished, and returns false if it must not be processed.
    pub fn begin(&self, offset: i64) -> bool {
        // In this order, a rebalance either sees the record and waits for it, or is seen here.
        self.share.checkpoint.begin(offset.cast_unsigned());
        let is_revoked = self.is_revoked();
        if is_revoked {
            self.share.checkpoint.abandon([offset.cast_unsigned()].into_iter());
        }
        !is_revoked
    }

    /// The offset to commit, which is one past the finished prefix, unless it has been committed.
    pub fn uncommitted(&self) -> Option<i64> {
        let next = self.share.checkpoint.position()?.cast_signed().saturating_add(1);
        (Some(next) > self.committed()).then_some(next)
    }

    pub fn committed(&self) -> Option<i64> {
        Some(self.committed.load(Ordering::Relaxed)).filter(|offset| *offset != NONE)
    }

    pub fn set_committed(&self, offset: i64) {
        self.committed.store(offset, Ordering::Relaxed);
    }

    pub fn stuck_at(&self) -> Option<i64> {
        self.share.checkpoint.abandoned().filter(|_| !self.is_revoked()).map(u64::cast_signed)
    }

    pub fn report_if_stuck(&self) {
        if let Some(offset) = self.stuck_at()
            && !self.is_reported_stuck.swap(true, Ordering::Relaxed)
        {
            let Self { topic, partition, .. } = self;
            tracing::warn!(
                topic,
                partition,
                offset,
                "commits stop at a record that was not settled"
            );
        }
    }
}

#[cfg(all(test, not(lockset_loom)))]
mod tests {
    use super::*;

    #[test]
    fn commits_pass_gaps_in_offsets_but_no_unfinished_record() {
        let assignment = Assignment::new("compacted", 0);
        let finish = |offset| assignment.share.checkpoint.finish([offset].into_iter());
        assert!([10, 14, 20].into_iter().all(|offset| assignment.begin(offset)));
        finish(20);
        assert_eq!(assignment.uncommitted(), None);
        finish(10);
        assert_eq!(assignment.uncommitted(), Some(11));
        finish(14);
        assert_eq!(assignment.uncommitted(), Some(21));
        assignment.set_committed(21);
        assert_eq!(assignment.uncommitted(), None);
    }
}
