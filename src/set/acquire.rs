//! The future that waits for a guard, and its options.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::{Either, select};

use super::request::Request;
use super::{Guard, Key};
use crate::metrics::nanos;
use crate::nonzero;
use crate::table::{Access, Reason, State};

/// A request for a [`Guard`], from [`lock`](crate::LockSet::lock) or
/// [`lock_all`](crate::LockSet::lock_all).
///
/// Awaiting it gives the guard. An option that can refuse it sets `REFUSABLE`, and then it gives a
/// `Result` with the [`Reason`].
///
/// ```
/// use std::time::Duration;
/// use lockset::{LockSet, Reason};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let accounts = LockSet::<u64>::new("accounts");
/// let first = accounts.lock(7).lease(Duration::from_secs(5)).owner("audit").await;
/// let hasty = accounts.lock(7).max_wait(Duration::from_secs(1)).await;
/// assert_eq!(hasty.unwrap_err(), Reason::TimedOut);
///
/// let second = accounts.lock(7).await; // when the lease ends
/// assert!(first.is_lost() && second.token() > first.token());
/// # }
/// ```
///
/// # Panics
///
/// An option panics if the request has already been polled.
#[must_use = "a request does nothing until it is awaited"]
pub struct Acquire<'a, K, const REFUSABLE: bool = false> {
    pub(super) request: Request<'a, K>,
}

/// A place in the queue, from [`Acquire::enqueue`]. Awaiting it gives an
/// [`OwnedGuard`](crate::OwnedGuard), and dropping it gives the place up.
#[must_use = "dropping it gives up the place in the queue"]
pub struct Enqueued<K: 'static, const REFUSABLE: bool = false>(Acquire<'static, K, REFUSABLE>);

impl<'a, K: Key, const REFUSABLE: bool> Acquire<'a, K, REFUSABLE> {
    /// Asks for every key as a reader. Readers hold a key together, but never pass a writer that
    /// came first.
    pub fn shared(self) -> Self {
        self.shared_if(|_| true)
    }

    /// Asks as a reader for the keys that `is_shared` picks, and as a writer for the rest.
    pub fn shared_if(mut self, mut is_shared: impl FnMut(&K) -> bool) -> Self {
        for key in &mut self.request.options().keys {
            key.access = Access::shared_if(is_shared(&key.key));
        }
        self
    }

    /// Ends the hold this long after its grant, unless it is [renewed](Guard::renew). The keys
    /// then move on whatever the holder is doing: see [`Guard::token`].
    ///
    /// If the lease ends before the request has been awaited, one that can be refused gives
    /// [`Reason::LeaseEnded`], and any other joins its queues again. `None` sets no lease.
    pub fn lease(mut self, duration: impl Into<Option<Duration>>) -> Self {
        self.request.options().terms.lease = duration.into().map(nanos);
        self
    }

    /// Labels the hold, for [`holders`](crate::LockSet::holders) and reports.
    pub fn owner(mut self, label: impl AsRef<str>) -> Self {
        self.request.options().terms.owner = Some(label.as_ref().into());
        self
    }

