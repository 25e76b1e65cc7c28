//! A request for a lock in a store, and its options.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Either, select};
use tokio::sync::watch;

use super::ask::Ask;
use super::client::{Event, driver_gone};
use super::clock::POLL_EVERY;
use super::error::check_text;
use super::guard::Progress;
use super::scope::Scope;
use super::{Store, StoreError, StoreGuard};

const DEFAULT_ATTEMPTS: u32 = 5;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
/// A request is written in one statement, and read again in each round while it waits.
pub(super) const MAX_NAMES: usize = 10_000;

/// A request for one or more names, from [`Store::lock`]. Awaiting it gives a [`StoreGuard`].
///
/// Requests are granted in the order in which they reach the store, and it is not re-entrant.
///
/// # Errors
///
/// [`StoreError::Busy`] if it may wait no longer, and [`StoreError::Unavailable`] if it could not
/// join the queue. Once it has, it rides out an outage; one longer than the lease costs it its place.
/// [`StoreError::ScopeChanged`] if a lock type gave the name, and would give another by now.
///
/// # Cancel safety
///
/// Dropping the future gives up its place, or the hold if that had just been granted.
#[derive(Debug)]
#[must_use = "a request does nothing until it is awaited"]
pub struct StoreLock {
    pub(super) store: Store,
    names: Vec<String>,
    owner: Arc<str>,
    max_wait: Option<Duration>,
    retry: Option<(u32, Duration)>,
    takes_over: bool,
    clears_on_restart: bool,
    /// The scopes that lock types had when they gave these names.
    pub(super) scopes: Vec<Scope>,
}

impl Store {
    /// Asks for a name: any text of 1 to 1,024 bytes without NUL, compared exactly.
    pub fn lock(&self, name: impl Into<String>) -> StoreLock {
        self.lock_all([name])
    }

    /// Asks for up to 10,000 names at once, and so without deadlock. A repeated name counts once.
    pub fn lock_all(&self, names: impl IntoIterator<Item = impl Into<String>>) -> StoreLock {
        let names: Vec<_> = names.into_iter().map(Into::into).collect();
        StoreLock {
            store: self.clone(),
            scopes: Scope::of_names(&names),
            names,
            owner: self.0.owner.clone(),
            max_wait: None,
            retry: None,
            takes_over: false,
            clears_on_restart: false,
        }
    }

