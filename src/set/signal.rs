//! Wakes an operator's task, and tells it why.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Wake, Waker};

use super::sync::{AtomicU64, Mutex};

/// The task is running, or has been woken. Further wakes then only leave their reason.
const AWAKE: u64 = 1 << 63;
/// The reason given by a [`Signal`] that is used as a waker, as the table's events use it.
pub(crate) const EVENTS: u64 = 1 << 62;

#[derive(Default)]
pub(crate) struct Signal {
    state: AtomicU64,
    /// Waking leaves it in place, so a task that sleeps again need not register again.
    task: Mutex<Option<Waker>>,
}

impl Signal {
    #[inline]
    pub fn raise(&self, reasons: u64) {
        if self.note(reasons) {
            self.wake_task();
        }
    }

    /// The first half of `raise`, which runs no waker. It says whether the task has to be woken.
    #[inline]
    pub fn note(&self, reasons: u64) -> bool {
        self.state.fetch_or(reasons | AWAKE, Ordering::AcqRel) & AWAKE == 0
    }

    pub fn wake_task(&self) {
        let task = self.task.lock().clone();
        task.into_iter().for_each(Waker::wake);
    }

    fn set_task(&self, task: Option<Waker>) {
        let old = std::mem::replace(&mut *self.task.lock(), task);
        drop(old);
    }

    pub fn is_awake(&self) -> bool {
        self.state.load(Ordering::Relaxed) & AWAKE != 0
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise(EVENTS);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise(EVENTS);
    }
}

/// The task's end of a [`Signal`].
#[derive(Default)]
pub(crate) struct Listener {
    pub signal: Arc<Signal>,
    registered: Option<Waker>,
    /// Whether the last try at sleeping found another task. Some wakers never seem the same.
    has_moved: bool,
}

impl Listener {
    #[inline]
    pub fn has_reasons(&self) -> bool {
        self.signal.state.load(Ordering::Acquire) & !AWAKE != 0
    }

    /// The reasons raised since the last call.
    #[inline]
    pub fn take(&self) -> u64 {
        if !self.has_reasons() {
            return 0;
        }
        self.signal.state.swap(AWAKE, Ordering::AcqRel) & !AWAKE
    }

    /// Notes that the task has work in hand.
    #[inline]
    pub fn stay_awake(&self) {
        if !self.signal.is_awake() {
            self.signal.state.fetch_or(AWAKE, Ordering::AcqRel);
        }
    }

    /// Arranges for the next reason to wake `task`. Returns false if there is one already. A move
    /// to another task counts as one, since that may be on another runtime, with another clock.
    #[inline]
    pub fn sleep(&mut self, task: &Waker) -> bool {
        if !self.registered.as_ref().is_some_and(|waker| waker.will_wake(task)) {
            self.has_moved = self.registered.replace(task.clone()).is_some() && !self.has_moved;
            if self.has_moved {
                self.signal.state.fetch_or(EVENTS | AWAKE, Ordering::AcqRel);
            }
            self.signal.set_task(self.registered.clone());
        } else {
            self.has_moved = false;
        }
        let state = &self.signal.state;
        state.load(Ordering::Acquire) == 0
            || state.compare_exchange(AWAKE, 0, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.signal.set_task(None);
    }
}
