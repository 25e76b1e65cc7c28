//! The scheduler: when to read the input, and which granted records start next.
//!
//! Work starts only on a free *worker*, of which `process` has as many as its concurrency, and the
//! pair has one each time that it is polled. Three lanes compete for them:
//!
//! - **retries** that are due go first, but have at most half the workers while first attempts wait;
//! - **new** records, which were granted as soon as they were read, and
//! - **released** records, which had to wait for a key, take the other workers in turn.
//!
//! Each lane is first in, first out, and a key is in a lane once at most, so ready keys take turns
//! whatever their backlog. The input is read to fill the turns of the new lane. A record that only
//! joins a key's queue does not use up such a turn: the worker is reserved for the input until that
//! gives a record which can start, or has no more, or the buffer is full.
//!
//! Two shortcuts follow the same rule: a new record for which a worker is free starts without
//! passing through its lane, and a *hurried* Lock reserves no worker. [`shaping`] can put a grant off
//! for its key's pace, and `intake::read` cuts the reading down to the Lock's limits.
//!
//! With *groups*, the first attempts of each group are one queue, and the groups take turns. The
//! input is then read as far as the buffer allows, since any record may be of a quiet group.

mod groups;
pub(super) mod jobs;
mod labels;
mod pace;
mod retry;
pub(crate) mod second_grant;
mod shaping;
mod workers;

use std::time::Duration;

pub(super) use groups::Groups;
pub use labels::Label;
pub use pace::Quota;
pub use retry::Retry;
pub(super) use retry::{Attempts, Policy};
use shaping::Shaping;
use tokio::time::Instant;
pub(super) use workers::{WorkerId, Workers};

use super::buffer::Slot;
use crate::set::TableAccess;
use crate::table::{Fifo, HoldId, Shrink};

/// With more records than this in the buffer, only one is read in a round in which sections have
/// finished. A longer queue would only crowd the processor's cache, and the first round in which
/// none finishes reads on.
const PLENTY: usize = 1024;
/// While the rows of one batch keep finishing, the next is read only this often. Rows of a single
/// batch leave as slices, and rows of several have to be copied.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);

/// The most records that a Lock with groups or batches reads in one round.
const MAX_EAGER: usize = 1 << 16;

/// A Lock that starts this many jobs in this long is *hurried*. It reserves no worker for the input:
/// the input's next turn is only microseconds away, and reading on to fill this one would take longer.
const HURRIED: (u32, Duration) = (64, Duration::from_micros(64));

/// A record that has its keys and has not started.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub slot: Slot,
    pub hold: HoldId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// In this lane, a grant's slot is the number of its record among those that are backing off.
    Retries,
    New,
    Released,
}

#[derive(Default)]
pub(super) struct Queue {
    pub grants: Fifo<Grant>,
    /// How many at the front have been sorted, so that those which can share a batch are together.
    pub sorted: usize,
}

impl Queue {
    pub fn clear(&mut self) {
        self.grants.clear();
        self.sorted = 0;
    }
}

/// The state of a Lock at the start of a round.
pub(super) struct Load {
    /// The records in the buffer.
    pub buffered: usize,
    /// How many more it has room for.
    pub room: usize,
    pub has_finished_sections: bool,
    /// Whether the table has something to say, which is usually that it has released a record.
    pub has_events: bool,
    /// The new records that a store has yet to answer for.
    pub at_store: usize,
}

pub(super) struct Scheduler {
    pub workers: Workers,
    lanes: [Queue; 3],
    pub shaping: Option<Box<Shaping>>,
    /// How many records are read beyond the turns of the new lane, to fill chunks or a store's round.
    pub read_ahead: usize,
    /// The most records in a job, after `in_batches`.
    pub batch_limit: Option<usize>,
    /// How many of the free workers are the new lane's in this round.
    new_turns: usize,
    /// Whether the input has a turn in this round, and has not given anything for it.
    is_input_dry: bool,
    last_first_attempt: Lane,
    was_last_a_retry: bool,
    last_batch_at: Option<Instant>,
    is_hurried: bool,
    /// The jobs that have been started since this time.
    starts: (u32, Instant),
}

impl Scheduler {
    pub fn new() -> Self {
        Self {
            workers: Workers::new(1),
            lanes: Default::default(),
            shaping: None,
            read_ahead: 0,
            batch_limit: None,
            new_turns: 0,
            is_input_dry: false,
            last_first_attempt: Lane::Released,
            was_last_a_retry: false,
            last_batch_at: None,
            is_hurried: false,
            starts: (0, Instant::now()),
        }
    }

    #[inline(always)]
    pub fn lane(&mut self, lane: Lane) -> &mut Queue {
        &mut self.lanes[lane as usize]
    }

