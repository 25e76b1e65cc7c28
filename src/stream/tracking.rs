//! Where each record came in its input. Only checkpoints, drains and ordered outputs need to know.

use smallvec::SmallVec;

use super::Checkpoint;

#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    /// How many records the Lock read before this one.
    pub sequence: u64,
    /// Its position in the source, if there is a checkpoint.
    pub position: u64,
}

/// The origins of the records that one section is given. `None` if the Lock does not track them.
pub(crate) type Ticket = Option<Box<Origins>>;

pub struct Origins(pub(crate) SmallVec<[Origin; 1]>);

pub(crate) fn first_sequence(ticket: &Ticket) -> Option<u64> {
    ticket.as_ref()?.0.iter().map(|origin| origin.sequence).min()
}

#[derive(Default)]
pub(crate) struct Tracking {
    pub next_sequence: u64,
    /// With ordered outputs, the first sequence that is outside the window.
    pub window_ends_at: Option<u64>,
    pub checkpoint: Option<Checkpoint>,
    by_slot: Vec<Origin>,
}

impl Tracking {
    pub fn arrive(&mut self, position: u64) -> Origin {
        if let Some(checkpoint) = &self.checkpoint {
            checkpoint.begin(position);
        }
        self.next_sequence += 1;
        Origin { sequence: self.next_sequence - 1, position }
    }

    pub fn store(&mut self, slot: u32, origin: Origin) {
        if self.by_slot.len() <= slot as usize {
            self.by_slot.resize(slot as usize + 1, Origin::default());
        }
        self.by_slot[slot as usize] = origin;
    }

    pub fn origin(&self, slot: u32) -> Origin {
        self.by_slot[slot as usize]
    }

    pub fn ticket(&self, slots: impl IntoIterator<Item = u32>) -> Box<Origins> {
        Box::new(Origins(slots.into_iter().map(|slot| self.origin(slot)).collect()))
    }

    /// Forgets the slots of a buffer that is empty.
    pub fn trim(&mut self) {
        self.by_slot = Vec::new();
    }
}
