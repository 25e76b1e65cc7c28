//! Records on their way from the broker to the sections.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use lockset::kafka::ConsumerError;
use lockset::kafka::rdkafka::message::{Header, Headers, OwnedHeaders};
use lockset::kafka::rdkafka::producer::BaseRecord;
use lockset::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaErrorCode, RDKafkaRespErr};
use lockset::{Error, LockSet};
use tokio::time::sleep;

use crate::support::{Cluster, Log, NEVER, PATIENCE, next, offset_unless_stuck, run_until, until};

#[tokio::test]
async fn topics_on_one_set_exclude_each_other_and_keep_each_partitions_order() {
    let cluster = Cluster::new();
    let topics = [cluster.topic("credits", 2).await, cluster.topic("debits", 2).await];
    let places = || topics.iter().flat_map(|topic| [(topic, 0), (topic, 1)]);
    let keys: Vec<_> = (0..100).map(|n| format!("k{}", n % 10)).collect();
    places().for_each(|(topic, partition)| cluster.produce(topic, partition, &keys));

    let log = &Log::new();
    let consumer = cluster.consumer().subscribe(&[&topics[0], &topics[1]]).unwrap();
    let mut outputs =
        consumer.lock_by_key(&LockSet::new("keys")).process(64, |message| async move {
            log.push((true, message.clone()));
            sleep(Duration::from_millis(message.offset() as u64 % 3)).await;
            log.push((false, message));
        });
    for _ in 0..400 {
        next(&mut outputs).await.unwrap();
    }
    outputs.close().await.unwrap();

    let (mut running, mut most_running, mut last) = (Vec::new(), 0, HashMap::new());
    for (starts, message) in &log.all() {
        let key = message.key().unwrap().to_vec();
        assert_eq!(running.contains(&key), !starts);
        if *starts {
            running.push(key.clone());
            let place = (key, message.topic().to_owned(), message.partition());
            assert!(last.insert(place, message.offset()) < Some(message.offset()));
        } else {
            running.retain(|other| *other != key);
        }
        most_running = most_running.max(running.len());
    }
    assert_eq!(most_running, 10);
    assert!(places().all(|(topic, partition)| cluster.committed(topic, partition) == Some(100)));
}

#[tokio::test]
async fn a_message_keeps_its_parts_and_those_without_keys_run_together() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 1).await;
    let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("7") });
    let record = || BaseRecord::to(&topic).partition(0);
    cluster.send([
        record().payload("private").headers(headers),
        record().payload(""),
        record().key(""),
    ]);

    let all_running = &tokio::sync::Barrier::new(3);
    let mut outputs = (cluster.consumer().subscribe(&[&topic]).unwrap())
        .lock_by_key(&LockSet::new("keys"))
        .process(8, |message| async move { (all_running.wait().await, message).1 })
        .in_input_order(8);
    let first = next(&mut outputs).await.unwrap();
    assert_eq!((first.key(), first.payload()), (None, Some(&b"private"[..])));
    assert_eq!(first.headers().unwrap().get(0).value, Some(&b"7"[..]));
    assert!(first.timestamp().to_millis().is_some());
    assert_eq!(
        format!("{first:?}"),
        format!("Message {{ topic: {topic:?}, partition: 0, offset: 0, .. }}")
    );
    assert_eq!(next(&mut outputs).await.unwrap().payload(), Some(&[][..]));
    let tombstone = next(&mut outputs).await.unwrap();
    assert_eq!((tombstone.key(), tombstone.payload()), (Some(&[][..]), None));
}

#[tokio::test]
async fn a_chunk_keeps_to_one_partition_and_commits_all_its_records() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 2).await;
    (0..2).for_each(|partition| cluster.produce(&topic, partition, &["a"; 20]));
    let keys = LockSet::new("keys");
    let held = keys.lock(b"a".to_vec()).await;
    let mut outputs = (cluster.consumer().subscribe(&[&topic]).unwrap().lock_by_key(&keys))
        .in_chunks(100)
        .process(8, |chunk| async move { chunk.len() });
    run_until(&mut outputs, || keys.metrics().waiting == 40).await;
    drop(held);
    assert_eq!([next(&mut outputs).await.unwrap(), next(&mut outputs).await.unwrap()], [20, 20]);
    outputs.close().await.unwrap();
    assert_eq!([0, 1].map(|partition| cluster.committed(&topic, partition)), [Some(20); 2]);
}

#[tokio::test]
#[ignore = "waits out the group's poll interval"]
async fn a_full_lock_pauses_its_partitions_stays_in_the_group_and_loses_nothing() {
    const EACH: i64 = 15_000;
    let mut cluster = Cluster::new();
    cluster.config.set("max.poll.interval.ms", "6000");
    let topic = cluster.topic("t", 3).await;
    (0..3).for_each(|partition| cluster.produce(&topic, partition, &vec!["a"; EACH as usize]));
    let keys = LockSet::new("keys");
    let held = keys.lock(b"a".to_vec()).await;
    let consumer = cluster.consumer().revoke_grace(Duration::ZERO).subscribe(&[&topic]).unwrap();
    let status = consumer.status();
    let mut outputs =
        consumer.lock_by_key(&keys).max_waiting(100).process(8, |message| async { message });
    run_until(&mut outputs, || status.is_paused()).await;
    assert_eq!(outputs.by_ref().take_until(sleep(Duration::from_secs(8))).count().await, 0);
    assert_eq!((keys.metrics().waiting, status.is_paused()), (100, true));

    drop(held);
    let mut expected = [0; 3];
    while expected != [EACH; 3] {
        let message = next(&mut outputs).await.unwrap();
        assert_eq!(message.offset(), expected[message.partition() as usize]);
        expected[message.partition() as usize] += 1;
    }
    until(|| !status.is_paused()).await;
    assert_eq!(keys.metrics().cancelled, 0);
}

