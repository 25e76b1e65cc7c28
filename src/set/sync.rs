//! The synchronisation primitives, which the loom tests replace with loom's model of them.

#[cfg(all(test, lockset_loom))]
pub(crate) use {for_loom::Mutex, loom::sync::MutexGuard, loom::sync::atomic::AtomicU64};
#[cfg(not(all(test, lockset_loom)))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::sync::atomic::AtomicU64,
};

/// Lets a thread that is blocked on the mutex have it first.
#[cold]
#[allow(unused_mut)]
pub(super) fn let_others_in<T>(mut guard: MutexGuard<'_, T>) -> MutexGuard<'_, T> {
    #[cfg(not(all(test, lockset_loom)))]
    MutexGuard::bump(&mut guard);
    guard
}

#[cfg(all(test, lockset_loom))]
mod for_loom {
    use super::MutexGuard;

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().expect("no test panics under the mutex")
        }

        pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            Some(self.lock())
        }
    }
}
