//! Membership of the group: assignments, rebalances and commits.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::assignment::Assignment;
use super::inbox::{Inbox, lock};
use crate::stream::progress::Partition;

/// How long a rebalance waits, after the grace, for the Lock to be polled and cancel its sections.
const TIME_TO_CANCEL: Duration = Duration::from_millis(500);
const LAST_COMMIT_TRIES: u32 = 3;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

pub(super) type Client = BaseConsumer<Callbacks>;

/// What the Lock, the polling thread and the committing thread share.
#[derive(Default)]
pub(super) struct Member {
    pub inbox: Inbox,
    pub is_paused: AtomicBool,
    pub failed_commits: AtomicU64,
    /// The records that the Lock had yet to read when the brokers were last asked, if they answered.
    pub lag: Mutex<Option<u64>>,
    revoke_grace: Duration,
    assignments: Mutex<Vec<Arc<Assignment>>>,
    /// Held through each commit, so that none is sent after its partition has been handed over.
    committing: Mutex<()>,
}

impl Member {
    pub fn new(revoke_grace: Duration) -> Self {
        Self { revoke_grace, ..Self::default() }
    }

    pub fn assignments(&self) -> Vec<Arc<Assignment>> {
        lock(&self.assignments).clone()
    }

    pub fn assignment(&self, topic: &str, partition: i32) -> Option<Arc<Assignment>> {
        lock(&self.assignments).iter().find(|held| held.is(topic, partition)).cloned()
    }

    pub fn set_paused(&self, client: &Client, is_paused: bool) {
        if self.is_paused.load(Ordering::Relaxed) == is_paused {
            return;
        }
        let change = if is_paused { Client::pause } else { Client::resume };
        match client.assignment().and_then(|partitions| change(client, &partitions)) {
            Ok(()) => self.is_paused.store(is_paused, Ordering::Relaxed),
            Err(error) => tracing::warn!(%error, "partitions could not be paused or resumed"),
        }
    }

    /// Commits each partition's finished prefix, where it has grown.
    pub fn commit(&self, client: &Client) -> KafkaResult<()> {
        let _committing = lock(&self.committing);
        let mut offsets = TopicPartitionList::new();
        let mut due = Vec::new();
        for assignment in self.assignments() {
            if let Some(next) = assignment.uncommitted() {
                let Assignment { topic, partition, .. } = &*assignment;
                offsets.add_partition_offset(topic, *partition, Offset::Offset(next))?;
                due.push((assignment, next));
            }
        }
        if due.is_empty() {
            return Ok(());
        }
        client.commit(&offsets, CommitMode::Sync).inspect_err(|error| {
            self.failed_commits.fetch_add(1, Ordering::Relaxed);
            tracing::warn!(%error, "a commit failed");
        })?;
        due.iter().for_each(|(assignment, next)| assignment.set_committed(*next));
        Ok(())
    }

    /// Gives partitions up: ends their work, commits it if that is still allowed, and forgets them.
    pub fn hand_over(&self, client: &Client, leaving: &[Arc<Assignment>]) -> KafkaResult<()> {
        // A lost partition may have another owner already.
        let is_lost = client.assignment_lost();
        self.stop_work(leaving, if is_lost { Duration::ZERO } else { self.revoke_grace });
        let mut outcome = Ok(());
        if is_lost && leaving.iter().any(|assignment| assignment.uncommitted().is_some()) {
            outcome = Err(KafkaError::ConsumerCommit(Code::AssignmentLost));
        }
        for tries in 0..if is_lost { 0 } else { LAST_COMMIT_TRIES } {
            std::thread::sleep(BETWEEN_TRIES * tries);
            outcome = self.commit(client);
            if outcome.is_ok() || client.assignment_lost() {
                break;
            }
        }
        let _committing = lock(&self.committing);
        lock(&self.assignments).retain(|held| !held.is_revoked());
        outcome
    }

    fn stop_work(&self, leaving: &[Arc<Assignment>], grace: Duration) {
        let partitions = || leaving.iter().map(|assignment| &assignment.progress);
        let wait = |patience| {
            let start = Instant::now();
            while !partitions().all(Partition::is_at_rest)
                && !self.inbox.is_closed()
                && start.elapsed() < patience
            {
                std::thread::sleep(Duration::from_millis(2));
            }
        };
        partitions().for_each(Partition::revoke);
        self.inbox.announce_revocation();
        wait(grace);
        partitions().for_each(Partition::cancel);
        self.inbox.announce_revocation();
        wait(TIME_TO_CANCEL);
    }
}

/// librdkafka calls these on the polling thread.
pub(super) struct Callbacks(pub Arc<Member>);

impl ClientContext for Callbacks {
    fn log(&self, level: Level, facility: &str, line: &str) {
        match level {
            Level::Debug => tracing::debug!(facility, "{line}"),
            Level::Info | Level::Notice => tracing::info!(facility, "{line}"),
            _ => tracing::warn!(facility, "{line}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::warn!(%error, "{reason}");
    }
}

impl ConsumerContext for Callbacks {
    fn pre_rebalance(&self, client: &Client, rebalance: &Rebalance<'_>) {
        let member = &self.0;
        // A pause would outlive its assignment and miss the new ones. The poller makes it again.
        member.set_paused(client, false);
        let mut leaving = member.assignments();
        match rebalance {
            Rebalance::Assign(partitions) => {
                let partitions = partitions.elements();
                let new =
                    partitions.iter().map(|new| Assignment::new(new.topic(), new.partition()));
                return lock(&member.assignments).extend(new);
            }
            Rebalance::Revoke(partitions) => leaving
                .retain(|held| partitions.find_partition(&held.topic, held.partition).is_some()),
            Rebalance::Error(_) => {}
        }
        // A commit that fails here is logged and counted, and only causes repeats.
        _ = member.hand_over(client, &leaving);
    }
}
