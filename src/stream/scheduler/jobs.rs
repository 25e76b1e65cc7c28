//! Makes the grants at the head of a lane into a *job*, which is what one worker is given.
//!
//! Each grant that a job takes from a lane is a *lead*, and can bring a *chunk*: the records behind it
//! in its keys' queues, which are granted beside it. The forms of a Lock differ only in their limits.
//!
//! | form | leads | a chunk |
//! |---|---|---|
//! | one record | one | the lead alone |
//! | `in_chunks` | one | one-key writers, up to the limit |
//! | Arrow | all that can go together | the lead alone, or as `in_chunks` says |
//! | `in_batches` | until the batch is full | all that wait only for the batch, until it is full |

use super::second_grant::SecondGrants;
use super::{Grant, Lane, Queue, Scheduler, WorkerId};
use crate::set::TableAccess;
use crate::stream::buffer::{Buffer, Slot};
use crate::stream::progress::{Partition, Tracker};
use crate::table::{Fifo, Followers, HoldId, Shrink, State};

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
    pub list: Fifo<Job>,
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

    /// With ordered outputs, the last of a chunk's records that come one after another in the input.
    /// The next lead has to come straight after that one.
    fn last_consecutive(&self, lead: Slot, followers: &[Slot]) -> Slot {
        let followers = if self.is_ordered() { followers } else { &[] };
        followers
            .iter()
            .fold(lead, |last, &slot| if self.is_next(last, slot) { slot } else { last })
    }

    /// Whether some grants may be unable to share a job.
    #[inline]
    fn is_mixed(&self) -> bool {
        self.buffer.is_mixed()
            || self.tracker.is_some_and(|it| it.is_ordered() || it.has_partitions)
    }

    /// Puts the grants of a lane that can share a job next to each other, unless that has been done
    /// for those at its front.
    fn sort<K>(&self, table: &TableAccess<'_, K>, lane: &mut Queue) {
        if lane.sorted == 0 {
            lane.grants.retain(|grant| table.hold_state(grant.hold).is_some());
            lane.grants.sort_by_cached_key(|&Grant { slot, .. }| {
                let origin = self
                    .tracker
                    .map(|it| (it.partition(slot).map(Partition::serial), it.sequence(slot)));
                (self.buffer.family(slot), origin)
            });
            lane.sorted = lane.grants.len();
        }
    }
}

/// Takes the leads of one job from the lanes.
struct Leads {
    lane: Lane,
    /// The lane that fills the job up when the first has no more.
    other_lane: Option<Lane>,
    /// Whether each lead has to be checked against the record before it.
    is_mixed: bool,
    /// That record, once the job has one.
    last: Option<Slot>,
}

impl Leads {
    #[inline(always)]
    fn new(lane: Lane, is_mixed: bool, is_arrow: bool) -> Self {
        let other = if lane == Lane::New { Lane::Released } else { Lane::New };
        // Arrow's lanes stay apart, since the rows of each can often leave without being copied.
        Self { lane, other_lane: (!is_arrow && !is_mixed).then_some(other), is_mixed, last: None }
    }

    #[inline(always)]
    fn next<B: Buffer>(
        &mut self,
        table: &TableAccess<'_, B::Key>,
        scheduler: &mut Scheduler,
        rules: &JobRules<'_, B>,
    ) -> Option<Grant> {
        let Some(last) = self.last else { return scheduler.pop(self.lane) };
        let is_lost = |next: Grant| table.hold_state(next.hold).is_none();
        let fits = |next| !self.is_mixed || is_lost(next) || rules.can_follow(last, next.slot);
        loop {
            match scheduler.pop_more(self.lane, fits) {
                None => self.lane = self.other_lane.take()?,
                lead => return lead,
            }
        }
    }
}

impl Jobs {
    pub fn new() -> Self {
        let (slots, holds) = (Vec::new(), Vec::new());
        Self { list: Fifo::default(), slots, holds, taken: 0, state: State::Held, chunk_limit: 1 }
    }

