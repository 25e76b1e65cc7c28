//! Requests, and the first-in, first-out queue of each key.

use super::list::{Linked, Links};
use super::pool::NIL;
use super::{Grant, HoldId, MeterId, Notice, PortId, Reason, Role, Sample, Table};

/// One key of a request, hashed before the mutex was taken.
pub struct Claim<K> {
    pub(crate) key: K,
    pub(crate) hash: u32,
    pub(crate) access: Access,
}

/// As wide as the hash, so that a claim has no padding: copying that stalls the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Access {
    Exclusive,
    Shared,
}

impl Access {
    #[inline]
    pub fn shared_if(is_shared: bool) -> Self {
        if is_shared { Self::Shared } else { Self::Exclusive }
    }
}

/// A place in a queue. It is valid until its port has been answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WaiterId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// It counts as claimed, unless the port goes on to `defer` it.
    Granted(HoldId),
    Waiting(WaiterId),
    Refused(Reason),
}

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub links: Links,
    pub entry: u32,
    pub port: PortId,
    /// The record's slot in its Lock's buffer or, if `grouped`, the index of its group.
    pub tag: u32,
    pub shared: bool,
    pub grouped: bool,
    /// Heads its queue and fits with the holders, but another key of its group does not.
    pub ready: bool,
    pub sampled: bool,
}

// With the 8 bytes in the Lock's buffer, a waiting record costs 32.
const _: () = assert!(size_of::<Waiter>() == 24);

impl Linked for Waiter {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl<K: Eq> Table<K> {
    /// Asks for one key on behalf of the record in `slot`.
    #[inline(always)]
    pub fn request(&mut self, port: PortId, slot: u32, claim: Claim<K>) -> Answer {
        let Some(entry) = self.entries.find(claim.hash, &claim.key) else {
            return Answer::Granted(self.grant_new_key(port, claim));
        };
        self.retire(claim.key);
        if claim.access == Access::Exclusive
            && let Some(waiter) = self.wait_plainly(port, slot, entry)
        {
            return Answer::Waiting(waiter);
        }
        self.answer(port, slot, &[(entry, claim.access == Access::Shared)])
    }

    /// Grants one key if that needs no wait. Otherwise nothing is counted, and the claim comes back.
    #[inline(always)]
    pub fn try_request(&mut self, port: PortId, claim: Claim<K>) -> Result<HoldId, Claim<K>> {
        let Some(entry) = self.entries.find(claim.hash, &claim.key) else {
            return Ok(self.grant_new_key(port, claim));
        };
        let shared = claim.access == Access::Shared;
        if !self.entries[entry].is_open_to(shared) {
            return Err(claim);
        }
        self.retire(claim.key);
        Ok(self.grant_on_arrival(port, &[(entry, shared)]))
    }

    #[inline(always)]
    pub(super) fn resolve(&mut self, claim: Claim<K>) -> u32 {
        match self.entries.find(claim.hash, &claim.key) {
            None => self.entries.insert(claim.hash, claim.key),
            Some(entry) => {
                self.retire(claim.key);
                entry
            }
        }
    }
}

impl<K> Table<K> {
    #[inline]
    pub(super) fn grant_on_arrival(&mut self, port: PortId, keys: &[(u32, bool)]) -> HoldId {
        let sampled = self.receive(self.port(port).meter);
        let hold = self.grant(port, keys, sampled);
        self.claim(port, hold);
        hold
    }

    pub(super) fn wait_for_one(
        &mut self,
        port: PortId,
        slot: u32,
        entry: u32,
        shared: bool,
    ) -> Answer {
        if let Some(reason) = self.refuse(port, self.entries[entry].depth) {
            return Answer::Refused(reason);
        }
        let waiter = self.join_queue(port, entry, slot, shared);
        self.begin_wait(port, waiter)
    }

    /// Refuses, and counts, a record that may not join a queue this deep.
    #[inline]
    pub(super) fn refuse(&mut self, port: PortId, depth: u32) -> Option<Reason> {
        let port = self.port(port);
        let reason = if depth as usize >= port.terms.max_waiting_per_key {
            Reason::KeyFull
        } else if port.terms.refuse_when_full {
            // Each guard has a port to itself, so their limit is on all of them together.
            let buffered = match port.meter {
                MeterId::GUARDS => self.meters[port.meter.index()].waiting.now as usize,
                _ => port.waiting,
            };
            (buffered >= port.terms.max_waiting || port.bytes.is_full())
                .then_some(Reason::BufferFull)?
        } else {
            return None;
        };
        let totals = &mut self.meter_mut(port.meter).totals;
        totals.received += 1;
        totals.refused += 1;
        totals.times_full += u64::from(reason == Reason::BufferFull);
        self.moment();
        Some(reason)
    }

    #[inline(always)]
    pub(super) fn join_queue(&mut self, port: PortId, entry: u32, tag: u32, shared: bool) -> u32 {
        let moment = self.moment();
        let id = self.waiters.next_id();
        let state = &mut self.entries[entry];
        if state.depth == 0 {
            state.quiet_since = moment;
        }
        state.depth += 1;
        let links = state.queue.append(&mut self.waiters, id);
        self.waiters.insert(Waiter {
            links,
            entry,
            port,
            tag,
            shared,
            grouped: false,
            ready: false,
            sampled: false,
        });
        id
    }

