//! The unfinished records of one source, from which its checkpoint and its snapshots follow.

use std::collections::BTreeMap;

use ahash::AHashMap;

use super::footprint::{Footprint, KeyHash, LaggingKeys};
use super::replay::{Replay, Step};
use super::snapshot::{Listed, Snapshot};
use crate::metrics::Frontier;

/// A snapshot lists every unfinished record while there are no more than this. It is then right
/// whatever happens to the key function.
const FEW: usize = 64;
/// Snapshots stop short of the dropped records beyond this many, so that those take no memory.
const MAX_ABANDONED: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId {
    pub position: u64,
    /// Tells the records at one position apart.
    serial: u64,
}

#[derive(Clone)]
struct Entry {
    /// The checkpoint while this is the lowest unfinished position.
    before: Option<u64>,
    /// The sum of the checksums of all the records at lower positions.
    checksum_before: u32,
    keys: Footprint,
    /// Whether it stands for later records too, which have to follow it and have no entries.
    is_anchor: bool,
    /// Whether it stands only for those, since the record at its position has its own entry.
    is_past: bool,
}

impl Entry {
    fn new(before: Option<u64>, checksum_before: u32, keys: Footprint) -> Self {
        Self { before, checksum_before, keys, is_anchor: false, is_past: false }
    }
}

/// What is needed to give a record its entry again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Folded {
    /// The record's position.
    pub position: u64,
    /// The checksum of the records before that.
    pub checksum_before: u32,
}

#[derive(Default)]
pub(super) struct Positions {
    unfinished: BTreeMap<EntryId, Entry>,
    serials: u64,
    pub highest: Option<u64>,
    before_highest: Option<u64>,
    /// The sums of the checksums of the records below the highest position, and of all.
    checksums: (u32, u32),
    /// How many records have begun at the position of the one before.
    repeats: u64,
    /// The highest position that the source has gone back from.
    went_back_from: Option<u64>,
    pub is_unique: bool,
    pub is_attached: bool,
    input_ended: bool,
    abandoned: Abandoned,
    /// While the records that a snapshot covers are being read again.
    replay: Option<Box<Replay>>,
}

/// The records that will never finish.
#[derive(Default)]
struct Abandoned {
    lowest: Option<u64>,
    /// How many of them have an entry.
    entries: usize,
    first_by_key: AHashMap<KeyHash, EntryId>,
    /// The lowest position of those for which no entry stands.
    unlisted_from: Option<u64>,
}

impl Positions {
    pub fn resume(snapshot: Snapshot) -> Self {
        Self {
            highest: snapshot.position,
            before_highest: snapshot.position,
            is_unique: snapshot.is_unique,
            replay: Some(Box::new(Replay::new(snapshot))),
            ..Self::default()
        }
    }

    /// The checkpoint: it advances when the lowest unfinished position goes.
    pub fn finished(&self) -> Option<u64> {
        match (&self.replay, self.unfinished.first_key_value()) {
            (Some(replay), _) => replay.snapshot.position,
            (None, Some((_, lowest))) => lowest.before,
            (None, None) => self.highest_whole(),
        }
    }

    /// The highest position at which no more records can come.
    fn highest_whole(&self) -> Option<u64> {
        if self.is_unique || self.input_ended { self.highest } else { self.before_highest }
    }

    pub fn abandoned(&self) -> Option<u64> {
        self.abandoned.lowest
    }

