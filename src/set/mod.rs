//! A table shared between tasks and threads: its mutex, wakers, timers and guards.

mod acquire;
mod clock;
mod guard;
mod inspect;
#[cfg(all(test, lockset_loom))]
mod loom_tests;
mod signal;
pub(crate) mod sync;
mod visit;
mod watchdog;

use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use acquire::{Acquire, Enqueued};
pub(crate) use clock::sleep;
pub use guard::{Guard, Lost, OwnedGuard};
pub(crate) use guard::{HeldKeys, Renew};
pub(crate) use signal::{Listener, MAIL, Signal};
pub(crate) use visit::Visit;

use crate::metrics::{Metrics, nanos};
use crate::table::{Access, Claim, PortId};

/// What a [`LockSet`] can be keyed by: any owned `Hash + Eq` value. A tuple or struct is a
/// composite key.
///
/// `Hash` and `Drop` run outside the set's mutex. `Eq` runs inside it, as does `Clone` for a
/// report, so those two must not use the set. If one of them panics the set stays usable, though
/// the key in hand is then dropped inside it too.
pub trait Key: Hash + Eq + Send + 'static {}

impl<K: Hash + Eq + Send + 'static> Key for K {}

/// A set of keys, each with one holder at a time and a first-in, first-out queue.
///
/// Clones share the set. Any number of [Locks](crate::LockStreamExt), over different record types
/// and on different threads, can use it beside any number of guards. A key that nobody holds or
/// waits for takes no room. Like a `HashMap`, a set keeps the room that its busiest moment needed,
/// and gives it back when it is next empty.
///
/// ```
/// use lockset::LockSet;
///
/// # futures::executor::block_on(async {
/// let accounts = LockSet::<u64>::new("accounts");
/// let guard = accounts.lock(7).await;
/// assert!(accounts.try_lock(7).is_none());
/// assert!(accounts.try_lock(8).is_some());
/// drop(guard);
/// assert_eq!(accounts.metrics().held, 0);
/// # });
/// ```
pub struct LockSet<K> {
    shared: Arc<Shared<K>>,
}

pub(crate) struct Shared<K> {
    name: String,
    hasher: ahash::RandomState,
    clock: clock::Clock,
    /// This set without its key type, for the watchdog.
    as_watched: Weak<dyn watchdog::Watched>,
    state: sync::Mutex<visit::State<K>>,
}

impl<K: Key> LockSet<K> {
    /// Makes an empty set. The name appears in reports, logs and metric labels.
    pub fn new(name: impl Into<String>) -> Self {
        let shared = Arc::new_cyclic(|weak: &Weak<Shared<K>>| Shared {
            name: name.into(),
            hasher: ahash::RandomState::new(),
            clock: clock::Clock::new(),
            as_watched: weak.clone(),
            state: sync::Mutex::new(visit::State::new()),
        });
        Self { shared }
    }

    /// Waits for a key, and gives a guard that holds it until it is dropped.
    ///
    /// The lock is not re-entrant: a task that asks for a key that it holds waits for ever.
    ///
    /// # Cancel safety
    ///
    /// The request joins the queue when it is first polled. Dropping it gives up that place, and
    /// passes the key on if it had just been granted.
    #[inline]
    pub fn lock(&self, key: K) -> Acquire<'_, K> {
        Acquire::one(self, self.claim(key))
    }

    /// Waits for several keys at once, without the risk of deadlock that taking them in turn has.
    /// A repeated key counts once, and with no keys there is no wait.
    ///
    /// ```
    /// # futures::executor::block_on(async {
    /// let accounts = lockset::LockSet::<u64>::new("accounts");
    /// let _both = accounts.lock_all([7, 8]).await;
    /// assert!(accounts.try_lock(8).is_none());
    /// # });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock): dropping the request leaves all its queues.
    pub fn lock_all(&self, keys: impl IntoIterator<Item = K>) -> Acquire<'_, K> {
        Acquire::all(self, keys.into_iter().map(|key| self.claim(key)).collect())
    }

    /// Takes a key if nobody holds it or waits for it.
    #[inline]
    pub fn try_lock(&self, key: K) -> Option<Guard<'_, K>> {
        let claim = self.claim(key);
        let granted = self.shared.visit_patiently().try_request(PortId::GUARDS, claim);
        granted.ok().map(|hold| Guard::borrowed(self, hold))
    }

    /// Frees the [detached](Guard::detach) hold that has this key and token, outside a stream.
    /// Returns false, frees nothing and counts the unlock as unmatched if there is none.
    pub fn unlock(&self, key: &K, token: u64) -> bool {
        self.unlock_detached(key, Some(token))
    }

    pub(crate) fn unlock_detached(&self, key: &K, token: Option<u64>) -> bool {
        let claim = self.claim(key);
        self.visit().release_detached(&claim, token)
    }

    /// Hashes a key, or a reference to one, as an exclusive claim.
    #[inline]
    pub(crate) fn claim<Q: Hash>(&self, key: Q) -> Claim<Q> {
        Claim { hash: self.shared.hasher.hash_one(&key) as u32, key, access: Access::Exclusive }
    }
}

impl<K> LockSet<K> {
    /// Sets the window over which reports measure rates and growth. The default is 10 seconds.
    ///
    /// # Panics
    ///
    /// If `window` is zero.
    #[must_use]
    pub fn with_window(self, window: Duration) -> Self {
        assert!(!window.is_zero(), "the window must not be zero");
        self.visit().state().history.window = nanos(window);
        self
    }

    /// Sets how long a key may have waiters and no release before that is reported, and logged,
    /// as a stall. The default is 10 seconds. A stall frees nothing.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[must_use]
    pub fn with_stall_after(self, limit: Duration) -> Self {
        assert!(!limit.is_zero(), "the stall limit must not be zero");
        self.visit().state().history.stall_after = nanos(limit);
        self
    }

    /// The name that the set was made with.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The levels and totals now. This is cheap; [`report`](Self::report) says what they mean.
    pub fn metrics(&self) -> Metrics {
        Metrics::of_set(&self.visit())
    }

    #[cfg(feature = "arrow")]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// The set without its key type, for a handle that only renews.
    pub(crate) fn renewer(&self) -> Arc<dyn Renew>
    where
        K: Key,
    {
        self.shared.clone()
    }

    #[inline]
    pub(crate) fn visit(&self) -> Visit<'_, K> {
        self.shared.visit()
    }
}

/// A set that is not kept alive.
#[cfg(feature = "_store")]
pub(crate) struct WeakSet<K>(Weak<Shared<K>>);

#[cfg(feature = "_store")]
impl<K> WeakSet<K> {
    pub fn new(set: &LockSet<K>) -> Self {
        Self(Arc::downgrade(&set.shared))
    }

    pub fn upgrade(&self) -> Option<LockSet<K>> {
        self.0.upgrade().map(|shared| LockSet { shared })
    }
}

impl<K> Clone for LockSet<K> {
    #[inline]
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone() }
    }
}

impl<K> fmt::Debug for LockSet<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockSet").field("name", &self.name()).finish_non_exhaustive()
    }
}
