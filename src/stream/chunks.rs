//! The input side of a Lock that gives each section all that is waiting for its key.

use std::collections::VecDeque;
use std::task::Context;

use smallvec::SmallVec;

use super::Error;
use super::feed::{Feed, Job};
use super::gate::Gate;
use super::records::{Input, Keys, Position, Records, TypedFeed};
use super::share::Recall;
use super::tracking::Ticket;
use crate::Key;
use crate::table::HoldId;

/// Records that are read ahead can take keys for which there is no worker yet, so they are few.
const MAX_READ_AHEAD: usize = 1024;

/// Feeds a [`Lock`](crate::Lock) with chunks of records: see
/// [`in_chunks`](crate::Lock::in_chunks).
pub struct Chunks<I: Input, K, F> {
    records: Records<I, K, F>,
    limit: usize,
    /// How the grants that are ready divide into chunks.
    lengths: VecDeque<usize>,
}

impl<I: Input, K, F> Chunks<I, K, F> {
    pub(super) fn new(records: Records<I, K, F>, limit: usize) -> Self {
        Self { records, limit, lengths: VecDeque::new() }
    }
}

impl<I: Input, K: Key, F: Keys<I::Record, K>> Feed for Chunks<I, K, F> {
    type Key = K;
    type Parked = I::Record;
    type Work = Vec<I::Record>;
    type Holds = SmallVec<[HoldId; 1]>;
    type InputError = I::Error;
    const HAS_SHARES: bool = I::HAS_SHARES;

    fn gate(&mut self) -> &mut Gate<K, I::Record> {
        self.records.gate()
    }

    fn read(&mut self, cx: &mut Context<'_>, jobs: usize) -> bool {
        // With one record read for each free worker, few workers would never see a queue form.
        let followers = if jobs == 0 { 0 } else { (self.limit - 1).min(MAX_READ_AHEAD) };
        self.records.read(cx, jobs.saturating_add(followers))
    }

    fn exchange(&mut self, jobs: usize) {
        self.records.exchange_then(|table, desk| {
            while self.lengths.len() < jobs {
                let start = desk.ready.len();
                desk.claim_posted(table, start + 1);
                let Some(&lead) = desk.ready.get(start) else { break };
                // A share is recalled alone, so a chunk keeps to one.
                let tracking = desk.tracking.as_ref().filter(|_| I::HAS_SHARES);
                let share = |slot| tracking.and_then(|tracking| tracking.origin(slot).share);
                let fits = |slot| share(slot) == share(lead.slot);
                let followers = std::iter::from_fn(|| table.extend_chunk(lead.hold, fits));
                desk.ready.extend(followers.take(self.limit - 1));
                self.lengths.push_back(desk.ready.len() - start);
            }
        });
    }

    fn next_job(&mut self) -> Option<Job<Self::Work, Self::Holds>> {
        let length = self.lengths.pop_front()?;
        let desk = &mut self.records.gate.desk;
        let ticket = desk.ticket(desk.ready.range(..length).map(|grant| grant.slot));
        let holds = desk.ready.range(..length).map(|grant| grant.hold).collect();
        let work =
            desk.ready.drain(..length).map(|grant| desk.buffer.remove(grant.slot).record).collect();
        Some(Job { work, holds, ticket })
    }

    fn next_refusal<S>(&mut self) -> Option<(Error<Self::Work, I::Error, S>, Ticket)> {
        let (record, reason, ticket) = self.records.gate.desk.next_refused()?;
        Some((Error::refused(reason, vec![record]), ticket))
    }

    fn take_input_error(&mut self) -> Option<I::Error> {
        self.records.take_input_error()
    }

    fn next_recall(&mut self) -> Option<Recall> {
        self.records.next_recall()
    }
}

impl<I: Input, K: Key, F: Keys<I::Record, K>> TypedFeed for Chunks<I, K, F> {
    type Record = I::Record;
    type Input = I;

    fn input(&mut self) -> &mut I {
        self.records.input()
    }

    fn set_position(&mut self, position: Position<I::Record>) {
        self.records.set_position(position);
    }
}
