//! A Lock's connection to its set: its port, its limits and its waker.

use std::borrow::Cow;
use std::panic::Location;
use std::task::{Context, Poll, Waker};

use super::desk::Desk;
use super::drain::Drain;
use super::link::Link;
use super::tracking::Tracking;
use crate::set::{Listener, MAIL};
use crate::table::{Bytes, HoldId, Reason, Role, Stop, Table, Terms};
use crate::{Key, LockSet};

const DEFAULT_MAX_WAITING: usize = 1 << 16;
const DEFAULT_MAX_HELD: usize = 1 << 20;
/// The steps that an operator takes before it lets the executor run other tasks.
const FUEL: usize = 1024;
const IDLE_BUFFER_SLOTS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intake {
    Open,
    /// The input gave an error, which comes out when the records before it have.
    AtError,
    Closed,
}

pub struct Gate<K, P> {
    pub(crate) set: LockSet<K>,
    pub(crate) desk: Desk<P>,
    /// Holds to release at the next visit.
    pub(crate) finished: Vec<HoldId>,
    /// Holds whose records are being dropped with the operator.
    pub(super) abandoned: Vec<HoldId>,
    pub(crate) bytes: Bytes,
    pub(super) name: Cow<'static, str>,
    pub(super) terms: Terms,
    pub(super) drain: Option<Box<Drain>>,
    pub(super) listener: Listener,
    pub(super) link: Option<Box<dyn Link<K>>>,
    /// The port's grants that awaited the store, at the last visit.
    pub(super) unconfirmed: usize,
    is_started: bool,
    /// A visit ended in a panic, and left records that the table has not answered.
    is_torn: bool,
    intake: Intake,
    is_after_error: bool,
    has_mail: bool,
    /// The port's unclaimed grants, and its holds, at the last visit.
    pub(crate) backlog: usize,
    held: usize,
    fuel: usize,
}

impl<K: Key, P> Gate<K, P> {
    #[track_caller]
    pub(crate) fn new(set: &LockSet<K>) -> Self {
        Self {
            set: set.clone(),
            desk: Desk::new(),
            finished: Vec::new(),
            abandoned: Vec::new(),
            bytes: Bytes::default(),
            name: Location::caller().to_string().into(),
            terms: Terms {
                max_waiting: DEFAULT_MAX_WAITING,
                max_held: DEFAULT_MAX_HELD,
                ..Terms::unlimited(Role::Pair)
            },
            drain: None,
            listener: Listener::default(),
            link: None,
            unconfirmed: 0,
            is_started: false,
            is_torn: false,
            intake: Intake::Open,
            is_after_error: false,
            has_mail: false,
            backlog: 0,
            held: 0,
            fuel: FUEL,
        }
    }

    /// The gate, for an option to change.
    #[track_caller]
    pub(crate) fn configure(&mut self) -> &mut Self {
        assert!(!self.is_started, "the options of a Lock must be set before it is polled");
        self
    }

    #[track_caller]
    pub(crate) fn track(&mut self) -> &mut Tracking {
        self.configure().desk.tracking.get_or_insert_default()
    }

    /// Opens the port, at the first poll.
    #[inline]
    pub(super) fn start(&mut self, hands_back: bool) {
        if !self.is_started {
            self.open(hands_back);
        }
        assert!(!self.is_torn, "a Lock was polled again after a key's `Eq` panicked in it");
    }

    #[cold]
    fn open(&mut self, hands_back: bool) {
        if self.terms.is_timed() {
            self.set.start_timer();
        }
        let mut table = self.set.visit();
        let meter = table.meter_named(self.name.clone());
        self.desk.port = table.open_port(meter, self.terms.clone());
        table.set_bytes(self.desk.port, self.bytes);
        if self.is_process() {
            table.state().signals.insert(self.desk.port, self.listener.signal.clone());
        }
        (self.is_started, self.desk.hands_back) = (true, hands_back);
    }

