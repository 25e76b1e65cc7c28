//! Holds that outlive their record, and the unlocks that look them up.

use super::pool::NIL;
use super::{Claim, HoldId, Place, Table};

impl<K> Table<K> {
    /// Leaves a hold in place until an unlock names it.
    pub fn detach(&mut self, id: HoldId) {
        let needs_index = self.unlocks_by_token_alone;
        let Some(lead) = self.live_mut(id) else { return };
        if lead.entry == NIL {
            // Without a key, no unlock could ever name it.
            return self.end_hold(id.index);
        }
        lead.place = Place::Detached;
        // Holders join at the back, so a hold that is first on its only key can be found there.
        if needs_index || lead.links.prev != NIL || lead.sibling != NIL {
            lead.referenced = true;
            self.detached.insert(id.token, id.index);
        }
    }
}

impl<K: Eq> Table<K> {
    /// Frees the detached hold of this key and token. Without a token, it frees only a hold that
    /// nothing else can end, since only then is the unlock known to be meant for it.
    pub fn release_detached(&mut self, claim: &Claim<&K>, token: Option<u64>) -> bool {
        let found = self.entries.find(claim.hash, claim.key).and_then(|entry| match token {
            Some(token) => self.detached_by_token(entry, token),
            None => self.detached_by_key(entry),
        });
        let found = found.or_else(|| self.detached_by_token_alone(token?));
        match found {
            Some(lead) => self.end_hold(lead),
            None => {
                self.unmatched += 1;
                self.moment();
            }
        }
        found.is_some()
    }

    fn detached_by_token(&self, entry: u32, token: u64) -> Option<u32> {
        let first = self.holds.get(self.entries[entry].holders.head)?;
        let lead = if self.tethers.of(HoldId { index: first.lead, token: first.token }).is_some() {
            let next = |hold: &&super::Hold| self.holds.get(hold.links.next);
            let leads = std::iter::successors(Some(first), next)
                .map(|hold| HoldId { index: hold.lead, token: hold.token });
            leads
                .filter(|&id| self.fencing_token(id) == token)
                .find(|id| self.holds[id.index].place == Place::Detached)?
                .index
        } else if first.token == token {
            first.lead
        } else {
            let lead = *self.detached.get(&token)?;
            let sibling = |hold: &&super::Hold| self.holds.get(hold.sibling);
            std::iter::successors(self.holds.get(lead), sibling)
                .find(|hold| hold.entry == entry)?;
            lead
        };
        (self.holds[lead].place == Place::Detached).then_some(lead)
    }

    fn detached_by_token_alone(&self, token: u64) -> Option<u32> {
        let lead = *self.detached.get(&token).filter(|_| self.unlocks_by_token_alone)?;
        // A hold on a store goes by the store's token, and the same number here is a coincidence.
        let is_meant = self.fencing_token(HoldId { index: lead, token }) == token;
        (is_meant && self.holds[lead].place == Place::Detached).then_some(lead)
    }

    fn detached_by_key(&self, entry: u32) -> Option<u32> {
        let entry = &self.entries[entry];
        let hold = self.holds.get(entry.holders.head)?;
        let plain = hold.place == Place::Detached
            && !entry.shared
            && hold.lead == entry.holders.head
            && hold.sibling == NIL
            && self.port(hold.port).terms.lease.is_none()
            && !self.port(hold.port).terms.is_remote;
        plain.then_some(hold.lead)
    }
}
