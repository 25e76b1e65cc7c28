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
async fn records_from_disk_that_finish_out_of_order_leave_exactly_the_others() {
    let directory = tempdir().unwrap();
    let (path, set) = (directory.path().join("backlog"), set());
    let (backlog, stuck) = (Backlog::open(&path).unwrap(), set.try_lock(DEAD));
    let mut outputs = lock(events(0..9_000), &set, &backlog)
        .try_process(8, |event, _| async move { if event.key == DEAD { Err(()) } else { Ok(()) } })
        .on_failure(|_| async { AfterFailure::HoldBack });
    take(&mut outputs, 6_000).await;
    backlog.flush().await.unwrap();
    drop(stuck);
    let stays = |id: &u32| id % 7 < 2 || *id > 8_000;
    while let Some(output) = soon(outputs.next()).await {
        let event = output.unwrap_err().into_record().unwrap();
        let id = event.id;
        drop((!stays(&id)).then(|| event.settle()));
        if id % 1_500 == 0 {
            backlog.flush().await.unwrap();
        }
    }
    drop((outputs, backlog));
    assert_in_order(&next_start(&path, 0..0).await, (0..9_000).step_by(3).filter(stays));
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

#[tokio::test]
async fn a_record_that_is_settled_after_the_stream_has_gone_does_not_run_again() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    let outputs = lock(events(0..30), &set(), &Backlog::open(&path).unwrap())
        .try_process(8, |event, _| async move { if event.key == DEAD { Err(()) } else { Ok(()) } });
    let outputs: Vec<_> = soon(outputs.collect()).await;
    let handed_back = outputs.into_iter().filter_map(|output| output.err()?.into_record());
    handed_back.for_each(|event| drop(event.settle()));
    assert_eq!(next_start(&path, 0..0).await, []);
}

#[tokio::test]
async fn the_pair_finishes_what_is_unlocked_after_its_stream_has_ended() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    let outputs = lock(events(0..3), &set(), &Backlog::open(&path).unwrap());
    rest(outputs).await.into_iter().for_each(|event| drop(event.unlock()));
    assert_eq!(next_start(&path, 0..0).await, []);
}

#[tokio::test]
async fn the_pair_keeps_what_was_under_way_when_its_pipeline_was_dropped() {
    let directory = tempdir().unwrap();
    let (path, set) = (directory.path().join("backlog"), set());
    let backlog = Backlog::open(&path).unwrap();
    let mut outputs = lock(events(0..30), &set, &backlog)
        .map_ok(|event| async move { Ok(hang_if_dead(event.clone()).await) })
        .try_buffer_unordered(8);
    take(&mut outputs, 20).await;
    drop((outputs, backlog));
    assert_in_order(&next_start(&path, 0..0).await, (0..30).step_by(3));
}

#[tokio::test]
async fn a_flush_covers_a_record_as_soon_as_that_has_left_the_input() {
    let directory = tempdir().unwrap();
    let [path, after_a_kill] = ["backlog", "copy"].map(|name| directory.path().join(name));
    let (backlog, (was_read, is_read)) =
        (Backlog::open(&path).unwrap(), std::sync::mpsc::channel());
    let input = events(0..1).inspect(|_| {
        was_read.send(()).unwrap();
        std::thread::sleep(Duration::from_millis(500));
    });
    let mut outputs = lock(input, &set(), &backlog).process(8, hang_if_dead);
    let copy = after_a_kill.clone();
    let producer = std::thread::spawn(move || {
        is_read.recv().unwrap();
        futures::executor::block_on(backlog.flush()).unwrap();
        std::fs::copy(path, copy).unwrap();
    });
    poll_until(&mut outputs, || producer.is_finished()).await;
    assert_in_order(&next_start(&after_a_kill, 0..0).await, [0]);
}

#[tokio::test]
async fn at_a_drain_no_reader_passes_the_writers_that_are_left_on_disk() {
    let directory = tempdir().unwrap();
    let (path, (stop, stopped)) = (directory.path().join("backlog"), oneshot::channel::<()>());
    let set = set();
    let mut outputs = events(0..10)
        .lock_by(&set, |_| DEAD)
        .shared_if(|event, _| [0, 9].contains(&event.id))
        .max_waiting(8)
        .spill_to(&Backlog::open(&path).unwrap())
        .drain_on(stopped, Duration::from_secs(600))
        .try_process(8, |event, _| async { if event.id == 0 { Err(()) } else { Ok(event) } })
        .retry(ConstantBuilder::new().with_delay(Duration::from_secs(3_600)), |()| true);
    poll_until(&mut outputs, || set.metrics().waiting == 9).await;
    drop(stop);
    assert_eq!(rest(outputs).await, []);
    assert_in_order(&next_start(&path, 0..0).await, 0..10);
}
