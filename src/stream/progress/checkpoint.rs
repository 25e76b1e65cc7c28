//! How far into its source a pipeline has finished.

use std::fmt;

use super::{Partition, Snapshot};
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

    /// What has finished, beyond the [`position`](Self::position) too. Store it in place of that,
    /// and a restart behind a stuck key does not repeat what the other keys have done.
    ///
    /// It takes time in proportion to the unfinished records in memory, so take it on a timer and
    /// not for each output.
    pub fn snapshot(&self) -> Snapshot {
        self.0.snapshot()
    }

    /// A checkpoint that has its Lock skip what had finished when `snapshot` was taken. Read the
    /// source from after the snapshot's [position](Snapshot::position), or from any earlier place.
    ///
    /// When in doubt it repeats. If the first unfinished record of a key is gone, or its keys have
    /// changed, everything from there on runs. If a change shows only after records have been
    /// skipped, the Lock stops with [`Error::SnapshotMismatch`](crate::Error).
    ///
    /// ```
    /// use futures::{StreamExt, future, stream};
    /// use lockset::{Checkpoint, LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let log = [(1, "stuck"), (2, "fine"), (3, "stuck"), (4, "fine")];
    /// let (rows, checkpoint) = (LockSet::<&str>::new("rows"), Checkpoint::for_unique_positions());
    /// let first_run = stream::iter(log)
    ///     .lock_by(&rows, |change| change.1)
    ///     .process(8, |change| async move {
    ///         if change.1 == "stuck" { future::pending().await }
    ///     })
    ///     .checkpoint(&checkpoint, |change| change.0);
    /// assert_eq!(first_run.take(2).count().await, 2);
    /// let stored = checkpoint.snapshot().to_string();
    ///
    /// let checkpoint = Checkpoint::resume(stored.parse().unwrap());
    /// let second_run = stream::iter(log)
    ///     .lock_by(&rows, |change| change.1)
    ///     .process(8, |change| async move { change.0 })
    ///     .checkpoint(&checkpoint, |change| change.0);
    /// assert_eq!(second_run.collect::<Vec<_>>().await, [1, 3]);
    /// # });
    /// ```
    pub fn resume(snapshot: Snapshot) -> Self {
        Self(Partition::resume(snapshot))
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

    pub(crate) fn partition(&self) -> &Partition {
        &self.0
    }

    pub(in crate::stream) fn end_input(&self) {
        self.0.positions().end_input();
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpoint").field(&self.position()).finish()
    }
}
