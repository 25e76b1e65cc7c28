//! A Lock's connection to its set: its options, its client at the table, and its waker.

use std::borrow::Cow;
use std::panic::Location;
use std::task::Waker;

use crate::metrics::{Bytes, LockStatus, Stop};
use crate::set::{EVENTS, Listener, LockSet, Operator, TableAccess};
use crate::stream::buffer::DEFAULT_MAX_BYTES;
use crate::table::{ClientId, MeterId, Terms};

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
    /// Its limits, and what reports have been told of it.
    pub(crate) status: LockStatus,
    pub(in crate::stream) refuses_when_full: bool,
    pub(in crate::stream) listener: Listener,
    pub(super) phase: Phase,
    /// Whether the table, or anything else that has the Lock's waker, may have news.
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
            status: LockStatus {
                meter: MeterId::GUARDS,
                max_waiting: (DEFAULT_MAX_BYTES / record_size.max(1)).clamp(1, DEFAULT_MAX_WAITING),
                bytes: Bytes::default(),
                stop: None,
            },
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

    pub(super) fn open(&mut self, runs_sections: bool) -> ClientId {
        let mut table = self.set.table();
        table.read_clock();
        self.status.meter = table.meter_named(self.name.clone());
        let client = table.open(self.status.meter, self.terms.clone());
        table.set_status(client, Some(self.status));
        let signal = self.listener.signal.clone();
        table.state().operators.insert(client, Operator { signal, runs_sections });
        self.phase = Phase::Open;
        client
    }

    pub(super) fn close(table: &mut TableAccess<'_, K>, client: ClientId) {
        table.remove_operator(client);
        table.close(client);
        table.set_status(client, None);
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
        if self.status.bytes.is_full() { 0 } else { self.status.max_waiting }
    }

    /// Tells reports if the Lock has stopped reading or gone on again, or its bytes have changed.
    #[inline(always)]
    pub(super) fn report(
        &mut self,
        client: ClientId,
        buffered: usize,
        bytes: usize,
        is_input_open: bool,
    ) {
        let has_changed = std::mem::replace(&mut self.status.bytes.used, bytes) != bytes;
        let stop = if !is_input_open || self.room_to_read(buffered) > 0 {
            None
        } else if !self.refuses_when_full && buffered >= self.room_to_wait() {
            Some(Stop::BufferFull)
        } else {
            Some(Stop::TooManyHeld)
        };
        if std::mem::replace(&mut self.status.stop, stop) != stop || has_changed {
            self.publish(client);
        }
    }

    #[inline(never)]
    fn publish(&self, client: ClientId) {
        self.set.table().set_status(client, Some(self.status));
    }
}
