//! Read-only views, by range of slots so that a caller can scan a large table a piece at a time.

use std::ops::Range;

use super::{Claim, HoldId, MeterId, Nanos, Place, Port, PortId, Table};

/// One key of a hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HoldView {
    pub id: HoldId,
    pub entry: u32,
    pub port: PortId,
    pub meter: MeterId,
    pub place: Place,
    pub shared: bool,
    pub depth: u32,
    /// The moment since which the key has had waiters and no release, if it has waiters.
    pub blocking_since: Option<u64>,
}

impl<K> Table<K> {
    /// How many keys are held or waited for.
    pub fn keys(&self) -> usize {
        self.entries.len()
    }

    pub fn key(&self, entry: u32) -> &K {
        &self.entries[entry].key
    }

    /// A number above every moment so far.
    pub fn upcoming_moment(&self) -> u64 {
        self.moments.upcoming()
    }

    /// The end of the range that covers every hold, waiter and port.
    pub fn slots(&self) -> usize {
        self.holds.end().max(self.waiters.end()).max(self.ports.end())
    }

    pub fn holds_in(&self, slots: Range<usize>) -> impl Iterator<Item = HoldView> {
        slots.filter_map(|slot| self.view(slot as u32))
    }

    /// The meter, entry and queue length of each waiter.
    pub fn waiters_in(&self, slots: Range<usize>) -> impl Iterator<Item = (MeterId, u32, u32)> {
        slots.filter_map(|slot| self.waiters.get(slot as u32)).map(|waiter| {
            (self.port(waiter.port).meter, waiter.entry, self.entries[waiter.entry].depth)
        })
    }

    /// The length of the queue that a waiter is in, or of its first if it is in several.
    #[cfg(feature = "arrow")]
    #[inline]
    pub fn depth_at(&self, waiter: super::WaiterId) -> u32 {
        self.entries[self.waiters[waiter.0].entry].depth
    }

    pub fn ports_in(&self, slots: Range<usize>) -> impl Iterator<Item = &Port> {
        slots.filter_map(|slot| self.ports.get(slot as u32))
    }

    pub fn lease_left(&self, id: HoldId) -> Option<Nanos> {
        Some(self.leases.get(id.index)?.saturating_sub(self.now))
    }

    #[inline]
    fn view(&self, slot: u32) -> Option<HoldView> {
        let hold = self.holds.get(slot)?;
        let entry = self.entries.get(hold.entry)?;
        Some(HoldView {
            id: HoldId { index: hold.lead, token: hold.token },
            entry: hold.entry,
            port: hold.port,
            meter: self.port(hold.port).meter,
            place: self.holds[hold.lead].place,
            shared: entry.shared,
            depth: entry.depth,
            blocking_since: (entry.depth > 0)
                .then(|| entry.quiet_since.max(self.holds[entry.holders.tail].token)),
        })
    }
}

impl<K: Eq> Table<K> {
    /// The holders of a key, oldest first.
    pub fn holders_of(&self, claim: &Claim<&K>) -> impl Iterator<Item = HoldView> + use<'_, K> {
        let first =
            self.entries.find(claim.hash, claim.key).map(|entry| self.entries[entry].holders.head);
        std::iter::successors(first, |&slot| Some(self.holds.get(slot)?.links.next))
            .filter_map(|slot| self.view(slot))
    }

    pub fn depth_of(&self, claim: &Claim<&K>) -> u32 {
        self.entries.find(claim.hash, claim.key).map_or(0, |entry| self.entries[entry].depth)
    }
}
