//! Holds, from grant to release.
//!
//! ```text
//!               defer                     start                   detach
//!  Deferred ◀────────▶ Granted ─────────────────────▶ Held ──────────────▶ Detached
//!              confirm  ▲  │
//!               delay   │  │ start
//!  Delayed ◀────────────┘  ▼            pause
//!             end_delay Running ─────────────────────▶ Paused
//!                        │   │  ◀─────────────────────   │
//!                   park │   │ revoke     start          │ revoke
//!                        ▼   ▼                           │
//!                   Parked ◀── Cancelling ◀──────────────┘
//!                          park
//! ```
//!
//! Releasing ends a hold in any state. Revoking ends it too, except where work may be going on
//! under it: then it is `Cancelling`, and keeps its keys until its client says that this has stopped.
//! If only its lease has ended, it can then be paused for a retry, or run a failure's handler.

use super::deadlines::Kind;
use super::list::{Linked, Links};
use super::pool::NIL;
use super::{Claim, ClientId, KeyId, Nanos, Notice, Reason, Sample, Table};

/// Names a hold. The serial makes a stale id match nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HoldId {
    pub(super) serial: u64,
    pub(super) index: u32,
}

impl HoldId {
    /// Names no hold.
    pub const NONE: Self = Self { serial: 0, index: NIL };

    /// The number of its grant, which is its token unless it was [confirmed](Table::confirm).
    #[inline]
    pub fn serial(self) -> u64 {
        self.serial
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Its client has not started to use it.
    Granted,
    /// Its client is waiting for something else, under the wait limit, before it can use it.
    Deferred,
    /// Its client has chosen not to use it yet. It has no deadline.
    Delayed,
    /// In use, under the lease, by a holder that cannot be stopped.
    Held,
    /// Held, until a release names its key or its token.
    Detached,
    /// In use, under the lease, by work that its client can stop.
    Running,
    /// Between two runs.
    Paused,
    /// Revoked, and waiting for its client to stop the work.
    Cancelling(Reason),
    /// Kept after the last run, with no lease.
    Parked,
}

/// One key of a granted request. Its first, the *lead*, has the state of them all.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub serial: u64,
    pub token: u64,
    /// The serial at which it was first used or, until then, granted.
    pub started: u64,
    key: KeyId,
    pub client: ClientId,
    /// The other holders of the same key.
    pub links: Links,
    pub lead: u32,
    /// The request's next key.
    pub sibling: u32,
    pub tag: u32,
    pub deadline: u32,
    pub state: State,
    pub is_sampled: bool,
    pub is_watched: bool,
    /// Whether it is in the table's index of tokens.
    pub is_indexed: bool,
    /// Whether it and all the holders before it on its key are in that index.
    pub was_walked: bool,
}

impl Hold {
    /// `None` for a request without keys.
    #[inline]
    pub fn key(&self) -> Option<KeyId> {
        (self.key.0 != NIL).then_some(self.key)
    }

    #[inline]
    pub fn id(&self) -> HoldId {
        HoldId { serial: self.serial, index: self.lead }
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
        self.holds.get(id.index).filter(|hold| hold.serial == id.serial)
    }

    #[inline(always)]
    pub(super) fn live_mut(&mut self, id: HoldId) -> Option<&mut Hold> {
        self.holds.get_mut(id.index).filter(|hold| hold.serial == id.serial)
    }

    /// `None` once the hold has ended.
    #[inline]
    pub fn hold_state(&self, id: HoldId) -> Option<State> {
        Some(self.live(id)?.state)
    }

