//! Reports as series of the `metrics` facade, named as Prometheus recommends.

use metrics::{Label, counter, gauge};

use super::{Report, Verdict};

impl<K> Report<K> {
    /// Sets every series of a set's report. No label holds a key.
    pub(crate) fn export(&self) {
        let set = [Label::new("set", self.name.clone())];
        gauge!("lockset_keys", set.iter()).set(self.metrics.keys as f64);
        counter!("lockset_late_unlocks_total", set.iter()).absolute(self.metrics.late);
        counter!("lockset_unmatched_unlocks_total", set.iter()).absolute(self.metrics.unmatched);
        for kind in Verdict::<K>::KINDS {
            let labels = vec![set[0].clone(), Label::new("verdict", kind)];
            gauge!("lockset_verdict", labels).set(u8::from(self.verdict.kind() == kind));
        }
        for lock in &self.locks {
            lock.export_lock(&[set[0].clone(), Label::new("lock", lock.name.clone())]);
        }
    }

    fn export_lock(&self, labels: &[Label]) {
        let metrics = &self.metrics;
        for (name, total) in [
            ("lockset_received_total", metrics.received),
            ("lockset_granted_total", metrics.granted),
            ("lockset_released_total", metrics.released),
            ("lockset_refused_total", metrics.refused),
            ("lockset_cancelled_total", metrics.cancelled),
            ("lockset_expired_total", metrics.expired),
            ("lockset_forced_total", metrics.forced),
            // The facade's counters are whole numbers.
            ("lockset_input_stopped_seconds_total", self.input_stopped.as_secs()),
        ] {
            counter!(name, labels.iter()).absolute(total);
        }
        for (name, level) in [
            ("lockset_held", metrics.held as f64),
            ("lockset_waiting", metrics.waiting as f64),
            ("lockset_peak_held", metrics.peak_held as f64),
            ("lockset_peak_waiting", metrics.peak_waiting as f64),
            ("lockset_buffered_bytes", metrics.buffered_bytes as f64),
            ("lockset_buffer_fill_ratio", self.fill),
            (
                "lockset_deepest_queue",
                self.deepest.first().map_or(0.0, |queue| queue.waiting as f64),
            ),
            (
                "lockset_oldest_hold_seconds",
                self.oldest.first().map_or(0.0, |hold| hold.age.as_secs_f64()),
            ),
            (
                "lockset_time_until_full_seconds",
                self.time_until_full.map_or(f64::INFINITY, |left| left.as_secs_f64()),
            ),
        ] {
            gauge!(name, labels.iter()).set(level);
        }
        for (name, times) in
            [("lockset_wait_seconds", self.wait_time), ("lockset_hold_seconds", self.hold_time)]
        {
            for (percentile, time) in [("50", times.p50), ("90", times.p90), ("99", times.p99)] {
                let labels = [labels, &[Label::new("percentile", percentile)]].concat();
                gauge!(name, labels).set(time);
            }
        }
    }
}
