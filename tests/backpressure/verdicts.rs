//! Each verdict, and each cause of a stall, on the smallest pipeline that has it.

use std::future::pending;

use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt, Locked, Place, Verdict};
use tokio::time::{sleep, timeout};

use crate::support::{assert_near, assert_says, every, ms, run_for, secs, stall};

#[tokio::test(start_paused = true)]
async fn a_record_gathered_before_the_unlock_is_stalled_downstream() {
    let set = LockSet::<u64>::new("set");
    let mut chunks = stream::iter([8, 7, 7]).lock_by(&set, |key| *key).chunks(100);
    run_for(secs(9), &mut chunks).await;
    assert_eq!(set.report().verdict, Verdict::Stable);
    run_for(secs(2), &mut chunks).await;
    assert_eq!(stall(&set.report()), (7, Place::Downstream, secs(11)));
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_stalled_detached() {
    let set = LockSet::<u64>::new("set");
    run_for(secs(15), &mut stream::iter([7, 7]).lock_by(&set, |key| *key).map(Locked::detach))
        .await;
    let _waiting = set.lock(7).enqueue();
    sleep(secs(12)).await;
    assert_eq!(stall(&set.report()), (7, Place::Detached, secs(12)));
}

#[tokio::test(start_paused = true)]
async fn a_section_that_hangs_is_stalled_running() {
    let set = LockSet::<u64>::new("set");
    let mut hung = stream::iter([7, 7]).lock_by(&set, |key| *key).process(8, |_| pending::<()>());
    run_for(secs(15), &mut hung).await;
    assert_eq!(stall(&set.report()), (7, Place::Running, secs(15)));
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_guard_stalls_from_its_first_waiter_until_it_is_dropped() {
    let set = LockSet::<u64>::new("set").with_stall_after(secs(2));
    let guard = set.lock(7).await;
    sleep(secs(100)).await;
    assert_eq!(set.report().verdict, Verdict::Stable);
    let _waiting = set.lock(7).enqueue();
    sleep(secs(3)).await;
    assert_eq!(stall(&set.report()), (7, Place::Guard, secs(3)));
    drop(guard);
    assert_eq!(set.report().verdict, Verdict::Stable);
}

#[tokio::test(start_paused = true)]
async fn a_grant_inside_a_pair_that_nobody_polls_is_stalled_unpolled() {
    let set = LockSet::<u64>::new("set");
    let mut lock = stream::iter([7, 7, 8]).lock_by(&set, |key| *key);
    drop((lock.next().await, lock.next().await));
    assert!(timeout(secs(15), set.lock(7).into_future()).await.is_err());
    let _consumer = set.lock(7).enqueue();
    sleep(secs(15)).await;
    assert_eq!(stall(&set.report()), (7, Place::Unpolled, secs(15)));
}

#[tokio::test(start_paused = true)]
async fn a_section_inside_a_process_that_nobody_polls_is_stalled_unpolled() {
    let set = LockSet::<u64>::new("set");
    let mut outputs = stream::iter([1, 7]).lock_by(&set, |key| *key).process(8, |n| sleep(secs(n)));
    outputs.next().await;
    let _consumer = set.lock(7).enqueue();
    sleep(secs(15)).await;
    assert_eq!(stall(&set.report()), (7, Place::Unpolled, secs(15)));
}

#[tokio::test(start_paused = true)]
async fn holds_that_never_end_stall_a_lock_at_max_held_though_nothing_waits() {
    let set = LockSet::<u64>::new("set");
    let mut requests = stream::iter(0..).lock_by(&set, |n| *n).max_held(3).map(Locked::detach);
    run_for(secs(15), &mut requests).await;
    assert_eq!(stall(&set.report()), (0, Place::Detached, secs(15)));
    assert!(set.report().to_string().contains("at `max_held`"));
}

#[tokio::test(start_paused = true)]
async fn a_lone_waiter_is_no_hot_key_when_max_held_stops_the_input() {
    let set = LockSet::<u64>::new("set");
    let keys = stream::iter([0, 0, 1, 2, 3]);
    let mut requests = keys.lock_by(&set, |key| *key).max_held(3).map(Locked::detach);
    run_for(secs(1), &mut requests).await;
    assert_eq!((set.metrics().waiting, set.report().verdict), (1, Verdict::Stable));
    run_for(secs(10), &mut requests).await;
    assert_says(&set.report(), "stalled", &["at `max_held`"]);
    assert_eq!(set.report().findings.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_key_that_fills_the_buffer_is_named() {
    let set = LockSet::<u64>::new("set");
    let _stuck = set.lock(7).await;
    let offered = stream::iter([7; 1_000]).chain(stream::iter([8]));
    let mut lock = offered.lock_by(&set, |key| *key).max_waiting(100);
    run_for(secs(1), &mut lock).await;
    assert_eq!(set.report().verdict, Verdict::HotKey { key: 7, share: 1.0 });
    run_for(secs(14), &mut lock).await;
    assert_eq!(stall(&set.report()), (7, Place::Guard, secs(15)));
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_is_named_though_its_cap_keeps_the_buffer_empty() {
    let set = LockSet::<u64>::new("set");
    let lock = every(ms(10)).lock_by(&set, |_| 7).max_waiting_per_key(10);
    let mut pipeline = lock.process(8, |_| sleep(ms(100)));
    run_for(secs(5), &mut pipeline).await;
    assert_eq!(set.report().verdict, Verdict::HotKey { key: 7, share: 1.0 });
}

#[tokio::test(start_paused = true)]
async fn steady_growth_is_flagged_long_before_a_large_buffer_fills() {
    let set = LockSet::<u64>::new("set").with_window(secs(1));
    let mut pipeline = every(ms(5)).lock_by(&set, |n| n % 10).process(16, |_| sleep(ms(100)));
    run_for(secs(7), &mut pipeline).await;
    let report = set.report();
    assert_eq!(report.verdict, Verdict::Overloaded);
    assert_near(report.time_until_full.unwrap().as_secs_f64(), 65_536.0 / 100.0 - 7.0, 0.02);
}

#[tokio::test(start_paused = true)]
async fn a_small_burst_after_a_trickle_is_not_steady_growth() {
    let set = LockSet::<u64>::new("set").with_window(secs(1)).with_stall_after(secs(60));
    let _held = set.lock(7).await;
    let source = every(ms(500)).take(12).chain(stream::iter(0..500));
    let mut lock = source.lock_by(&set, |_| 7);
    run_for(ms(6_200), &mut lock).await;
    assert_eq!((set.metrics().waiting, set.report().verdict), (512, Verdict::Stable));
}

#[tokio::test(start_paused = true)]
async fn unlocks_by_the_wrong_key_are_blamed_long_after_they_have_stuck_every_key() {
    let set = LockSet::<u64>::new("set");
    let requests = every(ms(100)).lock_by(&set, |n| n % 4).map(Locked::detach);
    let wrong_after_500 = |&(n, _): &(u64, u64)| if n < 500 { n % 4 } else { n };
    let mut pipeline = requests.unlock_by(&set, wrong_after_500);
    run_for(secs(49), &mut pipeline).await;
    assert_eq!(set.report().verdict, Verdict::Stable);
    for time in [secs(25), secs(100)] {
        run_for(time, &mut pipeline).await;
        assert_eq!(set.report().verdict, Verdict::UnmatchedUnlocks { count: 4, share: 1.0 });
    }
}

#[tokio::test(start_paused = true)]
async fn unlocks_that_all_miss_are_reported_before_anything_waits() {
    let set = LockSet::<u64>::new("set");
    let requests = stream::iter(0..3).lock_by(&set, |n| *n).map(Locked::detach);
    requests.unlock_by(&set, |(n, _)| n + 100).count().await;
    assert_eq!(set.report().verdict, Verdict::UnmatchedUnlocks { count: 3, share: 1.0 });
}

#[tokio::test(start_paused = true)]
async fn a_few_repeated_replies_raise_no_alarm() {
    let set = LockSet::<u64>::new("set");
    let requests = every(ms(10)).take(900).lock_by(&set, |n| *n).map(Locked::detach);
    let replies = requests.flat_map(|r| stream::repeat(r).take(if r.0 % 10 == 0 { 2 } else { 1 }));
    replies.unlock_by_token(&set, |reply| *reply).count().await;
    assert_eq!((set.metrics().unmatched, set.report().verdict), (90, Verdict::Stable));
}
