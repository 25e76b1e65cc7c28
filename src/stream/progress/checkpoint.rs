//! How far into its source a pipeline has finished.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use super::Partition;
use crate::metrics::Frontier;

/// The highest position in a source with nothing unfinished at or before it: the place to resume
/// after. Give it to one [`process`](crate::Process) with `checkpoint`, and read it from anywhere.
/// Giving it to a second panics, since the first's unfinished records would hold it back for ever.
///
/// A record is finished when its output has been yielded or, if it was handed back, when it has
/// been [settled](crate::HandedBack::settle). Only unfinished records take memory.
///
/// ```
/// use futures::{StreamExt, stream};
/// use lockset::{Checkpoint, LockSet, LockStreamExt};
///
/// # futures::executor::block_on(async {
/// let rows = LockSet::<&str>::new("rows");
/// let checkpoint = Checkpoint::new();
/// let mut applied = stream::iter([(10, "a"), (12, "b"), (15, "a")])
///     .lock_by(&rows, |change| change.1)
///     .process(8, |_change| async {})
///     .checkpoint(&checkpoint, |change| change.0);
/// while applied.next().await.is_some() {
///     // Save `checkpoint.position()` now and then.
/// }
/// assert_eq!(checkpoint.position(), Some(15));
/// # });
/// ```
#[derive(Clone, Default)]
pub struct Checkpoint(Partition);

/// The unfinished positions of a source.
#[derive(Default)]
pub(super) struct Positions {
    unfinished: BTreeMap<u64, Unfinished>,
    pub highest: Option<u64>,
    before_highest: Option<u64>,
    /// How many records have begun at the position of the one before.
    repeats: u64,
    pub is_unique: bool,
    is_attached: bool,
    input_ended: bool,
    /// The lowest position that will never be settled.
    pub abandoned: Option<u64>,
}

struct Unfinished {
    records: usize,
    /// The checkpoint while this is the lowest unfinished position.
    before: Option<u64>,
}

impl Checkpoint {
    /// A checkpoint for positions that may skip or repeat, as the changes of one transaction share
    /// a log position. Another record at the latest position could be on its way, so that position
    /// is reported only once a higher one has been read, or the input has ended without an
    /// error. `take_until` looks like an end, so stop early with [`drain_on`](crate::Lock::drain_on).
    pub fn new() -> Self {
        Self::default()
    }

    /// A checkpoint for positions that may skip but never repeat, such as Kafka offsets. It reports
    /// the latest position as soon as that has finished.
    pub fn for_unique_positions() -> Self {
        Self(Partition::with_unique_positions())
    }

    /// The position to resume after, or `None` while the first is unfinished. It falls only if the
    /// source goes back.
    pub fn position(&self) -> Option<u64> {
        self.0.finished()
    }

    /// A handle for the one `process` that this follows.
    #[track_caller]
    pub(crate) fn attach(&self) -> Self {
        let was_attached = std::mem::replace(&mut self.0.positions().is_attached, true);
        assert!(!was_attached, "a Checkpoint follows one `process`: make a new one for each");
        self.clone()
    }

    pub(in crate::stream) fn frontier(&self) -> Frontier {
        self.0.frontier()
    }

    pub(super) fn begin(&self, position: u64) -> Position {
        self.0.begin(position)
    }

    pub(in crate::stream) fn end_input(&self) {
        self.0.positions().input_ended = true;
    }
}

impl Positions {
    /// The checkpoint: it advances when the lowest unfinished position goes.
    pub fn finished(&self) -> Option<u64> {
        match self.unfinished.first_key_value() {
            Some((_, lowest)) => lowest.before,
            None if self.is_unique || self.input_ended => self.highest,
            None => self.before_highest,
        }
    }

    pub fn frontier(&self) -> Frontier {
        let lowest = self.unfinished.first_key_value();
        let unfinished = lowest.map(|(position, _)| *position);
        let repeats = if unfinished == self.highest { self.repeats } else { 0 };
        let activity = (repeats, lowest.map_or(0, |(_, lowest)| lowest.records));
        Frontier { partition: None, unfinished, dropped: self.abandoned, activity }
    }

    /// Whether nothing is left that could yet finish. Positions must not repeat.
    pub fn is_at_rest(&self) -> bool {
        self.unfinished.len() == usize::from(self.abandoned.is_some())
    }

    pub fn begin(&mut self, position: u64) {
        self.input_ended = false;
        self.repeats += u64::from(Some(position) == self.highest);
        if Some(position) > self.highest {
            self.before_highest = self.highest.replace(position);
        }
        let is_highest = Some(position) == self.highest;
        let before = if is_highest { self.before_highest } else { position.checked_sub(1) };
        self.unfinished.entry(position).or_insert(Unfinished { records: 0, before }).records += 1;
    }

    fn finish(&mut self, position: u64) {
        if let Entry::Occupied(mut entry) = self.unfinished.entry(position) {
            entry.get_mut().records -= 1;
            if entry.get().records == 0 {
                entry.remove();
            }
        }
    }

    /// The checkpoint can never pass the lowest abandoned position, so the others need no entry.
    fn abandon(&mut self, position: u64) {
        let lowest = self.abandoned.map_or(position, |lowest| lowest.min(position));
        if let Some(other) = self.abandoned.replace(lowest) {
            self.finish(other.max(position));
        }
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpoint").field(&self.position()).finish()
    }
}

/// One record's place in a checkpoint. Unless it is finished, the checkpoint never passes it.
pub struct Position {
    partition: Partition,
    value: u64,
    is_finished: bool,
}

impl Position {
    pub(super) fn new(partition: Partition, value: u64) -> Self {
        Self { partition, value, is_finished: false }
    }

    pub(super) fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Lets the checkpoint pass it.
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for Position {
    fn drop(&mut self) {
        let mut positions = self.partition.positions();
        if self.is_finished { positions.finish(self.value) } else { positions.abandon(self.value) }
    }
}

#[cfg(all(test, not(lockset_loom)))]
mod tests {
    use super::*;

    #[test]
    fn records_behind_a_stuck_one_take_no_memory_once_they_finish_or_are_dropped() {
        let checkpoint = Checkpoint::new();
        let stuck = checkpoint.begin(0);
        for value in 1..10_000 {
            let position = checkpoint.begin(value);
            if value % 2 == 0 {
                position.finish();
            }
        }
        assert_eq!(checkpoint.0.positions().unfinished.len(), 2);
        stuck.finish();
        assert_eq!(checkpoint.position(), Some(0));
    }
}
