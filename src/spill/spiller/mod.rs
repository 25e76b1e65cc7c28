//! The Lock's side of a backlog. It decides which records go to disk and when they come back, and
//! never waits for the disk.
//!
//! | file | what it does |
//! |---|---|
//! | `outgoing` | puts a record in a *run*, which stands for it in its key's queue, and sends it to disk |
//! | `incoming` | brings records back when their run heads its queue |
//! | `stored` | reads what an earlier start has left, as if that were the input |
//! | `undecodable` | has a record that no longer decodes hold its keys |
//! | `leaving` | takes runs out of the table, for a drain, a revocation or a drop |

mod incoming;
mod leaving;
mod outgoing;
mod run;
mod stored;
mod undecodable;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

use ahash::AHashMap;

use self::leaving::Returning;
use self::outgoing::Arrival;
use self::run::Run;
use self::stored::Stored;
use self::undecodable::Undecodables;
use super::channel::{Message, Source};
use super::entry::RunNumber;
use super::{Backlog, BacklogError};
use crate::set::{Key, TableAccess};
use crate::stream::buffer::{Arrivals, Placement, Slot, Spill, SpillStatus};
use crate::stream::error::Outage;
use crate::stream::intake::SpillHost;
use crate::stream::progress::Origins;
use crate::table::{Claim, ClientId, Reason, Table};

/// A queue may have this part of the room that the other queues have left. So one stuck key keeps
/// little in memory, and however many there are, they never take all of it.
const SHARE: usize = 16;

pub(super) struct Spiller {
    backlog: Backlog,
    waker: Waker,
    client: ClientId,
    /// By the tag that each has at the table, which is the low half of its number.
    runs: AHashMap<u32, Run>,
    next_run: RunNumber,
    next_entry: u64,
    /// The records of this round that go to disk or, if the backlog is lasting, all of them.
    arrivals: Vec<Arrival>,
    /// How many of those have been placed.
    placed: usize,
    /// The tags of the runs that are due, and are not waiting for the disk.
    due: Vec<u32>,
    /// How many entries have been asked for, or have come and are not yet in the buffer.
    loading: usize,
    stored: Option<Stored>,
    returning: Option<Returning>,
    undecodables: Undecodables,
    outbox: Vec<Message>,
    errors: VecDeque<(Outage, Origins)>,
    outage: Option<BacklogError>,
    last_flush: LastFlush,
    /// True from the start of a round until its records have been sent, if the backlog is lasting.
    is_reading: bool,
    has_warned: bool,
    /// As of the last exchange with the worker.
    status: SpillStatus,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LastFlush {
    NotAsked,
    Asked,
    Done,
}

impl Spiller {
    pub fn new(backlog: Backlog, waker: Waker) -> Self {
        let start = backlog.0.start;
        backlog.0.channel.state().lock = Some(waker.clone());
        Self {
            backlog,
            waker,
            client: ClientId::SHARED,
            runs: AHashMap::new(),
            // The first is for the entries that are in no run.
            next_run: start.run + 1,
            next_entry: start.entry,
            arrivals: Vec::new(),
            placed: 0,
            due: Vec::new(),
            loading: 0,
            stored: (start.entry > 1).then(Stored::default),
            returning: None,
            undecodables: Undecodables::default(),
            outbox: Vec::new(),
            errors: VecDeque::new(),
            outage: None,
            last_flush: LastFlush::NotAsked,
            is_reading: false,
            has_warned: false,
            status: SpillStatus { is_lasting: start.is_lasting, ..SpillStatus::default() },
        }
    }

