//! A view of a running consumer.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::group::Member;
use super::inbox::lock;

/// What a [`Consumer`](super::Consumer) is doing. It can be read from any thread.
#[derive(Clone)]
pub struct Status(pub(super) Arc<Member>);

/// A partition that is assigned to a consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// Its topic.
    pub topic: String,
    /// Its number.
    pub partition: i32,
    /// Where its next owner would resume, if the group has a commit for it.
    pub committed: Option<i64>,
    /// The first record that was dropped unsettled, or whose section panicked. No commit passes it.
    pub stuck_at: Option<i64>,
}

impl Status {
    /// The partitions that it has at present.
    pub fn partitions(&self) -> Vec<Partition> {
        let assignments = self.0.assignments().into_iter();
        assignments
            .map(|assignment| Partition {
                topic: assignment.topic.clone(),
                partition: assignment.partition,
                committed: assignment.committed(),
                stuck_at: assignment.stuck_at(),
            })
            .collect()
    }

    /// Whether it has paused its partitions because the Lock is not reading.
    pub fn is_paused(&self) -> bool {
        self.0.is_paused.load(Ordering::Relaxed)
    }

    /// How many records of its partitions the Lock has yet to read, as of about a second ago. `None`
    /// until the brokers have answered, and while any of them does not.
    pub fn lag(&self) -> Option<u64> {
        *lock(&self.0.lag)
    }

    /// How many commits have failed. The next one makes up for each.
    pub fn failed_commits(&self) -> u64 {
        self.0.failed_commits.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Status")
            .field("partitions", &self.partitions())
            .field("lag", &self.lag())
            .field("is_paused", &self.is_paused())
            .field("failed_commits", &self.failed_commits())
            .finish()
    }
}
