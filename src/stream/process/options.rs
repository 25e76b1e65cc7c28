//! The options that only `process` has.

use backon::BackoffBuilder;

use super::Process;
use crate::stream::feed::Feed;
use crate::stream::mode::{Cancelling, Keep};
use crate::stream::records::{TypedFeed, Undivided};
use crate::stream::retry::Retries;
use crate::stream::section::Section;
use crate::stream::{Checkpoint, Fallible, Retry};

impl<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> Process<F, M, S> {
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
        self.outputs.keep_input_order(window as u64, self.feed.gate().track());
        self
    }
}

impl<F: TypedFeed<Input: Undivided>, M: Keep<F::Work>, S: Section<F::Work>> Process<F, M, S> {
    /// Keeps `checkpoint` at the highest `position` with nothing unfinished at or before it.
    /// [`Checkpoint`] has an example.
    #[track_caller]
    pub fn checkpoint(
        mut self,
        checkpoint: &Checkpoint,
        position: impl FnMut(&F::Record) -> u64 + Send + 'static,
    ) -> Self {
        self.feed.gate().track().checkpoint = Some(checkpoint.attach());
        self.feed.set_position(Box::new(position));
        self
    }
}

impl<F: Feed<Work: Clone>, S> Process<F, Cancelling, Fallible<S>>
where
    Fallible<S>: Section<F::Work>,
{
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
        decide: impl FnMut(&<Fallible<S> as Section<F::Work>>::Error) -> R + Send + 'static,
    ) -> Self {
        self.feed.gate().configure();
        self.retries = Some(Box::new(Retries::new(policy, decide)));
        self
    }
}
