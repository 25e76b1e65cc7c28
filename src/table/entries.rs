//! The keys that are held or waited for, found by hash.
//!
//! Nearly every record inserts a key and removes it again. A sparse chained table does each with
//! one load and one store, and leaves no tombstones to sweep.

use std::ops::{Index, IndexMut};

use super::list::List;
use super::pool::{NIL, Pool};

/// Buckets for each key while they fit in cache, where a collision costs more than the space.
const SPARSE: usize = 16;
const SPARSE_UP_TO_BUCKETS: usize = 1 << 16;
const DENSE: usize = 2;
const MIN_KEYS: usize = 4;

pub(super) struct Entry<K> {
    pub key: K,
    hash: u32,
    /// The next entry in the same bucket.
    chain: u32,
    pub holders: List,
    pub queue: List,
    /// The length of `queue`.
    pub depth: u32,
    /// Whether the holders are readers.
    pub shared: bool,
    /// The moment at which the queue formed, or one of several holders last left.
    pub quiet_since: u64,
}

impl<K> Entry<K> {
    /// Whether the present holders leave room for one more.
    #[inline]
    pub fn admits(&self, shared: bool) -> bool {
        self.holders.is_empty() || (shared && self.shared)
    }

    /// Whether a newcomer could be granted without passing anyone.
    #[inline]
    pub fn is_open_to(&self, shared: bool) -> bool {
        self.queue.is_empty() && self.admits(shared)
    }
}

pub(super) struct Entries<K> {
    pool: Pool<Entry<K>>,
    buckets: Vec<u32>,
    grow_at: usize,
}

impl<K> Entries<K> {
    pub fn new() -> Self {
        Self { pool: Pool::default(), buckets: vec![NIL], grow_at: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.pool.len()
    }

    #[inline]
    pub fn end(&self) -> usize {
        self.pool.end()
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&Entry<K>> {
        self.pool.get(id)
    }

    #[inline]
    fn bucket(&self, hash: u32) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }

    /// The only place where the user's `Eq` runs. It changes nothing, so a panic is harmless.
    #[inline(always)]
    pub fn find(&self, hash: u32, key: &K) -> Option<u32>
    where
        K: Eq,
    {
        let mut id = self.buckets[self.bucket(hash)];
        while id != NIL {
            let entry = &self[id];
            if entry.hash == hash && entry.key == *key {
                return Some(id);
            }
            id = entry.chain;
        }
        None
    }

    /// Adds a key that `find` did not find.
    #[inline(always)]
    pub fn insert(&mut self, hash: u32, key: K) -> u32 {
        self.insert_held(hash, key, List::EMPTY, false)
    }

    #[inline(always)]
    pub fn insert_held(&mut self, hash: u32, key: K, holders: List, shared: bool) -> u32 {
        if self.pool.len() >= self.grow_at {
            self.grow();
        }
        let id = self.pool.next_id();
        let bucket = self.bucket(hash);
        let chain = std::mem::replace(&mut self.buckets[bucket], id);
        self.pool.insert(Entry {
            key,
            hash,
            chain,
            holders,
            queue: List::EMPTY,
            depth: 0,
            shared,
            quiet_since: 0,
        });
        id
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> K {
        let entry = self.pool.remove(id);
        let bucket = self.bucket(entry.hash);
        let mut link = &mut self.buckets[bucket];
        while *link != id {
            let next = *link;
            link = &mut self.pool[next].chain;
        }
        *link = entry.chain;
        entry.key
    }

    #[cold]
    fn grow(&mut self) {
        self.grow_at = (self.grow_at * 2).max(MIN_KEYS);
        let count = (self.grow_at * SPARSE).min(SPARSE_UP_TO_BUCKETS).max(self.grow_at * DENSE);
        if count == self.buckets.len() {
            return;
        }
        self.buckets = vec![NIL; count];
        for (id, entry) in self.pool.iter_mut() {
            let bucket = &mut self.buckets[entry.hash as usize & (count - 1)];
            entry.chain = std::mem::replace(bucket, id);
        }
    }
}

impl<K> Index<u32> for Entries<K> {
    type Output = Entry<K>;

    #[inline]
    fn index(&self, id: u32) -> &Entry<K> {
        &self.pool[id]
    }
}

impl<K> IndexMut<u32> for Entries<K> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut Entry<K> {
        &mut self.pool[id]
    }
}
