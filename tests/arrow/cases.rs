//! Faults that other systems have shipped, on batches. Those about the identity of keys are in
//! `keys`, those about time in `failures`, and the counters are recounted in `promises`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Wake, Waker};

use arrow_array::RecordBatch;
use futures::channel::mpsc;
use futures::{StreamExt, TryStreamExt, stream};
use lockset::arrow::{BatchLockSet, BatchStreamExt};
use lockset::{Error, Reason, Verdict};

use crate::support::*;

async fn at_once(batch: RecordBatch) -> Vec<i64> {
    ids(&batch)
}

#[tokio::test(start_paused = true)]
async fn sections_that_finish_while_nobody_polls_all_come_out() {
    let mut outputs = lock(&int_set(), &[&[A], &[B], &[C], &[A]]).process(3, |batch| {
        tokio::spawn(async move {
            tokio::time::sleep(seconds(1 + ids(&batch)[0] as u64)).await;
            ids(&batch)
        })
    });
    let mut seen = outputs.next().await.unwrap().unwrap().unwrap();
    tokio::time::sleep(seconds(60)).await;
    seen.extend(finish(outputs).into_iter().flat_map(|output| output.unwrap().unwrap()));
    seen.sort();
    assert_eq!(seen, [0, 1, 2, 3]);
}

#[test]
fn a_long_queue_of_instant_sections_runs_in_order() {
    let set = int_set();
    let holder = granted(&mut lock(&set, &[&[A]]));
    let mut outputs = lock(&set, &[&vec![A; 100_000]]).process(8, at_once);
    assert_waits(&mut outputs);
    drop(holder);
    assert!(finish(outputs).into_iter().flat_map(Result::unwrap).eq(0..100_000));
}

#[test]
fn a_row_that_arrives_with_the_unlock_does_not_jump_the_queue() {
    let (offer, input) = mpsc::unbounded::<Item>();
    let mut lock = input.lock_batches(bind(&int_set()));
    offer.unbounded_send(Ok(rows(0, &[A, A]))).unwrap();
    drop(granted(&mut lock));
    offer.unbounded_send(Ok(rows(2, &[A]))).unwrap();
    assert_eq!(ids(&granted(&mut lock)), [1]);
    assert_eq!(ids(&granted(&mut lock)), [2]);
}

#[test]
fn a_grant_that_is_dropped_unpolled_passes_the_key_on() {
    let set = int_set();
    let holder = granted(&mut lock(&set, &[&[A, B]]));
    let (mut second, mut third) = (lock(&set, &[&[A, B]]), lock(&set, &[&[A]]));
    assert_waits(&mut second);
    assert_waits(&mut third);
    drop(holder);
    drop(second);
    assert_eq!((set.metrics().keys, set.metrics().cancelled), (1, 2));
    assert_eq!(remaining_ids(third), [[0]]);
    assert_idle(&set);
}

#[test]
fn a_million_keys_with_cancelled_waiters_leave_nothing() {
    let set = int_set();
    for first in (0..1_000_000).step_by(1000) {
        let keys: Vec<_> = (first..first + 1000).chain(first..first + 10).collect();
        let mut lock = lock(&set, &[&keys]);
        drop(granted(&mut lock));
    }
    assert_eq!((set.metrics().released, set.metrics().cancelled), (1_000_000, 10_000));
    assert_idle(&set);
}

#[test]
fn a_waker_may_use_the_set_when_it_is_woken_or_dropped() {
    struct Nosy(BatchLockSet, Arc<AtomicU64>);
    impl Wake for Nosy {
        fn wake(self: Arc<Self>) {
            assert_eq!(self.0.metrics().released, 1);
        }
    }
    impl Drop for Nosy {
        fn drop(&mut self) {
            self.1.store(self.0.metrics().received, Ordering::Relaxed);
        }
    }
    let (set, seen) = (int_set(), Arc::new(AtomicU64::new(0)));
    let mut lock = lock(&set, &[&[A, A]]);
    let holder = granted(&mut lock);
    let waker = Waker::from(Arc::new(Nosy(set.clone(), seen.clone())));
    assert!(lock.poll_next_unpin(&mut Context::from_waker(&waker)).is_pending());
    drop((waker, holder, lock));
    assert_eq!(seen.load(Ordering::Relaxed), 2);
}

#[test]
fn a_limit_of_zero_panics_at_the_call() {
    let check = |name: &str, set_to_zero: fn(TestLock)| {
        let panic = catch_unwind(|| set_to_zero(lock(&int_set(), &[&[A]]))).unwrap_err();
        assert_eq!(*panic.downcast::<String>().unwrap(), format!("`{name}` must be at least 1"));
    };
    check("max_waiting", |lock| drop(lock.max_waiting(0)));
    check("max_held", |lock| drop(lock.max_held(0)));
    check("max_waiting_per_key", |lock| drop(lock.max_waiting_per_key(0)));
    check("max_buffered_bytes", |lock| drop(lock.max_buffered_bytes(0)));
    check("in_chunks", |lock| drop(lock.in_chunks(0)));
    check("concurrency", |lock| drop(lock.process(0, at_once)));
    check("in_input_order", |lock| drop(lock.process(1, at_once).in_input_order(0)));
}

