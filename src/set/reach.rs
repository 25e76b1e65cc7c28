//! Whether a set's holds are in a store. One that is not excludes only its own process, so a mixture
//! is nearly always a mistake, and one that nothing else would show.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::LockSet;

/// Whom a hold excludes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Process = 1,
    Store = 2,
}

/// The reaches that a set's holds may have, as bits. The first request chooses one.
#[derive(Default)]
pub(super) struct Reaches(AtomicU8);

impl<K> LockSet<K> {
    /// Lets some of the set's Locks and guards go through a store and others not. Those others
    /// exclude only this process.
    ///
    /// Without this, the first request on a set decides, and one of the other kind panics.
    #[must_use]
    pub fn allow_local_holds(self) -> Self {
        self.shared.reaches.0.store(Reach::Process as u8 | Reach::Store as u8, Relaxed);
        self
    }

    /// Panics if the set has had a request of the other reach. Call it outside the mutex.
    #[inline(always)]
    pub(crate) fn check_reach(&self, reach: Reach) {
        if self.shared.reaches.0.load(Relaxed) & reach as u8 == 0 {
            self.choose_reach(reach);
        }
    }

    #[cold]
    fn choose_reach(&self, reach: Reach) {
        let chosen = self.shared.reaches.0.compare_exchange(0, reach as u8, Relaxed, Relaxed);
        assert!(
            chosen.err().is_none_or(|allowed| allowed & reach as u8 != 0),
            "the set {:?} is used both with and without `on_store`, and a hold without it excludes \
             only this process: give it to every Lock and guard, or make the set with \
             `allow_local_holds`",
            self.name(),
        );
    }
}
