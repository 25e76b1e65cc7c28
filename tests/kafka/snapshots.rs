//! What has finished beyond a commit is not repeated.

use futures::StreamExt;
use lockset::LockSet;
use lockset::kafka::Message;
use lockset::kafka::rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::{Cluster, NEVER, next, offset_unless_stuck, run_until};

/// Produces `keys`, and closes a consumer once all but the stuck ones have finished.
async fn leave_stuck(cluster: &Cluster, keys: &[&str]) -> String {
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, keys);
    let (consumer, set) = (cluster.consumer().commit_interval(NEVER), LockSet::new("keys"));
    let lock = consumer.subscribe(&[&topic]).unwrap().lock_by_key(&set);
    let mut outputs = lock.process(8, offset_unless_stuck);
    for _ in keys.iter().filter(|key| **key != "stuck") {
        next(&mut outputs).await.unwrap();
    }
    run_until(&mut outputs, || set.metrics().received == keys.len() as u64).await;
    outputs.close().await.unwrap();
    topic
}

/// The offsets that the next owner runs, in order, until it has committed `end`.
async fn rerun(cluster: &Cluster, topic: &str, end: i64, key: fn(&Message) -> Vec<u8>) -> Vec<i64> {
    let consumer = cluster.consumer().subscribe(&[topic]).unwrap();
    let status = consumer.status();
    let mut outputs = (consumer.lock_by(&LockSet::new("keys"), key))
        .process(1, async |message| message.offset())
        .map(Result::unwrap);
    run_until(&mut outputs, || status.partitions().iter().any(|it| it.committed == Some(end))).await
}

fn same_key(message: &Message) -> Vec<u8> {
    message.key().unwrap().to_vec()
}

#[tokio::test]
async fn the_next_owner_runs_only_what_was_unfinished_even_if_that_was_the_first_record() {
    for (keys, unfinished) in
        [(["a", "stuck", "b", "stuck", "a"], [1, 3]), (["stuck", "a", "a", "b", "stuck"], [0, 4])]
    {
        let cluster = Cluster::new().with_new_protocol();
        let topic = leave_stuck(&cluster, &keys).await;
        assert_eq!(cluster.committed(&topic, 0), Some(unfinished[0]));
        assert_eq!(rerun(&cluster, &topic, 5, same_key).await, unfinished);
        assert_eq!(cluster.commit_of(&topic, 0), Some((5, String::new())));
    }
}

#[tokio::test]
async fn a_snapshot_passes_through_an_owner_that_is_stuck_too() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = leave_stuck(&cluster, &["a", "stuck", "b"]).await;
    cluster.produce(&topic, 0, &["stuck", "c"]);
    assert_eq!(cluster.offsets(&topic).next().await, Ok(4));
    assert_eq!(rerun(&cluster, &topic, 5, same_key).await, [1, 3]);
}

#[tokio::test]
async fn metadata_that_is_foreign_damaged_or_for_another_offset_or_log_is_ignored() {
    let cluster = Cluster::new().with_new_protocol();
    let keys = ["a", "stuck", "b", "c"];
    let topic = leave_stuck(&cluster, &keys).await;
    let (_, ours) = cluster.commit_of(&topic, 0).unwrap();
    let twin = cluster.topic("twin", 1).await;
    cluster.produce(&twin, 0, &keys);
    let cases = [
        (&topic, 1, &*ours, vec![1]),
        (&topic, 0, &ours, vec![0, 1, 2, 3]),
        (&twin, 1, &ours, vec![1, 2, 3]),
        (&topic, 1, &ours[..ours.len() - 1], vec![1, 2, 3]),
        (&topic, 1, &ours.replacen(" u ", " r ", 1), vec![1, 2, 3]),
        (&topic, 1, "bgAEAA==;é;;", vec![1, 2, 3]),
    ];
    for (topic, offset, metadata, expected) in cases {
        let [group, _] = cluster.with_each_protocol();
        group.commit(topic, offset, metadata);
        let group = group.with_new_protocol();
        assert_eq!(rerun(&group, topic, 4, same_key).await, expected, "{metadata}");
    }
}

#[tokio::test]
async fn a_changed_key_function_repeats_from_the_commit_and_skips_nothing() {
    let cluster = Cluster::new().with_new_protocol();
    let topic = leave_stuck(&cluster, &["stuck", "a"].repeat(200)).await;
    // The one listed record keeps its key, so the change shows only after records have been skipped.
    let changed = |it: &Message| if it.offset() == 0 { same_key(it) } else { b"other".to_vec() };
    let mut run = rerun(&cluster, &topic, 400, changed).await;
    run.dedup();
    assert_eq!(run, Vec::from_iter(0..400));
}

#[tokio::test]
async fn a_snapshot_is_cut_to_what_the_broker_takes_and_the_rest_is_repeated() {
    for refusals in [0, 2] {
        let cluster = if refusals == 0 { Cluster::new() } else { Cluster::mock() };
        let cluster = cluster.with_new_protocol();
        let topic = cluster.topic("t", 1).await;
        cluster.produce(&topic, 0, &Vec::from_iter((0..4000).map(|key| key.to_string())));
        let consumer = cluster.consumer().commit_interval(NEVER).subscribe(&[&topic]).unwrap();
        let odd_ones = consumer.lock_by_key(&LockSet::new("keys"));
        let mut odd_ones = odd_ones.try_process(8, |message, _| async move {
            if message.offset() % 2 == 1 { Ok(()) } else { Err(()) }
        });
        assert_eq!(odd_ones.by_ref().take(4000).count().await, 4000);
        if refusals > 0 {
            let too_large = RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE;
            cluster.inject(RDKafkaApiKey::OffsetCommit, too_large, refusals);
        }
        odd_ones.close().await.unwrap();

        let (limit, length) = (4096 >> refusals, cluster.commit_of(&topic, 0).unwrap().1.len());
        assert!((limit * 3 / 4..=limit).contains(&length), "{length}");
        let run = rerun(&cluster, &topic, 4000, same_key).await;
        let high = *run.iter().find(|offset| *offset % 2 == 1).unwrap();
        assert!(high > limit as i64 / 5, "{high}");
        assert_eq!(
            run,
            Vec::from_iter((0..4000).filter(|offset| offset % 2 == 0 || *offset >= high))
        );
    }
}
