//! A limit on the bytes that wait between two threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// How long to pause when a budget is spent. Polling saves a wake-up for every item.
pub const PAUSE: Duration = Duration::from_millis(5);

/// What an item costs besides its text.
pub const OVERHEAD: usize = 400;

#[derive(Clone)]
pub struct Budget {
    spent: Arc<AtomicUsize>,
    limit: usize,
}

/// Bytes that go back to their budget when this is dropped.
pub struct Charge(Arc<AtomicUsize>, usize);

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { spent: Arc::default(), limit }
    }

    pub fn is_spent(&self) -> bool {
        self.spent.load(Relaxed) >= self.limit
    }

    pub fn is_untouched(&self) -> bool {
        self.spent.load(Relaxed) == 0
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.spent.fetch_add(bytes + OVERHEAD, Relaxed);
        Charge(self.spent.clone(), bytes + OVERHEAD)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
