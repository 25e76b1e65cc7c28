//! Partitions that change owner while their records are in the Lock.

use std::future::pending;
use std::time::Duration;

use lockset::LockSet;
use lockset::backon::ConstantBuilder;
use lockset::kafka::Message;
use lockset::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use tokio::time::sleep;

use crate::support::{Cluster, Log, NEVER, next, offset_unless_stuck, run_until, until};

const SHORT: Duration = Duration::from_millis(200);

fn key_in_partition(message: &Message) -> (i32, Vec<u8>) {
    (message.partition(), message.key().unwrap().to_vec())
}

/// Two partitions that are alike, since the group chooses which one moves.
async fn twin_partitions(cluster: &Cluster, keys: &[&str]) -> String {
    let topic = cluster.topic("t", 2).await;
    (0..2).for_each(|partition| cluster.produce(&topic, partition, keys));
    // With no delay, the mock refuses a member that is slower to sync than its leader. That member
    // joins again, and the mock takes no commit meanwhile.
    if let Some(mock) = &cluster.mock {
        mock.broker_round_trip_time(1, SHORT).unwrap();
    }
    topic
}

/// Joins the group, and returns the first record that it is given.
async fn next_owner(cluster: &Cluster, topic: &str) -> Message {
    let consumer = cluster.consumer().subscribe(&[topic]).unwrap();
    let mut outputs = consumer
        .lock_by(&LockSet::new("all"), |_| ())
        .try_process(1, |_, _| async { Err::<(), _>("only looking") });
    next(&mut outputs).await.unwrap_err().into_record().unwrap().into_inner()
}

/// Runs `work` while the stream is polled. Any item is a record that should not have come out.
async fn while_silent<S: futures::Stream + Unpin, T>(
    stream: &mut S,
    work: impl Future<Output = T>,
) -> T {
    tokio::select! {
        done = work => done,
        _ = next(stream) => panic!("a record came out"),
    }
}

