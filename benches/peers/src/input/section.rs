//! The critical sections.

use std::future::poll_fn;
use std::hint::black_box;
use std::sync::LazyLock;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::record::Record;
use crate::harness::audit::{self, Event};

pub trait Section: Sized + 'static {
    /// The work for the record at this position of the input.
    fn work(position: u64) -> impl Future<Output = ()> + Send;

    /// The work, noted for the audit, carrying a record or whatever wraps one.
    fn carry<T>(position: u64, carried: T) -> impl Future<Output = T> {
        carry::<Self, T>(position, carried)
    }
}

/// [`Section::carry`] as a function, whose future generic code can see is `Send` when `T` is.
#[expect(clippy::manual_async_fn, reason = "it would store a wide record twice")]
pub fn carry<S: Section, T>(position: u64, carried: T) -> impl Future<Output = T> {
    async move {
        audit::note(Event::Enter, [position]);
        S::work(position).await;
        audit::note(Event::Leave, [position]);
        carried
    }
}

/// The least that a section can do and still overlap with others.
pub struct PendingOnce;

impl Section for PendingOnce {
    fn work(_: u64) -> impl Future<Output = ()> + Send {
        let mut polled = false;
        poll_fn(move |cx| {
            if std::mem::replace(&mut polled, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    }
}

/// One record in a hundred. Drawn from the position, so that they are the same for every contender.
fn is_slow(position: u64) -> bool {
    (position + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) < u64::MAX / 100
}

/// 20 µs of arithmetic.
pub struct Compute;

impl Section for Compute {
    async fn work(_: u64) {
        compute(20);
    }
}

/// 10 µs of arithmetic, or 1 ms for one in a hundred: 20 µs on average.
pub struct SkewedCompute;

impl Section for SkewedCompute {
    async fn work(position: u64) {
        compute(if is_slow(position) { 1_000 } else { 10 });
    }
}

/// Counts steps, since watching the clock would count time off the processor as work.
pub fn compute(micros: u64) {
    const TRIAL: u64 = 100_000;
    static TRIAL_NANOS: LazyLock<u64> = LazyLock::new(|| {
        let trial = |_| {
            let start = Instant::now();
            churn(TRIAL);
            start.elapsed().as_nanos() as u64
        };
        (0..50).map(trial).min().expect("some trials")
    });
    churn(micros * 1_000 * TRIAL / *TRIAL_NANOS);
}

#[inline(never)]
fn churn(steps: u64) {
    let step = |state: u64, _| (state ^ (state >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    black_box((0..black_box(steps)).fold(black_box(1), step));
}

/// A database call: 1 ms, or 50 ms for one in a hundred. Tokio rounds each up to its next tick.
pub struct RoundTrip;

impl RoundTrip {
    fn latency(position: u64) -> Duration {
        Duration::from_millis(if is_slow(position) { 50 } else { 1 })
    }

    /// One call for a whole chunk, at 10 µs more for each record.
    pub async fn carry_chunk<const PAD: usize>(chunk: Vec<Record<PAD>>) -> Vec<Record<PAD>> {
        // The first record stands for the hold, which its followers share by design.
        let first = chunk[0].position;
        audit::note(Event::Enter, [first]);
        let surcharge = Duration::from_micros(10 * chunk.len() as u64);
        tokio::time::sleep(Self::latency(first) + surcharge).await;
        audit::note(Event::Leave, [first]);
        for record in &chunk[1..] {
            audit::note_empty_section([record.position]);
        }
        chunk
    }
}

impl Section for RoundTrip {
    fn work(position: u64) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(Self::latency(position))
    }
}
