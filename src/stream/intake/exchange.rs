//! What a Lock does at the table, under the set's mutex, once in each round.

use std::collections::VecDeque;

use super::requests::Rules;
use super::spill::Spilling;
use crate::set::TableAccess;
use crate::stream::buffer::{Arrivals, Buffer, Slot};
use crate::stream::progress::Tracker;
use crate::stream::scheduler::jobs::{JobRules, Jobs};
use crate::stream::scheduler::second_grant::SecondGrants;
use crate::stream::scheduler::{Grant, Lane, Scheduler, WorkerId};
use crate::table::{Claim, ClientId, Event, HoldId, Nanos, Reason, Shrink, State};

/// A job whose holds have been revoked.
pub(in crate::stream) struct Cancellation {
    hold: HoldId,
    /// Its worker or, if it is backing off, its number among those that are.
    pub tag: u32,
    pub is_backing_off: bool,
    pub reason: Reason,
}

/// The part of a Lock that is worked on under the mutex.
pub(in crate::stream) struct Exchange<K> {
    pub client: ClientId,
    pub scheduler: Scheduler,
    pub jobs: Jobs,
    pub tracker: Option<Box<Tracker>>,
    pub second: Option<Box<SecondGrants<K>>>,
    pub(super) spill: Option<Box<Spilling<K>>>,
    pub(super) arrivals: Arrivals<K>,
    /// The holds of the sections that have finished since the last round.
    pub to_release: Vec<HoldId>,
    /// Records that are still in the buffer, and are to be handed back.
    pub(super) refused: VecDeque<(Slot, Reason)>,
    pub cancellations: Vec<Cancellation>,
    /// The running holds whose lease has run out, each with its worker and the time of that.
    pub overdue: Vec<(WorkerId, HoldId, Nanos)>,
    /// The arrivals that have just been granted, and do not start at once.
    pub(super) new_grants: Vec<Grant>,
    /// Room for the claims of a record with several keys.
    pub(super) claims: Vec<Claim>,
}

/// The arrivals have lasting slots if there are second grants.
#[inline(always)]
pub(super) fn note_arrivals<K>(
    arrivals: &mut Arrivals<K>,
    scheduler: &mut Scheduler,
    second: Option<&mut SecondGrants<K>>,
) {
    if let Some(shaping) = &mut scheduler.shaping {
        for (slot, label) in arrivals.labels.drain(..) {
            shaping.labels.set(Lane::New, slot, label);
        }
    }
    if let Some(second) = second {
        arrivals.iter_from(0).for_each(|(slot, keys)| second.note_arrival(slot, keys));
    }
}

impl<K: Eq> Exchange<K> {
    pub(super) fn new() -> Self {
        Self {
            client: ClientId::SHARED,
            scheduler: Scheduler::new(),
            jobs: Jobs::new(),
            tracker: None,
            second: None,
            spill: None,
            arrivals: Arrivals::default(),
            to_release: Vec::new(),
            refused: VecDeque::new(),
            cancellations: Vec::new(),
            overdue: Vec::new(),
            new_grants: Vec::new(),
            claims: Vec::new(),
        }
    }

    /// Tells the scheduler and the second grants of what has been read, before the table takes its keys.
    #[inline(always)]
    pub(super) fn note_arrivals<B: Buffer<Key = K>>(&mut self, buffer: &mut B) {
        if self.second.is_some() {
            self.arrivals.records.iter_mut().for_each(|(slot, _)| *slot = buffer.keep(*slot));
        }
        note_arrivals(&mut self.arrivals, &mut self.scheduler, self.second.as_deref_mut());
    }

    /// Releases what has finished, and takes in what the table has to say.
    #[inline(always)]
    pub(super) fn catch_up(&mut self, table: &mut TableAccess<'_, K>) {
        table.stop_listening(self.client);
        table.release_all(&self.to_release);
        self.to_release.clear();
        if !self.cancellations.is_empty() {
            // A job may have stopped by itself since an eviction heard of this, and left its tag to another.
            self.cancellations.retain(|it| table.cancellation(it.hold).is_some());
        }
        if self.scheduler.shaping.is_some() {
            self.scheduler.follow_pace(table);
        }
        if self.second.is_none() && !self.scheduler.has_groups() && !table.is_any_key_held_back() {
            let lane = &mut self.scheduler.lane(Lane::Released).grants;
            table.take_grants(self.client, |slot, hold| lane.push(Grant { slot, hold }));
        }
        while let Some(event) = table.poll_event(self.client) {
            match event {
                Event::Granted { tag, hold } => {
                    self.admit(table, Lane::Released, Grant { slot: tag, hold });
                }
                Event::Refused { tag, reason } => self.refused.push_back((tag, reason)),
                Event::Due { tag, hold } => {
                    self.scheduler.push(Lane::Retries, Grant { slot: tag, hold })
                }
                Event::RunDue { tag } => {
                    self.spill.iter_mut().for_each(|it| it.has_due |= it.spill.note_due(tag));
                }
                Event::Overdue { tag, hold, since } => self.overdue.push((tag, hold, since)),
                Event::Cancel { tag, hold, was } => {
                    let reason = table.cancellation(hold).unwrap_or(Reason::Forced);
                    let is_backing_off = was == State::Paused;
                    self.cancellations.push(Cancellation { hold, tag, is_backing_off, reason });
                }
            }
            table.step();
        }
    }