    #[inline(always)]
    pub(super) fn grant(
        &mut self,
        client_id: ClientId,
        claims: &[Claim],
        state: State,
        tag: u32,
        is_sampled: bool,
    ) -> HoldId {
        let (serial, lead) = (self.serials.next(), self.holds.next_id());
        let hold = Hold {
            serial,
            token: serial,
            started: serial,
            key: KeyId(NIL),
            client: client_id,
            links: Links::NONE,
            lead,
            sibling: NIL,
            tag,
            deadline: NIL,
            state,
            is_sampled,
            is_watched: false,
            is_indexed: false,
            was_walked: false,
        };
        if claims.is_empty() {
            self.holds.insert(hold);
        }
        let mut previous = NIL;
        for claim in claims {
            let entry = &mut self.keys[claim.key];
            entry.held_as = claim.access;
            let id = entry.holders.push(&mut self.holds, Hold { key: claim.key, ..hold });
            if previous != NIL {
                self.holds[previous].sibling = id;
            }
            previous = id;
        }

        let client = &mut self.clients[client_id];
        client.held += 1;
        self.meters.count(client.meter, |counters| counters.held.rise());
        if client.terms.lease.is_some() {
            self.restart_lease(lead);
        }
        if is_sampled {
            self.sample(Sample::Granted { serial });
        }
        HoldId { serial, index: lead }
    }

    /// Starts to use a granted or paused hold, as `Held` or `Running`. It is false if the hold has
    /// been revoked, which its client hears of as an event.
    #[inline(always)]
    pub fn start(&mut self, id: HoldId, state: State, tag: u32) -> bool {
        let serial = self.serials.next();
        let Some(hold) = self.live_mut(id) else { return false };
        match hold.state {
            State::Cancelling(_) => return false,
            State::Granted => hold.started = serial,
            _ => {}
        }
        (hold.state, hold.tag) = (state, tag);
        // A lease that started at the grant runs on.
        let has_lease = hold.deadline != NIL;
        if (has_lease && state == State::Running) || (!has_lease && self.is_timed()) {
            self.restart_lease(id.index);
        }
        true
    }

    /// Sets a grant aside until it is [confirmed](Self::confirm).
    pub fn defer(&mut self, id: HoldId) {
        if let Some(hold) = self.live_mut(id) {
            hold.state = State::Deferred;
            let client = hold.client;
            self.set_deadline(id.index, self.clients[client].terms.max_wait);
        }
    }

    /// Makes a deferred grant usable again, with this token.
    pub fn confirm(&mut self, id: HoldId, token: u64) {
        if let Some(hold) = self.live_mut(id).filter(|hold| hold.state == State::Deferred) {
            hold.state = State::Granted;
            self.set_token(id, token);
            self.restart_lease(id.index);
        }
    }

    /// Sets a grant aside, without its lease, until [`end_delay`](Self::end_delay).
    pub fn delay(&mut self, id: HoldId) {
        if let Some(hold) = self.live_mut(id) {
            hold.state = State::Delayed;
            self.set_deadline(id.index, None);
        }
    }

    pub fn end_delay(&mut self, id: HoldId) {
        if let Some(hold) = self.live_mut(id) {
            hold.state = State::Granted;
            self.restart_lease(id.index);
        }
    }

    /// Has a hold whose work has stopped run other work, without a lease. As in a pause, an ended
    /// lease is forgotten.
    pub fn run_without_lease(&mut self, id: HoldId) {
        let forced = State::Cancelling(Reason::Forced);
        if let Some(hold) = self.live_mut(id).filter(|hold| hold.state != forced) {
            hold.state = State::Running;
            self.set_deadline(id.index, None);
        }
    }

    /// Notes that the work under a hold has stopped, to go on after [`Event::Due`](super::Event)
    /// if there is a `delay`. An ended lease is then forgotten, but a release by force is not.
    pub fn pause(&mut self, id: HoldId, tag: u32, delay: Option<Nanos>) {
        let forced = State::Cancelling(Reason::Forced);
        if let Some(hold) = self.live_mut(id).filter(|hold| hold.state != forced) {
            (hold.state, hold.tag) = (State::Paused, tag);
            self.set_deadline(id.index, delay);
        }
    }

