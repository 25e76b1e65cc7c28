//! What a consumer tells reports by itself.

use std::future::pending;

use lockset::{CheckpointBlockage, LockSet, Verdict};

use crate::support::{Cluster, run_until};

#[tokio::test]
async fn the_lag_follows_every_partition_while_the_lock_is_not_reading() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 2).await;
    let distinct = |count: u32| (0..count).map(|key| key.to_string()).collect::<Vec<_>>();
    cluster.produce(&topic, 0, &distinct(50));
    let (consumer, keys) = (cluster.consumer().subscribe(&[&topic]).unwrap(), LockSet::new("keys"));
    let mut hung = consumer.lock_by_key(&keys).process(4, |_| pending::<()>());
    let lag = || keys.report().lag.map(|lag| lag.records);
    run_until(&mut hung, || lag() == Some(46)).await;

    // More than the consumer fetches ahead, so only the broker knows of the last.
    cluster.produce(&topic, 1, &distinct(30_000));
    run_until(&mut hung, || lag() == Some(30_046)).await;
    assert_eq!(keys.metrics().received, 4);
}

#[tokio::test]
async fn a_record_that_stops_the_commits_is_named_by_partition_and_offset() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = cluster.topic("t", 2).await;
    cluster.produce(&topic, 1, &["a", "b", "bad", "c"]);
    let (consumer, keys) = (cluster.consumer().subscribe(&[&topic]).unwrap(), LockSet::new("keys"));
    let outputs = consumer.lock_by_key(&keys).try_process(4, |message, _| async move {
        if message.offset() == 2 { Err(()) } else { Ok(()) }
    });
    let mut dropping = futures::StreamExt::map(outputs, drop);
    run_until(&mut dropping, || !keys.report().verdict.is_stable()).await;

    let finding = keys.report().findings.remove(0);
    let Verdict::CheckpointStuck { position, partition, cause, .. } = finding.verdict else {
        panic!("{finding}")
    };
    assert_eq!(
        (position, partition, cause),
        (2, Some(format!("{topic}/1")), CheckpointBlockage::Dropped)
    );
    assert_eq!(finding.affected, 0.5);
}
