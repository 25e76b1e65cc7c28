//! The future that waits for a guard, and its options.

use std::borrow::Cow;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures::future::{Either, select};

use super::{Guard, Key, LockSet, Visit};
use crate::metrics::nanos;
use crate::table::{
    Access, Answer, Claim, Grant, HoldId, MeterId, Notice, PortId, Reason, Role, Terms, WaiterId,
};

/// A request for a [`Guard`], from [`LockSet::lock`] or [`LockSet::lock_all`].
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
    request: Request<'a, K>,
}

/// A place in the queue, from [`Acquire::enqueue`]. Awaiting it gives an
/// [`OwnedGuard`](crate::OwnedGuard), and dropping it gives the place up.
#[must_use = "dropping it gives up the place in the queue"]
pub struct Enqueued<K: 'static, const REFUSABLE: bool = false>(Acquire<'static, K, REFUSABLE>);

struct Request<'a, K> {
    set: Cow<'a, LockSet<K>>,
    stage: Stage<K>,
    /// Boxed, since most requests have no options and are moved about.
    terms: Option<Box<Terms>>,
}

enum Stage<K> {
    One(Claim<K>),
    All(Vec<Claim<K>>),
    /// At the table, through a port of its own.
    Made(PortId, Option<WaiterId>),
    Refused(Reason),
    Done,
}

/// The hold, with the reason if it was lost before it could be claimed.
type Granted = (HoldId, Option<Reason>);

impl<'a, K> Acquire<'a, K> {
    #[inline]
    pub(super) fn one(set: &'a LockSet<K>, claim: Claim<K>) -> Self {
        Self { request: Request { set: Cow::Borrowed(set), stage: Stage::One(claim), terms: None } }
    }

    pub(super) fn all(set: &'a LockSet<K>, claims: Vec<Claim<K>>) -> Self {
        Self {
            request: Request { set: Cow::Borrowed(set), stage: Stage::All(claims), terms: None },
        }
    }
}

impl<'a, K: Key, const REFUSABLE: bool> Acquire<'a, K, REFUSABLE> {
    /// Asks for every key as a reader. Readers hold a key together, but never pass a writer that
    /// came first.
    pub fn shared(self) -> Self {
        self.shared_if(|_| true)
    }

    /// Asks as a reader for the keys that `is_shared` picks, and as a writer for the rest.
    pub fn shared_if(mut self, mut is_shared: impl FnMut(&K) -> bool) -> Self {
        self.request
            .claims()
            .iter_mut()
            .for_each(|claim| claim.access = Access::shared_if(is_shared(&claim.key)));
        self
    }

    /// Ends the hold this long after its grant, unless it is [renewed](Guard::renew). The keys
    /// then move on whatever the holder is doing: see [`Guard::token`].
    pub fn lease(mut self, duration: Duration) -> Self {
        self.request.terms().lease = Some(nanos(duration));
        self
    }

    /// Labels the hold, for [`LockSet::holders`] and reports.
    pub fn owner(mut self, label: impl AsRef<str>) -> Self {
        self.request.terms().owner = Some(label.as_ref().into());
        self
    }

    /// Gives up, with [`Reason::TimedOut`], after waiting this long. Later requests then go ahead
    /// without this one, which leaves a gap in the key's order.
    pub fn max_wait(mut self, duration: Duration) -> Acquire<'a, K, true> {
        self.request.terms().max_wait = Some(nanos(duration));
        Acquire { request: self.request }
    }

    /// Refuses to wait, with [`Reason::KeyFull`], on a key that has this many waiting already.
    /// A refusal leaves a gap in the key's order.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    pub fn max_waiting_per_key(mut self, limit: usize) -> Acquire<'a, K, true> {
        self.request.terms().max_waiting_per_key = crate::nonzero("max_waiting_per_key", limit);
        Acquire { request: self.request }
    }

    /// Refuses to wait, with [`Reason::BufferFull`], if this many guards are waiting on the set
    /// already. A refusal leaves a gap in the key's order.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    pub fn max_waiting(mut self, limit: usize) -> Acquire<'a, K, true> {
        let terms = self.request.terms();
        (terms.max_waiting, terms.refuse_when_full) = (crate::nonzero("max_waiting", limit), true);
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
    pub fn enqueue(mut self) -> Enqueued<K, REFUSABLE> {
        self.request.join();
        let stage = std::mem::replace(&mut self.request.stage, Stage::Done);
        let set = Cow::Owned(LockSet::clone(&self.request.set));
        Enqueued(Acquire { request: Request { set, stage, terms: None } })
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
        futures::executor::block_on(self)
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
        self.request.terms().role = Role::Section { cancellable: true };
        let (hold, lost) = poll_fn(|cx| self.request.poll(cx)).await?;
        if let Some(reason) = lost {
            return Err(reason);
        }
        let guard = Guard::borrowed(&self.request.set, hold);
        match select(pin!(section), pin!(guard.lost())).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right(_) => {
                Err(self.request.set.visit().revocation(guard.hold()).unwrap_or(Reason::Forced))
            }
        }
    }
}

