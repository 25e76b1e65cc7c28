//! The options that only `process` has.

use std::convert::Infallible;

use backon::BackoffBuilder;

use super::Process;
use crate::set::Key;
use crate::stream::buffer::{Buffer, Keys, Many, Records, Unit, Unpartitioned, split_off};
use crate::stream::mode::{Cancelling, Keep};
use crate::stream::runner::{AfterFailure, CanFail, Inline, OnFailure, Section};
use crate::stream::scheduler::{Groups, Policy};
use crate::stream::{Checkpoint, Error, Input, Retry};

impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> Process<B, S, M> {
    /// Yields outputs, and records that are handed back, in the order of the input.
    ///
    /// The Lock reads at most `window` records past the oldest whose output has not been yielded,
    /// so one slow record can stop the input. A chunk's output comes at its first record's turn.
    /// With [`spawned`](Self::spawned), outputs that wait to be taken count as yielded.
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
    /// A [lease](crate::Lock::lease) covers each attempt and not the sleep. Retries that are due take
    /// at most half the workers while first attempts wait.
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

    /// Has [`retry`](Self::retry) also try again after an attempt whose [lease](crate::Lock::lease)
    /// has ended. It is not the default, since the cancelled attempt's request may yet land.
    ///
    /// # Panics
    ///
    /// If it does not follow `retry`.
    #[track_caller]
    pub fn retry_ended_leases(mut self) -> Self
    where
        S: CanFail,
    {
        self.intake().configure();
        let policy = self.driver.failures.policy.as_mut();
        policy.expect("`retry_ended_leases` must follow `retry`").retries_ended_leases = true;
        self
    }
}

impl<B: Buffer<Work: Clone>, S: Section<B::Work>> Process<B, S, Cancelling> {
    /// Runs `handler` on each record that has failed for good, or whose lease has ended, and does
    /// what it [answers](AfterFailure). This is the place for dead letters and repairs.
    ///
    /// The handler runs as a section does, on the record's worker and with its keys still held, but
    /// with no lease. Its error has a clone of the record, and is an [`Error::Section`] or an
    /// [`Error::Lock`] with [`Reason::LeaseEnded`](crate::Reason). Records that are refused, forced
    /// or drained, or have lost their keys in a store, come out of the stream as usual.
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{AfterFailure, LockSet, LockStreamExt};
    ///
    /// # async fn dead_letter(_: (u64, i64)) -> Result<(), ()> { Ok(()) }
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let posted: Vec<_> = stream::iter([(7, -5), (7, 20)])
    ///     .lock_by(&accounts, |credit| credit.0)
    ///     .try_process(256, |credit, _| async move { u64::try_from(credit.1) })
    ///     .on_failure(|error| async move {
    ///         match dead_letter(*error.into_record().unwrap()).await {
    ///             Ok(()) => AfterFailure::Settled,
    ///             Err(()) => AfterFailure::HoldBack,
    ///         }
    ///     })
    ///     .collect()
    ///     .await;
    /// assert!(matches!(posted[..], [Ok(20)]));
    /// # });
    /// ```
    #[track_caller]
    pub fn on_failure<H, Fut>(mut self, handler: H) -> Process<B, OnFailure<S, H>, Cancelling>
    where
        H: FnMut(Error<B::Work, Infallible, S::Error>) -> Fut,
        Fut: Future<Output = AfterFailure>,
    {
        let runner = Inline::new(self.intake().connection.listener.signal.clone());
        Process { driver: self.driver.rebuild(|section| OnFailure { section, handler }, runner) }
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
    /// Runs at most this many sections of each [group](crate::Lock::fair_by) at once, so that a group
    /// whose sections hang cannot take every worker. Without `fair_by`, all records are one group.
    #[track_caller]
    pub fn max_running_per_group(mut self, limit: usize) -> Self {
        let limit = crate::nonzero("max_running_per_group", limit);
        let shaping = self.intake().configure().exchange.scheduler.shaping();
        shaping.groups.get_or_insert_with(Groups::new).max_running = limit;
        self
    }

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
        self.intake().set_checkpoint(checkpoint);
        self.intake().buffer.position = Some(Box::new(position));
        self
    }
}

impl<I, K, F, S> Process<Records<I, K, F, Many>, S, Cancelling>
where
    I: Input<Record: Clone>,
    K: Key,
    F: Keys<I::Record, K>,
    S: Section<Vec<I::Record>> + CanFail,
{
    /// Splits a batch or chunk that has failed for good, and runs the pieces, until each failure is
    /// that of one record. Only those records come back, and each key's order is kept.
    ///
    /// A failed attempt must have had no effect, as in a transaction, or be safe to repeat. One bad
    /// record among `n` costs about 2 log₂ `n` more sections. [`retry`](Self::retry) comes first, and
    /// starts afresh for each piece, so have it answer `false` for an error in the data.
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let rows = LockSet::<u32>::new("rows");
    /// let outcomes: Vec<_> = stream::iter(0..100)
    ///     .lock_by(&rows, |row| *row)
    ///     .in_batches(100)
    ///     .try_process(8, |batch, _| async move { if batch.contains(&13) { Err("bad") } else { Ok(()) } })
    ///     .split_on_failure()
    ///     .collect()
    ///     .await;
    /// let failed = outcomes.into_iter().filter_map(|outcome| outcome.err()?.into_record());
    /// assert_eq!(failed.map(|batch| batch.settle()).collect::<Vec<_>>(), [[13]]);
    /// # });
    /// ```
    #[track_caller]
    pub fn split_on_failure(self) -> Self {
        self.with_split(|records, stays| Some(split_off(records, stays)))
    }
}
