//! What stays in memory of the records of one key that are on disk.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::undecodable::Holder;
use crate::spill::entry::{Entry, RunNumber, StoredOrigin, StoredPosition};
use crate::stream::buffer::Slot;
use crate::stream::progress::{Folded, Origin, Position};
use crate::table::RunId;

pub(super) struct Run {
    pub number: RunNumber,
    pub id: RunId,
    /// The requests that it has at the table.
    pub records: u32,
    /// Its entries that have not been read, and the lowest number that they can have.
    pub unread: u64,
    pub from: u64,
    /// Those that have been read, and are not yet in the buffer.
    pub loaded: VecDeque<Entry>,
    pub is_due: bool,
    pub is_asked_for: bool,
    /// The records that could not be encoded, and so have kept their slots, by number.
    pub in_memory: BTreeMap<u64, Slot>,
    anchors: Vec<Anchor>,
    /// If there is one, the run has no records: its one request is for this to hold the key with.
    pub holder: Option<Arc<Holder>>,
}

/// Holds a checkpoint back for the records of one partition in a run.
struct Anchor {
    /// It is at the first of them or, once some have come back, just past the last that has.
    position: Option<Position>,
    records: u32,
    /// The position of the last of them.
    highest: u64,
    is_revoked: bool,
}

impl Run {
    pub fn new(number: RunNumber, id: RunId) -> Self {
        let (records, unread, from, loaded, is_due, is_asked_for, in_memory, anchors, holder) =
            Default::default();
        Self {
            number,
            id,
            records,
            unread,
            from,
            loaded,
            is_due,
            is_asked_for,
            in_memory,
            anchors,
            holder,
        }
    }

    /// Turns the origin of a record that joins the run into what is stored with it.
    pub fn fold(&mut self, origin: Origin) -> StoredOrigin {
        let position = origin.position.and_then(|position| {
            let anchor = self.anchor_for(&position);
            let Folded { position, checksum_before } = position.fold()?;
            Some(StoredPosition { anchor, position, checksum_before })
        });
        StoredOrigin { sequence: origin.sequence, position }
    }

    fn anchor_for(&mut self, position: &Position) -> u32 {
        let stands_for_it = |anchor: &Anchor| {
            anchor.position.as_ref().is_some_and(|it| it.partition() == position.partition())
                && anchor.highest <= position.value()
        };
        let is_unused = |anchor: &Anchor| anchor.position.is_none() && !anchor.is_revoked;
        let found = self.anchors.iter().position(stands_for_it);
        let index =
            found.or_else(|| self.anchors.iter().position(is_unused)).unwrap_or_else(|| {
                self.anchors.reserve_exact(1);
                self.anchors.push(Anchor {
                    position: None,
                    records: 0,
                    highest: 0,
                    is_revoked: false,
                });
                self.anchors.len() - 1
            });
        let anchor = &mut self.anchors[index];
        anchor.position = anchor.position.take().or_else(|| position.anchor());
        (anchor.records, anchor.highest) = (anchor.records + 1, position.value());
        index as u32
    }

    /// The origin of a record that has come back. Records must come back in order.
    pub fn unfold(&mut self, stored: StoredOrigin) -> Origin {
        let position = stored.position.and_then(|stored| {
            let StoredPosition { anchor, position, checksum_before } = stored;
            let anchor = self.anchors.get_mut(anchor as usize)?;
            let position =
                anchor.position.as_ref()?.unfold(Folded { position, checksum_before })?;
            anchor.records -= 1;
            let next = if anchor.records > 0 { position.anchor_past() } else { None };
            std::mem::replace(&mut anchor.position, next).into_iter().for_each(Position::finish);
            Some(position)
        });
        Origin { sequence: stored.sequence, position }
    }

    /// Lets go of the partitions that have been revoked, and returns how many records they had.
    pub fn forget_revoked(&mut self) -> u32 {
        let is_revoked = |it: &mut Position| it.partition().is_some_and(|it| it.is_revoked());
        let mut records = 0;
        for anchor in &mut self.anchors {
            if anchor.position.take_if(is_revoked).is_some() {
                anchor.is_revoked = true;
                records += std::mem::take(&mut anchor.records);
            }
        }
        records
    }

    pub fn is_forgotten(&self, entry: &Entry) -> bool {
        let anchor = entry.origin.and_then(|it| self.anchors.get(it.position?.anchor as usize));
        anchor.is_some_and(|anchor| anchor.is_revoked)
    }
}
