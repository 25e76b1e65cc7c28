//! The half of a Lock that both operators share: from the input to jobs that hold their keys.
//!
//! It works in rounds. Each reads as much as the scheduler wants and the limits allow, and then
//! takes the set's mutex once, to release all that has finished, ask for the keys of all that was
//! read, and start jobs for the free workers. The operator then takes out the jobs and the refusals.

mod budget;
mod connection;
mod exchange;
mod input;
mod read;
mod requests;
#[cfg_attr(not(feature = "spill"), allow(dead_code))]
mod spill;
mod stages;
mod status;
mod take;

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::task::Context;

pub(super) use budget::Budget;
use connection::{Connection, Phase};
pub(super) use exchange::Cancellation;
use exchange::Exchange;
pub(super) use input::Drain;
use input::InputState;
use requests::Rules;
pub(crate) use spill::SpillHost;
pub(super) use stages::Demand;
use stages::Stage;
pub(super) use take::PermitParts;

use super::buffer::{Buffer, Returned, Slot};
use super::error::Error;
use super::progress::{Checkpoint, Partition, Tracker};
use super::scheduler::second_grant::{Granter, SecondGrants};
use crate::set::{LockSet, Reach};
use crate::table::{Reason, State};

/// Records that are read ahead can take keys for which there is no worker yet, so they are few.
const MAX_READ_AHEAD: usize = 1024;
/// The pair is asked for one record at a time, which would make a store's round trip of each.
const PAIR_READ_AHEAD_FOR_STORE: usize = 63;

pub(crate) struct Intake<B: Buffer> {
    pub(crate) buffer: B,
    pub(crate) connection: Connection<B::Key>,
    pub(super) exchange: Exchange<B::Key>,
    pub(super) input: InputState<B::InputError>,
    pub(super) budget: Budget,
    pub(super) stage: Stage,
    /// Work that has left the buffer, and is to be handed back.
    returned: VecDeque<Returned<B::Work>>,
}

impl<B: Buffer> Intake<B> {
    #[track_caller]
    pub(crate) fn new(buffer: B, set: &LockSet<B::Key>) -> Self {
        Self {
            buffer,
            connection: Connection::new(set, B::RECORD_SIZE),
            exchange: Exchange::new(),
            input: InputState::new(),
            budget: Budget::new(),
            stage: Stage::default(),
            returned: VecDeque::new(),
        }
    }

    /// The intake, for an option to change.
    #[track_caller]
    pub(crate) fn configure(&mut self) -> &mut Self {
        let is_unopened = self.connection.phase == Phase::Unopened;
        assert!(is_unopened, "the options of a Lock must be set before it is polled");
        self
    }

    /// Has it track where each record came from.
    #[track_caller]
    pub(crate) fn track(&mut self) -> &mut Tracker {
        self.configure().exchange.tracker.get_or_insert_default()
    }

    #[track_caller]
    pub(crate) fn set_checkpoint(&mut self, checkpoint: &Checkpoint) {
        assert!(
            !self.spill_status().is_some_and(|status| status.is_lasting),
            "a checkpoint and `Backlog::open` would each run the unfinished records again: use \
             `Backlog::temporary` with a checkpoint"
        );
        let checkpoint = self.track().checkpoint.insert(checkpoint.attach()).clone();
        self.connection.source().frontiers = Some(Box::new(move || vec![checkpoint.frontier()]));
    }

    #[track_caller]
    pub(crate) fn set_chunk_limit(&mut self, limit: usize) {
        self.configure().exchange.jobs.chunk_limit = crate::nonzero("in_chunks", limit);
    }

    #[track_caller]
    pub(crate) fn set_batch_limit(&mut self, limit: usize) {
        let Exchange { jobs, scheduler, .. } = &mut self.configure().exchange;
        jobs.chunk_limit = crate::nonzero("in_batches", limit);
        scheduler.batch_limit = Some(limit);
    }

    #[track_caller]
    pub(crate) fn set_granter(&mut self, granter: Box<dyn Granter<B::Key>>) {
        let Self { connection, exchange, .. } = self.configure();
        let second = SecondGrants::new(granter, &connection.set, connection.waker());
        exchange.second = Some(Box::new(second));
    }

    pub(super) fn map_buffer<C>(self, change: impl FnOnce(B) -> C) -> Intake<C>
    where
        C: Buffer<Key = B::Key, InputError = B::InputError>,
    {
        let Self { buffer, connection, exchange, input, budget, .. } = self;
        Intake {
            buffer: change(buffer),
            connection,
            exchange,
            input,
            budget,
            stage: Stage::default(),
            returned: VecDeque::new(),
        }
    }