    #[inline(always)]
    pub fn len(&self, lane: Lane) -> usize {
        self.groups().map_or(self.lanes[lane as usize].grants.len(), |groups| groups.len(lane))
    }

    #[inline(always)]
    fn groups(&self) -> Option<&Groups> {
        self.shaping.as_ref()?.groups.as_ref()
    }

    #[inline(always)]
    pub fn has_groups(&self) -> bool {
        self.groups().is_some()
    }

    #[inline(always)]
    pub fn push(&mut self, lane: Lane, grant: Grant) {
        match self.shaping.as_deref_mut() {
            Some(Shaping { labels, groups: Some(groups), .. }) => {
                groups.push(labels.get(lane, grant).group, lane, grant);
            }
            _ => self.lane(lane).grants.push(grant),
        }
    }

    /// Takes the grant whose turn it is. There may be none, if every group is at its limit.
    #[inline(always)]
    pub fn pop(&mut self, lane: Lane) -> Option<Grant> {
        if let Some(Shaping { groups: Some(groups), .. }) = self.shaping.as_deref_mut() {
            return groups.pop(lane);
        }
        let queue = self.lane(lane);
        queue.sorted = queue.sorted.saturating_sub(1);
        queue.grants.pop()
    }

    /// Takes another grant for the job that the next worker is being given, if it `fits`. It has the
    /// group and the quota of the job's first, which are all that a retry of the job knows.
    #[inline(always)]
    pub fn pop_more(&mut self, lane: Lane, fits: impl FnOnce(Grant) -> bool) -> Option<Grant> {
        let front = self.lanes[lane as usize].grants.first().copied();
        let Some(Shaping { groups, labels, .. }) = self.shaping.as_deref_mut() else {
            return if fits(front?) { self.pop(lane) } else { None };
        };
        let first = labels.of_worker(self.workers.next_id());
        let fits = |next| labels.get(lane, next).quota == first.quota && fits(next);
        match groups {
            Some(groups) => groups.pop_more(first.group, fits),
            None => fits(front?).then(|| self.pop(lane))?,
        }
    }

    /// Whether a grant that has been popped starts on the next worker, of whose job it `is_first` or not.
    #[inline(always)]
    pub fn begin<K>(
        &mut self,
        table: &mut TableAccess<'_, K>,
        lane: Lane,
        grant: Grant,
        is_first: bool,
    ) -> bool {
        let worker = is_first.then(|| self.workers.next_id());
        self.shaping.as_mut().is_none_or(|it| it.begin(table, lane, grant, worker))
    }

    #[inline(always)]
    pub fn give_back(&mut self, worker: WorkerId) {
        self.workers.give_back(worker);
        if let Some(shaping) = &mut self.shaping {
            shaping.note_stopped(worker);
        }
    }

    /// Notes that records have left the buffer or, in the lane of retries, have stopped backing off.
    #[inline(always)]
    pub fn forget(&mut self, lane: Lane, slots: &[Slot]) {
        if let Some(shaping) = &mut self.shaping {
            slots.iter().for_each(|&slot| shaping.labels.forget(lane, slot));
        }
    }

    /// Takes out the first attempts that `is_picked` picks.
    pub fn remove_if(&mut self, mut is_picked: impl FnMut(Grant) -> bool) {
        for lane in [Lane::New, Lane::Released] {
            let queue = self.lane(lane);
            queue.grants.retain(|&grant| !is_picked(grant));
            queue.sorted = 0;
        }
        if let Some(Shaping { groups, pace, .. }) = self.shaping.as_deref_mut() {
            groups.iter_mut().for_each(|groups| groups.remove_if(&mut is_picked));
            pace.iter_mut().for_each(|pace| pace.remove_if(&mut is_picked));
        }
    }

