//! A Lock's calls to its backlog on disk, and the parts of the Lock that the backlog works on.

use std::collections::VecDeque;
use std::task::Waker;

use super::Intake;
use super::exchange::note_arrivals;
use crate::set::LockSet;
use crate::stream::buffer::{Arrivals, Buffer, Slot, Slots, Spill, SpillStatus};
use crate::stream::error::Outage;
use crate::stream::progress::{Origin, Origins, Tracker};
use crate::stream::scheduler::second_grant::SecondGrants;
use crate::stream::scheduler::{Lane, Scheduler};
use crate::table::Reason;

/// A Lock's backlog, with what that last said of itself.
pub(crate) struct Spilling<K> {
    pub spill: Box<dyn Spill<K>>,
    pub status: SpillStatus,
    /// How many records the buffer has room for, by either of its limits.
    pub capacity: usize,
    /// Whether a run has come due in this round, so that there has to be another.
    pub has_due: bool,
}

/// The Lock, as its backlog sees it.
pub(crate) struct SpillHost<'a, K> {
    pub set: &'a LockSet<K>,
    pub capacity: usize,
    pub buffer: &'a mut dyn Slots<K>,
    pub arrivals: &'a mut Arrivals<K>,
    pub tracker: Option<&'a mut Tracker>,
    scheduler: &'a mut Scheduler,
    second: Option<&'a mut SecondGrants<K>>,
    refused: &'a mut VecDeque<(Slot, Reason)>,
}

impl<K> SpillHost<'_, K> {
    /// Drops a record that has gone to disk, and returns its origin.
    pub fn remove(&mut self, slot: Slot) -> Option<Origin> {
        self.scheduler.forget(Lane::New, &[slot]);
        self.second.iter_mut().for_each(|second| drop(second.take(&[slot])));
        self.buffer.discard(slot);
        self.tracker.as_mut()?.take_one(slot)
    }

    /// Tells the scheduler of records that are back from disk, and need not ask for their keys.
    pub fn note_restored(&mut self, restored: &mut Arrivals<K>) {
        note_arrivals(restored, self.scheduler, self.second.as_deref_mut());
    }

    pub fn refuse(&mut self, slot: Slot, reason: Reason) {
        self.refused.push_back((slot, reason));
    }
}

impl<B: Buffer> Intake<B> {
    /// Gives the Lock a backlog, which `make` makes from the Lock's waker.
    #[track_caller]
    pub(crate) fn set_spill(&mut self, make: impl FnOnce(Waker) -> Box<dyn Spill<B::Key>>) {
        assert!(self.exchange.spill.is_none(), "a Lock has one backlog: call `spill_to` once");
        let spill = make(self.connection.waker());
        let status = spill.status();
        if status.is_lasting {
            self.track();
        }
        self.exchange.spill =
            Some(Box::new(Spilling { spill, status, capacity: 0, has_due: false }));
    }

    #[inline(always)]
    pub(super) fn spill_status(&self) -> Option<&SpillStatus> {
        self.exchange.spill.as_ref().map(|spilling| &spilling.status)
    }

    /// Whether any record is in the buffer or on disk.
    pub(super) fn has_records(&self) -> bool {
        self.buffer.records() > 0 || self.spill_status().is_some_and(|status| status.has_records)
    }

    /// Whether its backlog, if it has one, has written all that it has been given.
    pub(super) fn is_flushed(&mut self) -> bool {
        self.exchange.spill.is_none() || self.with_spill(|spill, _| spill.poll_flush())
    }

    /// Calls the backlog, if there is one.
    #[inline(never)]
    pub(super) fn with_spill<T: Default>(
        &mut self,
        call: impl FnOnce(&mut dyn Spill<B::Key>, &mut SpillHost<'_, B::Key>) -> T,
    ) -> T {
        let Self { buffer, connection, exchange, .. } = self;
        let Some(spilling) = &mut exchange.spill else { return T::default() };
        let mut host = SpillHost {
            set: &connection.set,
            capacity: spilling.capacity,
            buffer,
            arrivals: &mut exchange.arrivals,
            tracker: exchange.tracker.as_deref_mut(),
            scheduler: &mut exchange.scheduler,
            second: exchange.second.as_deref_mut(),
            refused: &mut exchange.refused,
        };
        let outcome = call(&mut *spilling.spill, &mut host);
        spilling.status = spilling.spill.status();
        let disk = spilling.status.disk;
        connection.has_news |= std::mem::replace(&mut connection.status.disk, disk) != disk;
        outcome
    }

    /// Begins a round. Records come back from disk as the input is read: only while the outputs are
    /// being taken, or a long queue of them would fill the memory.
    #[inline(always)]
    pub(super) fn refill(&mut self, may_start: bool) {
        let Self { buffer, connection, exchange, input, .. } = self;
        let Some(spilling) = &mut exchange.spill else { return };
        spilling.capacity = connection.capacity(buffer.records());
        let status = spilling.status;
        let is_in_use = status.disk.used > 0 || status.is_full;
        if status.has_records || status.is_lasting || (is_in_use && connection.has_events) {
            // What a drain has left comes out after the last section has stopped.
            let is_early = status.returning_from.is_some() && exchange.scheduler.workers.busy() > 0;
            let may_read = may_start && !input.is_held_up && !is_early;
            let refused = exchange.refused.len();
            self.with_spill(|spill, host| spill.refill(host, may_read));
            if self.exchange.refused.len() > refused {
                self.exchange.sort_refused();
                self.connection.has_events = true;
            }
            self.connection.has_events |= self.spill_status().is_some_and(|it| it.has_errors);
        }
    }

    /// Ends a round.
    #[inline(always)]
    pub(super) fn spill(&mut self) {
        let Some(spilling) = &mut self.exchange.spill else { return };
        self.connection.has_events |= std::mem::take(&mut spilling.has_due);
        if spilling.status.has_records || spilling.status.is_lasting {
            self.with_spill(|spill, host| spill.store(host));
        }
    }

    /// Whether a record that a drain has left must wait for earlier ones to come from disk.
    #[inline(always)]
    pub(in crate::stream) fn is_ahead_of_disk(
        &self,
        sequence: impl FnOnce() -> Option<u64>,
    ) -> bool {
        self.spill_status()
            .and_then(|it| it.returning_from)
            .is_some_and(|from| sequence() >= Some(from))
    }

    /// The next record that has come back from disk and does not decode.
    #[inline(always)]
    pub(in crate::stream) fn next_undecodable(&mut self) -> Option<(Outage, Origins)> {
        self.spill_status().filter(|status| status.has_errors)?;
        self.with_spill(|spill, _| spill.next_undecodable())
    }
}
