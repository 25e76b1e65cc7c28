//! Whether holds that do not end are keeping other records from finishing.

use std::time::Duration;

use super::Evidence;
use crate::metrics::{Finding, Holder, Place, Verdict};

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
        let has_started = |(holder, _): &(Holder<K>, _)| holder.place != Place::Granted;
        let ((holder, stalled_for), keys, stuck_holds) =
            if self.is_stuck() || self.are_most_holds_stuck() {
                let culprit = self.blocker.clone().filter(has_started).or(self.slowest.clone())?;
                (culprit, holds.old_keys, holds.started.old + holds.unstarted.old)
            } else {
                // Grants that wait long for a worker, while others finish, are saturation.
                let culprit =
                    self.blocker.clone().filter(|it| has_started(it) || !self.lacks_workers())?;
                (culprit, holds.blocked_keys, holds.blocked_keys)
            };
        let records = stuck_holds + holds.blocked_waiters;

        // Guards are few, so a stall on one is weighed against all that the set does.
        let recent = if self.is_guards { &self.set.trend } else { &self.trend }.change(1, 0);
        let finished = recent.per_second(recent.succeeded) * stalled_for.as_secs_f64();
        let share = if self.is_stuck() {
            1.0
        } else if self.are_most_holds_stuck() {
            holds.started.old as f64 / holds.started.all as f64
        } else {
            records as f64 / (records as f64 + finished)
        };
        let verdict = Verdict::Stalled { holder, stalled_for };
        Some(Finding { records, keys, ..Finding::new(verdict, share) })
    }

    /// Whether old holds have most of the workers, or of `max_held`, that the input is waiting for.
    /// A hold's age says nothing of its section if grants wait that long for a worker, or most are retried.
    pub(super) fn are_most_holds_stuck(&self) -> bool {
        let (started, unstarted) = (self.holds.started, self.holds.unstarted);
        let is_behind = self.locks.iter().any(|lock| lock.waits.behind_for() >= self.set.window);
        let backing_off = self.holds.backing_off;
        let old_and_running = started.old.saturating_sub(backing_off);
        is_behind && unstarted.old == 0 && 2 * old_and_running > started.all
    }
}
