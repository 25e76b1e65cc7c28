//! The evidence in each finding, the causes of a blocked input, and the lag.

use std::future::pending;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use lockset::{Blockage, Checkpoint, CheckpointBlockage, LockSet, LockStreamExt, Verdict};
use tokio::time::{Instant, sleep};

use crate::support::{
    arriving, assert_near, assert_says, blockage, kinds, ms, run_for, secs, watch, with_lag,
};

#[tokio::test(start_paused = true)]
async fn a_lag_that_grows_is_measured_and_shows_saturation_within_two_windows() {
    let set = LockSet::<u64>::new("set");
    let (input, lag) = with_lag(arriving(ms(10)), |time| time.as_millis() as u64 / 10);
    let mut pipeline = input.lock_by(&set, |n| *n).lag(lag).process(4, |_| sleep(ms(100)));
    let report = watch(15, &set, &mut pipeline).await;
    let lag = report.lag.unwrap();
    assert_near(lag.records as f64, 900.0, 0.02);
    assert_near(lag.growth_rate, 60.0, 0.02);
    assert_eq!((lag.is_growing, lag.time_to_catch_up), (true, None));
    assert!(matches!(report.verdict, Verdict::Saturated { workers: Some(4), .. }), "{report}");
    assert!(!report.findings[0].is_routine);
    assert_says(&report, "saturated", &["behind the source, and 60.0 more each second"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_over_a_file_is_routine_and_says_when_it_will_end() {
    let set = LockSet::<u64>::new("set");
    let (input, lag) = with_lag(stream::iter(0..4_000), |_| 4_000);
    let mut pipeline = input.lock_by(&set, |n| *n).lag(lag).process(4, |_| sleep(ms(100)));
    let report = watch(40, &set, &mut pipeline).await;
    assert_near(report.lag.unwrap().time_to_catch_up.unwrap().as_secs_f64(), 60.0, 0.02);
    assert_eq!((kinds(&report), report.findings[0].is_routine), (vec!["saturated"], true));
    pipeline.by_ref().count().await;
    let report = set.report();
    assert_eq!(report.lag.unwrap().time_to_catch_up, Some(Duration::ZERO));
    assert_eq!(report.verdict, Verdict::Stable);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_delivers_too_slowly_is_not_blamed_on_the_workers() {
    let set = LockSet::<u64>::new("set");
    let (input, lag) = with_lag(arriving(ms(100)), |time| time.as_millis() as u64 / 10);
    let mut pipeline = input.lock_by(&set, |n| *n).lag(lag).process(64, |_| sleep(ms(10)));
    assert_eq!(blockage(&watch(35, &set, &mut pipeline).await).0, Blockage::Source);
}

#[tokio::test(start_paused = true)]
async fn saturation_ends_when_the_lock_catches_up() {
    let set = LockSet::<u64>::new("set");
    let input = stream::iter(0..1_400).chain(stream::pending());
    let mut pipeline = input.lock_by(&set, |n| *n).process(4, |_| sleep(ms(100)));
    assert_eq!(kinds(&watch(30, &set, &mut pipeline).await), ["saturated"]);
    assert_eq!(watch(6, &set, &mut pipeline).await.verdict, Verdict::Stable);
}

#[tokio::test(start_paused = true)]
async fn tenants_that_wait_for_workers_are_saturated_though_the_input_is_read_at_once() {
    let set = LockSet::<u64>::new("set");
    let lock = arriving(ms(10)).lock_by(&set, |n| *n).fair_by(|n| n % 3);
    let mut pipeline = lock.process(4, |_| sleep(ms(100)));
    assert_eq!(kinds(&watch(65, &set, &mut pipeline).await), ["saturated"]);
}

#[tokio::test(start_paused = true)]
async fn workers_that_mostly_hang_are_a_stall_and_not_a_call_for_more() {
    let set = LockSet::<u64>::new("set");
    let mut pipeline = arriving(ms(10))
        .lock_by(&set, |n| *n)
        .process(8, |n| async move { if n < 6 { pending().await } else { sleep(ms(100)).await } });
    let report = watch(65, &set, &mut pipeline).await;
    assert_eq!((kinds(&report), report.findings[0].affected), (vec!["stalled"], 0.75));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_stops_polling_blocks_the_input_from_when_that_has_more() {
    let set = LockSet::<u64>::new("set");
    let (sender, input) = futures::channel::mpsc::unbounded();
    let mut pipeline = input.lock_by(&set, |n| *n).process(8, |_| async {});
    assert!(pipeline.next().now_or_never().is_none());
    sleep(secs(100)).await;
    sender.unbounded_send(7).unwrap();
    assert_eq!(set.report().verdict, Verdict::Stable);
    sleep(secs(12)).await;
    assert_eq!(blockage(&set.report()), (Blockage::Consumer, secs(12)));
    run_for(secs(1), &mut pipeline).await;
    assert_eq!(set.report().verdict, Verdict::Stable);
}

#[tokio::test(start_paused = true)]
async fn a_pair_that_is_left_after_an_item_has_a_blocked_input() {
    let set = LockSet::<u64>::new("set");
    let mut lock = stream::iter(0..).lock_by(&set, |n| *n);
    drop(lock.next().await);
    sleep(secs(12)).await;
    assert_eq!(blockage(&set.report()), (Blockage::Consumer, secs(12)));
}

#[tokio::test(start_paused = true)]
async fn spawned_outputs_that_nobody_takes_are_a_fault_and_a_slow_consumer_of_a_file_is_routine() {
    let set = LockSet::<u64>::new("set");
    let outputs = stream::iter(0..).lock_by(&set, |n| *n).process(64, |_| sleep(ms(1))).spawned();
    let mut slowly = Box::pin(outputs.then(|()| sleep(ms(50))));
    let report = watch(45, &set, &mut slowly).await;
    assert_eq!((blockage(&report).0, report.findings[0].is_routine), (Blockage::Consumer, true));
    sleep(secs(11)).await;
    let report = set.report();
    assert_eq!((blockage(&report).0, report.findings[0].is_routine), (Blockage::Consumer, false));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_kept_holds_the_checkpoint_until_it_is_settled() {
    let (set, checkpoint) = (LockSet::<u64>::new("set"), Checkpoint::new());
    let mut pipeline = arriving(ms(10))
        .lock_by(&set, |n| *n)
        .try_process(8, |n, _| async move { if n == 0 { Err("bad") } else { Ok(()) } })
        .checkpoint(&checkpoint, |n| 100 + n);
    let kept = pipeline.next().await.unwrap().unwrap_err();
    let report = watch(15, &set, &mut pipeline).await;
    let Verdict::CheckpointStuck { position, cause, stuck_for, .. } = report.verdict else {
        panic!("{report}")
    };
    assert_eq!((position, cause), (100, CheckpointBlockage::InFlight));
    assert_near(stuck_for.as_secs_f64(), 14.5, 0.04);
    kept.into_record().unwrap().settle();
    assert_eq!(set.report().verdict, Verdict::Stable);
}

#[tokio::test(start_paused = true)]
async fn failing_has_its_share_and_totals_and_ends_a_window_after_the_failures() {
    let set = LockSet::<u64>::new("set");
    let mut pipeline = arriving(ms(10))
        .lock_by(&set, |n| *n)
        .try_process(8, |n, attempt| async move {
            if n < 2_000 && n % 2 == 0 && attempt.number() == 1 { Err("503") } else { Ok(()) }
        })
        .retry(lockset::backon::ConstantBuilder::new(), |_| true);
    let report = watch(15, &set, &mut pipeline).await;
    let Verdict::Failing { share, backing_off, leases_ended: 0, .. } = report.verdict else {
        panic!("{report}")
    };
    assert_near(share, 1.0 / 3.0, 0.03);
    assert_near(backing_off as f64, 50.0, 0.03);
    assert_eq!(watch(16, &set, &mut pipeline).await.verdict, Verdict::Stable);
    drop(pipeline);
    assert_eq!((set.metrics().failed, set.metrics().retried), (1_000, 1_000));
}

#[tokio::test(start_paused = true)]
async fn working_off_a_retry_storm_is_saturation_and_not_a_stall() {
    let (set, start) = (LockSet::<u64>::new("set"), Instant::now());
    let mut pipeline = arriving(ms(10))
        .lock_by(&set, |n| *n)
        .lag(|| Some(0))
        .try_process(8, |_, _| async move {
            sleep(ms(50)).await;
            if start.elapsed() < secs(60) { Err("503") } else { Ok(()) }
        })
        .retry(lockset::backon::ConstantBuilder::new().without_max_times(), |_| true);
    assert_eq!(watch(50, &set, &mut pipeline).await.verdict.kind(), "failing");
    let report = watch(25, &set, &mut pipeline).await;
    assert_eq!(kinds(&report), ["saturated"]);
    assert!(report.lag.unwrap().time_to_catch_up.is_some(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_queue_behind_a_forgotten_guard_is_one_stall_for_the_set() {
    let set = LockSet::<u64>::new("set");
    let _forgotten = set.lock(7).await;
    let mut lock = stream::repeat(7).lock_by(&set, |key| *key).named("credits").max_waiting(100);
    let report = watch(15, &set, &mut lock).await;
    assert_eq!(kinds(&report), ["stalled", "input_blocked"]);
    let stall = &report.findings[0];
    assert_eq!((stall.lock.as_deref(), stall.keys, stall.records), (Some("guards"), 1, 101));
    assert_eq!(kinds(&report.locks[1]), ["hot_key", "input_blocked"]);
}