    pub(super) fn is_process(&self) -> bool {
        self.terms.role != Role::Pair
    }

    /// How many records may be read for `jobs` jobs. Released records go first.
    #[inline]
    pub(crate) fn room_to_read(&self, jobs: usize) -> usize {
        if self.intake != Intake::Open {
            return 0;
        }
        let mut room = self
            .jobs_not_asked_for(jobs)
            .saturating_sub(self.backlog)
            .min(self.terms.max_held.saturating_sub(self.held));
        if !self.terms.refuse_when_full {
            let slots = self.terms.max_waiting.saturating_sub(self.desk.buffer.len());
            room = if self.bytes.is_full() { 0 } else { room.min(slots) };
        }
        if let Some(tracking) = &self.desk.tracking
            && let Some(end) = tracking.window_ends_at
        {
            room = room
                .min(end.saturating_sub(tracking.next_sequence).try_into().unwrap_or(usize::MAX));
        }
        room
    }

    /// Passes on what the input gave if it is a record, and otherwise notes an error or the end.
    #[inline]
    pub(crate) fn accept<T, E>(
        &mut self,
        polled: Poll<Option<Result<T, E>>>,
        error: &mut Option<E>,
    ) -> Option<T> {
        match polled {
            Poll::Ready(Some(Ok(record))) => {
                self.is_after_error = false;
                return Some(record);
            }
            Poll::Ready(Some(Err(cause))) => {
                (self.intake, *error, self.is_after_error) = (Intake::AtError, Some(cause), true)
            }
            Poll::Ready(None) => {
                self.intake = Intake::Closed;
                // An input that ends on an error may have ended in the middle of a position.
                if let Some(checkpoint) =
                    self.desk.tracking.as_ref().and_then(|tracking| tracking.checkpoint.as_ref())
                    && !self.is_after_error
                {
                    checkpoint.end_input();
                }
            }
            Poll::Pending => {}
        }
        None
    }

