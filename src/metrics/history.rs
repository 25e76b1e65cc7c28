//! Everything that a set remembers about its past, brought up to date at each read of the clock.

use std::time::Duration;

use super::calendar::Calendar;
use super::judge::Unlocks;
use super::timings::Timings;
use super::trend::{Change, Point, Series, WINDOWS};
use super::{Holder, Metrics};
use crate::table::{HoldView, Nanos, Table};

const DEFAULT_WINDOW: Nanos = 10_000_000_000;
const DEFAULT_STALL_AFTER: Nanos = 10_000_000_000;

pub(crate) struct History {
    pub window: Nanos,
    pub stall_after: Nanos,
    pub(super) set: Series,
    /// In the order of the table's meters.
    pub(super) locks: Vec<Series>,
    pub(super) timings: Timings,
    pub(super) unmatched_run: Unlocks,
    calendar: Calendar,
    period_began_at: Nanos,
    replanned_at: Nanos,
}

impl History {
    pub fn new() -> Self {
        Self {
            window: DEFAULT_WINDOW,
            stall_after: DEFAULT_STALL_AFTER,
            set: Series::starting_at(0),
            locks: vec![Series::starting_at(0)],
            timings: Timings::default(),
            unmatched_run: Unlocks::default(),
            calendar: Calendar::default(),
            period_began_at: 0,
            replanned_at: 0,
        }
    }

    /// Records the table as it is at the time it was last told.
    pub fn observe<K>(&mut self, table: &mut Table<K>) {
        let now = table.now();
        self.calendar.mark(table.upcoming_moment(), now);

        let periods = (now - self.period_began_at) / self.window.saturating_mul(WINDOWS as u64);
        for _ in 0..periods.min(2) {
            self.timings.rotate();
            self.period_began_at = now;
        }
        for sample in table.chores.samples.drain(..) {
            self.timings.observe(sample, now);
        }
        if now - self.replanned_at > self.window / 10 {
            self.replanned_at = now;
            table.replan_samples();
        }

        let meters = table.meters();
        self.locks.resize_with(meters.len(), || Series::starting_at(now));
        for (series, meter) in self.locks.iter_mut().zip(meters) {
            series.observe(
                Point::new(now, &Metrics::of_lock(meter)),
                meter.stopped_ports > 0,
                self.window,
            );
        }
        let is_stopped = meters.iter().any(|meter| meter.stopped_ports > 0);
        let point = Point::new(now, &Metrics::of_set(table));
        self.unmatched_run.follow(Change::between(self.set.latest(), point));
        self.set.observe(point, is_stopped, self.window);
    }

    pub fn trim(&mut self) {
        self.timings.trim();
    }

    pub(super) fn age(&self, moment: u64, now: Nanos) -> Nanos {
        self.calendar.age(moment, now)
    }

    /// Describes a hold, with its key as `show` gives it.
    pub fn holder<K, D>(
        &self,
        table: &Table<K>,
        hold: &HoldView,
        show: impl Fn(&K) -> D,
    ) -> Holder<D> {
        Holder {
            key: show(table.key(hold.entry)),
            token: table.fencing_token(hold.id),
            lock: table.meters()[hold.meter.index()].name.to_string(),
            owner: table.port(hold.port).terms.owner.as_deref().map(str::to_owned),
            place: hold.place,
            shared: hold.shared,
            age: Duration::from_nanos(self.age(hold.id.token, table.now())),
            lease_left: table.lease_left(hold.id).map(Duration::from_nanos),
            waiting: hold.depth.into(),
        }
    }
}
