//! Static members, and members that share a store.

use std::time::Duration;

use futures::future::join_all;
use lockset::LockSet;
use lockset::kafka::ConsumerError::Fatal;
use lockset::kafka::rdkafka::types::RDKafkaErrorCode as Code;
use lockset::store::Store;
use tokio::time::sleep;

use super::Brokers;
use crate::support::{Cluster, Log, Offsets, run_until, until};

fn static_member(group: &mut Cluster, instance: &str, topic: &str) -> Offsets {
    group.config.set("group.instance.id", instance);
    group.offsets(topic)
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn a_static_member_keeps_its_partitions_through_a_restart() {
    let cluster = Brokers::shared().cluster();
    let [mut classic, new] = cluster.with_each_protocol();
    classic.config.set("session.timeout.ms", "120000");
    let topic = &cluster.topic("t", 2).await;
    (0..2).for_each(|partition| cluster.produce(topic, partition, &["stuck"]));
    join_all([classic, new].map(|mut group| async move {
        let [one, other] = ["one", "other"].map(|name| static_member(&mut group, name, topic));
        let share = |member: &Offsets| -> Vec<_> {
            member.status.partitions().iter().map(|it| it.partition).collect()
        };
        until(|| share(&one).len() == 1 && share(&other).len() == 1).await;
        let (its, others) = (share(&one), share(&other));
        drop(one);
        // Several heartbeats, at which the other would be given the partition.
        sleep(Duration::from_secs(3)).await;
        assert_eq!(share(&other), others);
        let again = static_member(&mut group, "one", topic);
        until(|| share(&again) == its).await;
        assert_eq!(share(&other), others);
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn of_two_members_with_one_instance_id_the_older_ends_or_with_the_new_protocol_the_newer() {
    let cluster = Brokers::shared().cluster();
    let topic = cluster.topic("t", 1).await;
    let twins = async |mut group| {
        let older = static_member(&mut group, "twin", &topic);
        until(|| !older.status.partitions().is_empty()).await;
        (older, static_member(&mut group, "twin", &topic))
    };
    let [classic, new] = cluster.with_each_protocol();
    assert_eq!(twins(classic).await.0.next().await, Err(Fatal(Code::FencedInstanceId)));
    assert_eq!(twins(new).await.1.next().await, Err(Fatal(Code::UnreleasedInstanceId)));
}

#[tokio::test]
#[ignore = "needs Apache Kafka"]
async fn members_on_a_store_keep_a_key_exclusive_across_their_partitions() {
    let cluster = Brokers::shared().cluster().with_new_protocol();
    let topic = cluster.topic("t", 2).await;
    let directory = tempfile::tempdir().unwrap();
    let address = directory.path().join("locks.db").display().to_string();
    let (log, mut members, mut statuses) = (&Log::new(), Vec::new(), Vec::new());
    for _ in 0..2 {
        let store = Store::open(&address).await.unwrap();
        let consumer = cluster.consumer().subscribe(&[&topic]).unwrap();
        statuses.push(consumer.status());
        let lock = consumer.lock_by(&LockSet::new("keys"), |_| "shared".to_owned());
        members.push(lock.on_store(&store).try_process(8, |message, attempt| async move {
            log.push((attempt.token(), message.partition(), message.offset()));
            sleep(Duration::from_millis(5)).await;
            log.push((attempt.token(), message.partition(), message.offset()));
            Ok::<_, ()>(())
        }));
    }
    let mut outputs = futures::stream::select_all(members);
    run_until(&mut outputs, || statuses.iter().all(|it| it.partitions().len() == 1)).await;
    (0..2).for_each(|partition| cluster.produce(&topic, partition, &["a"; 50]));
    let has_committed = || statuses.iter().all(|it| it.partitions()[0].committed == Some(50));
    assert!(run_until(&mut outputs, has_committed).await.iter().all(Result::is_ok));

    let log = log.all();
    assert!(log.chunks(2).all(|section| section[0] == section[1]), "two sections overlapped");
    assert!(log.iter().step_by(2).is_sorted_by(|one, next| one.0 < next.0), "a token fell");
    for partition in 0..2 {
        assert!(log.iter().step_by(2).filter(|it| it.1 == partition).map(|it| it.2).eq(0..50));
    }
}
