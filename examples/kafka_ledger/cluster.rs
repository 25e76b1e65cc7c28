//! A new topic, on a broker or on the mock.

use std::time::{Duration, SystemTime};

use lockset::kafka::ClientConfig;
use lockset::kafka::rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use lockset::kafka::rdkafka::mocking::MockCluster;
use lockset::kafka::rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext};
use lockset::kafka::rdkafka::types::{RDKafkaApiKey as Request, RDKafkaRespErr as Reply};

use crate::Result;
use crate::ledger::Entry;

const PARTITIONS: i32 = 6;

pub struct Cluster {
    pub brokers: String,
    pub topic: String,
    producer: BaseProducer,
    mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

impl Cluster {
    pub async fn new(brokers: Option<&str>) -> Result<Self> {
        let topic = format!("lockset-ledger-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
        let (brokers, mock) = match brokers {
            Some(brokers) => (brokers.to_owned(), None),
            None => MockCluster::new(3).map(|mock| (mock.bootstrap_servers(), Some(mock)))?,
        };
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &brokers);
        if let Some(mock) = &mock {
            mock.create_topic(&topic, PARTITIONS, 3)?;
            // With no delay, the mock refuses a member that is slower to sync than its leader.
            mock.broker_round_trip_time(-1, Duration::from_millis(20))?;
        } else {
            let admin: AdminClient<_> = config.create()?;
            let new = NewTopic::new(&topic, PARTITIONS, TopicReplication::Fixed(-1));
            for created in admin.create_topics([&new], &AdminOptions::new()).await? {
                created.map_err(|(_, code)| code)?;
            }
        }
        // Without this, a producer's retry could reorder an account's entries in the log itself.
        let producer = config.set("enable.idempotence", "true").create()?;
        Ok(Self { brokers, topic, producer, mock })
    }

    pub fn send(&self, Entry { account, number, amount }: &Entry) -> Result {
        let (key, payload) = (account.to_string(), format!("{account} {number} {amount}"));
        let record = BaseRecord::to(&self.topic).key(&key).payload(&payload);
        self.producer.send(record).map_err(|(error, _)| error)?;
        self.producer.poll(Duration::ZERO);
        Ok(())
    }

    /// Returns false on a real broker, which cannot be told to fail.
    pub fn inject_errors(&self) -> bool {
        let Some(mock) = &self.mock else { return false };
        for (request, reply) in [
            (Request::Fetch, Reply::RD_KAFKA_RESP_ERR__TRANSPORT),
            (Request::Fetch, Reply::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION),
            (Request::OffsetCommit, Reply::RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS),
            (Request::OffsetCommit, Reply::RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT),
            (Request::Heartbeat, Reply::RD_KAFKA_RESP_ERR_NOT_COORDINATOR),
        ] {
            mock.request_errors(request, &[reply; 2]);
        }
        true
    }
}
