//! Each figure in a report, against a pipeline whose figures are known.

use std::sync::LazyLock;
use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt, Percentiles, Report};
use tokio::time::sleep;

use crate::support::{assert_near, every, ms, run_for, secs};

#[track_caller]
fn assert_percentiles(told: Percentiles, real_ms: [u64; 3], tolerance: f64) {
    for (told, real) in [told.p50, told.p90, told.p99].into_iter().zip(real_ms) {
        assert_near(told.as_secs_f64(), ms(real).as_secs_f64(), tolerance);
    }
}

fn queues(report: &Report<u64>) -> Vec<(u64, u64)> {
    report.deepest.iter().map(|queue| (queue.key, queue.waiting)).collect()
}

#[tokio::test(start_paused = true)]
async fn rates_cover_the_last_window_and_fall_to_zero_when_traffic_stops() {
    let set = LockSet::<u64>::new("set").with_window(secs(4));
    let mut pipeline = every(ms(20)).lock_by(&set, |n| n % 2).process(8, |_| sleep(ms(100)));
    run_for(secs(10), &mut pipeline).await;
    assert_near(set.report().arrival_rate, 50.0, 0.02);
    assert_near(set.report().release_rate, 20.0, 0.03);

    sleep(secs(2)).await;
    assert_near(set.report().arrival_rate, 25.0, 0.06);
    sleep(secs(3)).await;
    assert_eq!((set.report().arrival_rate, set.report().release_rate), (0.0, 0.0));
}

#[tokio::test(start_paused = true)]
async fn rates_and_hold_times_are_right_when_the_set_is_too_busy_to_time_each_record() {
    let set = LockSet::<u64>::new("set").with_window(ms(200));
    let source = every(ms(1)).flat_map(|tick| stream::iter(tick * 100..(tick + 1) * 100));
    let mut pipeline = source.lock_by(&set, |n| *n).process(1_000, |_| sleep(ms(5)));
    run_for(ms(400), &mut pipeline).await;
    let report = set.report();
    assert_near(report.arrival_rate, 100_000.0, 0.05);
    assert_near(report.release_rate, 100_000.0, 0.05);
    assert_percentiles(report.hold_time, [5, 5, 5], 0.01);
}

#[tokio::test(start_paused = true)]
async fn hold_percentiles_match_the_sections_and_are_forgotten_after_twelve_windows() {
    let set = LockSet::<u64>::new("set");
    let source = every(ms(3)).take(100);
    source.lock_by(&set, |n| *n).process(100, |n| sleep(ms(10 * (n + 1)))).count().await;
    assert_percentiles(set.report().hold_time, [500, 900, 990], 0.03);
    assert_eq!(set.report().wait_time, Percentiles::default());
    sleep(secs(121)).await;
    assert_eq!(set.report().hold_time, Percentiles::default());
}

#[tokio::test(start_paused = true)]
async fn wait_percentiles_match_the_queue() {
    let set = LockSet::<u64>::new("set");
    // Each record waits 10 ms longer than the one before.
    every(ms(10)).take(50).lock_by(&set, |_| 7).process(8, |_| sleep(ms(20))).count().await;
    assert_percentiles(set.report().wait_time, [240, 440, 490], 0.01);
}