#[test]
fn a_transfer_to_the_same_account_runs() {
    let set = int_set();
    let both = bind(&set).and(bind(&set)).unwrap();
    assert_eq!(remaining_ids(source([rows(0, &[A, A])]).lock_batches(both)), [[0], [1]]);
    assert_idle(&set);
}

fn flooded(set: &BatchLockSet) -> TestLock {
    let mut batches = vec![&[A][..]];
    batches.extend([&[A; 10][..]; 100]);
    batches.push(&[B]);
    lock(set, &batches).max_waiting(100)
}

#[test]
fn with_refusals_a_stuck_key_does_not_stop_the_others() {
    let set = int_set();
    let mut lock = flooded(&set).max_waiting_per_key(10);
    let _stuck = granted(&mut lock);
    for first in (11..1001).step_by(10) {
        assert_eq!(refusal(next(&mut lock)), (Reason::KeyFull, (first..first + 10).collect()));
    }
    assert_eq!(ids(&granted(&mut lock)), [1001]);
}

#[test]
fn without_refusals_the_report_names_the_stuck_key() {
    let set = int_set();
    let mut lock = flooded(&set);
    let _stuck = granted(&mut lock);
    assert_waits(&mut lock);
    let report = set.report();
    assert_eq!(report.verdict, Verdict::HotKey { key: key(&set, A), share: 1.0 });
    assert_eq!(report.deepest[0].waiting, 100);
    assert!(report.metrics.buffered_bytes >= 100 * 16);
    assert!(report.to_string().contains("key=1"), "{report}");
}

#[test]
fn an_input_error_comes_after_a_waiting_row_and_reading_goes_on() {
    let input = || stream::iter([Ok(rows(0, &[A, A])), Err("torn"), Ok(rows(2, &[B]))]);
    let mut lock = input().lock_batches(bind(&int_set()));
    let first = granted(&mut lock);
    assert_waits(&mut lock);
    drop(first);
    assert_eq!(ids(&granted(&mut lock)), [1]);
    assert!(matches!(next(&mut lock), Err(Error::Input("torn"))));
    assert_eq!(ids(&granted(&mut lock)), [2]);

    let outputs = finish(input().lock_batches(bind(&int_set())).process(4, at_once));
    let outputs: Vec<_> = outputs.into_iter().map(Result::ok).collect();
    assert_eq!(outputs, [Some(vec![0]), Some(vec![1]), None, Some(vec![2])]);
}

#[test]
fn a_section_that_panics_frees_its_batchs_keys() {
    let set = int_set();
    let mut outputs = lock(&set, &[&[A, B, A]]).process(4, |batch| async move {
        assert_eq!(batch.num_rows(), 1);
        ids(&batch)
    });
    assert!(catch_unwind(AssertUnwindSafe(|| poll(&mut outputs))).is_err());
    assert_eq!(granted(&mut outputs), [2]);
    assert_idle(&set);
}

#[test]
fn an_endless_input_starves_neither_released_rows_nor_other_tasks() {
    let fresh = (10..).map(|id| rows(id, &[id]));
    let input = stream::iter(std::iter::once(rows(0, &[A, A])).chain(fresh).map(Item::Ok));
    let mut lock = input.lock_batches(bind(&int_set())).map_ok(|batch| ids(&batch));
    assert_eq!([granted(&mut lock), granted(&mut lock)], [[0], [1]]);

    let mut empty = stream::repeat(Item::Ok(rows(0, &[]))).lock_batches(bind(&int_set()));
    assert!(empty.poll_next_unpin(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[test]
fn a_chunk_does_not_pass_a_row_of_another_lock() {
    let set = int_set();
    let holder = granted(&mut lock(&set, &[&[A]]));
    let (offer, input) = mpsc::unbounded::<Item>();
    let (mut chunks, mut other) =
        (input.lock_batches(bind(&set)).in_chunks(9), lock(&set, &[&[A]]));
    offer.unbounded_send(Ok(rows(0, &[A, A]))).unwrap();
    assert_waits(&mut chunks);
    assert_waits(&mut other);
    offer.unbounded_send(Ok(rows(2, &[A]))).unwrap();
    assert_waits(&mut chunks);
    drop(holder);
    assert_eq!(ids(&granted(&mut chunks)), [0, 1]);
    assert_waits(&mut chunks);
    assert_eq!(remaining_ids(other), [[0]]);
    assert_eq!(ids(&granted(&mut chunks)), [2]);
}

#[test]
fn locks_on_different_threads_lose_no_update() {
    let (set, balance) = (int_set(), AtomicU64::new(0));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let lock = lock(&set, &[&[A; 50][..]; 10]).max_waiting(20);
            let post = async |_| {
                let read = balance.load(Ordering::Relaxed);
                std::thread::yield_now();
                balance.store(read + 1, Ordering::Relaxed);
            };
            scope.spawn(move || futures::executor::block_on(lock.process(4, post).count()));
        }
    });
    assert_eq!(balance.into_inner(), 1500);
    assert_idle(&set);
}
