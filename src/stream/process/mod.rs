//! `process`: Lock, critical section and Unlock as one operator.

mod cancel;
mod consume;
mod driver;
mod failure;
mod options;
mod spawn;
mod spawned;
mod split;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use driver::{Driver, ItemOf};
use futures::Stream;
pub use spawned::Spawned;

use super::buffer::Buffer;
use super::intake::{ClosedOnDrop, Intake};
use super::mode::{Keep, Plain};
use super::progress::Origins;
use super::runner::{Inline, Section};

/// The stream of outputs from [`Lock::process`](crate::Lock::process) or
/// [`Lock::try_process`](crate::Lock::try_process).
///
/// Dropping it cancels its sections, then frees their keys, and counts them and its waiting
/// records as cancelled. A section that panics frees its keys, and the panic goes on to the caller.
///
/// # Cancel safety
///
/// `next()` is cancel safe: sections and outputs stay in the stream until an output is returned.
///
/// # Panics
///
/// An option panics if the stream has already been polled, or if a limit is 0.
#[must_use = "streams do nothing unless polled"]
pub struct Process<B: Buffer, S: Section<B::Work>, M: Keep<B::Work> = Plain> {
    driver: Driver<B, S, M, Inline<B::Key, S::Future>>,
}

impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> Process<B, S, M> {
    #[track_caller]
    pub(super) fn new(mut intake: ClosedOnDrop<B>, concurrency: usize, section: S) -> Self {
        let runner = Inline::new(intake.configure().connection.listener.signal.clone());
        let concurrency = crate::nonzero("concurrency", concurrency);
        Self { driver: Driver::new(intake, concurrency, section, runner) }
    }

    #[track_caller]
    pub(crate) fn with_split(mut self, split: split::Split<B::Work>) -> Self {
        self.intake().configure();
        self.driver.failures.split = Some(split);
        self
    }

    pub(crate) fn intake(&mut self) -> &mut Intake<B> {
        &mut self.driver.intake
    }
}

impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> Stream for Process<B, S, M> {
    type Item = ItemOf<B, S, M>;

    #[inline(always)]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let driver = &mut self.get_mut().driver;
        let has_item = std::task::ready!(driver.poll_ready(cx));
        Poll::Ready(if has_item { driver.outputs.take(Origins::finish) } else { None })
    }
}

// The input and the sections are pinned in boxes of their own, and nothing else is ever pinned.
impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> Unpin for Process<B, S, M> {}

impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> fmt::Debug for Process<B, S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running = self.driver.intake.exchange.scheduler.workers.busy();
        f.debug_struct("Process").field("running", &running).finish_non_exhaustive()
    }
}
