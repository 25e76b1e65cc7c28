//! A process that only polls `rdkafka`, with lockset's settings. No consumer on it can cost less.

use std::io::Read;
use std::time::Duration;

use lockset::kafka::ClientConfig;
use lockset::kafka::rdkafka::Message as _;
use lockset::kafka::rdkafka::consumer::{BaseConsumer, Consumer as _};

use crate::audit::Audit;
use crate::contender::{number, text};
use crate::workload::Record;

pub const NAME: &str = "rdkafka alone";

pub fn main() {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", text("BROKERS"))
        .set("group.id", text("GROUP"))
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("queued.min.messages", "50000")
        .set("max.partition.fetch.bytes", "524288")
        .set("fetch.queue.backoff.ms", "10")
        .create()
        .unwrap();
    consumer.subscribe(&[&text("TOPIC")]).unwrap();
    println!("warm");
    let mut audit = Audit::new(Duration::MAX, "");
    for message in consumer.iter().take(number("RECORDS") as usize) {
        if audit.began.is_none() {
            println!("start");
        }
        let message = message.unwrap();
        let record = Record::from_parts(message.key(), message.payload());
        audit.start(&record);
        audit.finish(&record);
    }
    println!("{}", audit.report());
    _ = std::io::stdin().read(&mut [0]);
}
