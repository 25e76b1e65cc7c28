//! The cases that nearly every record is: one key, one holder, no deadline and no sample.
//!
//! They do what the general code does, looking each thing up once, in half the instructions. Each
//! changes nothing if its case does not apply.

use super::hold::Hold;
use super::list::{Links, List};
use super::pool::NIL;
use super::queue::Waiter;
use super::{Access, Claim, Grant, HoldId, PortId, Table, WaiterId};

impl<K> Table<K> {
    /// Grants a key that is not in the table.
    #[inline(always)]
    pub(super) fn grant_new_key(&mut self, port_id: PortId, claim: Claim<K>) -> HoldId {
        let port = &mut self.ports[port_id.0];
        let meter = &mut self.meters[port.meter.index()];
        let shared = claim.access == Access::Shared;
        if port.is_timed || !meter.receive_unsampled() {
            return self.grant_new_key_in_general(port_id, claim);
        }
        port.held += 1;
        meter.grant();
        self.held.rise();
        let place = port.claimed_place;

        let (token, index) = (self.moment(), self.holds.next_id());
        let entry = self.entries.insert_held(
            claim.hash,
            claim.key,
            List { head: index, tail: index },
            shared,
        );
        self.holds.insert(Hold::new(token, index, entry, port_id, place));
        HoldId { index, token }
    }

    #[inline(never)]
    fn grant_new_key_in_general(&mut self, port: PortId, claim: Claim<K>) -> HoldId {
        let entry = self.entries.insert(claim.hash, claim.key);
        self.grant_on_arrival(port, &[(entry, claim.access == Access::Shared)])
    }

    /// Queues a writer behind a key that is held, if its port refuses nothing.
    #[inline(always)]
    pub(super) fn wait_plainly(
        &mut self,
        port_id: PortId,
        slot: u32,
        entry_id: u32,
    ) -> Option<WaiterId> {
        let port = &mut self.ports[port_id.0];
        let meter = &mut self.meters[port.meter.index()];
        if port.is_timed || port.may_refuse || !self.was_contended || !meter.receive_unsampled() {
            return None;
        }
        port.waiting += 1;
        meter.waiting.rise();
        self.waiting.rise();
        Some(WaiterId(self.join_queue(port_id, entry_id, slot, false)))
    }

    /// Ends the only hold on its only key, and forgets the key or hands it to the next writer.
    #[inline(always)]
    pub(super) fn release_plainly(&mut self, id: HoldId) -> bool {
        let Some(hold) = self.holds.get(id.index).filter(|hold| hold.token == id.token) else {
            return false;
        };
        let (entry_id, port_id) = (hold.entry, hold.port);
        // `NIL` has every bit set.
        if hold.sampled | hold.referenced || hold.sibling & hold.links.prev & hold.links.next != NIL
        {
            return false;
        }
        let Some(entry) = self.entries.get(entry_id) else { return false };
        let next = entry.queue.head;
        let port = &mut self.ports[port_id.0];
        if !port.open || port.held == port.terms.max_held {
            return false;
        }
        port.held -= 1;
        self.meters[port.meter.index()].release();
        self.held.fall();

        if next == NIL {
            self.holds.remove(id.index);
            let key = self.entries.remove(entry_id);
            self.retire(key);
            self.chores.any |= self.is_oversized();
        } else if !self.hand_over(id.index, entry_id, next) {
            self.leave_keys(id.index);
        }
        true
    }

    /// Gives the slot of a hold that has ended to the writer at the head of its key's queue.
    #[inline(always)]
    fn hand_over(&mut self, index: u32, entry_id: u32, head: u32) -> bool {
        let Waiter {
            links: Links { next, .. },
            port: port_id,
            tag: slot,
            shared,
            grouped,
            sampled,
            ..
        } = self.waiters[head];
        let port = &mut self.ports[port_id.0];
        if shared | grouped | sampled | port.is_timed {
            return false;
        }
        let (token, wants_time) = self.moments.take();
        let meter = &mut self.meters[port.meter.index()];
        port.waiting -= 1;
        meter.waiting.fall();
        self.waiting.fall();
        port.held += 1;
        meter.grant();
        self.held.rise();
        port.post(Grant { slot, hold: HoldId { index, token } }, &mut self.chores);
        if wants_time {
            self.chores.ask_time();
        }

        self.waiters.remove(head);
        let entry = &mut self.entries[entry_id];
        entry.shared = false;
        entry.depth -= 1;
        entry.queue.unlink(&mut self.waiters, Links { prev: NIL, next });
        self.holds[index] = Hold::new(token, index, entry_id, port_id, super::Place::Granted);
        true
    }
}