    #[inline(always)]
    pub fn add(&mut self, Grant { slot, hold }: Grant) {
        self.slots.push(slot);
        self.holds.push(hold);
    }

    /// Makes a job of the records that have been added since the last.
    #[inline(always)]
    pub fn close(&mut self, worker: WorkerId) {
        self.list.push(Job::First { worker, end: self.slots.len() as u32 });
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
                    && scheduler.begin(table, lane, grant, true)
                {
                    self.list.push(Job::Retry { worker: scheduler.take_turn(lane), grant });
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
        let (worker, first) = (scheduler.workers.next_id(), self.slots.len());
        let has_many_leads = B::IS_BATCHED || scheduler.batch_limit.is_some();
        let mut leads = Leads::new(lane, has_many_leads && rules.is_mixed(), B::IS_BATCHED);
        // A record with other keys than its lead would need its own turn, pace or second grant for
        // those, and its output could pass an earlier one on them.
        let is_simple = scheduler.shaping.is_none() && second.is_none() && !rules.is_ordered();
        let (followers, end) = match scheduler.batch_limit {
            Some(limit) if is_simple => {
                (Followers::OfBatch { since: table.upcoming_serial() }, first.saturating_add(limit))
            }
            Some(limit) => (Followers::OfOneKey, first.saturating_add(limit)),
            None => (Followers::OfOneKey, usize::MAX),
        };
        if leads.is_mixed {
            rules.sort(table, scheduler.lane(lane));
        } else if B::IS_BATCHED && is_simple && self.chunk_limit == 1 && end == usize::MAX {
            self.start_all(table, scheduler.lane(lane), worker);
        }
        while let Some(lead) = leads.next(table, scheduler, rules) {
            table.step();
            if second.as_mut().is_some_and(|it| it.ask_again_if_lost(table, leads.lane, lead))
                || !scheduler.begin(table, leads.lane, lead, leads.last.is_none())
                || !table.start(lead.hold, self.state, worker)
            {
                continue;
            }
            self.add(lead);
            leads.last = Some(lead.slot);
            if self.chunk_limit > 1 {
                let chunk = self.slots.len();
                self.add_chunk(table, lead, (followers, end), rules, second.as_deref_mut());
                leads.last = Some(rules.last_consecutive(lead.slot, &self.slots[chunk..]));
            }
            if !has_many_leads || self.slots.len() == end {
                break;
            }
        }
        self.slots.len() > first
    }

    /// Adds a whole lane, for a job that has no limit and no rule to check.
    #[inline(never)]
    fn start_all<K>(&mut self, table: &mut TableAccess<'_, K>, lane: &mut Queue, worker: WorkerId) {
        table.in_stretches(&lane.grants, |table, grants| {
            for &grant in grants {
                if table.start(grant.hold, self.state, worker) {
                    self.add(grant);
                }
            }
        });
        lane.clear();
    }

    /// Adds the followers of the lead that has just been added, while the job's records stop short of `end`.
    fn add_chunk<B: Buffer>(
        &mut self,
        table: &mut TableAccess<'_, B::Key>,
        lead: Grant,
        (followers, end): (Followers, usize),
        rules: &JobRules<'_, B>,
        mut second: Option<&mut SecondGrants<B::Key>>,
    ) {
        let first = self.slots.len() - 1;
        let end = end.min(first.saturating_add(self.chunk_limit));
        // In a batch, a follower can bring keys whose waiters then follow it in turn.
        let mut followed = first;
        while self.slots.len() < end && followed < self.slots.len() {
            let fits = |slot| rules.can_share(lead.slot, slot);
            let Some((slot, hold)) = table.extend_chunk(self.holds[followed], followers, fits)
            else {
                let Followers::OfBatch { .. } = followers else { break };
                followed += 1;
                continue;
            };
            if let Followers::OfBatch { .. } = followers
                && table.refuse_if_held_back(hold, slot)
            {
                continue;
            }
            if let Some(second) = &mut second {
                second.share(table, lead, Grant { slot, hold }, self.slots.len() - first);
            }
            self.add(Grant { slot, hold });
            table.step();
        }
    }
}
