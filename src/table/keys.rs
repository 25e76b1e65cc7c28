//! The keys that are in use, found by hash and then named by id.
//!
//! Nearly every record inserts a key and removes it again, which a sparse chained table does with
//! one load and one store. With `hashbrown::HashTable`, Arrow batches of distinct keys took 33%
//! longer and `process` up to 9%, and it rehashes all its keys at once.

use std::ops::{Index, IndexMut};

use super::Table;
use super::list::List;
use super::pool::{NIL, Pool, Shrink};

/// Buckets for each key while they fit in the cache, where a collision costs more than the space.
const SPARSE: usize = 16;
const SPARSE_UP_TO_BUCKETS: usize = 1 << 16;
const DENSE: usize = 2;
const MIN_BUCKETS: usize = 64;
/// The most buckets that are added or removed at once, so that no request rehashes a large table.
const RESIZE_STEP: usize = 1 << 13;

/// As wide as a hash, so that a [`HashedKey`] has no padding: copying that stalls the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Access {
    Exclusive,
    Shared,
}

impl Access {
    #[inline]
    pub fn shared_if(is_shared: bool) -> Self {
        if is_shared { Self::Shared } else { Self::Exclusive }
    }
}

/// One key of a request, as the caller brings it. The table never runs a key's `Hash`.
pub struct HashedKey<K> {
    pub key: K,
    pub hash: u32,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId(pub(super) u32);

impl From<KeyId> for u64 {
    fn from(id: KeyId) -> Self {
        id.0.into()
    }
}

/// One key of a request. It counts as a use of the key, so it must go to a request or be
/// [dropped](Table::drop_claim) by the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub(super) key: KeyId,
    pub(super) access: Access,
}

impl Claim {
    pub fn key(self) -> KeyId {
        self.key
    }

    pub fn access(self) -> Access {
        self.access
    }
}

pub(super) struct Entry<K> {
    pub key: K,
    pub hash: u32,
    /// The next entry in the same bucket.
    chain: u32,
    /// Its claims, including those that wait and those that hold. At 0 the key is forgotten.
    claims: u32,
    pub holders: List,
    pub held_as: Access,
    pub queue: List,
    /// The requests in `queue`.
    pub depth: u32,
    /// The serial at which the queue formed, or one of several holders last left.
    pub unmoved_since: u64,
}

impl<K> Entry<K> {
    /// Whether the present holders leave room for one more.
    #[inline]
    pub fn admits(&self, access: Access) -> bool {
        self.holders.is_empty() || (access == Access::Shared && self.held_as == Access::Shared)
    }
}

/// A chained hash table that grows and shrinks a few buckets at a time (linear hashing).
pub(super) struct Keys<K> {
    entries: Pool<Entry<K>>,
    buckets: Vec<u32>,
    /// One less than the power of two at or above the number of buckets.
    mask: usize,
    /// The table is resized when the number of keys leaves this range.
    fits: std::ops::Range<usize>,
    reserve: usize,
    /// Keys to drop, unless the table drops them itself.
    unused: Option<Vec<K>>,
}

fn buckets_for(keys: usize) -> usize {
    (keys * SPARSE).clamp(MIN_BUCKETS, SPARSE_UP_TO_BUCKETS).max(keys * DENSE)
}

fn keys_for(buckets: usize) -> usize {
    if buckets < SPARSE_UP_TO_BUCKETS { buckets / SPARSE } else { buckets / DENSE }
}

