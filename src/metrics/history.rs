//! Everything that a set remembers about its past, brought up to date at each reading of the clock.

use std::collections::BTreeMap;
use std::time::Duration;

use super::calendar::Calendar;
use super::judge::Unlocks;
use super::status::{LockStatus, Statuses};
use super::timings::Timings;
use super::trend::{Change, Point, Series, WINDOWS};
use super::{Holder, Metrics, Place};
use crate::table::{Access, ClientId, HoldView, MeterId, Nanos, Sample, Table};

const DEFAULT_WINDOW: Nanos = 10_000_000_000;
const DEFAULT_STALL_AFTER: Nanos = 10_000_000_000;
/// With more Lock names than this, they take turns at being recorded.
const NAMES_PER_READING: usize = 32;

/// The past of a set, or of the Locks of one name.
pub(super) struct Record {
    pub series: Series,
    pub statuses: Statuses,
}

pub(crate) struct History {
    pub window: Nanos,
    pub stall_after: Nanos,
    pub(super) set: Record,
    /// In the order of the table's meters.
    pub(super) names: Vec<Record>,
    next_name: usize,
    pub(super) open_locks: BTreeMap<ClientId, LockStatus>,
    pub(super) timings: Timings,
    pub(super) unmatched_run: Unlocks,
    calendar: Calendar,
    period_began_at: Nanos,
}

impl Record {
    fn starting_at(at: Nanos) -> Self {
        Self { series: Series::starting_at(at), statuses: Statuses::default() }
    }

    fn observe(&mut self, point: Point, window: Nanos) {
        self.series.observe(point, self.statuses.stopped > 0, window);
    }
}

impl History {
    pub fn new() -> Self {
        Self {
            window: DEFAULT_WINDOW,
            stall_after: DEFAULT_STALL_AFTER,
            set: Record::starting_at(0),
            names: vec![Record::starting_at(0)],
            next_name: 0,
            open_locks: BTreeMap::new(),
            timings: Timings::default(),
            unmatched_run: Unlocks::default(),
            calendar: Calendar::default(),
            period_began_at: 0,
        }
    }

    /// Records the table as it is at the time that it was last told.
    pub fn observe<K>(&mut self, table: &Table<K>) {
        let now = table.now();
        self.calendar.mark(table.upcoming_serial(), now);

        let periods = (now - self.period_began_at) / self.window.saturating_mul(WINDOWS as u64);
        for _ in 0..periods.min(2) {
            self.timings.rotate();
            self.period_began_at = now;
        }
        for _ in 0..self.names.len().min(NAMES_PER_READING) {
            self.next_name = (self.next_name + 1) % self.names.len();
            self.observe_name(table, self.next_name);
        }
        let point = Point::new(now, &self.metrics(table));
        self.unmatched_run.follow(Change::between(self.set.series.latest(), point));
        self.set.observe(point, self.window);
    }

    pub(super) fn observe_name<K>(&mut self, table: &Table<K>, name: usize) {
        let point = Point::new(table.now(), &Metrics::new(&table.meters()[name].1));
        self.names[name].observe(point, self.window);
    }

    pub fn observe_sample(&mut self, sample: Sample, now: Nanos) {
        self.timings.observe(sample, now);
    }

    /// Notes a Lock's new status, or that it has closed. Returns whether the history has yet to see
    /// that Locks of its name have stopped.
    pub fn set_status(&mut self, client: ClientId, new: Option<LockStatus>, now: Nanos) -> bool {
        let old = match new {
            Some(status) => self.open_locks.insert(client, status),
            None => self.open_locks.remove(&client),
        };
        let Some(name) = new.or(old).map(|status| status.meter.index()) else { return false };
        if self.names.len() <= name {
            self.names.resize_with(name + 1, || Record::starting_at(now));
        }
        self.set.statuses.replace(old.as_ref(), new.as_ref());
        let record = &mut self.names[name];
        record.statuses.replace(old.as_ref(), new.as_ref());
        record.statuses.stopped > 0 && !record.series.is_stopped
    }

    pub fn open_locks(&self) -> usize {
        self.open_locks.len()
    }

    pub fn statuses(&self) -> Statuses {
        self.set.statuses
    }

    /// The name of the Lock that is full or, failing that, has been most often.
    pub fn fullest_lock<K>(&self, table: &Table<K>) -> String {
        let fullest =
            self.names.iter().zip(table.meters()).max_by_key(|(record, (_, counters))| {
                (record.statuses.stopped > 0, record.statuses.stops + counters.overflows)
            });
        fullest.map(|(_, (name, _))| name.to_string()).unwrap_or_default()
    }

    pub fn metrics<K>(&self, table: &Table<K>) -> Metrics {
        Metrics {
            keys: table.key_count() as u64,
            buffered_bytes: self.set.statuses.buffered_bytes as u64,
            ..Metrics::new(table.counters())
        }
    }

    /// How long ago a serial was taken, at least.
    pub(super) fn age(&self, serial: u64, now: Nanos) -> Nanos {
        self.calendar.age(serial, now)
    }

    /// Describes a hold, with its key as `show` gives it.
    pub fn holder<K, D>(
        &self,
        table: &Table<K>,
        hold: &HoldView,
        show: impl Fn(&K) -> D,
    ) -> Holder<D> {
        Holder {
            key: show(table.key(hold.key)),
            token: hold.token,
            lock: table.meters()[hold.meter.index()].0.to_string(),
            owner: table.terms(hold.client).owner.as_deref().map(str::to_owned),
            place: Place::of(hold.state, hold.meter == MeterId::GUARDS),
            shared: hold.access == Access::Shared,
            age: Duration::from_nanos(self.age(hold.id.serial(), table.now())),
            lease_left: table.lease_left(hold.id).map(Duration::from_nanos),
            waiting: hold.depth.into(),
        }
    }
}
