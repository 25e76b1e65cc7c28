//! What is committed after a failure handler, and behind spawned sections.

use futures::StreamExt;
use lockset::{AfterFailure, LockSet, Reason};

use crate::support::{Cluster, NEVER, next, until};

async fn one_partition(keys: &[&str]) -> (Cluster, String) {
    let cluster = Cluster::new();
    let topic = cluster.topic("t", 1).await;
    cluster.produce(&topic, 0, keys);
    (cluster.with_new_protocol(), topic)
}

#[tokio::test]
async fn a_failure_that_its_handler_settles_is_committed_and_one_that_is_held_back_is_not() {
    let (cluster, topic) = one_partition(&["settled", "a", "held", "held", "b"]).await;
    let consumer = cluster.consumer().commit_interval(NEVER).subscribe(&[&topic]).unwrap();
    let mut outputs = consumer
        .lock_by_key(&LockSet::new("keys"))
        .try_process(8, |message, _| async move {
            if [0, 2].contains(&message.offset()) { Err(()) } else { Ok(message.offset()) }
        })
        .in_input_order(8)
        .on_failure(|error| async move {
            match error.into_record().unwrap().offset() {
                0 => AfterFailure::Settled,
                _ => AfterFailure::HoldBack,
            }
        });
    let mut seen = Vec::new();
    for _ in 0..4 {
        seen.push(next(&mut outputs).await.map_err(|error| {
            assert_eq!(error.reason(), Some(Reason::HeldBack));
            let record = error.into_record().unwrap();
            (record.offset(), record.attempts())
        }));
    }
    assert_eq!(seen, [Ok(1), Err((2, 1)), Err((3, 0)), Ok(4)]);
    outputs.close().await.unwrap();
    assert_eq!(cluster.committed(&topic, 0), Some(2));
}

#[tokio::test]
async fn spawned_sections_run_ahead_but_only_the_outputs_that_were_taken_are_committed() {
    let (cluster, topic) = one_partition(&["a"; 5]).await;
    let (consumer, keys) = (cluster.consumer().commit_interval(NEVER), LockSet::new("keys"));
    let lock = consumer.subscribe(&[&topic]).unwrap().lock_by_key(&keys);
    let mut outputs = lock.process(8, |message| async move { message.offset() }).spawned();
    until(|| keys.metrics().released == 5).await;
    let taken: Vec<_> = outputs.by_ref().take(2).map(Result::unwrap).collect().await;
    assert_eq!(taken, [0, 1]);
    outputs.close().await;
    assert_eq!(cluster.committed(&topic, 0), Some(2));
}

#[tokio::test]
async fn a_limit_in_bytes_stops_the_reading() {
    let (cluster, topic) = one_partition(&["a"; 50]).await;
    let keys = LockSet::new("keys");
    let mut outputs = (cluster.consumer().subscribe(&[&topic]).unwrap().lock_by_key(&keys))
        .max_buffered_bytes(64 << 10, |_| 16 << 10)
        .process(8, |message| async move {
            tokio::task::yield_now().await;
            message.offset()
        });
    for offset in 0..50 {
        assert_eq!(next(&mut outputs).await.unwrap(), offset);
    }
    assert!(keys.metrics().peak_waiting <= 4, "{:?}", keys.metrics());
}