    pub fn is_replaying(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| replay.is_skipping())
    }

    pub fn is_mismatched(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| replay.is_mismatched)
    }

    pub fn frontier(&self) -> Frontier {
        let unfinished = self.unfinished.keys().next().map(|lowest| lowest.position);
        let repeats = if unfinished == self.highest { self.repeats } else { 0 };
        let records = self.unfinished.keys().take_while(|id| Some(id.position) == unfinished);
        let activity = (repeats, records.count());
        Frontier { partition: None, unfinished, dropped: self.abandoned.lowest, activity }
    }

    /// Whether nothing is left that could yet finish.
    pub fn is_at_rest(&self) -> bool {
        self.unfinished.len() == self.abandoned.entries
    }

    /// Notes a record that has been read, and returns its entry unless it is not to run.
    pub fn begin(&mut self, position: u64, keys: Footprint) -> Option<EntryId> {
        let step = self.replay.as_mut().map_or(Step::Run, |replay| replay.step(position, &keys));
        self.replay.take_if(|replay| replay.is_over);
        if step == Step::Ignore {
            return None;
        }
        self.input_ended = false;
        self.repeats += u64::from(Some(position) == self.highest);
        if Some(position) > self.highest {
            self.before_highest = self.highest.replace(position);
            self.checksums.0 = self.checksums.1;
        }
        self.checksums.1 = self.checksums.1.wrapping_add(keys.checksum(position));
        let before = if Some(position) == self.highest {
            self.before_highest
        } else {
            self.went_back_from = self.highest;
            position.checked_sub(1)
        };
        let entry = Entry::new(before, self.checksums.0, keys);
        (step == Step::Run).then(|| self.insert(position, entry))
    }

    fn insert(&mut self, position: u64, entry: Entry) -> EntryId {
        self.serials += 1;
        let id = EntryId { position, serial: self.serials };
        self.unfinished.insert(id, entry);
        id
    }

    pub fn end_input(&mut self) {
        self.input_ended = true;
        self.replay.iter_mut().for_each(|replay| replay.end_input());
        self.replay.take_if(|replay| replay.is_over);
    }

    pub fn finish(&mut self, id: EntryId) {
        self.unfinished.remove(&id);
    }

    pub fn anchor(&mut self, id: EntryId, is_past: bool) -> Option<EntryId> {
        let entry = Entry { is_anchor: true, is_past, ..self.unfinished.get(&id)?.clone() };
        Some(self.insert(id.position, entry))
    }

    pub fn folded(&self, id: EntryId) -> Option<Folded> {
        let checksum_before = self.unfinished.get(&id)?.checksum_before;
        Some(Folded { position: id.position, checksum_before })
    }

    pub fn unfold(&mut self, anchor: EntryId, folded: Folded) -> Option<EntryId> {
        let Folded { position, checksum_before } = folded;
        let Entry { before, keys, .. } = self.unfinished.get(&anchor)?.clone();
        let before = if position == anchor.position { before } else { position.checked_sub(1) };
        Some(self.insert(position, Entry::new(before, checksum_before, keys)))
    }

    /// A dropped record needs no entry if an earlier one that it has to follow has been dropped too.
    pub fn abandon(&mut self, id: EntryId) {
        let Self { unfinished, abandoned, .. } = self;
        let Some(keys) = unfinished.get(&id).map(|entry| entry.keys.clone()) else { return };
        let is_lowest = abandoned.lowest.is_none_or(|lowest| id.position < lowest);
        abandoned.lowest = if is_lowest { Some(id.position) } else { abandoned.lowest };
        let rivals = keys.0.iter().flat_map(|key| key.rivals());
        let earlier = rivals.filter_map(|key| abandoned.first_by_key.get(&key)).min();
        if let Some(&earlier) = earlier.filter(|it| **it < id && unfinished.len() > FEW) {
            return merge(unfinished, id, earlier);
        }
        if abandoned.entries >= MAX_ABANDONED && !is_lowest {
            unfinished.remove(&id);
            abandoned.unlisted_from =
                abandoned.unlisted_from.into_iter().chain([id.position]).min();
            return;
        }
        abandoned.entries += 1;
        for &key in &keys.0 {
            let first = abandoned.first_by_key.entry(key).or_insert(id);
            let later = std::mem::replace(first, id.min(*first));
            // An entry with other keys may stand for records that do not have this one.
            let is_alike = |later: &Entry| later.keys.0[..] == [key.as_writer()];
            if later > id && unfinished.len() > FEW && unfinished.get(&later).is_some_and(is_alike)
            {
                merge(unfinished, later, id);
                abandoned.entries -= 1;
            }
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        if let Some(replay) = &self.replay {
            return replay.snapshot.clone();
        }
        let mut snapshot = Snapshot::at(self.finished(), self.is_unique);
        let Some(whole) = self.highest_whole().filter(|_| snapshot.position >= self.went_back_from)
        else {
            return snapshot;
        };
        let checksum =
            if Some(whole) == self.highest { self.checksums.1 } else { self.checksums.0 };
        let (mut lagging, mut has_anchor) = (LaggingKeys::default(), false);
        // The checksum before the last listed record, and whether an unlisted one may follow that.
        let (mut start, mut has_unlisted) = (0, false);
        let mut end_stretch = |listed: &mut Vec<Listed>, end: u32, has_unlisted: bool| {
            let checksum = end.wrapping_sub(std::mem::replace(&mut start, end));
            listed
                .last_mut()
                .into_iter()
                .for_each(|it| it.stretch = has_unlisted.then_some(checksum));
        };
        let mut previous = None;
        for (id, entry) in self.unfinished.iter().take_while(|(id, _)| id.position <= whole) {
            let is_first_here = previous.replace(id.position) != Some(id.position);
            if self.unfinished.len() > FEW && !entry.is_anchor && lagging.block(&entry.keys) {
                has_unlisted = true;
                continue;
            }
            // Nothing unfinished is skipped at a listed position, so a stretch of that alone needs no check.
            let is_next = snapshot.listed.last().is_some_and(|it| id.position - it.position <= 1);
            end_stretch(&mut snapshot.listed, entry.checksum_before, has_unlisted && !is_next);
            let is_finished = entry.is_past && is_first_here && self.is_unique;
            snapshot.listed.push(Listed { is_finished, ..Listed::new(id.position, &entry.keys) });
            lagging.add(&entry.keys);
            has_anchor |= entry.is_anchor;
            has_unlisted = has_anchor;
        }
        end_stretch(&mut snapshot.listed, checksum, has_unlisted);
        snapshot.high = whole;
        let is_too_high = |from| snapshot.listed.partition_point(|it| it.position <= from);
        match self.abandoned.unlisted_from.filter(|&from| from <= whole).map(is_too_high) {
            Some(listed) => snapshot.with_listed(listed.saturating_sub(1)),
            None => snapshot.with_listed(usize::MAX),
        }
    }
}

