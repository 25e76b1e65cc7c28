//! Whether too many unlocks match no hold.

use super::MIN_EVIDENCE;
use crate::metrics::trend::{Change, Trend};
use crate::metrics::{Finding, Place, Verdict};

/// Repeated replies are normal, so a few unlocks may match nothing.
const UNMATCHED_SHARE: f64 = 0.2;
const MIN_UNMATCHED: f64 = 3.0;

/// The unlocks of some stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::metrics) struct Unlocks {
    unmatched: f64,
    matched: f64,
}

impl Unlocks {
    fn share(self) -> f64 {
        self.unmatched / (self.unmatched + self.matched).max(1.0)
    }

    /// Extends a run of unlocks in which too many match nothing, or ends it.
    pub fn follow(&mut self, change: Change) {
        self.unmatched += change.unmatched;
        self.matched += change.released.max(0.0);
        if self.share() < UNMATCHED_SHARE {
            *self = Self::default();
        }
    }
}

/// Unlocks stop coming once every key is stuck, so a stall on a detached hold is judged by the
/// `last_run` of unlocks, however long ago that was.
pub(in crate::metrics) fn unmatched<K>(
    trend: &Trend,
    last_run: Unlocks,
    others: &[Finding<K>],
) -> Option<Finding<K>> {
    let awaits_an_unlock = others.iter().any(|other| {
        matches!(&other.verdict, Verdict::Stalled { holder, .. } if holder.place == Place::Detached)
    });
    let change = trend.change(1, 0);
    let recent = Unlocks { unmatched: change.unmatched, matched: change.released.max(0.0) };
    let are_many =
        |unlocks: Unlocks| unlocks.unmatched >= MIN_EVIDENCE && unlocks.share() >= UNMATCHED_SHARE;
    let are_most = recent.unmatched >= MIN_UNMATCHED && recent.unmatched > recent.matched;
    let were_the_last = last_run.unmatched > 0.0 && recent.matched == 0.0;
    let evidence = if awaits_an_unlock && (are_many(last_run) || were_the_last) {
        last_run
    } else if are_many(recent) || are_most {
        recent
    } else {
        return None;
    };
    let (count, share) = (evidence.unmatched as u64, evidence.share());
    let verdict = Verdict::UnmatchedUnlocks { count, share };
    Some(Finding { records: count, ..Finding::new(verdict, share) })
}
