//! A record that no longer decodes comes out as an error, which holds its keys until it is dealt with.
//!
//! If it is from an earlier start, only the hashes of its keys are known. It then joins the queue of
//! one that an earlier record has brought to the table, if any has. It takes each of the others when
//! a later record brings it, just ahead of that record.

use std::sync::Arc;

use ahash::AHashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Spiller;
use crate::set::AnyHolds;
use crate::spill::channel::Message;
use crate::spill::entry::Entry;
use crate::stream::HandedBack;
use crate::stream::error::Outage;
use crate::stream::intake::SpillHost;
use crate::stream::progress::{KeyHash, Origin};
use crate::table::{Claim, Reason, Table};

/// Up to this many awaited keys are looked over in every round.
const FEW: usize = 16;

/// The keys of an error, which can come after it has gone to the user.
#[derive(Default)]
pub(super) struct Holder(Mutex<Keys>);

#[derive(Default)]
struct Keys {
    holds: Vec<Box<dyn AnyHolds>>,
    held_back: Option<Reason>,
    is_let_go: bool,
}

impl Holder {
    pub fn give(&self, holds: impl AnyHolds + 'static) {
        let mut keys = self.0.lock();
        if !keys.is_let_go {
            return keys.holds.push(Box::new(holds));
        }
        let held_back = keys.held_back;
        drop(keys);
        held_back.into_iter().for_each(|reason| holds.hold_back(reason));
    }

    fn is_settled(&self) -> bool {
        matches!(*self.0.lock(), Keys { is_let_go: true, held_back: None, .. })
    }
}

/// The error's end of a [`Holder`].
struct HolderHandle(Arc<Holder>);

impl AnyHolds for HolderHandle {
    fn hold_back(&self, reason: Reason) {
        self.0.0.lock().held_back = Some(reason);
    }
}

impl Drop for HolderHandle {
    fn drop(&mut self) {
        let mut keys = self.0.0.lock();
        keys.is_let_go = true;
        let (holds, held_back) = (std::mem::take(&mut keys.holds), keys.held_back);
        drop(keys);
        for holds in holds {
            held_back.into_iter().for_each(|reason| holds.hold_back(reason));
        }
    }
}

#[derive(Default)]
pub(super) struct Undecodables {
    /// The keys that errors are to take when they are next asked for.
    awaited: AHashMap<KeyHash, SmallVec<[Arc<Holder>; 1]>>,
    /// How many holders have been added to those since they were last looked over, and how many were left.
    added: (usize, usize),
    /// The holders of the entries that wait in a run and have other keys too, by number.
    queued: AHashMap<u64, Arc<Holder>>,
}

impl Undecodables {
    pub fn awaits_keys(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn forget_settled(&mut self) {
        let (added, left) = self.added;
        if self.awaits_keys() && (left <= FEW || added >= left) {
            self.awaited.retain(|_, holders| {
                holders.retain(|holder| !holder.is_settled());
                !holders.is_empty()
            });
            self.added = (0, self.awaited.values().map(SmallVec::len).sum());
        }
    }
}

impl Spiller {
    /// Has the errors that await any of these keys take it, before the record that is being placed.
    pub(super) fn follow_undecodables<K>(&mut self, table: &mut Table<K>, claims: &[Claim]) {
        if self.stored.is_none() && !self.undecodables.awaits_keys() {
            return;
        }
        let claims: AHashMap<_, _> =
            claims.iter().map(|it| (table.hash_of(it.key()), *it)).collect();
        for (key, hash) in self.arrivals[self.placed].keys.clone() {
            let (key, Some(&claim)) = (key.as_writer(), claims.get(&hash)) else { continue };
            if let Some(stored) = &mut self.stored {
                stored.keys.entry(key).or_insert_with(|| table.copy_claim(claim));
            }
            let holders = self.undecodables.awaited.remove(&key).unwrap_or_default();
            self.queue_holders(table, claim, holders);
        }
    }

    fn queue_holders<K>(
        &mut self,
        table: &mut Table<K>,
        key: Claim,
        holders: SmallVec<[Arc<Holder>; 1]>,
    ) {
        for holder in holders.into_iter().filter(|holder| !holder.is_settled()) {
            let tag = self.begin_run(table, key.key());
            self.extend_run(table, tag).holder = Some(holder);
        }
    }

    /// Deals with an entry from an earlier start that does not decode.
    pub(super) fn queue_undecodable<K>(
        &mut self,
        host: &mut SpillHost<'_, K>,
        entry: Entry,
        error: String,
    ) {
        let origin = host.tracker.as_mut().map(|tracker| tracker.arrive(None));
        let mut keys: Vec<_> = entry.keys.iter().map(|&key| KeyHash(key).as_writer()).collect();
        keys.sort_unstable();
        keys.dedup();
        let claim_on = |key: &KeyHash| Some((*key, *self.stored.as_ref()?.keys.get(key)?));
        let queue = keys.iter().find_map(claim_on);
        keys.retain(|key| queue.is_none_or(|(known, _)| known != *key));
        if !keys.is_empty() {
            let holder = self.undecodables.queued.entry(entry.number).or_default().clone();
            self.undecodables.added.0 += keys.len();
            for key in keys {
                self.undecodables.awaited.entry(key).or_default().push(holder.clone());
            }
        }
        let Some((key, claim)) = queue else {
            let position = Some(self.position_of(&entry));
            let origin = origin.map(|origin| Origin { position, ..origin });
            return drop(self.report_undecodable(entry, error, origin));
        };
        let mut table = host.set.table();
        let earlier = self.undecodables.awaited.remove(&key).unwrap_or_default();
        self.queue_holders(&mut table, claim, earlier);
        let open = self.open_run(&table, claim.key());
        let tag = open.unwrap_or_else(|| self.begin_run(&mut table, claim.key()));
        let run = self.extend_run(&mut table, tag);
        drop(table);
        run.unread += 1;
        let entry = Entry { run: run.number, origin: origin.map(|it| run.fold(it)), ..entry };
        self.outbox.push(Message::Append(entry));
    }

    /// Queues the error for an entry, and returns what holds its keys.
    pub(super) fn report_undecodable(
        &mut self,
        entry: Entry,
        error: String,
        origin: Option<Origin>,
    ) -> Arc<Holder> {
        let holder = self.undecodables.queued.remove(&entry.number).unwrap_or_default();
        let bytes = HandedBack::new(entry.bytes).with_keys(Some(HolderHandle(holder.clone())));
        self.errors.push_back((Outage::Undecodable(error, bytes), origin.into_iter().collect()));
        holder
    }
}
