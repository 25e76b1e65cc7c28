//! Requests, and the first-in, first-out queue of each key.
//!
//! A request joins all its queues in one step, so any two requests stand in the same order on
//! every key that they share, and no cycle of waits can form. Only a reader may pass, and only
//! other readers: one that waits for a row must not hold up all the readers of its table.

use smallvec::SmallVec;

use super::deadlines::Kind;
use super::list::{Linked, Links};
use super::pool::NIL;
use super::{Access, Claim, ClientId, Event, HoldId, KeyId, Reason, Sample, State, Table};

/// A request's place in its queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId(pub(super) u32);

impl WaiterId {
    /// Names no request.
    pub const NONE: Self = Self(NIL);
}

/// A request that has joined its queues.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub waiter: WaiterId,
    /// How many were ahead of it in the longest of them.
    pub depth: u32,
}

/// A request's place in one queue.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    links: Links,
    pub key: KeyId,
    pub client: ClientId,
    /// The request's tag or, if `has_details`, the id of its details.
    pub tag_or_details: u32,
    is_shared: bool,
    pub has_details: bool,
    /// Whether it could be granted, were it not for the other keys of its request.
    pub is_unblocked: bool,
    is_sampled: bool,
}

/// The rest of a waiting request that has several keys or a wait limit, or of a [run](super::runs).
/// Most requests need none, and so cost one [`Waiter`] of 24 bytes.
pub(super) struct Details {
    pub tag: u32,
    /// How many of `members` are not unblocked.
    pub blocked: u32,
    pub deadline: u32,
    /// The first stands for the request.
    pub members: SmallVec<[u32; 4]>,
    pub is_run: bool,
}

impl Linked for Waiter {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl Waiter {
    /// A writer that has no details.
    #[inline(always)]
    pub fn alone(key: KeyId, client: ClientId, tag: u32) -> Self {
        Self {
            links: Links::NONE,
            key,
            client,
            tag_or_details: tag,
            is_shared: false,
            has_details: false,
            is_unblocked: false,
            is_sampled: false,
        }
    }

    #[inline]
    pub fn access(&self) -> Access {
        Access::shared_if(self.is_shared)
    }
}

type Claims = SmallVec<[Claim; 4]>;

impl<K> Table<K> {
    /// Whether a request could be granted without a wait.
    #[inline(always)]
    pub fn is_free(&self, claims: &[Claim]) -> bool {
        claims.iter().all(|&claim| self.is_key_free(claim))
    }

    /// Whether a newcomer could have one key without passing anyone that it conflicts with.
    #[inline(always)]
    pub(super) fn is_key_free(&self, Claim { key, access }: Claim) -> bool {
        let entry = &self.keys[key];
        // If the last waiter is a reader that the key admits, so are all the others.
        let has_only_readers = || {
            let last = &self.waiters[entry.queue.tail];
            last.is_shared && last.is_unblocked
        };
        entry.admits(access)
            && (entry.queue.is_empty() || (access == Access::Shared && has_only_readers()))
    }

    /// Grants, in `state`, a request that [`is_free`](Self::is_free).
    #[inline(always)]
    pub fn grant_now(
        &mut self,
        client: ClientId,
        claims: &[Claim],
        state: State,
        tag: u32,
    ) -> HoldId {
        debug_assert!(self.is_free(claims));
        let is_sampled = self.receive(self.clients[client].meter);
        self.grant(client, claims, state, tag, is_sampled)
    }

    /// Queues a request that is not [free](Self::is_free). It is refused
    /// if one of its queues is too long, or if its client has no room for it.
    #[inline(always)]
    pub fn enqueue(
        &mut self,
        id: ClientId,
        claims: &[Claim],
        tag: u32,
        has_room: bool,
    ) -> Result<Waiting, Reason> {
        let depth = claims.iter().map(|claim| self.keys[claim.key].depth).max().unwrap_or(0);
        let client = &mut self.clients[id];
        if depth as usize >= client.terms.max_waiting_per_key {
            return Err(self.refuse(id, claims, Reason::KeyFull));
        } else if !has_room {
            return Err(self.refuse(id, claims, Reason::BufferFull));
        }
        client.waiting += 1;
        let (meter, max_wait) = (client.meter, client.terms.max_wait);
        let is_sampled = self.receive(meter);
        self.meters.count(meter, |counters| counters.waiting.rise());

        let first = match (claims, max_wait) {
            (&[claim], None) => self.join_queue(id, claim, tag, false),
            _ => self.join_with_details(id, claims, tag),
        };
        if is_sampled {
            self.waiters[first].is_sampled = true;
            self.sample(Sample::Queued(WaiterId(first)));
        }
        Ok(Waiting { waiter: WaiterId(first), depth })
    }

