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

mod checkpoint;
mod outputs;
mod partition;

use ahash::AHashMap;
use smallvec::SmallVec;

pub use checkpoint::{Checkpoint, Position};
pub(super) use outputs::Outputs;
pub use partition::Partition;

use super::buffer::Slot;
use crate::table::Shrink;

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
        Some(self.iter().next()?.position.as_ref()?.partition())
    }

    #[inline]
    pub(super) fn is_revoked(&self) -> bool {
        self.partition().is_some_and(Partition::is_revoked)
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
    by_slot: AHashMap<Slot, Origin>,
}

impl Tracker {
    /// Begins a position in the Lock's checkpoint, if it has one.
    pub(crate) fn begin(&self, position: u64) -> Option<Position> {
        Some(self.checkpoint.as_ref()?.begin(position))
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

    pub(super) fn sequence(&self, slot: Slot) -> u64 {
        self.by_slot[&slot].sequence
    }

    pub(super) fn partition(&self, slot: Slot) -> Option<&Partition> {
        Some(self.by_slot[&slot].position.as_ref()?.partition())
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