    #[inline(always)]
    pub(super) fn leave_queue(&mut self, id: u32) -> Waiter {
        let waiter = self.waiters.remove(id);
        let entry = &mut self.entries[waiter.entry];
        entry.depth -= 1;
        entry.queue.unlink(&mut self.waiters, waiter.links);
        waiter
    }

    /// Counts a record as waiting. `lead` is its first waiter, which stands for it.
    #[inline(always)]
    pub(super) fn begin_wait(&mut self, port: PortId, lead: u32) -> Answer {
        let port = self.port_mut(port);
        port.waiting += 1;
        let (meter, max_wait) = (port.meter, port.terms.max_wait);
        if self.receive(meter) {
            self.waiters[lead].sampled = true;
            self.sample(Sample::Queued(WaiterId(lead)));
        }
        self.meter_mut(meter).waiting.rise();
        self.waiting.rise();
        self.note_contention();
        if let Some(max_wait) = max_wait {
            let at = self.deadline_after(max_wait);
            self.wait_limits.set(lead, at);
        }
        Answer::Waiting(WaiterId(lead))
    }

    #[inline(always)]
    pub(super) fn end_wait(&mut self, lead: u32, waiter: &Waiter) {
        let port = self.port_mut(waiter.port);
        port.waiting -= 1;
        let meter = port.meter;
        self.meter_mut(meter).waiting.fall();
        self.waiting.fall();
        self.wait_limits.remove(lead);
        if waiter.sampled {
            self.sample(Sample::Dequeued(WaiterId(lead)));
        }
    }

    /// Takes a record out of all its queues and returns its port and slot. The queues are only
    /// marked, so that ids stay valid while several records are removed: call `settle_marked`.
    pub(super) fn remove_waiter(&mut self, id: WaiterId) -> (PortId, u32) {
        let lead = self.waiters[id.0];
        self.end_wait(id.0, &lead);
        if !lead.grouped {
            self.leave_queue(id.0);
            self.marked.push(lead.entry);
            return (lead.port, lead.tag);
        }
        let group = self.groups.remove(lead.tag);
        for member in group.members {
            let entry = self.leave_queue(member).entry;
            self.marked.push(entry);
        }
        (lead.port, group.slot)
    }

    /// Hands waiting records back to their ports.
    pub fn turn_away(&mut self, waiters: impl IntoIterator<Item = WaiterId>, reason: Reason) {
        for waiter in waiters {
            let (port, slot) = self.remove_waiter(waiter);
            self.meter_mut(self.port(port).meter).totals.refused += 1;
            self.notify(port, Notice::Refused(slot, reason));
        }
        self.settle_marked();
    }

    pub(super) fn settle_marked(&mut self) {
        while let Some(entry) = self.marked.pop() {
            // A key can be marked twice, and be gone after the first time.
            if self.entries.get(entry).is_some() {
                self.settle(entry);
            }
        }
        self.chores.any |= self.is_oversized();
    }

    /// Grants what can be granted at the head of a queue, and forgets a key that is unused.
    #[inline]
    pub(super) fn settle(&mut self, entry: u32) {
        let state = &self.entries[entry];
        if !state.queue.is_empty() {
            self.advance_queue(entry);
        } else if state.holders.is_empty() {
            let key = self.entries.remove(entry);
            self.retire(key);
        }
    }

    fn advance_queue(&mut self, entry: u32) {
        loop {
            let state = &self.entries[entry];
            let head = state.queue.head;
            let Some(&waiter) = self.waiters.get(head) else { return };
            if !state.admits(waiter.shared) {
                return;
            }
            if !waiter.grouped {
                let grant = self.grant_waiter(head);
                self.post(waiter.port, grant);
            } else if !self.advance_group(head) {
                return;
            }
            if !waiter.shared {
                return;
            }
        }
    }

    #[inline(always)]
    fn grant_waiter(&mut self, id: u32) -> Grant {
        let waiter = self.leave_queue(id);
        self.end_wait(id, &waiter);
        let hold = self.grant(waiter.port, &[(waiter.entry, waiter.shared)], waiter.sampled);
        Grant { slot: waiter.tag, hold }
    }

    /// Adds the next waiter on the key to the chunk that `hold` leads, if it is a one-key writer
    /// of the same port and its slot `fits`. The key moves on when the whole chunk is released.
    #[inline]
    pub fn extend_chunk(&mut self, hold: HoldId, fits: impl FnOnce(u32) -> bool) -> Option<Grant> {
        let lead = self.live(hold).filter(|lead| lead.sibling == NIL)?;
        let entry = self.entries.get(lead.entry).filter(|entry| !entry.shared)?;
        let (head, port) = (entry.queue.head, lead.port);
        let next = self.waiters.get(head)?;
        if next.port != port || next.grouped || next.shared || !fits(next.tag) {
            return None;
        }
        debug_assert!(self.port(port).terms.role != Role::Guard);
        let grant = self.grant_waiter(head);
        self.claim(port, grant.hold);
        self.share_tether(hold, grant.hold);
        Some(grant)
    }
}