#[tokio::test(start_paused = true)]
async fn input_stopped_counts_only_the_time_at_the_limit_and_peaks_outlive_it() {
    let set = LockSet::<u64>::new("set");
    let guard = set.lock(7).await;
    let mut lock = every(secs(1)).take(3).lock_by(&set, |_| 7).max_waiting(3);
    run_for(secs(8), &mut lock).await;
    let report = set.report();
    assert_eq!((report.input_stopped, report.fill), (secs(5), 1.0));
    assert_eq!(report.time_until_full, Some(Duration::ZERO));

    drop(guard);
    assert_eq!(lock.count().await, 3);
    sleep(secs(60)).await;
    let Report { input_stopped, fill, time_until_full, metrics, .. } = set.report();
    assert_eq!((input_stopped, fill, time_until_full), (secs(5), 0.0, None));
    assert_eq!((metrics.held, metrics.waiting), (0, 0));
    assert_eq!((metrics.peak_held, metrics.peak_waiting), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn the_five_deepest_queues_are_found_across_the_pieces_of_a_scan() {
    let set = LockSet::<u64>::new("set");
    // Key n has n records, of which one holds it.
    let keys = (1..=120).flat_map(|key| std::iter::repeat_n(key, key as usize));
    let mut lock = stream::iter(keys).lock_by(&set, |key| *key);
    let mut held = Vec::new();
    run_for(secs(1), &mut lock.by_ref().map(|locked| held.push(locked))).await;
    assert_eq!(queues(&set.report()), [(120, 119), (119, 118), (118, 117), (117, 116), (116, 115)]);
}

#[tokio::test(start_paused = true)]
async fn the_five_oldest_holds_are_listed_with_their_ages() {
    let set = LockSet::<u64>::new("set");
    let mut guards = Vec::new();
    for key in 0..8 {
        guards.push(set.lock(key).await);
        sleep(secs(1)).await;
    }
    drop(guards.remove(1));
    let _young = set.lock(8).await;
    let oldest: Vec<_> =
        set.report().oldest.iter().map(|hold| (hold.key, hold.age.as_secs())).collect();
    assert_eq!(oldest, [(0, 8), (2, 6), (3, 5), (4, 4), (5, 3)]);
}

#[tokio::test(start_paused = true)]
async fn each_named_lock_has_its_own_figures_and_the_set_has_their_sum() {
    let set = LockSet::<u64>::new("set");
    let calm = every(ms(100)).lock_by(&set, |n| 100 + n).named("calm");
    let busy = every(ms(50)).lock_by(&set, |_| 7).named("busy").max_waiting(400);
    let mut both =
        stream::select(calm.process(8, |_| sleep(ms(30))), busy.process(8, |_| sleep(ms(100))));
    run_for(secs(20), &mut both).await;

    let report = set.report();
    let [calm, busy] = &report.locks[..] else { panic!("{report:?}") };
    assert_eq!((&*calm.name, calm.verdict.kind()), ("calm", "stable"));
    assert_eq!((&*busy.name, busy.verdict.kind()), ("busy", "hot_key"));
    assert_eq!((queues(calm), queues(busy)), (vec![], vec![(7, busy.metrics.waiting)]));
    assert_eq!((calm.metrics.peak_waiting, calm.time_until_full), (0, None));
    assert_near(calm.arrival_rate, 10.0, 0.02);
    assert_near(busy.arrival_rate, 20.0, 0.02);
    assert_percentiles(calm.hold_time, [30; 3], 0.01);
    assert_percentiles(busy.hold_time, [100; 3], 0.01);
    assert_near(busy.time_until_full.unwrap().as_secs_f64(), 20.0, 0.02);

    assert_near(report.arrival_rate, 30.0, 0.02);
    assert_eq!(report.metrics.received, calm.metrics.received + busy.metrics.received);
    assert_eq!((&report.verdict, report.time_until_full), (&busy.verdict, busy.time_until_full));
}

#[test]
fn a_report_drops_no_key_under_the_mutex() {
    #[derive(Clone, Hash, PartialEq, Eq)]
    struct Nosy(u64);
    static SET: LazyLock<LockSet<Nosy>> = LazyLock::new(|| LockSet::new("set"));
    impl Drop for Nosy {
        fn drop(&mut self) {
            SET.metrics();
        }
    }

    // Later pieces of the scan find deeper queues, which displace those of the first.
    let _held: Vec<_> = (0..100).map(|key| SET.try_lock(Nosy(key))).collect();
    let keys = (0..100).flat_map(|key| std::iter::repeat_n(key, key as usize));
    let _waiting: Vec<_> = keys.map(|key| SET.lock(Nosy(key)).enqueue()).collect();
    assert_eq!(SET.report().deepest[0].key.0, 99);
}

#[cfg(feature = "arrow")]
#[tokio::test(start_paused = true)]
async fn an_arrow_lock_reports_rows_bytes_and_the_key() {
    use arrow_array::record_batch;
    use arrow_schema::ArrowError;
    use lockset::Verdict;
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    let batch = record_batch!(("account", Int64, [7, 7, 7, 7])).unwrap();
    let set = BatchLockSet::try_new("set", batch.schema()).unwrap();
    let key = set.bind(&batch.schema(), &["account"]).unwrap();
    let source = every(ms(100)).map(|_| Ok::<_, ArrowError>(batch.clone()));
    let mut pipeline =
        source.lock_batches(key).max_buffered_bytes(4_096).process(8, |_| sleep(secs(1)));
    run_for(secs(60), &mut pipeline).await;

    let report = set.report();
    let Verdict::HotKey { key, .. } = &report.verdict else { panic!("{report}") };
    assert_eq!(key.values(), [Some("7".into())]);
    assert!(report.metrics.buffered_bytes >= 8 * report.metrics.waiting);
    assert!(report.fill > 0.9 && report.input_stopped > secs(1), "{report:?}");
    assert_near(report.release_rate, 1.0, 0.11);
    drop(pipeline);
    assert_eq!(set.metrics().buffered_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn wait_percentiles_cover_a_whole_burst() {
    let set = LockSet::<u64>::new("set");
    stream::iter(0..500).lock_by(&set, |_| 7).process(8, |_| sleep(ms(10))).count().await;
    assert_percentiles(set.report().wait_time, [2_500, 4_500, 4_950], 0.1);
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_ends_a_burst_is_timed() {
    let set = LockSet::<u64>::new("set");
    let _held = set.lock(7).await;
    run_for(secs(30), &mut stream::repeat(7).lock_by(&set, |n| *n).max_waiting(100)).await;
    assert_eq!(set.report().input_stopped, secs(30));
}

#[tokio::test(start_paused = true)]
async fn a_hung_section_that_keeps_waking_is_running_and_not_unpolled() {
    let set = LockSet::<u64>::new("set");
    let heartbeat = |_| every(secs(1)).count();
    let mut pipeline = stream::iter([7, 7]).lock_by(&set, |n| *n).process(8, heartbeat);
    run_for(ms(20_500), &mut pipeline).await;
    sleep(ms(500)).await;
    assert_eq!(crate::support::stall(&set.report()).1, lockset::Place::Running);
}
