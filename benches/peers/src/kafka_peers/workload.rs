//! The rows of the table, and the records of their topics.

use std::time::{Duration, Instant, SystemTime};

use lockset::kafka::rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use lockset::kafka::rdkafka::producer::{
    BaseRecord, DefaultProducerContext, Producer, ThreadedProducer,
};
use lockset::kafka::rdkafka::types::RDKafkaErrorCode;
use lockset::kafka::{ClientConfig, Message};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

pub const KEYS: u32 = 10_000;
pub const STUCK_KEY: u32 = 0;
pub const PARTITIONS: u32 = 4;
const LIVE_RATE: f64 = 5000.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Uniform,
    Zipf,
    /// A fifth of the records have a key whose first section never ends.
    OneStuck,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// When all its records have finished, or at the end of the window.
    Window,
    /// The same, and another process then counts the repeats.
    Resumed,
    /// Only when all have finished, since a deep buffer would otherwise just put the hot keys off.
    Complete,
    /// Its records are sent during the run. Those in the topic are for the warm-up.
    Live,
}

pub struct Workload {
    pub name: &'static str,
    pub keys: Keys,
    /// Whether sections take 0 to 5 ms, or are empty.
    pub sleeps: bool,
    pub bytes: usize,
    pub records: u64,
    pub ending: Ending,
}

pub fn all() -> [Workload; 7] {
    use {Ending::*, Keys::*};
    [
        ("empty", Uniform, false, 16, 6_000_000, Window),
        ("empty, Zipf", Zipf, false, 16, 6_000_000, Window),
        ("empty, 1 KiB", Uniform, false, 1024, 1_500_000, Window),
        ("0 to 5 ms", Uniform, true, 16, 1_000_000, Resumed),
        ("0 to 5 ms, Zipf", Zipf, true, 16, 15_000, Complete),
        ("0 to 5 ms, one stuck key", OneStuck, true, 16, 1_000_000, Resumed),
        ("0 to 5 ms, 5,000 a second", Uniform, true, 16, 1_000_000, Live),
    ]
    .map(|(name, keys, sleeps, bytes, records, ending)| Workload {
        name,
        keys,
        sleeps,
        bytes,
        records,
        ending,
    })
}

/// All but the key are in the payload, in this order, big-endian.
pub struct Record {
    pub key: u32,
    /// How many records of its key are before it.
    pub number: u32,
    /// The length of its section.
    pub micros: u32,
    /// When it was sent, if that was during the run, and otherwise 0.
    pub sent: u64,
}

impl Record {
    pub fn key_of(message: &Message) -> u32 {
        u32::from_be_bytes(message.key().unwrap().try_into().unwrap())
    }

    pub fn read(message: &Message) -> Self {
        Self::from_parts(message.key(), message.payload())
    }

    pub fn from_parts(key: Option<&[u8]>, payload: Option<&[u8]>) -> Self {
        let key = u32::from_be_bytes(key.unwrap().try_into().unwrap());
        let fields = u128::from_be_bytes(*payload.unwrap().first_chunk().unwrap());
        let (number, micros) = ((fields >> 96) as u32, (fields >> 64) as u32);
        Self { key, number, micros, sent: fields as u64 }
    }

    fn write(&self, payload: &mut [u8]) {
        let (number, micros) = (u128::from(self.number), u128::from(self.micros));
        let fields = number << 96 | micros << 64 | u128::from(self.sent);
        payload[..16].copy_from_slice(&fields.to_be_bytes());
    }
}

pub fn micros_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

/// A new topic, and what sends a workload's records to it.
pub struct Topic<'a> {
    pub name: String,
    workload: &'a Workload,
    config: ClientConfig,
}

impl<'a> Topic<'a> {
    pub fn create(brokers: &str, name: String, workload: &'a Workload) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers).set("enable.idempotence", "true");
        let admin: AdminClient<_> = config.create().unwrap();
        let topic = NewTopic::new(&name, PARTITIONS as i32, TopicReplication::Fixed(1));
        let created = admin.create_topics([&topic], &AdminOptions::new());
        futures::executor::block_on(created).unwrap().remove(0).unwrap();
        Self { name, workload, config }
    }

    pub fn fill(&self, records: u64) {
        self.send("20", |sent| (sent < records).then_some(0));
    }

    pub fn send_live(&self, is_over: impl Fn() -> bool) {
        let began = Instant::now();
        self.send("0", |sent| {
            let due = Duration::from_secs_f64(sent as f64 / LIVE_RATE);
            std::thread::sleep(due.saturating_sub(began.elapsed()));
            (!is_over()).then(micros_now)
        });
    }

    /// Sends a record for as long as `next`, given the count so far, gives its time.
    fn send(&self, linger_ms: &str, next: impl FnMut(u64) -> Option<u64>) {
        let mut config = self.config.clone();
        config.set("linger.ms", linger_ms).set("socket.nagle.disable", "true");
        let producer: ThreadedProducer<DefaultProducerContext> = config.create().unwrap();
        let (mut random, zipf) =
            (StdRng::seed_from_u64(1), Zipf::new(f64::from(KEYS), 0.99).unwrap());
        let (mut counts, mut payload) = (vec![0; KEYS as usize], vec![0; self.workload.bytes]);
        for sent in (0..).map_while(next) {
            let key = match self.workload.keys {
                // Rounding can give one more than the last.
                Keys::Zipf => (random.sample(zipf) as u32).min(KEYS) - 1,
                Keys::OneStuck if random.random_ratio(1, 5) => STUCK_KEY,
                _ => random.random_range(0..KEYS),
            };
            let (number, micros) = (counts[key as usize], random.random_range(1..=5000));
            counts[key as usize] += 1;
            Record { key, number, micros, sent }.write(&mut payload);
            let (partition, key) = ((key % PARTITIONS) as i32, key.to_be_bytes());
            let record =
                || BaseRecord::to(&self.name).partition(partition).key(&key).payload(&payload);
            while let Err((error, _)) = producer.send(record()) {
                assert_eq!(error.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull));
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        producer.flush(None).unwrap();
    }
}