    /// Connects to the set, at the first poll. Holds are started in `state`, and `is_revocable`
    /// says whether the operator can hand back a record that loses its hold. If it has a lease,
    /// `extends_leases` says whether the operator decides when that ends.
    #[inline(always)]
    pub(super) fn ensure_open(
        &mut self,
        state: State,
        is_revocable: bool,
        extends_leases: impl FnOnce() -> bool,
    ) {
        if self.connection.phase != Phase::Open {
            let terms = &mut self.connection.terms;
            terms.can_extend_leases = terms.lease.is_some() && extends_leases();
            self.open(state, is_revocable);
        }
    }

    #[cold]
    fn open(&mut self, state: State, is_revocable: bool) {
        let Self { buffer, connection, exchange, .. } = self;
        let is_sound = connection.phase == Phase::Unopened;
        assert!(is_sound, "a Lock was polled again after a key's `Eq` panicked in it");
        assert!(
            exchange.spill.is_none() || connection.terms.max_wait.is_none(),
            "`max_wait` cannot time the records on disk, so it does not go with `spill_to`"
        );
        let runs_sections = state == State::Running;
        connection
            .set
            .check_reach(exchange.second.as_ref().map_or(Reach::Process, |_| Reach::Store));
        if let Some(second) = exchange.second.as_mut().filter(|_| !runs_sections) {
            exchange.jobs.chunk_limit = second.give_each_record_a_token(exchange.jobs.chunk_limit);
        }
        if buffer.connect(&connection.waker()) {
            exchange.tracker.get_or_insert_default().has_partitions = true;
        }
        // With one record read for each free worker, few workers would never see a queue form.
        let for_chunks = if B::IS_BATCHED { 0 } else { exchange.jobs.chunk_limit - 1 };
        exchange.scheduler.read_ahead = match exchange.second {
            Some(_) if !runs_sections => PAIR_READ_AHEAD_FOR_STORE,
            _ => for_chunks.min(MAX_READ_AHEAD),
        };
        exchange.jobs.state = state;
        // A section's time in its lane is not its fault, so its lease starts with the attempt.
        connection.terms.lease_starts_at_grant = !runs_sections && !exchange.scheduler.has_groups();
        connection.terms.is_revocable = is_revocable;
        let workers = runs_sections.then(|| exchange.scheduler.workers.limit());
        exchange.client = connection.open(workers, exchange.scheduler.has_groups());
        exchange.spill.iter_mut().for_each(|spilling| spilling.spill.open(exchange.client));
    }

    /// Whether it can still be polled, after a panic.
    pub(super) fn is_sound(&self) -> bool {
        self.connection.phase != Phase::AtTable
    }

    /// Makes a round if there is anything to do, or if it `must`, and says whether it did. Without
    /// `may_start` it reads nothing and makes no jobs.
    #[inline(always)]
    pub(super) fn round(&mut self, cx: &mut Context<'_>, may_start: bool, must: bool) -> bool {
        self.budget.spend(1);
        if let Some(second) = &mut self.exchange.second {
            second.collect_answers(&mut self.exchange.scheduler);
        }
        self.refill(may_start);
        let items = if may_start { self.read(cx) } else { 0 };
        let has_work = must
            || items > 0
            || (may_start && self.exchange.scheduler.can_start_any())
            || self.connection.has_events
            || !self.exchange.to_release.is_empty();
        if has_work {
            self.go_to_table(items, may_start);
        }
        self.spill();
        has_work
    }

    /// The part of a round that takes the set's mutex, once this many `items` have been read.
    #[inline(always)]
    fn go_to_table(&mut self, items: usize, may_start: bool) {
        let Self { buffer, connection, exchange, .. } = self;
        let reserved = exchange.scheduler.note_read(items);
        let room =
            if connection.refuses_when_full { connection.room_to_wait() } else { usize::MAX };

        connection.phase = Phase::AtTable;
        exchange.note_arrivals(buffer);
        if let Some(spilling) =
            exchange.spill.as_mut().filter(|it| it.status.is_lasting && may_start)
        {
            spilling.spill.note_arrivals(&exchange.arrivals);
        }
        let mut table = connection.set.table();
        exchange.catch_up(&mut table);
        if may_start {
            exchange.request_and_start(&mut table, buffer, reserved, room);
        }
        connection.has_events = table.listen(exchange.client);
        connection.held = table.held_and_waiting(exchange.client).0;
        connection.shares_set = table.state().operators.len() > 1;
        let now = table.now();
        table.unlock();
        connection.phase = Phase::Open;
        if exchange.scheduler.shaping.is_some() {
            exchange.scheduler.set_pace_timer(now, &connection.waker());
        }
        if let Some(second) = &mut exchange.second {
            second.ask(&connection.set, connection.terms.owner.as_ref());
        }
    }