async fn the_next_owner_resumes_at_the_first_unfinished_record(cluster: Cluster) {
    let keys = ["a", "a", "a", "a", "a", "a", "a", "a", "a", "a", "a", "stuck", "c", "stuck"];
    let topic = twin_partitions(&cluster, &keys).await;
    let (set, started) = (LockSet::new("keys"), &Log::new());
    let consumer = cluster.consumer().commit_interval(NEVER).revoke_grace(SHORT);
    let mut outputs = (consumer.subscribe(&[&topic]).unwrap().lock_by(&set, key_in_partition))
        .process(8, |message| async move {
            started.push(message.offset());
            if message.offset() == 11 {
                pending::<()>().await;
            }
        });
    for _ in 0..24 {
        next(&mut outputs).await.unwrap();
    }
    assert_eq!(while_silent(&mut outputs, next_owner(&cluster, &topic)).await.offset(), 11);
    assert!(!started.all().contains(&13));
    let metrics = set.metrics();
    assert_eq!((metrics.cancelled, metrics.held, metrics.waiting), (2, 1, 1));
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn the_next_owner_resumes_at_the_first_unfinished_record_with_the_classic_protocol() {
    the_next_owner_resumes_at_the_first_unfinished_record(Cluster::new()).await;
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn the_next_owner_resumes_at_the_first_unfinished_record_with_the_new_protocol() {
    the_next_owner_resumes_at_the_first_unfinished_record(Cluster::new().with_new_protocol()).await;
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn a_running_record_finishes_within_the_grace_and_the_waiting_ones_never_start() {
    let cluster = Cluster::new();
    let topic = twin_partitions(&cluster, &["a", "a", "a"]).await;
    let set = LockSet::new("keys");
    let consumer = cluster.consumer().commit_interval(NEVER).subscribe(&[&topic]).unwrap();
    let mut outputs = consumer.lock_by(&set, key_in_partition).process(8, |message| async move {
        until(|| message.is_revoked()).await;
        sleep(SHORT).await;
        message
    });
    run_until(&mut outputs, || set.metrics().waiting == 4).await;
    let mut newcomer = Box::pin(next_owner(&cluster, &topic));
    let finished = tokio::select! {
        output = next(&mut outputs) => output.unwrap(),
        _ = &mut newcomer => panic!("the partition moved while its record ran"),
    };
    let resumed = while_silent(&mut outputs, newcomer).await;
    assert_eq!((finished.offset(), resumed.offset()), (0, 1));
    assert_eq!(finished.partition(), resumed.partition());
    assert_eq!(set.metrics().cancelled, 2);
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn a_record_that_is_backing_off_is_dropped_with_those_behind_it() {
    let cluster = Cluster::new();
    let topic = twin_partitions(&cluster, &["a", "a"]).await;
    let set = LockSet::new("keys");
    let mut outputs = (cluster.consumer().subscribe(&[&topic]).unwrap())
        .lock_by(&set, key_in_partition)
        .try_process(8, |_, _| async { Err::<(), _>("down") })
        .retry(ConstantBuilder::new().with_delay(NEVER), |_| true)
        .in_input_order(16);
    run_until(&mut outputs, || set.metrics().waiting == 2).await;
    assert_eq!(while_silent(&mut outputs, next_owner(&cluster, &topic)).await.offset(), 0);
    assert_eq!((set.metrics().cancelled, set.metrics().waiting), (2, 1));
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn a_revoked_partitions_records_leave_a_full_buffer_before_the_grace_is_over() {
    let mut cluster = Cluster::new().with_new_protocol();
    cluster.config.set("max.poll.interval.ms", "86400000");
    let topic = twin_partitions(&cluster, &["stuck"; 51]).await;
    let set = LockSet::new("keys");
    let consumer = cluster.consumer().revoke_grace(NEVER).subscribe(&[&topic]).unwrap();
    let lock = consumer.lock_by(&set, key_in_partition).max_buffered_bytes(100, |_| 1);
    let mut outputs = lock.process(8, offset_unless_stuck);
    run_until(&mut outputs, || set.metrics().waiting == 100).await;
    let _newcomer = cluster.consumer().subscribe(&[&topic]).unwrap();
    run_until(&mut outputs, || set.metrics().buffered_bytes == 50).await;
    let metrics = set.metrics();
    assert_eq!((metrics.cancelled, metrics.held, metrics.waiting), (50, 2, 50));
}

/// With an eager assignor, any newcomer has every partition revoked and assigned again.
async fn eager_group(keys: &[&str]) -> (Cluster, String, String) {
    let mut cluster = Cluster::new();
    cluster.config.set("partition.assignment.strategy", "range");
    let (topic, other) = (cluster.topic("t", 1).await, cluster.topic("other", 1).await);
    cluster.produce(&topic, 0, keys);
    (cluster, topic, other)
}

struct OnDrop<'a>(&'a Log<&'static str>);

impl Drop for OnDrop<'_> {
    fn drop(&mut self) {
        self.0.push("stopped");
    }
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn an_old_run_takes_no_further_step_and_stops_before_its_redelivered_record_starts() {
    let (cluster, topic, other) = eager_group(&["a"]).await;
    let (log, reply) = (&Log::new(), &tokio::sync::Notify::new());
    let consumer = cluster.consumer().revoke_grace(SHORT).subscribe(&[&topic]).unwrap();
    let status = consumer.status();
    let mut outputs = consumer.lock_by_key(&LockSet::new("keys")).process(8, |_| async move {
        log.push("started");
        let _running = OnDrop(log);
        reply.notified().await;
        log.push("went on");
    });
    run_until(&mut outputs, || !log.all().is_empty()).await;

    // Nobody polls the stream, so the old run outlives the whole rebalance.
    let _newcomer = cluster.consumer().subscribe(&[&other]).unwrap();
    until(|| status.partitions().is_empty()).await;
    until(|| !status.partitions().is_empty()).await;
    sleep(SHORT * 5).await;
    assert_eq!(log.all(), ["started"]);
    reply.notify_waiters();
    assert!(run_until(&mut outputs, || log.all().len() >= 3).await.is_empty());
    assert_eq!(log.all(), ["started", "stopped", "started"]);
    until(|| status.partitions().iter().any(|it| it.committed.is_some())).await;
    outputs.close().await.unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(0));
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn a_redelivered_record_waits_for_its_old_copy_whose_late_finish_commits_nothing() {
    let (cluster, topic, other) = eager_group(&["a"]).await;
    let set = LockSet::new("keys");
    let consumer = cluster.consumer().revoke_grace(SHORT).subscribe(&[&topic]).unwrap();
    let status = consumer.status();
    let mut outputs =
        consumer.lock_by_key(&set).try_process(8, |_, _| async { Err::<(), _>("bad") });
    let old = next(&mut outputs).await.unwrap_err().into_record().unwrap();

    let _newcomer = cluster.consumer().subscribe(&[&other]).unwrap();
    assert!(run_until(&mut outputs, || set.metrics().waiting == 1).await.is_empty());
    assert!(old.settle().is_revoked());
    let copy = next(&mut outputs).await.unwrap_err().into_record().unwrap();
    assert_eq!((copy.offset(), copy.is_revoked()), (0, false));
    until(|| status.partitions().iter().any(|it| it.committed.is_some())).await;
    outputs.close().await.unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(0));
}

#[tokio::test]
#[ignore = "waits for a rebalance"]
async fn a_lost_membership_cancels_its_sections_without_the_grace() {
    let mut cluster = Cluster::mock();
    cluster.config.set("max.poll.interval.ms", "86400000");
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["a", "a"]);
    let (set, log) = (LockSet::new("keys"), &Log::new());
    let mut outputs = (cluster.consumer().revoke_grace(NEVER).subscribe(&[&topic]).unwrap())
        .lock_by_key(&set)
        .in_chunks(1)
        .process(8, |chunk| async move {
            log.push(chunk[0].offset());
            if log.all().len() == 1 {
                pending::<()>().await;
            }
            chunk[0].offset()
        })
        .in_input_order(16);
    run_until(&mut outputs, || set.metrics().waiting == 1).await;
    let expelled = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION];
    cluster.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Heartbeat, &expelled);
    assert_eq!([next(&mut outputs).await.unwrap(), next(&mut outputs).await.unwrap()], [0, 1]);
    assert_eq!((log.all(), set.metrics().cancelled), (vec![0, 0, 1], 2));
}
