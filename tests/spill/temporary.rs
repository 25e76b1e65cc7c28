//! A stuck key does not stop the others, and its records come back in order.

use std::time::Duration;

use futures::channel::oneshot;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use lockset::spill::Backlog;
use lockset::{Checkpoint, LockStreamExt, Reason};

use crate::support::*;

const EVENTS: u32 = 9_000;
const HEALTHY: usize = 6_000;

fn backlog() -> Backlog {
    Backlog::temporary().unwrap()
}

/// A guard has the dead key until every other event has come out of the stream that `make` gives.
async fn check<S, E>(make: impl FnOnce(&Set, &Backlog) -> S)
where
    S: Stream<Item = Result<Event, E>> + Unpin,
    E: std::fmt::Debug,
{
    let (set, backlog) = (set(), backlog());
    let guard = set.try_lock(DEAD).unwrap();
    let mut outputs = make(&set, &backlog);
    let mut seen = take(&mut outputs, HEALTHY).await;
    poll_until(&mut outputs, || set.metrics().spilled_bytes > 500_000).await;
    let metrics = set.metrics();
    assert_eq!((metrics.waiting, set.check(&DEAD).waiting), (3_000, 3_000));
    assert!(metrics.spilled > 2_900, "{metrics}");
    drop(guard);
    seen.extend(rest(outputs).await);
    assert_in_order(&seen, 0..EVENTS);
    assert_eq!(set.metrics().released, u64::from(EVENTS) + 1);
    assert_idle(&set);
}

#[tokio::test]
async fn without_a_backlog_the_stuck_key_stops_the_rest() {
    let set = set();
    let lock = events(0..EVENTS).lock_by(&set, |event| event.key).max_waiting(256);
    let mut outputs = lock.process(8, hang_if_dead);
    assert_eq!(soon(outputs.by_ref().take(500).count()).await, 500);
    let more = outputs.take_until(tokio::time::sleep(Duration::from_millis(200)));
    assert!(more.count().await < 20);
}

#[tokio::test]
async fn with_process() {
    check(|set, backlog| lock(events(0..EVENTS), set, backlog).process(8, std::future::ready))
        .await;
}

#[tokio::test]
async fn with_the_pair() {
    check(|set, backlog| lock(events(0..EVENTS), set, backlog).map_ok(|event| event.unlock()))
        .await;
}

#[tokio::test]
async fn with_chunks() {
    check(|set, backlog| {
        let chunks = lock(events(0..EVENTS), set, backlog).in_chunks(50);
        let chunks = chunks.process(8, |chunk| async { stream::iter(chunk).map(Ok) });
        chunks.map_err(|error| error.to_string()).try_flatten().map(|it: Result<_, String>| it)
    })
    .await;
}

#[tokio::test]
async fn with_batches() {
    check(|set, backlog| {
        let batches = lock(events(0..EVENTS), set, backlog).in_batches(50);
        let batches = batches.process(8, |batch| async { stream::iter(batch).map(Ok) });
        batches.map_err(|error| error.to_string()).try_flatten().map(|it: Result<_, String>| it)
    })
    .await;
}

