//! Holds as values: dropping one frees its keys.

use std::borrow::Cow;
use std::fmt;

use super::{LockSet, Lost};
use crate::table::HoldId;

/// Holds one or more keys of a [`LockSet`] until it is dropped.
///
/// A hold can be lost only if it has a lease, or is released by force.
#[must_use = "dropping the guard frees its keys at once"]
pub struct Guard<'a, K> {
    set: Cow<'a, LockSet<K>>,
    hold: HoldId,
    /// The hold's own, unless its Lock is on a store.
    token: u64,
}

/// A [`Guard`] that keeps its set alive, so that it can be stored or moved to another task.
pub type OwnedGuard<K> = Guard<'static, K>;

impl<'a, K> Guard<'a, K> {
    #[inline]
    pub(crate) fn new(set: Cow<'a, LockSet<K>>, hold: HoldId) -> Self {
        Self { set, hold, token: hold.serial() }
    }

    #[inline]
    pub(crate) fn with_token(mut self, token: u64) -> Self {
        self.token = token;
        self
    }

    #[inline]
    pub(super) fn borrowed(set: &'a LockSet<K>, hold: HoldId) -> Self {
        Self::new(Cow::Borrowed(set), hold)
    }

    /// The fencing token: higher than that of every earlier grant from this set, and never issued
    /// twice in this process. A resource that refuses tokens below the highest it has seen is safe
    /// from a holder that has lost its key without knowing.
    ///
    /// Tokens start from the system's time in nanoseconds, so they go on rising after a restart
    /// unless that has been set back. They fit an `i64`, but not the 53 bits of a JavaScript number.
    #[inline]
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Frees the keys, as dropping does. Returns false, and frees nothing, if they had been lost.
    pub fn unlock(mut self) -> bool {
        let hold = self.take_hold();
        self.set.table().release(hold)
    }

    /// Keeps the keys held without a guard, and returns the token that frees them through
    /// [`unlock_by_token`](crate::LockStreamExt::unlock_by_token).
    #[must_use = "only the token, or the key, can free a detached hold"]
    pub fn detach(mut self) -> u64 {
        let hold = self.take_hold();
        self.set.table().detach(hold);
        self.token
    }

    /// The same hold in a guard that does not borrow the set.
    pub fn into_owned(mut self) -> OwnedGuard<K> {
        Guard::new(Cow::Owned(LockSet::clone(&self.set)), self.take_hold()).with_token(self.token)
    }

    /// Starts the lease again, from now. Without a lease it only checks the hold.
    ///
    /// # Errors
    ///
    /// [`Lost`] if it is too late, which [`Metrics::late`](crate::Metrics::late) counts.
    pub fn renew(&self) -> Result<(), Lost> {
        self.set.renew(&[self.hold])
    }

    /// Whether the hold has been lost.
    pub fn is_lost(&self) -> bool {
        self.set.is_any_lost(&[self.hold])
    }

    /// Completes when the hold is lost, which may be never.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn lost(&self) {
        self.set.any_lost(&[self.hold]).await;
    }

    fn take_hold(&mut self) -> HoldId {
        std::mem::replace(&mut self.hold, HoldId::NONE)
    }
}

impl<K> Drop for Guard<'_, K> {
    #[inline]
    fn drop(&mut self) {
        if self.hold.serial() != HoldId::NONE.serial() {
            let mut table = self.set.table();
            table.release(self.hold);
            table.unlock();
        }
    }
}

impl<K> fmt::Debug for Guard<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("set", &self.set.name())
            .field("token", &self.token())
            .finish()
    }
}