    /// Gives up, with [`Reason::TimedOut`], after waiting this long. Later requests then go ahead
    /// without this one, which leaves a gap in the key's order.
    /// `None` sets no limit.
    pub fn max_wait(mut self, duration: impl Into<Option<Duration>>) -> Acquire<'a, K, true> {
        self.request.options().terms.max_wait = duration.into().map(nanos);
        Acquire { request: self.request }
    }

    /// Refuses to wait, with [`Reason::KeyFull`], on a key that has this many waiting already.
    /// A refusal leaves a gap in the key's order. `None` sets no limit.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    #[track_caller]
    pub fn max_waiting_per_key(mut self, limit: impl Into<Option<usize>>) -> Acquire<'a, K, true> {
        let limit = nonzero("max_waiting_per_key", limit.into().unwrap_or(usize::MAX));
        self.request.options().terms.max_waiting_per_key = limit;
        Acquire { request: self.request }
    }

    /// Refuses to wait, with [`Reason::BufferFull`], if this many guards are waiting on the set
    /// already. A refusal leaves a gap in the key's order. `None` sets no limit.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    #[track_caller]
    pub fn max_waiting(mut self, limit: impl Into<Option<usize>>) -> Acquire<'a, K, true> {
        let limit = nonzero("max_waiting", limit.into().unwrap_or(usize::MAX));
        self.request.options().max_waiting = limit as u64;
        Acquire { request: self.request }
    }

    /// Joins the queue now, to be awaited later or in another task. Spawned tasks start in any
    /// order, so call this before `spawn` to keep the order of the calls.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() {
    /// let accounts = lockset::LockSet::<u64>::new("accounts");
    /// let (first, second) = (accounts.lock(7).enqueue(), accounts.lock(7).enqueue());
    /// let second = tokio::spawn(async { second.await.token() });
    /// let first = tokio::spawn(async { first.await.token() });
    /// assert!(first.await.unwrap() < second.await.unwrap());
    /// # }
    /// ```
    pub fn enqueue(self) -> Enqueued<K, REFUSABLE> {
        Enqueued(Acquire { request: self.request.enqueue() })
    }

    /// Waits by blocking the thread. This is for plain threads, not for async code.
    ///
    /// ```
    /// let accounts = lockset::LockSet::<u64>::new("accounts");
    /// let guard = accounts.lock(7).blocking();
    /// assert!(guard.unlock());
    /// ```
    pub fn blocking(self) -> <Self as Future>::Output
    where
        Self: Future,
    {
        futures::executor::block_on(tokio::task::unconstrained(self))
    }

    /// Runs `section` under the lock. With a [`lease`](Self::lease) as its maximum duration, the
    /// section is cancelled when that passes, and only then do the keys move on.
    ///
    /// Cancelling does not undo a request that the section has already sent.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let accounts = lockset::LockSet::<u64>::new("accounts");
    /// let hung = accounts.lock(7).lease(Duration::from_secs(5)).run(std::future::pending::<()>());
    /// assert_eq!(hung.await, Err(lockset::Reason::LeaseEnded));
    /// assert_eq!(accounts.lock(7).run(async { 1 + 1 }).await, Ok(2));
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The reason why the request was refused, or the section cancelled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future cancels the section, and then frees the keys.
    pub async fn run<F: Future>(mut self, section: F) -> Result<F::Output, Reason> {
        let options = self.request.options();
        (options.state, options.terms.lease_starts_at_grant) = (State::Running, false);
        let hold = poll_fn(|cx| self.request.poll(cx, true)).await?;
        let guard = Guard::borrowed(&self.request.set, hold);
        match select(pin!(section), pin!(guard.lost())).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right(_) => {
                Err(self.request.set.table().cancellation(hold).unwrap_or(Reason::Forced))
            }
        }
    }
}

// No field is ever pinned.
impl<K, const REFUSABLE: bool> Unpin for Acquire<'_, K, REFUSABLE> {}

impl<'a, K: Key> Future for Acquire<'a, K, false> {
    type Output = Guard<'a, K>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let hold = ready!(self.request.poll(cx, false)).expect("it has no option that refuses");
        Poll::Ready(Guard::new(self.request.set.clone(), hold))
    }
}

impl<'a, K: Key> Future for Acquire<'a, K, true> {
    type Output = Result<Guard<'a, K>, Reason>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.request.poll(cx, true).map_ok(|hold| Guard::new(self.request.set.clone(), hold))
    }
}

impl<K: Key, const REFUSABLE: bool> Future for Enqueued<K, REFUSABLE>
where
    Acquire<'static, K, REFUSABLE>: Future,
{
    type Output = <Acquire<'static, K, REFUSABLE> as Future>::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl<K, const REFUSABLE: bool> fmt::Debug for Acquire<'_, K, REFUSABLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").field("set", &self.request.set.name()).finish_non_exhaustive()
    }
}

impl<K, const REFUSABLE: bool> fmt::Debug for Enqueued<K, REFUSABLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Enqueued").field(&self.0).finish()
    }
}
