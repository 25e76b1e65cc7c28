//! A cluster with topics and a group that no other test uses.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::{Stream, StreamExt};
use lockset::kafka::rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use lockset::kafka::rdkafka::consumer::{BaseConsumer, Consumer as _};
use lockset::kafka::rdkafka::mocking::MockCluster;
use lockset::kafka::rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, Producer,
};
use lockset::kafka::rdkafka::{Offset, TopicPartitionList};
use lockset::kafka::{Builder, ClientConfig, Consumer};
use tokio::time::{sleep, timeout};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const NEVER: Duration = Duration::from_secs(3600);

pub struct Cluster {
    pub mock: Option<MockCluster<'static, DefaultProducerContext>>,
    /// For consumers.
    pub config: ClientConfig,
    brokers: ClientConfig,
    name: String,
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

    fn at(address: &str, mock: Option<MockCluster<'static, DefaultProducerContext>>) -> Self {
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

    pub async fn topic(&self, suffix: &str, partitions: i32) -> String {
        let topic = format!("{}-{suffix}", self.name);
        if let Some(mock) = &self.mock {
            mock.create_topic(&topic, partitions, 1).unwrap();
        } else {
            let admin: AdminClient<_> = self.brokers.create().unwrap();
            let new = NewTopic::new(&topic, partitions, TopicReplication::Fixed(1));
            admin.create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        }
        topic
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

    /// What the broker has for the group.
    pub fn committed(&self, topic: &str, partition: i32) -> Option<i64> {
        let client: BaseConsumer = self.config.create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(topic, partition);
        match client.committed_offsets(partitions, PATIENCE).unwrap().elements()[0].offset() {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        }
    }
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
