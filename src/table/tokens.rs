//! Holds that are named from outside by their token, as detached ones are.

use super::hold::Hold;
use super::pool::NIL;
use super::{Access, HashedKey, HoldId, KeyId, State, Table};

impl<K> Table<K> {
    /// Gives a hold the token that its holder is to be told.
    pub fn set_token(&mut self, id: HoldId, token: u64) {
        let mut index = if self.live(id).is_some() { id.index } else { NIL };
        while let Some(hold) = self.holds.get_mut(index) {
            if hold.is_indexed {
                self.by_token.remove(&(hold.token, index));
                self.by_token.insert((token, index));
            }
            (hold.token, index) = (token, hold.sibling);
        }
    }

    /// Leaves a hold in place until a release names it.
    pub fn detach(&mut self, id: HoldId) {
        let Some(hold) = self.live_mut(id) else { return };
        hold.state = State::Detached;
        if hold.key().is_none() {
            // Without a key, no release could ever name it.
            self.release(id);
        } else {
            self.index(id.index);
        }
    }

    fn index(&mut self, index: u32) {
        let hold = &mut self.holds[index];
        hold.is_indexed = true;
        self.by_token.insert((hold.token, index));
    }

    /// Indexes the holders of a key. They join at the back, so the walk can stop at the first that
    /// an earlier walk has seen.
    pub(super) fn index_holders(&mut self, key: KeyId) {
        let mut index = self.keys[key].holders.tail;
        while let Some(hold) = self.holds.get_mut(index).filter(|hold| !hold.was_walked) {
            hold.was_walked = true;
            let previous = hold.links.prev;
            self.index(std::mem::replace(&mut index, previous));
        }
    }

    /// The indexed holds that have this token. The one lookup by token is here.
    pub(super) fn with_token(&self, token: u64) -> impl Iterator<Item = HoldId> {
        self.by_token.range((token, 0)..=(token, NIL)).map(|&(_, index)| self.holds[index].id())
    }

    pub(super) fn has_key(&self, id: HoldId, key: KeyId) -> bool {
        let sibling = |hold: &&Hold| self.holds.get(hold.sibling);
        std::iter::successors(self.live(id), sibling).any(|hold| hold.key() == Some(key))
    }

    /// Frees the detached hold that has this token, whatever its keys.
    #[allow(dead_code, reason = "only an optional feature calls it")]
    pub fn release_by_token(&mut self, token: u64) -> bool {
        let found = self.with_token(token).find(|&id| self.hold_state(id) == Some(State::Detached));
        self.release_found(found)
    }

    fn release_found(&mut self, found: Option<HoldId>) -> bool {
        self.meters.total.unmatched += u64::from(found.is_none());
        found.is_some_and(|hold| self.release(hold))
    }

    /// The holder of a key, if nothing but a release by that key can end it.
    fn only_holder(&self, key: KeyId) -> Option<HoldId> {
        let entry = &self.keys[key];
        let hold = self.holds.get(entry.holders.head)?;
        let has_one_key = hold.lead == entry.holders.head && hold.sibling == NIL;
        // A hold whose token was given from outside can also be lost from outside.
        let cannot_be_lost = hold.deadline == NIL && hold.token == hold.serial;
        (entry.held_as == Access::Exclusive && has_one_key && cannot_be_lost).then(|| hold.id())
    }
}

impl<K: Eq> Table<K> {
    /// Frees the detached hold of this key and token. Without a token, it frees only a hold that
    /// nothing else can end, since only then is the release known to be meant for it.
    pub fn release_detached(&mut self, key: &HashedKey<&K>, token: Option<u64>) -> bool {
        let is_detached = |&id: &HoldId| self.hold_state(id) == Some(State::Detached);
        let found = self.keys.find(key.hash, key.key).and_then(|key| match token {
            Some(token) => {
                self.with_token(token).find(|id| is_detached(id) && self.has_key(*id, key))
            }
            None => self.only_holder(key).filter(is_detached),
        });
        self.release_found(found)
    }
}
