//! Takes runs out of the table before their turn.

use std::collections::BTreeMap;

use super::Spiller;
use super::incoming::{MAX_BYTES, MAX_ENTRIES};
use crate::set::{Key, TableAccess};
use crate::spill::channel::{Message, Read, Source};
use crate::spill::entry::Entry;
use crate::stream::buffer::{Arrivals, Slot};
use crate::stream::intake::SpillHost;
use crate::table::Reason;

/// The handing back of what a drain has left in a temporary backlog: in the order of arrival, and
/// no faster than it is taken.
#[derive(Default)]
pub(super) struct Returning {
    loaded: BTreeMap<u64, Entry>,
    /// Every entry up to this number has been loaded.
    through: u64,
    is_asked_for: bool,
    /// The lowest sequence number that has not been handed back.
    pub from_sequence: u64,
}

impl Returning {
    pub fn receive(&mut self, from: Source, entries: Vec<Entry>) {
        if let Source::RunsBelow(_) = from {
            self.through = entries.last().map_or(u64::MAX, |last| last.number);
            self.is_asked_for = false;
        }
        self.loaded.extend(entries.into_iter().map(|entry| (entry.number, entry)));
    }
}

impl Spiller {
    /// With ordered outputs the records stay, since each has to give up its own turn.
    pub(super) fn drop_revoked<K>(&mut self, host: &mut SpillHost<'_, K>) {
        if self.returning.is_some() || host.tracker.as_ref().is_some_and(|it| it.is_ordered()) {
            return;
        }
        let mut runs = std::mem::take(&mut self.runs);
        runs.retain(|_, run| {
            let records = run.forget_revoked();
            run.records -= records;
            if records > 0 {
                host.set.table().withdraw_from_run(run.id, records, None);
            }
            if run.records == 0 {
                host.set.table().end_run(run.id);
                self.end_run(run);
            }
            run.records > 0
        });
        self.runs = runs;
    }

    pub(super) fn withdraw_all<K>(
        &mut self,
        table: &mut TableAccess<'_, K>,
        reason: Option<Reason>,
    ) -> Vec<Slot> {
        self.end_stored(table);
        self.due.clear();
        let (mut returning, mut in_memory) = (Returning::default(), Vec::new());
        for run in self.runs.values_mut().filter(|run| run.records > 0) {
            table.withdraw_from_run(run.id, std::mem::take(&mut run.records), reason);
            table.end_run(run.id);
            table.step();
            in_memory.extend(std::mem::take(&mut run.in_memory).into_values());
            run.from = run.loaded.front().map_or(run.from, |first| first.number);
            returning.loaded.extend(run.loaded.drain(..).map(|entry| (entry.number, entry)));
        }
        if self.status.is_lasting {
            // They have no positions, and the keys that a holder had have gone with its error.
            self.runs.clear();
        } else if reason.is_some() && !self.runs.is_empty() {
            self.returning = Some(returning);
        }
        in_memory
    }

    pub(super) fn hand_back_some<K: Key>(&mut self, host: &mut SpillHost<'_, K>) {
        let Some(mut returning) = self.returning.take() else { return };
        let mut runs = std::mem::take(&mut self.runs);
        while let Some(entry) =
            returning.loaded.first_entry().filter(|it| *it.key() <= returning.through)
        {
            let entry = entry.remove();
            let run = runs.get_mut(&(entry.run as u32)).filter(|run| run.number == entry.run);
            // The disk still has some entries that came back before.
            let is_new =
                |run: &&mut super::Run| entry.number >= run.from && !run.is_forgotten(&entry);
            let Some(run) = run.filter(is_new).filter(|_| !entry.bytes.is_empty()) else {
                continue;
            };
            run.from = entry.number + 1;
            returning.from_sequence = entry.origin.map_or(0, |origin| origin.sequence + 1);
            match self.restore(host, run, &entry, &mut Arrivals::default()) {
                Ok(slot) => host.refuse(slot, Reason::Drained),
                Err(error) => {
                    let origin = self.origin_of(run, &entry);
                    self.report_undecodable(entry, error, origin);
                }
            }
        }
        if returning.through == u64::MAX {
            self.waker.wake_by_ref();
            return self.outbox.extend(runs.values().map(|run| Message::Forget(run.number)));
        }
        if !std::mem::replace(&mut returning.is_asked_for, true) {
            let from = Source::RunsBelow(u64::MAX);
            self.outbox.push(Message::Read(Read { from, entries: MAX_ENTRIES, bytes: MAX_BYTES }));
        }
        (self.runs, self.returning) = (runs, Some(returning));
    }
}
