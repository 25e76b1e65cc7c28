//! One thread that logs what reports find, since nothing polls a pipeline that has hung.
//!
//! It starts when a Lock first opens or a guard first waits, holds its sets weakly, and ends when they
//! are gone. Its visits also give a set the readings of the clock, and of each lag, that it would
//! lack while nothing moves.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::{Background, Shared};
use crate::metrics::Report;

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// A report scans the set, so one is made only this many times in each window and stall limit.
const REPORTS_PER_WINDOW: u32 = 4;
/// Each kind of warning is logged at most this often for a set.
const QUIET_FOR: Duration = Duration::from_secs(60);

/// The sets that the thread has not picked up yet. `None` while there is no thread.
static NEW_SETS: Mutex<Option<Vec<Weak<dyn Background>>>> = Mutex::new(None);

pub(super) struct Summary {
    overflows: u64,
    is_in_use: bool,
    report_every: Duration,
}

/// Stands for a key, since that may be personal data.
#[derive(Clone)]
pub(super) struct Anonymous;

impl fmt::Debug for Anonymous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }
}

/// What the watchdog needs of a set.
pub(super) trait Inspect {
    fn summary(&self) -> Summary;

    fn anonymous_report(&self) -> Report<Anonymous>;

    /// The name of the Lock that has refused the most records for want of room.
    fn fullest_lock(&self) -> String;

    fn name(&self) -> &str;
}

impl<K> Inspect for Shared<K> {
    fn summary(&self) -> Summary {
        let mut table = self.table_in_background();
        let (counters, history) = (*table.counters(), &table.state().history);
        let shortest = Duration::from_nanos(history.window.min(history.stall_after));
        Summary {
            overflows: counters.overflows,
            is_in_use: history.open_locks() > 0 || counters.held.now > 0,
            report_every: shortest / REPORTS_PER_WINDOW,
        }
    }

    fn anonymous_report(&self) -> Report<Anonymous> {
        self.table_in_background().report(&self.name, |_| Anonymous)
    }

    fn fullest_lock(&self) -> String {
        let table = self.table_in_background();
        let fullest = table.meters().iter().max_by_key(|(_, counters)| counters.overflows);
        fullest.map(|(name, _)| name.to_string()).unwrap_or_default()
    }

    fn name(&self) -> &str {
        &self.name
    }
}

pub(super) fn watch(set: Weak<dyn Background>) {
    if cfg!(lockset_loom) {
        return;
    }
    let mut new_sets = NEW_SETS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(sets) = &mut *new_sets {
        sets.push(set);
    } else if std::thread::Builder::new().name("lockset-watchdog".into()).spawn(run).is_ok() {
        *new_sets = Some(vec![set]);
    }
}

fn run() {
    let mut sets: Vec<WatchedSet> = Vec::new();
    loop {
        std::thread::sleep(CHECK_EVERY);
        let mut new_sets = NEW_SETS.lock().unwrap_or_else(PoisonError::into_inner);
        sets.extend(new_sets.iter_mut().flat_map(std::mem::take).map(WatchedSet::new));
        if sets.is_empty() {
            *new_sets = None;
            return;
        }
        drop(new_sets);
        // A subscriber, waker or destructor that panics must not end the watch.
        sets.retain_mut(|set| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| set.check())).unwrap_or(true)
        });
    }
}

struct WatchedSet {
    set: Weak<dyn Background>,
    overflows: u64,
    reported_at: Option<Instant>,
    warned_at: BTreeMap<&'static str, Instant>,
}

impl WatchedSet {
    fn new(set: Weak<dyn Background>) -> Self {
        Self { set, overflows: 0, reported_at: None, warned_at: BTreeMap::new() }
    }

    /// Logs what is wrong with the set, and says whether it is still there.
    fn check(&mut self) -> bool {
        let Some(set) = self.set.upgrade() else { return false };
        let Summary { overflows, is_in_use, report_every } = set.summary();
        if std::mem::replace(&mut self.overflows, overflows) != overflows && self.may_warn("full") {
            tracing::warn!(
                target: "lockset",
                set = set.name(),
                lock = set.fullest_lock(),
                "a Lock is full, and has refused records; `report()` on the set says why",
            );
        }
        if !is_in_use || self.reported_at.is_some_and(|at| at.elapsed() < report_every) {
            return true;
        }
        self.reported_at = Some(Instant::now());
        let report = set.anonymous_report();
        for finding in report.findings.iter().filter(|finding| !finding.is_routine) {
            if self.may_warn(finding.verdict.kind()) {
                tracing::warn!(
                    target: "lockset",
                    set = set.name(),
                    lock = finding.lock,
                    finding = finding.verdict.kind(),
                    waiting = report.metrics.waiting,
                    unmatched_unlocks = report.metrics.unmatched,
                    "{finding}; {}",
                    finding.verdict.advice().unwrap_or_default(),
                );
            }
        }
        true
    }

    fn may_warn(&mut self, kind: &'static str) -> bool {
        self.warned_at.retain(|_, at| at.elapsed() < QUIET_FOR);
        let is_due = !self.warned_at.contains_key(kind);
        self.warned_at.entry(kind).or_insert_with(Instant::now);
        is_due
    }
}
