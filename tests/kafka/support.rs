//! A cluster with topics and a group that no other test uses.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::stream::LocalBoxStream;
use futures::{Stream, StreamExt};
use lockset::kafka::rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use lockset::kafka::rdkafka::client::DefaultClientContext;
use lockset::kafka::rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use lockset::kafka::rdkafka::mocking::MockCluster;
use lockset::kafka::rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, Producer,
};
use lockset::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use lockset::kafka::rdkafka::{Offset, TopicPartitionList};
use lockset::kafka::{Builder, ClientConfig, Consumer, ConsumerError, Message, Status};
use lockset::{Error, LockSet};
use tokio::time::{sleep, timeout};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const OFTEN: Duration = Duration::from_millis(10);
pub const NEVER: Duration = Duration::from_secs(3600);

pub struct Cluster {
    pub mock: Option<MockCluster<'static, DefaultProducerContext>>,
    /// For consumers.
    pub config: ClientConfig,
    /// For producers and administrators.
    pub brokers: ClientConfig,
    /// Of the group, and the start of each topic's.
    pub name: String,
}

impl Cluster {
    pub fn new() -> Self {
        std::env::var("LOCKSET_KAFKA").map_or_else(|_| Self::mock(), |at| Self::at(&at, None))
    }

    /// For a test that injects errors.
    pub fn mock() -> Self {
        let mock = MockCluster::new(1).unwrap();
        Self::at(&mock.bootstrap_servers(), Some(mock))
    }

    pub fn at(address: &str, mock: Option<MockCluster<'static, DefaultProducerContext>>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
        let name = format!("lockset-test-{now}-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let mut brokers = ClientConfig::new();
        brokers.set("bootstrap.servers", address);
        let mut config = brokers.clone();
        config.set("group.id", &name).set("fetch.wait.max.ms", "20");
        config.set("session.timeout.ms", "6000").set("heartbeat.interval.ms", "300");
        Self { mock, config, brokers, name }
    }

    /// Uses the protocol of Kafka 4, with which the mock lets a member in without delay.
    pub fn with_new_protocol(mut self) -> Self {
        self.config.remove("session.timeout.ms").remove("heartbeat.interval.ms");
        self.config.set("group.protocol", "consumer");
        self
    }

    /// Two more groups on its brokers: one with the classic protocol, and one with the new.
    pub fn with_each_protocol(&self) -> [Self; 2] {
        let group = || Self::at(self.brokers.get("bootstrap.servers").unwrap(), None);
        [group(), group().with_new_protocol()]
    }

    pub fn inject(&self, request: RDKafkaApiKey, error: RDKafkaRespErr, times: usize) {
        self.mock.as_ref().unwrap().request_errors(request, &vec![error; times]);
    }

    pub async fn topic(&self, suffix: &str, partitions: i32) -> String {
        self.topic_with(suffix, partitions, &[]).await
    }

    pub async fn topic_with(&self, suffix: &str, partitions: i32, set: &[(&str, &str)]) -> String {
        let topic = format!("{}-{suffix}", self.name);
        if let Some(mock) = &self.mock {
            mock.create_topic(&topic, partitions, 1).unwrap();
        } else {
            let mut new = NewTopic::new(&topic, partitions, TopicReplication::Fixed(-1));
            new.config = set.to_vec();
            let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
            self.admin().create_topics([&new], &options).await.unwrap().remove(0).unwrap();
        }
        topic
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.brokers.create().unwrap()
    }

    pub fn send<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, str, str>>) {
        let mut config = self.brokers.clone();
        let producer: BaseProducer = config.set("enable.idempotence", "true").create().unwrap();
        records.into_iter().for_each(|record| producer.send(record).unwrap());
        producer.flush(PATIENCE).unwrap();
    }

    /// Appends a record for each key.
    pub fn produce(&self, topic: &str, partition: i32, keys: &[impl AsRef<str>]) {
        let record = || BaseRecord::to(topic).partition(partition).payload("");
        self.send(keys.iter().map(|key| record().key(key.as_ref())));
    }

    pub fn consumer(&self) -> Builder {
        Consumer::builder(&self.config)
    }

    /// A consumer whose outputs are the offsets of its records, with the key `stuck` never ending.
    pub fn offsets(&self, topic: &str) -> Offsets {
        let consumer = self.consumer().commit_interval(OFTEN).subscribe(&[topic]).unwrap();
        let status = consumer.status();
        let outputs = consumer.lock_by_key(&LockSet::new("keys")).process(8, offset_unless_stuck);
        Offsets { status, outputs: Box::pin(outputs.map(|output| output.map_err(input_error))) }
    }

    /// The offset that the broker has for the group.
    pub fn committed(&self, topic: &str, partition: i32) -> Option<i64> {
        self.commit_of(topic, partition).map(|(offset, _)| offset)
    }

    /// The same, with its metadata.
    pub fn commit_of(&self, topic: &str, partition: i32) -> Option<(i64, String)> {
        let client: BaseConsumer = self.config.create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(topic, partition);
        let commits = client.committed_offsets(partitions, PATIENCE).unwrap();
        let commit = &commits.elements()[0];
        let Offset::Offset(offset) = commit.offset() else { return None };
        Some((offset, commit.metadata().to_owned()))
    }

    /// Commits in partition 0 as another program would, for a group that has no members.
    pub fn commit(&self, topic: &str, offset: i64, metadata: &str) {
        let client: BaseConsumer = self.config.create().unwrap();
        let mut partitions = TopicPartitionList::new();
        let mut entry = partitions.add_partition(topic, 0);
        entry.set_offset(Offset::Offset(offset)).unwrap();
        entry.set_metadata(metadata);
        client.commit(&partitions, CommitMode::Sync).unwrap();
    }
}

pub async fn offset_unless_stuck(message: Message) -> i64 {
    if message.key() == Some(b"stuck") {
        pending::<()>().await;
    }
    message.offset()
}

pub struct Offsets {
    pub status: Status,
    pub outputs: LocalBoxStream<'static, Result<i64, ConsumerError>>,
}

impl Offsets {
    pub async fn next(&mut self) -> Result<i64, ConsumerError> {
        next(&mut self.outputs).await
    }

    /// The next `count` records in order of offset, past any errors that a retry mends.
    pub async fn take(&mut self, count: usize) -> Vec<i64> {
        let mut offsets = Vec::new();
        let take = async {
            while offsets.len() < count {
                match self.next().await {
                    Err(ConsumerError::Unavailable(_)) => {}
                    output => offsets.push(output.unwrap()),
                }
            }
        };
        timeout(PATIENCE, take).await.expect("only errors came");
        offsets.sort_unstable();
        offsets
    }

    /// Waits until it has committed `offset` in some partition, and nothing has come out meanwhile.
    pub async fn commits(&mut self, offset: i64) {
        let has_it = || self.status.partitions().iter().any(|it| it.committed == Some(offset));
        assert_eq!(run_until(&mut self.outputs, has_it).await, []);
    }
}

fn input_error<T>(error: Error<T, ConsumerError>) -> ConsumerError {
    let Error::Input(error) = error else { panic!("a record was handed back") };
    error
}

pub async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    timeout(PATIENCE, stream.next()).await.expect("no output came").expect("the stream ended")
}

pub async fn until(mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect("the condition never held");
}

/// Polls the stream until the condition holds, and returns what it yielded.
pub async fn run_until<S: Stream + Unpin>(
    stream: &mut S,
    holds: impl FnMut() -> bool,
) -> Vec<S::Item> {
    stream.take_until(until(holds)).collect().await
}

/// What sections have done, in order.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}
