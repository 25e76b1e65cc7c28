//! From the disk to the buffer.

use super::run::Run;
use super::{SHARE, Spiller, guarded};
use crate::set::{Holds, Key};
use crate::spill::channel::{Message, Read, Source};
use crate::spill::entry::{Entry, RunNumber};
use crate::stream::buffer::{Arrivals, Slot};
use crate::stream::intake::SpillHost;
use crate::stream::progress::Origin;
use crate::table::{Reason, Shrink};

/// The most that one read brings back.
pub(super) const MAX_ENTRIES: usize = 1024;
pub(super) const MAX_BYTES: usize = 1 << 20;

impl Spiller {
    /// Takes in the answer to a read of up to `asked` entries of a run.
    pub(super) fn receive(&mut self, number: RunNumber, asked: usize, entries: Vec<Entry>) {
        self.loading -= asked;
        let Some(run) = self.runs.get_mut(&(number as u32)).filter(|run| run.number == number)
        else {
            return;
        };
        run.from = entries.last().map_or(run.from, |last| last.number + 1);
        (run.unread, run.is_asked_for) = (run.unread - entries.len() as u64, false);
        self.loading += entries.len();
        run.loaded.extend(entries);
        self.due.extend(run.is_due.then_some(number as u32));
    }

    pub(super) fn refill_due<K: Key>(&mut self, host: &mut SpillHost<'_, K>) {
        for tag in std::mem::take(&mut self.due) {
            let Some(mut run) = self.runs.remove(&tag) else { continue };
            if run.is_due {
                self.refill_run(host, &mut run);
            }
            if run.records > 0 {
                self.runs.insert(tag, run);
            } else {
                self.end_run(&run);
            }
        }
        self.runs.shrink_if_sparse();
    }

    /// Forgets a run that has left the table.
    pub(super) fn end_run(&mut self, run: &Run) {
        self.loading -= run.loaded.len();
        if run.unread > 0 && !self.status.is_lasting {
            self.outbox.push(Message::Forget(run.number));
        }
    }

    /// Moves what has been loaded of a run that is due into its queue, and asks for more.
    fn refill_run<K: Key>(&mut self, host: &mut SpillHost<'_, K>, run: &mut Run) {
        if self.leave_for_next_start(host, run) {
            return;
        }
        let (slots, undecodable) = self.restore_loaded(host, run);
        let holder = undecodable.or_else(|| run.holder.take());
        let mut table = host.set.table();
        let hold = holder.is_some().then(|| table.park_from_run(run.id));
        for &slot in &slots {
            host.buffer.note_waiting(slot, table.take_from_run(run.id, slot));
        }
        let taken = slots.len() + usize::from(hold.is_some());
        run.records -= taken as u32;
        run.is_due = taken == 0;
        if run.records == 0 {
            table.end_run(run.id);
        } else if taken > 0 {
            table.advance_run(run.id);
        }
        let waiting = table.held_and_waiting(self.client).1;
        drop(table);
        if let Some((holder, hold)) = holder.zip(hold) {
            holder.give(Holds { set: host.set.clone(), ids: [hold].into() });
        }

        // Only keys that move come here, so they have a quarter of the buffer that stuck keys cannot take.
        let room = (host.capacity - host.capacity / 4).saturating_sub(waiting + self.loading);
        let entries = (room / SHARE).clamp(1, MAX_ENTRIES);
        let is_wanted = run.records > 0 && (run.is_due || entries > 1);
        if is_wanted && run.unread > 0 && run.loaded.is_empty() && !run.is_asked_for {
            (run.is_asked_for, self.loading) = (true, self.loading + entries);
            let from = Source::Run(run.number, run.from);
            self.outbox.push(Message::Read(Read { from, entries, bytes: MAX_BYTES }));
        }
    }

    /// A drain holds a key back if its record cannot finish in time. What a lasting backlog has of
    /// that key need not be read only to be stored again.
    fn leave_for_next_start<K>(&mut self, host: &mut SpillHost<'_, K>, run: &mut Run) -> bool {
        if !self.status.is_lasting {
            return false;
        }
        let mut table = host.set.table();
        let key = table.key_of_run(run.id);
        let is_left = table.why_held_back(self.client, key) == Some(Reason::Drained);
        if is_left {
            table.withdraw_from_run(
                run.id,
                std::mem::take(&mut run.records),
                Some(Reason::Drained),
            );
            table.end_run(run.id);
            run.in_memory.values().for_each(|&slot| host.refuse(slot, Reason::Drained));
        }
        is_left
    }

    /// Puts a run's loaded records in the buffer, up to one that does not decode. If that is the
    /// first, it becomes an error, and what is to hold its key is returned.
    fn restore_loaded<K: Key>(
        &mut self,
        host: &mut SpillHost<'_, K>,
        run: &mut Run,
    ) -> (Vec<Slot>, Option<std::sync::Arc<super::undecodable::Holder>>) {
        let (mut slots, mut restored, mut holder) = (Vec::new(), Arrivals::default(), None);
        while holder.is_none()
            && let Some(entry) = run.loaded.pop_front()
        {
            if !run.is_forgotten(&entry) {
                match self.restore(host, run, &entry, &mut restored) {
                    Ok(slot) => slots.push(slot),
                    Err(_) if !slots.is_empty() => {
                        run.loaded.push_front(entry);
                        break;
                    }
                    Err(error) => {
                        let origin = self.origin_of(run, &entry);
                        holder = Some(self.report_undecodable(entry, error, origin));
                    }
                }
            }
            self.loading -= 1;
        }
        if run.loaded.is_empty() {
            run.loaded = Default::default();
        }
        host.note_restored(&mut restored);
        (slots, holder)
    }

    /// Gives an entry's record a slot and its origin, or says why it does not decode.
    pub(super) fn restore<K>(
        &mut self,
        host: &mut SpillHost<'_, K>,
        run: &mut Run,
        entry: &Entry,
        restored: &mut Arrivals<K>,
    ) -> Result<Slot, String> {
        if let Some(slot) = run.in_memory.remove(&entry.number) {
            self.outbox.extend(self.status.is_lasting.then_some(Message::Finish(entry.number)));
            return Ok(slot);
        }
        restored.drop_stray_keys();
        let slot = guarded(|| host.buffer.decode(&entry.bytes, host.set, restored))?;
        if let Some((tracker, origin)) = host.tracker.as_mut().zip(self.origin_of(run, entry)) {
            tracker.store(slot, origin);
        }
        Ok(slot)
    }

    pub(super) fn origin_of(&self, run: &mut Run, entry: &Entry) -> Option<Origin> {
        let mut origin = run.unfold(entry.origin?);
        if self.status.is_lasting {
            origin.position = Some(self.position_of(entry));
        }
        Some(origin)
    }
}
