//! Whether records pile up behind a limit that the user has set.

use super::{Evidence, MIN_EVIDENCE};
use crate::metrics::{Finding, Throttle, Verdict};

impl<K: Clone> Evidence<'_, K> {
    pub(super) fn throttled(&self) -> Option<Finding<K>> {
        let (holds, recent) = (&self.holds, self.trend.change(1, 0));
        let (by, records) =
            if self.is_pressed() && 2 * holds.behind_paced > self.trend.now().waiting {
                (Throttle::RatePerKey, holds.behind_paced)
            } else if self.is_a_group_at_its_limit() && holds.started.old == 0 {
                (Throttle::MaxRunningPerGroup, holds.ready.all)
            } else {
                return None;
            };
        let finding = Finding::new(
            Verdict::Throttled { by },
            1.0 - recent.released / recent.arrived.max(1.0),
        );
        Some(Finding { records, affected: finding.affected.max(self.shortfall()), ..finding })
    }

    /// With workers free, nothing else keeps a grant waiting for the stall limit.
    pub(super) fn is_a_group_at_its_limit(&self) -> bool {
        self.holds.ready.old as f64 >= MIN_EVIDENCE
            && self.locks.iter().any(|lock| lock.profile.has_groups && lock.unpolled_for == 0)
            && !self.lacks_workers()
    }
}
