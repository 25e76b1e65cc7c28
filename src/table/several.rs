//! Requests for any number of keys.
//!
//! A record joins all its queues in one step, so any two records stand in the same order on every
//! key that they share. No cycle of waits can form.

use smallvec::SmallVec;

use super::{Access, Answer, Claim, Grant, PortId, Table};

/// A waiting record with more than one key.
pub(super) struct Group {
    pub slot: u32,
    /// How many of `members` are not ready.
    blocked: u32,
    pub members: SmallVec<[u32; 4]>,
}

/// Forgets the keys that a request added but did not use: it was refused, or an `Eq` panicked.
struct Resolving<'a, K>(&'a mut Table<K>);

impl<K> Drop for Resolving<'_, K> {
    #[inline]
    fn drop(&mut self) {
        if !self.0.resolved.is_empty() {
            self.0.marked.extend(self.0.resolved.drain(..).map(|(entry, _)| entry));
            self.0.settle_marked();
        }
    }
}

impl<K: Eq> Table<K> {
    /// Asks for the next `count` of `claims`. One key pays nothing for the case of several.
    #[inline(always)]
    pub fn request_next(
        &mut self,
        port: PortId,
        slot: u32,
        claims: &mut impl Iterator<Item = Claim<K>>,
        count: usize,
    ) -> Answer {
        if count == 1
            && let Some(claim) = claims.next()
        {
            return self.request(port, slot, claim);
        }
        self.request_all(port, slot, claims.take(count))
    }

    /// Asks for all of `claims` at once. A repeated key counts once, and is shared only if every
    /// claim of it is.
    #[inline]
    pub fn request_all(
        &mut self,
        port: PortId,
        slot: u32,
        claims: impl Iterator<Item = Claim<K>>,
    ) -> Answer {
        let resolving = Resolving(self);
        let table = &mut *resolving.0;
        for claim in claims {
            let shared = claim.access == Access::Shared;
            let entry = table.resolve(claim);
            table.resolved.push((entry, shared));
        }
        let mut keys = std::mem::take(&mut table.resolved);
        if !matches!(keys[..], [] | [_]) && !matches!(keys[..], [a, b] if a.0 != b.0) {
            keys.sort_unstable();
            keys.dedup_by_key(|(entry, _)| *entry);
        }
        let answer = table.answer(port, slot, &keys);
        if !matches!(answer, Answer::Refused(_)) {
            keys.clear();
        }
        table.resolved = keys;
        answer
    }
}

impl<K> Table<K> {
    pub(super) fn answer(&mut self, port: PortId, slot: u32, keys: &[(u32, bool)]) -> Answer {
        if keys.iter().all(|&(entry, shared)| self.entries[entry].is_open_to(shared)) {
            return Answer::Granted(self.grant_on_arrival(port, keys));
        }
        match *keys {
            [(entry, shared)] => self.wait_for_one(port, slot, entry, shared),
            _ => self.wait_for_several(port, slot, keys),
        }
    }

    fn wait_for_several(&mut self, port: PortId, slot: u32, keys: &[(u32, bool)]) -> Answer {
        let deepest =
            keys.iter().fold(0, |depth, &(entry, _)| self.entries[entry].depth.max(depth));
        if let Some(reason) = self.refuse(port, deepest) {
            return Answer::Refused(reason);
        }
        let tag = self.groups.next_id();
        let mut group = Group { slot, blocked: 0, members: SmallVec::new() };
        for &(entry, shared) in keys {
            let ready = self.entries[entry].is_open_to(shared);
            let id = self.join_queue(port, entry, tag, shared);
            let waiter = &mut self.waiters[id];
            (waiter.grouped, waiter.ready) = (true, ready);
            group.blocked += u32::from(!ready);
            group.members.push(id);
        }
        let lead = group.members[0];
        self.groups.insert(group);
        self.begin_wait(port, lead)
    }

    /// Notes that `member` could be granted, and grants its record if that was the last one.
    pub(super) fn advance_group(&mut self, member: u32) -> bool {
        let waiter = &mut self.waiters[member];
        if std::mem::replace(&mut waiter.ready, true) {
            return false;
        }
        let tag = waiter.tag;
        self.groups[tag].blocked -= 1;
        if self.groups[tag].blocked > 0 {
            return false;
        }
        let group = self.groups.remove(tag);
        let lead = self.waiters[group.members[0]];
        self.end_wait(group.members[0], &lead);
        let mut keys = SmallVec::<[(u32, bool); 4]>::new();
        for &member in &group.members {
            let waiter = self.leave_queue(member);
            keys.push((waiter.entry, waiter.shared));
            if waiter.shared {
                // The readers behind it can follow.
                self.marked.push(waiter.entry);
            }
        }
        let hold = self.grant(lead.port, &keys, lead.sampled);
        self.post(lead.port, Grant { slot: group.slot, hold });
        true
    }
}
