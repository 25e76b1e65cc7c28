//! Makes the grants at the head of a lane into a *job*, which is what one worker is given.
//!
//! A job has one grant, or in a batched buffer as many as can go together. Each of them can lead a
//! *chunk*: the records behind it in its key's queue, which are granted beside it.

use std::collections::VecDeque;

use super::second_grant::SecondGrants;
use super::{Grant, Lane, Scheduler, WorkerId};
use crate::set::TableAccess;
use crate::stream::buffer::{Buffer, Slot};
use crate::stream::progress::Tracker;
use crate::table::{HoldId, Shrink, State};

#[derive(Clone, Copy)]
pub(in crate::stream) enum Job {
    /// A first attempt, at the records in the list of all jobs' records that end here.
    First {
        worker: WorkerId,
        end: u32,
    },
    Retry {
        worker: WorkerId,
        grant: Grant,
    },
}

/// The jobs of one round. Their holds have been started, and their records are still in the buffer.
pub(in crate::stream) struct Jobs {
    pub list: VecDeque<Job>,
    pub slots: Vec<Slot>,
    pub holds: Vec<HoldId>,
    /// How many of the records have been taken out.
    pub taken: usize,
    /// The state in which holds are started.
    pub state: State,
    pub chunk_limit: usize,
}

/// What decides whether two records can be in one job.
pub(in crate::stream) struct JobRules<'a, B> {
    pub buffer: &'a B,
    pub tracker: Option<&'a Tracker>,
}

impl<B: Buffer> JobRules<'_, B> {
    /// A partition is revoked alone, so a job keeps to one.
    #[inline]
    fn can_share(&self, one: Slot, other: Slot) -> bool {
        self.buffer.family(one) == self.buffer.family(other)
            && self.tracker.is_none_or(|tracker| tracker.partition(one) == tracker.partition(other))
    }

    /// Whether `next` came straight after `last` in the input, as far as anyone can tell.
    #[inline]
    pub fn is_next(&self, last: Slot, next: Slot) -> bool {
        self.can_share(last, next)
            && self.tracker.is_none_or(|it| it.sequence(last) + 1 == it.sequence(next))
    }

    /// An ordered output comes at its first record's turn, so its records must be consecutive, or
    /// they would pass those in between.
    #[inline]
    fn can_follow(&self, last: Slot, next: Slot) -> bool {
        if self.is_ordered() { self.is_next(last, next) } else { self.can_share(last, next) }
    }

    #[inline]
    pub fn is_ordered(&self) -> bool {
        self.tracker.is_some_and(Tracker::is_ordered)
    }
}

impl Jobs {
    pub fn new() -> Self {
        let (slots, holds) = (Vec::new(), Vec::new());
        Self { list: VecDeque::new(), slots, holds, taken: 0, state: State::Held, chunk_limit: 1 }
    }

    #[inline(always)]
    pub fn add(&mut self, Grant { slot, hold }: Grant) {
        self.slots.push(slot);
        self.holds.push(hold);
    }

    /// Makes a job of the records that have been added since the last.
    #[inline(always)]
    pub fn close(&mut self, worker: WorkerId) {
        self.list.push_back(Job::First { worker, end: self.slots.len() as u32 });
    }

    #[inline]
    pub fn clear(&mut self) {
        self.slots.clear();
        self.holds.clear();
        self.taken = 0;
    }

    pub fn shrink(&mut self) {
        self.slots.shrink_if_sparse();
        self.holds.shrink_if_sparse();
    }

    /// Makes jobs for the free workers, all but `reserved`.
    #[inline(always)]
    pub fn fill<B: Buffer>(
        &mut self,
        table: &mut TableAccess<'_, B::Key>,
        scheduler: &mut Scheduler,
        reserved: usize,
        rules: &JobRules<'_, B>,
        mut second: Option<&mut SecondGrants<B::Key>>,
    ) {
        while let Some(lane) = scheduler.next_lane(reserved) {
            if lane == Lane::Retries {
                if let Some(grant) = scheduler.pop(lane)
                    && scheduler.begin(table, lane, grant)
                {
                    self.list.push_back(Job::Retry { worker: scheduler.take_turn(lane), grant });
                }
            } else if self.assemble(table, scheduler, lane, rules, second.as_deref_mut()) {
                self.close(scheduler.take_turn(lane));
            }
        }
    }

    /// Adds the records of one job, and says whether it found any. A grant that has been lost is
    /// passed over: the table tells of that in an event, and its slot may have a new record by now.
    #[inline(always)]
    fn assemble<B: Buffer>(
        &mut self,
        table: &mut TableAccess<'_, B::Key>,
        scheduler: &mut Scheduler,
        lane: Lane,
        rules: &JobRules<'_, B>,
        mut second: Option<&mut SecondGrants<B::Key>>,
    ) -> bool {
        let worker = scheduler.workers.next_id();
        let queue = scheduler.lane(lane);
        let is_mixed = B::IS_BATCHED && (rules.is_ordered() || rules.buffer.is_mixed());
        if is_mixed && queue.sorted == 0 {
            queue.grants.retain(|grant| table.hold_state(grant.hold).is_some());
            queue.grants.make_contiguous().sort_by_cached_key(|grant| {
                (rules.buffer.family(grant.slot), rules.tracker.map(|it| it.sequence(grant.slot)))
            });
            queue.sorted = queue.grants.len();
        }
        let mut last_lead = None;
        loop {
            if is_mixed
                && let (Some(last), Some(next)) = (last_lead, scheduler.lane(lane).grants.front())
                && table.hold_state(next.hold).is_some()
                && !rules.can_follow(last, next.slot)
            {
                break;
            }
            let Some(lead) = scheduler.pop(lane) else { break };
            table.step();
            if second.as_mut().is_some_and(|second| second.ask_again_if_lost(table, lane, lead))
                || !scheduler.begin(table, lane, lead)
                || !table.start(lead.hold, self.state, worker)
            {
                continue;
            }
            self.add(lead);
            last_lead = Some(lead.slot);
            if self.chunk_limit > 1 {
                self.add_chunk(table, lead, rules, second.as_deref_mut());
            }
            if !B::IS_BATCHED {
                break;
            }
        }
        last_lead.is_some()
    }

    fn add_chunk<B: Buffer>(
        &mut self,
        table: &mut TableAccess<'_, B::Key>,
        lead: Grant,
        rules: &JobRules<'_, B>,
        mut second: Option<&mut SecondGrants<B::Key>>,
    ) {
        for nth in 1..self.chunk_limit {
            let fits = |slot| rules.can_share(lead.slot, slot);
            let Some((slot, hold)) = table.extend_chunk(lead.hold, fits) else { break };
            self.add(Grant { slot, hold });
            if let Some(second) = &mut second {
                second.share(table, lead, Grant { slot, hold }, nth);
            }
            table.step();
        }
    }
}
