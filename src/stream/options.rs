//! The options of a Lock, which are the same on records, chunks and batches.

use std::borrow::Cow;
use std::time::Duration;

use futures::FutureExt;

use super::buffer::Buffer;
use super::intake::Drain;
use super::mode::{Cancelling, Keep, Mode};
use super::scheduler::second_grant::Granter;
use super::{Attempt, Fallible, Lock, Process, Quota, WithAttempt};
use crate::metrics::nanos;
use crate::nonzero;

impl<B: Buffer, M: Mode> Lock<B, M> {
    /// Runs `section` on each record while it holds its keys, at most `concurrency` at once, and
    /// yields the outputs as they finish. This is Lock, critical section and Unlock in one operator.
    ///
    /// A waiting record takes none of the `concurrency`. A section's keys are freed before its
    /// output is yielded.
    ///
    /// In a Tokio service, end the chain with [`spawned`](Process::spawned), which runs the sections
    /// on every core. Without it they run on the task that polls the stream, so they can borrow and
    /// need no runtime, but pause while the body of a loop over `next()` awaits.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let posted: Vec<_> = stream::iter([(7, "open"), (8, "open"), (7, "close")])
    ///     .lock_by(&accounts, |event| event.0)
    ///     .process(256, |event| async move { event })
    ///     .collect()
    ///     .await;
    /// let of_7: Vec<_> = posted.iter().filter(|event| event.0 == 7).map(|event| event.1).collect();
    /// assert_eq!(of_7, ["open", "close"]);
    /// # });
    /// ```
    ///
    /// # Panics
    ///
    /// If `concurrency` is 0.
    #[track_caller]
    pub fn process<S, Fut>(self, concurrency: usize, section: S) -> Process<B, S, M>
    where
        M: Keep<B::Work>,
        S: FnMut(B::Work) -> Fut,
        Fut: Future,
    {
        Process::new(self.intake, concurrency, section)
    }

    /// [`process`](Self::process) for a section that needs its [`Attempt`], to send the fencing
    /// token with a request or to renew a [lease](Self::lease).
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let tokens: Vec<u64> = stream::iter([7, 7])
    ///     .lock_by(&accounts, |account| *account)
    ///     .process_with(256, |_account, attempt| async move { attempt.token() })
    ///     .collect()
    ///     .await;
    /// assert!(tokens[0] < tokens[1]);
    /// # });
    /// ```
    ///
    /// # Panics
    ///
    /// If `concurrency` is 0.
    #[track_caller]
    pub fn process_with<S, Fut>(
        self,
        concurrency: usize,
        section: S,
    ) -> Process<B, WithAttempt<S>, M>
    where
        M: Keep<B::Work>,
        S: FnMut(B::Work, Attempt) -> Fut,
        Fut: Future,
    {
        Process::new(self.intake, concurrency, WithAttempt(section))
    }

    /// [`process`](Self::process) for a section that can fail, and so can be
    /// [retried](Process::retry). The section also gets its [`Attempt`], with the fencing token.
    ///
    /// It works on a clone. A record that fails comes back in [`Error::Section`](crate::Error)
    /// still holding its keys, so nothing later on them runs until you settle or drop it.
    /// [`on_failure`](Process::on_failure) deals with failures inside the operator instead.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{Error, LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let mut posted = stream::iter([(7, -5), (7, 20)])
    ///     .lock_by(&accounts, |credit| credit.0)
    ///     .try_process(256, |credit, _attempt| async move {
    ///         if credit.1 < 0 { Err("negative") } else { Ok(credit.1) }
    ///     });
    /// let mut dead_letters = Vec::new();
    /// while let Some(result) = posted.next().await {
    ///     if let Err(Error::Section { record, .. }) = result {
    ///         dead_letters.push(record.settle());
    ///     }
    /// }
    /// assert_eq!(dead_letters, [(7, -5)]);
    /// # });
    /// ```
    ///
    /// # Panics
    ///
    /// If `concurrency` is 0.
    #[track_caller]
    pub fn try_process<S, Fut, U, E>(
        self,
        concurrency: usize,
        section: S,
    ) -> Process<B, Fallible<S>, Cancelling>
    where
        B::Work: Clone,
        S: FnMut(B::Work, Attempt) -> Fut,
        Fut: Future<Output = Result<U, E>>,
    {
        Process::new(self.intake, concurrency, Fallible(section))
    }

