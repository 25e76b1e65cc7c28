//! Posts credits and debits from Kafka with three consumer processes. Mid-run one is killed, one is
//! added and the broker returns errors, and the ledger must still end exact.
//!
//! ```sh
//! cargo run --features kafka --example kafka_ledger                    # on librdkafka's mock
//! cargo run --features kafka --example kafka_ledger -- localhost:9092  # on a broker, with no errors injected
//! ```

#[path = "kafka_ledger/cluster.rs"]
mod cluster;
#[path = "kafka_ledger/ledger.rs"]
mod ledger;
#[path = "kafka_ledger/trial.rs"]
mod trial;

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use futures::StreamExt;
use lockset::LockSet;
use lockset::kafka::{ClientConfig, Consumer, Message};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => trial::run(None).await,
        [brokers] if !brokers.starts_with('-') => trial::run(Some(brokers)).await,
        [role, brokers, topic, journal] if role == "--consumer" => {
            consume(brokers, topic, &File::options().append(true).open(journal)?).await
        }
        _ => Err("usage: kafka_ledger [HOST:PORT]".into()),
    }
}

/// One consumer process. It drains and leaves the group when its standard input closes.
async fn consume(brokers: &str, topic: &str, journal: &File) -> Result {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", topic);
    config.set("session.timeout.ms", "6000").set("heartbeat.interval.ms", "500");
    let shutdown = async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };

    let accounts = LockSet::new("accounts");
    let mut posted = Consumer::builder(&config)
        .subscribe(&[topic])?
        .lock_by_key(&accounts)
        .drain_on(shutdown, Duration::from_secs(10))
        .try_process(256, |message, _| post(message, journal));
    while let Some(result) = posted.next().await {
        result?;
    }
    // A failure here only means that the next run would see some repeats.
    if let Err(error) = posted.close().await {
        eprintln!("{error}");
    }
    Ok(())
}

/// Stands in for a request to a database. Every process appends to the one journal.
async fn post(message: Message, mut journal: &File) -> std::io::Result<()> {
    let entry = String::from_utf8_lossy(message.payload().unwrap_or_default());
    let process = std::process::id();
    journal.write_all(format!("start {process} {entry}\n").as_bytes())?;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(0..40))).await;
    journal.write_all(format!("post {process} {entry}\n").as_bytes())
}
