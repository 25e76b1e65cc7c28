//! Outages in which no record waits for a key, and the advice for those that look alike.

use std::future::pending;

use futures::{StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{Checkpoint, LockSet, LockStreamExt};
use tokio::time::sleep;

use crate::support::{arriving, assert_says, ms, run_for, secs};

fn endless_retries() -> ConstantBuilder {
    ConstantBuilder::new().with_delay(secs(1)).without_max_times()
}

/// Finishes at once, but for record 5.
async fn one_hangs(number: u64) {
    if number == 5 {
        pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn busy_workers_with_more_input_are_saturated() {
    let set = LockSet::<u64>::new("set");
    let mut pipeline = arriving(ms(10)).lock_by(&set, |n| *n).process(4, |_| sleep(ms(100)));
    run_for(secs(35), &mut pipeline).await;
    assert_says(&set.report(), "saturated", &["all 4 workers are busy", "allow more at once"]);
}

#[tokio::test(start_paused = true)]
async fn sections_that_all_hang_are_stalled() {
    let set = LockSet::<u64>::new("set");
    let mut pipeline = arriving(ms(1)).lock_by(&set, |n| *n).process(64, |_| pending::<()>());
    run_for(secs(11), &mut pipeline).await;
    assert_says(&set.report(), "stalled", &["running section", "64 keys", "100% of the work"]);
    run_for(secs(600), &mut pipeline).await;
    assert!(!set.report().to_string().contains("allow more at once"), "{}", set.report());
}

#[tokio::test(start_paused = true)]
async fn sections_that_hang_on_records_without_keys_are_stalled() {
    let set = LockSet::<u64>::new("set");
    let mut pipeline = arriving(ms(1)).lock_all_by(&set, |_| None).process(8, |_| pending::<()>());
    run_for(secs(11), &mut pipeline).await;
    assert_says(&set.report(), "stalled", &["records without keys", "8 records"]);
}

#[tokio::test(start_paused = true)]
async fn attempts_that_all_fail_are_failing_with_or_without_retries() {
    let (retried, dropped) = (LockSet::<u64>::new("retried"), LockSet::<u64>::new("dropped"));
    let failing = |set| {
        arriving(ms(100)).lock_by(set, |n| *n).try_process(8, |_, _| async { Err::<(), _>("503") })
    };
    let mut both =
        stream::select(failing(&retried).retry(endless_retries(), |_| true), failing(&dropped));
    run_for(ms(5_050), &mut both).await;
    assert_says(&retried.report(), "failing", &["100% of attempts", "50 backing off"]);
    assert_says(&dropped.report(), "failing", &["100% of attempts", "50 errors"]);
}

#[tokio::test(start_paused = true)]
async fn leases_that_all_end_are_failing_in_process_and_in_the_pair() {
    let (process, pair) = (LockSet::<u64>::new("process"), LockSet::<u64>::new("pair"));
    let lock = |set| arriving(ms(100)).lock_by(set, |n| *n).lease(secs(1));
    let mut both = stream::select(
        lock(&process).process(64, |_| sleep(secs(2))).map(drop),
        lock(&pair).map(|locked| _ = locked.unwrap().detach()),
    );
    run_for(ms(6_050), &mut both).await;
    for set in [&process, &pair] {
        assert_says(&set.report(), "failing", &["100% of attempts", "50 leases ended", "`lease`"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_error_behind_a_stuck_record_blocks_the_input() {
    let set = LockSet::<u64>::new("set");
    let input = arriving(ms(10)).map(|n| if n == 50 { Err("torn line") } else { Ok(n) });
    let mut pipeline = input.lock_ok_by(&set, |n| *n).process(8, one_hangs);
    run_for(secs(15), &mut pipeline).await;
    assert_says(&set.report(), "input_blocked", &["an error of the input", "stalled: 5 "]);
}

#[tokio::test(start_paused = true)]
async fn a_full_window_behind_a_stuck_record_blocks_the_input() {
    let set = LockSet::<u64>::new("set");
    let process = stream::iter(0..).lock_by(&set, |n| *n).process(8, one_hangs);
    let mut pipeline = process.in_input_order(1_024);
    run_for(secs(15), &mut pipeline).await;
    assert_says(&set.report(), "input_blocked", &["`in_input_order`", "stalled: 5 "]);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_dropped_freezes_the_checkpoint() {
    let (set, checkpoint) = (LockSet::<u64>::new("set"), Checkpoint::new());
    let mut pipeline = arriving(ms(10))
        .lock_by(&set, |n| *n)
        .try_process(8, |n, _| async move { if n == 5 { Err("bad") } else { Ok(()) } })
        .checkpoint(&checkpoint, |n| 100 + n);
    run_for(secs(1), &mut pipeline).await;
    assert_says(&set.report(), "checkpoint_stuck", &["position 105", "dropped", "settle"]);
}

#[tokio::test(start_paused = true)]
async fn four_hot_keys_beside_idle_workers_are_each_named() {
    let set = LockSet::<u64>::new("set");
    let lock = arriving(ms(10)).lock_by(&set, |n| n % 4).max_waiting(2_000);
    let mut pipeline = lock.process(64, |_| sleep(ms(100)));
    run_for(secs(20), &mut pipeline).await;
    let report = set.report();
    assert_says(&report, "hot_key", &["hot key: 0 ", "hot key: 1 ", "hot key: 2 ", "hot key: 3 "]);
    assert!(!report.to_string().contains("allow more at once"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn one_dead_customer_among_two_thousand_is_not_an_outage_of_the_set() {
    let set = LockSet::<u64>::new("set");
    let mut pipeline = arriving(ms(2))
        .lock_by(&set, |n| n % 2_000)
        .try_process(64, |n, _| async move { if n % 2_000 == 7 { Err("down") } else { Ok(()) } })
        .retry(endless_retries(), |_| true);
    run_for(secs(60), &mut pipeline).await;
    let report = set.report();
    assert_says(&report, "stalled", &["1 key", "under 1% of the work", "`AfterFailure::HoldBack`"]);
    assert!(!report.to_string().contains("limit its retries"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_small_stall_does_not_hide_a_hot_key() {
    let set = LockSet::<u64>::new("set");
    let burst = stream::once(sleep(secs(11))).flat_map(|()| stream::repeat(7));
    let input = stream::iter([5, 5]).chain(burst).lock_by(&set, |key| *key);
    let mut pipeline = input.process(8, |key| async move {
        one_hangs(key).await;
        sleep(ms(100)).await;
    });
    run_for(secs(15), &mut pipeline).await;
    assert_says(&set.report(), "hot_key", &["hot key: 7 ", "stalled: 5 has 1 waiting"]);
}
