//! Runs any single-threaded scheduler as a stream operator on `futures-buffered`.

use std::task::{Poll, ready};
use std::time::Duration;

use futures::{StreamExt, stream};
use futures_buffered::FuturesUnorderedBounded;

use crate::harness::executor::{drain, time};
use crate::input::record::{Record, records};
use crate::input::section::Section;
use crate::input::shapes::Shape;

/// How many records the two-key schedulers take in. With lockset's 65,536 they fall out of the
/// cache and are slower.
pub const WINDOW: usize = 1_024;

pub trait Scheduler<const PAD: usize> {
    /// What the scheduler needs back, besides the record, when the section ends.
    type Hold;

    /// Whether `admit` may be called now.
    fn has_room(&self) -> bool {
        true
    }

    /// Returns a record if one can start at once.
    fn admit(&mut self, record: Record<PAD>) -> Option<(Record<PAD>, Self::Hold)>;

    /// A record that waited and now has its keys.
    fn next_granted(&mut self) -> Option<(Record<PAD>, Self::Hold)>;

    fn release(&mut self, record: &Record<PAD>, hold: Self::Hold);
}

pub fn process<S: Section, const PAD: usize, Q: Scheduler<PAD>>(
    shape: &Shape,
    create: impl FnOnce() -> Q,
) -> Duration {
    time(async {
        let mut scheduler = create();
        let mut input = records(shape);
        let mut running = FuturesUnorderedBounded::new(shape.concurrency);
        let mut waiting = 0;
        let outputs = stream::poll_fn(|cx| {
            while running.len() < shape.concurrency {
                let mut granted = scheduler.next_granted();
                if granted.is_none() {
                    if waiting == shape.max_waiting || !scheduler.has_room() {
                        break;
                    }
                    let Some(record) = input.next() else { break };
                    waiting += 1;
                    granted = scheduler.admit(record);
                }
                if let Some(granted) = granted {
                    waiting -= 1;
                    running.push(S::carry(granted.0.position, granted));
                }
            }
            Poll::Ready(ready!(running.poll_next_unpin(cx)).map(|(record, hold)| {
                scheduler.release(&record, hold);
                record
            }))
        });
        drain(outputs).await;
    })
}
