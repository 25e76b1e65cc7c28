//! Builds a report in short steps, so that the set's mutex is never held for long.

use std::ops::Range;
use std::time::Duration;

use super::judge::{self, Evidence, Fullness, Unlocks};
use super::timings::LockTimes;
use super::trend::{Series, Trend};
use super::{History, Holder, Metrics, Queue, Report, Verdict};
use crate::table::{HoldView, Nanos, Place, Port, PortId, Role, Table};

const SLOTS_PER_STEP: usize = 2048;
const LISTED: usize = 5;

/// Cuts all possible slots into ranges that each take some tens of microseconds to scan.
pub(crate) fn slices() -> impl Iterator<Item = Range<usize>> {
    (0..).step_by(SLOTS_PER_STEP).map(|start| start..start + SLOTS_PER_STEP)
}

/// The `N` items of highest rank, no two with one id. An item is described only if it is still
/// here at the end of the step that found it, since that copies its key.
struct Top<F, D, const N: usize> {
    listed: Vec<Ranked<F, D>>,
    /// Kept until the survey ends, since a key's destructor must not run under the set's mutex.
    displaced: Vec<D>,
}

struct Ranked<F, D> {
    rank: u64,
    id: u64,
    found: F,
    described: Option<D>,
}

impl<F, D, const N: usize> Top<F, D, N> {
    fn new() -> Self {
        Self { listed: Vec::new(), displaced: Vec::new() }
    }

    #[inline]
    fn offer(&mut self, rank: u64, id: u64, found: F) {
        if self.listed.get(N - 1).is_some_and(|last| rank <= last.rank)
            || self.listed.iter().any(|item| item.id == id)
        {
            return;
        }
        let position = self.listed.partition_point(|item| item.rank >= rank);
        self.listed.insert(position, Ranked { rank, id, found, described: None });
        if self.listed.len() > N {
            self.displaced.extend(self.listed.pop().and_then(|last| last.described));
        }
    }

    fn describe(&mut self, describe: impl Fn(&F) -> D) {
        for item in &mut self.listed {
            item.described.get_or_insert_with(|| describe(&item.found));
        }
    }

    fn into_iter(self) -> impl Iterator<Item = D> {
        self.listed.into_iter().filter_map(|item| item.described)
    }
}

/// What the scan has found for one Lock name.
struct Findings<D> {
    deepest: Top<(u32, u32), Queue<D>, LISTED>,
    oldest: Top<HoldView, Holder<D>, LISTED>,
    blocker: Top<HoldView, (Holder<D>, Duration), 1>,
    fullness: Fullness,
}

/// The counters of a set or Lock, copied out to be worked on after the mutex is released.
struct Reading {
    name: String,
    metrics: Metrics,
    trend: Trend,
    stopped_for: Nanos,
    times: LockTimes,
}

impl Reading {
    fn new(name: &str, metrics: Metrics, series: &Series, window: Nanos, times: LockTimes) -> Self {
        Self {
            name: name.to_owned(),
            metrics,
            trend: series.trend(window),
            stopped_for: series.stopped_for,
            times,
        }
    }

    fn into_report<D>(self) -> Report<D> {
        let recent = self.trend.change(1, 0);
        Report {
            name: self.name,
            verdict: Verdict::Stable,
            time_until_full: None,
            fill: 0.0,
            metrics: self.metrics,
            arrival_rate: recent.per_second(recent.arrived),
            release_rate: recent.per_second(recent.released),
            wait_time: self.times.wait.percentiles(),
            hold_time: self.times.hold.percentiles(),
            input_stopped: Duration::from_nanos(self.stopped_for),
            deepest: Vec::new(),
            oldest: Vec::new(),
            locks: Vec::new(),
        }
    }
}

pub(crate) struct Survey<D> {
    next_slot: usize,
    findings: Vec<Findings<D>>,
    locks: Vec<Reading>,
    set: Option<Reading>,
    stall_after: Duration,
    unmatched_run: Unlocks,
}

impl<D: Clone> Survey<D> {
    pub fn new() -> Self {
        Self {
            next_slot: 0,
            findings: Vec::new(),
            locks: Vec::new(),
            set: None,
            stall_after: Duration::MAX,
            unmatched_run: Unlocks::default(),
        }
    }

    /// Does the next piece of the work, and says whether that was the last. `is_runnable` tells
    /// whether a port's operator has something to do and is waiting only to be polled.
    pub fn step<K>(
        &mut self,
        name: &str,
        table: &Table<K>,
        history: &History,
        show: impl Fn(&K) -> D,
        is_runnable: impl Fn(PortId) -> bool,
    ) -> bool {
        self.findings.resize_with(table.meters().len(), || Findings {
            deepest: Top::new(),
            oldest: Top::new(),
            blocker: Top::new(),
            fullness: Fullness::default(),
        });
        if self.next_slot < table.slots() {
            self.scan(table, self.next_slot..self.next_slot + SLOTS_PER_STEP);
            self.next_slot += SLOTS_PER_STEP;
            self.describe(table, history, show, is_runnable);
        } else if let Some(meter) = table.meters().get(self.locks.len()) {
            let (series, times) =
                (&history.locks[self.locks.len()], history.timings.of_lock(self.locks.len()));
            self.locks.push(Reading::new(
                &meter.name,
                Metrics::of_lock(meter),
                series,
                history.window,
                times,
            ));
        } else {
            let times = LockTimes::default();
            self.set = Some(Reading::new(
                name,
                Metrics::of_set(table),
                &history.set,
                history.window,
                times,
            ));
            self.stall_after = Duration::from_nanos(history.stall_after);
            self.unmatched_run = history.unmatched_run;
        }
        self.set.is_some()
    }

