//! Whether too many attempts are failing.

use super::{Evidence, MIN_EVIDENCE};
use crate::metrics::trend::{Change, WINDOWS};
use crate::metrics::{Finding, Verdict};

/// Retries are there to absorb a few failures.
const USUAL_SHARE: f64 = 0.1;
/// A slow Lock is judged over as many windows as it takes to see this many attempts.
const ENOUGH_ATTEMPTS: f64 = 20.0;
const MIN_FAILURES: f64 = 3.0;

impl<K: Clone> Evidence<'_, K> {
    pub(super) fn failing(&self) -> Option<Finding<K>> {
        let since_progress = Change::between(self.last_progress, self.trend.now());
        let change = if self.is_stuck() && since_progress.failed() > 0.0 {
            since_progress
        } else {
            self.many_failures()?
        };
        let backing_off = self.holds.backing_off;
        let verdict = Verdict::Failing {
            share: change.failed() / attempts(change),
            errors: change.errors as u64,
            leases_ended: change.expired as u64,
            backing_off,
        };
        let of_records = |count: f64| count / (count + change.succeeded).max(1.0);
        let share = match change.succeeded > 0.0 {
            true => of_records(first_failures(change).max(backing_off as f64)),
            false => 1.0,
        };
        Some(Finding { records: backing_off, ..Finding::new(verdict, share) })
    }

    /// The recent stretch, if too many attempts failed in it. One record that fails again and again
    /// while others succeed is a stall of its key.
    fn many_failures(&self) -> Option<Change> {
        let mut stretches = (1..WINDOWS).map(|windows| self.trend.change(windows, 0));
        let change = (stretches.find(|change| attempts(*change) >= ENOUGH_ATTEMPTS))
            .unwrap_or(self.trend.change(WINDOWS, 0));
        let is_too_many = |failures: f64| {
            let usual = USUAL_SHARE * (failures + change.succeeded);
            failures >= MIN_FAILURES && failures > usual + 3.0 * usual.sqrt()
        };
        let is_over = self.holds.backing_off == 0 && self.trend.change(2, 0).failed() == 0.0;
        let is_spread =
            is_too_many(first_failures(change)) || self.holds.backing_off as f64 >= MIN_EVIDENCE;
        (is_too_many(change.failed()) && is_spread && !is_over).then_some(change)
    }
}

fn attempts(change: Change) -> f64 {
    change.failed() + change.succeeded
}

fn first_failures(change: Change) -> f64 {
    (change.failed() - change.repeated).max(0.0)
}
