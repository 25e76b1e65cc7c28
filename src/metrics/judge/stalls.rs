//! Whether holds that do not end are keeping other records from finishing.

use std::time::Duration;

use super::{Evidence, MIN_EVIDENCE};
use crate::metrics::trend::{Change, WINDOWS};
use crate::metrics::{Finding, Holder, Place, Verdict, nanos};

/// How many stall limits a lone hold may last while nobody waits for it and others finish.
const LIMITS_FOR_ONE_HOLD: u64 = 6;

impl<K: Clone> Evidence<'_, K> {
    pub(super) fn stalled(&self) -> Option<Finding<K>> {
        self.stalled_on_keys().or_else(|| self.stalled_without_keys())
    }

    /// A scan finds only the holds that have a key.
    fn stalled_without_keys(&self) -> Option<Finding<K>> {
        let now = self.trend.now();
        let records = now.held.saturating_sub(self.holds.started.all + self.holds.unstarted.all);
        let stalled_for = Duration::from_nanos(now.at - self.last_progress.at);
        let finding = Finding::new(Verdict::StalledWithoutKeys { stalled_for }, 1.0);
        (self.is_stuck() && records > 0).then_some(Finding { records, ..finding })
    }

    fn stalled_on_keys(&self) -> Option<Finding<K>> {
        let holds = &self.holds;
        // A grant that waits long for its turn, while others finish, is no stall.
        let is_to_blame = |(holder, _): &(Holder<K>, _)| holder.place != Place::Granted;
        let blocker = self.blocker.clone().filter(is_to_blame);
        let is_unpolled =
            blocker.as_ref().is_some_and(|(holder, _)| holder.place == Place::Unpolled);
        let by_ready = if is_unpolled || self.is_stuck() {
            holds.blocked_by_ready
        } else {
            Default::default()
        };
        let (blocked_keys, waiters) =
            (holds.blocked.keys + by_ready.keys, holds.blocked.waiters + by_ready.waiters);

        let (culprit, keys, stuck_holds) = if self.is_stuck() {
            let keys = holds.old_keys + holds.ready.old;
            // A hold that has only just started may have kept its key for long before that.
            let oldest = self.oldest.first().map(|holder| (holder.clone(), holder.age));
            let oldest = oldest.filter(|(_, age)| nanos(*age) >= self.set.stall_after);
            let old = holds.started.old + holds.unstarted.old;
            (blocker.or(self.slowest.clone()).or(oldest), keys.max(1), old.max(1))
        } else if self.is_a_group_at_its_limit() && holds.started.old > 0 {
            (self.slowest.clone(), holds.old_keys, holds.started.old + holds.ready.all)
        } else if self.are_most_holds_stuck() || self.do_long_holds_matter() {
            let old = holds.started.old + holds.unstarted.old - holds.ready.old;
            (blocker.or(self.slowest.clone().filter(is_to_blame)), holds.old_keys, old)
        } else {
            (blocker, blocked_keys, blocked_keys)
        };
        let ((holder, stalled_for), records) = (culprit?, stuck_holds + waiters);
        let affected = self.share_held_up(records, stalled_for);
        let verdict = Verdict::Stalled { holder, stalled_for };
        Some(Finding { records, keys, ..Finding::new(verdict, affected) })
    }

    fn share_held_up(&self, records: u64, stalled_for: Duration) -> f64 {
        let since_progress = Change::between(self.last_progress, self.trend.now());
        if self.is_stuck() && (self.is_behind() || since_progress.arrived > 1.0) {
            return 1.0;
        } else if self.are_most_holds_stuck() {
            return self.holds.started.old as f64 / self.holds.started.all as f64;
        }
        // Guards are few, so a stall on one is weighed against all that the set does. A Lock may
        // also have finished nothing of late only because nothing has come.
        let trend = if self.is_guards { &self.set.trend } else { &self.trend };
        let recent = trend.change(if self.is_stuck() { WINDOWS } else { 1 }, 0);
        let finished = recent.per_second(recent.succeeded) * stalled_for.as_secs_f64();
        records as f64 / (records as f64 + finished)
    }

    /// Whether old holds have most of the workers, or of `max_held`, that the input is waiting for.
    /// One that is being retried is old, but does not keep a worker.
    pub(super) fn are_most_holds_stuck(&self) -> bool {
        let old_and_running = self.holds.started.old.saturating_sub(self.holds.backing_off);
        self.is_behind() && 2 * old_and_running > self.holds.started.all
    }

    /// Whether holds that nobody waits for are too many, or too old, to be slow sections. Retries
    /// that only wait for a worker are saturation.
    fn do_long_holds_matter(&self) -> bool {
        let very_long =
            Duration::from_nanos(self.set.stall_after.saturating_mul(LIMITS_FOR_ONE_HOLD));
        let is_very_old = self.slowest.as_ref().is_some_and(|(_, age)| *age >= very_long);
        let are_retries_queued =
            self.holds.backing_off as f64 >= MIN_EVIDENCE && self.lacks_workers();
        !self.is_guards
            && !are_retries_queued
            && (is_very_old || self.holds.started.old as f64 >= MIN_EVIDENCE)
    }

    fn is_behind(&self) -> bool {
        self.locks.iter().any(|lock| lock.waits.behind_for() >= self.set.window)
    }
}
