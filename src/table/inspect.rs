//! Read-only views. They go by ranges of ids, so that a large table can be scanned a piece at a time.

use std::ops::Range;

use smallvec::SmallVec;

use super::hold::Hold;
use super::{
    Access, Claim, ClientId, HashedKey, HoldId, KeyId, MeterId, Nanos, State, Table, Terms,
};

/// One key of a hold.
#[derive(Clone, Copy, Debug)]
pub struct HoldView {
    pub id: HoldId,
    pub token: u64,
    /// The serial at which it was first used or, until then, granted.
    pub started: u64,
    /// Whether this is the first of its keys.
    pub is_lead: bool,
    pub key: KeyId,
    pub client: ClientId,
    pub meter: MeterId,
    pub state: State,
    pub access: Access,
    /// The length of the key's queue.
    pub depth: u32,
    /// The serial since which the key has had waiters and no release, if it has waiters.
    pub blocking_since: Option<u64>,
}

impl<K> Table<K> {
    /// How many keys are in use.
    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    pub fn key(&self, id: KeyId) -> &K {
        &self.keys[id].key
    }

    /// The hash that the key came with.
    #[cfg(feature = "spill")]
    pub fn hash_of(&self, id: KeyId) -> u32 {
        self.keys[id].hash
    }

    /// A number above every serial so far.
    pub fn upcoming_serial(&self) -> u64 {
        self.serials.upcoming()
    }

    /// The end of the range that covers every hold and waiter.
    pub fn end(&self) -> usize {
        self.holds.end().max(self.waiters.end())
    }

    pub fn holds_in(&self, ids: Range<usize>) -> impl Iterator<Item = HoldView> {
        ids.filter_map(|id| self.view(self.holds.get(id as u32)?))
    }

    /// The meter, key and queue length of each waiter.
    pub fn waiters_in(&self, ids: Range<usize>) -> impl Iterator<Item = (MeterId, KeyId, u32)> {
        let waiters = ids.filter_map(|id| self.waiters.get(id as u32));
        waiters.map(|one| (self.clients[one.client].meter, one.key, self.keys[one.key].depth))
    }

    pub fn terms(&self, client: ClientId) -> &Terms {
        &self.clients[client].terms
    }

    /// The serial at which a client last began to listen.
    pub fn last_seen(&self, client: ClientId) -> u64 {
        self.clients[client].last_seen
    }

    pub fn lease_left(&self, id: HoldId) -> Option<Nanos> {
        let hold =
            self.live(id).filter(|hold| !matches!(hold.state, State::Paused | State::Deferred));
        self.deadlines.time_left(hold?.deadline)
    }

    pub fn client_of(&self, id: HoldId) -> Option<ClientId> {
        Some(self.live(id)?.client)
    }

    /// The claims that a hold has. They stay its own: [copy](Self::copy_claim) one to keep it.
    pub fn claims_of(&self, id: HoldId) -> SmallVec<[Claim; 2]> {
        let keys = std::iter::successors(self.live(id), |hold| self.holds.get(hold.sibling));
        keys.filter_map(Hold::key)
            .map(|key| Claim { key, access: self.keys[key].held_as })
            .collect()
    }

    /// The holders of a key, oldest first.
    pub(super) fn holders(&self, key: KeyId) -> impl Iterator<Item = &Hold> {
        let first = self.holds.get(self.keys[key].holders.head);
        std::iter::successors(first, |hold| self.holds.get(hold.links.next))
    }

    #[inline]
    fn view(&self, hold: &Hold) -> Option<HoldView> {
        let (entry, lead) = (&self.keys[hold.key()?], &self.holds[hold.lead]);
        Some(HoldView {
            id: hold.id(),
            token: hold.token,
            started: lead.started,
            is_lead: std::ptr::eq(hold, lead),
            key: hold.key()?,
            client: hold.client,
            meter: self.clients[hold.client].meter,
            state: lead.state,
            access: entry.held_as,
            depth: entry.depth,
            blocking_since: (entry.depth > 0)
                .then(|| entry.unmoved_since.max(self.holds[entry.holders.tail].serial)),
        })
    }
}

impl<K: Eq> Table<K> {
    pub fn find(&self, key: &HashedKey<&K>) -> Option<KeyId> {
        self.keys.find(key.hash, key.key)
    }

    /// The holders of a key, oldest first, and the length of its queue.
    pub fn look_up(&self, key: &HashedKey<&K>) -> (Vec<HoldView>, u32) {
        let Some(key) = self.find(key) else { return (Vec::new(), 0) };
        (self.holders(key).filter_map(|hold| self.view(hold)).collect(), self.keys[key].depth)
    }
}
