//! The methods that move `process` to tasks or threads.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::runtime::Handle;

use super::{ItemOf, Process, Spawned};
use crate::stream::Lock;
use crate::stream::buffer::Buffer;
use crate::stream::mode::{Keep, Mode};
use crate::stream::runner::{Executor, Section, Tasks};

impl<B, S, M> Process<B, S, M>
where
    B: Buffer<Work: Send, InputError: Send> + Send + 'static,
    S: Section<B::Work, Future: Future<Output: Send> + Send, Error: Send> + Send + 'static,
    M: Keep<B::Work, Kept: Send> + 'static,
    ItemOf<B, S, M>: Send,
{
    /// Runs the sections on Tokio tasks, on every core. They start at once, and go on whether or not
    /// the outputs are being taken, so the consumer's loop may wait for their keys or their pool. Only
    /// an error that holds keys waits for the consumer: see [`on_failure`](Self::on_failure). It goes last in the
    /// chain, and needs the input, the functions and the records to be `Send + 'static`.
    ///
    /// A key moves on only when its section has really stopped, whatever has cancelled it. The input
    /// is not read while 1,024 outputs wait to be taken.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt, Spawned};
    ///
    /// # #[tokio::main]
    /// # async fn main() {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let mut posted: Spawned<i64> = stream::iter([(7, 10), (7, 20)])
    ///     .lock_by(&accounts, |credit| credit.0)
    ///     .process(256, |credit| async move { credit.1 })
    ///     .spawned();
    /// assert_eq!(posted.next().await, Some(10));
    /// let _guard = accounts.lock(7).await; // The second credit finishes meanwhile.
    /// assert_eq!(posted.next().await, Some(20));
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    #[track_caller]
    pub fn spawned(self) -> Spawned<ItemOf<B, S, M>> {
        self.spawn_on(Executor::tasks(Handle::current()))
    }

    /// [`spawned`](Self::spawned) for sections that block or compute: each runs on a thread of
    /// Tokio's blocking pool. It is [`process_blocking`](crate::Lock::process_blocking) with the
    /// options of `process`. A section can be cancelled only at an `await`, and its keys wait for that.
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # #[tokio::main]
    /// # async fn main() {
    /// let files = LockSet::<&str>::new("files");
    /// let sizes: Vec<_> = stream::iter(["no such file"])
    ///     .lock_by(&files, |path| *path)
    ///     .try_process(4, |path, _| async move { std::fs::metadata(path).map(|it| it.len()) })
    ///     .in_input_order(64)
    ///     .spawned_blocking()
    ///     .collect()
    ///     .await;
    /// assert!(sizes[0].is_err());
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    #[track_caller]
    pub fn spawned_blocking(self) -> Spawned<ItemOf<B, S, M>> {
        self.spawn_on(Executor::blocking_threads(Handle::current(), usize::MAX))
    }

    #[track_caller]
    fn spawn_on(self, executor: Executor) -> Spawned<ItemOf<B, S, M>> {
        let (spawned, operator) = self.with_executor(executor);
        tokio::spawn(operator);
        spawned
    }

    /// The outputs, and the operator's task.
    #[track_caller]
    pub(crate) fn with_executor(
        mut self,
        executor: Executor,
    ) -> (Spawned<ItemOf<B, S, M>>, BoxFuture<'static, ()>) {
        let runner = Tasks::new(self.intake().connection.listener.signal.clone(), executor);
        Spawned::new(self.driver.rebuild(|section| section, runner))
    }
}

/// A thread that finishes a call finds the next in the queue, and need not sleep until the operator
/// has made one.
const JOBS_PER_THREAD: usize = 16;

/// The item for a call that returns `U`.
type Called<B, M, U> =
    <M as Mode>::Item<U, <B as Buffer>::Work, <B as Buffer>::InputError, Infallible>;

impl<B, M> Lock<B, M>
where
    B: Buffer<Work: Send, InputError: Send> + Send + 'static,
    M: Keep<B::Work, Kept: Send> + 'static,
{
    /// [`process`](Self::process) for a plain function that blocks or computes. At most `threads`
    /// calls run at once, on Tokio's blocking pool, and go on as [`spawned`](Process::spawned)
    /// sections do. Unless the Lock can cancel or delay a record, up to 16 for each thread take their
    /// keys and queue for one, and reports count those as running.
    ///
    /// A call cannot be cancelled, so its keys wait for it after a lease, a force, a drain or a drop,
    /// and its output is then yielded as usual. For retries, checkpoints and the other options of
    /// `process`, use [`spawned_blocking`](Process::spawned_blocking).
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # #[tokio::main]
    /// # async fn main() {
    /// let files = LockSet::<&str>::new("files");
    /// let sums: Vec<u64> = stream::iter([("a", 10), ("a", 1000)])
    ///     .lock_by(&files, |job| job.0)
    ///     .process_blocking(2, |job| (1..=job.1).sum::<u64>())
    ///     .collect()
    ///     .await;
    /// assert_eq!(sums, [55, 500_500]);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `threads` is 0, or outside a Tokio runtime.
    #[track_caller]
    pub fn process_blocking<F, U>(self, threads: usize, section: F) -> Spawned<Called<B, M, U>>
    where
        F: Fn(B::Work) -> U + Send + Sync + 'static,
        U: Send + 'static,
        Called<B, M, U>: Send,
    {
        let section = Arc::new(section);
        let call = move |work| {
            let section = section.clone();
            async move { section(work) }
        };
        // A lease or a pace counts from when a job is queued, so such jobs have to start at once.
        let is_timed = M::CANCELS || self.intake.exchange.scheduler.shaping.is_some();
        let jobs = crate::nonzero("threads", threads).saturating_mul(if is_timed {
            1
        } else {
            JOBS_PER_THREAD
        });
        self.process(jobs, call).spawn_on(Executor::blocking_threads(Handle::current(), threads))
    }
}
