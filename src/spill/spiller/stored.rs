//! The records that an earlier start has left. They are read before the input, in the order of
//! their arrival, and ask for their keys as new records do. So the key function may have changed,
//! and no key has to be stored.

use std::collections::VecDeque;

use ahash::AHashMap;

use super::incoming::{MAX_BYTES, MAX_ENTRIES};
use super::{Spiller, guarded};
use crate::set::Key;
use crate::spill::channel::{Message, Read, Source};
use crate::spill::entry::Entry;
use crate::stream::intake::SpillHost;
use crate::stream::progress::KeyHash;
use crate::table::Claim;

#[derive(Default)]
pub(super) struct Stored {
    loaded: VecDeque<Entry>,
    is_asked_for: bool,
    has_ended: bool,
    /// The keys of the records so far, by which one that does not decode finds its queue.
    pub keys: AHashMap<KeyHash, Claim>,
}

impl Stored {
    pub fn receive(&mut self, entries: Vec<Entry>) {
        (self.is_asked_for, self.has_ended) = (false, entries.is_empty());
        self.loaded.extend(entries);
    }
}

impl Spiller {
    pub(super) fn read_some_stored<K: Key>(
        &mut self,
        host: &mut SpillHost<'_, K>,
        wanted: usize,
    ) -> usize {
        let mut items = 0;
        while items < wanted
            && let Some(entry) = self.stored.as_mut().and_then(|stored| stored.loaded.pop_front())
        {
            host.arrivals.drop_stray_keys();
            match guarded(|| host.buffer.decode(&entry.bytes, host.set, host.arrivals)) {
                Ok(slot) => {
                    if let Some(tracker) = &mut host.tracker {
                        let origin = tracker.arrive(None);
                        tracker.store(slot, origin);
                    }
                    self.list_arrivals(host.arrivals);
                    self.arrivals.last_mut().expect("it has been listed").stored = Some(entry);
                }
                // It could not be encoded, and went with the process that had it.
                Err(_) if entry.bytes.is_empty() => self.outbox.push(Message::Finish(entry.number)),
                // The records before it have to join their queues first.
                Err(_) if !self.arrivals.is_empty() => {
                    self.stored.as_mut().expect("it was just used").loaded.push_front(entry);
                    break;
                }
                Err(error) => self.queue_undecodable(host, entry, error),
            }
            items += 1;
        }
        host.arrivals.drop_stray_keys();

        let Some(stored) = &mut self.stored else { return items };
        if !stored.has_ended && !stored.is_asked_for && stored.loaded.len() < MAX_ENTRIES / 2 {
            stored.is_asked_for = true;
            let from = Source::RunsBelow(self.backlog.0.start.run);
            self.outbox.push(Message::Read(Read { from, entries: MAX_ENTRIES, bytes: MAX_BYTES }));
        } else if stored.has_ended && stored.loaded.is_empty() && self.arrivals.is_empty() {
            self.end_stored(&mut host.set.table());
        }
        items
    }

    pub(super) fn end_stored<K>(&mut self, table: &mut crate::set::TableAccess<'_, K>) {
        for claim in self.stored.take().into_iter().flat_map(|stored| stored.keys.into_values()) {
            table.drop_claim(claim);
            table.step();
        }
    }
}
