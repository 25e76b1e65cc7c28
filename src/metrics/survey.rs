//! Builds a report in short steps, so that the set's mutex is never held for long.

use std::ops::Bound::{self, Excluded, Unbounded};
use std::ops::Range;
use std::time::Duration;

use ahash::AHashMap;

use super::judge::{self, Evidence, Fullness, Unlocks};
use super::timings::LockTimes;
use super::trend::{Series, Trend};
use super::{History, Holder, LockStatus, Metrics, Place, Queue, Report, Verdict};
use crate::table::{ClientId, HoldView, KeyId, Nanos, State, Table};

const IDS_PER_STEP: usize = 2048;
const NAMES_PER_STEP: usize = 8;
const LISTED: usize = 5;

/// Cuts all possible ids into ranges that each take some tens of microseconds to scan.
pub(crate) fn slices() -> impl Iterator<Item = Range<usize>> {
    (0..).step_by(IDS_PER_STEP).map(|start| start..start + IDS_PER_STEP)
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
    deepest: Top<(KeyId, u32), Queue<D>, LISTED>,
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
    next_id: usize,
    /// The grants of each client that are still in its buffer.
    unstarted: AHashMap<ClientId, usize>,
    last_lock: Bound<ClientId>,
    findings: Vec<Findings<D>>,
    locks: Vec<Reading>,
    set: Option<Reading>,
    stall_after: Duration,
    unmatched_run: Unlocks,
}

impl<D: Clone> Survey<D> {
    pub fn new() -> Self {
        Self {
            next_id: 0,
            unstarted: AHashMap::new(),
            last_lock: Unbounded,
            findings: Vec::new(),
            locks: Vec::new(),
            set: None,
            stall_after: Duration::MAX,
            unmatched_run: Unlocks::default(),
        }
    }

    /// Does the next piece of the work, and says whether that was the last. `is_runnable` tells
    /// whether a client is a `process` and, if so, whether it is waiting only to be polled.
    pub fn step<K>(
        &mut self,
        name: &str,
        table: &Table<K>,
        history: &mut History,
        show: impl Fn(&K) -> D,
        is_runnable: impl Fn(ClientId) -> Option<bool>,
    ) -> bool {
        self.findings.resize_with(history.names.len(), || Findings {
            deepest: Top::new(),
            oldest: Top::new(),
            blocker: Top::new(),
            fullness: Fullness::default(),
        });
        if self.next_id < table.end() {
            let touched = self.scan(table, self.next_id..self.next_id + IDS_PER_STEP);
            self.next_id += IDS_PER_STEP;
            self.describe(&touched, table, history, show, is_runnable);
            return false;
        }
        let mut open_locks = history.open_locks.range((self.last_lock, Unbounded)).peekable();
        if open_locks.peek().is_some() {
            for (&client, status) in open_locks.take(IDS_PER_STEP) {
                let findings = &mut self.findings[status.meter.index()];
                let unstarted = self.unstarted.remove(&client).unwrap_or(0);
                let buffered = table.held_and_waiting(client).1 + unstarted;
                findings.fullness = findings.fullness.or_fuller(fullness(status, buffered));
                self.last_lock = Excluded(client);
            }
            return false;
        }
        for index in (self.locks.len()..history.names.len()).take(NAMES_PER_STEP) {
            history.observe_name(table, index);
            let ((name, counters), record) = (&table.meters()[index], &history.names[index]);
            let buffered_bytes = record.statuses.buffered_bytes as u64;
            let metrics = Metrics { buffered_bytes, ..Metrics::new(counters) };
            let times = history.timings.of_lock(index);
            self.locks.push(Reading::new(name, metrics, &record.series, history.window, times));
        }
        if self.locks.len() == history.names.len() {
            let (metrics, times) = (history.metrics(table), LockTimes::default());
            self.set =
                Some(Reading::new(name, metrics, &history.set.series, history.window, times));
            self.stall_after = Duration::from_nanos(history.stall_after);
            self.unmatched_run = history.unmatched_run;
        }
        self.set.is_some()
    }

    /// Returns the names that it found anything of.
    fn scan<K>(&mut self, table: &Table<K>, ids: Range<usize>) -> Vec<usize> {
        let mut names = Vec::new();
        for (meter, key, depth) in table.waiters_in(ids.clone()) {
            self.findings[meter.index()].deepest.offer(depth.into(), key.into(), (key, depth));
            names.push(meter.index());
        }
        for hold in table.holds_in(ids) {
            let (findings, serial) = (&mut self.findings[hold.meter.index()], hold.id.serial());
            findings.oldest.offer(!serial, serial, hold);
            if let Some(since) = hold.blocking_since {
                findings.blocker.offer(!since, serial, hold);
            }
            if hold.is_lead
                && matches!(hold.state, State::Granted | State::Deferred | State::Delayed)
            {
                *self.unstarted.entry(hold.client).or_default() += 1;
            }
            names.push(hold.meter.index());
        }
        names.dedup();
        names
    }

    fn describe<K>(
        &mut self,
        names: &[usize],
        table: &Table<K>,
        history: &History,
        show: impl Fn(&K) -> D,
        is_runnable: impl Fn(ClientId) -> Option<bool>,
    ) {
        let age = |serial| history.age(serial, table.now());
        let is_old = |serial| age(serial) >= history.stall_after / 2;
        let holder = |hold: &HoldView| {
            let holder = history.holder(table, hold, &show);
            let is_unpolled = match (is_runnable(hold.client), holder.place) {
                (
                    Some(is_runnable),
                    Place::Granted | Place::Paced | Place::Running | Place::BackingOff,
                ) => is_runnable && is_old(table.last_seen(hold.client)),
                (_, place) => place == Place::Granted && is_old(hold.id.serial()),
            };
            Holder { place: if is_unpolled { Place::Unpolled } else { holder.place }, ..holder }
        };
        for &name in names {
            let findings = &mut self.findings[name];
            findings.deepest.describe(|&(key, depth)| Queue {
                key: show(table.key(key)),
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

fn fullness(status: &LockStatus, buffered: usize) -> Fullness {
    let share = |used: usize, limit| match limit {
        0 | usize::MAX => 0.0,
        limit => used as f64 / limit as f64,
    };
    let fill =
        share(buffered, status.max_waiting).max(share(status.bytes.used, status.bytes.limit));
    Fullness { fill, buffered: buffered as f64, stop: status.stop }
}
