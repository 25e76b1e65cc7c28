//! Puts a set's guard on a store, as its second grant.

use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, select};
use tokio::sync::watch;

use super::client::{Lease, Request};
use super::guard::Progress;
use super::{Store, StoreError, StoreGuard, StoreKey};
use crate::set::{Acquire, Guard, Key, SecondHold};
use crate::table::Reason;

impl<'a, K: Key + StoreKey, const REFUSABLE: bool> Acquire<'a, K, REFUSABLE> {
    /// Also takes the keys in `store`, under their [names](StoreKey), as
    /// [a Lock can](crate::Lock::on_store). The guard has the store's token, and is
    /// [lost](Guard::lost) if the store's hold is.
    ///
    /// The lease starts when the store has granted the keys. [`max_wait`](Self::max_wait) applies
    /// once in the set and once at the store, and with zero this takes only keys that are free.
    ///
    /// ```
    /// use lockset::LockSet;
    /// use lockset::store::Store;
    ///
    /// # #[cfg(not(feature = "sqlite"))] fn main() {}
    /// # #[cfg(feature = "sqlite")] #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("locks.db").display().to_string();
    /// let (store, accounts) = (Store::open(&path).await?, LockSet::<u64>::new("accounts"));
    /// let guard = accounts.lock(7).owner("audit").on_store(&store).await?;
    /// assert_eq!(store.check("accounts/7").await?.hold.unwrap().token, guard.token());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`StoreError::Busy`] if one of its options refuses it, or it loses its keys before it has been
    /// returned. Otherwise as for a [`StoreLock`](super::StoreLock).
    ///
    /// # Panics
    ///
    /// If the set has been used without a store: see
    /// [`allow_local_holds`](crate::LockSet::allow_local_holds).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its places, and whatever had been granted.
    pub async fn on_store(self, store: &Store) -> Result<Guard<'a, K>, StoreError> {
        let granted = self.defer(|set, key| key.store_name(set)).await;
        let (deferred, second) = granted.map_err(|_| StoreError::Busy)?;
        let mut lock = store.lock_all(second.names);
        if let Some(owner) = second.owner {
            lock = lock.owner(owner);
        }
        if let Some(limit) = second.max_wait {
            lock = lock.max_wait(limit);
        }
        let acquired = lock.acquire_and_tell(lock.ask(None)?, deferred.on_loss());
        let StoreGuard { request, token, lease, events, .. } =
            match select(pin!(acquired), pin!(deferred.lost())).await {
                Either::Left((guard, _)) => guard?,
                Either::Right(_) => return Err(StoreError::Busy),
            };
        let held = Held { lease, events, _request: request };
        deferred.confirm(token, Arc::new(held)).ok_or(StoreError::Busy)
    }
}

/// A [`StoreGuard`] without its store, whose last handle must not be dropped on the driver's thread.
struct Held {
    lease: Arc<Lease>,
    events: watch::Receiver<Progress>,
    _request: Request,
}

impl SecondHold for Held {
    fn loss(&self) -> Option<Reason> {
        let told = self.events.borrow().loss;
        self.lease.loss(told)
    }
}