    /// Sends the outbox to the worker, and takes in what that has to say.
    fn exchange(&mut self) {
        let mut state =
            self.backlog.0.channel.send_from_lock(self.outbox.drain(..), self.is_reading);
        (self.status.is_failing, self.status.disk) = (state.health.is_failing, state.health.disk);
        // Running the stored records is what makes room in a file that is full.
        self.status.is_full =
            state.is_behind() || (self.status.is_failing && self.stored.is_none());
        self.outage = self.outage.take().or(state.outage.take());
        if state.health.has_flushed_last {
            self.last_flush = LastFlush::Done;
        }
        let answers = std::mem::take(&mut state.answers);
        drop(state);
        if !answers.is_empty() {
            self.waker.wake_by_ref();
        }
        for (read, entries) in answers {
            match (read.from, &mut self.returning, &mut self.stored) {
                (from, Some(returning), _) => returning.receive(from, entries),
                (Source::Run(run, _), ..) => self.receive(run, read.entries, entries),
                (Source::RunsBelow(_), _, Some(stored)) => stored.receive(entries),
                (Source::RunsBelow(_), _, None) => {}
            }
        }
    }
}

/// Calls the user's code on a record that the Lock has already accepted. A panic must not lose it.
fn guarded<T>(call: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err("a function panicked on it".into()))
}

impl<K: Key> Spill<K> for Spiller {
    fn open(&mut self, client: ClientId) {
        self.client = client;
    }

    fn refill(&mut self, host: &mut SpillHost<'_, K>, may_read: bool) {
        self.is_reading = self.status.is_lasting;
        self.exchange();
        self.undecodables.forget_settled();
        if may_read && self.returning.is_some() {
            self.hand_back_some(host);
        } else if may_read && !self.due.is_empty() {
            self.refill_due(host);
        }
        if !self.outbox.is_empty() {
            self.exchange();
        }
    }

    fn read_stored(&mut self, host: &mut SpillHost<'_, K>, wanted: usize) -> usize {
        let items = self.read_some_stored(host, wanted);
        self.exchange();
        items
    }

    fn note_arrivals(&mut self, arrivals: &Arrivals<K>) {
        self.list_arrivals(arrivals);
    }

    fn place(
        &mut self,
        table: &mut Table<K>,
        slot: Slot,
        claims: &[Claim],
        capacity: usize,
    ) -> Placement {
        self.choose_place(table, slot, claims, capacity)
    }

    fn store(&mut self, host: &mut SpillHost<'_, K>) {
        if std::mem::take(&mut self.is_reading) || !self.arrivals.is_empty() {
            self.send_arrivals(host);
            self.exchange();
        }
    }

    fn note_due(&mut self, tag: u32) -> bool {
        let run = self.runs.get_mut(&tag).map(|run| run.is_due = true);
        self.due.extend(run.map(|()| tag));
        run.is_some()
    }

    fn forget_revoked(&mut self, host: &mut SpillHost<'_, K>) {
        self.drop_revoked(host);
        self.exchange();
    }

    fn withdraw(&mut self, table: &mut TableAccess<'_, K>, reason: Option<Reason>) -> Vec<Slot> {
        self.withdraw_all(table, reason)
    }

    fn next_undecodable(&mut self) -> Option<(Outage, Origins)> {
        self.errors.pop_front()
    }

    fn take_outage(&mut self) -> Option<Outage> {
        self.outage.take().map(Outage::Backlog)
    }

    fn poll_flush(&mut self) -> bool {
        if self.status.is_lasting && self.last_flush == LastFlush::NotAsked {
            self.last_flush = LastFlush::Asked;
            self.outbox.push(Message::LastFlush);
            self.exchange();
        }
        self.last_flush != LastFlush::Asked
    }

    fn status(&self) -> SpillStatus {
        SpillStatus {
            has_records: !self.runs.is_empty() || !self.errors.is_empty(),
            has_errors: !self.errors.is_empty() || self.outage.is_some(),
            sees_every_request: self.stored.is_some() || self.undecodables.awaits_keys(),
            has_stored: self.stored.is_some(),
            returning_from: self.returning.as_ref().map(|returning| returning.from_sequence),
            ..self.status
        }
    }
}

impl Drop for Spiller {
    fn drop(&mut self) {
        if !self.status.is_lasting {
            self.outbox.extend(self.runs.values().map(|run| Message::Forget(run.number)));
        }
        if self.last_flush != LastFlush::Done {
            self.backlog.0.file.cut_short();
        }
        let waker = self.backlog.0.channel.send_from_lock(self.outbox.drain(..), false).lock.take();
        drop(waker);
    }
}