impl<'a, K: Key> Request<'a, K> {
    fn claims(&mut self) -> &mut [Claim<K>] {
        match &mut self.stage {
            Stage::One(claim) => std::slice::from_mut(claim),
            Stage::All(claims) => claims,
            _ => panic!("the options of a request must be set before it is polled"),
        }
    }

    fn terms(&mut self) -> &mut Terms {
        self.claims();
        self.terms.get_or_insert_with(|| Box::new(Terms::unlimited(Role::Guard)))
    }

    #[inline(always)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Granted, Reason>> {
        match self.try_at_once() {
            Some(hold) => Poll::Ready(Ok((hold, None))),
            None => self.poll_port(cx),
        }
    }

    /// Takes one free key without a port.
    #[inline(always)]
    fn try_at_once(&mut self) -> Option<HoldId> {
        if self.terms.is_some() || !matches!(self.stage, Stage::One(_)) {
            return None;
        }
        let Stage::One(claim) = std::mem::replace(&mut self.stage, Stage::Done) else {
            return None;
        };
        let granted = self.set.shared.visit_patiently().try_request(PortId::GUARDS, claim);
        granted.map_err(|claim| self.stage = Stage::One(claim)).ok()
    }

    fn poll_port(&mut self, cx: &mut Context<'_>) -> Poll<Result<Granted, Reason>> {
        // A holder that is running on another core is often about to leave. If this thread slept
        // instead, the two could go on granting a busy key to each other in their sleep.
        if self.terms.is_none()
            && matches!(self.stage, Stage::One(_))
            && self.set.shared.state.linger()
            && let Some(hold) = self.try_at_once()
        {
            return Poll::Ready(Ok((hold, None)));
        }
        self.join();
        let port = match self.stage {
            Stage::Made(port, _) => port,
            Stage::Refused(reason) => return Poll::Ready(Err(reason)),
            _ => panic!("a request was polled after it completed"),
        };
        // Declared before the visit, so that the old waker is dropped after it.
        let mut waker = Some(cx.waker().clone());
        let mut table = self.set.visit();
        let answer = match (table.next_grant(port), table.next_notice(port)) {
            (Some((grant, lost)), _) => Ok((grant.hold, lost)),
            (_, Some(Notice::Refused(_, reason))) => Err(reason),
            _ => {
                std::mem::swap(table.bell(port), &mut waker);
                return Poll::Pending;
            }
        };
        let bell = close(&mut table, port, None);
        drop(table);
        drop(bell);
        self.stage = Stage::Done;
        Poll::Ready(answer)
    }

    /// Takes the request to the table, unless it has been there.
    fn join(&mut self) {
        if !matches!(self.stage, Stage::One(_) | Stage::All(_)) {
            return;
        }
        let terms = self.terms.take().map_or(Terms::unlimited(Role::Guard), |terms| *terms);
        let is_timed = terms.is_timed();
        if is_timed {
            self.set.start_timer();
        }
        let mut table = self.set.visit();
        if is_timed {
            table.read_clock();
        }
        let port = table.open_port(MeterId::GUARDS, terms);
        // If an `Eq` panics below, dropping the request closes the port.
        let answer = match std::mem::replace(&mut self.stage, Stage::Made(port, None)) {
            Stage::One(claim) => table.request(port, 0, claim),
            Stage::All(claims) => table.request_all(port, 0, claims.into_iter()),
            _ => unreachable!("checked above"),
        };
        match answer {
            Answer::Granted(hold) => table.defer(port, Grant { slot: 0, hold }),
            Answer::Waiting(waiter) => self.stage = Stage::Made(port, Some(waiter)),
            Answer::Refused(reason) => {
                table.close_port(port, []);
                self.stage = Stage::Refused(reason);
            }
        }
    }

    #[inline(always)]
    fn guard(&self, hold: HoldId) -> Guard<'a, K> {
        Guard::new(self.set.clone(), hold)
    }
}

#[must_use = "drop the waker after the visit"]
fn close<K>(table: &mut Visit<'_, K>, port: PortId, waiter: Option<WaiterId>) -> Option<Waker> {
    let bell = table.bell(port).take();
    table.close_port(port, waiter.map(|waiter| (0, waiter)));
    bell
}

impl<K> Drop for Request<'_, K> {
    #[inline]
    fn drop(&mut self) {
        if let Stage::Made(port, waiter) = self.stage {
            let bell = close(&mut self.set.visit(), port, waiter);
            drop(bell);
        }
    }
}

// No field is ever pinned.
impl<K, const REFUSABLE: bool> Unpin for Acquire<'_, K, REFUSABLE> {}

impl<'a, K: Key> Future for Acquire<'a, K, false> {
    type Output = Guard<'a, K>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (hold, _) = ready!(self.request.poll(cx)).expect("only a refusable request is refused");
        Poll::Ready(self.request.guard(hold))
    }
}

impl<'a, K: Key> Future for Acquire<'a, K, true> {
    type Output = Result<Guard<'a, K>, Reason>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (hold, lost) = ready!(self.request.poll(cx))?;
        Poll::Ready(lost.map_or_else(|| Ok(self.request.guard(hold)), Err))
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
