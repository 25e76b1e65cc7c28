//! One record's place in whatever outlasts the process: a checkpoint, or a backlog in a file.

use std::sync::Arc;

use super::positions::{EntryId, Folded};
use super::{Footprint, Partition};

/// Keeps records until they have finished, as a backlog in a file does.
pub trait Keeper: Send + Sync {
    /// The record with this number has finished.
    fn finish(&self, number: u64);

    /// Whether its Lock has been dropped before the stream ended.
    fn is_cut_short(&self) -> bool;
}

/// Unless it is finished, the checkpoint never passes its record, or the backlog keeps that.
pub struct Position {
    place: Place,
    is_finished: bool,
}

enum Place {
    Partition(Partition, EntryId),
    Kept(Arc<dyn Keeper>, u64),
}

impl Position {
    pub(super) fn new(partition: Partition, id: EntryId) -> Self {
        Self { place: Place::Partition(partition, id), is_finished: false }
    }

    /// The place of the record that `keeper` has under this number.
    pub fn kept_by(keeper: Arc<dyn Keeper>, number: u64) -> Self {
        Self { place: Place::Kept(keeper, number), is_finished: false }
    }

    /// `None` if a backlog keeps its record.
    pub fn partition(&self) -> Option<&Partition> {
        Some(self.entry()?.0)
    }

    fn entry(&self) -> Option<(&Partition, EntryId)> {
        match &self.place {
            Place::Partition(partition, id) => Some((partition, *id)),
            Place::Kept(..) => None,
        }
    }

    /// Its number in its partition or backlog.
    pub fn value(&self) -> u64 {
        match self.place {
            Place::Partition(_, id) => id.position,
            Place::Kept(_, number) => number,
        }
    }

    /// Lets the checkpoint pass it.
    pub fn finish(mut self) {
        self.is_finished = true;
    }

    /// Follows the freeing of its record's keys in the pair. That finishes the record, unless it is
    /// by a panic or by the dropping of the pipeline.
    pub fn unlock(self) {
        let is_cut_short = matches!(&self.place, Place::Kept(keeper, _) if keeper.is_cut_short());
        if !is_cut_short && !std::thread::panicking() {
            self.finish();
        }
    }

    /// A second position at the same place, which stands for any later records with the same keys.
    /// Those can then be [folded](Self::fold), and take no memory.
    pub fn anchor(&self) -> Option<Self> {
        self.new_anchor(false)
    }

    /// An [anchor](Self::anchor) for the later records alone: a snapshot skips this one once it has
    /// finished.
    pub fn anchor_past(&self) -> Option<Self> {
        self.new_anchor(true)
    }

    fn new_anchor(&self, is_past: bool) -> Option<Self> {
        let (partition, id) = self.entry()?;
        let id = partition.positions().anchor(id, is_past)?;
        Some(Self::new(partition.clone(), id))
    }

    /// Leaves it to an [anchor](Self::anchor) to hold the checkpoint back.
    pub fn fold(mut self) -> Option<Folded> {
        let (partition, id) = self.entry()?;
        let folded = partition.positions().folded(id);
        self.is_finished = true;
        folded
    }

    /// The position of a record that this anchor has stood for.
    pub fn unfold(&self, folded: Folded) -> Option<Self> {
        let (partition, id) = self.entry()?;
        let id = partition.positions().unfold(id, folded)?;
        Some(Self::new(partition.clone(), id))
    }
}

impl Drop for Position {
    fn drop(&mut self) {
        match &self.place {
            Place::Partition(partition, id) if self.is_finished => {
                partition.positions().finish(*id)
            }
            Place::Partition(partition, id) => partition.positions().abandon(*id),
            Place::Kept(keeper, number) if self.is_finished => keeper.finish(*number),
            Place::Kept(..) => {}
        }
    }
}

/// The position of a record whose keys are being computed. If that panics, dropping this keeps the
/// checkpoint before the record.
pub(crate) struct Unkeyed(Option<Partition>, u64);

impl Unkeyed {
    pub fn new(partition: &Partition, position: u64) -> Self {
        Self(Some(partition.clone()), position)
    }

    pub(super) fn into_parts(mut self) -> (Partition, u64) {
        (self.0.take().expect("it is taken only here"), self.1)
    }
}

impl Drop for Unkeyed {
    fn drop(&mut self) {
        if let Some(partition) = &self.0 {
            drop(partition.begin(self.1, Footprint::default()));
        }
    }
}
