//! Where a group starts with `auto.offset.reset=latest`.

use lockset::kafka::ConsumerError::Unavailable;
use lockset::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaErrorCode, RDKafkaRespErr};

use crate::support::{Cluster, run_until, until};

fn at_the_end(mut cluster: Cluster) -> Cluster {
    cluster.config.set("auto.offset.reset", "latest");
    cluster.with_new_protocol()
}

#[tokio::test]
async fn the_end_is_committed_first_so_the_next_owner_skips_no_unfinished_record() {
    let cluster = at_the_end(Cluster::new());
    let topic = cluster.topic("t", 2).await;
    cluster.produce(&topic, 0, &["old"; 3]);
    let mut first = cluster.offsets(&topic);
    let status = first.status.clone();
    assert_eq!(run_until(&mut first.outputs, || status.partitions().len() == 2).await, []);
    assert_eq!([0, 1].map(|partition| cluster.committed(&topic, partition)), [Some(3), Some(0)]);
    drop(first);

    cluster.produce(&topic, 0, &["new"]);
    cluster.produce(&topic, 1, &["new"]);
    assert_eq!(cluster.offsets(&topic).take(2).await, [0, 3]);
}

#[tokio::test]
async fn members_that_start_together_agree_on_the_end() {
    let cluster = at_the_end(Cluster::new());
    let topic = cluster.topic("t", 4).await;
    (0..4).for_each(|partition| cluster.produce(&topic, partition, &["old"]));
    let mut members = [cluster.offsets(&topic), cluster.offsets(&topic)];
    until(|| members.iter().all(|member| member.status.partitions().len() == 2)).await;
    (0..4).for_each(|partition| cluster.produce(&topic, partition, &["new"]));
    for member in &mut members {
        assert_eq!(member.take(2).await, [1, 1]);
    }
}

#[tokio::test]
async fn nothing_is_read_until_the_end_has_been_committed() {
    let cluster = at_the_end(Cluster::mock());
    let topic = cluster.topic("t", 1).await;
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    cluster.inject(RDKafkaApiKey::OffsetCommit, refusal, 1000);
    let mut consumer = cluster.offsets(&topic);
    assert_eq!(consumer.next().await, Err(Unavailable(RDKafkaErrorCode::TopicAuthorizationFailed)));
    assert_eq!(consumer.status.partitions(), []);
    cluster.mock.as_ref().unwrap().clear_request_errors(RDKafkaApiKey::OffsetCommit);
    until(|| consumer.status.partitions().len() == 1).await;
    cluster.produce(&topic, 0, &["new"]);
    assert_eq!(consumer.take(1).await, [0]);
}
