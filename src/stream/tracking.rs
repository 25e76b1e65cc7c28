//! Where each record came in its input. Only checkpoints, drains and ordered outputs need to know.

use ahash::AHashMap;
use smallvec::SmallVec;

use super::Checkpoint;
use super::share::{Share, ShareId};

#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    /// How many records the Lock read before this one.
    pub sequence: u64,
    /// Its position in the source, if there is a checkpoint.
    pub position: u64,
    pub share: Option<ShareId>,
}

/// The origins of the records that one section is given. `None` if the Lock does not track them.
pub(crate) type Ticket = Option<Box<Origins>>;

pub struct Origins(pub(crate) SmallVec<[Origin; 1]>);

pub(crate) fn first_sequence(ticket: &Ticket) -> Option<u64> {
    ticket.as_ref()?.0.iter().map(|origin| origin.sequence).min()
}

/// The share that these records are from. A chunk never mixes two.
pub(crate) fn share_of(ticket: &Ticket) -> Option<ShareId> {
    ticket.as_ref()?.0.first()?.share
}

struct TrackedShare {
    checkpoint: Checkpoint,
    /// Whether its records may still start.
    is_open: bool,
}

#[derive(Default)]
pub(crate) struct Tracking {
    pub next_sequence: u64,
    /// With ordered outputs, the first sequence that is outside the window.
    pub window_ends_at: Option<u64>,
    pub checkpoint: Option<Checkpoint>,
    shares: AHashMap<ShareId, TrackedShare>,
    by_slot: Vec<Origin>,
}

impl Tracking {
    pub fn arrive(&mut self, position: u64) -> Origin {
        if let Some(checkpoint) = &self.checkpoint {
            checkpoint.begin(position);
        }
        self.next_sequence += 1;
        Origin { sequence: self.next_sequence - 1, position, share: None }
    }

    pub fn arrive_in(&mut self, share: &Share, position: u64) -> Origin {
        self.shares.entry(share.id).or_insert_with(|| TrackedShare {
            checkpoint: share.checkpoint.clone(),
            is_open: true,
        });
        Origin { share: Some(share.id), ..self.arrive(position) }
    }

    /// The checkpoint that follows these records, if any still does.
    pub fn checkpoint_of(&self, ticket: &Ticket) -> Option<&Checkpoint> {
        match share_of(ticket) {
            None => self.checkpoint.as_ref(),
            Some(share) => Some(&self.shares.get(&share)?.checkpoint),
        }
    }

    /// Notes that these records will never finish.
    pub fn abandon(&self, ticket: &Ticket) {
        if let (Some(checkpoint), Some(origins)) = (self.checkpoint_of(ticket), ticket) {
            checkpoint.abandon(origins.0.iter().map(|origin| origin.position));
        }
    }

    pub fn is_open(&self, share: ShareId) -> bool {
        self.shares.get(&share).is_some_and(|share| share.is_open)
    }

    /// Gives up the share's records among those that are `waiting`, and returns its checkpoint.
    /// They leave the buffer as their turns come.
    pub fn close(&mut self, id: ShareId, waiting: impl Iterator<Item = u32>) -> Option<Checkpoint> {
        let share = self.shares.get_mut(&id)?;
        if std::mem::take(&mut share.is_open) {
            let origins = waiting.map(|slot| self.by_slot[slot as usize]);
            let meant = origins.filter(|origin| origin.share == Some(id));
            share.checkpoint.abandon(meant.map(|origin| origin.position));
        }
        Some(share.checkpoint.clone())
    }

    pub fn forget(&mut self, share: ShareId) {
        self.shares.remove(&share);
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
