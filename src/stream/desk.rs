//! A Lock's buffer, and the table's answers for the records in it.

use std::collections::VecDeque;

use super::tracking::{Ticket, Tracking};
use crate::table::{Answer, Grant, HoldId, Notice, Pool, PortId, Reason, Table, WaiterId};

/// A record in a Lock's buffer.
#[repr(C)] // With the record first, it is copied in and out at the offsets that it was written at.
pub(crate) struct Parked<P> {
    pub record: P,
    /// Stale once the table has answered.
    pub waiter: Option<WaiterId>,
}

/// The part of a gate that is worked on under the set's mutex.
pub(crate) struct Desk<P> {
    pub port: PortId,
    pub buffer: Pool<Parked<P>>,
    /// Claimed, and about to leave the buffer.
    pub ready: VecDeque<Grant>,
    pub refused: VecDeque<(u32, Reason)>,
    pub revoked: Vec<(HoldId, Reason)>,
    pub tracking: Option<Box<Tracking>>,
    pub(super) hands_back: bool,
}

impl<P> Desk<P> {
    pub(super) fn new() -> Self {
        Self {
            port: PortId::GUARDS,
            buffer: Pool::default(),
            ready: VecDeque::new(),
            refused: VecDeque::new(),
            revoked: Vec::new(),
            tracking: None,
            hands_back: false,
        }
    }

    /// Acts on the table's answer for a record that is in the buffer. A grant is claimed at once
    /// if fewer than `room` are ready, and otherwise waits its turn.
    #[inline(always)]
    pub fn file<K>(&mut self, table: &mut Table<K>, slot: u32, answer: Answer, room: usize) {
        match answer {
            Answer::Granted(hold) if self.ready.len() < room => {
                self.ready.push_back(Grant { slot, hold });
            }
            Answer::Granted(hold) => table.defer(self.port, Grant { slot, hold }),
            Answer::Waiting(waiter) => self.buffer[slot].waiter = Some(waiter),
            Answer::Refused(reason) => self.refused.push_back((slot, reason)),
        }
    }

    /// Claims grants until `room` are ready.
    #[inline]
    pub fn claim_posted<K>(&mut self, table: &mut Table<K>, room: usize) {
        while self.ready.len() < room && table.port(self.port).next_slot().is_some() {
            self.claim_next(table);
        }
    }

    /// Claims the next grant, unless it has been lost since and has to be handed back instead.
    #[inline(always)]
    pub fn claim_next<K>(&mut self, table: &mut Table<K>) -> Option<Grant> {
        let (grant, lost) = table.next_grant(self.port)?;
        if let Some(reason) = lost.filter(|_| self.hands_back) {
            self.refused.push_back((grant.slot, reason));
            return None;
        }
        self.ready.push_back(grant);
        Some(grant)
    }

    #[inline(always)]
    pub(super) fn collect_notices<K>(&mut self, table: &mut Table<K>) {
        while let Some(notice) = table.next_notice(self.port) {
            match notice {
                Notice::Refused(slot, reason) => self.refused.push_back((slot, reason)),
                Notice::Revoked(hold, reason) => self.revoked.push((hold, reason)),
            }
        }
    }

    /// Clears the waiter ids that are known to be stale.
    pub(super) fn forget_answered(&mut self) {
        let answered = self
            .ready
            .iter()
            .map(|grant| grant.slot)
            .chain(self.refused.iter().map(|&(slot, _)| slot));
        for slot in answered {
            self.buffer[slot].waiter = None;
        }
    }

    #[inline(always)]
    pub fn take(&mut self, slot: u32) -> P {
        self.buffer.remove(slot).record
    }

    #[inline]
    pub fn next_refused(&mut self) -> Option<(P, Reason, Ticket)> {
        let (slot, reason) = self.refused.pop_front()?;
        Some((self.take(slot), reason, self.ticket([slot])))
    }

    /// The origins of the records in these slots, if they are tracked.
    #[cfg(feature = "arrow")]
    pub fn origins(&self, slots: impl Iterator<Item = u32>) -> Vec<super::tracking::Origin> {
        self.ticket(slots).map_or_else(Vec::new, |origins| origins.0.into_vec())
    }

    #[inline]
    pub fn ticket(&self, slots: impl IntoIterator<Item = u32>) -> Ticket {
        self.tracking.as_ref().map(|tracking| tracking.ticket(slots))
    }
}
