//! A Lock's connection to its set: its options, its client at the table, and its waker.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;
use std::task::Waker;

use crate::metrics::{Activity, Blockage, Bytes, LockProfile, LockStatus, Source};
use crate::set::{EVENTS, Listener, LockSet, Operator, TableAccess};
use crate::stream::buffer::DEFAULT_MAX_BYTES;
use crate::table::{ClientId, Terms};

const DEFAULT_MAX_WAITING: usize = 1 << 16;
const DEFAULT_MAX_HELD: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Unopened,
    Open,
    /// Seen from outside only if the user's code panicked there, and left records without an answer.
    AtTable,
    Closed,
}

pub(crate) struct Connection<K> {
    pub(crate) set: LockSet<K>,
    pub(in crate::stream) name: Cow<'static, str>,
    pub(in crate::stream) terms: Terms,
    pub(in crate::stream) max_waiting: usize,
    pub(crate) status: LockStatus,
    /// Whether its status has changed since reports were last told.
    pub(in crate::stream) has_news: bool,
    pub(in crate::stream) activity: Arc<Activity>,
    source: Option<Arc<Source>>,
    pub(in crate::stream) refuses_when_full: bool,
    pub(in crate::stream) listener: Listener,
    pub(super) phase: Phase,
    /// Whether there has to be another round, since the table or anything else may have news.
    pub(in crate::stream) has_events: bool,
    /// The Lock's holds at the end of the last round.
    pub(super) held: usize,
    /// Whether the set may have another operator, as it had at the end of the last round.
    pub(in crate::stream) shares_set: bool,
}

impl<K> Connection<K> {
    #[track_caller]
    pub(super) fn new(set: &LockSet<K>, record_size: usize) -> Self {
        Self {
            set: set.clone(),
            name: Location::caller().to_string().into(),
            terms: Terms { max_held: DEFAULT_MAX_HELD, ..Terms::DEFAULT },
            max_waiting: (DEFAULT_MAX_BYTES / record_size.max(1)).clamp(1, DEFAULT_MAX_WAITING),
            status: LockStatus::default(),
            has_news: true,
            activity: Arc::default(),
            source: None,
            refuses_when_full: false,
            listener: Listener::default(),
            phase: Phase::Unopened,
            has_events: true,
            held: 0,
            shares_set: true,
        }
    }

    /// A waker that makes the operator come to the table.
    pub(in crate::stream) fn waker(&self) -> Waker {
        self.listener.signal.clone().into()
    }

    /// What reports ask of the Lock's source, for an option to fill in.
    pub(crate) fn source(&mut self) -> &mut Source {
        Arc::get_mut(self.source.get_or_insert_default())
            .expect("it is shared only once it is open")
    }

    /// `workers` is `None` for the pair.
    pub(super) fn open(&mut self, workers: Option<usize>, has_groups: bool) -> ClientId {
        let mut table = self.set.table();
        table.read_clock();
        let meter = table.meter_named(self.name.clone());
        let client = table.open(meter, self.terms.clone());
        let source = self.source.as_ref().map(Arc::downgrade).unwrap_or_default();
        let (max_waiting, activity) = (self.max_waiting, self.activity.clone());
        table.add_lock(
            client,
            LockProfile { meter, max_waiting, workers, has_groups, activity, source },
        );
        let runs_sections = workers.is_some();
        let signal = self.listener.signal.clone();
        table.state().operators.insert(client, Operator { signal, runs_sections });
        self.phase = Phase::Open;
        client
    }

    pub(super) fn close(table: &mut TableAccess<'_, K>, client: ClientId) {
        table.remove_operator(client);
        table.close(client);
        table.remove_lock(client);
    }

    /// Notes whether the table has events, and returns the other reasons for a wake-up.
    #[inline(always)]
    pub(in crate::stream) fn listen(&mut self) -> u64 {
        let reasons = self.listener.take();
        self.has_events |= reasons & EVENTS != 0;
        reasons & !EVENTS
    }

    /// How many more records the limits let the Lock read, with `buffered` inside it.
    #[inline(always)]
    pub(super) fn room_to_read(&self, buffered: usize) -> usize {
        let room = self.terms.max_held.saturating_sub(self.held);
        if self.refuses_when_full {
            room
        } else {
            room.min(self.room_to_wait().saturating_sub(buffered))
        }
    }

    /// How many records may wait in all, which is none more once their bytes are at the limit.
    #[inline(always)]
    pub(super) fn room_to_wait(&self) -> usize {
        if self.status.bytes.is_full() { 0 } else { self.max_waiting }
    }

    /// How many records like the `buffered` ones fit within both limits.
    #[inline]
    pub(super) fn capacity(&self, buffered: usize) -> usize {
        match self.status.bytes {
            Bytes { used: 0, .. } | Bytes { limit: 0, .. } => self.max_waiting,
            Bytes { used, limit } => self.max_waiting.min(limit / used.div_ceil(buffered.max(1))),
        }
    }

    /// The limit that keeps the Lock from reading, with `buffered` inside it.
    #[inline(always)]
    pub(super) fn limit_reached(&self, buffered: usize) -> Option<Blockage> {
        if self.room_to_read(buffered) > 0 {
            None
        } else if !self.refuses_when_full && buffered >= self.room_to_wait() {
            Some(Blockage::BufferFull)
        } else {
            Some(Blockage::MaxHeld)
        }
    }

    #[inline(never)]
    pub(super) fn publish(&mut self, client: ClientId) {
        self.has_news = false;
        self.set.table().set_status(client, self.status);
    }
}
