//! A second grant, from outside the process, that a record needs after the table's.
//!
//! The table orders this process's own records, so only those that it has granted are asked for.
//! Their holds are deferred meanwhile, and go to their lanes when the answer comes. The second hold
//! is attached to the first in the set, so it is freed however that ends.

use std::sync::Arc;
use std::task::Waker;

use ahash::AHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Grant, Lane, Scheduler};
use crate::set::sync::Mutex;
use crate::set::{LockSet, SecondHold, TableAccess, WeakSet};
use crate::stream::buffer::Slot;
use crate::stream::error::Outage;
use crate::table::{HashedKey, HoldId, Reason, Shrink, Table};

/// How many records may wait for other processes before that stops the input. Each costs a store a
/// row, and a look in every round.
const MAX_QUEUED: usize = 1024;

/// The longest chunk whose records each have a token, since every grant uses up that many.
const MAX_TOKENS: usize = 1 << 16;

/// Whoever gives second grants, as a store does. It is never called under the set's mutex.
pub trait Granter<K>: Send {
    /// The name by which it knows a key.
    fn name(&self, key: &K) -> String;

    /// Asks for all of `names`, and for this many consecutive `tokens`, of which the reply has the
    /// first. Dropping what it returns gives the names up, granted or not.
    ///
    /// # Errors
    ///
    /// The reason for which the record is handed back.
    fn ask(
        &mut self,
        names: Vec<String>,
        tokens: u32,
        owner: Option<&Arc<str>>,
        reply: Reply<K>,
    ) -> Result<Arc<dyn SecondHold>, Reason>;

    /// An outage that the Lock has yet to report.
    fn take_outage(&mut self) -> Option<Outage>;
}

/// How a [`Granter`] answers one request, from any thread.
pub struct Reply<K> {
    inbox: Arc<Inbox<K>>,
    grant: Grant,
    chunk: Chunk,
}

/// The holds that share one second hold.
type Chunk = Arc<Mutex<SmallVec<[HoldId; 1]>>>;

struct Inbox<K> {
    set: WeakSet<K>,
    /// Each answer, with its token if it is a grant.
    answers: Mutex<Vec<(Grant, Option<u64>)>>,
    waker: Waker,
}

impl<K> Reply<K> {
    /// The request is waiting for another process.
    pub fn queued(&self) {
        self.inbox.answers.lock().push((self.grant, None));
        self.wake();
    }

    /// The request has been granted, with this fencing token.
    pub fn granted(&self, token: u64) {
        if let Some(set) = self.inbox.set.upgrade() {
            set.table().confirm(self.grant.hold, token);
        }
        self.inbox.answers.lock().push((self.grant, Some(token)));
        self.wake();
    }

    /// The second hold has been lost, as its [`loss`](SecondHold::loss) now says.
    pub fn lost(&self) {
        let holds = self.chunk.lock().clone();
        if let Some(set) = self.inbox.set.upgrade() {
            let mut table = set.table();
            holds.into_iter().for_each(|hold| table.check_second_grant(hold));
        }
    }

    /// Has the Lock look for an outage.
    pub fn wake(&self) {
        self.inbox.waker.wake_by_ref();
    }
}

/// A record in the buffer of a Lock that needs second grants.
#[derive(Default)]
struct Entry {
    names: Vec<String>,
    /// While its hold is deferred.
    asked: Option<Asked>,
    chunk: Option<Chunk>,
    token: u64,
}

struct Asked {
    hold: HoldId,
    lane: Lane,
    is_answered: bool,
}

pub(crate) struct SecondGrants<K> {
    granter: Box<dyn Granter<K>>,
    inbox: Arc<Inbox<K>>,
    entries: AHashMap<Slot, Entry>,
    /// Deferred in this round, and to be asked for after it.
    unasked: Vec<Grant>,
    /// How many tokens each grant comes with.
    tokens: u32,
    deferred: usize,
    unanswered_new: usize,
}

impl<K> SecondGrants<K> {
    pub fn new(granter: Box<dyn Granter<K>>, set: &LockSet<K>, waker: Waker) -> Self {
        let inbox = Arc::new(Inbox { set: WeakSet::new(set), answers: Mutex::default(), waker });
        let (entries, unasked) = (AHashMap::new(), Vec::new());
        Self { granter, inbox, entries, unasked, tokens: 1, deferred: 0, unanswered_new: 0 }
    }
}

impl<K> SecondGrants<K> {
    /// In the pair, each row of a chunk can be unlocked alone by its token, so a repeated reply must
    /// match no other. Returns how long a chunk may then be.
    pub(in crate::stream) fn give_each_record_a_token(&mut self, chunk_limit: usize) -> usize {
        self.tokens = chunk_limit.min(MAX_TOKENS) as u32;
        self.tokens as usize
    }

