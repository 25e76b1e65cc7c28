//! One thread that logs full buffers and stalls, since nothing polls a pipeline that has hung.
//!
//! It starts when a record first has to wait, holds its sets weakly, and ends when they are gone.

use std::sync::{Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::Shared;
use crate::metrics::{Report, Verdict};

const PATROL_EVERY: Duration = Duration::from_millis(250);
/// Looking for a stall scans the set, so it is done this many times in each stall limit.
const SCANS_PER_STALL_LIMIT: u32 = 4;
/// Each kind of warning is logged at most this often for a set.
const QUIET_FOR: Duration = Duration::from_secs(60);

/// The sets that the thread has not picked up yet. `None` while there is no thread.
static NEWCOMERS: Mutex<Option<Vec<Weak<dyn Watched>>>> = Mutex::new(None);

pub(super) struct Glance {
    times_full: u64,
    is_full: bool,
    is_waiting: bool,
    stall_after: Duration,
}

pub(super) trait Watched: Send + Sync {
    fn glance(&self) -> Glance;

    /// A report with no keys in it, since they may be personal data.
    fn anonymous_report(&self) -> Report<()>;

    /// The name of the Lock that has been full most often.
    fn fullest_lock(&self) -> String;

    fn name(&self) -> &str;
}

impl<K: Send> Watched for Shared<K> {
    fn glance(&self) -> Glance {
        let mut table = self.visit_now();
        Glance {
            times_full: table.meters().iter().map(|meter| meter.totals.times_full).sum(),
            is_full: table.meters().iter().any(|meter| meter.stopped_ports > 0),
            is_waiting: table.waiting.now > 0,
            stall_after: Duration::from_nanos(table.state().history.stall_after),
        }
    }

    fn anonymous_report(&self) -> Report<()> {
        self.report(|_| ())
    }

    fn fullest_lock(&self) -> String {
        let table = self.visit();
        let fullest = table
            .meters()
            .iter()
            .max_by_key(|meter| (meter.stopped_ports > 0, meter.totals.times_full));
        fullest.map(|meter| meter.name.to_string()).unwrap_or_default()
    }

    fn name(&self) -> &str {
        &self.name
    }
}

pub(super) fn watch(set: Weak<dyn Watched>) {
    if cfg!(lockset_loom) {
        return;
    }
    let mut newcomers = NEWCOMERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(sets) = &mut *newcomers {
        sets.push(set);
    } else if std::thread::Builder::new().name("lockset-watchdog".into()).spawn(patrol).is_ok() {
        *newcomers = Some(vec![set]);
    }
}

fn patrol() {
    let mut wards: Vec<Ward> = Vec::new();
    loop {
        std::thread::sleep(PATROL_EVERY);
        let mut newcomers = NEWCOMERS.lock().unwrap_or_else(PoisonError::into_inner);
        wards.extend(newcomers.iter_mut().flat_map(std::mem::take).map(Ward::new));
        if wards.is_empty() {
            *newcomers = None;
            return;
        }
        drop(newcomers);
        // A subscriber, waker or destructor that panics must not end the watch.
        wards.retain_mut(|ward| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| ward.check())).unwrap_or(true)
        });
    }
}

struct Ward {
    set: Weak<dyn Watched>,
    times_full: u64,
    scanned_at: Option<Instant>,
    warned_full_at: Option<Instant>,
    warned_stall_at: Option<Instant>,
}

impl Ward {
    fn new(set: Weak<dyn Watched>) -> Self {
        Self { set, times_full: 0, scanned_at: None, warned_full_at: None, warned_stall_at: None }
    }

    /// Logs what is wrong with the set, and says whether it is still there.
    fn check(&mut self) -> bool {
        let Some(set) = self.set.upgrade() else { return false };
        let glance = set.glance();
        let has_passed =
            |since: Option<Instant>, time| since.is_none_or(|since| since.elapsed() >= time);

        let was_full =
            std::mem::replace(&mut self.times_full, glance.times_full) != glance.times_full;
        if (glance.is_full || was_full) && has_passed(self.warned_full_at, QUIET_FOR) {
            self.warned_full_at = Some(Instant::now());
            tracing::warn!(
                target: "lockset",
                set = set.name(),
                lock = set.fullest_lock(),
                "a Lock is full, and its input has to wait or be refused; `report()` on the set says why",
            );
        }

        if (glance.is_waiting || glance.is_full)
            && has_passed(self.warned_stall_at, QUIET_FOR)
            && has_passed(self.scanned_at, glance.stall_after / SCANS_PER_STALL_LIMIT)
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
