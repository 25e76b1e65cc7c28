//! Reports as series of the `metrics` facade, named as Prometheus recommends.
//!
//! A recorder outlives a set, and another set may take the same name. So counters are sent as
//! increments, and a set that is dropped puts its gauges back to rest.

use std::time::Duration;

use ahash::AHashMap;
use metrics::{Gauge, Key, Label, Level, Metadata, with_recorder};

use super::timings::LockTimes;
use super::{Report, Verdict};

const METADATA: Metadata<'static> = Metadata::new("lockset", Level::INFO, None);
/// A recorder keeps each time that it is given until it is scraped.
const MOST_TIMES: u64 = 1_000;

/// A name, its help text, and how to read it from a report.
type Series<T> = (&'static str, &'static str, fn(&Report<()>) -> T);

#[rustfmt::skip]
const SET_COUNTERS: [Series<u64>; 2] = [
    ("lockset_late_unlocks_total", "Unlocks and renewals that came after their hold was lost.", |it| it.metrics.late),
    ("lockset_unmatched_unlocks_total", "Unlocks that matched no hold.", |it| it.metrics.unmatched),
];

#[rustfmt::skip]
const LOCK_COUNTERS: [Series<u64>; 11] = [
    ("lockset_received_total", "Records that asked for keys.", |it| it.metrics.received),
    ("lockset_granted_total", "Records that were granted their keys.", |it| it.metrics.granted),
    ("lockset_released_total", "Holds that ended, for any reason.", |it| it.metrics.released),
    ("lockset_refused_total", "Records that were handed back without a grant.", |it| it.metrics.refused),
    ("lockset_cancelled_total", "Records that were dropped with their operator.", |it| it.metrics.cancelled),
    ("lockset_failed_total", "Attempts that returned an error or panicked.", |it| it.metrics.failed),
    ("lockset_retried_total", "Back-offs that began.", |it| it.metrics.retried),
    ("lockset_held_back_total", "Records that came back unrun because their key was held back.", |it| it.metrics.held_back),
    ("lockset_expired_total", "Leases that ran out.", |it| it.metrics.expired),
    ("lockset_forced_total", "Holds that were released by force.", |it| it.metrics.forced),
    // The facade's counters are whole numbers.
    ("lockset_input_stopped_seconds_total", "Time for which the input could not be read.", |it| it.input_stopped.as_secs()),
];

/// A gauge without a value is at rest.
#[rustfmt::skip]
const LOCK_GAUGES: [(Series<Option<f64>>, f64); 14] = [
    (("lockset_held", "Records that hold their keys.", |it| Some(it.metrics.held as f64)), 0.0),
    (("lockset_waiting", "Records that wait for a key.", |it| Some(it.metrics.waiting as f64)), 0.0),
    (("lockset_peak_held", "The most records that have held keys at once.", |it| Some(it.metrics.peak_held as f64)), 0.0),
    (("lockset_peak_waiting", "The most records that have waited at once.", |it| Some(it.metrics.peak_waiting as f64)), 0.0),
    (("lockset_buffered_bytes", "The size of the waiting records, where it is known.", |it| Some(it.metrics.buffered_bytes as f64)), 0.0),
    (("lockset_spilled", "The waiting records that are in a backlog on disk.", |it| Some(it.metrics.spilled as f64)), 0.0),
    (("lockset_spilled_bytes", "The space that backlogs take on disk.", |it| Some(it.metrics.spilled_bytes as f64)), 0.0),
    (("lockset_buffer_fill_ratio", "The share of its limit that the fullest buffer has reached.", |it| Some(it.fill)), 0.0),
    (("lockset_deepest_queue", "The records that wait for the most wanted key.", |it| Some(it.deepest.first()?.waiting as f64)), 0.0),
    (("lockset_oldest_hold_seconds", "The age of the oldest hold.", |it| Some(it.oldest.first()?.age.as_secs_f64())), 0.0),
    (("lockset_time_until_full_seconds", "When the buffer will be full, if it is growing.", |it| Some(it.time_until_full?.as_secs_f64())), f64::INFINITY),
    (("lockset_lag", "Records in the source, in the buffer or backing off.", |it| Some(it.lag?.records as f64)), f64::NAN),
    (("lockset_lag_growing", "1 if the lag is growing by more than chance would explain.", |it| Some(it.lag?.is_growing.into())), 0.0),
    (("lockset_time_to_catch_up_seconds", "When the lag will be gone, if it is shrinking.", |it| Some(it.lag?.time_to_catch_up?.as_secs_f64())), f64::NAN),
];