    #[cold]
    fn refuse(&mut self, client: ClientId, claims: &[Claim], reason: Reason) -> Reason {
        claims.iter().for_each(|&claim| self.drop_claim(claim));
        self.meters.count(self.clients[client].meter, |counters| {
            counters.received += 1;
            counters.refused += 1;
            counters.overflows += u64::from(reason == Reason::BufferFull);
        });
        reason
    }

    #[inline(always)]
    pub(super) fn join_queue(
        &mut self,
        client: ClientId,
        claim: Claim,
        tag: u32,
        has_details: bool,
    ) -> u32 {
        let is_unblocked = has_details && self.is_key_free(claim);
        let entry = &mut self.keys[claim.key];
        if entry.depth == 0 {
            entry.unmoved_since = self.serials.next();
        }
        entry.depth += 1;
        let waiter = Waiter {
            is_shared: claim.access == Access::Shared,
            has_details,
            is_unblocked,
            ..Waiter::alone(claim.key, client, tag)
        };
        entry.queue.push(&mut self.waiters, waiter)
    }

    fn join_with_details(&mut self, client: ClientId, claims: &[Claim], tag: u32) -> u32 {
        let id = self.details.next_id();
        let mut details =
            Details { tag, blocked: 0, deadline: NIL, members: SmallVec::new(), is_run: false };
        for &claim in claims {
            let member = self.join_queue(client, claim, id, true);
            details.blocked += u32::from(!self.waiters[member].is_unblocked);
            details.members.push(member);
        }
        let first = details.members[0];
        if let Some(max_wait) = self.clients[client].terms.max_wait {
            details.deadline = self.add_deadline(Kind::Wait, first, max_wait);
        }
        self.details.insert(details);
        first
    }

    /// Takes a request out of its queues, and gives its tag and its claims to `then`.
    #[inline(always)]
    pub(super) fn dequeue<R>(
        &mut self,
        id: u32,
        then: impl FnOnce(&mut Self, u32, &[Claim], bool) -> R,
    ) -> R {
        let (first, claim) = self.leave_queue(id);
        let client = &mut self.clients[first.client];
        client.waiting -= 1;
        self.meters.count(client.meter, |counters| counters.waiting.now -= 1);
        if first.has_details {
            let (tag, claims, is_sampled) = self.dequeue_details(id, first, claim);
            return then(self, tag, &claims, is_sampled);
        }
        then(self, first.tag_or_details, &[claim], first.is_sampled)
    }

    /// Takes out the rest of a request, of which `member` has left its queue.
    #[inline(never)]
    fn dequeue_details(&mut self, id: u32, member: Waiter, claim: Claim) -> (u32, Claims, bool) {
        let details = self.details.remove(member.tag_or_details);
        if details.deadline != NIL {
            self.deadlines.remove(details.deadline);
        }
        let (mut claims, mut is_sampled) = (Claims::new(), false);
        for other in details.members {
            let (waiter, claim) =
                if other == id { (member, claim) } else { self.leave_queue(other) };
            is_sampled |= waiter.is_sampled;
            claims.push(claim);
        }
        (details.tag, claims, is_sampled)
    }

    #[inline(always)]
    pub(super) fn leave_queue(&mut self, id: u32) -> (Waiter, Claim) {
        let waiter = self.waiters.remove(id);
        let entry = &mut self.keys[waiter.key];
        entry.depth -= 1;
        entry.queue.unlink(&mut self.waiters, waiter.links);
        if waiter.is_sampled {
            self.sample(Sample::Dequeued(WaiterId(id)));
        }
        (waiter, Claim { key: waiter.key, access: waiter.access() })
    }

