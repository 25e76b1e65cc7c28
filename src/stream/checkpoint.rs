//! How far into its source a pipeline has finished.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::set::sync::Mutex;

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
pub struct Checkpoint {
    progress: Arc<Mutex<Progress>>,
}

#[derive(Default)]
struct Progress {
    unfinished: BTreeMap<u64, Unfinished>,
    highest: Option<u64>,
    before_highest: Option<u64>,
    is_unique: bool,
    is_attached: bool,
    input_ended: bool,
    /// The lowest position that will never be settled.
    abandoned: Option<u64>,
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
        Self { progress: Arc::new(Mutex::new(Progress { is_unique: true, ..Progress::default() })) }
    }

    /// The position to resume after, or `None` while the first is unfinished. It falls only if the
    /// source goes back.
    pub fn position(&self) -> Option<u64> {
        let progress = self.progress.lock();
        match progress.unfinished.first_key_value() {
            Some((_, lowest)) => lowest.before,
            None if progress.is_unique || progress.input_ended => progress.highest,
            None => progress.before_highest,
        }
    }

    /// A handle for the one `process` that this follows.
    #[track_caller]
    pub(crate) fn attach(&self) -> Self {
        let was_attached = std::mem::replace(&mut self.progress.lock().is_attached, true);
        assert!(!was_attached, "a Checkpoint follows one `process`: make a new one for each");
        self.clone()
    }

    pub(crate) fn begin(&self, position: u64) {
        let mut progress = self.progress.lock();
        progress.input_ended = false;
        if Some(position) > progress.highest {
            progress.before_highest = progress.highest.replace(position);
        }
        let is_highest = Some(position) == progress.highest;
        let before = if is_highest { progress.before_highest } else { position.checked_sub(1) };
        progress.unfinished.entry(position).or_insert(Unfinished { records: 0, before }).records +=
            1;
    }

    pub(crate) fn finish(&self, positions: impl Iterator<Item = u64>) {
        let mut progress = self.progress.lock();
        positions.for_each(|position| progress.finish(position));
    }

    /// Notes that these positions will never finish.
    pub(crate) fn abandon(&self, positions: impl Iterator<Item = u64>) {
        let mut progress = self.progress.lock();
        positions.for_each(|position| progress.abandon(position));
    }

    /// The lowest position that will never finish.
    #[cfg(feature = "kafka")]
    pub(crate) fn abandoned(&self) -> Option<u64> {
        self.progress.lock().abandoned
    }

    /// Whether nothing is left that could yet finish. Positions must not repeat.
    #[cfg(feature = "kafka")]
    pub(crate) fn is_at_rest(&self) -> bool {
        let progress = self.progress.lock();
        progress.unfinished.len() == usize::from(progress.abandoned.is_some())
    }

    pub(crate) fn end_input(&self) {
        self.progress.lock().input_ended = true;
    }
}

impl Progress {
    fn finish(&mut self, position: u64) {
        if let std::collections::btree_map::Entry::Occupied(mut entry) =
            self.unfinished.entry(position)
        {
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

/// The unfinished positions of a record that was handed back.
pub(super) struct Receipt {
    pub checkpoint: Checkpoint,
    pub positions: Vec<u64>,
}

impl Receipt {
    pub fn settle(mut self) {
        self.checkpoint.finish(self.positions.drain(..));
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.checkpoint.abandon(self.positions.drain(..));
    }
}

#[cfg(all(test, not(lockset_loom)))]
mod tests {
    use super::*;

    #[test]
    fn records_behind_a_stuck_one_take_no_memory_once_they_finish_or_are_dropped() {
        let checkpoint = Checkpoint::new();
        checkpoint.begin(0);
        for position in 1..10_000 {
            checkpoint.begin(position);
            let receipt = Receipt { checkpoint: checkpoint.clone(), positions: vec![position] };
            if position % 2 == 0 {
                receipt.settle();
            }
        }
        assert_eq!(checkpoint.progress.lock().unfinished.len(), 2);
        checkpoint.finish([0].into_iter());
        assert_eq!(checkpoint.position(), Some(0));
    }
}