impl<K> Keys<K> {
    pub fn new(defers_drops: bool) -> Self {
        Self {
            entries: Pool::default(),
            buckets: vec![NIL; MIN_BUCKETS],
            mask: MIN_BUCKETS - 1,
            fits: 0..keys_for(MIN_BUCKETS),
            reserve: 0,
            unused: defers_drops.then(Vec::new),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn set_reserve(&mut self, keys: usize) {
        self.entries.set_reserve(keys);
        self.reserve = keys;
        self.resize();
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> usize {
        let bucket = hash as usize & self.mask;
        if bucket < self.buckets.len() { bucket } else { bucket & (self.mask >> 1) }
    }

    /// The only place where a key's `Eq` runs. It changes nothing, so a panic is harmless.
    #[inline(always)]
    pub fn find(&self, hash: u32, key: &K) -> Option<KeyId>
    where
        K: Eq,
    {
        let mut id = self.buckets[self.bucket(hash)];
        while id != NIL {
            let entry = &self.entries[id];
            if entry.hash == hash && entry.key == *key {
                return Some(KeyId(id));
            }
            id = entry.chain;
        }
        None
    }

    #[inline(always)]
    fn insert(&mut self, hash: u32, key: K) -> KeyId {
        if self.entries.len() >= self.fits.end {
            self.resize();
        }
        let bucket = self.bucket(hash);
        let id = self.entries.insert(Entry {
            key,
            hash,
            chain: self.buckets[bucket],
            claims: 1,
            holders: List::EMPTY,
            held_as: Access::Exclusive,
            queue: List::EMPTY,
            depth: 0,
            unmoved_since: 0,
        });
        self.buckets[bucket] = id;
        KeyId(id)
    }

    /// Returns the key's entry, unless that was its last claim.
    #[inline(always)]
    pub fn drop_claim(&mut self, id: KeyId) -> Option<&mut Entry<K>> {
        let Some(entry) = self.entries.remove_if(id.0, |entry| entry.claims == 1) else {
            let entry = &mut self[id];
            entry.claims -= 1;
            return Some(entry);
        };
        let bucket = self.bucket(entry.hash);
        let mut link = &mut self.buckets[bucket];
        while *link != id.0 {
            let next = *link;
            link = &mut self.entries[next].chain;
        }
        *link = entry.chain;
        self.discard(entry.key);
        if self.entries.len() < self.fits.start {
            self.resize();
        }
        None
    }

    #[inline(always)]
    fn discard(&mut self, key: K) {
        if std::mem::needs_drop::<K>()
            && let Some(unused) = &mut self.unused
        {
            unused.push(key);
        }
    }

    /// Moves the number of buckets one step towards what the keys need.
    #[cold]
    fn resize(&mut self) {
        let (keys, count) = (self.entries.len(), self.buckets.len());
        // Once it has outgrown its reserve it shrinks, as a pool does, until it has to grow again.
        let must_grow = keys >= keys_for(count);
        let is_shrinking = !must_grow && (self.fits.start > 0 || count > buckets_for(self.reserve));
        let step = |count: usize| count.min(RESIZE_STEP);
        if must_grow {
            self.rehash(count + step(count));
        } else if is_shrinking && count > MIN_BUCKETS && keys < keys_for(count).div_ceil(4) {
            self.rehash(if keys == 0 { MIN_BUCKETS } else { count - step(count / 2) });
        }
        let count = self.buckets.len();
        let may_shrink = count > MIN_BUCKETS && (is_shrinking || count > buckets_for(self.reserve));
        self.fits = if may_shrink { keys_for(count).div_ceil(4) } else { 0 }..keys_for(count);
    }

    /// A key whose bucket does not exist is in the one half a table below, so only the buckets
    /// that come or go and those partners of theirs have to be looked at.
    fn rehash(&mut self, count: usize) {
        let old_count = self.buckets.len();
        let moving: Vec<u32> = if count > old_count {
            let half = count.next_power_of_two() / 2;
            let partners = &mut self.buckets[old_count - half..count - half];
            partners.iter_mut().map(|head| std::mem::replace(head, NIL)).collect()
        } else {
            self.buckets.split_off(count)
        };
        self.buckets.resize(count, NIL);
        self.buckets.shrink_if_sparse();
        self.mask = count.next_power_of_two() - 1;
        for mut id in moving {
            while id != NIL {
                let bucket = self.bucket(self.entries[id].hash);
                let chain = std::mem::replace(&mut self.buckets[bucket], id);
                id = std::mem::replace(&mut self.entries[id].chain, chain);
            }
        }
    }
}

impl<K> Index<KeyId> for Keys<K> {
    type Output = Entry<K>;

    #[inline(always)]
    fn index(&self, id: KeyId) -> &Entry<K> {
        &self.entries[id.0]
    }
}

impl<K> IndexMut<KeyId> for Keys<K> {
    #[inline(always)]
    fn index_mut(&mut self, id: KeyId) -> &mut Entry<K> {
        &mut self.entries[id.0]
    }
}

impl<K: Eq> Table<K> {
    /// Finds a key or adds it, and says whether a request for it alone [is free](Self::is_free).
    #[inline(always)]
    pub fn claim(&mut self, HashedKey { key, hash, access }: HashedKey<K>) -> (Claim, bool) {
        let Some(id) = self.keys.find(hash, &key) else {
            return (Claim { key: self.keys.insert(hash, key), access }, true);
        };
        self.keys.discard(key);
        let claim = self.copy_claim(Claim { key: id, access });
        (claim, self.is_key_free(claim))
    }

    /// Fills `claims` for a request. A repeated key counts once, and is shared only if every
    /// mention of it is. Says whether the request [is free](Self::is_free).
    #[inline]
    pub fn claim_all(
        &mut self,
        keys: impl Iterator<Item = HashedKey<K>>,
        claims: &mut Vec<Claim>,
    ) -> bool {
        claims.clear();
        let (on_panic, mut are_all_free) = (ClaimsOnPanic { table: self, claims }, true);
        for key in keys {
            let (claim, is_free) = on_panic.table.claim(key);
            on_panic.claims.push(claim);
            are_all_free &= is_free;
        }
        std::mem::forget(on_panic);
        if !matches!(claims[..], [a, b] if a.key != b.key) {
            claims.sort_unstable();
            claims.dedup_by(|repeat, first| {
                (repeat.key == first.key).then(|| self.drop_claim(*repeat)).is_some()
            });
        }
        are_all_free
    }
}

/// Drops the claims that a request had made when a key's `Eq` panicked.
struct ClaimsOnPanic<'a, K> {
    table: &'a mut Table<K>,
    claims: &'a mut Vec<Claim>,
}

impl<K> Drop for ClaimsOnPanic<'_, K> {
    fn drop(&mut self) {
        self.claims.drain(..).for_each(|claim| self.table.drop_claim(claim));
    }
}

impl<K> Table<K> {
    #[inline(always)]
    pub fn copy_claim(&mut self, claim: Claim) -> Claim {
        self.keys[claim.key].claims += 1;
        claim
    }

    #[inline]
    pub fn drop_claim(&mut self, claim: Claim) {
        self.keys.drop_claim(claim.key);
    }

    /// The keys that the table has finished with. Their destructors are the user's code.
    #[inline(always)]
    pub fn unused_keys(&mut self) -> Option<&mut Vec<K>> {
        self.keys.unused.as_mut().filter(|unused| std::mem::needs_drop::<K>() && !unused.is_empty())
    }
}
