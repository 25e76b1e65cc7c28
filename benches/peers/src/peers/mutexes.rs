//! Keyed mutexes. Each forgets a key once nobody holds or wants it, as lockset does.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures::stream;
use futures_buffered::BufferedStreamExt;
use keyed_lock::r#async::KeyedLock;
use lockable::LockPool;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::harness::executor::{drain, time};
use crate::input::guards::{Key, KeyedMutex};
use crate::input::record::records;
use crate::input::section::Section;
use crate::input::shapes::Shape;

/// Takes the key inside each record's future, so a waiting record occupies a slot.
pub fn process<M: KeyedMutex<u64>, S: Section, const PAD: usize>(shape: &Shape) -> Duration {
    time(async {
        let mutex = &M::create();
        let sections = records::<PAD>(shape).map(|record| async move {
            let key = record.key();
            let _guard = mutex.acquire(&key).await;
            S::carry(record.position, ()).await;
            record
        });
        drain(stream::iter(sections).buffered_unordered(shape.concurrency)).await;
    })
}

// Neither `lockable` nor `keyed-lock` takes a hasher, so both use the standard library's.
impl<K: Key> KeyedMutex<K> for LockPool<K> {
    fn create() -> Self {
        Self::new()
    }

    fn acquire<'a>(&'a self, key: &'a K) -> impl Future<Output = impl Sized> {
        self.async_lock(key.clone())
    }
}

impl<K: Key> KeyedMutex<K> for KeyedLock<K> {
    fn create() -> Self {
        Self::new()
    }

    fn acquire<'a>(&'a self, key: &'a K) -> impl Future<Output = impl Sized> {
        self.lock(key.clone())
    }
}

/// The usual home-made keyed lock: a `DashMap` of Tokio mutexes.
pub struct DashLocks<K>(DashMap<K, Arc<Mutex<()>>, ahash::RandomState>);

struct DashGuard<'a, K: Key> {
    locks: &'a DashLocks<K>,
    key: &'a K,
    held: Option<OwnedMutexGuard<()>>,
}

impl<K: Key> KeyedMutex<K> for DashLocks<K> {
    fn create() -> Self {
        Self(DashMap::default())
    }

    async fn acquire<'a>(&'a self, key: &'a K) -> impl Sized {
        let mutex = Arc::clone(&self.0.entry(key.clone()).or_default());
        DashGuard { locks: self, key, held: Some(mutex.lock_owned().await) }
    }
}

impl<K: Key> Drop for DashGuard<'_, K> {
    fn drop(&mut self) {
        // Released first, so that the map's reference is the last unless someone waits.
        self.held = None;
        self.locks.0.remove_if(self.key, |_, mutex| Arc::strong_count(mutex) == 1);
    }
}