    /// Takes a name if nobody holds it or waits for it.
    ///
    /// # Errors and cancel safety
    ///
    /// As for a [`StoreLock`].
    pub async fn try_lock(
        &self,
        name: impl Into<String>,
    ) -> Result<Option<StoreGuard>, StoreError> {
        match self.lock(name).max_wait(Duration::ZERO).await {
            Err(StoreError::Busy) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// Sorts names, drops repeats, and checks that they can be stored.
pub(super) fn check_names(names: &mut Vec<String>) -> Result<(), StoreError> {
    names.sort_unstable();
    names.dedup();
    if names.len() > MAX_NAMES {
        return Err(StoreError::Invalid(format!(
            "a request has {} names, and the limit is {MAX_NAMES}",
            names.len()
        )));
    }
    names.iter().try_for_each(|name| check_text("name", name))
}

impl StoreLock {
    /// Labels this hold, in place of the store's [owner](super::StoreOptions::owner).
    pub fn owner(self, owner: impl AsRef<str>) -> Self {
        Self { owner: owner.as_ref().into(), ..self }
    }

    /// Gives up after waiting this long in the queue. With zero it does not join the queue.
    pub fn max_wait(self, limit: Duration) -> Self {
        Self { max_wait: Some(limit), ..self }
    }

    /// Gives up after five attempts a minute apart. It keeps its place in the queue in between,
    /// so it is granted as soon as its turn comes.
    pub fn retry(self) -> Self {
        self.retry_every(DEFAULT_INTERVAL, DEFAULT_ATTEMPTS)
    }

    /// [`retry`](Self::retry), with this many attempts this far apart.
    ///
    /// # Panics
    ///
    /// If `attempts` is 0.
    #[track_caller]
    pub fn retry_every(self, interval: Duration, attempts: u32) -> Self {
        crate::nonzero("attempts", attempts as usize);
        Self { retry: Some((attempts, interval)), ..self }
    }

    /// Instead of giving up after the last [attempt](Self::retry), releases by force any hold that
    /// has stood in the way since the first, and starts the attempts again. It passes no waiter.
    pub fn take_over(self) -> Self {
        Self {
            retry: self.retry.or(Some((DEFAULT_ATTEMPTS, DEFAULT_INTERVAL))),
            takes_over: true,
            ..self
        }
    }

    /// Marks a [fixed](Self::for_fixed_time) hold to be cleared when a store is next opened as this
    /// [node](super::StoreOptions::node).
    pub fn clear_on_restart(self) -> Self {
        Self { clears_on_restart: true, ..self }
    }

    /// Takes the names for `time`, whatever becomes of this process, and returns the token for
    /// [`Store::unlock`] and [`Store::renew`]. Nothing renews the hold by itself.
    ///
    /// # Errors and cancel safety
    ///
    /// As for awaiting the request.
    pub async fn for_fixed_time(self, time: Duration) -> Result<u64, StoreError> {
        let ask = self.ask(Some(time))?;
        let StoreGuard { request, token, .. } = self.acquire(ask).await?;
        request.keep();
        Ok(token)
    }

    pub(super) fn ask(&self, fixed: Option<Duration>) -> Result<Ask, StoreError> {
        let invalid = |cause: &str| Err(StoreError::Invalid(cause.into()));
        let node = self.store.0.node.clone().filter(|_| self.clears_on_restart);
        if self.clears_on_restart && (node.is_none() || fixed.is_none()) {
            return invalid(
                "`clear_on_restart` needs a fixed time, and a store that was opened as a node",
            );
        }
        if fixed == Some(Duration::ZERO) {
            return invalid("a lock cannot be taken for no time");
        }
        check_text("owner", &self.owner)?;
        let mut names = self.names.clone();
        check_names(&mut names)?;
        Ok(Ask {
            names,
            tokens: 1,
            owner: self.owner.clone(),
            waits: self.max_wait != Some(Duration::ZERO),
            fixed,
            node,
            program: self.store.0.program.clone(),
        })
    }

    pub(super) async fn acquire(&self, ask: Ask) -> Result<StoreGuard, StoreError> {
        self.acquire_and_tell(ask, || {}).await
    }

    /// `on_loss` is called on the driver's thread, once the guard knows that it has been lost.
    pub(super) async fn acquire_and_tell(
        &self,
        ask: Ask,
        on_loss: impl Fn() + Send + 'static,
    ) -> Result<StoreGuard, StoreError> {
        let (progress, mut events) = watch::channel(Progress::default());
        let listener = Box::new(move |event| {
            let is_loss = matches!(event, Event::Lost(_));
            progress.send_modify(|progress| progress.hear(event));
            if is_loss {
                on_loss();
            }
        });
        let request = self.store.0.client.ask(ask, listener);

        let answer = {
            let answer = answer(events.clone());
            // Patience counts from joining the queue, so a free lock is granted however short it is.
            let give_up = async {
                if events.wait_for(|progress| progress.is_queued).await.is_err() {
                    std::future::pending::<()>().await;
                }
                let limit = self.max_wait.unwrap_or(Duration::MAX);
                match select(pin!(self.attempt()), crate::set::sleep(limit)).await {
                    Either::Left((error, _)) => error,
                    Either::Right(_) => StoreError::Busy,
                }
            };
            match select(pin!(answer), pin!(give_up)).await {
                Either::Left((answer, _)) => answer?,
                Either::Right((error, _)) => return Err(error),
            }
        };
        match answer {
            Event::Granted { token, lease } => {
                let guard = StoreGuard { request, token, lease, events, store: self.store.clone() };
                self.check_scopes().await.map(|()| guard)
            }
            Event::Failed(error) => Err(error),
            _ => Err(StoreError::Busy),
        }
    }

    /// No scope changes under a hold, so one that is current after the grant stays so.
    async fn check_scopes(&self) -> Result<(), StoreError> {
        if self.scopes.is_empty() {
            return Ok(());
        }
        let scopes = self.scopes.clone();
        let stored = self.store.read(move |tenant| Scope::reads(&scopes, tenant)).await?;
        Scope::check(&self.scopes, &stored)
    }

    /// Waits out the attempts, and returns why the request ends.
    async fn attempt(&self) -> StoreError {
        let Some((attempts, interval)) = self.retry else { return std::future::pending().await };
        let all_attempts = interval.saturating_mul(attempts - 1);
        if !self.takes_over {
            crate::set::sleep(all_attempts).await;
            return StoreError::Busy;
        }
        // A failure here is an outage, which the request rides out.
        loop {
            let mut in_the_way = Vec::new();
            for name in &self.names {
                in_the_way.extend(self.store.check(name).await.ok().and_then(|state| state.hold));
            }
            crate::set::sleep(all_attempts).await;
            for hold in in_the_way {
                let _ = self.store.force_release(&hold.name, Some(hold.token)).await;
            }
            crate::set::sleep(interval.max(POLL_EVERY)).await;
        }
    }
}

async fn answer(mut events: watch::Receiver<Progress>) -> Result<Event, StoreError> {
    let progress = events.wait_for(|progress| progress.answer.is_some()).await;
    progress.ok().and_then(|progress| progress.answer.clone()).ok_or_else(driver_gone)
}

impl IntoFuture for StoreLock {
    type Output = Result<StoreGuard, StoreError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move { self.acquire(self.ask(None)?).await }.boxed()
    }
}
