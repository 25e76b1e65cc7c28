//! Where newly assigned partitions start.
//!
//! librdkafka would look that up itself, but leaves a partition silent if the look-up fails, and
//! does not always check the offset's leader epoch. So it is done here, inside the rebalance.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::assignment::Assignment;
use super::commit::Commit;
use super::error::code_of;
use super::group::{Client, Member};
use super::offsets::{self, absolute};
use super::settings::Reset;
use super::{ConsumerError, fingerprint};

/// How long a rebalance is held up, before the member gives its partitions back.
const PATIENCE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);

pub(super) struct Starts {
    /// Each partition, with its commit or with `Offset::Beginning`.
    pub all: TopicPartitionList,
    /// Those with a commit. A seek to the beginning would leave a second look-up behind, and so
    /// have it read twice.
    commits: TopicPartitionList,
}

impl Starts {
    /// Each has its commit's snapshot, if its log is still the one that that was taken of.
    pub fn assignments(&self, config: &ClientConfig) -> Vec<Arc<Assignment>> {
        let entries = self.all.elements();
        let read = |entry: &TopicPartitionListElem<'_>| {
            // `rdkafka` panics on metadata that is not UTF-8, which Apache Kafka never returns.
            let metadata = catch_unwind(AssertUnwindSafe(|| entry.metadata())).unwrap_or_default();
            Some(Commit::read(absolute(entry.offset())?, metadata))
        };
        let starts: Vec<_> =
            entries.iter().map(|it| ((it.topic(), it.partition()), read(it))).collect();
        let last = |commit: &Option<Commit>| Some(commit.as_ref()?.beyond.as_ref()?.1);
        let expected = starts.iter().filter_map(|(name, commit)| Some((*name, last(commit)?)));
        let confirmed =
            fingerprint::confirm(config, expected.collect(), TIMEOUT).unwrap_or_default();
        let assignment = |((topic, partition), mut commit): (_, Option<Commit>)| {
            if !confirmed.contains(&(topic, partition))
                && commit.as_mut().and_then(|commit| commit.beyond.take()).is_some()
            {
                tracing::warn!(
                    topic,
                    partition,
                    "the log may have changed, so its snapshot is ignored"
                );
            }
            Assignment::new(topic, partition, commit)
        };
        starts.into_iter().map(assignment).collect()
    }

    /// The offsets alone. librdkafka would keep their metadata, and put it in every later commit.
    pub fn offsets(&self) -> KafkaResult<TopicPartitionList> {
        TopicPartitionList::from_topic_map(&self.all.to_topic_map())
    }

    /// Has librdkafka check each commit against the leader's epochs, which a seek makes it do. If
    /// the log has since been truncated, the partition goes back to where that was.
    pub fn validate(&self, client: &Client) -> KafkaResult<()> {
        if self.commits.count() > 0 {
            offsets::checked(client.seek_partitions(self.commits.clone(), TIMEOUT)?)?;
        }
        Ok(())
    }
}

/// `None` if they could not be found out, which has then been reported.
pub(super) fn find(
    client: &Client,
    member: &Member,
    partitions: &TopicPartitionList,
) -> Option<Starts> {
    let began = Instant::now();
    while !member.inbox.is_closed() {
        let error = match look_up(client, member.settings.reset, partitions) {
            Ok(starts) => return Some(starts),
            Err(error) => error,
        };
        tracing::warn!(%error, "the start of the assigned partitions is not known yet");
        let must_give_up = began.elapsed() > PATIENCE;
        match ConsumerError::from_client(client, &error) {
            Some(error) => member.report(error),
            None if must_give_up => member.report(ConsumerError::Unavailable(code_of(&error))),
            None => {}
        }
        if must_give_up || member.has_failed() {
            break;
        }
        std::thread::sleep(BETWEEN_TRIES);
    }
    None
}

fn look_up(client: &Client, reset: Reset, partitions: &TopicPartitionList) -> KafkaResult<Starts> {
    if reset == Reset::Latest {
        let mut topics: Vec<_> =
            partitions.elements().iter().map(|it| it.topic().to_owned()).collect();
        topics.sort();
        topics.dedup();
        // Every topic is tried, so that two members cannot each wait for the other.
        let begin = |topic: &String| begin_at_the_end(client, topic, partitions);
        topics.iter().map(begin).fold(Ok(()), Result::and)?;
    }
    let all = offsets::committed(client, partitions.clone(), TIMEOUT)?;
    let mut commits = TopicPartitionList::new();
    for mut start in all.elements() {
        match absolute(start.offset()) {
            Some(_) => _ = commits.add_partition(start.topic(), start.partition()),
            None if reset == Reset::Error => {
                return Err(KafkaError::OffsetFetch(Code::AutoOffsetReset));
            }
            None => start.set_offset(Offset::Beginning)?,
        }
    }
    // An epoch cannot be copied from one list to another.
    let is_all = commits.count() == all.count();
    let commits = if is_all { all.clone() } else { offsets::committed(client, commits, TIMEOUT)? };
    Ok(Starts { all, commits })
}

/// Succeeds once the group has begun on `topic`, which a commit in partition 0 stands for.
///
/// That partition's owner commits the end of every partition, and the other members wait. So no
/// two disagree on an end, and a partition that is added later is read from its beginning.
fn begin_at_the_end(client: &Client, topic: &str, own: &TopicPartitionList) -> KafkaResult<()> {
    let uncommitted = |numbers: std::ops::Range<i32>| -> KafkaResult<Vec<i32>> {
        let asked = offsets::list(numbers.map(|number| (topic, number)), Offset::Invalid)?;
        let commits = offsets::committed(client, asked, TIMEOUT)?;
        let commits = commits.elements().into_iter();
        Ok(commits.filter(|it| absolute(it.offset()).is_none()).map(|it| it.partition()).collect())
    };
    if uncommitted(0..1)?.is_empty() {
        return Ok(());
    }
    if own.find_partition(topic, 0).is_none() {
        return Err(KafkaError::OffsetFetch(Code::NoOffset));
    }
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    let last = partitions.map(|partition| partition.id()).max();
    let last = last.ok_or(KafkaError::MetadataFetch(Code::LeaderNotAvailable))?;
    // A commit can fail for some partitions alone, so the one that stands for all comes last.
    for numbers in [uncommitted(1..last + 1)?, vec![0]].into_iter().filter(|it| !it.is_empty()) {
        let partitions = numbers.into_iter().map(|number| (topic, number));
        client.commit(
            &offsets::of_log(client, partitions, Offset::End, TIMEOUT)?,
            CommitMode::Sync,
        )?;
    }
    Ok(())
}
