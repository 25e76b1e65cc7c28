//! The right to run.

use std::ops::{Deref, DerefMut};

use super::buffer::split_off;
use super::error::HandedBack;
use super::intake::PermitParts;
use super::progress::Origins;
use super::runner::Attempt;
use crate::set::{Holds, Key, LockSet};
use crate::table::{HoldId, Nanos, Reason, State};

/// Why a section may not start or go on.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    /// Its record is handed back.
    Lock(Reason),
    /// Its record is dropped, since its partition has gone to another owner, or its stream has gone.
    Abandoned,
}

/// The right of a job of `process` to run: its holds, with any second grant that they have, and its place in the
/// checkpoint. Every attempt starts by [checking](Self::check) it.
///
/// The keys move on only when it is [finished](Spares::finish), when the [`HandedBack`] that it
/// becomes is settled or dropped, or when it is dropped, which counts its records as cancelled.
pub(super) struct Permit<K>(Box<Parts<K>>);

pub(super) struct Parts<K> {
    set: LockSet<K>,
    holds: Vec<HoldId>,
    /// The token of its second grant, if it has one.
    second_token: Option<u64>,
    /// If it is a piece of a batch, the token of the whole, below which a receiver may refuse it.
    token_of_whole: Option<u64>,
    pub origins: Origins,
}

/// Permits whose jobs have ended. They are used again, so that a record allocates nothing.
pub(super) struct Spares<K> {
    permits: Vec<Permit<K>>,
    limit: usize,
}

impl<K> Spares<K> {
    pub fn new(limit: usize) -> Self {
        Self { permits: Vec::new(), limit }
    }

    #[inline(always)]
    pub fn permit(&mut self, parts: PermitParts<'_, K>) -> Permit<K> {
        let PermitParts { set, holds, tokens, origins } = parts;
        let mut permit = self.permits.pop().unwrap_or_else(|| Permit::empty(set));
        push_all(&mut permit.holds, holds);
        permit.second_token = tokens.and_then(|tokens| tokens.into_iter().max());
        (permit.token_of_whole, permit.origins) = (None, origins);
        permit
    }

    /// Ends a permit, and adds its holds to those that the operator releases in its next round.
    #[inline(always)]
    pub fn finish(&mut self, mut permit: Permit<K>, to_release: &mut Vec<HoldId>) -> Origins {
        push_all(to_release, &permit.holds);
        permit.holds.clear();
        let origins = std::mem::take(&mut permit.origins);
        if self.permits.len() < self.limit {
            self.permits.push(permit);
        }
        origins
    }
}

/// One hold, which is usual, is not worth a call to `memcpy`.
#[inline(always)]
fn push_all(list: &mut Vec<HoldId>, holds: &[HoldId]) {
    match *holds {
        [hold] => list.push(hold),
        _ => list.extend_from_slice(holds),
    }
}

impl<K> Deref for Permit<K> {
    type Target = Parts<K>;

    #[inline(always)]
    fn deref(&self) -> &Parts<K> {
        &self.0
    }
}

impl<K> DerefMut for Permit<K> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Parts<K> {
        &mut self.0
    }
}

impl<K> Permit<K> {
    #[cold]
    fn empty(set: &LockSet<K>) -> Self {
        let (holds, origins) = (Vec::with_capacity(1), Origins::default());
        Self(Box::new(Parts {
            set: set.clone(),
            holds,
            second_token: None,
            token_of_whole: None,
            origins,
        }))
    }

    pub fn set(&self) -> &LockSet<K> {
        &self.set
    }

    pub fn holds(&self) -> &[HoldId] {
        &self.holds
    }

    /// Whether [`check`](Self::check) can fail.
    #[inline(always)]
    pub fn can_be_lost(&self) -> bool {
        self.second_token.is_some() || self.origins.partition().is_some()
    }

