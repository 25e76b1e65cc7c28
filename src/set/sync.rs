//! The synchronisation primitives, which the loom tests replace with their own.

#[cfg(all(test, lockset_loom))]
pub(crate) use {for_loom::Mutex, loom::sync::MutexGuard, loom::sync::atomic::AtomicU64};
#[cfg(not(all(test, lockset_loom)))]
pub(crate) use {
    polling::Mutex, spin::mutex::SpinMutexGuard as MutexGuard, std::sync::atomic::AtomicU64,
};

#[cfg(not(all(test, lockset_loom)))]
mod polling {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use spin::mutex::SpinMutex;

    use super::MutexGuard;

    /// Some microseconds' worth, after which the holder is slow or has lost its core.
    const SPINS: usize = 256;
    /// The spins for which a patient thread does not even look.
    const PATIENCE: usize = 1024;
    const LINGERS: usize = 4;
    const YIELDS: usize = 16;
    const NAP: Duration = Duration::from_micros(20);
    const COURTESY_YIELDS: usize = 1_000;

    /// A mutex for critical sections of tens of nanoseconds.
    ///
    /// Unlocking is a plain store, which halves the cost of a visit but cannot wake anyone. So one
    /// waiting thread polls, spinning at first and then sleeping, and the others block behind it.
    ///
    /// It has no poisoning: the only user code that runs inside is a key's `Eq` or `Clone`, and
    /// neither is called while anything is half changed.
    #[derive(Default)]
    pub(crate) struct Mutex<T> {
        value: SpinMutex<T>,
        contenders: AtomicUsize,
        /// How many more times `linger` will, before it needs another sign of a second thread.
        lingers_left: AtomicUsize,
        poller: std::sync::Mutex<()>,
    }

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self {
                value: SpinMutex::new(value),
                contenders: 0.into(),
                lingers_left: 0.into(),
                poller: Default::default(),
            }
        }

        #[inline]
        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.value.try_lock().unwrap_or_else(|| self.wait(0))
        }

        /// For a thread that nobody is waiting for. Moving the table between cores costs more than
        /// using it, so this leaves the thread that has it to make many visits in a row.
        #[inline]
        pub fn lock_patiently(&self) -> MutexGuard<'_, T> {
            self.value.try_lock().unwrap_or_else(|| self.wait(PATIENCE))
        }

        #[cold]
        fn wait(&self, patience: usize) -> MutexGuard<'_, T> {
            self.lingers_left.store(LINGERS, Ordering::Relaxed);
            (0..patience).for_each(|_| std::hint::spin_loop());
            self.contenders.fetch_add(1, Ordering::Relaxed);
            let _polling = self.poller.lock();
            let mut tries = 0;
            loop {
                if !self.value.is_locked()
                    && let Some(guard) = self.value.try_lock()
                {
                    self.contenders.fetch_sub(1, Ordering::Relaxed);
                    return guard;
                }
                tries += 1;
                match tries {
                    ..SPINS => std::hint::spin_loop(),
                    _ if tries < SPINS + YIELDS => std::thread::yield_now(),
                    _ => std::thread::sleep(NAP),
                }
            }
        }

        /// Pauses for some microseconds if another thread has lately been here at the same time,
        /// and says whether it did.
        pub fn linger(&self) -> bool {
            let Some(left) = self.lingers_left.load(Ordering::Relaxed).checked_sub(1) else {
                return false;
            };
            self.lingers_left.store(left, Ordering::Relaxed);
            (0..SPINS).for_each(|_| std::hint::spin_loop());
            true
        }

        /// Lets the threads that are waiting go first. The mutex is not fair, so without this a
        /// scan that takes it again and again would shut them out.
        pub fn give_way(&self) {
            for _ in 0..COURTESY_YIELDS {
                if self.contenders.load(Ordering::Relaxed) == 0 {
                    return;
                }
                std::thread::yield_now();
            }
        }
    }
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

        pub fn lock_patiently(&self) -> MutexGuard<'_, T> {
            self.lock()
        }

        pub fn linger(&self) -> bool {
            false
        }

        pub fn give_way(&self) {}
    }
}