/// Has the entry `earlier` stand for the entry `later` too.
fn merge(unfinished: &mut BTreeMap<EntryId, Entry>, later: EntryId, earlier: EntryId) {
    unfinished.remove(&later);
    unfinished.entry(earlier).and_modify(|entry| entry.is_anchor = true);
}

#[cfg(all(test, not(lockset_loom)))]
mod tests {
    use super::*;

    /// Finishes the even positions behind a stuck one, drops the odd, and counts the entries left.
    fn entries_after_drops(key: impl Fn(u64) -> u64) -> usize {
        let mut positions = Positions::default();
        let stuck = positions.begin(0, Footprint::default()).unwrap();
        for value in 1..100_000 {
            let keys = Footprint([KeyHash(key(value) << 1)].into_iter().collect());
            let id = positions.begin(value, keys).unwrap();
            if value % 2 == 0 { positions.finish(id) } else { positions.abandon(id) }
        }
        positions.finish(stuck);
        assert_eq!((positions.finished(), positions.is_at_rest()), (Some(0), true));
        positions.unfinished.len()
    }

    #[test]
    fn records_behind_a_stuck_one_take_bounded_memory_once_they_finish_or_are_dropped() {
        assert!(entries_after_drops(|_| 7) <= FEW);
        assert_eq!(entries_after_drops(|value| value), MAX_ABANDONED);
    }
}
