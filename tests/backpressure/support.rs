//! Small pipelines on the paused clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use lockset::{Blockage, LockSet, LockStreamExt, Place, Report, Verdict};
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// 0, 1, 2 and so on, each after a pause of `gap`.
pub fn every(gap: Duration) -> impl Stream<Item = u64> {
    stream::iter(0..).then(move |number| async move {
        sleep(gap).await;
        number
    })
}

/// 0, 1, 2 and so on, which arrive `gap` apart and pile up if they are not read.
pub fn arriving(gap: Duration) -> impl Stream<Item = u64> + Send {
    let start = Instant::now();
    stream::iter(0..).then(move |number| async move {
        sleep_until(start + gap * (number as u32 + 1)).await;
        number
    })
}

/// Polls a stream for this long, dropping its items. It must not end.
pub async fn run_for(time: Duration, stream: &mut (impl Stream + Unpin)) {
    assert!(timeout(time, stream.count()).await.is_err(), "the stream ended");
}

#[track_caller]
pub fn assert_near(told: f64, real: f64, tolerance: f64) {
    assert!((told - real).abs() <= real * tolerance, "{told} is not {real}");
}

/// The key, place and duration of the stall that the report must show.
#[track_caller]
pub fn stall(report: &Report<u64>) -> (u64, Place, Duration) {
    match &report.verdict {
        Verdict::Stalled { holder, stalled_for } => (holder.key, holder.place, *stalled_for),
        _ => panic!("no stall in:\n{report}"),
    }
}

/// The verdict must be of this `kind`, and the printed report must have each of the `phrases`.
#[track_caller]
pub fn assert_says(report: &Report<u64>, kind: &str, phrases: &[&str]) {
    let text = report.to_string();
    assert_eq!(report.verdict.kind(), kind, "{text}");
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// A set on which 20 records a second have asked for one key, and 10 have had it, for 20 seconds.
pub async fn hot_set() -> (LockSet<&'static str>, impl Stream) {
    let set = LockSet::new("accounts");
    let lock = every(ms(50)).lock_by(&set, |_| "alice").named("credits").max_waiting(500);
    let mut pipeline = lock.process(8, |_| sleep(ms(100)));
    run_for(ms(20_010), &mut pipeline).await;
    (set, pipeline)
}

pub fn kinds(report: &Report<u64>) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.verdict.kind()).collect()
}

#[track_caller]
pub fn blockage(report: &Report<u64>) -> (Blockage, Duration) {
    match report.verdict {
        Verdict::InputBlocked { cause, blocked_for, .. } => (cause, blocked_for),
        _ => panic!("the input is not blocked in:\n{report}"),
    }
}

/// Polls a pipeline for this many seconds, with a report after each, and returns the last.
pub async fn watch(
    seconds: u64,
    set: &LockSet<u64>,
    pipeline: &mut (impl Stream + Unpin),
) -> Report<u64> {
    for _ in 1..seconds {
        run_for(secs(1), pipeline).await;
        set.report();
    }
    run_for(secs(1), pipeline).await;
    set.report()
}

/// `input`, and a lag for it if `total` of its records exist at each time.
pub fn with_lag(
    input: impl Stream<Item = u64>,
    total: fn(Duration) -> u64,
) -> (impl Stream<Item = u64>, impl Fn() -> Option<u64> + Send + Sync) {
    let (read, start) = (Arc::new(AtomicU64::new(0)), Instant::now());
    let (counted, runtime) = (read.clone(), tokio::runtime::Handle::current());
    let lag = move || {
        // The watchdog calls this too, from a thread that is not on the paused clock.
        let _clock = runtime.enter();
        Some(total(start.elapsed()).saturating_sub(read.load(Relaxed)))
    };
    (input.inspect(move |_| _ = counted.fetch_add(1, Relaxed)), lag)
}
