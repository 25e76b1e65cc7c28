//! The critical sections.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use super::record::Record;
use crate::harness::audit::{self, Event};

pub trait Section: 'static {
    /// The work for the record at this position of the input.
    fn work(position: u64) -> impl Future<Output = ()> + Send;

    /// The work, noted for the audit, carrying a record or whatever wraps one.
    // An `async fn` would store its arguments twice, which doubles a wide record.
    fn carry<T>(position: u64, carried: T) -> impl Future<Output = T> {
        async move {
            audit::note(Event::Enter, [position]);
            Self::work(position).await;
            audit::note(Event::Leave, [position]);
            carried
        }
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

/// A database call: 1 ms, or 50 ms for one in a hundred. Tokio rounds each up to its next tick.
pub struct RoundTrip;

impl RoundTrip {
    /// Drawn from the position, so that the same records are slow for every contender.
    fn latency(position: u64) -> Duration {
        let scrambled = (position + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Duration::from_millis(if scrambled < u64::MAX / 100 { 50 } else { 1 })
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
