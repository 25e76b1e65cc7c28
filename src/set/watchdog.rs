//! One thread that logs full buffers and stalls, since nothing polls a pipeline that has hung.
//!
//! It starts when a record first has to wait, holds its sets weakly, and ends when they are gone.

use std::sync::{Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::{Background, Shared};
use crate::metrics::{Report, Verdict};

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// Looking for a stall scans the set, so it is done this many times in each stall limit.
const SCANS_PER_STALL_LIMIT: u32 = 4;
/// Each kind of warning is logged at most this often for a set.
const QUIET_FOR: Duration = Duration::from_secs(60);

/// The sets that the thread has not picked up yet. `None` while there is no thread.
static NEW_SETS: Mutex<Option<Vec<Weak<dyn Background>>>> = Mutex::new(None);

pub(super) struct Summary {
    times_full: u64,
    is_full: bool,
    is_waiting: bool,
    stall_after: Duration,
}

/// What the watchdog needs of a set.
pub(super) trait Inspect {
    fn summary(&self) -> Summary;

    /// A report with no keys in it, since they may be personal data.
    fn anonymous_report(&self) -> Report<()>;

    fn fullest_lock(&self) -> String;

    fn name(&self) -> &str;
}

impl<K> Inspect for Shared<K> {
    fn summary(&self) -> Summary {
        let mut table = self.table_in_background();
        let (counters, history) = (*table.counters(), &table.state().history);
        Summary {
            times_full: history.statuses().stops + counters.overflows,
            is_full: history.statuses().stopped > 0,
            is_waiting: counters.waiting.now > 0,
            stall_after: Duration::from_nanos(history.stall_after),
        }
    }

    fn anonymous_report(&self) -> Report<()> {
        self.table_in_background().report(&self.name, |_| ())
    }

    fn fullest_lock(&self) -> String {
        let mut table = self.table_in_background();
        let state = table.state();
        state.history.fullest_lock(&state.table)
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
    times_full: u64,
    scanned_at: Option<Instant>,
    warned_full_at: Option<Instant>,
    warned_stall_at: Option<Instant>,
}

impl WatchedSet {
    fn new(set: Weak<dyn Background>) -> Self {
        Self { set, times_full: 0, scanned_at: None, warned_full_at: None, warned_stall_at: None }
    }

    /// Logs what is wrong with the set, and says whether it is still there.
    fn check(&mut self) -> bool {
        let Some(set) = self.set.upgrade() else { return false };
        let summary = set.summary();
        let has_passed =
            |since: Option<Instant>, time| since.is_none_or(|since| since.elapsed() >= time);

        let was_full =
            std::mem::replace(&mut self.times_full, summary.times_full) != summary.times_full;
        if (summary.is_full || was_full) && has_passed(self.warned_full_at, QUIET_FOR) {
            self.warned_full_at = Some(Instant::now());
            tracing::warn!(
                target: "lockset",
                set = set.name(),
                lock = set.fullest_lock(),
                "a Lock is full, and its input has to wait or be refused; `report()` on the set says why",
            );
        }

        if (summary.is_waiting || summary.is_full)
            && has_passed(self.warned_stall_at, QUIET_FOR)
            && has_passed(self.scanned_at, summary.stall_after / SCANS_PER_STALL_LIMIT)
        {
            self.scanned_at = Some(Instant::now());
            let report = set.anonymous_report();
            for verdict in report.locks.iter().map(|lock| &lock.verdict) {
                let Verdict::Stalled { holder, stalled_for } = verdict else { continue };
                self.warned_stall_at = Some(Instant::now());
                tracing::warn!(
                    target: "lockset",
                    set = set.name(),
                    lock = holder.lock,
                    waiting = holder.waiting,
                    unmatched_unlocks = report.metrics.unmatched,
                    "a key has had no release for {stalled_for:.1?}: its record is {}; {}",
                    holder.place,
                    verdict.advice().unwrap_or_default(),
                );
            }
        }
        true
    }
}
