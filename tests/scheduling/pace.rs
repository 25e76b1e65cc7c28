//! A limit on how often each key's sections start.

use futures::{StreamExt, stream};
use lockset::{AfterFailure, LockSet, LockStreamExt, Quota, Reason, Retry};
use tokio::time::{Instant, sleep};

use crate::rig::*;
use crate::support::Outcome::*;
use crate::support::*;

in_interfaces!([singles, pairs]:
    the_starts_of_each_key_are_evenly_spaced,
    a_key_that_has_rested_starts_a_burst_and_no_more,
    a_start_that_is_late_does_not_bring_the_next_one_closer,
    a_drain_waits_for_the_pace_until_its_deadline
);
in_interfaces!([sections, pairs]:
    a_record_that_waits_for_its_pace_has_its_key_but_no_worker_or_lease,
    an_idle_key_leaves_no_entry,
    dropping_the_stream_frees_a_key_that_waits_for_its_pace,
    a_force_hands_back_a_record_that_waits_for_its_pace,
    each_lock_has_its_own_pace
);
in_interfaces!([sections]:
    retries_are_paced,
    a_back_off_longer_than_the_pace_is_kept,
    an_attempt_that_a_handler_asks_for_is_paced,
    waiting_for_the_pace_uses_no_attempt
);
in_interfaces!([typed, pair, store_pair]:
    each_record_can_give_its_quota,
    a_record_without_a_quota_has_the_fixed_one
);
in_interfaces!([chunks]: a_chunk_is_one_start);

/// One start a second.
fn paced(count: usize) -> Plan {
    Plan { quota: Some(Quota::per_second(1)), ..workers(count) }
}

fn times(rig: &Rig, key: u64) -> Vec<u64> {
    rig.starts().into_iter().filter(|start| start.1.key == key).map(|start| start.0).collect()
}

async fn the_starts_of_each_key_are_evenly_spaced(rig: Rig) {
    let input = stream::iter((0..200).map(|n| record(n % 50, n / 50)));
    assert_eq!(done(rig.run(input, paced(64), takes(10))).count().await, 200);
    (0..50).for_each(|key| assert_eq!(times(&rig, key), [0, 1000, 2000, 3000], "key {key}"));
    assert_eq!(rig.now(), 3010, "the stream waited for a quota that nothing needed");
    rig.assert_idle().await;
}

async fn a_key_that_has_rested_starts_a_burst_and_no_more(rig: Rig) {
    let input = timed((0..10).map(|n| (n / 5 * 60_000, record(A, n))));
    let plan = Plan { quota: Some(Quota::per_second(1).with_burst(3)), ..workers(8) };
    rig.run(input, plan, takes(10)).count().await;
    assert_eq!(times(&rig, A), [0, 10, 20, 1000, 2000, 60_000, 60_010, 60_020, 61_000, 62_000]);
}

async fn a_start_that_is_late_does_not_bring_the_next_one_closer(rig: Rig) {
    let section = script(|record, _| (if record == B1 { 1400 } else { 10 }, Ok(())));
    rig.run(timed([(0, A1), (1, A2), (2, A3), (500, B1)]), paced(1), section).count().await;
    assert_eq!(rig.starts(), [(0, A1), (500, B1), (1900, A2), (2900, A3)]);
}

async fn a_drain_waits_for_the_pace_until_its_deadline(rig: Rig) {
    let plan = Plan { drain: Some((500, 1000)), ..paced(8) };
    let outcomes = rig.outcomes(rig.run(spaced([A1, A2, A3, A4]), plan, takes(10))).await;
    assert_eq!(outcomes[..2], [(10, Done(A1)), (1010, Done(A2))]);
    assert_eq!(outcomes[2..], [A3, A4].map(|record| (1500, Back(record, Reason::Drained, 0))));
    rig.assert_idle().await;
}