#[tokio::test]
async fn with_groups() {
    check(|set, backlog| {
        let lock = lock(events(0..EVENTS), set, backlog).fair_by(|event| event.key % 3);
        lock.process(8, std::future::ready)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_spawned() {
    check(|set, backlog| {
        lock(events(0..EVENTS), set, backlog).process(8, std::future::ready).spawned()
    })
    .await;
    check(|set, backlog| lock(events(0..EVENTS), set, backlog).process_blocking(2, |event| event))
        .await;
}

#[tokio::test]
async fn a_limit_in_bytes_spills_too() {
    check(|set, backlog| {
        let lock = lock(events(0..EVENTS), set, backlog).max_waiting(usize::MAX);
        lock.max_buffered_bytes(50_000, |event| event.body.len()).process(8, std::future::ready)
    })
    .await;
}

#[tokio::test]
async fn more_stuck_keys_than_the_buffer_has_room_for_stop_nothing() {
    let (set, backlog) = (set(), backlog());
    let guard = set.lock_all(100..2_100).await;
    let stuck = (0..6_000).map(|id| Event { key: 100 + id % 2_000, ..event(id) });
    let input = stream::iter(stuck.clone()).chain(events(0..300));
    let mut outputs = lock(input, &set, &backlog).process(8, std::future::ready);
    assert_in_order(&take(&mut outputs, 300).await, 0..300);
    drop(guard);
    let mut seen = rest(outputs).await;
    let mut wanted: Vec<_> = stuck.collect();
    [&mut seen, &mut wanted].into_iter().for_each(|it| it.sort_by_key(|event| event.key));
    assert!(seen == wanted);
    assert_idle(&set);
}

#[tokio::test]
async fn a_later_guard_waits_for_the_records_on_disk() {
    let (set, backlog) = (set(), backlog());
    let first = set.try_lock(DEAD).unwrap();
    let mut outputs = lock(events(0..EVENTS), &set, &backlog).process(8, std::future::ready);
    take(&mut outputs, HEALTHY).await;
    let mut later = Box::pin(set.lock(DEAD).enqueue());
    drop(first);
    take(&mut outputs, 1_000).await;
    assert!(later.as_mut().now_or_never().is_none());
    assert_eq!(rest(outputs).await.len(), 2_000);
    assert!(later.now_or_never().is_some());
}

#[tokio::test]
async fn records_with_several_keys_and_readers_keep_their_places_among_those_on_disk() {
    let (set, backlog) = (set(), backlog());
    let guard = set.try_lock(DEAD).unwrap();
    let outputs = events(0..EVENTS)
        .lock_all_by(&set, |event| {
            [event.key].into_iter().chain((event.id % 900 == 0).then_some(77))
        })
        .shared_if(|event, _| event.id % 600 == 0)
        .max_waiting(256)
        .spill_to(&backlog);
    let mut outputs = outputs.process(8, std::future::ready);
    let mut seen = take(&mut outputs, HEALTHY).await;
    assert!(set.metrics().spilled > 2_900);
    drop(guard);
    seen.extend(rest(outputs).await);
    assert_in_order(&seen, 0..EVENTS);
}

#[tokio::test]
async fn a_checkpoint_passes_no_record_on_disk_and_a_snapshot_repeats_no_other() {
    let (set, checkpoint) = (set(), Checkpoint::for_unique_positions());
    let run = |checkpoint: &Checkpoint, hangs_at: u32| {
        lock(events(0..EVENTS), &set, &backlog())
            .process(8, move |event| async move {
                if event.id == hangs_at { hang_if_dead(event).await } else { event }
            })
            .checkpoint(checkpoint, |event| event.id.into())
    };
    let guard = set.try_lock(DEAD).unwrap();
    let mut first = run(&checkpoint, 6_000);
    take(&mut first, HEALTHY).await;
    assert_eq!(checkpoint.position(), None);
    drop(guard);
    for id in (0..6_000).step_by(3) {
        assert_eq!(take(&mut first, 1).await[0].id, id);
        assert!(checkpoint.position() < Some(u64::from(id) + 3));
    }
    assert_quiet(&mut first).await;
    assert_eq!(checkpoint.position(), Some(5_999));
    let before = checkpoint.snapshot();
    drop(first);
    assert_idle(&set);
    for snapshot in [before, checkpoint.snapshot()] {
        let resumed = Checkpoint::resume(snapshot);
        assert_in_order(&rest(run(&resumed, u32::MAX)).await, (6_000..EVENTS).step_by(3));
        assert_eq!(resumed.position(), Some(8_999));
    }
}

#[tokio::test]
async fn a_drain_hands_back_what_is_on_disk_in_input_order() {
    for is_pair in [false, true] {
        let (set, (stop, stopped)) = (set(), oneshot::channel::<()>());
        let _guard = set.lock_all([DEAD, 5, 6]).await;
        let lock = lock(events(0..EVENTS), &set, &backlog()).drain_on(stopped, Duration::ZERO);
        let mut outputs = match is_pair {
            true => lock.map_ok(|event| event.unlock()).left_stream(),
            false => lock.process(8, std::future::ready).right_stream(),
        };
        take(&mut outputs, 5_400).await;
        poll_until(&mut outputs, || set.metrics().spilled_bytes > 0).await;
        drop(stop);
        let left = outputs.map(|output| {
            let error = output.unwrap_err();
            assert_eq!(error.reason(), Some(Reason::Drained));
            error.into_record().unwrap().settle()
        });
        let wanted = (0..EVENTS).map(event).filter(|event| [DEAD, 5, 6].contains(&event.key));
        assert!(soon(left.collect::<Vec<_>>()).await == wanted.collect::<Vec<_>>());
        assert_eq!((set.metrics().waiting, set.metrics().refused), (0, 3_600));
    }
}

#[tokio::test]
async fn the_limit_of_a_key_counts_its_records_on_disk() {
    let (set, backlog) = (set(), backlog());
    let _guard = set.try_lock(DEAD).unwrap();
    let lock = lock(events(0..EVENTS), &set, &backlog).max_waiting_per_key(1_000);
    let outputs = lock.process(8, std::future::ready).take(8_000);
    let refused = outputs.filter(|it| std::future::ready(it.is_err()));
    assert_eq!((soon(refused.count()).await, set.metrics().cancelled), (2_000, 1_000));
}

#[tokio::test]
#[should_panic = "`max_wait` cannot time the records on disk"]
async fn a_wait_limit_is_refused() {
    _ = lock(events(0..1), &set(), &backlog()).max_wait(Duration::from_secs(1)).next().await;
}

#[test]
#[should_panic = "a Backlog serves one Lock"]
fn a_second_lock_is_refused() {
    let backlog = backlog();
    _ = [(); 2].map(|()| lock(events(0..1), &set(), &backlog));
}

#[tokio::test]
async fn an_error_reaches_past_a_later_stage_that_waits_for_records_on_disk() {
    let (set, backlog) = (set(), backlog());
    let (go, goes) = oneshot::channel::<()>();
    let goes = goes.shared();
    let first = lock(events(0..300), &set, &backlog).max_waiting(8).process(8, move |event| {
        let goes = goes.clone();
        async move {
            _ = goes.await;
            event
        }
    });
    // The second output becomes an error, which waits for the first, which waits for the disk.
    let first = first.enumerate().map(|(at, event)| if at == 1 { Err(()) } else { Ok(event) });
    let mut outputs =
        first.map_ok(Result::unwrap).lock_ok_by(&set, |_| DEAD).process(8, std::future::ready);
    poll_until(&mut outputs, || set.metrics().spilled > 0).await;
    drop(go);
    let outputs: Vec<_> = soon(outputs.collect()).await;
    assert_eq!((outputs.len(), outputs.iter().filter(|it| it.is_err()).count()), (300, 1));
}
