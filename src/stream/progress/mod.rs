//! Progress: what has finished.
//!
//! A Lock that has a checkpoint, partitions, a drain or ordered outputs gives each record an
//! [`Origin`] as it is read: its number in the input and, if there is a checkpoint, an unfinished
//! [`Position`] in that. The origin stays here while the record waits, goes with its permit while
//! it runs, and then with its output.
//!
//! A checkpoint advances only when a position is finished, which happens in two places: when an
//! output is yielded ([`Origins::finish`]), and when a record that has failed is settled. A position
//! that is dropped in any other way holds its checkpoint back for good.
//!
//! A [`Snapshot`] adds what has finished beyond the checkpoint. `positions` makes one, and `replay`
//! uses one to skip records.

mod checkpoint;
mod footprint;
mod outputs;
mod partition;
mod position;
mod positions;
mod replay;
mod snapshot;

use std::hash::Hash;

use ahash::AHashMap;
use smallvec::SmallVec;

pub use checkpoint::Checkpoint;
pub use footprint::Footprint;
pub(super) use outputs::Outputs;
pub use partition::Partition;
pub use position::Position;
pub(crate) use position::Unkeyed;
pub use snapshot::{Snapshot, SnapshotError};
#[cfg(feature = "spill")]
pub(crate) use {footprint::KeyHash, position::Keeper, positions::Folded};

use super::buffer::{Slot, split_off};
use crate::table::{HashedKey, Shrink};

/// Where a record came in its input.
pub struct Origin {
    /// How many records the Lock read before it.
    pub(crate) sequence: u64,
    pub(crate) position: Option<Position>,
}

/// The origins of the records of one piece of work. It is empty if the Lock does not track them.
#[derive(Default)]
pub struct Origins(Option<Box<SmallVec<[Origin; 1]>>>);

impl FromIterator<Origin> for Origins {
    fn from_iter<I: IntoIterator<Item = Origin>>(origins: I) -> Self {
        Self(Some(Box::new(origins.into_iter().collect())))
    }
}

impl Origins {
    #[inline]
    pub(super) fn iter(&self) -> std::slice::Iter<'_, Origin> {
        self.0.as_deref().map_or(&[][..], |origins| origins).iter()
    }

    pub(super) fn first_sequence(&self) -> Option<u64> {
        self.iter().map(|origin| origin.sequence).min()
    }

    /// The partition that the records are from. One piece of work never mixes two.
    #[inline]
    pub(super) fn partition(&self) -> Option<&Partition> {
        self.iter().next()?.position.as_ref()?.partition()
    }

    #[inline]
    pub(super) fn is_revoked(&self) -> bool {
        self.partition().is_some_and(Partition::is_revoked)
    }

    #[inline]
    pub(super) fn has_positions(&self) -> bool {
        self.iter().any(|origin| origin.position.is_some())
    }

    /// The position of each record, if it has one.
    pub(super) fn into_positions(self) -> impl Iterator<Item = Option<Position>> {
        self.0.into_iter().flat_map(|origins| *origins).map(|origin| origin.position)
    }

    /// Takes out the origins that `stays` does not pick.
    pub(super) fn split_off(&mut self, stays: &[bool]) -> Self {
        let Some(all) = &mut self.0 else { return Self::default() };
        let mut kept = all.drain(..).collect();
        let others = split_off(&mut kept, stays);
        all.extend(kept);
        others.into_iter().collect()
    }

    /// Whether a backlog keeps all the records for the next start.
    pub(super) fn are_kept(&self) -> bool {
        let is_kept = |it: &Origin| it.position.as_ref().is_some_and(|it| it.partition().is_none());
        self.0.is_some() && self.iter().all(is_kept)
    }

    #[inline(always)]
    pub(super) fn finish(mut self) {
        if self.0.is_some() {
            self.take_positions().for_each(Position::finish);
        }
    }

    /// Takes the positions, and leaves the numbers that ordered outputs need.
    #[inline]
    pub(super) fn take_positions(&mut self) -> impl Iterator<Item = Position> {
        self.0.iter_mut().flat_map(|origins| origins.iter_mut()).filter_map(|it| it.position.take())
    }
}

/// The origins of the records that are in a Lock's buffer.
#[derive(Default)]
pub struct Tracker {
    next_sequence: u64,
    pub(super) checkpoint: Option<Checkpoint>,
    /// With ordered outputs, the first number that is outside their window.
    pub(super) window_end: Option<u64>,
    /// Whether the input has partitions of its own.
    pub(super) has_partitions: bool,
    /// Whether the last record was one that a snapshot covers, with more to come.
    pub(super) is_replaying: bool,
    by_slot: AHashMap<Slot, Origin>,
}

impl Tracker {
    /// A position in the Lock's checkpoint, if it has one.
    pub(crate) fn at(&self, position: u64) -> Option<Unkeyed> {
        Some(Unkeyed::new(self.checkpoint.as_ref()?.partition(), position))
    }

    /// The origin of a record that has just been read, or `None` if a snapshot has it skipped.
    pub(crate) fn begin<K: Hash>(
        &mut self,
        position: Option<Unkeyed>,
        keys: &[HashedKey<K>],
    ) -> Option<Origin> {
        let Some(position) = position else { return Some(self.arrive(None)) };
        let keys = Footprint::of(keys);
        let (partition, position) = position.into_parts();
        let mut positions = partition.positions();
        let id = positions.begin(position, keys);
        self.is_replaying = positions.is_replaying() || id.is_none();
        drop(positions);
        Some(self.arrive(Some(Position::new(partition, id?))))
    }

    /// Whether the checkpoint's snapshot has turned out not to match the input.
    pub(super) fn is_mismatched(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(|it| it.partition().is_mismatched())
    }

    /// Numbers the next record.
    pub(crate) fn arrive(&mut self, position: Option<Position>) -> Origin {
        self.next_sequence += 1;
        Origin { sequence: self.next_sequence - 1, position }
    }

    pub(crate) fn store(&mut self, slot: Slot, origin: Origin) {
        self.by_slot.insert(slot, origin);
    }

    pub(super) fn take(&mut self, slots: &[Slot]) -> Origins {
        let origins = slots.iter().filter_map(|slot| self.by_slot.remove(slot)).collect();
        self.by_slot.shrink_if_sparse();
        origins
    }

    pub(crate) fn take_one(&mut self, slot: Slot) -> Option<Origin> {
        self.by_slot.remove(&slot)
    }

    #[cfg(feature = "spill")]
    pub(crate) fn set_position(&mut self, slot: Slot, position: Position) {
        self.by_slot.entry(slot).and_modify(|origin| origin.position = Some(position));
    }

    pub(super) fn sequence(&self, slot: Slot) -> u64 {
        self.by_slot[&slot].sequence
    }

    pub(super) fn partition(&self, slot: Slot) -> Option<&Partition> {
        self.by_slot[&slot].position.as_ref()?.partition()
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.window_end.is_some()
    }

    /// How many more records the window of ordered outputs has room for.
    pub(super) fn room(&self) -> usize {
        let room = self.window_end.map(|end| end.saturating_sub(self.next_sequence));
        room.and_then(|room| room.try_into().ok()).unwrap_or(usize::MAX)
    }
}