async fn a_record_that_waits_for_its_pace_has_its_key_but_no_worker_or_lease(rig: Rig) {
    let input = timed([(0, A1), (20, A2), (500, B1)]);
    let mut outputs = rig.run(input, Plan { lease: Some(50), ..paced(1) }, takes(40));
    next(&mut outputs).await.unwrap();
    quiet_for(&mut outputs, 200).await;
    assert_eq!((rig.metrics().held, rig.metrics().waiting), (1, 0));
    assert_eq!(rig.outcomes(outputs).await, [(540, Done(B1)), (1040, Done(A2))]);
    assert_eq!(rig.metrics().expired, 0);
}

async fn an_idle_key_leaves_no_entry(rig: Rig) {
    let input = stream::iter(firsts(0..3000)).chain(stream::pending());
    let mut outputs = done(rig.run(input, paced(64), takes(1))).boxed();
    outputs.by_ref().take(3000).count().await;
    quiet_for(&mut outputs, 1200).await;
    rig.assert_idle().await;
}

/// At 110 ms, `A1` has finished and `A2` waits for its pace.
async fn with_a2_waiting(rig: &Rig, input: impl Source) -> Items {
    let mut outputs = rig.run(timed([(0, A1), (20, A2)]).chain(input), paced(8), takes(10));
    next(&mut outputs).await.unwrap();
    quiet_for(&mut outputs, 100).await;
    outputs
}

async fn dropping_the_stream_frees_a_key_that_waits_for_its_pace(rig: Rig) {
    drop(with_a2_waiting(&rig, stream::iter([A3])).await);
    rig.assert_idle().await;
    sleep(ms(HOUR)).await;
    assert_eq!((rig.starts(), rig.metrics().cancelled), (vec![(0, A1)], 2));
}

async fn a_force_hands_back_a_record_that_waits_for_its_pace(rig: Rig) {
    let outputs = with_a2_waiting(&rig, timed([(200, A3)])).await;
    rig.force(A);
    let outcomes = rig.outcomes(outputs).await;
    assert_eq!(outcomes[0], (110, Back(A2, Reason::Forced, 0)));
    // The turn that was counted for the forced record may go unused.
    assert!(matches!(outcomes[1..], [(1010 | 2010, Done(A3))]), "{outcomes:?}");
    rig.assert_idle().await;
}

async fn each_lock_has_its_own_pace(rig: Rig) {
    let first = rig.run(timed([(0, A1), (500, A3)]), paced(8), takes(10));
    let second = rig.run(timed([(100, A2)]), paced(8), takes(10));
    stream::select(first, second).count().await;
    assert_eq!(rig.starts(), [(0, A1), (100, A2), (1000, A3)]);
}

fn a1_fails_twice(retry: Retry) -> impl Work {
    script(move |it, attempt| (10, if it == A1 && attempt <= 2 { Err(retry) } else { Ok(()) }))
}

async fn retries_are_paced(rig: Rig) {
    rig.run(spaced([A1, A2]), paced(8), a1_fails_twice(Retry::Yes)).count().await;
    assert_eq!(rig.starts(), [(0, A1), (1000, A1), (2000, A1), (3000, A2)]);
}

async fn a_back_off_longer_than_the_pace_is_kept(rig: Rig) {
    rig.run(spaced([A1, A2]), paced(8), a1_fails_twice(Retry::After(ms(5000)))).count().await;
    assert_eq!(rig.starts(), [(0, A1), (5010, A1), (10_020, A1), (11_020, A2)]);
}

async fn an_attempt_that_a_handler_asks_for_is_paced(rig: Rig) {
    let handler = Some(callback(|_| async { AfterFailure::TryAgain }));
    rig.run(spaced([A1, A2]), Plan { handler, ..paced(8) }, a1_fails_twice(Retry::No))
        .count()
        .await;
    assert_eq!(rig.starts(), [(0, A1), (1000, A1), (2000, A1), (3000, A2)]);
}

async fn waiting_for_the_pace_uses_no_attempt(rig: Rig) {
    let section = script(|it, _| (10, if it == A2 { Err(Retry::Yes) } else { Ok(()) }));
    let outputs = rig.run(spaced([A1, A2]), Plan { retries: 1, ..paced(8) }, section);
    assert_eq!(rig.outcomes(outputs).await, [(10, Done(A1)), (2010, Failed(A2, 2))]);
}

