//! Errors of the brokers: those that are got over, and those that come out of the stream.

use std::sync::{LazyLock, Mutex};

use futures::future::join_all;
use lockset::kafka::ConsumerError::{Commit, Deleted, Unavailable};
use lockset::kafka::rdkafka::types::RDKafkaApiKey::{
    Fetch, FindCoordinator, JoinGroup, OffsetCommit, OffsetFetch,
};
use lockset::kafka::rdkafka::types::RDKafkaErrorCode as Code;
use lockset::kafka::rdkafka::types::RDKafkaRespErr::*;

use crate::support::{Cluster, until};

async fn with_records(mut cluster: Cluster, keys: &[&str]) -> (Cluster, String) {
    cluster.config.set("fetch.error.backoff.ms", "10");
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, keys);
    (cluster, topic)
}

#[tokio::test]
async fn a_partition_starts_although_the_look_up_of_its_offset_fails() {
    let errors = [
        RD_KAFKA_RESP_ERR_NOT_COORDINATOR,
        RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE,
        RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED,
    ];
    let each = |error| [(Cluster::mock(), error), (Cluster::mock().with_new_protocol(), error)];
    join_all(errors.into_iter().flat_map(each).map(|(cluster, error)| async move {
        let (cluster, topic) = with_records(cluster, &["a"]).await;
        cluster.inject(OffsetFetch, error, 4);
        assert_eq!(cluster.offsets(&topic).take(1).await, [0]);
    }))
    .await;
}

#[tokio::test]
async fn a_look_up_that_is_refused_for_long_is_reported_and_the_member_joins_again() {
    let (cluster, topic) = with_records(Cluster::mock().with_new_protocol(), &["a"]).await;
    cluster.inject(OffsetFetch, RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED, 1000);
    let mut consumer = cluster.offsets(&topic);
    assert_eq!(consumer.next().await, Err(Unavailable(Code::GroupAuthorizationFailed)));
    until(|| logged(&format!("joining the group again topics=[{topic:?}]"))).await;
    cluster.mock.as_ref().unwrap().clear_request_errors(OffsetFetch);
    assert_eq!(consumer.take(1).await, [0]);
}

#[tokio::test]
async fn an_error_that_would_repeat_for_ever_comes_out_and_reading_goes_on_once_it_is_mended() {
    let cases = [
        (JoinGroup, RD_KAFKA_RESP_ERR_GROUP_MAX_SIZE_REACHED),
        (Fetch, RD_KAFKA_RESP_ERR_INVALID_MSG),
        (Fetch, RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE),
        (Fetch, RD_KAFKA_RESP_ERR_UNKNOWN),
    ];
    join_all(cases.map(|(request, error)| async move {
        let (cluster, topic) = with_records(Cluster::mock(), &["a"]).await;
        cluster.inject(request, error, 100_000);
        let mut consumer = cluster.offsets(&topic);
        assert_eq!(consumer.next().await, Err(Unavailable(error.into())));
        cluster.mock.as_ref().unwrap().clear_request_errors(request);
        assert_eq!(consumer.take(1).await, [0]);
    }))
    .await;
}

#[tokio::test]
async fn a_stuck_key_holds_up_neither_a_passing_error_nor_the_records_after_it() {
    let keys = ["stuck", "stuck", "a"];
    let (cluster, topic) = with_records(Cluster::mock().with_new_protocol(), &keys).await;
    let mut consumer = cluster.offsets(&topic);
    assert_eq!(consumer.next().await, Ok(2));
    // librdkafka takes the first reply at the end of the log for that end, whatever its error.
    cluster.inject(Fetch, RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, 2);
    assert_eq!(consumer.next().await, Err(Unavailable(Code::TopicAuthorizationFailed)));
    cluster.produce(&topic, 0, &["b"]);
    assert_eq!(consumer.take(1).await, [3]);
}

