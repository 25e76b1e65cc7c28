//! Takes a round's jobs, and the records that were refused, out of the buffer.

use super::{Exchange, Intake};
use crate::set::LockSet;
use crate::stream::buffer::{Buffer, Returned, Slot};
use crate::stream::error::{Cause, Outage};
use crate::stream::progress::Origins;
use crate::stream::scheduler::jobs::JobRules;
use crate::stream::scheduler::{Lane, WorkerId};
use crate::table::{HoldId, Reason};

/// What comes with a job's work.
pub(in crate::stream) struct PermitParts<'a, K> {
    pub set: &'a LockSet<K>,
    pub holds: &'a [HoldId],
    /// Those of the holds' second grants, if they have any.
    pub tokens: Option<Vec<u64>>,
    pub origins: Origins,
}

impl<B: Buffer> Intake<B> {
    /// Takes the records of the next first attempt, which end at `end`, out of the buffer. If they
    /// cannot be made into one piece of work they are handed back instead, and the worker is freed.
    #[inline(always)]
    pub(in crate::stream) fn take_work(&mut self, worker: WorkerId, end: u32) -> Option<B::Work> {
        let Exchange { jobs, tracker, scheduler, .. } = &mut self.exchange;
        let records = jobs.taken..end as usize;
        scheduler.forget(Lane::New, &jobs.slots[records.clone()]);
        // Records of different keys can go in any order.
        let may_reorder = B::IS_BATCHED
            && jobs.chunk_limit == 1
            && !tracker.as_ref().is_some_and(|tracker| tracker.is_ordered());
        let holds = may_reorder.then(|| &mut jobs.holds[records.clone()]);
        match self.buffer.take(&mut jobs.slots[records], holds) {
            Ok(work) => Some(work),
            Err((pieces, cause)) => {
                self.give_up(worker, end, pieces, &cause);
                None
            }
        }
    }

    /// Follows `take_work`.
    #[inline(always)]
    pub(in crate::stream) fn take_permit_parts(&mut self, end: u32) -> PermitParts<'_, B::Key> {
        let Exchange { jobs, tracker, second, .. } = &mut self.exchange;
        let records = std::mem::replace(&mut jobs.taken, end as usize)..end as usize;
        let slots = || &jobs.slots[records.clone()];
        PermitParts {
            set: &self.connection.set,
            tokens: second.as_mut().map(|second| second.take(slots())),
            origins: tracker.as_mut().map(|tracker| tracker.take(slots())).unwrap_or_default(),
            holds: &jobs.holds[records],
        }
    }

    #[cold]
    fn give_up(&mut self, worker: WorkerId, end: u32, pieces: Vec<B::Work>, cause: &Cause) {
        let Exchange { jobs, second, scheduler, to_release, .. } = &mut self.exchange;
        let records = std::mem::replace(&mut jobs.taken, end as usize)..end as usize;
        let slots = jobs.slots[records.clone()].to_vec();
        to_release.extend_from_slice(&jobs.holds[records]);
        scheduler.give_back(worker);
        second.iter_mut().for_each(|second| drop(second.take(&slots)));
        self.return_pieces(&slots, pieces, cause);
    }

    /// Ends a round whose jobs have all been taken.
    #[inline(always)]
    pub(in crate::stream) fn end_round(&mut self) {
        self.exchange.jobs.clear();
        self.buffer.tidy();
        self.publish_status();
    }

    /// The next work to hand back that never started.
    #[inline(always)]
    pub(in crate::stream) fn next_returned(&mut self) -> Option<Returned<B::Work>> {
        if self.returned.is_empty() && !self.exchange.refused.is_empty() {
            self.take_refused();
        }
        self.buffer.next_keyless().or_else(|| self.returned.pop_front())
    }

    /// Takes out the first refused record and, in a batched buffer, those that can go with it. A
    /// drain sorts these in among the cancelled sections, so each must be one run of the input.
    fn take_refused(&mut self) {
        let Some(&(first, reason)) = self.exchange.refused.front() else { return };
        if self.is_ahead_of_disk(|| Some(self.exchange.tracker.as_ref()?.sequence(first))) {
            return;
        }
        let exchange = &mut self.exchange;
        exchange.refused.pop_front();
        let rules = JobRules { buffer: &self.buffer, tracker: exchange.tracker.as_deref() };
        let mut slots = smallvec::SmallVec::<[Slot; 1]>::from_buf([first]);
        while B::IS_BATCHED
            && let Some(&(next, next_reason)) = exchange.refused.front()
            && next_reason == reason
            && rules.is_next(slots[slots.len() - 1], next)
        {
            slots.push(next);
            exchange.refused.pop_front();
        }
        exchange.second.iter_mut().for_each(|second| drop(second.take(&slots)));
        exchange.scheduler.forget(Lane::New, &slots);
        if reason == Reason::HeldBack {
            self.failures().held_back += slots.len() as u64;
        }
        let cause = Cause::Lock(reason);
        match self.buffer.take(&mut slots, None) {
            Ok(work) => self.return_work(&slots, work, cause),
            Err((pieces, _)) => self.return_pieces(&slots, pieces, &cause),
        }
        self.end_round();
    }

    #[cold]
    fn return_pieces(&mut self, slots: &[Slot], pieces: Vec<B::Work>, cause: &Cause) {
        for (&slot, piece) in slots.iter().zip(pieces) {
            self.return_work(&[slot], piece, cause.clone());
        }
    }

    fn return_work(&mut self, slots: &[Slot], work: B::Work, cause: Cause) {
        let origins = self.exchange.tracker.as_mut().map(|tracker| tracker.take(slots));
        self.returned.push_back(Returned { work, cause, origins: origins.unwrap_or_default() });
    }

    /// An outage that the Lock has yet to report.
    #[inline(always)]
    pub(in crate::stream) fn take_outage(&mut self) -> Option<Outage> {
        if std::mem::take(&mut self.input.is_mismatched) {
            return Some(Outage::SnapshotMismatch);
        }
        if self.spill_status().is_some_and(|status| status.has_errors)
            && let Some(outage) = self.with_spill(|spill, _| spill.take_outage())
        {
            return Some(outage);
        }
        self.exchange.second.as_mut()?.take_outage()
    }
}
