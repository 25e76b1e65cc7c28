//! Holds, from grant to release.

use super::list::{Linked, Links};
use super::pool::NIL;
use super::{MeterId, PortId, Reason, Role, Sample, Table};

/// Names a hold. The token makes a stale id match nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldId {
    pub(super) index: u32,
    pub(crate) token: u64,
}

/// Where the record that holds a key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Place {
    /// Granted, and still inside its Lock, which has no free worker or has not been asked for it.
    Granted,
    /// Inside an operator that nobody is polling. Only reports tell this apart.
    Unpolled,
    /// Granted in this process, and waiting for the store.
    AtStore,
    /// Somewhere between its Lock and its Unlock.
    Downstream,
    /// Detached, and awaiting an Unlock by token or by key.
    Detached,
    /// In a section that is running.
    Running,
    /// Sleeping until its next attempt.
    BackingOff,
    /// Handed back in an error that has been neither settled nor dropped.
    HandedBack,
    /// Held by a guard.
    Guard,
}

/// One key of a granted record. The record's first hold, its lead, has the state of them all.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub token: u64,
    /// `NIL` for a record without keys.
    pub entry: u32,
    pub port: PortId,
    /// The other holders of the same key.
    pub links: Links,
    pub lead: u32,
    /// The record's next key.
    pub sibling: u32,
    pub place: Place,
    /// Why the section under this hold has to stop.
    pub revoked: Option<Reason>,
    pub sampled: bool,
    /// Whether a lease, a watcher, a tether or the index of detached holds may refer to it.
    pub referenced: bool,
}

impl Hold {
    /// The lead of a record, alone on its key.
    #[inline(always)]
    pub fn new(token: u64, lead: u32, entry: u32, port: PortId, place: Place) -> Self {
        let links = Links { prev: NIL, next: NIL };
        Self {
            token,
            entry,
            port,
            links,
            lead,
            sibling: NIL,
            place,
            revoked: None,
            sampled: false,
            referenced: false,
        }
    }
}

impl Linked for Hold {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl<K> Table<K> {
    #[inline(always)]
    pub(super) fn live(&self, id: HoldId) -> Option<&Hold> {
        self.holds.get(id.index).filter(|hold| hold.token == id.token)
    }

    #[inline]
    pub(super) fn live_mut(&mut self, id: HoldId) -> Option<&mut Hold> {
        self.holds.get_mut(id.index).filter(|hold| hold.token == id.token)
    }

    #[inline]
    pub fn is_live(&self, id: HoldId) -> bool {
        self.live(id).is_some()
    }

    /// Gives a record its keys, each an entry and whether it is shared.
    #[inline(always)]
    pub(super) fn grant(&mut self, port: PortId, keys: &[(u32, bool)], sampled: bool) -> HoldId {
        let token = self.moment();
        let lead = self.holds.next_id();
        let mut hold = Hold { sampled, ..Hold::new(token, lead, NIL, port, Place::Granted) };
        if keys.is_empty() {
            self.holds.insert(hold);
        }
        let mut previous = NIL;
        for &(entry, shared) in keys {
            let id = self.holds.next_id();
            let state = &mut self.entries[entry];
            state.shared = shared;
            (hold.entry, hold.links) = (entry, state.holders.append(&mut self.holds, id));
            self.holds.insert(hold);
            if previous != NIL {
                self.holds[previous].sibling = id;
            }
            previous = id;
        }

        let port = self.port_mut(port);
        port.held += 1;
        let (meter, lease, role) = (port.meter, port.terms.lease, port.terms.role);
        self.meter_mut(meter).grant();
        self.held.rise();
        if sampled {
            self.sample(Sample::Granted { token });
        }
        if let Some(lease) = lease
            && !matches!(role, Role::Section { .. })
        {
            self.start_lease(lead, lease);
        }
        HoldId { index: lead, token }
    }

    /// Frees a hold's keys. A hold that was lost before frees nothing, and is counted as late.
    #[inline(always)]
    pub fn release(&mut self, id: HoldId) -> bool {
        self.release_plainly(id) || self.release_in_general(id)
    }

    #[inline(never)]
    fn release_in_general(&mut self, id: HoldId) -> bool {
        let live = self.is_live(id);
        if live {
            self.end_hold(id.index);
        } else {
            self.late += 1;
        }
        live
    }

    pub fn release_all(&mut self, ids: &[HoldId]) {
        for &id in ids {
            self.release(id);
        }
    }

    /// Takes back a grant whose record was dropped with its operator, and counts it as cancelled.
    pub fn cancel_grant(&mut self, meter: MeterId, id: HoldId) {
        if self.is_live(id) {
            self.end_hold(id.index);
        }
        self.lost_unclaimed.remove(&id.token);
        let totals = &mut self.meter_mut(meter).totals;
        totals.granted -= 1;
        totals.released -= 1;
        totals.cancelled += 1;
    }

    pub(super) fn end_hold(&mut self, lead: u32) {
        let Hold { token, port: port_id, sampled, referenced, .. } = self.holds[lead];
        if sampled | referenced {
            self.forget_hold(lead, token, sampled);
        }
        let port = self.port_mut(port_id);
        let was_at_limit = port.held == port.terms.max_held;
        port.held -= 1;
        let meter = port.meter;
        self.meter_mut(meter).release();
        self.held.fall();
        if was_at_limit {
            self.ring(port_id);
        }
        self.drop_port_if_unused(port_id);
        self.leave_keys(lead);
    }

    /// Takes a record's holds off their keys, and lets the queues move.
    pub(super) fn leave_keys(&mut self, lead: u32) {
        let mut next = lead;
        while next != NIL {
            let Hold { entry, links, sibling, .. } = self.holds.remove(next);
            next = sibling;
            if entry == NIL {
                break;
            }
            let holders = &mut self.entries[entry].holders;
            holders.unlink(&mut self.holds, links);
            if !holders.is_empty() {
                self.entries[entry].quiet_since = self.moment();
            }
            self.settle(entry);
        }
        self.settle_marked();
    }

    #[cold]
    fn forget_hold(&mut self, lead: u32, token: u64, sampled: bool) {
        if sampled {
            self.sample(Sample::Released { token });
        }
        self.leases.remove(lead);
        if !self.detached.is_empty() {
            self.detached.remove(&token);
        }
        self.tethers.untie(token);
        self.wake_watchers(token);
    }
}
