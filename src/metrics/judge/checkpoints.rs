//! Whether a checkpoint has stopped advancing.

use std::time::Duration;

use super::Evidence;
use crate::metrics::{CheckpointBlockage, Finding, Verdict};

impl<K> Evidence<'_, K> {
    /// A record in flight only delays its checkpoint. After one that was dropped, none of the work
    /// on its partition is saved.
    pub(super) fn checkpoint_stuck(&self) -> Option<Finding<K>> {
        let frontiers = || self.locks.iter().flat_map(|lock| &lock.source.frontiers);
        let (frontier, time) = frontiers()
            .filter(|(frontier, time)| frontier.dropped.is_some() || *time >= self.set.stall_after)
            .max_by_key(|(frontier, time)| (frontier.dropped.is_some(), *time))?;
        let verdict = Verdict::CheckpointStuck {
            position: frontier.dropped.or(frontier.unfinished)?,
            partition: frontier.partition.clone(),
            cause: frontier
                .dropped
                .map_or(CheckpointBlockage::InFlight, |_| CheckpointBlockage::Dropped),
            stuck_for: Duration::from_nanos(*time),
        };
        let dropped = frontiers().filter(|(frontier, _)| frontier.dropped.is_some()).count();
        Some(Finding::new(verdict, dropped as f64 / frontiers().count() as f64))
    }
}
