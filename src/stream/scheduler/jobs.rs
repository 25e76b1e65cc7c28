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

use std::collections::VecDeque;

use super::second_grant::SecondGrants;
use super::{Grant, Lane, Queue, Scheduler, WorkerId};
use crate::set::TableAccess;
use crate::stream::buffer::{Buffer, Slot};
use crate::stream::progress::{Partition, Tracker};
use crate::table::{Followers, HoldId, Shrink, State};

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
    pub batch_limit: Option<usize>,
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
            lane.grants.make_contiguous().sort_by_cached_key(|&Grant { slot, .. }| {
                let origin = self
                    .tracker
                    .map(|it| (it.partition(slot).map(Partition::serial), it.sequence(slot)));
                (self.buffer.family(slot), origin)
            });
            lane.sorted = lane.grants.len();
        }
    }
}

impl Jobs {
    pub fn new() -> Self {
        let (slots, holds) = (Vec::new(), Vec::new());
        Self {
            list: VecDeque::new(),
            slots,
            holds,
            taken: 0,
            state: State::Held,
            chunk_limit: 1,
            batch_limit: None,
        }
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
                    && scheduler.begin(table, lane, grant, true)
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
        mut lane: Lane,
        rules: &JobRules<'_, B>,
        mut second: Option<&mut SecondGrants<B::Key>>,
    ) -> bool {
        let (worker, has_many_leads) =
            (scheduler.workers.next_id(), B::IS_BATCHED || self.batch_limit.is_some());
        let is_mixed = has_many_leads && rules.is_mixed();
        if is_mixed {
            rules.sort(table, scheduler.lane(lane));
        }
        let end =
            self.batch_limit.map_or(usize::MAX, |limit| self.slots.len().saturating_add(limit));
        let (since, mut last_lead) = (table.upcoming_serial(), None);
        // Arrow's lanes stay apart, since the rows of each can often leave without being copied.
        let mut other_lane = (!B::IS_BATCHED && !is_mixed).then_some(match lane {
            Lane::New => Lane::Released,
            _ => Lane::New,
        });
        loop {
            let next = match last_lead {
                None => scheduler.pop(lane),
                Some(last) => scheduler.pop_more(lane, |next| {
                    !is_mixed
                        || table.hold_state(next.hold).is_none()
                        || rules.can_follow(last, next.slot)
                }),
            };
            let Some(lead) = next else {
                let Some(other) = other_lane.take().filter(|_| last_lead.is_some()) else { break };
                lane = other;
                continue;
            };
            table.step();
            if second.as_mut().is_some_and(|second| second.ask_again_if_lost(table, lane, lead))
                || !scheduler.begin(table, lane, lead, last_lead.is_none())
                || !table.start(lead.hold, self.state, worker)
            {
                continue;
            }
            self.add(lead);
            last_lead = Some(lead.slot);
            if self.chunk_limit > 1 {
                // A record with other keys than its lead would need its own turn, pace or second grant
                // for those, and its output could pass an earlier one on them.
                let is_simple =
                    scheduler.shaping.is_none() && second.is_none() && !rules.is_ordered();
                let followers = match self.batch_limit {
                    Some(_) if is_simple => Followers::OfBatch { since },
                    _ => Followers::OfOneKey,
                };
                let first = self.slots.len();
                self.add_chunk(table, lead, (followers, end), rules, second.as_deref_mut());
                if rules.is_ordered() {
                    let next =
                        |last, &slot: &Slot| if rules.is_next(last, slot) { slot } else { last };
                    last_lead = Some(self.slots[first..].iter().fold(lead.slot, next));
                }
            }
            if !has_many_leads || self.slots.len() == end {
                break;
            }
        }
        last_lead.is_some()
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