    /// Names the Lock in reports and metrics. The default is its place in the source.
    ///
    /// Locks with one name are measured together, and the set keeps each name's measurements for
    /// its whole life, so do not make a name for each request.
    #[track_caller]
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.with(|intake| intake.connection.name = name.into())
    }

    /// Tells reports how many records the source has that the Lock has not read, so that they can
    /// say whether it is [falling behind](crate::Lag). `unread` may answer `None` when it does not know.
    ///
    /// It is called for each report, on that report's thread, and by the watchdog's thread a few
    /// times in each window. So it should not block. A panic in it counts as `None`. A Kafka consumer gives its own lag.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let (sender, mut receiver) = tokio::sync::mpsc::channel(100);
    /// let channel = sender.downgrade();
    /// let mut posted = stream::poll_fn(|cx| receiver.poll_recv(cx))
    ///     .lock_by(&accounts, |account| *account)
    ///     .lag(move || channel.upgrade().map(|it| (it.max_capacity() - it.capacity()) as u64))
    ///     .process(1, |account| async move { account });
    /// for account in [7, 8, 9] {
    ///     sender.send(account).await.unwrap();
    /// }
    /// posted.next().await;
    /// assert!(accounts.report().lag.is_some_and(|lag| lag.records > 0));
    /// # }
    /// ```
    #[track_caller]
    pub fn lag(self, unread: impl Fn() -> Option<u64> + Send + Sync + 'static) -> Self {
        self.with(|intake| intake.connection.source().lag = Some(Box::new(unread)))
    }

    /// Labels the Lock's holds, for [`holders`](crate::LockSet::holders) and reports.
    #[track_caller]
    pub fn owner(self, label: impl AsRef<str>) -> Self {
        self.with(|intake| intake.connection.terms.owner = Some(label.as_ref().into()))
    }

    /// Stops reading the input while this many records are in the buffer. Records that are granted
    /// still come out, and none is lost. The default is 65,536, or as many records of a large type as
    /// fit in 256 MiB.
    #[track_caller]
    pub fn max_waiting(self, limit: usize) -> Self {
        let limit = nonzero("max_waiting", limit);
        self.with(|intake| intake.connection.max_waiting = limit)
    }

    /// Stops reading the input while this many of the Lock's records hold keys, as happens when
    /// replies never come. Records that are already waiting can still be granted. The default is
    /// 1,048,576.
    #[track_caller]
    pub fn max_held(self, limit: usize) -> Self {
        let limit = nonzero("max_held", limit);
        self.with(|intake| intake.connection.terms.max_held = limit)
    }

    /// Goes on reading when the buffer is full, and hands back each record that would have to wait,
    /// with [`Reason::BufferFull`](crate::Reason). That leaves a gap in its keys' order.
    #[track_caller]
    pub fn refuse_when_full(self) -> Lock<B, M::Refusing> {
        self.with(|intake| intake.connection.refuses_when_full = true)
    }

    /// Hands a record back, with [`Reason::KeyFull`](crate::Reason), if this many are already
    /// waiting on one of its keys. A stuck key then cannot fill the buffer and stop the others, but
    /// each refusal leaves a gap in that key's order. `None` sets no limit.
    #[track_caller]
    pub fn max_waiting_per_key(self, limit: impl Into<Option<usize>>) -> Lock<B, M::Refusing> {
        let limit = nonzero("max_waiting_per_key", limit.into().unwrap_or(usize::MAX));
        self.with(|intake| intake.connection.terms.max_waiting_per_key = limit)
    }

    /// Hands a record back, with [`Reason::TimedOut`](crate::Reason), once it has waited this long.
    /// It leaves all its queues, and so leaves a gap in its keys' order. `None` sets no limit.
    #[track_caller]
    pub fn max_wait(self, duration: impl Into<Option<Duration>>) -> Lock<B, M::Refusing> {
        self.with(|intake| intake.connection.terms.max_wait = duration.into().map(nanos))
    }

    /// Limits how long a record may hold its keys without renewing. `None` sets no limit.
    ///
    /// In the pair, the lease starts at the grant. When it ends the keys move on at once, and the
    /// holder can learn that from its [guard](crate::Locked::guard). A record whose lease ends
    /// before it has left the Lock is handed back.
    ///
    /// In `process`, the lease covers one attempt, less any time in which the section could have gone
    /// on and its operator was not polled. When it ends the section is cancelled, and the record
    /// comes back with [`Reason::LeaseEnded`](crate::Reason), still holding its keys.
    ///
    /// Cancelling does not undo a request that was already sent. To be safe from one that lands
    /// late, send the [token](crate::Guard::token) with it, and have the receiver refuse old ones.
    #[track_caller]
    pub fn lease(self, duration: impl Into<Option<Duration>>) -> Lock<B, Cancelling> {
        self.with(|intake| intake.connection.terms.lease = duration.into().map(nanos))
    }

    /// Limits how often each key's sections start, or its records leave the Lock. A retry is a start,
    /// and a chunk is one start. `None` sets no limit.
    ///
    /// A record that waits for its pace has its keys, but no worker and no lease, and uses no
    /// attempt. A key is forgotten once its quota is whole again. Each Lock has its own pace.
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{LockSet, LockStreamExt, Quota};
    /// use tokio::time::Instant;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let (endpoints, began) = (LockSet::<&str>::new("endpoints"), Instant::now());
    /// let sent: Vec<_> = stream::iter(["a", "a", "b"])
    ///     .lock_by(&endpoints, |endpoint| *endpoint)
    ///     .rate_per_key(Quota::per_second(2))
    ///     .process(8, |endpoint| async move { (endpoint, began.elapsed().as_millis()) })
    ///     .collect()
    ///     .await;
    /// assert_eq!(sent, [("a", 0), ("b", 0), ("a", 500)]);
    /// # }
    /// ```
    #[track_caller]
    pub fn rate_per_key(self, quota: impl Into<Option<Quota>>) -> Self {
        let quota = quota.into();
        self.with(|intake| {
            let scheduler = &mut intake.exchange.scheduler;
            if quota.is_some() {
                scheduler.shaping().pace.get_or_insert_default();
            }
            scheduler.shaping.iter_mut().for_each(|shaping| shaping.labels.quota = quota);
        })
    }

    /// Stops reading the input when `signal` completes, and ends once what is inside has finished.
    ///
    /// After `grace`, what is left is handed back in input order with
    /// [`Reason::Drained`](crate::Reason), without its keys. `process` cancels its sections first,
    /// and each record says how many [attempts](crate::HandedBack::attempts) at it began. A record
    /// whose back-off would end after that comes back at once, and so do the later ones on its keys.
    ///
    /// The grace starts when the operator is next polled after the signal. To keep what the input
    /// has not given yet, as in a channel, [`lend`](crate::LockStreamExt::lend) it to the Lock.
    ///
    /// ```
    /// use std::time::Duration;
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    /// use tokio::time::sleep;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let shutdown = sleep(Duration::from_secs(1));
    /// let done = stream::repeat(7)
    ///     .lock_by(&accounts, |account| *account)
    ///     .max_waiting(3)
    ///     .drain_on(shutdown, Duration::from_secs(30))
    ///     .process(8, |_| sleep(Duration::from_secs(2)));
    /// assert_eq!(done.count().await, 4);
    /// # }
    /// ```
    #[track_caller]
    pub fn drain_on(
        self,
        signal: impl Future + Send + 'static,
        grace: Duration,
    ) -> Lock<B, Cancelling> {
        self.with(|intake| {
            intake.track();
            intake.input.drain = Some(Box::new(Drain::Armed(signal.map(drop).boxed(), grace)));
        })
    }

    /// Turns on the error port and sets nothing. No later option but `in_chunks` and `in_batches`
    /// changes the Lock's type, so each can be set or not as a configuration says.
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # let sheds_load = true;
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let mut lock = stream::iter([7]).lock_by(&accounts, |account| *account).with_error_port();
    /// if sheds_load {
    ///     lock = lock.refuse_when_full();
    /// }
    /// ```
    #[track_caller]
    pub fn with_error_port(self) -> Lock<B, Cancelling> {
        self.with(|_| {})
    }
}

impl<B: Buffer, M> Lock<B, M> {
    /// Has each record also get its keys from `granter`.
    #[doc(hidden)]
    #[track_caller]
    pub fn with_second_grant(self, granter: impl Granter<B::Key> + 'static) -> Lock<B, Cancelling> {
        self.with(|intake| intake.set_granter(Box::new(granter)))
    }
}
