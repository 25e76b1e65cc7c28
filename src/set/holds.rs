//! What a holder can do with its holds, whether it has one or a batch of them.

use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use smallvec::SmallVec;

use super::{LockSet, Shared};
use crate::table::{HoldId, Nanos, Reason, Table};

/// The hold's lease has ended, or it was released by force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost;

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the key was lost: its lease ended, or it was released by force")
    }
}

impl std::error::Error for Lost {}

/// The holds of a record, a chunk or a batch. Dropping it frees them.
pub(crate) struct Holds<K> {
    pub set: LockSet<K>,
    pub ids: SmallVec<[HoldId; 1]>,
}

impl<K> Drop for Holds<K> {
    #[inline]
    fn drop(&mut self) {
        if !self.ids.is_empty() {
            self.set.table().release_all(&self.ids);
        }
    }
}

/// [`Holds`] without their key type.
pub(crate) trait AnyHolds: Send + Sync {
    fn hold_back(&self, reason: Reason);
}

impl<K: Send> AnyHolds for Holds<K> {
    fn hold_back(&self, reason: Reason) {
        let mut table = self.set.table();
        for &id in &self.ids {
            table.hold_back(id, reason);
            table.step();
        }
    }
}

/// A set without its key type, for a handle that only renews.
pub(crate) trait Renew {
    /// Renews the holds that are left, and fails if any is not.
    fn renew(&self, ids: &[HoldId]) -> Result<(), Lost>;
}

impl<K> Renew for Shared<K> {
    fn renew(&self, ids: &[HoldId]) -> Result<(), Lost> {
        let (mut table, mut outcome) = (self.table(), Ok(()));
        for &id in ids {
            table.check_second_grant(id);
            if !table.renew(id) {
                outcome = Err(Lost);
            }
            table.step();
        }
        outcome
    }
}

impl<K> super::TableAccess<'_, K> {
    #[inline(always)]
    pub fn release_all(&mut self, ids: &[HoldId]) {
        self.in_stretches(ids, Table::release_each);
    }

    /// [Pauses](crate::table::Table::pause) a hold, with a delay that starts at the clock's present time.
    pub fn pause_from_now(&mut self, id: HoldId, tag: u32, delay: Option<Nanos>) {
        self.read_clock();
        self.pause(id, tag, delay);
        // A delay of zero needs no timer.
        let now = self.now();
        self.advance(now);
    }

    pub fn cancel_all(&mut self, ids: &[HoldId]) {
        for &id in ids {
            self.cancel(id);
            self.step();
        }
    }
}

impl<K> LockSet<K> {
    pub(crate) fn renew(&self, ids: &[HoldId]) -> Result<(), Lost> {
        self.shared.renew(ids)
    }

    pub(crate) fn is_any_lost(&self, ids: &[HoldId]) -> bool {
        let mut table = self.table();
        ids.iter().any(|&id| {
            table.step();
            table.is_lost(id)
        })
    }

    /// Completes when any of the holds is lost.
    pub(crate) async fn any_lost(&self, ids: &[HoldId]) {
        static NEXT_FUTURE: AtomicU64 = AtomicU64::new(0);
        let watch = Watch { set: self, ids, future: NEXT_FUTURE.fetch_add(1, Ordering::Relaxed) };
        poll_fn(|cx| {
            watch.swap_wakers(vec![Some(cx.waker().clone()); ids.len()]);
            if self.is_any_lost(ids) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

struct Watch<'a, K> {
    set: &'a LockSet<K>,
    ids: &'a [HoldId],
    future: u64,
}

impl<K> Watch<'_, K> {
    fn swap_wakers(&self, mut wakers: Vec<Option<std::task::Waker>>) {
        let mut table = self.set.table();
        for (&hold, waker) in self.ids.iter().zip(&mut wakers) {
            table.swap_loss_waker(hold, self.future, waker);
            table.step();
        }
    }
}

impl<K> Drop for Watch<'_, K> {
    fn drop(&mut self) {
        self.swap_wakers(vec![None; self.ids.len()]);
    }
}
