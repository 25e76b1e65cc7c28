//! While sections are very short, one task runs them all and polls the operator in between.
//!
//! A hot key's records otherwise go from task to operator to task, which costs a microsecond each,
//! most of it in waking threads. A task that works *solo* wakes no other task of the runner
//! until its time slice ends.
//! If a section turns out to be long, the [timer](super::timer) ends the solo.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::{STOPPED, Shared, State};
use crate::set::sync::{AtomicU64, Mutex};

/// Polls that take longer than this on average are worth sharing between threads. Unoptimised
/// code is slower at both, and has to behave alike for tests to mean anything.
const SHORT: Duration = Duration::from_nanos(if cfg!(debug_assertions) { 20_000 } else { 500 });

/// Polls the operator on the calling task, unless another task is doing so. It is told whether
/// to wake the consumer.
pub(super) type PollOperator = Box<dyn Fn(bool) -> bool + Send + Sync>;

/// The waker that the operator is always polled with.
///
/// A solo task that may have woken the operator must not start a section first, or the operator
/// would be [stuck](super::timer) behind that.
#[derive(Default)]
pub(in crate::stream) struct OperatorTask {
    task: Mutex<Option<Waker>>,
    wakes_since_poll: AtomicU64,
}

impl OperatorTask {
    /// Called as each poll of the operator's own task begins.
    pub fn note_poll(&self, task: &Waker) {
        let old = self.task.lock().replace(task.clone());
        self.wakes_since_poll.store(0, Ordering::Relaxed);
        drop(old);
    }

    pub(super) fn is_woken(&self) -> bool {
        self.wakes_since_poll.load(Ordering::Relaxed) > 0
    }
}

impl Wake for OperatorTask {
    fn wake(self: Arc<Self>) {
        let task = self.task.lock().clone();
        task.into_iter().for_each(Waker::wake);
        // Counted last, so that a poll on another thread cannot erase a wake-up that is yet to come.
        self.wakes_since_poll.fetch_add(1, Ordering::Relaxed);
    }
}

/// What a task has done since it was last polled itself.
pub(super) struct Slice {
    pub began: Instant,
    pub polls: u32,
    pub has_finished_any: bool,
}

impl Slice {
    /// A section that ends at the first poll has been waiting for something, and is not short.
    pub fn is_of_short_sections(&self) -> bool {
        self.has_finished_any
            && self.polls > 1
            && (cfg!(lockset_loom) || self.began.elapsed() <= SHORT * self.polls)
    }
}

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Shared<K, F> {
    /// Has a task that has just finished a section go solo, if that pays.
    pub(super) fn try_solo(self: &Arc<Self>, state: &mut State<K, F>, task: usize, slice: &Slice) {
        if state.solo.is_none() && self.executor.shares_threads && slice.is_of_short_sections() {
            state.solo = Some(task);
            self.set_timer(state);
        }
    }

    /// Makes a round for the solo task.
    pub(super) fn poll_operator(&self) {
        let is_asleep = self.operator.note(STOPPED);
        // With one thread there is no timer, so the consumer's wake-up cannot be put off.
        let wakes_consumer = self.executor.threads == 1;
        if !self.poll_operator.get().is_some_and(|poll| poll(wakes_consumer)) && is_asleep {
            self.operator.wake_task();
        }
    }

    /// Ends the solo of `task`, and does the waking that has been put off. It can have added to
    /// that since the timer ended its solo.
    pub(super) fn end_solo(self: &Arc<Self>, task: usize) {
        let mut state = self.state.lock();
        state.solo.take_if(|solo| *solo == task);
        if !state.is_closed {
            self.unlock_and_summon(state);
            self.wake_operator();
        }
    }

    /// Has the operator's own task polled, which wakes the consumer. The signal alone would not, while
    /// a solo task is polling the operator.
    pub(super) fn wake_operator(&self) {
        self.operator.note(STOPPED);
        self.operator.wake_task();
    }
}
