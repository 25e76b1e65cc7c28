//! Builds a report in short steps, so that the set's mutex is never held for long.

use std::ops::Bound::{self, Excluded, Unbounded};
use std::ops::Range;
use std::time::Duration;

use super::history::Timeline;
use super::judge::{self, Evidence, LockEvidence, SetEvidence, Unlocks};
use super::scan::{Found, LISTED, Scan};
use super::source::SourceReading;
use super::timings::LockTimes;
use super::trend::{Point, Trend};
use super::{Finding, History, Lag, Metrics, OperatorView, Report, Verdict, Wait};
use crate::table::{ClientId, MeterId, Nanos, Table};

const IDS_PER_STEP: usize = 2048;
const LOCKS_PER_STEP: usize = 256;
const NAMES_PER_STEP: usize = 8;

/// Cuts all possible ids into ranges that each take some tens of microseconds to scan.
pub(crate) fn slices() -> impl Iterator<Item = Range<usize>> {
    (0..).step_by(IDS_PER_STEP).map(|start| start..start + IDS_PER_STEP)
}

/// The counters of a set or name, copied out to be worked on after the mutex is released.
struct Copied {
    name: String,
    metrics: Metrics,
    trend: Trend,
    last_progress: Point,
    last_success: Point,
    stopped_for: Nanos,
    times: LockTimes,
}

impl Copied {
    fn new(
        name: &str,
        metrics: Metrics,
        timeline: &Timeline,
        window: Nanos,
        times: LockTimes,
    ) -> Self {
        let Timeline { last_progress, last_success, stopped_for, .. } = *timeline;
        let (name, trend) = (name.to_owned(), timeline.series.trend(window));
        Self { name, metrics, trend, last_progress, last_success, stopped_for, times }
    }

