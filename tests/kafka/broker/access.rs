//! TLS, passwords and permissions.

use futures::StreamExt;
use lockset::kafka::ConsumerError::{Fatal, Unavailable};
use lockset::kafka::rdkafka::types::RDKafkaErrorCode as Code;

use super::Brokers;
use crate::support::Cluster;

fn log_in(cluster: &mut Cluster, brokers: &Brokers, user: &str) {
    (cluster.config.set("bootstrap.servers", brokers.read("tls-address")))
        .set("security.protocol", "sasl_ssl")
        .set("ssl.ca.pem", brokers.read("ca.crt"))
        .set("sasl.mechanism", "SCRAM-SHA-256")
        .set("sasl.username", user)
        .set("sasl.password", brokers.read("password"));
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn tls_with_scram_works_and_a_wrong_password_or_an_unknown_certificate_is_reported() {
    let brokers = Brokers::shared();
    let mut cluster = brokers.cluster();
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["a", "b"]);
    log_in(&mut cluster, &brokers, "lockset");
    assert_eq!(cluster.offsets(&topic).take(2).await, [0, 1]);
    assert_eq!(cluster.committed(&topic, 0), Some(2));

    cluster.config.set("sasl.password", "wrong");
    assert_eq!(cluster.offsets(&topic).next().await, Err(Unavailable(Code::Authentication)));
    cluster.config.remove("ssl.ca.pem");
    assert_eq!(cluster.offsets(&topic).next().await, Err(Unavailable(Code::SSL)));
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn a_missing_group_permission_is_retried_by_the_classic_protocol_and_ends_the_new_one() {
    let brokers = Brokers::shared();
    let cluster = brokers.cluster();
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, &["a"]);
    let mut groups = cluster.with_each_protocol();
    groups.iter_mut().for_each(|group| log_in(group, &brokers, "guest"));
    let allow = async |what: String| {
        let words = format!("AclCommand --add --allow-principal User:guest {what}");
        brokers.run("tool", &words.split(' ').collect::<Vec<_>>()).await
    };
    let [classic, new] = &groups;
    allow(format!("--operation Describe --group {} --group {}", classic.name, new.name)).await;

    let mut ended = new.offsets(&topic);
    let mut error = ended.next().await;
    while matches!(error, Err(Unavailable(_))) {
        error = ended.next().await;
    }
    assert_eq!(error, Err(Fatal(Code::GroupAuthorizationFailed)));
    assert_eq!(ended.outputs.next().await, None);

    allow(format!("--operation Read --topic {topic}")).await;
    let mut retrying = classic.offsets(&topic);
    while retrying.next().await != Err(Unavailable(Code::GroupAuthorizationFailed)) {}
    allow(format!("--operation Read --group {}", classic.name)).await;
    assert_eq!(retrying.take(1).await, [0]);
}
