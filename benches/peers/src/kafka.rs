//! Times a Kafka consumer with a Lock beside two without, on librdkafka's mock cluster.

use std::hint::black_box;
use std::time::{Duration, Instant};

use futures::StreamExt;
use lockset::LockSet;
use lockset::kafka::rdkafka::Message as _;
use lockset::kafka::rdkafka::consumer::{BaseConsumer, Consumer as _};
use lockset::kafka::rdkafka::message::BorrowedMessage;
use lockset::kafka::rdkafka::mocking::MockCluster;
use lockset::kafka::rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use lockset::kafka::{ClientConfig, Consumer};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const TOPIC: &str = "records";
const PARTITIONS: u32 = 4;
const KEYS: u32 = 1000;
const CONCURRENCY: usize = 256;
/// The mock keeps 5 MiB of each partition.
const RECORDS: usize = 800_000;
const RECORDS_WITH_SECTIONS: usize = 200_000;
const RECORDS_ONE_AT_A_TIME: usize = 500;
const SHORT_RUNS: usize = 15;
const LONG_RUNS: usize = 3;

fn number(bytes: Option<&[u8]>) -> u32 {
    u32::from_le_bytes(bytes.and_then(|bytes| bytes.try_into().ok()).expect("four bytes"))
}

/// Each record's payload is the length of its section, in microseconds.
fn produce(config: &ClientConfig) {
    let producer: BaseProducer = config.create().unwrap();
    let mut random = StdRng::seed_from_u64(1);
    for sent in 1..=RECORDS {
        let (key, micros) = (random.random_range(0..KEYS), random.random_range(0..=5000_u32));
        let (partition, key, micros) = (key % PARTITIONS, key.to_le_bytes(), micros.to_le_bytes());
        let record = BaseRecord::to(TOPIC).key(&key).payload(&micros).partition(partition as i32);
        producer.send(record).map_err(|(error, _)| error).unwrap();
        if sent % 4000 == 0 {
            while producer.in_flight_count() > 0 {
                producer.poll(Duration::from_millis(1));
            }
        }
    }
}

async fn section(micros: u32) {
    tokio::time::sleep(Duration::from_micros(micros.into())).await;
}

/// Gives records to `take` until it says stop, and returns the time from the first.
fn read(config: &ClientConfig, mut take: impl FnMut(&BorrowedMessage<'_>) -> bool) -> Duration {
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[TOPIC]).unwrap();
    let mut start = None;
    for message in consumer.iter() {
        let start = start.get_or_insert_with(Instant::now);
        if !take(&message.unwrap()) {
            return start.elapsed();
        }
    }
    unreachable!("a consumer's iterator has no end")
}

fn bare_loop(config: &ClientConfig) -> f64 {
    let mut left = RECORDS;
    let time = read(config, |message| {
        black_box((number(message.key()), number(message.payload())));
        left -= 1;
        left > 0
    });
    RECORDS as f64 / time.as_secs_f64()
}

/// Its records are fetched before the clock starts, which favours it.
async fn one_at_a_time(config: &ClientConfig) -> f64 {
    let mut partitions = vec![Vec::new(); PARTITIONS as usize];
    read(config, |message| {
        partitions[message.partition() as usize].push(number(message.payload()));
        partitions.iter().any(|records| records.len() < RECORDS_ONE_AT_A_TIME)
    });
    let start = Instant::now();
    futures::future::join_all(partitions.iter().map(|records| async {
        for &micros in &records[..RECORDS_ONE_AT_A_TIME] {
            section(micros).await;
        }
    }))
    .await;
    (RECORDS_ONE_AT_A_TIME * partitions.len()) as f64 / start.elapsed().as_secs_f64()
}

async fn locked<F: Future>(config: &ClientConfig, count: usize, section: impl Fn(u32) -> F) -> f64 {
    let keys = LockSet::<u32>::new("keys");
    let mut start = None;
    let mut outputs = Consumer::builder(config)
        .subscribe(&[TOPIC])
        .unwrap()
        .lock_by(&keys, |message| number(message.key()))
        .process(CONCURRENCY, |message| {
            start.get_or_insert_with(Instant::now);
            section(number(message.payload()))
        });
    for _ in 0..count {
        assert!(outputs.next().await.is_some_and(|output| output.is_ok()));
    }
    let end = Instant::now();
    outputs.close().await.unwrap();
    count as f64 / (end - start.unwrap()).as_secs_f64()
}

fn median(name: &str, mut rates: Vec<f64>) -> f64 {
    rates.sort_by(f64::total_cmp);
    let (least, median, most) = (rates[0], rates[rates.len() / 2], rates[rates.len() - 1]);
    println!("{name:<40} {median:>9.0} records/s ({least:.0} to {most:.0})");
    median
}

fn main() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic(TOPIC, PARTITIONS as i32, 1).unwrap();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers());
    produce(&config);

    // The same for every consumer. With this protocol the mock lets a member in without delay.
    config
        .set("group.protocol", "consumer")
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("queued.min.messages", "50000")
        .set("max.partition.fetch.bytes", "524288")
        .set("fetch.queue.backoff.ms", "10");
    let mut groups = (0..).map(|group| config.clone().set("group.id", format!("g{group}")).clone());
    let mut group = || groups.next().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let [mut bare, mut empty, mut serial, mut busy] = [const { Vec::new() }; 4];
    for _ in 0..SHORT_RUNS {
        bare.push(bare_loop(&group()));
        empty.push(runtime.block_on(locked(&group(), RECORDS, |n| async move { black_box(n) })));
    }
    for _ in 0..LONG_RUNS {
        serial.push(runtime.block_on(one_at_a_time(&group())));
        busy.push(runtime.block_on(locked(&group(), RECORDS_WITH_SECTIONS, section)));
    }
    // Run by run, since a shared machine's speed drifts.
    let mut shares: Vec<f64> = empty.iter().zip(&bare).map(|(ours, bare)| ours / bare).collect();
    shares.sort_by(f64::total_cmp);
    median("bare rdkafka loop", bare);
    median("lockset, empty sections", empty);
    let serial = median("each partition one at a time, 0 to 5 ms", serial);
    let busy = median("lockset, 0 to 5 ms", busy);
    println!(
        "{:.0}% of the bare loop; {:.1} times one at a time",
        100.0 * shares[SHORT_RUNS / 2],
        busy / serial
    );
}