    fn into_report<D: Clone>(self, mut findings: Vec<Finding<D>>) -> Report<D> {
        Finding::sort(&mut findings);
        let recent = self.trend.change(1, 0);
        Report {
            name: self.name,
            verdict: findings.first().map_or(Verdict::Stable, |first| first.verdict.clone()),
            findings,
            lag: None,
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
    scan: Scan<D>,
    next_id: usize,
    last_lock: Bound<ClientId>,
    /// The open Locks of each name.
    locks: Vec<Vec<LockEvidence>>,
    names: Vec<Copied>,
    set: Option<Copied>,
    window: Nanos,
    stall_after: Nanos,
    unmatched_run: Unlocks,
}

impl<D: Clone> Survey<D> {
    pub fn new() -> Self {
        Self {
            scan: Scan::new(),
            next_id: 0,
            last_lock: Unbounded,
            locks: Vec::new(),
            names: Vec::new(),
            set: None,
            window: 0,
            stall_after: 0,
            unmatched_run: Unlocks::default(),
        }
    }

    /// Does the next piece of the work, and says whether that was the last.
    pub fn step<K>(
        &mut self,
        name: &str,
        table: &Table<K>,
        history: &mut History,
        show: impl Fn(&K) -> D,
        operator: impl Fn(ClientId) -> OperatorView,
    ) -> bool {
        self.scan.cover_names(history.names.len());
        self.locks.resize_with(history.names.len(), Vec::new);
        if self.next_id < table.end() {
            let touched = self.scan.scan(table, history, self.next_id..self.next_id + IDS_PER_STEP);
            self.next_id += IDS_PER_STEP;
            self.scan.describe(&touched, table, history, show, operator);
            return false;
        }
        // Locks that keep opening must not keep the names from their turn.
        if self.names.is_empty() && self.copy_locks(table, history, operator) {
            return false;
        }
        for index in (self.names.len()..history.names.len()).take(NAMES_PER_STEP) {
            history.observe_name(table, index);
            let ((name, counters), timeline) = (&table.meters()[index], &history.names[index]);
            let (metrics, times) = (timeline.metrics(counters), history.timings.of_lock(index));
            self.names.push(Copied::new(name, metrics, timeline, history.window, times));
        }
        if self.names.len() == history.names.len() {
            let (metrics, times) = (history.metrics(table), LockTimes::default());
            self.set = Some(Copied::new(name, metrics, &history.set, history.window, times));
            (self.window, self.stall_after) = (history.window, history.stall_after);
            self.unmatched_run = history.unmatched_run;
        }
        self.set.is_some()
    }

    /// Copies the state of the next few open Locks, and says whether there are more.
    fn copy_locks<K>(
        &mut self,
        table: &Table<K>,
        history: &mut History,
        operator: impl Fn(ClientId) -> OperatorView,
    ) -> bool {
        let mut locks = history.open_locks.range_mut((self.last_lock, Unbounded));
        for (&client, lock) in locks.by_ref().take(LOCKS_PER_STEP) {
            lock.observe(table, history.window);
            let since_last_round = history.calendar.age(table.last_seen(client), table.now());
            let unpolled_for = match lock.waits.now {
                Wait::Nothing => 0,
                Wait::Input => lock.profile.activity.input_ignored_for(),
                Wait::Poll => since_last_round,
                _ if operator(client).is_runnable == Some(true) => since_last_round,
                _ => 0,
            };
            let unstarted = self.scan.unstarted.remove(&client).unwrap_or(0);
            self.locks[lock.profile.meter.index()].push(LockEvidence {
                profile: lock.profile.clone(),
                status: lock.status,
                waits: lock.waits,
                buffered: (table.held_and_waiting(client).1 + unstarted) as u64,
                spilled: table.in_runs(client),
                backing_off: self.scan.backing_off.remove(&client).unwrap_or(0) as u64,
                held_back_keys: operator(client).held_back_keys as u64,
                unpolled_for,
                source: SourceReading::default(),
            });
            self.last_lock = Excluded(client);
        }
        locks.next().is_some()
    }

    /// The report, once `step` has said that it is done. This calls the user's code for each lag.
    pub fn finish(self) -> Report<D> {
        let Self { scan, locks, names, set, window, stall_after, unmatched_run, .. } = self;
        let mut set = set.expect("the survey is complete");
        let of_set = SetEvidence {
            window,
            stall_after,
            trend: set.trend,
            blocked_waiters: scan.names.iter().map(|found| found.holds.blocked.waiters).sum(),
            blocked_keys: scan.blocked_keys,
        };
        let (mut reports, mut findings, mut deepest) = (Vec::new(), Vec::new(), Vec::new());
        let names = names.into_iter().zip(scan.names).zip(locks).enumerate();
        for (index, ((name, found), locks)) in names {
            let is_guards = index == MeterId::GUARDS.index();
            if is_guards && name.metrics.received == 0 {
                continue;
            }
            set.times.wait.add(&name.times.wait);
            set.times.hold.add(&name.times.hold);
            let evidence = gather(&name, found, locks, is_guards, &of_set);
            let own = evidence.findings(&name.name);
            findings.extend(evidence.findings_for_the_set(&name.name, &own));
            deepest.extend(evidence.deepest.iter().cloned());
            reports.push(report_on(name, evidence, own));
        }
        findings.extend(judge::unmatched(&set.trend, unmatched_run, &findings));

        deepest.sort_by_key(|(key, queue)| (std::cmp::Reverse(queue.waiting), *key));
        let mut seen = ahash::AHashSet::new();
        let deepest = deepest.into_iter().filter(|(key, _)| seen.insert(*key)).take(LISTED);
        let mut oldest: Vec<_> = reports.iter().flat_map(|lock| &lock.oldest).cloned().collect();
        oldest.sort_by_key(|holder| holder.token);
        oldest.truncate(LISTED);
        Report {
            lag: reports.iter().filter_map(|lock| lock.lag).reduce(Lag::plus),
            time_until_full: reports.iter().filter_map(|lock| lock.time_until_full).min(),
            fill: reports.iter().map(|lock| lock.fill).fold(0.0, f64::max),
            deepest: deepest.map(|(_, queue)| queue).collect(),
            oldest,
            locks: reports,
            ..set.into_report(findings)
        }
    }
}

fn gather<'a, D>(
    name: &Copied,
    found: Found<D>,
    mut locks: Vec<LockEvidence>,
    is_guards: bool,
    set: &'a SetEvidence,
) -> Evidence<'a, D> {
    for lock in &mut locks {
        if let Some(source) = lock.profile.source.upgrade() {
            lock.source =
                source.read(Point { waiting: lock.backlog(), ..name.trend.now() }, set.window);
        }
    }
    Evidence {
        set,
        is_guards,
        trend: name.trend,
        last_progress: name.last_progress,
        last_success: name.last_success,
        locks,
        holds: found.holds,
        deepest: found.deepest.into_list(),
        oldest: found.oldest.into_list().into_iter().map(|(_, holder)| holder).collect(),
        blocker: found.blocker.into_list().pop().map(|(_, blocker)| blocker),
        slowest: found.slowest.into_list().pop().map(|(_, slowest)| slowest),
    }
}

fn report_on<D: Clone>(
    name: Copied,
    evidence: Evidence<'_, D>,
    findings: Vec<Finding<D>>,
) -> Report<D> {
    Report {
        lag: evidence.locks.iter().filter_map(LockEvidence::lag).reduce(Lag::plus),
        time_until_full: evidence.time_until_full(),
        fill: evidence.fullest().map_or(0.0, LockEvidence::fill),
        deepest: evidence.deepest.into_iter().map(|(_, queue)| queue).collect(),
        oldest: evidence.oldest,
        ..name.into_report(findings)
    }
}
