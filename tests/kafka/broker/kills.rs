//! A consumer's process that is killed far past a stuck key.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use lockset::LockSet;
use lockset::kafka::rdkafka::producer::{
    BaseRecord, DefaultProducerContext, Producer, ThreadedProducer,
};
use lockset::spill::Backlog;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{Instant, timeout};

use super::Brokers;
use crate::support::{Cluster, PATIENCE, next, offset_unless_stuck};

const RECORDS: i64 = 1_200_000;
const KILLED_AFTER: i64 = 1_000_000;
/// One record in this many has the stuck key, which is more than the buffer holds.
const STUCK_EVERY: i64 = 10;
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
/// Set for the process that is killed, which is the test's own program.
const TOPIC: &str = "LOCKSET_TEST_KILLED_TOPIC";

fn group_of(topic: &str) -> Cluster {
    let mut cluster = Brokers::shared().cluster();
    // A static member takes the place of the killed one without a wait.
    cluster.config.set("group.id", topic).set("group.instance.id", "only");
    cluster.config.set("session.timeout.ms", "60000");
    cluster
}

/// Prints some of the offsets that it finishes, each with its time.
async fn run_until_killed(topic: &str) {
    let consumer = group_of(topic).consumer().commit_interval(COMMIT_INTERVAL);
    let lock = consumer.subscribe(&[topic]).unwrap().lock_by_key(&LockSet::new("keys"));
    let mut outputs =
        lock.spill_to(&Backlog::temporary().unwrap()).process(64, offset_unless_stuck);
    let start = Instant::now();
    loop {
        let offset = next(&mut outputs).await.unwrap();
        if offset % 1000 == 1 {
            println!("finished {offset} {}", start.elapsed().as_millis());
        }
    }
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn a_kill_a_million_records_past_a_stuck_key_repeats_only_the_latest_work() {
    if let Ok(topic) = std::env::var(TOPIC) {
        return run_until_killed(&topic).await;
    }
    let (brokers, mut cluster) = (Brokers::shared(), Brokers::shared().cluster());
    let topic = cluster.topic("t", 1).await;
    cluster.brokers.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
    let producer: ThreadedProducer<DefaultProducerContext> = cluster.brokers.create().unwrap();
    for offset in 0..RECORDS {
        let key =
            if offset % STUCK_EVERY == 0 { "stuck".into() } else { (offset % 997).to_string() };
        producer.send(BaseRecord::to(&topic).key(&key).payload("")).unwrap();
    }
    producer.flush(PATIENCE).unwrap();

    let mut first = tokio::process::Command::new(std::env::current_exe().unwrap());
    first.args(["broker::kills::", "--include-ignored", "--nocapture"]).env(TOPIC, &topic);
    let mut first = first.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines();
    let mut finished: Vec<(i64, u128)> = Vec::new();
    while finished.last().is_none_or(|(offset, _)| *offset < KILLED_AFTER) {
        let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
        let words = line.strip_prefix("finished ").and_then(|it| it.split_once(' '));
        finished
            .extend(words.map(|(offset, time)| (offset.parse().unwrap(), time.parse().unwrap())));
    }
    first.kill().await.unwrap();

    let described = brokers
        .run("tool", &["consumer.group.ConsumerGroupCommand", "--describe", "--group", &topic])
        .await;
    let row = [&*topic, "0", "0", &RECORDS.to_string(), &RECORDS.to_string()].join(" ");
    assert!(
        described.split_whitespace().collect::<Vec<_>>().join(" ").contains(&row),
        "{described}"
    );

    let second = group_of(&topic).consumer().subscribe(&[&topic]).unwrap();
    let mut outputs = second.lock_by_key(&LockSet::new("keys")).process(1, async |it| it.offset());
    let mut run = BTreeSet::new();
    while !run.contains(&(RECORDS - 1)) || !run.contains(&(RECORDS - STUCK_EVERY)) {
        assert!(run.insert(next(&mut outputs).await.unwrap()));
    }
    assert!((0..RECORDS).step_by(STUCK_EVERY as usize).all(|offset| run.contains(&offset)));
    let resumed = *run.iter().find(|offset| *offset % STUCK_EVERY != 0).unwrap();
    assert!((resumed..RECORDS).all(|offset| run.contains(&offset)));
    // The allowance is for the commit's own round trip on a busy machine.
    let killed_at = finished.last().unwrap().1;
    let repeated_from =
        finished.iter().find(|(offset, _)| *offset >= resumed).map_or(killed_at, |it| it.1);
    println!("resumed at {resumed}, which repeats {} ms of work", killed_at - repeated_from);
    assert!(resumed > 1000 && killed_at - repeated_from < COMMIT_INTERVAL.as_millis() + 5000);
}
