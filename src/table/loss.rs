//! The ways to lose a place or a hold: wait limits, leases and force.

use std::task::Waker;

use super::{Claim, HoldId, Nanos, Notice, Place, Reason, Role, Table, WaiterId};

/// What a release by force did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Forced {
    /// Nobody held the key, or not with that token.
    NotHeld,
    /// The key has moved on.
    Released,
    /// A section holds the key. It moves on once its operator, at its next poll, has cancelled it.
    Cancelling,
    /// A section of plain `process` holds the key, and keeps it: there is no copy of the record
    /// to hand back, so cancelling would lose it.
    NotCancellable,
}

impl<K> Table<K> {
    /// Whether the table must be told the time before each use.
    #[inline]
    pub fn is_timed(&self) -> bool {
        self.timed_ports > 0
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Moves time forward, and ends the leases and waits that are due, earliest first.
    pub fn advance(&mut self, now: Nanos) {
        self.now = self.now.max(now);
        self.moments.observe(self.now);
        loop {
            let lease = self.leases.first().filter(|(at, _)| *at <= self.now);
            let wait = self.wait_limits.first().filter(|(at, _)| *at <= self.now);
            match (lease, wait) {
                (Some((at, lead)), wait) if wait.is_none_or(|(wait_at, _)| at <= wait_at) => {
                    self.leases.remove(lead);
                    self.revoke(lead, Reason::LeaseEnded);
                }
                (_, Some((_, waiter))) => self.turn_away([WaiterId(waiter)], Reason::TimedOut),
                _ => return,
            }
        }
    }

    /// The time at which `advance` next has work. [`Chores`](super::Chores) says if it comes sooner.
    pub fn set_alarm(&mut self) -> Option<Nanos> {
        let next =
            self.leases.first().into_iter().chain(self.wait_limits.first()).map(|(at, _)| at).min();
        self.alarm_at = next.unwrap_or(Nanos::MAX);
        next.filter(|at| *at < Nanos::MAX)
    }

    pub(super) fn deadline_after(&mut self, duration: Nanos) -> Nanos {
        let at = self.now.saturating_add(duration);
        if at < self.alarm_at {
            self.alarm_at = at;
            self.chores.alarm_moved = true;
            self.chores.any = true;
        }
        at
    }

    pub(super) fn start_lease(&mut self, lead: u32, lease: Nanos) {
        let at = self.deadline_after(lease);
        self.leases.set(lead, at);
        self.holds[lead].referenced = true;
    }

    /// Starts a hold's lease again. It is refused, and counted as late, once the hold is lost or its
    /// section has stopped.
    pub fn renew(&mut self, id: HoldId) -> bool {
        let is_in_use = |hold: &&super::Hold| {
            hold.revoked.is_none() && !matches!(hold.place, Place::BackingOff | Place::HandedBack)
        };
        let Some(hold) = self.live(id).filter(|hold| is_in_use(hold) && !self.tethers.is_lost(id))
        else {
            self.late += 1;
            return false;
        };
        if let Some(lease) = self.port(hold.port).terms.lease {
            self.start_lease(id.index, lease);
        }
        true
    }

    pub fn is_lost(&self, id: HoldId) -> bool {
        self.live(id).is_none_or(|hold| hold.revoked.is_some()) || self.tethers.is_lost(id)
    }

    /// Why the section under this hold has to stop, if it has.
    pub fn revocation(&self, id: HoldId) -> Option<Reason> {
        self.live(id)?.revoked
    }

    /// Notes that the section under this hold has stopped, and that its record keeps the keys
    /// without a lease. A release by force that was waiting for this takes them now if the record
    /// is leaving its operator.
    pub fn suspend(&mut self, id: HoldId, place: Place) {
        let cannot_resume = place == Place::BackingOff && self.tethers.is_lost(id);
        let Some(hold) = self.live_mut(id) else { return };
        hold.place = place;
        hold.revoked = hold.revoked.filter(|reason| *reason == Reason::Forced || cannot_resume);
        if hold.revoked.is_some() && place == Place::HandedBack {
            self.end_hold(id.index);
        } else {
            self.leases.remove(id.index);
        }
    }

    pub(super) fn revoke(&mut self, lead: u32, reason: Reason) -> Forced {
        let hold = self.holds[lead];
        if hold.place == Place::AtStore {
            let reason = if reason == Reason::Forced { reason } else { Reason::TimedOut };
            self.refuse_unconfirmed(HoldId { index: lead, token: hold.token }, reason);
            return Forced::Released;
        }
        let port = self.port(hold.port);
        let in_operator = matches!(hold.place, Place::Granted | Place::Running | Place::BackingOff);
        if in_operator && port.terms.role == (Role::Section { cancellable: false }) {
            return Forced::NotCancellable;
        }
        if hold.revoked != Some(Reason::Forced) {
            let totals = &mut self.meter_mut(port.meter).totals;
            *(if reason == Reason::Forced { &mut totals.forced } else { &mut totals.expired }) += 1;
        }
        match hold.place {
            Place::Running | Place::BackingOff => {
                if hold.revoked != Some(Reason::Forced) {
                    self.holds[lead].revoked = Some(reason);
                    self.notify(
                        hold.port,
                        Notice::Revoked(HoldId { index: lead, token: hold.token }, reason),
                    );
                    self.wake_watchers(hold.token);
                }
                return Forced::Cancelling;
            }
            Place::Granted => drop(self.lost_unclaimed.insert(hold.token, reason)),
            _ => {}
        }
        self.end_hold(lead);
        Forced::Released
    }

    /// Asks for `waker` to be woken when a live hold is lost, and returns the one it replaces.
    pub fn watch(&mut self, id: HoldId, watch: u64, waker: Waker) -> Option<Waker> {
        let Some(hold) = self.live_mut(id) else { return Some(waker) };
        hold.referenced = true;
        self.watchers.insert((id.token, watch), waker)
    }

    pub fn unwatch(&mut self, id: HoldId, watch: u64) -> Option<Waker> {
        self.watchers.remove(&(id.token, watch))
    }

    pub(super) fn wake_watchers(&mut self, token: u64) {
        while !self.watchers.is_empty()
            && let Some((&key, _)) = self.watchers.range((token, 0)..=(token, u64::MAX)).next()
            && let Some(waker) = self.watchers.remove(&key)
        {
            self.chores.wake(waker);
        }
    }
}

impl<K: Eq> Table<K> {
    /// Takes a key from its present holders, or only from the one with `token`.
    pub fn force(&mut self, claim: &Claim<&K>, token: Option<u64>) -> Forced {
        // The holds of a chunk are one holder, unlike those of readers.
        let is_meant =
            |hold: &super::HoldView| token.is_none_or(|token| token == self.fencing_token(hold.id));
        let is_chunk = self.holders_of(claim).any(|hold| !hold.shared && is_meant(&hold));
        let holders: Vec<HoldId> = self
            .holders_of(claim)
            .filter(|hold| is_chunk || is_meant(hold))
            .map(|hold| hold.id)
            .collect();
        let outcomes = holders.into_iter().map(|id| self.revoke(id.index, Reason::Forced));
        outcomes.max().unwrap_or(Forced::NotHeld)
    }
}
