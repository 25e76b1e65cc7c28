//! Membership of the group: assignments, rebalances and commits.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::assignment::Assignment;
use super::callbacks::Callbacks;
use super::commit::{Commit, METADATA_LIMIT};
use super::error::code_of;
use super::inbox::{Inbox, lock};
use super::offsets::{self, absolute};
use super::settings::Settings;
use super::{ConsumerError, start};
use crate::stream::progress::Partition;

/// How long a rebalance waits, after the grace, for the Lock to be polled and cancel its sections.
const TIME_TO_CANCEL: Duration = Duration::from_millis(500);
const TOO_LARGE: [Code; 2] = [Code::OffsetMetadataTooLarge, Code::InvalidCommitOffsetSize];
const LAST_COMMIT_TRIES: u32 = 3;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

pub(super) type Client = BaseConsumer<Callbacks>;

/// What the Lock, the polling thread and the committing thread share.
pub(super) struct Member {
    pub settings: Settings,
    pub inbox: Inbox,
    pub is_paused: AtomicBool,
    /// Set when it has partitions that it cannot read, and so has to give them back.
    pub must_rejoin: AtomicBool,
    /// Set when an assignment [has to be read again](Assignment::take_rewind) from an earlier offset.
    pub must_rewind: AtomicBool,
    pub failed_commits: AtomicU64,
    /// The records that the Lock had yet to read when the brokers were last asked, if they answered.
    pub lag: Mutex<Option<u64>>,
    has_failed: AtomicBool,
    assignments: Mutex<Vec<Arc<Assignment>>>,
    /// Held through each commit, so that none is sent after its partition has been handed over.
    /// It has the most metadata that the brokers are thought to take with an offset.
    committing: Mutex<usize>,
}

