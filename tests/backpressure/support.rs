//! Small pipelines on the paused clock.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use lockset::{LockSet, LockStreamExt, Place, Report, Verdict};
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
