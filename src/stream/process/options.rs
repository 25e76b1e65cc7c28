//! The options that only `process` has.

use backon::BackoffBuilder;

use super::Process;
use crate::set::Key;
use crate::stream::buffer::{Buffer, Keys, Records, Unit, Unpartitioned};
use crate::stream::mode::Keep;
use crate::stream::runner::{CanFail, Section};
use crate::stream::scheduler::Policy;
use crate::stream::{Checkpoint, Input, Retry};

impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> Process<B, S, M> {
    /// Yields outputs, and records that are handed back, in the order of the input.
    ///
    /// The Lock reads at most `window` records past the oldest whose output has not been yielded,
    /// so one slow record can stop the input. A chunk's output comes at its first record's turn.
    ///
    /// ```
    /// use std::time::Duration;
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let delays = LockSet::<u64>::new("delays");
    /// let outputs = stream::iter([30, 20, 10])
    ///     .lock_by(&delays, |delay| *delay)
    ///     .process(8, |delay| async move {
    ///         tokio::time::sleep(Duration::from_secs(delay)).await;
    ///         delay
    ///     })
    ///     .in_input_order(1024);
    /// assert_eq!(outputs.collect::<Vec<_>>().await, [30, 20, 10]);
    /// # }
    /// ```
    #[track_caller]
    pub fn in_input_order(mut self, window: usize) -> Self {
        let window = crate::nonzero("in_input_order", window);
        self.intake().track().window_end = Some(window as u64);
        self.driver.outputs.keep_input_order(window as u64);
        self
    }

    /// Tries a failed record again, after the delays of a [`backon`] policy, for as long as the
    /// policy lasts and `decide` answers `true`, or a [`Retry`], for the error.
    ///
    /// The record keeps its keys while it sleeps, so nothing overtakes it, but gives up its worker.
    /// A [lease](crate::Lock::lease) covers each attempt and not the sleep. An attempt whose lease
    /// ends is handed back and not retried, since its request may yet land.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::backon::ExponentialBuilder;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let endpoints = LockSet::<&str>::new("endpoints");
    /// let mut sent = stream::iter(["billing"])
    ///     .lock_by(&endpoints, |endpoint| *endpoint)
    ///     .try_process(64, |_, attempt| async move {
    ///         if attempt.number() < 3 { Err(503) } else { Ok(attempt.number()) }
    ///     })
    ///     .retry(ExponentialBuilder::default().with_max_times(5), |status| *status >= 500);
    /// assert_eq!(sent.next().await.unwrap().unwrap(), 3);
    /// # }
    /// ```
    #[track_caller]
    pub fn retry<R: Into<Retry>>(
        mut self,
        policy: impl BackoffBuilder + Clone + 'static,
        decide: impl FnMut(&S::Error) -> R + Send + 'static,
    ) -> Self
    where
        S: CanFail,
    {
        self.intake().configure();
        self.driver.failures.policy = Some(Policy::new(policy, decide));
        self
    }
}

impl<I, K, F, U, S, M> Process<Records<I, K, F, U>, S, M>
where
    I: Input,
    K: Key,
    F: Keys<I::Record, K>,
    U: Unit,
    S: Section<U::Of<I::Record>>,
    M: Keep<U::Of<I::Record>>,
{
    /// Keeps `checkpoint` at the highest `position` with nothing unfinished at or before it.
    /// [`Checkpoint`] has an example.
    #[track_caller]
    pub fn checkpoint(
        mut self,
        checkpoint: &Checkpoint,
        position: impl FnMut(&I::Record) -> u64 + Send + 'static,
    ) -> Self
    where
        I: Unpartitioned,
    {
        self.intake().track().follow(checkpoint);
        self.intake().buffer.position = Some(Box::new(position));
        self
    }
}
