//! A key moves on only when its section has really stopped.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::channel::oneshot;
use futures::{FutureExt, StreamExt, stream};
use lockset::{Checkpoint, Forced, LockSet, LockStreamExt, Reason};
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Lease,
    Force,
    Drain,
    Drop,
}

/// Stops a section that takes 100 ms to stop, or a call that blocks for that long, while a guard
/// waits for its key. Returns the reason with which the record came back.
async fn stop(way: Way, is_blocking: bool) -> Option<Reason> {
    let (set, inside, started) = (LockSet::new("keys"), Count::default(), Count::default());
    let (drain, signal) = oneshot::channel();
    let lock = stream::iter([7])
        .lock_by(&set, |n| *n)
        .lease((way == Way::Lease).then_some(millis(30)))
        .drain_on(signal, Duration::ZERO);
    let (counted, has_started) = (inside.clone(), started.clone());
    let enter = move || (counted.enter(millis(100)), has_started.add()).0;
    let mut outputs = Some(if is_blocking {
        lock.process_blocking(1, move |_| drop(enter()))
    } else {
        let section = move |_| {
            let enter = enter.clone();
            async move { (enter(), pending::<()>().await).1 }
        };
        lock.process(1, section).spawned()
    });
    until(|| started.get() == 1).await;
    let (counted, place) = (inside.clone(), set.lock(7).enqueue());
    let next = tokio::spawn(async move { (place.await, counted.get()).1 });
    match way {
        Way::Lease => {}
        Way::Force if is_blocking => _ = set.force_release(&7, None),
        Way::Force => assert_eq!(set.force_release(&7, None), Forced::Cancelling),
        Way::Drain => drain.send(()).unwrap(),
        Way::Drop => outputs = None,
    }
    let mut reason = None;
    if let Some(outputs) = &mut outputs {
        reason = in_time(outputs.next()).await.unwrap().err().and_then(|error| error.reason());
    }
    assert_eq!(in_time(next).await.unwrap(), 0, "{way:?} let the key move under its section");
    reason
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_threads_a_key_waits_until_its_cancelled_section_has_been_dropped() {
    assert_eq!(stop(Way::Lease, false).await, Some(Reason::LeaseEnded));
    assert_eq!(stop(Way::Force, false).await, Some(Reason::Forced));
    assert_eq!(stop(Way::Drain, false).await, Some(Reason::Drained));
    assert_eq!(stop(Way::Drop, false).await, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_threads_a_key_waits_for_a_blocking_call_which_then_gives_its_output() {
    for way in [Way::Lease, Way::Force, Way::Drain, Way::Drop] {
        assert_eq!(stop(way, true).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_stream_leaves_no_task_and_no_key() {
    let (set, inside) = (LockSet::new("keys"), Count::default());
    let counted = inside.clone();
    let section = move |_| {
        let inside = counted.enter(Duration::ZERO);
        async move { (pending::<()>().await, inside).0 }
    };
    let outputs = stream::iter(0..100).lock_by(&set, |n| n % 10).process(8, section).spawned();
    until(|| inside.get() == 8).await;
    drop(outputs);
    until(|| Handle::current().metrics().num_alive_tasks() == 0).await;
    assert_eq!((inside.get(), set.metrics().cancelled), (0, set.metrics().received));
    assert_idle(&set);
}

#[tokio::test]
async fn on_threads_close_waits_for_the_calls() {
    let (set, inside) = (LockSet::new("keys"), Count::default());
    let counted = inside.clone();
    let lock = stream::repeat(7).lock_by(&set, |n| *n).max_waiting(10);
    let outputs = lock.process_blocking(2, move |_| drop(counted.enter(millis(50))));
    until(|| inside.get() == 1).await;
    in_time(outputs.close()).await;
    assert_eq!(inside.get(), 0);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_consumer_before_its_key_runs_on_and_no_checkpoint_passes_it() {
    let (set, checkpoint, ran) = (LockSet::new("keys"), Checkpoint::new(), Count::default());
    let counted = ran.clone();
    let section = move |n: u64| {
        let counted = counted.clone();
        async move { (counted.add(), assert_ne!(n, 2), n).2 }
    };
    let lock = stream::iter(1..=3).lock_by(&set, |_| 7);
    let mut outputs = lock.process(8, section).checkpoint(&checkpoint, |n| *n).spawned();
    assert_eq!(outputs.next().await, Some(1));
    let panic = AssertUnwindSafe(outputs.next()).catch_unwind().await.unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("left != right"));
    sleep(millis(1000)).await;
    assert_eq!(ran.get(), 2);
    assert_eq!(outputs.collect::<Vec<_>>().await, [3]);
    assert_eq!(checkpoint.position(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn no_checkpoint_passes_a_failure_or_an_output_that_was_never_taken() {
    let (set, checkpoint) = (LockSet::new("keys"), Checkpoint::for_unique_positions());
    let mut outputs = stream::iter(1..=4_u64)
        .lock_by(&set, |n| *n)
        .try_process(8, async |n, _| if n == 3 { Err(()) } else { Ok(n) })
        .checkpoint(&checkpoint, |n| *n)
        .in_input_order(8)
        .spawned();
    assert_eq!(outputs.next().await.unwrap().unwrap(), 1);
    outputs.close().await;
    assert_eq!(checkpoint.position(), Some(1));
    assert_idle(&set);
}

#[test]
fn a_runtime_that_shuts_down_frees_the_keys_and_its_stream_says_so() {
    let (set, runtime) = (LockSet::new("keys"), tokio::runtime::Runtime::new().unwrap());
    let entered = runtime.enter();
    let mut outputs =
        stream::iter([7, 7]).lock_by(&set, |n| *n).process(8, |_| pending::<()>()).spawned();
    runtime.block_on(until(|| set.metrics().waiting == 1));
    drop(entered);
    drop(runtime);
    assert_idle(&set);
    let panic = futures::executor::block_on(AssertUnwindSafe(outputs.next()).catch_unwind());
    assert!(panic.unwrap_err().downcast_ref::<&str>().unwrap().contains("shut down"));
}
