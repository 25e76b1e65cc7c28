//! Only finished work is committed.

use std::future::pending;

use futures::StreamExt;
use lockset::backon::ConstantBuilder;
use lockset::kafka::ConsumerError;
use lockset::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaErrorCode, RDKafkaRespErr};
use lockset::{LockSet, Reason};
use tokio::time::{sleep, timeout};

use crate::support::{Cluster, NEVER, OFTEN, PATIENCE, next, run_until, until};

async fn one_partition(cluster: Cluster, keys: &[&str]) -> (Cluster, String) {
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, keys);
    (cluster.with_new_protocol(), topic)
}

#[tokio::test]
async fn a_failed_record_is_committed_only_once_it_is_settled() {
    let (cluster, topic) = one_partition(Cluster::new(), &["a", "bad", "c", "bad2", "e"]).await;
    let consumer = cluster.consumer().commit_interval(OFTEN).subscribe(&[&topic]).unwrap();
    let status = consumer.status();
    let mut outputs = consumer
        .lock_by_key(&LockSet::new("keys"))
        .try_process(8, |message, attempt| async move {
            let fails = message.offset() % 2 == 1 || attempt.number() == 1;
            if fails { Err("no") } else { Ok(()) }
        })
        .retry(ConstantBuilder::new().with_delay(OFTEN).with_max_times(1), |_| true)
        .in_input_order(8);
    let mut failed = Vec::new();
    for _ in 0..5 {
        failed.extend(next(&mut outputs).await.err().and_then(|error| error.into_record()));
    }
    until(|| status.partitions()[0].committed == Some(1)).await;
    assert_eq!(cluster.committed(&topic, 0), Some(1));

    drop(failed.pop());
    assert_eq!(failed.remove(0).settle().offset(), 1);
    assert_eq!(status.partitions()[0].stuck_at, Some(3));
    outputs.close().await.unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(3));
}

#[tokio::test]
async fn dropping_the_stream_commits_the_outputs_that_were_yielded_and_no_others() {
    let (cluster, topic) = one_partition(Cluster::new(), &["a", "b", "c", "d"]).await;
    let consumer = cluster.consumer().commit_interval(NEVER).subscribe(&[&topic]).unwrap();
    let mut outputs = consumer.lock_by_key(&LockSet::new("keys")).process(8, |_| async {});
    next(&mut outputs).await.unwrap();
    next(&mut outputs).await.unwrap();
    drop(outputs);
    assert_eq!(cluster.committed(&topic, 0), Some(2));
}

#[tokio::test]
async fn a_drain_ends_the_stream_and_leaves_unfinished_records_to_the_next_owner() {
    let (cluster, topic) = one_partition(Cluster::new(), &["a", "stuck", "stuck", "d"]).await;
    let keys = LockSet::new("keys");
    let watched = keys.clone();
    let mut outputs = (cluster.consumer().subscribe(&[&topic]).unwrap().lock_by_key(&keys))
        .drain_on(async move { until(|| watched.metrics().received == 4).await }, OFTEN)
        .process(8, |message| async move {
            if message.offset() == 1 {
                pending::<()>().await;
            }
        });
    let reasons = outputs.by_ref().map(|output| output.err().and_then(|error| error.reason()));
    let drained = Some(Reason::Drained);
    assert_eq!(reasons.collect::<Vec<_>>().await, [None, None, drained, drained]);
    outputs.close().await.unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(1));
}

#[tokio::test]
async fn a_record_whose_lease_ended_is_committed_once_it_is_settled() {
    let (cluster, topic) = one_partition(Cluster::new(), &["a"]).await;
    let consumer = cluster.consumer().subscribe(&[&topic]).unwrap();
    let mut outputs =
        consumer.lock_by_key(&LockSet::new("keys")).lease(OFTEN).process(8, |_| pending::<()>());
    let error = next(&mut outputs).await.unwrap_err();
    assert_eq!(error.reason(), Some(Reason::LeaseEnded));
    error.into_record().unwrap().settle();
    outputs.close().await.unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(1));
}

#[tokio::test]
async fn a_partition_that_goes_back_part_of_the_way_keeps_its_earlier_unfinished_records() {
    let cluster = Cluster::mock().with_new_protocol();
    let topic = cluster.topic("t", 1).await;
    let keys = LockSet::new("keys");
    let _held = keys.lock(b"held".to_vec()).await;
    let mut outputs = (cluster.consumer().subscribe(&[&topic]).unwrap().lock_by_key(&keys))
        .process(8, |message| async move { message.offset() });
    cluster.produce(&topic, 0, &["held"]);
    run_until(&mut outputs, || keys.metrics().waiting == 1).await;
    // These push the first record out of the mock's log, so a reset does not bring it again.
    let large = "x".repeat(900_000);
    for offset in 1..=7 {
        cluster.produce(&topic, 0, &[&large]);
        assert_eq!(next(&mut outputs).await.unwrap(), offset);
    }
    let error = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE];
    cluster.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Fetch, &error);
    while next(&mut outputs).await.unwrap() < 7 {}
    outputs.close().await.unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(0));
}

#[tokio::test]
async fn a_failed_commit_is_made_up_for_and_a_failed_last_one_is_reported() {
    let (cluster, topic) = one_partition(Cluster::mock(), &["a"]).await;
    let refuse = |times| {
        let errors = vec![RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; times];
        cluster.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::OffsetCommit, &errors);
    };
    refuse(2);
    let consumer = cluster.consumer().commit_interval(OFTEN).subscribe(&[&topic]).unwrap();
    let status = consumer.status();
    let mut outputs = consumer.lock_by_key(&LockSet::new("keys")).process(8, |_| async {});
    run_until(&mut outputs, || status.partitions().iter().any(|at| at.committed == Some(1))).await;
    assert_eq!((status.failed_commits(), cluster.committed(&topic, 0)), (2, Some(1)));

    refuse(1000);
    cluster.produce(&topic, 0, &["b"]);
    next(&mut outputs).await.unwrap();
    let refusal = ConsumerError::Commit(RDKafkaErrorCode::TopicAuthorizationFailed);
    assert_eq!(outputs.close().await, Err(refusal));
}

#[tokio::test]
#[ignore = "waits out the session timeout"]
async fn closing_while_the_broker_is_down_reports_that_nothing_was_committed() {
    let mut cluster = Cluster::mock();
    cluster.config.set("socket.timeout.ms", "20000");
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["a"]);
    let consumer = cluster.consumer().commit_interval(OFTEN).subscribe(&[&topic]).unwrap();
    let mut outputs = (consumer.lock_by_key(&LockSet::new("keys")))
        .try_process(8, |_, _| async { Err::<(), _>("no") });
    let record = next(&mut outputs).await.unwrap_err().into_record().unwrap();
    cluster.mock.as_ref().unwrap().broker_down(1).unwrap();
    sleep(OFTEN * 50).await;
    record.settle();
    // A periodic commit is then under way, and the membership is lost before it gives up.
    sleep(OFTEN * 50).await;
    let closed = timeout(PATIENCE, outputs.close()).await.expect("it never closed");
    assert!(matches!(closed, Err(ConsumerError::Commit(_))), "{closed:?}");
}