    /// How many items of the input to read in this round: records, or batches if `is_batched`.
    #[inline(always)]
    pub fn items_to_read(&mut self, load: &Load, is_batched: bool) -> usize {
        if self.has_groups() {
            (self.new_turns, self.is_input_dry) = (0, true);
            let most = if load.at_store > 0 { 0 } else { MAX_EAGER };
            return load.room.min(most).max(self.workers.free().saturating_sub(load.at_store));
        }
        if !is_batched
            && self.batch_limit.is_none()
            && !self.has_ready()
            && !load.has_events
            && load.buffered == 0
        {
            // With nothing else to do, every turn is the input's.
            (self.new_turns, self.is_input_dry) = (self.workers.free(), true);
            return self.new_turns + if self.new_turns > 0 { self.read_ahead } else { 0 };
        }
        let free =
            self.workers.free().saturating_sub(self.len(Lane::Retries).min(self.retry_room()));
        let released = self.len(Lane::Released) + usize::from(load.has_events);
        self.new_turns = (free + usize::from(self.last_first_attempt != Lane::New)) / 2;
        let turns = self.new_turns.max(free.saturating_sub(if is_batched {
            released.min(1)
        } else {
            released
        }));
        self.is_input_dry = turns > 0;
        let in_hand = self.len(Lane::New) + load.at_store;
        if let Some(limit) = self.batch_limit.filter(|_| !is_batched) {
            // New records fill whatever room the released ones leave in a batch.
            free.saturating_mul(limit).saturating_sub(in_hand).min(MAX_EAGER)
        } else if turns == 0 {
            0
        } else if is_batched {
            let is_busy = load.buffered > 0 && (released > 0 || load.has_finished_sections);
            usize::from(in_hand <= self.read_ahead && self.is_batch_due(is_busy))
        } else {
            let records = turns.saturating_add(self.read_ahead).saturating_sub(in_hand);
            if load.buffered > PLENTY && load.has_finished_sections {
                records.min(1)
            } else {
                records
            }
        }
    }

    /// Times how long the Lock has been busy without reading.
    fn is_batch_due(&mut self, is_busy: bool) -> bool {
        !is_busy || self.last_batch_at.get_or_insert_with(Instant::now).elapsed() >= BATCH_INTERVAL
    }

    /// Notes that this many items were read, and returns how many workers to reserve for them.
    #[inline(always)]
    pub fn note_read(&mut self, items: usize) -> usize {
        if items == 0 || self.has_groups() {
            return 0;
        }
        (self.is_input_dry, self.last_batch_at) = (false, None);
        self.new_turns.clamp(1, items)
    }

    /// Notes that this many of the records that were read have been granted, and returns how many of
    /// the `reserved` workers are still reserved. A [hurried](HURRIED) Lock gives them all up, and counts
    /// the input's turn as taken.
    #[inline(always)]
    pub fn note_granted(&mut self, reserved: usize, granted: usize) -> usize {
        if self.is_hurried && granted < reserved {
            self.last_first_attempt = Lane::New;
        }
        if self.is_hurried { 0 } else { reserved.saturating_sub(granted) }
    }

    /// How many more retries may run while first attempts wait. A single worker alternates.
    #[inline(always)]
    fn retry_room(&self) -> usize {
        let limit = (self.workers.limit() / 2).max(usize::from(!self.was_last_a_retry));
        limit.saturating_sub(self.workers.retrying())
    }

    /// The lane whose turn it is, while more than `reserved` workers are free.
    #[inline(always)]
    pub fn next_lane(&self, reserved: usize) -> Option<Lane> {
        let has = |lane| self.len(lane) > 0;
        if !self.has_ready() || self.workers.free() <= reserved {
            None
        } else if has(Lane::Retries) && self.retry_room() > 0 {
            Some(Lane::Retries)
        } else if has(Lane::New) && (self.last_first_attempt != Lane::New || !has(Lane::Released)) {
            Some(Lane::New)
        } else if has(Lane::Released) {
            Some(Lane::Released)
        } else {
            (has(Lane::Retries) && self.is_input_dry).then_some(Lane::Retries)
        }
    }

    /// Whether a record that is granted as it arrives can start without passing another.
    #[inline(always)]
    pub fn can_start_new(&self) -> bool {
        self.workers.free() > 0 && self.shaping.is_none() && self.len(Lane::New) == 0
    }

    #[inline(always)]
    pub fn can_start_any(&self) -> bool {
        self.workers.free() > 0 && self.has_ready()
    }

    /// Whether any grant is waiting only for a worker.
    #[inline(always)]
    pub fn has_ready(&self) -> bool {
        self.lanes.iter().fold(false, |any, lane| any | !lane.grants.is_empty())
            || self.groups().is_some_and(|groups| !groups.is_empty())
    }

    /// Gives the next worker to a lane.
    #[inline(always)]
    pub fn take_turn(&mut self, lane: Lane) -> WorkerId {
        self.was_last_a_retry = lane == Lane::Retries;
        if !self.was_last_a_retry {
            self.last_first_attempt = lane;
        }
        self.starts.0 += 1;
        if self.starts.0 == HURRIED.0 {
            self.check_hurry();
        }
        self.workers.take(self.was_last_a_retry)
    }

    #[inline(never)]
    fn check_hurry(&mut self) {
        let (_, since) = std::mem::replace(&mut self.starts, (0, Instant::now()));
        self.is_hurried = self.starts.1.saturating_duration_since(since) < HURRIED.1;
    }

    pub fn shrink(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.grants.shrink_if_sparse());
    }
}
