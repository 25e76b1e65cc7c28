//! Turns, pace and failure handlers, on a store.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use lockset::{AfterFailure, LockStreamExt, Quota, Reason};
use tokio::time::sleep;

use crate::streams::set;
use crate::support::*;

on_stores!(both:
    the_store_is_held_during_a_handler,
    a_key_that_is_held_back_is_free_at_the_store,
    a_paced_key_starts_no_faster_than_its_quota,
    a_quiet_tenant_does_not_wait_for_a_busy_ones_backlog,
    two_stages_finish_though_the_second_fills,
    spawned_sections_finish_while_nobody_takes_their_outputs
);

async fn the_store_is_held_during_a_handler(db: &Database) {
    let ((ours, other), was_free) = (&db.open_two().await, &Mutex::new(None));
    let done: Vec<_> = stream::iter([-1, 2])
        .lock_by(&set(), |_| 7)
        .on_store(ours)
        .try_process(8, |amount, _| async move { u64::try_from(amount) })
        .on_failure(|_| async move {
            let is_free = is_free(other, "s/7").await;
            *was_free.lock().unwrap() = Some(is_free);
            AfterFailure::Settled
        })
        .try_collect()
        .await
        .unwrap();
    assert_eq!((done, *was_free.lock().unwrap()), (vec![2], Some(false)));
    until(async || is_free(other, "s/7").await).await;
}

async fn a_key_that_is_held_back_is_free_at_the_store(db: &Database) {
    let ((ours, other), set) = (db.open_two().await, set());
    let mut outputs = stream::iter([-1, 2, 3])
        .chain(stream::pending())
        .lock_by(&set, |_| 7)
        .on_store(&ours)
        .try_process(8, |amount, _| async move { u64::try_from(amount) })
        .on_failure(|_| async { AfterFailure::HoldBack });
    for expected in [(-1, 1), (2, 0), (3, 0)] {
        let error = outputs.next().await.unwrap().unwrap_err();
        assert_eq!(error.reason(), Some(Reason::HeldBack));
        let record = error.into_record().unwrap();
        assert_eq!((*record, record.attempts()), expected);
    }
    until(async || is_free(&other, "s/7").await).await;
    assert_eq!(set.held_back(), [7]);
}

async fn a_paced_key_starts_no_faster_than_its_quota(db: &Database) {
    let (store, began) = (db.open().await, Instant::now());
    let starts: Vec<_> = stream::iter([7; 4])
        .lock_by(&set(), |key| *key)
        .on_store(&store)
        .rate_per_key(Quota::per_second(10))
        .process(8, |_| async move { began.elapsed().as_millis() })
        .try_collect()
        .await
        .unwrap();
    assert!(starts.len() == 4 && (0..4).all(|n| starts[n] >= 100 * n as u128), "{starts:?}");
}

async fn a_quiet_tenant_does_not_wait_for_a_busy_ones_backlog(db: &Database) {
    let store = db.open().await;
    let outputs = stream::iter(0..=300)
        .lock_by(&set(), |key| *key)
        .fair_by(|key| *key == 300)
        .on_store(&store)
        .process(2, |key| async move {
            sleep(if key == 300 { Duration::ZERO } else { HOUR }).await;
            key
        });
    assert_eq!(outputs.max_running_per_group(1).next().await.unwrap().unwrap(), 300);
}

async fn two_stages_finish_though_the_second_fills(db: &Database) {
    let (store, set) = (db.open().await, set());
    let first = stream::iter(0..60).lock_by(&set, |n| n % 4).on_store(&store);
    let first = first.process(8, async |n| n).map(Result::unwrap);
    let second = first.lock_by(&set, |n| n % 4).max_waiting(2).on_store(&store);
    let done: Vec<u64> = second.process(8, async |n| n).try_collect().await.unwrap();
    assert_eq!(done.len(), 60);
    assert!((0..4).all(|key| done.iter().filter(|n| *n % 4 == key).is_sorted()));
}

async fn spawned_sections_finish_while_nobody_takes_their_outputs(db: &Database) {
    let (store, set) = (db.open().await, set());
    let lock = stream::iter(0..5).lock_by(&set, |_| 7).on_store(&store);
    let outputs = lock.process(8, |n| async move { n }).spawned();
    until(async || set.metrics().released == 5 && held_names(&store).await.is_empty()).await;
    assert_eq!(outputs.try_collect::<Vec<_>>().await.unwrap(), [0, 1, 2, 3, 4]);
}
