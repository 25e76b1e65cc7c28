use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lockset::{Key, LockSet};

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Fails if `future` hangs.
pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it hung")
}

pub async fn until(mut is_true: impl FnMut() -> bool) {
    in_time(async {
        while !is_true() {
            tokio::time::sleep(millis(1)).await;
        }
    })
    .await;
}

/// Blocks the thread, as a section that computes does.
pub fn block_until(mut is_true: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !is_true() {
        assert!(began.elapsed() < Duration::from_secs(10), "the others wait for this section");
        std::thread::sleep(millis(1));
    }
}

#[track_caller]
pub fn assert_idle<K: Key>(set: &LockSet<K>) {
    let metrics = set.metrics();
    assert_eq!((metrics.held, metrics.waiting, metrics.keys), (0, 0, 0));
}

#[derive(Clone, Default)]
pub struct Count(Arc<AtomicUsize>);

impl Count {
    /// Returns the count before.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst)
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    /// Counts one until what it returns has been dropped, which blocks for `linger`.
    pub fn enter(&self, linger: Duration) -> Inside {
        Inside { others: self.add(), count: self.clone(), linger }
    }
}

pub struct Inside {
    /// How many were inside already.
    pub others: usize,
    count: Count,
    linger: Duration,
}

impl Drop for Inside {
    fn drop(&mut self) {
        std::thread::sleep(self.linger);
        self.count.0.fetch_sub(1, Ordering::SeqCst);
    }
}