    /// Names the keys of a record that has just been read, before the table takes them.
    pub(in crate::stream) fn note_arrival(&mut self, slot: Slot, keys: &[HashedKey<K>]) {
        let names = keys.iter().map(|key| self.granter.name(&key.key)).collect();
        self.entries.insert(slot, Entry { names, ..Entry::default() });
    }

    /// How many records to count as read already: the new ones that the store has not answered for,
    /// or, if that is more, the excess of its queue. Otherwise a slow store would have the input read on.
    pub(in crate::stream) fn pending(&self) -> usize {
        self.unanswered_new.max(self.deferred.saturating_sub(MAX_QUEUED))
    }

    pub(in crate::stream) fn take_outage(&mut self) -> Option<Outage> {
        self.granter.take_outage()
    }

    /// Sets a grant aside, to go to `lane` when it has its second grant.
    pub(in crate::stream) fn defer(&mut self, table: &mut Table<K>, lane: Lane, grant: Grant) {
        if table.hold_state(grant.hold).is_some() {
            table.defer(grant.hold);
            let asked = Asked { hold: grant.hold, lane, is_answered: false };
            self.entries.entry(grant.slot).or_default().asked = Some(asked);
            self.unasked.push(grant);
            self.deferred += 1;
            self.unanswered_new += usize::from(lane == Lane::New);
        }
    }

    /// Defers a grant again if it has lost its second grant while it was in its lane.
    pub(super) fn ask_again_if_lost(
        &mut self,
        table: &mut TableAccess<'_, K>,
        lane: Lane,
        grant: Grant,
    ) -> bool {
        table.second_loss(grant.hold).map(|_| self.defer(table, lane, grant)).is_some()
    }

    /// Gives the `nth` record after the lead of a chunk the second grant of that lead.
    pub(super) fn share(
        &mut self,
        table: &mut TableAccess<'_, K>,
        lead: Grant,
        follower: Grant,
        nth: usize,
    ) {
        let Entry { token, chunk, .. } = &self.entries[&lead.slot];
        let token = token + if self.tokens > 1 { nth as u64 } else { 0 };
        chunk.iter().for_each(|chunk| chunk.lock().push(follower.hold));
        table.share_second(lead.hold, follower.hold);
        table.set_token(follower.hold, token);
        self.entries.entry(follower.slot).or_default().token = token;
    }

    /// Asks for what has been deferred in this round.
    pub(in crate::stream) fn ask(&mut self, set: &LockSet<K>, owner: Option<&Arc<str>>) {
        if self.unasked.is_empty() {
            return;
        }
        let mut asks = Vec::new();
        for grant in std::mem::take(&mut self.unasked) {
            let Some(entry) = self.entries.get_mut(&grant.slot) else { continue };
            let chunk = entry.chunk.insert(Arc::new(Mutex::new(smallvec![grant.hold]))).clone();
            let reply = Reply { inbox: self.inbox.clone(), grant, chunk };
            asks.push((
                grant.hold,
                self.granter.ask(entry.names.clone(), self.tokens, owner, reply),
            ));
        }
        // Declared before the access, so that they are dropped after it.
        let mut unwanted = Vec::new();
        let mut table = set.table();
        for (hold, asked) in asks {
            match asked {
                Ok(second) => unwanted.extend(table.attach(hold, second)),
                Err(reason) => _ = table.revoke(hold, reason),
            }
            table.step();
        }
    }

    /// Sends the records that have been granted to their lanes.
    pub(in crate::stream) fn collect_answers(&mut self, scheduler: &mut Scheduler) {
        let answers = std::mem::take(&mut *self.inbox.answers.lock());
        for (grant, token) in answers {
            let Some(entry) = self.entries.get_mut(&grant.slot) else { continue };
            let Some(asked) = entry.asked.as_mut().filter(|asked| asked.hold == grant.hold) else {
                continue;
            };
            let was_answered = std::mem::replace(&mut asked.is_answered, true);
            self.unanswered_new -= usize::from(!was_answered && asked.lane == Lane::New);
            if let Some(token) = token {
                scheduler.push(asked.lane, grant);
                (entry.asked, entry.token) = (None, token);
                self.deferred -= 1;
            }
        }
    }

    /// The hold of a record that is waiting for its second grant.
    pub(in crate::stream) fn deferred_hold(&self, slot: Slot) -> Option<HoldId> {
        Some(self.entries.get(&slot)?.asked.as_ref()?.hold)
    }

    /// Forgets records that are leaving the buffer, and returns their tokens.
    pub(in crate::stream) fn take(&mut self, slots: &[Slot]) -> Vec<u64> {
        let mut tokens = Vec::with_capacity(slots.len());
        for slot in slots {
            let entry = self.entries.remove(slot).unwrap_or_default();
            if let Some(asked) = entry.asked {
                self.deferred -= 1;
                self.unanswered_new -= usize::from(!asked.is_answered && asked.lane == Lane::New);
            }
            tokens.push(entry.token);
        }
        self.entries.shrink_if_sparse();
        tokens
    }
}
