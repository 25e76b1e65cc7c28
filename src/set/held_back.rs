//! Keys on which a Lock runs nothing more, since a record before has not finished.

use std::collections::BTreeMap;

use super::{Key, LockSet, TableAccess};
use crate::table::{Access, Claim, ClientId, Event, HoldId, KeyId, Reason};

/// The keys that one Lock holds back.
#[derive(Default)]
pub(super) struct HeldBack {
    /// Each with a claim that keeps it in the table.
    keys: BTreeMap<KeyId, (Claim, Reason)>,
    /// How many of them are held back after a failure, and not by a drain.
    pub after_failures: usize,
}

impl HeldBack {
    fn remove(&mut self, key: KeyId) -> Option<Claim> {
        let (claim, reason) = self.keys.remove(&key)?;
        self.after_failures -= usize::from(reason != Reason::Drained);
        Some(claim)
    }
}

impl<K> TableAccess<'_, K> {
    /// Has the Lock of this hold hand back the later records on its keys, for `reason`.
    pub fn hold_back(&mut self, hold: HoldId, reason: Reason) {
        let state = self.state();
        let client = state.table.client_of(hold);
        let Some(client) = client.filter(|it| state.operators.contains_key(it)) else { return };
        for claim in state.table.claims_of(hold) {
            let HeldBack { keys, after_failures } = state.held_back.entry(client).or_default();
            let (kept, _) = keys.entry(claim.key()).or_insert_with(|| {
                *after_failures += usize::from(reason != Reason::Drained);
                (state.table.copy_claim(claim), reason)
            });
            *kept = claim.min(*kept);
        }
    }

    #[inline(always)]
    pub fn is_any_key_held_back(&mut self) -> bool {
        !self.state().held_back.is_empty()
    }

    /// Why a grant may not start, if one of its keys is held back. Its other keys then are too, or
    /// their later records would pass it. A reader does not hold back other readers.
    #[inline(always)]
    pub fn check_held_back(&mut self, hold: HoldId) -> Option<Reason> {
        if self.is_any_key_held_back() { self.spread_hold_back(hold) } else { None }
    }

    /// Ends a hold that has just been granted if one of its keys is held back, and tells its client
    /// that the request with this `tag` is refused.
    #[inline]
    pub fn refuse_if_held_back(&mut self, hold: HoldId, tag: u32) -> bool {
        let Some((reason, client)) = self.check_held_back(hold).zip(self.client_of(hold)) else {
            return false;
        };
        self.release(hold);
        self.send(client, Event::Refused { tag, reason });
        true
    }

    /// Why a Lock holds a key back from its readers and writers alike, if it does.
    #[cfg(feature = "spill")]
    pub fn why_held_back(&mut self, client: ClientId, key: KeyId) -> Option<Reason> {
        let (claim, reason) = self.state().held_back.get(&client)?.keys.get(&key)?;
        (claim.access() == Access::Exclusive).then_some(*reason)
    }

    #[inline(never)]
    fn spread_hold_back(&mut self, hold: HoldId) -> Option<Reason> {
        let state = self.state();
        let held_back = state.held_back.get(&state.table.client_of(hold)?)?;
        let reason = state.table.claims_of(hold).into_iter().find_map(|claim| {
            let (kept, reason) = held_back.keys.get(&claim.key())?;
            (claim.min(*kept).access() == Access::Exclusive).then_some(*reason)
        })?;
        self.hold_back(hold, reason);
        Some(reason)
    }

    /// Forgets an operator, and the keys that it held back. Its listener outlives the signal that
    /// this drops, so no task's waker is dropped here.
    pub fn remove_operator(&mut self, client: ClientId) {
        self.state().operators.remove(&client);
        for (claim, _) in
            self.state().held_back.remove(&client).unwrap_or_default().keys.into_values()
        {
            self.drop_claim(claim);
            self.step();
        }
    }
}

impl<K: Key> LockSet<K> {
    /// Lets the Locks that [hold a key back](crate::HandedBack::hold_back) run its records again, and
    /// says whether any did. The records that they have handed back meanwhile are yours to feed in
    /// again first. A key is held back only for as long as its Lock lasts.
    pub fn resume(&self, key: &K) -> bool {
        let key = self.hash(key);
        let mut table = self.table();
        let Some(key) = table.find(&key) else { return false };
        let state = table.state();
        let mut was_held_back = false;
        state.held_back.retain(|_, of_lock| {
            was_held_back |= of_lock.remove(key).map(|it| state.table.drop_claim(it)).is_some();
            !of_lock.keys.is_empty()
        });
        was_held_back
    }

    pub(crate) fn held_back_with<D>(&self, show: impl Fn(&K) -> D) -> Vec<D> {
        let mut table = self.table();
        let state = table.state();
        let mut keys: Vec<_> = state.held_back.values().flat_map(|it| it.keys.keys()).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().map(|&key| show(state.table.key(key))).collect()
    }
}

impl<K: Key + Clone> LockSet<K> {
    /// The keys that any Lock on the set holds back.
    pub fn held_back(&self) -> Vec<K> {
        self.held_back_with(K::clone)
    }
}