    /// Asks for the keys of what has been read, and makes jobs. `reserved` workers are the input's,
    /// and a record that would have to wait is refused if `room` records are waiting already.
    #[inline(always)]
    pub(super) fn request_and_start<B: Buffer<Key = K>>(
        &mut self,
        table: &mut TableAccess<'_, K>,
        buffer: &mut B,
        mut reserved: usize,
        room: usize,
    ) {
        if !self.arrivals.records.is_empty() {
            // A chunk is made, or a group chosen, only when all that has been read has joined the queues.
            let starts_at_once = self.second.is_none()
                && !self.scheduler.has_groups()
                && self.jobs.chunk_limit == 1
                && (!B::IS_BATCHED || self.scheduler.batch_limit.is_none())
                && !(B::IS_BATCHED && self.spill.as_ref().is_some_and(|it| it.status.has_stored))
                && !(B::IS_BATCHED && self.tracker.as_ref().is_some_and(|it| it.is_ordered()));
            if starts_at_once {
                self.fill_jobs(table, buffer, reserved);
            }
            let starts_at_once = starts_at_once && self.scheduler.can_start_new();
            let granted = self.request_arrivals(
                table,
                buffer,
                Rules { starts_at_once, room, may_spill: self.spill.is_some() },
            );
            reserved = self.scheduler.note_granted(reserved, granted);
        }
        self.fill_jobs(table, buffer, reserved);
    }

    #[inline(always)]
    fn fill_jobs<B: Buffer<Key = K>>(
        &mut self,
        table: &mut TableAccess<'_, K>,
        buffer: &B,
        reserved: usize,
    ) {
        let rules = JobRules { buffer, tracker: self.tracker.as_deref() };
        self.jobs.fill(table, &mut self.scheduler, reserved, &rules, self.second.as_deref_mut());
    }

    /// Takes the records that `is_picked` picks out of the table and the lanes, and lists them as
    /// refused. Without a `reason` they count as cancelled.
    #[cold]
    pub(super) fn evict<B: Buffer<Key = K>>(
        &mut self,
        table: &mut TableAccess<'_, K>,
        buffer: &B,
        reason: Option<Reason>,
        is_picked: impl Fn(Option<&Tracker>, Slot) -> bool,
    ) {
        let mut evicted = Vec::new();
        // The waiters go first, so that freeing the holds grants none of them.
        for (slot, waiter) in buffer.slots() {
            if is_picked(self.tracker.as_deref(), slot)
                && table.withdraw(self.client, slot, waiter, reason)
            {
                evicted.push(slot);
            }
            table.step();
        }
        self.catch_up(table);
        let mut grants = Vec::new();
        if let Some(second) = &self.second {
            let deferred = |(slot, _)| Some(Grant { slot, hold: second.deferred_hold(slot)? });
            grants.extend(buffer.slots().filter_map(deferred));
            grants.retain(|grant| is_picked(self.tracker.as_deref(), grant.slot));
        }
        self.scheduler.remove_if(|grant| {
            let is_lost = table.hold_state(grant.hold).is_none();
            let is_picked = is_lost || is_picked(self.tracker.as_deref(), grant.slot);
            grants.extend(is_picked.then_some(grant));
            is_picked
        });
        for Grant { slot, hold } in grants {
            if table.hold_state(hold).is_some() {
                if reason.is_some() {
                    _ = table.release(hold)
                } else {
                    table.cancel(hold)
                }
                evicted.push(slot);
            }
            table.step();
        }
        self.catch_up(table);
        let reason = reason.unwrap_or(Reason::Drained);
        self.refused.extend(evicted.into_iter().map(|slot| (slot, reason)));
    }

    /// Puts the records that are to be handed back in the order of their arrival.
    pub(super) fn sort_refused(&mut self) {
        if let Some(tracker) = &self.tracker {
            self.refused.make_contiguous().sort_by_key(|&(slot, _)| tracker.sequence(slot));
        }
    }

    /// Takes the records on disk out of the table.
    pub(super) fn withdraw_runs(&mut self, table: &mut TableAccess<'_, K>, reason: Option<Reason>) {
        if let Some(Spilling { spill, status, .. }) = self.spill.as_deref_mut() {
            let slots = spill.withdraw(table, reason);
            self.refused.extend(slots.into_iter().map(|slot| (slot, Reason::Drained)));
            *status = spill.status();
        }
    }

    /// Gives back the room that a burst needed.
    pub(super) fn shrink(&mut self) {
        self.scheduler.shrink();
        self.jobs.shrink();
        self.refused.shrink_if_sparse();
        self.to_release.shrink_if_sparse();
        self.cancellations.shrink_if_sparse();
        self.arrivals.records.shrink_if_sparse();
        self.arrivals.keys.shrink_if_sparse();
        self.arrivals.labels.shrink_if_sparse();
        self.overdue.shrink_if_sparse();
    }
}
