//! Everything that a set remembers about its past, brought up to date at each reading of the clock.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Unbounded};
use std::time::Duration;

use super::calendar::Calendar;
use super::judge::Unlocks;
use super::status::{LockProfile, LockStatus, Statuses};
use super::timings::Timings;
use super::trend::{Change, Point, Series, WINDOWS};
use super::waits::Waits;
use super::{Holder, Metrics, Place};
use crate::table::{Access, ClientId, Counters, HoldView, MeterId, Nanos, Sample, Table};

const DEFAULT_WINDOW: Nanos = 10_000_000_000;
const DEFAULT_STALL_AFTER: Nanos = 10_000_000_000;
/// With more Lock names than this, or more open Locks, they take turns at being recorded.
const PER_READING: usize = 32;

/// The past of a set, or of the Locks of one name.
pub(super) struct Timeline {
    pub series: Series,
    pub statuses: Statuses,
    is_stopped: bool,
    pub stopped_for: Nanos,
    /// The counters when a record last succeeded, or none was inside.
    pub last_progress: Point,
    pub last_success: Point,
}

pub(super) struct OpenLock {
    pub profile: LockProfile,
    pub status: LockStatus,
    pub waits: Waits,
}

pub(crate) struct History {
    pub window: Nanos,
    pub stall_after: Nanos,
    pub(super) set: Timeline,
    /// In the order of the table's meters.
    pub(super) names: Vec<Timeline>,
    next_name: usize,
    pub(super) open_locks: BTreeMap<ClientId, OpenLock>,
    last_lock: Bound<ClientId>,
    pub(super) timings: Timings,
    pub(super) unmatched_run: Unlocks,
    pub(super) calendar: Calendar,
    period_began_at: Nanos,
}

impl Timeline {
    fn starting_at(at: Nanos) -> Self {
        let start = Point { at, ..Point::default() };
        Self {
            series: Series::starting_with(start),
            statuses: Statuses::default(),
            is_stopped: false,
            stopped_for: 0,
            last_progress: start,
            last_success: start,
        }
    }

    pub fn metrics(&self, counters: &Counters) -> Metrics {
        Metrics::new(counters, &self.statuses)
    }

    fn observe(&mut self, now: Nanos, counters: &Counters, window: Nanos) {
        let before = self.series.latest();
        let point = Point::new(now, &self.metrics(counters), &self.statuses.failures);
        if std::mem::replace(&mut self.is_stopped, self.statuses.stopped > 0) {
            self.stopped_for += now - before.at;
        }
        // A failure is counted before its record is released, so the successes can dip and come back.
        let has_succeeded = point.succeeded() > self.last_success.succeeded();
        if has_succeeded {
            self.last_success = point;
        }
        if has_succeeded || before.held + before.waiting == 0 {
            self.last_progress = point;
        }
        self.series.observe(point, window);
    }
}

impl OpenLock {
    pub fn observe<K>(&mut self, table: &Table<K>, window: Nanos) {
        let received = table.meters()[self.profile.meter.index()].1.received;
        self.waits.observe(&self.profile.activity, table.now(), received, window);
    }
}

impl History {
    pub fn new() -> Self {
        Self {
            window: DEFAULT_WINDOW,
            stall_after: DEFAULT_STALL_AFTER,
            set: Timeline::starting_at(0),
            names: vec![Timeline::starting_at(0)],
            next_name: 0,
            open_locks: BTreeMap::new(),
            last_lock: Unbounded,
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
        for _ in 0..self.names.len().min(PER_READING) {
            self.next_name = (self.next_name + 1) % self.names.len();
            self.observe_name(table, self.next_name);
        }
        let mut locks = self.open_locks.range_mut((self.last_lock, Unbounded));
        for (&client, lock) in locks.by_ref().take(PER_READING) {
            lock.observe(table, self.window);
            self.last_lock = Excluded(client);
        }
        if locks.next().is_none() {
            self.last_lock = Unbounded;
        }
        let before = self.set.series.latest();
        self.set.observe(now, table.counters(), self.window);
        self.unmatched_run.follow(Change::between(before, self.set.series.latest()));
    }

    pub(super) fn observe_name<K>(&mut self, table: &Table<K>, name: usize) {
        self.names[name].observe(table.now(), &table.meters()[name].1, self.window);
    }

    pub fn observe_sample(&mut self, sample: Sample, now: Nanos) {
        self.timings.observe(sample, now);
    }

    pub fn open<K>(&mut self, table: &Table<K>, client: ClientId, profile: LockProfile) {
        let (now, name) = (table.now(), profile.meter.index());
        if self.names.len() <= name {
            self.names.resize_with(name + 1, || Timeline::starting_at(now));
        }
        let waits = Waits::starting_at(now, table.meters()[name].1.received);
        self.open_locks.insert(client, OpenLock { profile, status: LockStatus::default(), waits });
    }

    /// Returns whether the history has yet to see that Locks of this one's name have stopped.
    pub fn set_status(&mut self, client: ClientId, new: LockStatus) -> bool {
        let Some(lock) = self.open_locks.get_mut(&client) else { return false };
        let old = std::mem::replace(&mut lock.status, new);
        let timeline = &mut self.names[lock.profile.meter.index()];
        self.set.statuses.replace(&old, &new);
        timeline.statuses.replace(&old, &new);
        timeline.statuses.stopped > 0 && !timeline.is_stopped
    }

    pub fn close(&mut self, client: ClientId) {
        if let Some(failures) = self.open_locks.get(&client).map(|lock| lock.status.failures) {
            self.set_status(client, LockStatus { failures, ..LockStatus::default() });
            self.open_locks.remove(&client);
        }
    }

    pub fn open_locks(&self) -> usize {
        self.open_locks.len()
    }

    pub fn metrics<K>(&self, table: &Table<K>) -> Metrics {
        Metrics { keys: table.key_count() as u64, ..self.set.metrics(table.counters()) }
    }

    /// The wait and hold times of each name that has been used, since this was last called.
    #[cfg(feature = "metrics")]
    pub fn take_unexported<K>(
        &mut self,
        table: &Table<K>,
    ) -> Vec<(String, super::timings::LockTimes)> {
        let names = table.meters().iter().zip(std::mem::take(&mut self.timings.unexported));
        let used = names.filter(|((_, counters), _)| counters.received > 0);
        used.map(|((name, _), times)| (name.to_string(), times)).collect()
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
            age: Duration::from_nanos(self.calendar.age(hold.id.serial(), table.now())),
            lease_left: table.lease_left(hold.id).map(Duration::from_nanos),
            waiting: hold.depth.into(),
        }
    }
}
