//! Small pipelines on the paused clock.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use lockset::{Place, Report, Verdict};
use tokio::time::{sleep, timeout};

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