    /// Notes that the work under a hold has stopped for good, and says whether it keeps its keys.
    /// A release by force that was waiting for this takes them.
    pub fn park(&mut self, id: HoldId) -> bool {
        let Some(hold) = self.live_mut(id) else { return false };
        if hold.state == State::Cancelling(Reason::Forced) {
            return !self.release(id);
        }
        hold.state = State::Parked;
        self.set_deadline(id.index, None);
        true
    }

    /// Starts the lease of a hold that is in use again. Any other is counted as late.
    pub fn renew(&mut self, id: HoldId) -> bool {
        let is_in_use = matches!(self.hold_state(id), Some(State::Held | State::Running));
        if is_in_use {
            self.restart_lease(id.index);
        } else {
            self.meters.total.late += 1;
        }
        is_in_use
    }

    fn restart_lease(&mut self, lead: u32) {
        let hold = &self.holds[lead];
        let terms = &self.clients[hold.client].terms;
        let has_begun = hold.state != State::Granted || terms.lease_starts_at_grant;
        self.set_deadline(lead, terms.lease.filter(|_| has_begun));
    }

    pub(super) fn set_deadline(&mut self, lead: u32, after: Option<Nanos>) {
        let new = after.map_or(NIL, |after| self.add_deadline(Kind::Hold, lead, after));
        match std::mem::replace(&mut self.holds[lead].deadline, new) {
            NIL => {}
            old => self.deadlines.remove(old),
        }
    }

    /// Asks for a [`Notice`] when the hold is asked to stop, and when it ends. It is false if the
    /// hold has ended already.
    pub fn watch(&mut self, id: HoldId) -> bool {
        self.live_mut(id).map(|hold| hold.is_watched = true).is_some()
    }

    /// Frees a hold's keys. A hold that was lost before frees nothing, and is counted as late.
    #[inline(always)]
    pub fn release(&mut self, id: HoldId) -> bool {
        let Some(hold) = self.holds.remove_if(id.index, |hold| hold.serial == id.serial) else {
            self.meters.total.late += 1;
            return false;
        };
        self.count_release(hold.client);
        self.leave_key(id.index, hold);
        if hold.sibling != NIL {
            self.leave_other_keys(hold.sibling);
        }
        true
    }

    #[inline(never)]
    pub fn release_each(&mut self, ids: &[HoldId]) {
        ids.iter().for_each(|&id| _ = self.release(id));
    }

    /// Frees the keys of a request that has been given up unfinished, and counts it as cancelled.
    pub fn cancel(&mut self, id: HoldId) {
        if let Some(hold) = self.live(id) {
            self.meters.count(self.clients[hold.client].meter, |counters| counters.cancelled += 1);
            self.release(id);
        }
    }

    /// Takes a hold, which has left the pool, off one of its keys.
    #[inline(always)]
    fn leave_key(&mut self, index: u32, hold: Hold) {
        let Hold { serial, token, deadline, is_sampled, is_watched, is_indexed, .. } = hold;
        if deadline != NIL {
            self.deadlines.remove(deadline);
        }
        if is_sampled | is_watched | is_indexed {
            let is_sampled = is_sampled && hold.lead == index;
            self.announce_end(HoldId { serial, index }, token, is_sampled, is_watched);
        }
        let Some(key) = hold.key() else { return };
        let Some(entry) = self.keys.drop_claim(key) else { return };
        entry.holders.unlink(&mut self.holds, hold.links);
        if !entry.holders.is_empty() {
            entry.unmoved_since = self.serials.next();
        } else if !entry.queue.is_empty() {
            self.advance_queue(key);
        }
    }

    #[inline(never)]
    fn leave_other_keys(&mut self, mut index: u32) {
        while index != NIL {
            let hold = self.holds.remove(index);
            self.leave_key(index, hold);
            index = hold.sibling;
        }
    }

    #[cold]
    fn announce_end(&mut self, id: HoldId, token: u64, is_sampled: bool, is_watched: bool) {
        self.by_token.remove(&(token, id.index));
        if is_sampled {
            self.sample(Sample::Released { serial: id.serial });
        }
        if is_watched {
            self.notices.push(Notice::Ended(id));
        }
    }
}