#[tokio::test]
async fn a_missing_permission_is_reported_and_reading_goes_on_when_it_is_given() {
    let mut cluster = Cluster::mock().with_new_protocol();
    cluster.config.set("fetch.error.backoff.ms", "10");
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["a"]);
    let errors = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED];
    cluster.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Fetch, &errors);
    let mut outputs = (cluster.consumer().subscribe(&[&topic]).unwrap())
        .lock_by_key(&LockSet::new("keys"))
        .process(8, |message| async move { message.offset() });
    let denied = ConsumerError::Unavailable(RDKafkaErrorCode::TopicAuthorizationFailed);
    assert!(matches!(next(&mut outputs).await, Err(Error::Input(error)) if error == denied));
    assert_eq!(next(&mut outputs).await.unwrap(), 0);
}

#[tokio::test]
async fn a_fatal_error_ends_the_stream() {
    let mut cluster = Cluster::new().with_new_protocol();
    cluster.config.set("auto.offset.reset", "error");
    let topic = cluster.topic("t", 1).await;
    let consumer = cluster.consumer().subscribe(&[&topic]).unwrap();
    let mut outputs = consumer.lock_by_key(&LockSet::new("keys")).process(8, |_| async {});
    let fatal = ConsumerError::Fatal(RDKafkaErrorCode::AutoOffsetReset);
    assert!(matches!(next(&mut outputs).await, Err(Error::Input(error)) if error == fatal));
    assert!(outputs.next().await.is_none());
}

#[tokio::test]
async fn a_partition_whose_offsets_go_back_commits_from_its_new_position() {
    let cluster = Cluster::mock().with_new_protocol();
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["a", "b", "c"]);
    let mut outputs = (cluster.consumer().commit_interval(NEVER))
        .subscribe(&[&topic])
        .unwrap()
        .lock_by_key(&LockSet::new("keys"))
        .process(8, |message| async move { message.offset() });
    for offset in 0..3 {
        assert_eq!(next(&mut outputs).await.unwrap(), offset);
    }
    // librdkafka takes the first reply at the end of the log for that end, whatever its error.
    let error = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE; 2];
    cluster.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Fetch, &error);
    assert_eq!(next(&mut outputs).await.unwrap(), 0);
    outputs.close().await.unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(1));
}

#[tokio::test]
async fn a_consumers_stream_can_run_on_a_spawned_task() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["a"]);
    let consumer = cluster.consumer().subscribe(&[&topic]).unwrap();
    let task = tokio::spawn(async move {
        let mut outputs = consumer.lock_by_key(&LockSet::new("keys")).process(8, |_| async {});
        outputs.next().await.unwrap().unwrap();
        outputs.close().await
    });
    task.await.unwrap().unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(1));
}

const HEADER: usize = 800_000;

/// Appends five records to each partition, which is as many as the mock keeps.
fn send_large_headers(cluster: &Cluster, topic: &str, partitions: i32, key: &str) {
    let large = vec![0; HEADER];
    let headers = OwnedHeaders::new().insert(Header { key: "large", value: Some(&large) });
    let record =
        |partition| BaseRecord::to(topic).partition(partition).key(key).headers(headers.clone());
    cluster.send((0..partitions).flat_map(|partition| [partition; 5]).map(record));
}

#[tokio::test]
async fn the_default_limit_in_bytes_counts_headers() {
    const LIMIT: usize = 256 << 20;
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 75).await;
    send_large_headers(&cluster, &topic, 75, "stuck");
    let (consumer, keys) = (cluster.consumer().subscribe(&[&topic]).unwrap(), LockSet::new("keys"));
    let status = consumer.status();
    let mut outputs = consumer.lock_by_key(&keys).process(8, offset_unless_stuck);
    let fits = (LIMIT / HEADER) as u64;
    let has_stopped = || status.is_paused() && keys.metrics().waiting >= fits;
    run_until(&mut outputs, || has_stopped() || keys.metrics().received == 375).await;
    assert!(keys.metrics().received <= fits + 2, "{:?}", keys.metrics());
}

#[tokio::test]
async fn large_headers_pause_the_fetching_even_if_the_lock_is_only_slow() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 4).await;
    send_large_headers(&cluster, &topic, 4, "a");
    let consumer = cluster.consumer().subscribe(&[&topic]).unwrap();
    let (status, was_paused) = (consumer.status(), &Log::new());
    let lock = consumer.lock_by_key(&LockSet::new("keys")).max_waiting(1);
    let outputs = lock.process(1, async |_| {
        sleep(Duration::from_millis(100)).await;
        was_paused.push(status.is_paused());
    });
    assert_eq!(outputs.take(20).take_until(sleep(PATIENCE)).count().await, 20);
    assert!(was_paused.all().contains(&true));
}

#[tokio::test]
async fn a_header_whose_name_is_not_utf_8_stops_nothing() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 1).await;
    let name = std::hint::black_box([0xff]);
    // SAFETY: `rdkafka` only passes its bytes to C.
    let key = unsafe { str::from_utf8_unchecked(&name) };
    let headers = OwnedHeaders::new().insert(Header { key, value: Some("7") });
    cluster
        .send([BaseRecord::to(&topic).key("a").headers(headers), BaseRecord::to(&topic).key("a")]);
    assert_eq!(cluster.offsets(&topic).take(2).await, [0, 1]);
}
