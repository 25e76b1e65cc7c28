//! Trouble that the usual signs do not show: no queue on a key, no full buffer and no busy workers.

use std::future::pending;
use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{AfterFailure, Blockage, LockSet, LockStreamExt, Quota, Throttle, Verdict};
use tokio::time::sleep;

use crate::support::{arriving, assert_near, blockage, kinds, ms, secs, watch, with_lag};

#[tokio::test(start_paused = true)]
async fn a_paged_source_whose_lag_grows_is_saturated() {
    let set = LockSet::<u64>::new("set");
    let page = async |n: u64| (sleep(ms(200)).await, stream::iter(n * 100..(n + 1) * 100)).1;
    let pages = Box::pin(stream::iter(0..).then(page).flatten());
    let (input, lag) = with_lag(pages, |time| time.as_millis() as u64);
    let mut pipeline = input.lock_by(&set, |n| *n).lag(lag).process(4, |_| sleep(ms(100)));
    let report = watch(35, &set, &mut pipeline).await;
    assert_eq!((kinds(&report), report.findings[0].is_routine), (vec!["saturated"], false));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_has_records_and_gives_none_blocks_the_input() {
    let set = LockSet::<u64>::new("set");
    let lock = stream::pending().lock_by(&set, |n| *n).lag(|| Some(600_000));
    let report = watch(12, &set, &mut lock.process(4, |_| async {})).await;
    assert_eq!((blockage(&report).0, report.findings[0].is_routine), (Blockage::Source, false));
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_held_back_are_a_finding_until_they_are_resumed() {
    let set = LockSet::<u64>::new("set");
    let mut pipeline = arriving(ms(10))
        .lock_by(&set, |n| n % 20)
        .try_process(8, |n, _| async move { if n < 5 { Err(()) } else { Ok(()) } })
        .on_failure(|_| async { AfterFailure::HoldBack });
    let report = watch(80, &set, &mut pipeline).await;
    assert_eq!((kinds(&report), report.findings[0].keys), (vec!["held_back"], 5));
    assert_near(report.findings[0].affected, 0.25, 0.03);
    assert_near(report.metrics.held_back as f64, 1_995.0, 0.01);
    set.held_back().iter().for_each(|key| assert!(set.resume(key)));
    assert_eq!(set.report().verdict, Verdict::Stable);
}

#[tokio::test(start_paused = true)]
async fn once_the_input_has_closed_a_key_is_held_back_by_a_failure_and_not_by_a_drain() {
    let (set, an_hour) =
        (LockSet::<u64>::new("set"), ConstantBuilder::new().with_delay(secs(3_600)));
    let mut pipeline = stream::iter([1, 2, 3])
        .lock_by(&set, |n| *n)
        .drain_on(sleep(secs(1)), secs(60))
        .try_process(
            8,
            |n, _| async move { if n == 3 { pending().await } else { Err::<(), _>(n) } },
        )
        .retry(an_hour, |n| *n == 2)
        .on_failure(|_| async { AfterFailure::HoldBack });
    let report = watch(3, &set, &mut pipeline).await;
    assert_eq!(set.held_back().len(), 2);
    assert_eq!((kinds(&report), report.findings[0].keys), (vec!["held_back"], 1));
}

#[tokio::test(start_paused = true)]
async fn a_tenant_at_its_limit_is_throttled_and_one_that_hangs_there_is_stalled() {
    for (time, kind) in [(ms(200), "throttled"), (secs(3_600), "stalled")] {
        let set = LockSet::<u64>::new("set");
        let lock = arriving(ms(10)).lock_by(&set, |n| *n).fair_by(|n| n % 2);
        let process = lock.process(64, |n| sleep(if n % 2 == 0 { time } else { ms(10) }));
        let report = watch(30, &set, &mut process.max_running_per_group(4)).await;
        assert_eq!(kinds(&report), [kind]);
        assert_near(report.findings[0].affected, if kind == "stalled" { 0.5 } else { 0.3 }, 0.1);
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_outrun_their_pace_are_throttled() {
    let set = LockSet::<u64>::new("set");
    let lock = arriving(ms(10)).lock_by(&set, |n| n % 20).rate_per_key(Quota::per_second(1));
    let report = watch(10, &set, &mut lock.max_waiting(2_000).process(8, |_| sleep(ms(1)))).await;
    assert!(
        matches!(report.verdict, Verdict::Throttled { by: Throttle::RatePerKey, .. }),
        "{report}"
    );
    assert_eq!(report.findings.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn rare_records_that_all_fail_are_failing() {
    let set = LockSet::<u64>::new("set");
    let lock = arriving(secs(31)).lock_by(&set, |n| *n);
    let mut pipeline = lock.try_process(8, |_, _| async { Err::<(), _>(()) });
    watch(95, &set, &mut pipeline).await;
    for _ in 0..20 {
        assert_eq!(kinds(&watch(5, &set, &mut pipeline).await), ["failing"]);
    }
}

#[tokio::test(start_paused = true)]
async fn sections_that_panic_are_failing() {
    let set = LockSet::<u64>::new("set");
    let panics = |_| async { std::panic::resume_unwind(Box::new(())) };
    let mut outputs = arriving(ms(10)).lock_by(&set, |n| *n).process(8, panics).spawned();
    for _ in 0..20 {
        assert!(AssertUnwindSafe(outputs.next()).catch_unwind().await.is_err());
    }
    assert_eq!(kinds(&set.report()), ["failing"]);
}

#[tokio::test(start_paused = true)]
async fn lost_replies_on_distinct_keys_are_a_stall_of_their_share() {
    let set = LockSet::<u64>::new("set");
    let requests = arriving(ms(20)).lock_by(&set, |n| *n).map(|locked| locked.detach());
    let replies = requests.filter(|(n, _)| std::future::ready(n % 10 == 0));
    let report = watch(100, &set, &mut replies.unlock_by_token(&set, |reply| *reply)).await;
    assert_eq!(kinds(&report), ["stalled"]);
    assert_near(report.findings[0].affected, 0.9, 0.03);
}

#[tokio::test(start_paused = true)]
async fn one_section_that_hangs_beside_healthy_ones_is_a_small_stall_after_six_limits() {
    let set = LockSet::<u64>::new("set");
    let lock = arriving(ms(10)).lock_by(&set, |n| *n);
    let mut pipeline = lock.process(8, |n| async move {
        if n == 0 {
            pending().await
        }
    });
    assert_eq!(watch(55, &set, &mut pipeline).await.verdict, Verdict::Stable);
    let report = watch(10, &set, &mut pipeline).await;
    assert!(kinds(&report) == ["stalled"] && report.findings[0].affected < 0.01, "{report}");
}

#[tokio::test(start_paused = true)]
async fn one_dead_key_in_a_quiet_lock_is_a_steady_stall_and_no_outage() {
    let set = LockSet::<u64>::new("set");
    let mut pipeline = arriving(secs(15))
        .lock_by(&set, |n| *n)
        .try_process(8, |n, _| async move { if n == 0 { Err(()) } else { Ok(()) } })
        .retry(ConstantBuilder::new().without_max_times(), |_| true);
    watch(300, &set, &mut pipeline).await;
    for _ in 0..20 {
        let report = watch(2, &set, &mut pipeline).await;
        assert!(kinds(&report) == ["stalled"] && report.findings[0].affected < 0.1, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_key_comes_before_what_is_routine_on_a_file() {
    let set = LockSet::<u64>::new("set");
    let keys = stream::iter([99, 99]).chain(stream::iter(0..).map(|n| n % 20));
    let lock = keys.lock_by(&set, |key| *key).max_waiting(1_000);
    let mut pipeline = lock.process(64, |key| sleep(if key == 99 { secs(3_600) } else { ms(100) }));
    assert_eq!(
        kinds(&watch(15, &set, &mut pipeline).await),
        ["stalled", "overloaded", "input_blocked"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_lag_that_panics_is_unknown() {
    let set = LockSet::<u64>::new("set");
    let lock =
        arriving(ms(10)).lock_by(&set, |n| *n).lag(|| std::panic::resume_unwind(Box::new(())));
    let report = watch(12, &set, &mut lock.process(4, |_| pending::<()>())).await;
    assert_eq!((kinds(&report), report.lag), (vec!["stalled"], None));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_does_not_answer_is_named() {
    use std::sync::Arc;

    use lockset::internals::{Granter, Outage, Reply, SecondHold};
    use lockset::{Place, Reason};

    struct Silent;

    impl SecondHold for Silent {
        fn loss(&self) -> Option<Reason> {
            None
        }
    }

    impl Granter<u64> for Silent {
        fn name(&self, key: &u64) -> String {
            key.to_string()
        }

        fn ask(
            &mut self,
            _: Vec<String>,
            _: u32,
            _: Option<&Arc<str>>,
            _: Reply<u64>,
        ) -> Result<Arc<dyn SecondHold>, Reason> {
            Ok(Arc::new(Silent))
        }

        fn take_outage(&mut self) -> Option<Outage> {
            None
        }
    }

    let set = LockSet::<u64>::new("set");
    let lock = arriving(ms(10)).lock_by(&set, |n| *n).with_second_grant(Silent);
    let report = watch(12, &set, &mut lock.process(4, |_| async {})).await;
    let verdicts: Vec<_> = report.findings.iter().map(|finding| &finding.verdict).collect();
    let [Verdict::Stalled { holder, .. }, Verdict::InputBlocked { cause, .. }] = verdicts[..]
    else {
        panic!("{report}")
    };
    assert_eq!((holder.place, *cause), (Place::AtStore, Blockage::Store));
}

#[cfg(feature = "arrow")]
#[tokio::test(start_paused = true)]
async fn batches_of_distinct_rows_are_saturated_stalled_or_failing_as_records_are() {
    use arrow_array::record_batch;
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    let batch = |n: u64| record_batch!(("key", UInt64, [2 * n, 2 * n + 1]));
    let schema = batch(0).unwrap().schema();
    for (time, fails, kind) in
        [(ms(100), false, "saturated"), (secs(3_600), false, "stalled"), (ms(1), true, "failing")]
    {
        let set = BatchLockSet::try_new("set", schema.clone()).unwrap();
        let lock = arriving(ms(10)).map(batch).lock_batches(set.bind(&schema, &["key"]).unwrap());
        let mut pipeline = lock.try_process(4, |_, _| async move {
            sleep(time).await;
            if fails { Err(()) } else { Ok(()) }
        });
        crate::support::run_for(secs(65), &mut pipeline).await;
        assert_eq!(set.report().verdict.kind(), kind, "{}", set.report());
    }
}