impl Member {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            inbox: Inbox::default(),
            is_paused: AtomicBool::new(false),
            must_rejoin: AtomicBool::new(false),
            must_rewind: AtomicBool::new(false),
            failed_commits: AtomicU64::new(0),
            lag: Mutex::default(),
            has_failed: AtomicBool::new(false),
            assignments: Mutex::default(),
            committing: METADATA_LIMIT.into(),
        }
    }

    /// Logs an error, and has it come out of the stream.
    pub fn report(&self, error: ConsumerError) {
        if self.has_failed() {
            return;
        }
        tracing::error!("{error}");
        self.has_failed.fetch_or(matches!(error, ConsumerError::Fatal(_)), Ordering::Relaxed);
        self.inbox.send_error(error);
    }

    /// After a fatal error, it only keeps the membership for the records that were read before.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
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

    /// Notes the markers of transactions, and their aborted records, that librdkafka has passed.
    /// Only the polling thread can tell them from a record that is on its way.
    pub fn pass_markers(&self, client: &Client) {
        // What librdkafka passes after a fatal error, or before a rewind, has not been read.
        if self.has_failed() || self.must_rewind.load(Ordering::Relaxed) {
            return;
        }
        let Ok(positions) = client.position() else { return };
        for assignment in self.assignments() {
            let loss = offsets::find(&positions, &assignment).and_then(|at| assignment.pass_to(at));
            loss.into_iter().for_each(|loss| self.report(loss));
        }
    }

    /// Commits what has finished in each partition, where that has changed.
    pub fn commit(&self, client: &Client) -> KafkaResult<()> {
        let mut limit = lock(&self.committing);
        // `rdkafka` cannot set a leader epoch, but these entries have that of the last record read.
        // It serves for an earlier offset too: a log that has that epoch has all before it.
        let positions = client.position()?;
        let mut due = Vec::new();
        for (index, mut entry) in positions.elements().into_iter().enumerate() {
            if let Some(assignment) = self.assignment(entry.topic(), entry.partition())
                && let Some(commit) = assignment.due(absolute(entry.offset()))
                // If the process ends first, the next owner has to find that loss again.
                && !self.inbox.has_loss(assignment.name())
            {
                due.push((index, assignment, commit));
            }
            entry.set_offset(Offset::Invalid)?;
        }
        while !due.is_empty() {
            let offsets = positions.clone();
            let (mut entries, mut longest) = (offsets.elements(), 0);
            for (index, _, commit) in &due {
                let metadata = commit.metadata(*limit);
                entries[*index].set_offset(Offset::Offset(commit.offset))?;
                if !metadata.is_empty() {
                    longest = metadata.len().max(longest);
                    entries[*index].set_metadata(metadata);
                }
            }
            match client.commit(&offsets, CommitMode::Sync) {
                Ok(()) => {
                    due.drain(..).for_each(|(_, assignment, it)| assignment.set_committed(it))
                }
                Err(error) if longest > 0 && TOO_LARGE.contains(&code_of(&error)) => {
                    *limit = longest / 2;
                    tracing::warn!(%error, bytes = *limit, "snapshots will be kept shorter");
                }
                Err(error) => {
                    self.failed_commits.fetch_add(1, Ordering::Relaxed);
                    tracing::warn!(%error, "a commit failed");
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Starts to read the partitions that the group has given it.
    pub fn take_over(&self, client: &Client, partitions: &TopicPartitionList) -> KafkaResult<()> {
        let assign = match client.rebalance_protocol() {
            RebalanceProtocol::Cooperative => Client::incremental_assign,
            _ => Client::assign,
        };
        let Some(starts) = start::find(client, self, partitions) else {
            // The rebalance ends only with an assignment. Its records are dropped.
            let mut unread = partitions.clone();
            unread.set_all_offsets(Offset::Beginning)?;
            self.must_rejoin.store(true, Ordering::Relaxed);
            return assign(client, &unread);
        };
        let new = starts.assignments(&self.settings.config);
        // librdkafka starts no partition, and so cannot seek in it, while a commit is under way.
        let _committing = lock(&self.committing);
        assign(client, &starts.offsets()?)?;
        starts.validate(client)?;
        lock(&self.assignments).extend(new);
        Ok(())
    }

    /// Reads a partition again from its commit, without the snapshot that it did not match.
    pub fn restart(&self, client: &Client, old: &Arc<Assignment>) {
        let (topic, partition) = old.name();
        tracing::warn!(
            topic,
            partition,
            "the records do not match their snapshot, and are repeated"
        );
        _ = self.hand_over(client, std::slice::from_ref(old));
        let seek = || {
            let starts =
                start::find(client, self, &offsets::list([old.name()], Offset::Invalid).ok()?)?;
            let offset = offsets::find(&starts.all, old)?;
            starts.validate(client).ok().map(|()| Commit { offset, beyond: None })
        };
        match seek() {
            None => self.must_rejoin.store(true, Ordering::Relaxed),
            start => lock(&self.assignments).push(Assignment::new(topic, partition, start)),
        }
    }

    /// Stops reading the partitions that the group wants back.
    pub fn give_back(&self, client: &Client, partitions: &TopicPartitionList) -> KafkaResult<()> {
        let mut leaving = self.assignments();
        leaving.retain(|held| partitions.find_partition(&held.topic, held.partition).is_some());
        // A commit that fails here is logged and counted, and only causes repeats.
        _ = self.hand_over(client, &leaving);
        match client.rebalance_protocol() {
            RebalanceProtocol::Cooperative => client.incremental_unassign(partitions),
            _ => client.unassign(),
        }
    }

    /// Ends the partitions' work, commits it if that is still allowed, and forgets them.
    pub fn hand_over(&self, client: &Client, leaving: &[Arc<Assignment>]) -> KafkaResult<()> {
        // A lost partition may have another owner already.
        let is_lost = client.assignment_lost();
        self.stop_work(leaving, if is_lost { Duration::ZERO } else { self.settings.revoke_grace });
        self.pass_markers(client);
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