    /// Goes back to reading, once an error from the input has come out.
    pub(super) fn resume(&mut self) {
        if self.intake == Intake::AtError {
            self.intake = Intake::Open;
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.intake == Intake::Closed
    }

    /// Takes the set's mutex once: releases what has finished, does `work`, and collects the news.
    #[inline(always)]
    pub(crate) fn visit(&mut self, work: impl FnOnce(&mut Table<K>, &mut Desk<P>)) {
        let port = self.desk.port;
        let was_torn = std::mem::replace(&mut self.is_torn, true);
        let mut visit = self.set.visit();
        let table = &mut *visit;
        // The port is here, so what it causes itself need not ring for it.
        let bell = table.bell(port).take();
        if !self.finished.is_empty() {
            table.release_all(&self.finished);
            self.finished.clear();
        }
        work(table, &mut self.desk);
        if let Some(link) = &mut self.link {
            link.ask(table, port);
            self.unconfirmed = table.port(port).unconfirmed();
        }
        self.desk.collect_notices(table);

        let state = table.port(port);
        (self.backlog, self.held) = (state.backlog(), state.held);
        let is_full = state.buffered() >= self.terms.max_waiting || self.bytes.is_full();
        let stop = match self.intake {
            Intake::Open if is_full && !self.terms.refuse_when_full => Some(Stop::BufferFull),
            Intake::Open if state.held >= self.terms.max_held => Some(Stop::TooManyHeld),
            _ => None,
        };
        table.set_stop(port, stop);
        *table.bell(port) = bell.or_else(|| Some(self.bell()));
        (self.has_mail, self.is_torn) = (false, was_torn);
    }

    /// A waker that brings the operator to the table.
    pub(crate) fn bell(&self) -> Waker {
        self.listener.signal.clone().into()
    }

    /// Takes note of the table's bell, and returns the other reasons for the wake-up.
    #[inline]
    pub(super) fn listen(&mut self) -> u64 {
        let reasons = self.listener.take();
        self.has_mail |= reasons & MAIL != 0;
        reasons & !MAIL
    }

    /// Whether a section has been woken, the table has rung, or a drain may have moved on.
    #[inline]
    pub(super) fn needs_tending(&self) -> bool {
        self.listener.has_reasons() || self.drain.is_some()
    }

    /// Whether the table has something for an operator with room for `jobs` jobs.
    #[inline]
    pub(super) fn has_news(&self, jobs: usize) -> bool {
        self.has_mail || (self.backlog > 0 && jobs > 0)
    }

    /// Counts steps. Once they run out, it has the task scheduled again and returns false.
    #[inline]
    pub(super) fn has_fuel(&mut self, cx: &mut Context<'_>) -> bool {
        if self.fuel > 0 {
            return true;
        }
        self.fuel = FUEL;
        cx.waker().wake_by_ref();
        false
    }

    pub(super) fn has_just_yielded(&self) -> bool {
        self.fuel == FUEL
    }

    pub(super) fn can_go_on(&self) -> bool {
        self.fuel > 0
    }

    #[inline]
    pub(crate) fn burn(&mut self, steps: usize) {
        self.fuel = self.fuel.saturating_sub(steps);
    }

    /// Arranges a wake-up, and returns false if there is already something to do.
    #[inline]
    pub(super) fn sleep(&mut self, cx: &mut Context<'_>) -> bool {
        if !self.listener.sleep(cx.waker()) {
            return false;
        }
        self.fuel = FUEL;
        if self.desk.buffer.is_empty() && self.desk.buffer.end() > IDLE_BUFFER_SLOTS {
            (self.desk.buffer, self.desk.ready, self.desk.refused) = Default::default();
            self.desk.tracking.iter_mut().for_each(|tracking| tracking.trim());
        }
        true
    }

    /// Closes the input when a drain begins. Returns true, once, when its deadline passes.
    #[inline]
    pub(super) fn poll_drain(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(drain) = &mut self.drain else { return false };
        let is_over = drain.poll(cx);
        if drain.has_begun() && self.intake != Intake::Closed {
            (self.intake, self.has_mail) = (Intake::Closed, true);
        }
        if is_over {
            self.drain = None;
        }
        is_over
    }

    /// Refuses everything that is in the buffer, in the order of its arrival.
    pub(super) fn evict(&mut self) {
        self.visit(|table, desk| {
            table.recall(desk.port);
            desk.collect_notices(table);
            desk.claim_posted(table, usize::MAX);
            desk.forget_answered();
            table.turn_away(
                desk.buffer.iter().filter_map(|(_, parked)| parked.waiter),
                Reason::Drained,
            );
            for grant in desk.ready.drain(..) {
                table.release(grant.hold);
                desk.refused.push_back((grant.slot, Reason::Drained));
            }
        });
        if let Some(tracking) = &self.desk.tracking {
            self.desk
                .refused
                .make_contiguous()
                .sort_by_key(|&(slot, _)| tracking.origin(slot).sequence);
        }
    }
}

impl<K, P> Drop for Gate<K, P> {
    fn drop(&mut self) {
        if !self.is_started {
            return;
        }
        self.desk.forget_answered();
        let Desk { port, buffer, ready, .. } = &self.desk;
        let waiters = buffer.iter().filter_map(|(slot, parked)| Some((slot, parked.waiter?)));
        let mut table = self.set.visit();
        // The gate's own listener outlives these two, so dropping them here runs no task's waker.
        table.bell(*port).take();
        table.state().signals.remove(port);
        let meter = table.port(*port).meter;
        table.close_port(*port, waiters);
        table.release_all(&self.finished);
        for hold in ready.iter().map(|grant| grant.hold).chain(self.abandoned.drain(..)) {
            table.cancel_grant(meter, hold);
        }
    }
}