    fn scan<K>(&mut self, table: &Table<K>, slots: Range<usize>) {
        for (meter, entry, depth) in table.waiters_in(slots.clone()) {
            self.findings[meter.index()].deepest.offer(depth.into(), entry.into(), (entry, depth));
        }
        for hold in table.holds_in(slots.clone()) {
            let findings = &mut self.findings[hold.meter.index()];
            findings.oldest.offer(!hold.id.token, hold.id.token, hold);
            if let Some(since) = hold.blocking_since {
                findings.blocker.offer(!since, hold.id.token, hold);
            }
        }
        for port in
            table.ports_in(slots).filter(|port| port.is_open() && port.terms.role != Role::Guard)
        {
            let (fullest, this) = (&mut self.findings[port.meter.index()].fullness, fullness(port));
            *fullest = fullest.or_fuller(this);
        }
    }

    fn describe<K>(
        &mut self,
        table: &Table<K>,
        history: &History,
        show: impl Fn(&K) -> D,
        is_runnable: impl Fn(PortId) -> bool,
    ) {
        let age = |moment| history.age(moment, table.now());
        let holder = |hold: &HoldView| {
            let port = table.port(hold.port);
            let is_unpolled = match (port.terms.role, hold.place) {
                (Role::Section { .. }, Place::Granted | Place::Running | Place::BackingOff) => {
                    is_runnable(hold.port)
                        && age(port.last_visit.saturating_sub(1)) >= history.stall_after / 2
                }
                (_, place) => {
                    place == Place::Granted && age(hold.id.token) >= history.stall_after / 2
                }
            };
            let place = if is_unpolled { Place::Unpolled } else { hold.place };
            Holder { place, ..history.holder(table, hold, &show) }
        };
        for findings in &mut self.findings {
            findings.deepest.describe(|&(entry, depth)| Queue {
                key: show(table.key(entry)),
                waiting: depth.into(),
            });
            findings.oldest.describe(holder);
            findings.blocker.describe(|hold| {
                (holder(hold), Duration::from_nanos(hold.blocking_since.map_or(0, age)))
            });
        }
    }

    /// The report, once `step` has said that it is done.
    pub fn finish(self) -> Report<D> {
        let mut set = self.set.expect("the survey is complete");
        let mut deepest = Top::<(), _, LISTED>::new();
        let mut locks = Vec::new();
        for (lock, findings) in self.locks.into_iter().zip(self.findings) {
            if lock.metrics.received == 0 && locks.is_empty() && lock.name == "guards" {
                continue;
            }
            set.times.wait.add(&lock.times.wait);
            set.times.hold.add(&lock.times.hold);
            for item in &findings.deepest.listed {
                deepest.offer(item.rank, item.id, ());
                if let Some(listed) = deepest.listed.iter_mut().find(|listed| listed.id == item.id)
                {
                    listed.described = item.described.clone();
                }
            }
            let queues: Vec<_> = findings.deepest.into_iter().collect();
            let oldest: Vec<_> = findings.oldest.into_iter().collect();
            let verdict = judge::verdict(Evidence {
                trend: &lock.trend,
                fullness: findings.fullness,
                deepest: queues.first(),
                waiting_in_set: set.metrics.waiting,
                oldest: oldest.first(),
                blocker: findings.blocker.into_iter().next(),
                stall_after: self.stall_after,
            });
            locks.push(Report {
                verdict,
                time_until_full: judge::time_until_full(&lock.trend, findings.fullness),
                fill: findings.fullness.fill,
                deepest: queues,
                oldest,
                ..lock.into_report()
            });
        }

        let worst = locks.iter().map(|lock| &lock.verdict).max_by_key(|verdict| match verdict {
            Verdict::Stalled { stalled_for, .. } => (verdict.severity(), *stalled_for),
            _ => (verdict.severity(), Duration::ZERO),
        });
        let awaits_an_unlock = matches!(worst, Some(Verdict::Stalled { holder, .. }) if holder.place == Place::Detached);
        let mut oldest: Vec<_> = locks.iter().flat_map(|lock| &lock.oldest).cloned().collect();
        oldest.sort_by_key(|holder| holder.token);
        oldest.truncate(LISTED);
        Report {
            verdict: judge::unmatched(&set.trend, self.unmatched_run, awaits_an_unlock)
                .or(worst.cloned())
                .unwrap_or(Verdict::Stable),
            time_until_full: locks.iter().filter_map(|lock| lock.time_until_full).min(),
            fill: locks.iter().map(|lock| lock.fill).fold(0.0, f64::max),
            deepest: deepest.into_iter().collect(),
            oldest,
            locks,
            ..set.into_report()
        }
    }
}

fn fullness(port: &Port) -> Fullness {
    let buffered = port.buffered() as f64;
    let of_bytes =
        if port.bytes.limit > 0 { port.bytes.used as f64 / port.bytes.limit as f64 } else { 0.0 };
    let of_records = if port.terms.max_waiting < usize::MAX {
        buffered / port.terms.max_waiting as f64
    } else {
        0.0
    };
    Fullness { fill: of_records.max(of_bytes), buffered, stop: port.stop }
}
