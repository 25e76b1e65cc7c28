//! Logs that are compressed, compacted, transactional, or cut short by retention.

use std::time::Duration;

use lockset::LockSet;
use lockset::kafka::ConsumerError::Deleted;
use lockset::kafka::rdkafka::admin::{AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use lockset::kafka::rdkafka::consumer::{BaseConsumer, Consumer as _};
use lockset::kafka::rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use lockset::kafka::rdkafka::{Message as _, Offset, TopicPartitionList};

use super::Brokers;
use crate::support::{Cluster, PATIENCE, next, offset_unless_stuck, run_until, until};

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn every_codec_is_read() {
    let cluster = Brokers::shared().cluster();
    let codecs = ["gzip", "lz4", "snappy", "zstd"];
    let mut topics = Vec::new();
    for codec in codecs {
        // The broker compresses them itself, so it is Java's output that is read.
        let topic = cluster.topic_with(codec, 1, &[("compression.type", codec)]).await;
        cluster.send([BaseRecord::to(&topic).key(codec).payload(&*codec.repeat(1000))]);
        topics.push(topic);
    }
    let topics: Vec<_> = topics.iter().map(String::as_str).collect();
    let mut outputs = (cluster.consumer().subscribe(&topics).unwrap())
        .lock_by_key(&LockSet::new("keys"))
        .process(8, |message| async { message });
    let mut read = Vec::new();
    for _ in codecs {
        let message = next(&mut outputs).await.unwrap();
        assert_eq!(message.payload().unwrap(), message.key().unwrap().repeat(1000));
        read.push(String::from_utf8(message.key().unwrap().to_vec()).unwrap());
    }
    read.sort();
    assert_eq!(read, codecs);
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn aborted_records_never_run_and_an_idle_transactional_topic_has_no_lag() {
    let mut cluster = Brokers::shared().cluster();
    let topic = cluster.topic("t", 1).await;
    let producer: BaseProducer = cluster.brokers.set("transactional.id", &topic).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    // Each takes three offsets: two records and a marker.
    let transaction = |commits: bool| {
        producer.begin_transaction().unwrap();
        (0..2).for_each(|_| producer.send(BaseRecord::to(&topic).key("a").payload("")).unwrap());
        producer.flush(PATIENCE).unwrap();
        let end = if commits { Producer::commit_transaction } else { Producer::abort_transaction };
        end(&producer, PATIENCE).unwrap();
    };
    transaction(false);
    let mut consumer = cluster.offsets(&topic);
    consumer.commits(3).await;
    [true, false, true, false].into_iter().for_each(transaction);
    assert_eq!(consumer.take(4).await, [3, 4, 9, 10]);
    consumer.commits(15).await;
    until(|| consumer.status.lag() == Some(0)).await;
    assert_eq!(cluster.committed(&topic, 0), Some(15));
}

/// The offset of the first record that the broker still has.
fn first_record(cluster: &Cluster, topic: &str) -> i64 {
    let mut config = cluster.config.clone();
    let client: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
    client.assign(&partitions).unwrap();
    client.poll(PATIENCE).unwrap().unwrap().offset()
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn the_gaps_of_a_compacted_topic_are_no_loss_and_commits_pass_them() {
    let cluster = Brokers::shared().cluster();
    let compacted = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "100")];
    let topic = cluster.topic_with("t", 1, &compacted).await;
    cluster.produce(&topic, 0, &["a", "a", "b", "c", "c", "c", "d"]);
    // Only a closed segment is compacted, and it is a later record that closes it.
    tokio::time::sleep(Duration::from_millis(200)).await;
    cluster.produce(&topic, 0, &["e"]);
    until(|| first_record(&cluster, &topic) == 1).await;
    let mut consumer = cluster.offsets(&topic);
    assert_eq!(consumer.take(5).await, [1, 2, 5, 6, 7]);
    consumer.commits(8).await;
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn when_retention_passes_a_stuck_record_the_next_owner_reports_the_loss() {
    let cluster = Brokers::shared().cluster();
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["a", "stuck", "c"]);
    let mut first = cluster.offsets(&topic);
    assert_eq!(first.take(2).await, [0, 2]);
    first.commits(1).await;

    let retain = async |time: &str| {
        let change = AlterConfig::new(ResourceSpecifier::Topic(&topic)).set("retention.ms", time);
        let changed = cluster.admin().alter_configs([&change], &AdminOptions::new()).await;
        changed.unwrap().remove(0).unwrap();
    };
    retain("1").await;
    let admin = cluster.admin();
    until(|| admin.inner().fetch_watermarks(&topic, 0, PATIENCE) == Ok((3, 3))).await;
    retain("-1").await;
    drop(first);

    // The log is empty, so no later record shows the gap.
    let mut second = cluster.offsets(&topic);
    let deleted = Deleted { topic: topic.clone(), partition: 0, offsets: 1..3 };
    assert_eq!(second.next().await, Err(deleted));
    second.commits(3).await;
    cluster.produce(&topic, 0, &["d"]);
    assert_eq!(second.next().await, Ok(3));
    second.commits(4).await;
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn records_that_are_deleted_while_the_consumer_is_paused_are_reported() {
    const RECORDS: usize = 40;
    let cluster = Brokers::shared().cluster();
    let topic = cluster.topic("t", 1).await;
    let large = "x".repeat(500_000);
    cluster.send((0..RECORDS).map(|_| BaseRecord::to(&topic).key("a").payload(&*large)));
    let (consumer, keys) = (cluster.consumer().subscribe(&[&topic]).unwrap(), LockSet::new("keys"));
    let (status, held) = (consumer.status(), keys.lock(b"a".to_vec()).await);
    let mut outputs = consumer.lock_by_key(&keys).max_waiting(1).process(8, offset_unless_stuck);
    run_until(&mut outputs, || status.is_paused()).await;
    let mut kept = TopicPartitionList::new();
    kept.add_partition_offset(&topic, 0, Offset::Offset(38)).unwrap();
    cluster.admin().delete_records(&kept, &AdminOptions::new()).await.unwrap();
    drop(held);

    let mut accounted = Vec::new();
    while accounted.len() < RECORDS {
        match next(&mut outputs).await {
            Err(lockset::Error::Input(Deleted { offsets, .. })) => accounted.extend(offsets),
            output => accounted.push(output.unwrap()),
        }
    }
    accounted.sort_unstable();
    assert!(accounted.into_iter().eq(0..RECORDS as i64));
    assert!(keys.metrics().received < 38);
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn a_group_that_started_at_the_end_reads_a_new_partition_from_its_beginning() {
    let mut cluster = Brokers::shared().cluster();
    cluster.config.set("auto.offset.reset", "latest");
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["old"; 5]);
    cluster.offsets(&topic).commits(5).await;
    let (more, options) = (NewPartitions::new(&topic, 2), AdminOptions::new());
    cluster.admin().create_partitions([&more], &options).await.unwrap().remove(0).unwrap();
    cluster.produce(&topic, 1, &["new"; 2]);
    assert_eq!(cluster.offsets(&topic).take(2).await, [0, 1]);
}
