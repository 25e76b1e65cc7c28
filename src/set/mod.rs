//! A table shared between tasks and threads: its mutex, wakers, timers and guards.

mod access;
mod acquire;
mod clock;
#[cfg(feature = "_store")]
mod deferred;
mod guard;
mod held_back;
mod holds;
mod inspect;
mod reach;
mod request;
mod signal;
pub(crate) mod sync;
mod timer;
mod watch;
mod watchdog;

use std::fmt;
use std::hash::Hash;
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};

pub(crate) use access::{Operator, STEPS_BETWEEN_BREAKS, TableAccess};
pub use acquire::{Acquire, Enqueued};
pub(crate) use clock::{Sleep, call_after, sleep};
pub use guard::{Guard, OwnedGuard};
pub use holds::Lost;
pub(crate) use holds::{AnyHolds, Holds, Renew};
pub(crate) use reach::Reach;
use request::Request;
pub(crate) use signal::{EVENTS, Listener, Signal};
pub use watch::SecondHold;

use crate::metrics::{Metrics, nanos};
use crate::table::{Access, HashedKey, Table};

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
/// waits for takes no room. The memory that a burst needed is given back as the burst drains.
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
    /// This set without its key type, for its timer and the watchdog.
    background: Weak<dyn Background>,
    /// How many more times a guard spins for a key, before it needs another sign of a second thread.
    key_waits_left: AtomicU8,
    reaches: reach::Reaches,
    state: sync::Mutex<access::SetState<K>>,
    #[cfg(feature = "metrics")]
    exporter: parking_lot::Mutex<crate::metrics::Exporter>,
}

trait Background: timer::Timed + watchdog::Inspect + Send + Sync {}

impl<K: Send> Background for Shared<K> {}

impl<K: Key> LockSet<K> {
    /// Makes an empty set. The name appears in reports, logs and metric labels.
    pub fn new(name: impl Into<String>) -> Self {
        Self::with_key_drops(name.into(), true)
    }

    /// Only the crate's own key types are safe to drop under the mutex, without `defers_key_drops`.
    pub(crate) fn with_key_drops(name: String, defers_key_drops: bool) -> Self {
        let first_token = UNIX_EPOCH.elapsed().map_or(0, nanos);
        let shared = Arc::new_cyclic(|weak: &Weak<Shared<K>>| Shared {
            name,
            hasher: ahash::RandomState::new(),
            background: weak.clone(),
            key_waits_left: AtomicU8::new(0),
            reaches: reach::Reaches::default(),
            state: sync::Mutex::new(access::SetState::new(Table::new(
                first_token,
                defers_key_drops,
            ))),
            #[cfg(feature = "metrics")]
            exporter: Default::default(),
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
        Acquire { request: Request::one(self, self.hash(key)) }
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
        Acquire {
            request: Request::all(self, keys.into_iter().map(|key| self.hash(key)).collect()),
        }
    }

    /// Takes a key if nobody holds it or waits for it.
    #[inline]
    pub fn try_lock(&self, key: K) -> Option<Guard<'_, K>> {
        let granted = self.try_hold(self.hash(key), |table, claim| table.drop_claim(claim));
        granted.ok().map(|hold| Guard::borrowed(self, hold))
    }

    /// Frees the [detached](Guard::detach) hold that has this key and token, outside a stream.
    /// Returns false, frees nothing and counts the unlock as unmatched if there is none.
    pub fn unlock(&self, key: &K, token: u64) -> bool {
        self.unlock_detached(key, Some(token))
    }

    pub(crate) fn unlock_detached(&self, key: &K, token: Option<u64>) -> bool {
        let key = self.hash(key);
        self.table().release_detached(&key, token)
    }

    /// Hashes a key, or a reference to one, for exclusive access.
    #[inline]
    pub(crate) fn hash<Q: Hash>(&self, key: Q) -> HashedKey<Q> {
        HashedKey { hash: self.shared.hasher.hash_one(&key) as u32, key, access: Access::Exclusive }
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
        self.table().state().history.window = nanos(window);
        self
    }

    /// Sets how long a key with waiters, a Lock or a checkpoint may go without moving before that is
    /// reported and logged. The default is 10 seconds. A stall frees nothing.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[must_use]
    pub fn with_stall_after(self, limit: Duration) -> Self {
        assert!(!limit.is_zero(), "the stall limit must not be zero");
        self.table().state().history.stall_after = nanos(limit);
        self
    }

    /// The name that the set was made with.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The levels and totals now. This is cheap; [`report`](Self::report) says what they mean.
    pub fn metrics(&self) -> Metrics {
        let mut table = self.table();
        let state = table.state();
        state.history.metrics(&state.table)
    }

    #[cfg(feature = "arrow")]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// A number that no other set has while this one lives.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.shared).addr()
    }

    /// The set without its key type, for a handle that only renews.
    pub(crate) fn renewer(&self) -> Arc<dyn Renew + Send + Sync>
    where
        K: Key,
    {
        self.shared.clone()
    }

    #[inline(always)]
    pub(crate) fn table(&self) -> TableAccess<'_, K> {
        self.shared.table()
    }
}

/// A set that is not kept alive.
pub(crate) struct WeakSet<K>(Weak<Shared<K>>);

impl<K> WeakSet<K> {
    pub fn new(set: &LockSet<K>) -> Self {
        Self(Arc::downgrade(&set.shared))
    }

    pub fn upgrade(&self) -> Option<LockSet<K>> {
        self.0.upgrade().map(|shared| LockSet { shared })
    }
}

impl<K> Clone for WeakSet<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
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