    /// Returns true, once, when the deadline of a drain has passed. All that is in the buffer is
    /// then refused, in the order of its arrival.
    #[inline(always)]
    pub(super) fn poll_drain(&mut self) -> bool {
        let is_over = self.input.drain.is_some()
            && self.connection.has_events
            && self.input.poll_drain(&self.connection.waker());
        if is_over {
            self.evict(Some(Reason::Drained), |_, _| true);
        }
        is_over
    }

    /// Says whether a partition has been revoked. Its records in the buffer are then refused.
    #[inline(always)]
    pub(super) fn poll_revocations(&mut self) -> bool {
        let has_any = self.buffer.take_revocations();
        if has_any {
            self.with_spill(|spill, host| spill.forget_revoked(host));
            self.evict(None, |tracker, slot| {
                tracker
                    .and_then(|tracker| tracker.partition(slot))
                    .is_some_and(Partition::is_revoked)
            });
        }
        has_any
    }

    #[cold]
    fn evict(
        &mut self,
        reason: Option<Reason>,
        is_picked: impl Fn(Option<&Tracker>, Slot) -> bool,
    ) {
        let Self { buffer, connection, exchange, .. } = self;
        exchange.arrivals.drop_stray_keys();
        exchange.note_arrivals(buffer);
        let mut table = connection.set.table();
        exchange.request_arrivals(
            &mut table,
            buffer,
            Rules { starts_at_once: false, room: usize::MAX, may_spill: false },
        );
        if reason.is_some() {
            exchange.withdraw_runs(&mut table, reason);
        }
        exchange.evict(&mut table, buffer, reason, is_picked);
        drop(table);
        exchange.sort_refused();
        connection.has_events = true;
    }

    /// What follows once every record that was read has come out: the input's error, the end of the
    /// stream, or (`None`) more input.
    #[allow(clippy::type_complexity)]
    pub(super) fn end_of_run<S>(&mut self) -> Option<Option<Error<B::Work, B::InputError, S>>> {
        let must_pass = self.stage.is_earlier_stuck() && !self.input.errors.is_empty();
        if self.has_records() && !must_pass {
            return None;
        }
        match self.input.errors.pop_front() {
            Some(error) => Some(Some(Error::Input(error))),
            None => (self.input.is_closed && self.is_flushed()).then_some(None),
        }
    }

    /// Whether the operator must return `Pending` to let other tasks run. It has then been woken.
    #[inline(always)]
    pub(super) fn must_yield(&mut self, cx: &mut Context<'_>) -> bool {
        let must_yield = self.budget.is_spent();
        if must_yield {
            self.budget = Budget::new();
            self.exchange.scheduler.shrink();
            cx.waker().wake_by_ref();
        }
        must_yield
    }

    /// Arranges a wake-up, and returns false if there is already something to do.
    #[inline]
    pub(super) fn sleep(&mut self, cx: &mut Context<'_>) -> bool {
        let is_asleep = self.connection.listener.sleep(cx.waker());
        if is_asleep {
            self.budget = Budget::new();
            self.exchange.shrink();
        }
        is_asleep
    }

    /// Leaves the table. The records inside count as cancelled.
    pub(super) fn close(&mut self) {
        let Self { buffer, connection, exchange, .. } = self;
        if let Phase::Open | Phase::AtTable =
            std::mem::replace(&mut connection.phase, Phase::Closed)
        {
            let mut table = connection.set.table();
            exchange.withdraw_runs(&mut table, None);
            exchange.evict(&mut table, buffer, None, |_, _| true);
            exchange.scheduler.forget_pace(&mut table);
            table.cancel_all(&exchange.jobs.holds[exchange.jobs.taken..]);
            Connection::close(&mut table, exchange.client);
        }
    }
}

/// An intake that is [closed](Intake::close) when it is dropped.
pub(crate) struct ClosedOnDrop<B: Buffer>(Option<Intake<B>>);

impl<B: Buffer> ClosedOnDrop<B> {
    pub fn new(intake: Intake<B>) -> Self {
        Self(Some(intake))
    }

    pub fn into_inner(mut self) -> Intake<B> {
        self.0.take().expect("it is taken only here")
    }
}

impl<B: Buffer> Deref for ClosedOnDrop<B> {
    type Target = Intake<B>;

    #[inline(always)]
    fn deref(&self) -> &Intake<B> {
        self.0.as_ref().expect("it has not been taken")
    }
}

impl<B: Buffer> DerefMut for ClosedOnDrop<B> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Intake<B> {
        self.0.as_mut().expect("it has not been taken")
    }
}

impl<B: Buffer> Drop for ClosedOnDrop<B> {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Intake::close);
    }
}
