//! The synchronisation primitives, which the loom tests replace with their own.

#[cfg(all(test, lockset_loom))]
pub(crate) use {
    loom::sync::atomic::AtomicU64,
    loom::sync::{Mutex as RawMutex, MutexGuard},
};
#[cfg(not(all(test, lockset_loom)))]
pub(crate) use {
    std::sync::atomic::AtomicU64,
    std::sync::{Mutex as RawMutex, MutexGuard},
};

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, TryLockError};

/// A thread that finds the mutex taken pauses for this many spins, then twice as many each time.
const FIRST_PAUSE_SPINS: u32 = 32;
const PAUSES: u32 = if cfg!(lockset_loom) { 0 } else { 6 };
const COURTESY_YIELDS: usize = 1_000;

/// A mutex for critical sections of tens of nanoseconds.
///
/// It ignores poisoning: the only user code that runs inside is a key's `Eq` or `Clone`, and
/// neither is called while anything is half changed.
#[derive(Default)]
pub(crate) struct Mutex<T> {
    raw: RawMutex<T>,
    contenders: AtomicUsize,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self { raw: RawMutex::new(value), contenders: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.raw.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Moving the table between cores costs more than using it, so the thread that has it in its
    /// cache is left to make many visits in a row.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let guard = (0..PAUSES)
            .find_map(|pause| {
                (0..FIRST_PAUSE_SPINS << pause).for_each(|_| std::hint::spin_loop());
                self.try_lock()
            })
            .unwrap_or_else(|| self.raw.lock().unwrap_or_else(PoisonError::into_inner));
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        guard
    }

    /// Lets the threads that are waiting go first. The mutex is not fair, so without this a scan
    /// that takes it again and again would shut them out.
    pub fn give_way(&self) {
        for _ in 0..COURTESY_YIELDS {
            if self.contenders.load(Ordering::Relaxed) == 0 {
                return;
            }
            std::thread::yield_now();
        }
    }
}
