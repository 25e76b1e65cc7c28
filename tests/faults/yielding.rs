//! Work that never has to wait still lets the other tasks of its thread run.

use std::future::ready;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::join_all;
use futures::{FutureExt, StreamExt, stream};
use tokio::task::coop::{consume_budget, has_budget_remaining};

use crate::interfaces::{Options, Rig, real_runtime, without_hanging};
use crate::support::*;

in_interfaces!(all:
    a_timer_fires_beside_endless_work_on_one_key,
    a_timer_fires_beside_endless_work_on_distinct_keys,
    a_timer_fires_beside_endless_refusals,
    a_nested_executor_finishes_though_the_tasks_budget_is_spent
);
in_interfaces!(sections: a_timer_fires_beside_endless_retries_without_a_delay);

/// Repeats `step` on one thread until a 10 ms timer in another task has fired.
#[track_caller]
fn assert_lets_a_timer_fire(mut step: impl AsyncFnMut()) {
    let has_fired = real_runtime().block_on(async {
        let (timer, start) = (tokio::spawn(tokio::time::sleep(ms(10))), Instant::now());
        while !timer.is_finished() && start.elapsed() < secs(2) {
            step().await;
        }
        timer.is_finished()
    });
    assert!(has_fired, "the timer's task never had a turn");
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn spend_the_budget() {
    while has_budget_remaining() {
        consume_budget().now_or_never();
    }
}

fn a_timer_fires_beside_endless_work_on_one_key(rig: Rig) {
    let mut outputs = rig.plain(stream::repeat(7), || ());
    assert_lets_a_timer_fire(async || outputs.next().await.unwrap());
}

fn a_timer_fires_beside_endless_work_on_distinct_keys(rig: Rig) {
    let mut outputs = rig.plain(stream::iter(0..), || ());
    assert_lets_a_timer_fire(async || outputs.next().await.unwrap());
}

fn a_timer_fires_beside_endless_refusals(rig: Rig) {
    let _stuck = rig.hold(7, &Options::default());
    let options = Options { max_wait: Some(Duration::ZERO), ..<_>::default() };
    let mut refusals = rig.tokens(stream::repeat(7), &options);
    assert_lets_a_timer_fire(async || assert!(refusals.next().await.unwrap().is_err()));
}

fn a_timer_fires_beside_endless_retries_without_a_delay(rig: Rig) {
    let fail = |_| ready(Err::<(), _>(()));
    let mut retries = rig.sections(stream::iter([7]), &Options::default(), fail);
    without_hanging(move || {
        let outcome = real_runtime().block_on(async {
            let timer = tokio::spawn(tokio::time::sleep(ms(10)));
            tokio::select! {
                outcome = retries.next() => outcome,
                _ = timer => None,
            }
        });
        assert_eq!(outcome, None);
    });
}

#[test]
fn a_timer_fires_beside_a_loop_of_guards_with_options() {
    let set = set();
    assert_lets_a_timer_fire(async || drop(set.lock_all(['A', 'B']).await));
    assert_lets_a_timer_fire(async || drop(set.lock('A').shared().await));
    assert_lets_a_timer_fire(async || drop(set.lock('A').lease(secs(60)).await));
    assert_lets_a_timer_fire(async || set.lock('A').run(ready(())).await.unwrap());
}

#[test]
fn a_timer_fires_beside_a_loop_of_enqueued_guards() {
    let set = set();
    assert_lets_a_timer_fire(async || drop(set.lock('A').enqueue().await));
}

#[tokio::test]
async fn a_guard_that_yields_for_the_budget_has_taken_its_place_in_the_queue() {
    let set = set();
    spend_the_budget();
    let mut first = set.lock('A');
    assert!((&mut first).now_or_never().is_none(), "it did not yield");
    let second = set.lock('A').enqueue();
    let first = first.await.token();
    assert!(first < second.await.token());
}

#[tokio::test]
async fn guards_are_granted_in_the_order_of_their_first_polls_as_the_budget_runs_out() {
    let set = set();
    // So few futures are polled in their order, and the budget runs out at each of them in turn.
    for spent in 0..128 {
        tokio::task::yield_now().await;
        (0..spent).for_each(|_| _ = consume_budget().now_or_never());
        let tokens = join_all((0..20).map(|_| set.lock('A').map(|guard| guard.token()))).await;
        assert!(tokens.is_sorted(), "after {spent} units: {tokens:?}");
    }
}

/// The task does not get a new budget until the nested executor has returned.
fn a_nested_executor_finishes_though_the_tasks_budget_is_spent(rig: Rig) {
    in_a_task_without_budget(move || {
        block_on(rig.plain(stream::iter(0..5_000).map(|n| n % 10), || ()).count());
        assert_eq!(rig.metrics().released, 5_000);
    });
}

#[test]
fn blocking_inside_a_task_finishes_though_its_budget_is_spent() {
    in_a_task_without_budget(|| {
        let set = set();
        assert!((0..1_000).all(|_| set.lock('A').blocking().unlock()));
        let brief = set.lock('A').lease(ms(10)).blocking();
        assert!(set.lock('A').blocking().token() > brief.token());
    });
}

fn in_a_task_without_budget(test: impl FnOnce() + Send + 'static) {
    without_hanging(|| {
        let runtime = real_runtime();
        let task = runtime.spawn(async {
            spend_the_budget();
            test();
        });
        runtime.block_on(task).unwrap();
    });
}
