//! Holds as values: dropping one frees its keys.

use std::borrow::Cow;
use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use super::{LockSet, Shared};
use crate::table::HoldId;

/// No hold has this token. A guard that has given up its hold carries it.
const SPENT: u64 = 0;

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

/// The hold's lease has ended, or it was released by force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost;

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the key was lost: its lease ended, or it was released by force")
    }
}

impl std::error::Error for Lost {}

impl<'a, K> Guard<'a, K> {
    #[inline]
    pub(crate) fn new(set: Cow<'a, LockSet<K>>, hold: HoldId) -> Self {
        Self { set, hold, token: hold.token }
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
    #[inline]
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Frees the keys, as dropping does. Returns false, and frees nothing, if they had been lost.
    pub fn unlock(mut self) -> bool {
        let hold = self.spend();
        self.set.visit().release(hold)
    }

    /// Keeps the keys held without a guard, and returns the token that frees them through
    /// [`unlock_by_token`](crate::LockStreamExt::unlock_by_token).
    #[must_use = "only the token, or the key, can free a detached hold"]
    pub fn detach(mut self) -> u64 {
        let hold = self.spend();
        self.set.visit().detach(hold);
        self.token
    }

    /// The same hold in a guard that does not borrow the set.
    pub fn into_owned(mut self) -> OwnedGuard<K> {
        Guard::new(Cow::Owned(LockSet::clone(&self.set)), self.spend()).with_token(self.token)
    }

    /// Starts the lease again, from now. Without a lease it only checks the hold.
    ///
    /// # Errors
    ///
    /// [`Lost`] if it is too late, which [`Metrics::late`](crate::Metrics::late) counts.
    pub fn renew(&self) -> Result<(), Lost> {
        self.holds().renew()
    }

    /// Whether the hold has been lost.
    pub fn is_lost(&self) -> bool {
        self.holds().is_lost()
    }

    /// Completes when the hold is lost, which may be never.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn lost(&self) {
        self.holds().lost().await;
    }

    pub(super) fn hold(&self) -> HoldId {
        self.hold
    }

    fn holds(&self) -> Holds<'_, K> {
        Holds { set: &self.set, ids: std::slice::from_ref(&self.hold) }
    }

    fn spend(&mut self) -> HoldId {
        let hold = self.hold;
        self.hold.token = SPENT;
        hold
    }
}

impl<K> Drop for Guard<'_, K> {
    #[inline]
    fn drop(&mut self) {
        if self.hold.token != SPENT {
            self.set.visit().release(self.hold);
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

/// The holds of a batch, a chunk or a record that was handed back. Dropping it frees them.
pub(crate) struct HeldKeys<K> {
    pub set: LockSet<K>,
    pub ids: Vec<HoldId>,
}

impl<K> HeldKeys<K> {
    #[cfg(feature = "arrow")]
    pub fn holds(&self) -> Holds<'_, K> {
        Holds { set: &self.set, ids: &self.ids }
    }
}

impl<K> Drop for HeldKeys<K> {
    fn drop(&mut self) {
        self.set.visit().release_all(&self.ids);
    }
}

/// What a holder can do with its holds, whether it has one or a batch of them.
pub(crate) struct Holds<'a, K> {
    pub set: &'a LockSet<K>,
    pub ids: &'a [HoldId],
}

impl<K> Holds<'_, K> {
    pub fn renew(&self) -> Result<(), Lost> {
        self.set.shared.renew(self.ids)
    }

    pub fn is_lost(&self) -> bool {
        let table = self.set.visit();
        self.ids.iter().any(|&id| table.is_lost(id))
    }

    /// Completes when any of them is lost.
    pub async fn lost(self) {
        static NEXT_WATCH: AtomicU64 = AtomicU64::new(0);
        let watch = Watch { holds: self, id: NEXT_WATCH.fetch_add(1, Ordering::Relaxed) };
        poll_fn(|cx| {
            // Cloned before the mutex is taken, and dropped after it is released.
            let mut wakers = vec![Some(cx.waker().clone()); watch.holds.ids.len()];
            let mut table = watch.holds.set.visit();
            for (&hold, waker) in watch.holds.ids.iter().zip(&mut wakers) {
                if table.is_lost(hold) {
                    return Poll::Ready(());
                }
                *waker = waker.take().and_then(|waker| table.watch(hold, watch.id, waker));
            }
            Poll::Pending
        })
        .await;
    }
}

pub(crate) trait Renew: Send + Sync {
    /// Renews the holds that are left, and fails if any is not.
    fn renew(&self, ids: &[HoldId]) -> Result<(), Lost>;
}

impl<K: Send> Renew for Shared<K> {
    fn renew(&self, ids: &[HoldId]) -> Result<(), Lost> {
        Shared::renew(self, ids)
    }
}

impl<K> Shared<K> {
    fn renew(&self, ids: &[HoldId]) -> Result<(), Lost> {
        let mut table = self.visit();
        let refused = ids.iter().filter(|&&id| !table.renew(id)).count();
        if refused == 0 { Ok(()) } else { Err(Lost) }
    }
}

struct Watch<'a, K> {
    holds: Holds<'a, K>,
    id: u64,
}

impl<K> Drop for Watch<'_, K> {
    fn drop(&mut self) {
        let mut table = self.holds.set.visit();
        let wakers: Vec<_> =
            self.holds.ids.iter().filter_map(|&hold| table.unwatch(hold, self.id)).collect();
        drop(table);
        drop(wakers);
    }
}