/// What a set has sent to the recorder.
#[derive(Default)]
pub(crate) struct Exporter {
    totals: AHashMap<Key, u64>,
    /// Each with its value at rest.
    gauges: AHashMap<Key, (Gauge, f64)>,
}

impl Exporter {
    /// Sends a set's report, and the times of each Lock name since the last export. No label holds a key.
    pub fn export(&mut self, report: &Report<()>, times: Vec<(String, LockTimes)>) {
        let labels = |more: &[(&'static str, &str)]| -> Vec<Label> {
            let all = [("set", &*report.name)].into_iter().chain(more.iter().copied());
            all.map(|(name, value)| Label::new(name, value.to_owned())).collect()
        };
        let keys = Some(report.metrics.keys as f64);
        self.set(("lockset_keys", "Keys that are held or waited for."), labels(&[]), keys, 0.0);
        for (name, help, read) in SET_COUNTERS {
            self.count((name, help), labels(&[]), read(report));
        }
        for kind in Verdict::<()>::KINDS {
            let series = ("lockset_verdict", "1 for the present verdict, and 0 for the others.");
            let is_present = (report.verdict.kind() == kind).then_some(1.0);
            self.set(series, labels(&[("verdict", kind)]), is_present, 0.0);
        }
        for &kind in &Verdict::<()>::KINDS[1..] {
            let findings =
                || report.findings.iter().filter(|it| it.verdict.kind() == kind && !it.is_routine);
            let series = ("lockset_findings", "Findings of each kind, but for routine ones.");
            self.set(series, labels(&[("finding", kind)]), Some(findings().count() as f64), 0.0);
            let series = (
                "lockset_affected_ratio",
                "The largest share of a Lock's work that such a finding holds up.",
            );
            let share = findings().map(|finding| finding.affected).reduce(f64::max);
            self.set(series, labels(&[("finding", kind)]), share, 0.0);
        }
        for lock in &report.locks {
            for (name, help, read) in LOCK_COUNTERS {
                self.count((name, help), labels(&[("lock", &lock.name)]), read(lock));
            }
            for ((name, help, read), at_rest) in LOCK_GAUGES {
                self.set((name, help), labels(&[("lock", &lock.name)]), read(lock), at_rest);
            }
        }
        for (lock, LockTimes { wait, hold }) in times {
            let series = ("lockset_wait_seconds", "Time from arrival to grant, sampled.");
            record(series, labels(&[("lock", &lock)]), wait.samples(MOST_TIMES));
            let series = ("lockset_hold_seconds", "Time from grant to release, sampled.");
            record(series, labels(&[("lock", &lock)]), hold.samples(MOST_TIMES));
        }
    }

    /// A total can fall, as `granted` does when an operator is dropped. Its counter then waits for it.
    fn count(
        &mut self,
        (name, help): (&'static str, &'static str),
        labels: Vec<Label>,
        total: u64,
    ) {
        let key = Key::from_parts(name, labels);
        let counter = with_recorder(|recorder| {
            recorder.describe_counter(name.into(), None, help.into());
            recorder.register_counter(&key, &METADATA)
        });
        let sent = self.totals.entry(key).or_default();
        counter.increment(total.saturating_sub(*sent));
        *sent = total.max(*sent);
    }

    fn set(
        &mut self,
        (name, help): (&'static str, &'static str),
        labels: Vec<Label>,
        level: Option<f64>,
        at_rest: f64,
    ) {
        let key = Key::from_parts(name, labels);
        let gauge = with_recorder(|recorder| {
            recorder.describe_gauge(name.into(), None, help.into());
            recorder.register_gauge(&key, &METADATA)
        });
        gauge.set(level.unwrap_or(at_rest));
        self.gauges.insert(key, (gauge, at_rest));
    }
}

fn record((name, help): (&'static str, &'static str), labels: Vec<Label>, times: Vec<Duration>) {
    let histogram = with_recorder(|recorder| {
        recorder.describe_histogram(name.into(), None, help.into());
        recorder.register_histogram(&Key::from_parts(name, labels), &METADATA)
    });
    // The times are sorted, and a new summary keeps only the last few, so they are sent well mixed.
    let mut times: Vec<_> = times.into_iter().enumerate().collect();
    times.sort_by_key(|(index, _)| (*index as u32).wrapping_mul(0x9E37_79B9));
    times.into_iter().for_each(|(_, time)| histogram.record(time));
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.gauges.values().for_each(|(gauge, at_rest)| gauge.set(*at_rest));
    }
}