    /// Grants what can be granted at the head of a queue. This is where a key moves on.
    #[inline(always)]
    pub(super) fn advance_queue(&mut self, key: KeyId) {
        let entry = &self.keys[key];
        let head = entry.queue.head;
        let Some(waiter) = self.waiters.get(head).filter(|it| entry.admits(it.access())) else {
            return;
        };
        if !waiter.is_shared {
            self.grant_if_unblocked(head);
        } else if !waiter.is_unblocked {
            self.admit_readers(head);
        }
    }

    /// If this waiter is the first writer behind readers that its key admits, the waiter after it.
    pub(super) fn behind_first_writer(&self, id: u32) -> Option<u32> {
        let waiter = Some(&self.waiters[id]).filter(|waiter| !waiter.is_shared)?;
        let before = self.waiters.get(waiter.links.prev)?;
        (before.is_shared && before.is_unblocked).then_some(waiter.links.next)
    }

    /// Lets in every reader from this one to the next writer, also past those that wait for another key.
    #[inline(never)]
    pub(super) fn admit_readers(&mut self, mut id: u32) {
        while let Some(reader) = self.waiters.get(id).filter(|waiter| waiter.is_shared) {
            let next = reader.links.next;
            self.grant_if_unblocked(std::mem::replace(&mut id, next));
        }
    }

    /// Grants the request of a waiter that its own key admits, unless another of its keys does not.
    #[inline(always)]
    fn grant_if_unblocked(&mut self, id: u32) {
        let Waiter { client, has_details, .. } = self.waiters[id];
        if has_details && !self.unblock(id) {
            return;
        }
        self.dequeue(
            id,
            #[inline(always)]
            |table, tag, claims, is_sampled| {
                let hold = table.grant(client, claims, State::Granted, tag, is_sampled);
                table.send(client, Event::Granted { tag, hold });
            },
        );
    }

    /// Notes that one place of a request could be granted, and says whether it was the last.
    fn unblock(&mut self, member: u32) -> bool {
        let waiter = &mut self.waiters[member];
        let details = &mut self.details[waiter.tag_or_details];
        let was_blocked = !std::mem::replace(&mut waiter.is_unblocked, true);
        if details.is_run {
            if was_blocked {
                self.announce_run(member);
            }
            return false;
        }
        details.blocked -= u32::from(was_blocked);
        details.blocked == 0
    }

    /// Takes a request out of its queues if it is still waiting, and says whether it was. It counts
    /// as refused if there is a `reason`, and otherwise as cancelled.
    pub fn withdraw(
        &mut self,
        client: ClientId,
        tag: u32,
        waiter: WaiterId,
        reason: Option<Reason>,
    ) -> bool {
        let is_meant = |found: &Waiter| {
            found.client == client && self.tag_of(found) == tag && !self.is_run(found)
        };
        if !self.waiters.get(waiter.0).is_some_and(is_meant) {
            return false;
        }
        self.meters.count(self.clients[client].meter, |counters| match reason {
            Some(_) => counters.refused += 1,
            None => counters.cancelled += 1,
        });
        let places = match self.members(&self.waiters[waiter.0]) {
            [] => &[waiter.0],
            members => members,
        };
        let readers: SmallVec<[u32; 4]> =
            places.iter().filter_map(|&id| self.behind_first_writer(id)).collect();
        self.dequeue(waiter.0, |table, _, claims, _| {
            readers.into_iter().for_each(|first| table.admit_readers(first));
            for &claim in claims {
                table.advance_queue(claim.key);
                table.drop_claim(claim);
            }
        });
        true
    }

    pub(super) fn time_out(&mut self, id: u32) {
        let (client, tag) = (self.waiters[id].client, self.tag_of(&self.waiters[id]));
        self.send(client, Event::Refused { tag, reason: Reason::TimedOut });
        self.withdraw(client, tag, WaiterId(id), Some(Reason::TimedOut));
    }

    #[inline]
    pub(super) fn tag_of(&self, waiter: &Waiter) -> u32 {
        if waiter.has_details {
            self.details[waiter.tag_or_details].tag
        } else {
            waiter.tag_or_details
        }
    }

    /// The places of a request that has details.
    #[inline]
    pub(super) fn members(&self, waiter: &Waiter) -> &[u32] {
        if waiter.has_details { &self.details[waiter.tag_or_details].members } else { &[] }
    }
}
