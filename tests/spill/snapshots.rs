//! A snapshot has just the unfinished records run again, wherever the disk has got to.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::oneshot;
use lockset::internals::ManualDisk;
use lockset::{Checkpoint, LockStreamExt};
use tokio::time::timeout;

use crate::support::*;

const EVENTS: u32 = 450;

async fn assert_exact(checkpoint: &Checkpoint, unfinished: &BTreeSet<u32>) {
    let resumed = Checkpoint::resume(checkpoint.snapshot().to_string().parse().unwrap());
    let again = events(0..EVENTS)
        .lock_by(&set(), |event| event.key)
        .process(8, std::future::ready)
        .checkpoint(&resumed, |event| event.id.into());
    assert_in_order(&again.collect::<Vec<_>>().await, unfinished.iter().copied());
}

/// Checks after every output and before every read. The drain starts when `drain_at` records are
/// left, and the last `dropped` are not settled.
async fn check(drain_at: usize, dropped: usize) {
    let (set, checkpoint) = (set(), Checkpoint::for_unique_positions());
    let (backlog, mut disk) = ManualDisk::new(None).unwrap();
    let (stop, stopped) = oneshot::channel::<()>();
    let (guard, mut stop) = (set.try_lock(DEAD).unwrap(), Some(stop));
    let mut outputs = lock(events(0..EVENTS), &set, &backlog)
        .drain_on(stopped, Duration::ZERO)
        .process(8, std::future::ready)
        .checkpoint(&checkpoint, |event| event.id.into());
    let mut unfinished: BTreeSet<_> = (0..EVENTS).collect();
    take(&mut outputs, 300).await.iter().for_each(|event| _ = unfinished.remove(&event.id));
    assert!(set.metrics().spilled > 100);
    drop(guard);
    for _ in 0..EVENTS {
        match timeout(Duration::from_secs(1), outputs.next()).await {
            Ok(Some(Ok(event))) => _ = unfinished.remove(&event.id),
            Ok(Some(Err(error))) if unfinished.len() > dropped => {
                unfinished.remove(&error.into_record().unwrap().settle().id);
            }
            Ok(Some(Err(_))) => {}
            Ok(None) => break,
            Err(_) => disk.step(true),
        }
        stop.take_if(|_| unfinished.len() <= drain_at);
        assert_exact(&checkpoint, &unfinished).await;
    }
    drop(outputs);
    assert_eq!(unfinished.len(), dropped);
    assert_exact(&checkpoint, &unfinished).await;
}

#[tokio::test(start_paused = true)]
async fn while_records_come_back() {
    check(0, 0).await;
}

#[tokio::test(start_paused = true)]
async fn while_a_drain_hands_them_back() {
    check(130, 0).await;
    check(130, 90).await;
}

#[tokio::test]
async fn version_1_can_list_a_finished_record_for_those_that_follow_it() {
    let stored = Checkpoint::resume("lockset1 u 35 1c1 +1.388f.b9226814 ee9513e1".parse().unwrap());
    assert_exact(&stored, &(57..EVENTS).step_by(3).collect()).await;
}
