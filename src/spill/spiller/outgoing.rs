//! From the buffer to the disk.

use smallvec::SmallVec;

use super::run::Run;
use super::{SHARE, Spiller, guarded};
use crate::set::Key;
use crate::spill::channel::Message;
use crate::spill::entry::Entry;
use crate::stream::buffer::{Arrivals, Placement, Slot};
use crate::stream::intake::SpillHost;
use crate::stream::progress::{KeyHash, Position};
use crate::table::{Access, Claim, KeyId, Table};

/// A record that has been read in this round.
pub(super) struct Arrival {
    pub slot: Slot,
    /// The hashes of its keys, as they are stored and as the table has them, if the backlog is lasting.
    pub keys: SmallVec<[(KeyHash, u32); 1]>,
    /// Its entry, if it is from an earlier start.
    pub stored: Option<Entry>,
    /// The tag of the run that it has joined.
    pub run: Option<u32>,
}

impl Spiller {
    /// Lists the arrivals that are not listed yet, for a lasting backlog.
    pub(super) fn list_arrivals<K: Key>(&mut self, arrivals: &Arrivals<K>) {
        for (slot, keys) in arrivals.iter_from(self.arrivals.len()) {
            let keys = keys.iter().map(|key| (KeyHash::of(key), key.hash)).collect();
            self.arrivals.push(Arrival { slot, keys, stored: None, run: None });
        }
    }

    /// A record with one key, which it writes, joins the run at the end of that key's queue. It
    /// begins one if the queue has its share of half the buffer.
    pub(super) fn choose_place<K>(
        &mut self,
        table: &mut Table<K>,
        slot: Slot,
        claims: &[Claim],
        capacity: usize,
    ) -> Placement {
        if self.status.is_lasting {
            self.placed +=
                self.arrivals[self.placed..].iter().take_while(|it| it.slot != slot).count();
            self.follow_undecodables(table, claims);
        }
        let &[claim] = claims else { return Placement::Memory };
        let (key, depth) = (claim.key(), table.depth(claim.key()) as usize);
        let is_refused = depth >= table.terms(self.client).max_waiting_per_key;
        if claim.access() == Access::Shared || is_refused || table.is_free(claims) {
            return Placement::Memory;
        }
        let room = (capacity / 2).saturating_sub(table.held_and_waiting(self.client).1);
        let tag = match (self.open_run(table, key), table.last_run(key)) {
            (Some(tag), _) => tag,
            (None, None) if depth >= room / SHARE => self.begin_run(table, key),
            // A record in memory between any two runs keeps their number within the buffer's limit.
            (None, _) => return Placement::Memory,
        };
        self.extend_run(table, tag);
        table.drop_claim(claim);
        if self.status.is_lasting {
            self.arrivals[self.placed].run = Some(tag);
        } else {
            self.arrivals.push(Arrival {
                slot,
                keys: SmallVec::new(),
                stored: None,
                run: Some(tag),
            });
        }
        Placement::Disk
    }

    /// The run at the end of a key's queue, if this Lock can add records to it.
    pub(super) fn open_run<K>(&self, table: &Table<K>, key: KeyId) -> Option<u32> {
        let (client, tag) = table.last_run(key)?;
        let has_room = |run: &Run| run.holder.is_none() && run.records < u32::MAX / 2;
        (client == self.client && has_room(&self.runs[&tag])).then_some(tag)
    }

    pub(super) fn begin_run<K>(&mut self, table: &mut Table<K>, key: KeyId) -> u32 {
        while self.runs.contains_key(&(self.next_run as u32)) {
            self.next_run += 1;
        }
        let (number, tag) = (self.next_run, self.next_run as u32);
        self.next_run += 1;
        self.runs.insert(tag, Run::new(number, table.begin_run(self.client, key, tag)));
        tag
    }

    pub(super) fn extend_run<K>(&mut self, table: &mut Table<K>, tag: u32) -> &mut Run {
        let run = self.runs.get_mut(&tag).expect("a run is extended while it is in its queue");
        table.extend_run(run.id);
        run.records += 1;
        run
    }

    /// Sends the round's arrivals to the worker, outside the mutex.
    pub(super) fn send_arrivals<K>(&mut self, host: &mut SpillHost<'_, K>) {
        let mut arrivals = std::mem::take(&mut self.arrivals);
        for Arrival { slot, keys, stored, run } in arrivals.drain(..) {
            let is_new = stored.is_none();
            let mut entry = stored.unwrap_or_else(|| self.encode(host, slot));
            entry.keys = keys.iter().map(|(key, _)| key.0).collect();
            if let Some(run) = run.and_then(|tag| self.runs.get_mut(&tag)) {
                entry.origin = if entry.bytes.is_empty() {
                    run.in_memory.insert(entry.number, slot);
                    None
                } else {
                    host.remove(slot).map(|origin| run.fold(origin))
                };
                run.unread += 1;
                self.outbox.push(Message::Append(Entry { run: run.number, ..entry }));
            } else if let Some(tracker) = host.tracker.as_mut().filter(|_| !entry.bytes.is_empty())
            {
                tracker.set_position(slot, self.position_of(&entry));
                self.outbox.extend(is_new.then_some(Message::Keep(entry)));
            }
        }
        (self.arrivals, self.placed) = (arrivals, 0);
    }

    fn encode<K>(&mut self, host: &mut SpillHost<'_, K>, slot: Slot) -> Entry {
        let bytes = guarded(|| host.buffer.encode(slot)).unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.has_warned, true) {
                let set = host.set.name();
                tracing::warn!(set, error, "a record cannot be encoded, and so stays in memory");
            }
            Vec::new()
        });
        self.next_entry += 1;
        Entry { run: 0, number: self.next_entry - 1, keys: SmallVec::new(), origin: None, bytes }
    }

    /// The position whose finishing deletes an entry of a lasting backlog.
    pub(super) fn position_of(&self, entry: &Entry) -> Position {
        Position::kept_by(self.backlog.0.file.clone(), entry.number)
    }
}
