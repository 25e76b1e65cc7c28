//! The ways to lose a hold or a place in a queue: leases, wait limits and force.

use super::deadlines::Kind;
use super::pool::NIL;
use super::{Access, Event, HashedKey, HoldId, Nanos, Notice, Reason, State, Table};

/// What a release by force did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Forced {
    /// Nobody held the key, or not with that token.
    NotHeld,
    /// The key has moved on.
    Released,
    /// A section holds the key. It moves on once that has been cancelled.
    Cancelling,
    /// The key stays with a record inside a Lock that has no way to hand it back, since taking the
    /// key would lose the record.
    NotCancellable,
}

impl<K> Table<K> {
    /// Moves the time forward, and ends the leases, pauses and waits that are due, earliest first.
    #[inline]
    pub fn advance(&mut self, now: Nanos) {
        self.deadlines.now = self.deadlines.now.max(now);
        while let Some((at, kind, subject)) = self.deadlines.first_due() {
            match kind {
                Kind::Hold => self.pass_deadline(subject, at),
                Kind::Wait => self.time_out(subject),
            }
        }
    }

    fn pass_deadline(&mut self, lead: u32, at: Nanos) {
        self.set_deadline(lead, None);
        let hold = self.holds[lead];
        match hold.state {
            State::Running if self.clients[hold.client].terms.can_extend_leases => {
                self.send(
                    hold.client,
                    Event::Overdue { tag: hold.tag, hold: hold.id(), since: at },
                );
            }
            State::Paused => self.send(hold.client, Event::Due { tag: hold.tag, hold: hold.id() }),
            State::Deferred => _ = self.revoke(hold.id(), Reason::TimedOut),
            _ => _ = self.revoke(hold.id(), Reason::LeaseEnded),
        }
    }

    /// Answers [`Event::Overdue`]: the lease lasts `until` then, and ends now if that has passed.
    pub fn extend_lease(&mut self, id: HoldId, until: Nanos) {
        if self.live(id).is_some_and(|hold| hold.state == State::Running && hold.deadline == NIL) {
            match until.saturating_sub(self.now()) {
                0 => _ = self.revoke(id, Reason::LeaseEnded),
                left => self.set_deadline(id.index, Some(left)),
            }
        }
    }

    /// Takes a hold's keys or, if work may be going on under it, asks its client to stop that.
    pub fn revoke(&mut self, id: HoldId, reason: Reason) -> Forced {
        let Some(&hold) = self.live(id) else { return Forced::NotHeld };
        let (client, tag) = (&self.clients[hold.client], hold.tag);
        match hold.state {
            State::Granted | State::Delayed | State::Running if !client.terms.is_revocable => {
                return Forced::NotCancellable;
            }
            State::Cancelling(earlier) if earlier == Reason::Forced || earlier == reason => {
                return Forced::Cancelling;
            }
            _ => {}
        }
        self.meters.count(client.meter, |counters| match (hold.state, reason) {
            (State::Deferred, _) => counters.refused += 1,
            (_, Reason::Forced) => counters.forced += 1,
            _ => counters.expired += 1,
        });
        match hold.state {
            State::Running | State::Paused | State::Cancelling(_) => {
                self.set_deadline(id.index, None);
                self.holds[id.index].state = State::Cancelling(reason);
                if !matches!(hold.state, State::Cancelling(_)) {
                    self.send(hold.client, Event::Cancel { tag, hold: id, was: hold.state });
                }
                if hold.is_watched {
                    self.notices.push(Notice::Cancelling(id));
                }
                return Forced::Cancelling;
            }
            State::Granted | State::Deferred | State::Delayed => {
                self.send(hold.client, Event::Refused { tag, reason });
            }
            State::Held | State::Detached | State::Parked => {}
        }
        self.release(id);
        Forced::Released
    }

    /// Why the work under this hold has to stop, if it has to.
    pub fn cancellation(&self, id: HoldId) -> Option<Reason> {
        match self.hold_state(id)? {
            State::Cancelling(reason) => Some(reason),
            _ => None,
        }
    }
}

impl<K: Eq> Table<K> {
    /// Takes a key from its present holders, or only from the one with `token`.
    pub fn force(&mut self, key: &HashedKey<&K>, token: Option<u64>) -> Forced {
        let Some(key) = self.find(key) else { return Forced::NotHeld };
        let named = token.map(|token| {
            self.index_holders(key);
            self.with_token(token).find(|&hold| self.has_key(hold, key))
        });
        let holders = match named {
            Some(None) => Vec::new(),
            // The holds of a chunk are one holder, unlike those of readers.
            Some(Some(reader)) if self.keys[key].held_as == Access::Shared => vec![reader],
            _ => self.holders(key).map(|hold| hold.id()).collect(),
        };
        let outcomes = holders.into_iter().map(|hold| self.revoke(hold, Reason::Forced));
        outcomes.max().unwrap_or(Forced::NotHeld)
    }
}