#[tokio::test]
async fn brokers_that_stay_out_of_reach_are_reported_before_and_after_joining() {
    let (mut cluster, topic) = with_records(Cluster::mock().with_new_protocol(), &["a"]).await;
    cluster.config.set("socket.timeout.ms", "2000").set("reconnect.backoff.max.ms", "200");
    let mock = cluster.mock.as_ref().unwrap();
    mock.broker_down(1).unwrap();
    let mut consumer = cluster.offsets(&topic);
    assert!(matches!(consumer.next().await, Err(Unavailable(_))));
    mock.broker_up(1).unwrap();
    assert_eq!(consumer.take(1).await, [0]);
    consumer.commits(1).await;
    mock.broker_down(1).unwrap();
    assert!(matches!(consumer.next().await, Err(Unavailable(_))));
    mock.broker_up(1).unwrap();
}

#[tokio::test]
async fn a_group_that_stays_without_a_coordinator_is_reported() {
    let (mut cluster, topic) = with_records(Cluster::mock().with_new_protocol(), &["a"]).await;
    cluster.config.set("socket.timeout.ms", "2000");
    cluster.inject(FindCoordinator, RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE, 100_000);
    let mut consumer = cluster.offsets(&topic);
    assert!(matches!(consumer.next().await, Err(Unavailable(_))));
    cluster.mock.as_ref().unwrap().clear_request_errors(FindCoordinator);
    assert_eq!(consumer.take(1).await, [0]);
}

#[tokio::test]
async fn a_partition_that_stays_without_a_leader_is_reported() {
    let (mut cluster, topic) = with_records(Cluster::mock().with_new_protocol(), &["a"]).await;
    cluster.config.set("socket.timeout.ms", "2000");
    let mock = cluster.mock.as_ref().unwrap();
    // Later versions name the leader in their reply, and the mock crashes if there is none.
    mock.apiversion(Fetch, Some(0), Some(11)).unwrap();
    let mut consumer = cluster.offsets(&topic);
    assert_eq!(consumer.take(1).await, [0]);
    consumer.commits(1).await;
    mock.partition_leader(&topic, 0, None).unwrap();
    assert!(matches!(consumer.next().await, Err(Unavailable(_))));
    mock.partition_leader(&topic, 0, Some(1)).unwrap();
    cluster.produce(&topic, 0, &["b"]);
    assert_eq!(consumer.take(1).await, [1]);
}

#[tokio::test]
async fn commits_that_keep_failing_are_reported() {
    let (mut cluster, topic) = with_records(Cluster::mock().with_new_protocol(), &["a"]).await;
    cluster.config.set("socket.timeout.ms", "2000");
    cluster.inject(OffsetCommit, RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, 100_000);
    let mut consumer = cluster.offsets(&topic);
    assert_eq!(consumer.take(1).await, [0]);
    assert_eq!(consumer.next().await, Err(Commit(Code::TopicAuthorizationFailed)));
}

#[tokio::test]
async fn records_that_were_deleted_unread_come_out_as_an_error_and_in_the_log() {
    let (cluster, topic) = with_records(Cluster::mock().with_new_protocol(), &["a"]).await;
    let mut first = cluster.offsets(&topic);
    assert_eq!(first.next().await, Ok(0));
    drop(first);
    // The mock keeps 5 MiB of a partition, which is the last five of these.
    let large = "x".repeat(900_000);
    (1..=8).for_each(|_| cluster.produce(&topic, 0, &[&large]));

    let warning = format!("{topic} [0]: offset reset");
    assert!(!logged(&warning));
    // An owner that never passes the error on leaves it to the next.
    let unpolled = cluster.offsets(&topic);
    until(|| logged(&format!("offsets 1 to 3 of {topic}/0 were deleted"))).await;
    drop(unpolled);
    let mut second = cluster.offsets(&topic);
    let deleted = Deleted { topic: topic.clone(), partition: 0, offsets: 1..4 };
    assert_eq!(second.next().await, Err(deleted));
    assert_eq!(second.take(5).await, [4, 5, 6, 7, 8]);
    assert!(logged(&warning));
}

/// Whether a warning since the first call, from any thread, has had `text` in it.
fn logged(text: &str) -> bool {
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    static INSTALLED: LazyLock<()> = LazyLock::new(|| {
        let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        warnings.with_writer(|| Writer).init();
    });
    struct Writer;
    impl std::io::Write for Writer {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            LOG.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    LazyLock::force(&INSTALLED);
    String::from_utf8_lossy(&LOG.lock().unwrap()).contains(text)
}
