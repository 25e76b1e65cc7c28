//! Holds that must also be granted somewhere else, as by a store, before their record goes on.
//!
//! The table knows nothing of that place. A port that has one gets its grants in two steps, and
//! each hold keeps a [`Tether`] whose drop frees the other side.

#![cfg_attr(not(feature = "_store"), allow(dead_code))]

use ahash::AHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Grant, HoldId, Notice, Place, PortId, Reason, Table};

/// The other side of a hold. It is called, and dropped, under the set's mutex.
pub(crate) trait Tether: Send {
    fn token(&self) -> u64;

    fn is_lost(&self) -> bool;
}

/// A port's grants that await the other side.
#[derive(Default)]
pub(super) struct Unconfirmed {
    /// By token.
    pub grants: AHashMap<u64, Grant>,
    unasked: Vec<HoldId>,
}

/// A tether, its holds (one, or those of a chunk), and how many of them have not ended.
type Tied = (Box<dyn Tether>, SmallVec<[HoldId; 1]>, usize);

#[derive(Default)]
pub(super) struct Tethers {
    by_id: AHashMap<u64, Tied>,
    id_by_token: AHashMap<u64, u64>,
}

impl Tethers {
    #[inline]
    pub fn of(&self, hold: HoldId) -> Option<&dyn Tether> {
        if self.is_empty() {
            return None;
        }
        Some(&*self.by_id.get(self.id_by_token.get(&hold.token)?)?.0)
    }

    #[inline]
    pub fn is_lost(&self, hold: HoldId) -> bool {
        self.of(hold).is_some_and(Tether::is_lost)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.id_by_token.is_empty()
    }

    /// Drops the tether when the last hold on it lets go.
    pub fn untie(&mut self, token: u64) {
        if !self.is_empty()
            && let Some(id) = self.id_by_token.remove(&token)
            && let Some((_, _, tied)) = self.by_id.get_mut(&id)
        {
            *tied -= 1;
            if *tied == 0 {
                self.by_id.remove(&id);
            }
        }
    }
}

impl<K> Table<K> {
    /// The token that the holder is given: the other side's, if there is one.
    pub fn fencing_token(&self, hold: HoldId) -> u64 {
        self.tethers.of(hold).map_or(hold.token, Tether::token)
    }

    /// Keeps a grant from its port until `confirm`.
    #[cold]
    pub(super) fn hold_back(&mut self, port_id: PortId, grant: Grant) {
        self.tethers.untie(grant.hold.token);
        self.holds[grant.hold.index].place = Place::AtStore;
        let port = self.port_mut(port_id);
        let max_wait = port.terms.max_wait;
        if let Some(unconfirmed) = &mut port.unconfirmed {
            unconfirmed.grants.insert(grant.hold.token, grant);
            unconfirmed.unasked.push(grant.hold);
        }
        // The hold's deadline stands for the wait limit until its lease begins.
        match max_wait {
            Some(max_wait) => self.start_lease(grant.hold.index, max_wait),
            None => self.leases.remove(grant.hold.index),
        }
        self.note_contention();
        self.ring(port_id);
    }

    /// The holds that the port has yet to ask the other side for.
    pub fn take_unasked(&mut self, port: PortId) -> Vec<HoldId> {
        let unconfirmed = self.port_mut(port).unconfirmed.as_mut();
        let mut holds = unconfirmed
            .map_or_else(Vec::new, |unconfirmed| std::mem::take(&mut unconfirmed.unasked));
        holds.retain(|&hold| self.is_live(hold));
        holds
    }

    pub fn keys_of(&self, hold: HoldId) -> impl Iterator<Item = &K> {
        std::iter::successors(self.live(hold), |hold| self.holds.get(hold.sibling))
            .filter_map(|hold| Some(&self.entries.get(hold.entry)?.key))
    }

    /// Ties a hold to the tether that `make` gives for a new id.
    pub fn tether(&mut self, hold: HoldId, make: impl FnOnce(u64) -> Box<dyn Tether>) {
        let id = self.moment();
        self.tethers.by_id.insert(id, (make(id), smallvec![hold], 1));
        self.tethers.id_by_token.insert(hold.token, id);
        self.holds[hold.index].referenced = true;
    }

    /// Ties the next hold of a chunk to its lead's tether, if that has one.
    #[inline]
    pub(super) fn share_tether(&mut self, lead: HoldId, follower: HoldId) {
        if !self.tethers.is_empty()
            && let Some(&id) = self.tethers.id_by_token.get(&lead.token)
            && let Some((_, holds, tied)) = self.tethers.by_id.get_mut(&id)
        {
            holds.push(follower);
            *tied += 1;
            self.tethers.id_by_token.insert(follower.token, id);
            self.holds[follower.index].referenced = true;
        }
    }

    fn take_unconfirmed(&mut self, hold: HoldId) -> Option<(PortId, Grant)> {
        let port = self.live(hold)?.port;
        let grant = self.port_mut(port).unconfirmed.as_mut()?.grants.remove(&hold.token)?;
        self.leases.remove(hold.index);
        Some((port, grant))
    }

    /// The other side has granted the hold.
    pub fn confirm(&mut self, hold: HoldId) {
        let Some((port_id, grant)) = self.take_unconfirmed(hold) else { return };
        self.holds[hold.index].place = Place::Granted;
        let port = &mut self.ports[port_id.0];
        port.post(grant, &mut self.chores);
        if let Some(lease) = port.terms.lease.filter(|_| port.claimed_place != Place::Running) {
            self.start_lease(hold.index, lease);
        }
    }

    /// Hands back a record that the other side has not granted, and counts it as refused.
    pub fn refuse_unconfirmed(&mut self, hold: HoldId, reason: Reason) {
        let Some((port, grant)) = self.take_unconfirmed(hold) else { return };
        self.end_hold(hold.index);
        let totals = &mut self.meter_mut(self.port(port).meter).totals;
        totals.granted -= 1;
        totals.released -= 1;
        totals.refused += 1;
        self.notify(port, Notice::Refused(grant.slot, reason));
    }

    /// The other side has taken back what this tether held. A grant that is still unclaimed is
    /// asked for again when its turn comes, and a record that was handed back keeps its keys here.
    pub fn sever(&mut self, id: u64, reason: Reason) {
        let holds = self.tethers.by_id.get(&id).map(|(_, holds, _)| holds.clone());
        for hold in holds.into_iter().flatten() {
            if self
                .live(hold)
                .is_some_and(|hold| !matches!(hold.place, Place::Granted | Place::HandedBack))
            {
                self.revoke(hold.index, reason);
            }
        }
    }

    /// Gives a port that is about to cancel its grants those that are unconfirmed too.
    pub fn recall(&mut self, port: PortId) {
        let port = self.port_mut(port);
        port.grants.extend(
            port.unconfirmed
                .take()
                .into_iter()
                .flat_map(|unconfirmed| unconfirmed.grants.into_values()),
        );
    }
}
