//! A record that holds its keys.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::set::OwnedGuard;

/// A record with the hold on its keys, as a [`Lock`](crate::Lock) yields it. It derefs to the
/// record, and dropping it unlocks.
///
/// Move it into the future that does the work. This compiles, but frees the key before `post` runs:
///
/// ```
/// # use futures::{StreamExt, stream};
/// # use lockset::{LockSet, LockStreamExt};
/// # struct Credit { account: u64 }
/// # async fn post(_account: u64) {}
/// # let accounts = LockSet::<u64>::new("accounts");
/// # let credits = || stream::iter([Credit { account: 7 }]);
/// let wrong = credits().lock_by(&accounts, |c| c.account).map(|c| post(c.account));
///
/// let right = credits().lock_by(&accounts, |c| c.account).map(|c| async move {
///     post(c.account).await;
///     c
/// });
/// # futures::executor::block_on(async {
/// #     let (mut wrong, mut right) = (wrong, right);
/// #     let _future = wrong.next().await;
/// #     assert_eq!(accounts.metrics().held, 0);
/// #     let _future = right.next().await;
/// #     assert_eq!(accounts.metrics().held, 1);
/// # });
/// ```
///
/// [`process`](crate::Lock::process) cannot be misused in this way.
#[must_use = "dropping it frees its keys at once"]
pub struct Locked<T, K: 'static> {
    record: T,
    guard: OwnedGuard<K>,
}

impl<T, K> Locked<T, K> {
    #[inline]
    pub(super) fn new(record: T, guard: OwnedGuard<K>) -> Self {
        Self { record, guard }
    }

    /// Frees the keys, and returns the record.
    #[inline]
    pub fn unlock(self) -> T {
        self.record
    }

    /// The same hold on another value.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Locked<U, K> {
        let Self { record, guard } = self;
        Locked { record: change(record), guard }
    }

    /// The record and its hold, apart.
    pub fn into_parts(self) -> (T, OwnedGuard<K>) {
        (self.record, self.guard)
    }

    /// Leaves the keys held, and returns the record with the token that frees them through
    /// [`unlock_by_token`](crate::LockStreamExt::unlock_by_token). Detach before the request is
    /// sent: a reply that comes first matches nothing.
    #[must_use = "only the token, or the key, can free a detached hold"]
    pub fn detach(self) -> (T, u64) {
        (self.record, self.guard.detach())
    }

    /// The hold's [fencing token](crate::Guard::token).
    pub fn token(&self) -> u64 {
        self.guard.token()
    }

    /// The hold, to renew its lease or learn whether it has been lost.
    pub fn guard(&self) -> &OwnedGuard<K> {
        &self.guard
    }
}

impl<T, K> Deref for Locked<T, K> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.record
    }
}

impl<T, K> DerefMut for Locked<T, K> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.record
    }
}

impl<T: fmt::Debug, K> fmt::Debug for Locked<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locked")
            .field("record", &self.record)
            .field("token", &self.token())
            .finish()
    }
}
