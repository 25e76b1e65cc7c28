//! A backlog in a file keeps what has not finished for the next start.

use std::path::Path;
use std::time::Duration;

use futures::channel::oneshot;
use futures::{StreamExt, TryStreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::spill::Backlog;
use lockset::{AfterFailure, Checkpoint, LockStreamExt};
use tempfile::tempdir;

use crate::support::*;

/// What a start with this input runs.
pub async fn next_start(path: &Path, ids: std::ops::Range<u32>) -> Vec<Event> {
    let set = set();
    let outputs = lock(events(ids), &set, &Backlog::open(path).unwrap());
    let seen = rest(outputs.process(8, std::future::ready)).await;
    assert_idle(&set);
    seen
}

/// Runs these events with the dead key stuck, and drains.
pub async fn drain_while_stuck(path: &Path, ids: std::ops::Range<u32>) {
    let (stop, stopped) = oneshot::channel::<()>();
    let input = events(ids.clone())
        .chain(stream::once(async { drop(stop) }).flat_map(|()| stream::pending()));
    let outputs = lock(input, &set(), &Backlog::open(path).unwrap())
        .drain_on(stopped, Duration::from_millis(300))
        .process(8, hang_if_dead);
    assert_in_order(&rest(outputs).await, ids.filter(|id| id % 3 != 0));
}

#[tokio::test]
async fn a_drain_stores_what_is_left_and_each_start_runs_that_first() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    drain_while_stuck(&path, 0..9_000).await;
    drain_while_stuck(&path, 9_000..12_000).await;
    let seen = next_start(&path, 12_000..12_300).await;
    assert_in_order(&seen, (0..12_000).step_by(3).chain(12_000..12_300));
    assert_eq!(next_start(&path, 0..0).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_backing_off_is_stored_without_waiting_for_the_grace() {
    let directory = tempdir().unwrap();
    let (path, (stop, stopped)) = (directory.path().join("backlog"), oneshot::channel::<()>());
    let mut outputs =
        lock(events(0..9_000).chain(stream::pending()), &set(), &Backlog::open(&path).unwrap())
            .drain_on(stopped, Duration::from_secs(600))
            .try_process(8, |event, _| async {
                if event.key == DEAD { Err(()) } else { Ok(event) }
            })
            .retry(ConstantBuilder::new().with_delay(Duration::from_secs(3_600)), |()| true)
            .spawned();
    take(&mut outputs, 6_000).await;
    drop(stop);
    assert_eq!(rest(&mut outputs).await, []);
    outputs.close().await;
    assert_in_order(&next_start(&path, 0..0).await, (0..9_000).step_by(3));
}

#[tokio::test]
async fn dropping_the_stream_stores_what_is_left_too() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    let mut outputs =
        lock(events(0..900), &set(), &Backlog::open(&path).unwrap()).process(8, hang_if_dead);
    take(&mut outputs, 600).await;
    drop(outputs);
    assert_in_order(&next_start(&path, 0..0).await, (0..900).step_by(3));
}

#[tokio::test]
async fn a_record_that_is_handed_back_is_kept_until_it_is_settled() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    let outputs = lock(events(0..900), &set(), &Backlog::open(&path).unwrap())
        .try_process(8, |event, _| async move { if event.key == DEAD { Err(()) } else { Ok(()) } })
        .on_failure(|_| async { AfterFailure::HoldBack });
    let handed_back = outputs.filter_map(|output| async { output.err()?.into_record() });
    soon(handed_back.for_each(|event| async { drop((event.id < 300).then(|| event.settle())) }))
        .await;
    assert_in_order(&next_start(&path, 0..0).await, (300..900).step_by(3));
}

#[tokio::test]
async fn the_pair_keeps_a_record_until_it_is_unlocked() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    let mut outputs = lock(events(0..900), &set(), &Backlog::open(&path).unwrap())
        .map_ok(|event| if event.key == DEAD { event.detach().0 } else { event.unlock() });
    take(&mut outputs, 601).await;
    drop(outputs);
    assert_in_order(&next_start(&path, 0..0).await, (0..900).step_by(3));
}

#[tokio::test]
async fn stored_records_take_the_keys_that_the_next_start_gives_them() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    drain_while_stuck(&path, 0..900).await;
    let (set, backlog) = (set(), Backlog::open(&path).unwrap());
    let _guard = set.try_lock(0).unwrap();
    let outputs = stream::empty::<Event>().lock_by(&set, |event| event.id % 2).spill_to(&backlog);
    let seen = take(&mut outputs.process(8, std::future::ready), 150).await;
    assert_in_order(&seen, (3..900).step_by(6));
}

#[test]
#[should_panic = "use `Backlog::temporary` with a checkpoint"]
fn a_checkpoint_is_refused() {
    let directory = tempdir().unwrap();
    let backlog = Backlog::open(directory.path().join("backlog")).unwrap();
    let outputs = lock(events(0..1), &set(), &backlog).process(8, std::future::ready);
    drop(outputs.checkpoint(&Checkpoint::new(), |event| event.id.into()));
}
