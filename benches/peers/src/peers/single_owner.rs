//! The hand-written minimum: a map of queues with one owner, so no mutex and no sharing.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::time::Duration;

use ahash::AHashMap;

use super::scheduler::{self, Scheduler};
use crate::input::record::Record;
use crate::input::section::Section;
use crate::input::shapes::Shape;

pub fn process<S: Section, const PAD: usize>(shape: &Shape) -> Duration {
    scheduler::process::<S, PAD, _>(shape, || SingleOwner {
        queues: Queues::for_holders(shape.concurrency),
        granted: VecDeque::new(),
    })
}

/// A key is held while it is in the map. An empty queue allocates nothing.
pub struct Queues<K, T>(AHashMap<K, VecDeque<T>>);

impl<K: Hash + Eq, T> Queues<K, T> {
    /// Leaves the table sparse, since steady inserts and removals make a tight one rehash.
    pub fn for_holders(holders: usize) -> Self {
        Self(AHashMap::with_capacity(4 * holders))
    }

    /// Hands the item back if its key was free.
    #[inline]
    pub fn lock(&mut self, key: K, item: T) -> Option<T> {
        match self.0.entry(key) {
            Entry::Vacant(free) => {
                free.insert(VecDeque::new());
                Some(item)
            }
            Entry::Occupied(held) => {
                held.into_mut().push_back(item);
                None
            }
        }
    }

    /// Returns the key's next holder.
    #[inline]
    pub fn unlock(&mut self, key: K) -> Option<T> {
        let Entry::Occupied(mut held) = self.0.entry(key) else {
            unreachable!("only held keys are unlocked");
        };
        let next = held.get_mut().pop_front();
        if next.is_none() {
            held.remove();
        }
        next
    }
}

struct SingleOwner<const PAD: usize> {
    queues: Queues<u64, Record<PAD>>,
    granted: VecDeque<Record<PAD>>,
}

impl<const PAD: usize> Scheduler<PAD> for SingleOwner<PAD> {
    type Hold = ();

    fn admit(&mut self, record: Record<PAD>) -> Option<(Record<PAD>, ())> {
        self.queues.lock(record.key(), record).map(|record| (record, ()))
    }

    fn next_granted(&mut self) -> Option<(Record<PAD>, ())> {
        self.granted.pop_front().map(|record| (record, ()))
    }

    fn release(&mut self, record: &Record<PAD>, (): ()) {
        if let Some(next) = self.queues.unlock(record.key()) {
            self.granted.push_back(next);
        }
    }
}
