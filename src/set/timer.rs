//! The task that tells the table the time at each deadline, even if nobody is using the set.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::{Handle, Id};

use super::clock::{Sleep, sleep};
use super::signal::{Listener, Signal};
use super::{Background, Shared};

/// A set's handle on its timer task. Dropping it ends the task.
pub(super) struct Timer {
    pub runtime: Id,
    signal: Arc<Signal>,
}

/// A timer task that has yet to be spawned, which must not be done under the set's mutex.
pub(super) struct Unspawned(Handle, Task);

struct Task {
    set: Weak<dyn Background>,
    listener: Listener,
    sleep: Option<Sleep>,
}

impl Timer {
    pub fn new(set: Weak<dyn Background>, runtime: Handle) -> (Self, Unspawned) {
        let listener = Listener::default();
        let timer = Self { runtime: runtime.id(), signal: listener.signal.clone() };
        (timer, Unspawned(runtime, Task { set, listener, sleep: None }))
    }

    /// Makes the task look at the deadlines again.
    pub fn waker(&self) -> Waker {
        self.signal.clone().into()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.waker().wake();
    }
}

impl Unspawned {
    pub fn spawn(self) {
        self.0.spawn(self.1);
    }
}

impl Future for Task {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.listener.take();
        let Some(left) = self.set.upgrade().and_then(|set| set.tick(&self.listener.signal)) else {
            return Poll::Ready(());
        };
        // With no deadline there is no sleep either, which a paused clock would jump to.
        self.sleep = left.map(sleep);
        let is_due = self.sleep.as_mut().is_some_and(|sleep| Pin::new(sleep).poll(cx).is_ready());
        if is_due || !self.listener.sleep(cx.waker()) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(set) = self.set.upgrade() {
            set.replace_timer(&self.listener.signal);
        }
    }
}

/// What a timer task needs of its set. Each call has the task's signal, to tell which task it is.
pub(super) trait Timed {
    /// Passes what is due, and gives the time to the next deadline. `None` ends the task.
    fn tick(&self, task: &Arc<Signal>) -> Option<Option<Duration>>;

    /// Moves the deadlines to the system's clock if the task has gone with its runtime.
    fn replace_timer(&self, task: &Arc<Signal>);
}

fn is_current(timer: &Option<Timer>, task: &Arc<Signal>) -> bool {
    timer.as_ref().is_some_and(|timer| Arc::ptr_eq(&timer.signal, task))
}

impl<K> Timed for Shared<K> {
    fn tick(&self, task: &Arc<Signal>) -> Option<Option<Duration>> {
        let mut table = self.table_in_background();
        is_current(&table.state().timer, task).then(|| {
            table.next_deadline().map(|at| Duration::from_nanos(at.saturating_sub(table.now())))
        })
    }

    fn replace_timer(&self, task: &Arc<Signal>) {
        let mut table = self.table_in_background();
        let state = table.state();
        if is_current(&state.timer, task) {
            state.timer = None;
            state.clock.follow(None);
            state.table.announce_deadline();
        }
    }
}
