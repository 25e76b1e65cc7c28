//! Runs: one place in a key's queue that stands for many requests, which their client keeps elsewhere.
//!
//! ```text
//!  key ── queue ──▶ Waiter ⇄ Waiter ⇄ Run (a million) ⇄ Waiter
//! ```
//!
//! Each of its requests has that key alone, as a writer. They count as waiting, in the key's depth
//! and in the counters. A run is never granted: when it could be, its client gets
//! [`Event::RunDue`], and takes some requests out of it, which become waiters in front of it.

use smallvec::smallvec;

use super::pool::NIL;
use super::queue::{Details, Waiter};
use super::{
    Access, Claim, ClientId, Event, HoldId, KeyId, Reason, State, Table, WaiterId, Waiting,
};

/// Names a run at the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunId(u32);

impl<K> Table<K> {
    /// The length of a key's queue, with the requests in its runs.
    #[inline]
    pub fn depth(&self, key: KeyId) -> u32 {
        self.keys[key].depth
    }

    /// The client and tag of the run that is last in a key's queue, if a run is.
    #[inline]
    pub fn last_run(&self, key: KeyId) -> Option<(ClientId, u32)> {
        let last = self.waiters.get(self.keys[key].queue.tail).filter(|it| self.is_run(it))?;
        Some((last.client, self.tag_of(last)))
    }

    /// How many of a client's requests are in runs.
    #[inline]
    pub fn in_runs(&self, id: ClientId) -> u64 {
        self.clients[id].in_runs
    }

    pub fn key_of_run(&self, run: RunId) -> KeyId {
        self.waiters[run.0].key
    }

    /// Puts an empty run at the end of the queue of a key that is in use.
    pub fn begin_run(&mut self, client: ClientId, key: KeyId, tag: u32) -> RunId {
        let claim = self.copy_claim(Claim { key, access: Access::Exclusive });
        let details = self.details.next_id();
        let id = self.join_queue(client, claim, details, true);
        self.keys[key].depth -= 1;
        let members = smallvec![id];
        self.details.insert(Details { tag, blocked: 0, deadline: NIL, members, is_run: true });
        self.advance_run(RunId(id));
        RunId(id)
    }

    /// Adds a request to a run that is [last](Self::last_run).
    pub fn extend_run(&mut self, run: RunId) {
        let Waiter { key, client, .. } = self.waiters[run.0];
        self.keys[key].depth += 1;
        let client = &mut self.clients[client];
        client.in_runs += 1;
        self.meters.count(client.meter, |counters| {
            counters.received += 1;
            counters.waiting.rise();
            counters.in_runs += 1;
        });
    }

    fn leave_run(&mut self, run: RunId, requests: u32) -> Waiter {
        let waiter = self.waiters[run.0];
        self.keys[waiter.key].depth -= requests;
        let (client, requests) = (&mut self.clients[waiter.client], u64::from(requests));
        client.in_runs -= requests;
        self.meters.count(client.meter, |counters| {
            counters.waiting.now -= requests;
            counters.in_runs -= requests;
        });
        waiter
    }

    /// Makes the first request of a run a waiter with this `tag`. Nothing is granted until the run
    /// is [advanced](Self::advance_run) or [ended](Self::end_run).
    pub fn take_from_run(&mut self, run: RunId, tag: u32) -> Waiting {
        let Waiter { key, client: id, .. } = self.leave_run(run, 1);
        let client = &mut self.clients[id];
        client.waiting += 1;
        self.meters.count(client.meter, |counters| counters.waiting.rise());
        self.copy_claim(Claim { key, access: Access::Exclusive });
        let entry = &mut self.keys[key];
        entry.depth += 1;
        let waiter =
            entry.queue.insert_before(&mut self.waiters, run.0, Waiter::alone(key, id, tag));
        Waiting { waiter: WaiterId(waiter), depth: 0 }
    }

    /// Grants the first request of a run that is due, as a parked hold.
    pub fn park_from_run(&mut self, run: RunId) -> HoldId {
        let Waiter { key, client, .. } = self.leave_run(run, 1);
        let claim = self.copy_claim(Claim { key, access: Access::Exclusive });
        let hold = self.grant(client, &[claim], State::Parked, 0, false);
        self.park(hold);
        hold
    }

    /// Takes requests out of a run. They count as refused if there is a `reason`, and otherwise as
    /// cancelled.
    pub fn withdraw_from_run(&mut self, run: RunId, requests: u32, reason: Option<Reason>) {
        let client = self.leave_run(run, requests).client;
        self.meters.count(self.clients[client].meter, |counters| match reason {
            Some(_) => counters.refused += u64::from(requests),
            None => counters.cancelled += u64::from(requests),
        });
    }

    /// Grants what has been taken from a run, and has the run come due again.
    pub fn advance_run(&mut self, run: RunId) {
        self.waiters[run.0].is_unblocked = false;
        self.advance_queue(self.waiters[run.0].key);
    }

    /// Removes a run that has no requests left.
    pub fn end_run(&mut self, run: RunId) {
        self.keys[self.waiters[run.0].key].depth += 1;
        let readers = self.behind_first_writer(run.0);
        let (waiter, claim) = self.leave_queue(run.0);
        self.details.remove(waiter.tag_or_details);
        readers.into_iter().for_each(|first| self.admit_readers(first));
        self.advance_queue(claim.key);
        self.drop_claim(claim);
    }

    #[inline]
    pub(super) fn is_run(&self, waiter: &Waiter) -> bool {
        waiter.has_details && self.details[waiter.tag_or_details].is_run
    }

    /// Tells the client of a run that has just become unblocked.
    #[cold]
    pub(super) fn announce_run(&mut self, id: u32) {
        let waiter = &self.waiters[id];
        self.send(waiter.client, Event::RunDue { tag: self.tag_of(waiter) });
    }
}
