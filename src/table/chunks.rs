//! Chunks: requests that are granted beside the one before them on a key, because one piece of work
//! will deal with them all in order. The key moves on when the whole chunk has been released.

use super::hold::Hold;
use super::pool::NIL;
use super::queue::Waiter;
use super::{Access, ClientId, HoldId, KeyId, Table};

/// Which requests may follow a hold.
#[derive(Clone, Copy)]
pub enum Followers {
    /// One-key writers, behind a one-key writer.
    OfOneKey,
    /// Any that wait only for the holds which their client has started since this serial, and
    /// only for keys that both write.
    OfBatch { since: u64 },
}

impl<K> Table<K> {
    /// Grants the next waiter on a key of `hold` beside it, in the same state, if it is one of the
    /// `followers`, is of the same client and has a tag that `fits`. Returns that tag and the new hold.
    #[inline]
    pub fn extend_chunk(
        &mut self,
        hold: HoldId,
        followers: Followers,
        fits: impl Fn(u32) -> bool,
    ) -> Option<(u32, HoldId)> {
        let lead = *self.live(hold)?;
        let follower = |hold: &Hold| {
            let head = self.keys[hold.key()?].queue.head;
            let next = self.waiters.get(head).filter(|next| next.client == lead.client)?;
            let may_follow = self.is_writer_behind_writer(next)
                && match followers {
                    Followers::OfOneKey => lead.sibling == NIL && self.members(next).len() <= 1,
                    Followers::OfBatch { since } => self.waits_only_for_batch(next, since),
                };
            (may_follow && !self.is_run(next) && fits(self.tag_of(next))).then_some(head)
        };
        let mut keys = std::iter::successors(Some(&lead), |hold| self.holds.get(hold.sibling));
        let head = keys.find_map(follower)?;
        Some(self.dequeue(head, |table, tag, claims, is_sampled| {
            (tag, table.grant(lead.client, claims, lead.state, lead.tag, is_sampled))
        }))
    }

    #[inline]
    fn is_writer_behind_writer(&self, waiter: &Waiter) -> bool {
        waiter.access() == Access::Exclusive && self.keys[waiter.key].held_as == Access::Exclusive
    }

    fn waits_only_for_batch(&self, waiter: &Waiter, since: u64) -> bool {
        self.members(waiter).iter().all(|&id| {
            let member = &self.waiters[id];
            member.is_unblocked
                || (self.keys[member.key].queue.head == id
                    && self.is_writer_behind_writer(member)
                    && self.is_started_since(member.key, member.client, since))
        })
    }

    fn is_started_since(&self, key: KeyId, client: ClientId, since: u64) -> bool {
        let first = self.holders(key).next().map(|hold| &self.holds[hold.lead]);
        first.is_some_and(|it| {
            it.client == client && it.state != super::State::Granted && it.started >= since
        })
    }
}