/// Key A starts ten times a second, B twice, and C has no quota of its own.
async fn with_own_quotas(rig: &Rig, plan: Plan) -> [Vec<u64>; 3] {
    let quota =
        |record: Record| [Some(10), Some(2), None][record.key as usize].map(Quota::per_second);
    let input = stream::iter((0..9).map(|n| record(n % 3, n / 3)));
    rig.run(input, Plan { quota_by: Some(quota), ..plan }, takes(10)).count().await;
    [0, 1, 2].map(|key| times(rig, key))
}

async fn each_record_can_give_its_quota(rig: Rig) {
    let expected = [[0, 100, 200], [0, 500, 1000], [0, 10, 20]];
    assert_eq!(with_own_quotas(&rig, workers(8)).await, expected);
}

async fn a_record_without_a_quota_has_the_fixed_one(rig: Rig) {
    let expected = [[0, 100, 200], [0, 500, 1000], [0, 1000, 2000]];
    assert_eq!(with_own_quotas(&rig, paced(8)).await, expected);
}

async fn a_chunk_is_one_start(rig: Rig) {
    let input = timed((0..9).map(|n| (n * 50, record(A, n))));
    rig.run(input, paced(8), takes(10)).count().await;
    assert_eq!(times(&rig, A), [&[0][..], &[1000; 4], &[2000; 4]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_record_with_several_keys_waits_for_the_slowest_and_counts_for_each() {
    let (set, began) = (LockSet::new("test"), Instant::now());
    let starts = stream::iter(["a", "ab", "b", "c"])
        .lock_all_by(&set, |name| name.chars())
        .rate_per_key(Quota::per_second(1))
        .process(8, |name| async move { (began.elapsed().as_millis(), name) });
    let starts: Vec<_> = soon(starts.collect()).await;
    assert_eq!(starts, [(0, "a"), (0, "c"), (1000, "ab"), (2000, "b")]);
}

#[tokio::test(start_paused = true)]
async fn readers_of_one_key_are_paced() {
    let (set, began) = (LockSet::new("test"), Instant::now());
    let starts = stream::iter([A; 3])
        .lock_by(&set, |key| *key)
        .shared_if(|_, _| true)
        .rate_per_key(Quota::per_minute(60))
        .process(8, |_| async move { began.elapsed().as_millis() });
    assert_eq!(soon(starts.collect::<Vec<_>>()).await, [0, 1000, 2000]);
}

#[tokio::test(start_paused = true)]
async fn in_the_pair_a_lease_runs_from_the_end_of_the_wait() {
    let (set, began) = (LockSet::new("test"), Instant::now());
    let lock = stream::iter([A1, A2]).lock_by(&set, |record| record.key);
    let mut lock = lock.rate_per_key(Quota::per_second(1)).lease(ms(300));
    drop(next(&mut lock).await);
    let second = next(&mut lock).await.unwrap();
    assert_eq!(began.elapsed(), ms(1000));
    soon(second.guard().lost()).await;
    assert_eq!(began.elapsed(), ms(1300));
}

#[tokio::test(start_paused = true)]
async fn readers_whose_turns_passed_while_the_workers_were_busy_still_start_apart() {
    let (set, began) = (LockSet::new("test"), Instant::now());
    let starts = timed([(0, A1), (0, A2), (0, A3), (100, B1), (100, C1)])
        .lock_by(&set, |record| record.key)
        .shared_if(|_, _| true)
        .rate_per_key(Quota::per_second(1))
        .process(2, |record| async move {
            let start = began.elapsed().as_millis();
            sleep(ms(if record.key == A { 10 } else { 2900 })).await;
            (record.key == A).then_some(start)
        });
    let starts: Vec<_> = soon(starts.filter_map(std::future::ready).collect()).await;
    assert_eq!(starts, [0, 3000, 4000]);
}
