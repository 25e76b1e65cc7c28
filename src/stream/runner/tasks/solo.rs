//! While sections are very short, one task runs them all and polls the operator in between.
//!
//! A hot key's records otherwise go from task to operator to task, which costs a microsecond each,
//! most of it in waking threads. A task that works *solo* wakes nobody until its time slice ends.
//! If a section turns out to be long, a timer ends the solo.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::{STOPPED, Shared, State};
use crate::set::{Sleep, sleep};

/// Polls that take longer than this on average are worth sharing between threads. Unoptimised
/// code is slower at both, and has to behave alike for tests to mean anything.
const SHORT: Duration = Duration::from_nanos(if cfg!(debug_assertions) { 20_000 } else { 500 });
/// The longest that other sections and the consumer wait for a section that is not short.
const TIME_LIMIT: Duration = Duration::from_millis(1);

/// Polls the operator on the calling task, and says whether it got as far as sleeping.
pub(super) type PollOperator = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct Solo {
    pub task: Option<usize>,
    /// Wakes the operator, which then ends the solo. It is left to run, to serve the next ones too.
    timer: Option<Sleep>,
}

/// What a task has done since it was last polled itself.
pub(super) struct Slice {
    pub began: Instant,
    pub polls: u32,
    /// Tokio runs a woken task on the waker's own thread, where no timer could get it running.
    pub has_woken_operator: bool,
}

impl Slice {
    /// A section that ends at the first poll has been waiting for something, and is not short.
    pub fn is_of_short_sections(&self) -> bool {
        self.polls > 1 && (cfg!(lockset_loom) || self.began.elapsed() <= SHORT * self.polls)
    }
}

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Shared<K, F> {
    /// Has a task that has just finished a section go solo, if that pays.
    pub(super) fn try_solo(&self, state: &mut State<K, F>, task: usize, slice: &Slice) {
        let may = state.solo.task.is_none() && self.executor.shares_threads;
        if !may || slice.has_woken_operator || !slice.is_of_short_sections() {
            return;
        }
        // With one thread, nothing could run beside a long section anyway.
        if self.executor.threads > 1 && state.solo.timer.is_none() {
            state.solo.timer = Some(sleep(TIME_LIMIT));
            if self.has_timer_fired(state) {
                return;
            }
        }
        state.solo.task = Some(task);
    }

    fn has_timer_fired(&self, state: &mut State<K, F>) -> bool {
        let waker = || Waker::from(self.operator.clone());
        let is_ready = |timer: &mut Sleep| timer.poll_unpin(&mut Context::from_waker(&waker()));
        state.solo.timer.take_if(|timer| is_ready(timer).is_ready()).is_some()
    }

    /// Makes a round for the solo task, and says whether that may go on to a section.
    pub(super) fn poll_operator(&self) -> bool {
        let is_asleep = self.operator.note(STOPPED);
        let has_slept = self.poll_operator.get().is_some_and(|poll| poll());
        if is_asleep && !has_slept {
            self.operator.wake_task();
        }
        has_slept
    }

    /// Ends the solo of `task` or, without one, any that has outlasted the timer. It then does the
    /// waking that has been put off.
    pub(super) fn end_solo(self: &Arc<Self>, task: Option<usize>) {
        let mut state = self.state.lock();
        let ends =
            if task.is_some() { state.solo.task == task } else { self.has_timer_fired(&mut state) };
        if state.solo.task.take_if(|_| ends).is_some() {
            self.unlock_and_summon(state);
            self.operator.raise(STOPPED);
        }
    }
}
