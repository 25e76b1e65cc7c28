//! One partition, from when the group gives it to this member until it takes it back.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::inbox::lock;
use crate::metrics::Frontier;
use crate::stream::progress::Partition;

const NONE: i64 = -1;

/// A partition that comes back is a new assignment, so late work of the old one commits nothing.
pub(super) struct Assignment {
    pub topic: String,
    pub partition: i32,
    pub progress: Partition,
    committed: AtomicI64,
    /// The offset that its reading begins at, if that has been looked up.
    pub start: OnceLock<i64>,
    runs: Mutex<Vec<Run>>,
    delivered: Delivered,
}

/// The start of a stretch of rising offsets. Another begins whenever the partition goes back, as
/// after a truncation. The checkpoint counts in positions, which go on rising, so that unfinished
/// records from before still hold the commits back.
struct Run {
    position: u64,
    offset: i64,
}

impl Run {
    fn offset_at(&self, position: u64) -> i64 {
        self.offset.saturating_add_unsigned(position - self.position)
    }
}

/// The last record that librdkafka delivered. Alone in a cache line, since the polling thread
/// writes it for each record while the Lock's thread reads the rest.
#[repr(align(128))]
struct Delivered {
    position: AtomicU64,
    offset: AtomicI64,
}

impl Assignment {
    pub fn new(topic: &str, partition: i32) -> Arc<Self> {
        Arc::new(Self {
            topic: topic.to_owned(),
            partition,
            progress: Partition::with_unique_positions(),
            committed: AtomicI64::new(NONE),
            start: OnceLock::new(),
            runs: Mutex::default(),
            delivered: Delivered { position: AtomicU64::new(0), offset: AtomicI64::new(NONE) },
        })
    }

    pub fn is(&self, topic: &str, partition: i32) -> bool {
        self.partition == partition && self.topic == topic
    }

    pub fn is_revoked(&self) -> bool {
        self.progress.is_revoked()
    }

    /// Notes a delivery, and returns the record's position.
    pub fn deliver(&self, offset: i64) -> u64 {
        let last = self.delivered.offset.load(Ordering::Relaxed);
        let mut position = self.delivered.position.load(Ordering::Relaxed);
        if last != NONE && offset > last {
            position += offset.abs_diff(last);
        } else {
            position += 1;
            lock(&self.runs).push(Run { position, offset });
            if last != NONE {
                let Self { topic, partition, .. } = self;
                tracing::warn!(topic, partition, offset, "the partition's offsets went back");
            }
        }
        self.delivered.offset.store(offset, Ordering::Relaxed);
        self.delivered.position.store(position, Ordering::Relaxed);
        position
    }

    /// The offset to commit, unless it has been committed: one past the finished prefix, or where
    /// the partition has since gone back to, if that is lower.
    pub fn uncommitted(&self) -> Option<i64> {
        let finished = self.progress.finished();
        let runs = lock(&self.runs);
        if finished.is_none() && runs.len() < 2 {
            return None;
        }
        let (begun, later) =
            runs.split_at(runs.partition_point(|run| Some(run.position) <= finished));
        let after_prefix = begun.last().zip(finished).map(|(run, last)| run.offset_at(last + 1));
        let next = later.iter().map(|run| run.offset).chain(after_prefix).min();
        next.filter(|_| next != self.committed())
    }

    pub fn committed(&self) -> Option<i64> {
        Some(self.committed.load(Ordering::Relaxed)).filter(|offset| *offset != NONE)
    }

    pub fn set_committed(&self, offset: i64) {
        self.committed.store(offset, Ordering::Relaxed);
    }

    /// About how many records are on their way from librdkafka to the Lock.
    pub fn delivered_and_unread(&self) -> u64 {
        let delivered = self.delivered.position.load(Ordering::Relaxed);
        delivered.saturating_sub(self.progress.highest().unwrap_or(0))
    }

    pub fn stuck_at(&self) -> Option<i64> {
        self.offset_at(self.progress.abandoned().filter(|_| !self.is_revoked())?)
    }

    /// Where its commits have got to, in offsets, unless it has been revoked.
    pub fn frontier(&self) -> Option<Frontier> {
        let Frontier { unfinished, dropped, activity, .. } = self.progress.frontier();
        let offset = |position: Option<u64>| self.offset_at(position?)?.try_into().ok();
        (!self.is_revoked()).then(|| Frontier {
            partition: Some(format!("{}/{}", self.topic, self.partition)),
            unfinished: offset(unfinished),
            dropped: offset(dropped),
            activity,
        })
    }

    fn offset_at(&self, position: u64) -> Option<i64> {
        let runs = lock(&self.runs);
        runs.iter().rfind(|run| run.position <= position).map(|run| run.offset_at(position))
    }
}

#[cfg(all(test, not(lockset_loom)))]
mod tests {
    use super::*;

    /// Begins a record at each offset, and returns a way to finish the nth.
    fn read(assignment: &Assignment, offsets: &[i64]) -> impl FnMut(usize) {
        let begin = |offset: &i64| {
            assignment.progress.begin(assignment.deliver(*offset), Default::default())
        };
        let mut positions: Vec<_> = offsets.iter().map(begin).collect();
        move |nth| positions[nth].take().unwrap().finish()
    }

    #[test]
    fn commits_pass_gaps_in_offsets_but_no_unfinished_record() {
        let assignment = Assignment::new("compacted", 0);
        let mut finish = read(&assignment, &[10, 14, 20]);
        finish(2);
        assert_eq!(assignment.uncommitted(), None);
        finish(0);
        assert_eq!(assignment.uncommitted(), Some(11));
        finish(1);
        assert_eq!(assignment.uncommitted(), Some(21));
        assignment.set_committed(21);
        assert_eq!(assignment.uncommitted(), None);
    }

    #[test]
    fn commits_pass_no_unfinished_record_on_either_side_of_a_truncation() {
        let assignment = Assignment::new("truncated", 0);
        let mut finish = read(&assignment, &[10, 11, 12, 13, 12, 13]);
        assignment.set_committed(99);
        for (nth, next) in [(5, 10), (0, 11), (1, 12), (2, 12), (3, 12), (4, 14)] {
            finish(nth);
            assert_eq!(assignment.uncommitted(), Some(next));
        }
    }
}
