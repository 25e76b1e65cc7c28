//! The options where sections, consumers or inputs are busy.

use std::cell::Cell;
use std::future::{pending, ready};
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use lockset::{Checkpoint, Forced, LockSet, LockStreamExt, Reason};
use tokio::sync::Semaphore;
use tokio::time::sleep;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[tokio::test(start_paused = true)]
async fn a_slow_consumer_does_not_cost_healthy_sections_their_lease() {
    let set = LockSet::<u32>::new("set");
    let two_steps = |_| sleep(ms(1)).then(|()| sleep(ms(1)));
    let outputs =
        stream::iter(0..2_000).lock_by(&set, |n| *n).lease(ms(100)).process(256, two_steps);
    let slowly = outputs.then(|output| sleep(ms(1)).map(move |()| output.is_ok()));
    assert_eq!(slowly.filter(|is_ok| ready(*is_ok)).count().await, 2_000);
}

#[tokio::test(start_paused = true)]
async fn a_forced_key_moves_on_at_the_next_poll_though_outputs_are_queued() {
    let set = LockSet::<u32>::new("set");
    let section = |n| sleep(ms(if n == 0 { 1_000_000 } else { 1 }));
    let mut outputs =
        stream::iter(0..100).lock_by(&set, |n| *n).lease(ms(5_000)).process(100, section);
    outputs.next().await.unwrap().unwrap();
    assert_eq!(set.force_release(&0, None), Forced::Cancelling);
    outputs.next().await.unwrap().unwrap();
    assert!(set.try_lock(0).is_some());
}

#[tokio::test]
async fn no_section_starves_when_others_spend_the_tasks_budget() {
    for concurrency in [33, 65, 129, 258] {
        let (set, permits) = (LockSet::<usize>::new("set"), &Semaphore::new(1_000));
        let section = |n| async move {
            drop(permits.acquire().await);
            n
        };
        let outputs = stream::iter(0..20_000).lock_by(&set, |n| *n).process(concurrency, section);
        let overtaken = outputs.enumerate().map(|(turn, n)| turn.saturating_sub(n));
        let worst = overtaken.fold(0, |worst, by| ready(by.max(worst))).await;
        assert!(worst < 8 * concurrency, "overtaken by {worst} at {concurrency}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_ends_a_section_that_spends_the_whole_budget() {
    let (set, permits) = (LockSet::<u8>::new("set"), &Semaphore::new(1));
    let spin = |_| async move { while permits.acquire().await.is_ok() {} };
    let mut outputs =
        stream::iter([1]).lock_by(&set, |n| *n).drain_on(sleep(ms(5)), ms(5)).process(1, spin);
    let output = tokio::time::timeout(ms(20_000), outputs.next()).await.unwrap();
    assert_eq!(output.unwrap().unwrap_err().reason(), Some(Reason::Drained));
}

#[tokio::test]
async fn records_that_start_at_once_do_not_fill_the_buffer_of_a_lock_in_chunks() {
    let set = LockSet::<u32>::new("set");
    let lock =
        stream::iter((0..50).chain([7])).lock_by(&set, |n| *n).max_waiting(10).refuse_when_full();
    lock.in_chunks(4).process(100, ready).count().await;
    assert_eq!((set.metrics().granted, set.metrics().refused), (51, 0));
}

#[tokio::test]
async fn forcing_a_chunk_by_its_token_frees_its_key() {
    let (set, token) = (LockSet::<u8>::new("set"), Cell::new(0));
    let mut outputs =
        stream::iter([7, 7, 7]).lock_by(&set, |n| *n).in_chunks(8).try_process(4, |_, attempt| {
            token.set(attempt.token());
            pending::<Result<(), ()>>()
        });
    assert!(outputs.next().now_or_never().is_none());
    assert_eq!(set.force_release(&7, Some(token.get())), Forced::Cancelling);
    let chunk = outputs.next().await.unwrap().unwrap_err().into_record().unwrap();
    assert_eq!((chunk.len(), chunk.holds_keys(), set.metrics().held), (3, false, 0));
}

#[tokio::test]
async fn a_checkpoint_does_not_pass_a_position_that_an_error_may_have_torn() {
    let (set, checkpoint) = (LockSet::<u64>::new("set"), Checkpoint::new());
    let lock = stream::iter([Ok(4), Ok(5), Err("connection lost")]).lock_ok_by(&set, |n| *n);
    lock.process(4, ready).checkpoint(&checkpoint, |n| *n).count().await;
    assert_eq!(checkpoint.position(), Some(4));
}

#[test]
#[should_panic = "a Checkpoint follows one `process`"]
fn a_checkpoint_cannot_be_given_to_a_second_process() {
    let (set, checkpoint) = (LockSet::<u64>::new("set"), Checkpoint::new());
    for _ in 0..2 {
        drop(
            stream::iter([1])
                .lock_by(&set, |n| *n)
                .process(1, ready)
                .checkpoint(&checkpoint, |n| *n),
        );
    }
}

#[tokio::test]
async fn a_hot_key_whose_sections_keep_finishing_does_not_fill_the_buffer() {
    let set = LockSet::<u8>::new("set");
    assert_eq!(
        stream::repeat(7).take(20_000).lock_by(&set, |n| *n).process(64, ready).count().await,
        20_000
    );
    assert!(set.metrics().peak_waiting < 2_000, "{}", set.metrics());
}

#[test]
fn an_idle_lock_sleeps_though_its_waker_is_never_the_same_twice() {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::{Context, RawWaker, RawWakerVTable, Waker};

    static WAKES: AtomicUsize = AtomicUsize::new(0);
    static VTABLE: RawWakerVTable = RawWakerVTable::new(next, wake, wake, |_| {});
    fn next(data: *const ()) -> RawWaker {
        RawWaker::new(data.wrapping_byte_add(1), &VTABLE)
    }
    fn wake(_: *const ()) {
        WAKES.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: no function of the table reads through the pointer.
    let waker = unsafe { Waker::from_raw(next(std::ptr::null())) };
    let set = lockset::LockSet::new("keys");
    let mut idle = futures::stream::pending::<u8>().lock_by(&set, |key| *key);
    for _ in 0..3 {
        assert!(idle.poll_next_unpin(&mut Context::from_waker(&waker)).is_pending());
    }
    assert_eq!(WAKES.load(Ordering::Relaxed), 0);
}