    /// Whether an attempt may start. The table never takes a key from under a permit without its
    /// operator's help, so only a partition or a second grant can have gone.
    #[inline(always)]
    pub fn check(&self) -> Result<(), Stop> {
        self.check_partition()?;
        if self.second_token.is_some() { self.for_each_hold(|_, _| {}) } else { Ok(()) }
    }

    #[inline(always)]
    fn check_partition(&self) -> Result<(), Stop> {
        if self.origins.is_revoked() { Err(Stop::Abandoned) } else { Ok(()) }
    }

    /// Keeps the keys through a back-off. The table tells of `tag` when the next attempt is due,
    /// if there is a `delay`.
    pub fn pause(&self, tag: u32, delay: Option<Nanos>) -> Result<(), Stop> {
        self.check_partition()?;
        self.for_each_hold(|table, hold| {
            table.pause_from_now(hold, tag, delay.filter(|_| hold == self.holds[0]));
        })
    }

    /// Ends a back-off, and starts the lease of the next attempt.
    pub fn resume(&self, worker: u32) -> Result<(), Stop> {
        self.for_each_hold(|table, hold| _ = table.start(hold, State::Running, worker))
    }

    /// Keeps the keys, without a lease, for the handler of a failure.
    pub fn run_without_lease(&self) -> Result<(), Stop> {
        self.check_partition()?;
        self.for_each_hold(|table, hold| table.run_without_lease(hold))
    }

    /// Has the later records on its keys handed back, for `reason`.
    pub fn hold_back(&self, reason: Reason) {
        _ = self.for_each_hold(|table, hold| table.hold_back(hold, reason));
    }

    /// Changes each hold, and fails if any has been revoked.
    #[inline(never)]
    fn for_each_hold(
        &self,
        change: impl Fn(&mut crate::set::TableAccess<'_, K>, HoldId),
    ) -> Result<(), Stop> {
        let (mut table, mut revoked) = (self.set.table(), None);
        for &hold in &self.holds {
            change(&mut table, hold);
            table.check_second_grant(hold);
            revoked = revoked.or(table.cancellation(hold));
            table.step();
        }
        revoked.map_or(Ok(()), |reason| Err(Stop::Lock(reason)))
    }
}

impl<K: Key> Permit<K> {
    pub fn attempt(&self, number: u32) -> Attempt {
        Attempt::new(self.set.renewer(), self.holds[..].into(), self.token(), number)
    }

    fn token(&self) -> u64 {
        let own_token = || self.holds.iter().map(|hold| hold.serial()).max().unwrap_or_default();
        self.second_token.or(self.token_of_whole).unwrap_or_else(own_token)
    }

    /// Takes out the records that `stays` does not pick.
    pub fn split_off(&mut self, stays: &[bool]) -> Self {
        let mut other = Self::empty(&self.set);
        self.token_of_whole = Some(self.token());
        (other.second_token, other.token_of_whole) = (self.second_token, self.token_of_whole);
        other.holds = split_off(&mut self.holds, stays);
        other.origins = self.origins.split_off(stays);
        other
    }

    pub fn is_a_piece(&self) -> bool {
        self.token_of_whole.is_some()
    }

    /// Gives `work` those of the keys that have not been taken by force.
    pub fn hand_back<W>(mut self, work: W) -> (HandedBack<W>, Origins) {
        let mut ids = std::mem::take(&mut self.holds);
        let mut table = self.set.table();
        ids.retain(|&hold| {
            table.step();
            table.park(hold)
        });
        drop(table);
        let mut origins = std::mem::take(&mut self.origins);
        let record = HandedBack::new(work).with_positions(&mut origins);
        let holds = (!ids.is_empty()).then(|| Holds { set: self.set.clone(), ids: ids.into() });
        (record.with_keys(holds), origins)
    }
}

impl<K> Drop for Parts<K> {
    fn drop(&mut self) {
        if !self.holds.is_empty() {
            self.set.table().cancel_all(&self.holds);
        }
    }
}
