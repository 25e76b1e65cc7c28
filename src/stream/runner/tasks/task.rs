//! One of the tasks that run sections.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::solo::Slice;
use super::{Job, STOPPED, SUMMONED, Shared};
use crate::set::Listener;
use crate::stream::permit::{Permit, Stop};
use crate::stream::runner::{Outcome, Stopped};
use crate::stream::scheduler::WorkerId;

/// How long a task goes from one poll of a section to the next before it lets other tasks run.
const TIME_SLICE: Duration = Duration::from_micros(100);

/// A task's end, which counts it as alive.
struct TaskEnd<K, F: Future>(Arc<Shared<K, F>>);

impl<K, F: Future> Drop for TaskEnd<K, F> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.alive -= 1;
        if state.alive == 0 && state.is_closed {
            drop(state);
            self.0.operator.raise(STOPPED);
        }
    }
}

/// Runs one section at a time. It owns that section's permit, so the keys cannot move while the
/// section's future is alive, even if the task is dropped with its runtime.
pub(super) struct Task<K, F: Future> {
    /// Before `job`, so that a section is dropped before its keys are freed.
    future: Pin<Box<Option<F>>>,
    job: Option<(WorkerId, Permit<K>)>,
    shared: TaskEnd<K, F>,
    number: usize,
    listener: Listener,
    /// The section's waker, which raises the listener's signal.
    waker: Waker,
    /// Whether it has had a section since it was last idle.
    is_working: bool,
    /// Whether it has gone [solo](super::solo), and has not ended that itself.
    was_solo: bool,
}

/// How a task's poll ends.
#[derive(PartialEq)]
enum Pause {
    Sleep,
    Yield,
    End,
}

/// What a task has found at the queue.
enum Found<T> {
    Section,
    /// A section that may not start.
    Stopped(Outcome<T>),
    Nothing,
    /// That the operator has to run first.
    Yield,
    End,
}

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Task<K, F> {
    pub fn new(shared: Arc<Shared<K, F>>, number: usize) -> Self {
        let listener = Listener::default();
        let waker = listener.signal.clone().into();
        Self {
            future: Box::pin(None),
            job: None,
            shared: TaskEnd(shared),
            number,
            listener,
            waker,
            is_working: false,
            was_solo: false,
        }
    }

    /// Gives back the last section, if there is an `outcome`, and takes the next.
    fn exchange(
        &mut self,
        mut outcome: Option<Outcome<F::Output>>,
        slice: &mut Slice,
    ) -> Found<F::Output> {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.future.set(None))) {
            outcome = Some(Outcome::Panicked(panic));
        }
        let stopped = self
            .job
            .take()
            .and_then(|(worker, permit)| Some(Stopped { worker, permit, outcome: outcome? }));
        let mut state = self.shared.0.state.lock();
        if state.is_closed {
            drop(state);
            return Found::End;
        }
        if state.tasks[self.number].is_idle {
            // The waker of a section that has ended woke it.
            return Found::Nothing;
        }
        if self.was_solo && stopped.is_none() && state.solo != Some(self.number) {
            // The timer has ended its solo, perhaps before its last round put off a wake-up.
            return Found::Yield;
        }
        let is_running_low = state.queue.len() <= self.shared.0.executor.max_tasks;
        if stopped.is_some() {
            slice.has_finished_any = true;
            self.shared.0.try_solo(&mut state, self.number, slice);
        }
        let wakes_operator = stopped.is_some()
            && state.solo.is_none()
            && if state.is_operator_due { is_running_low } else { state.stopped.is_empty() };
        state.is_operator_due &= !wakes_operator;
        if let Some(stopped) = stopped {
            state.jobs[stopped.worker as usize].task = None;
            state.stopped.push_back(stopped);
            let is_solo = state.solo == Some(self.number);
            self.was_solo |= is_solo;
            let must_yield = |shared: &Shared<K, F>| shared.operator_task.is_woken();
            if is_solo && (state.queue.is_empty() || must_yield(&self.shared.0)) {
                // It will come to the queue again, as a task does that has been summoned.
                (state.summoned, self.is_working) = (state.summoned + 1, false);
                drop(state);
                if !must_yield(&self.shared.0) {
                    self.shared.0.poll_operator();
                }
                return if must_yield(&self.shared.0) {
                    Found::Yield
                } else {
                    self.exchange(None, slice)
                };
            }
        }
        state.summoned -= usize::from(!self.is_working);
        let next = state.queue.pop_front();
        self.is_working = next.is_some();
        let stays = self.is_working || self.shared.0.executor.shares_threads;
        let task = &mut state.tasks[self.number];
        task.is_idle = !self.is_working;
        if task.signal.is_some() != stays {
            task.signal = stays.then(|| self.listener.signal.clone());
        }
        let cancelled = match &next {
            Some(job) => {
                let job = &mut state.jobs[job.worker as usize];
                job.task = Some(self.number);
                job.cancelled
            }
            None => (state.idle.push(self.number), None).1,
        };
        if !state.queue.is_empty() || state.summoned > 0 {
            self.shared.0.set_timer(&mut state);
        }
        self.shared.0.unlock_and_summon(state);
        if wakes_operator {
            self.shared.0.operator.raise(STOPPED);
        }

        let Some(Job { future, permit, worker, can_be_lost }) = next else {
            return if stays { Found::Nothing } else { Found::End };
        };
        self.future.set(Some(future));
        // It may have been in the queue for a while.
        let stop = cancelled.or_else(|| can_be_lost.then(|| permit.check().err())?);
        self.job = Some((worker, permit));
        stop.map_or(Found::Section, |why| Found::Stopped(Outcome::Cancelled(why)))
    }

    /// Polls the section, unless it has been cancelled, and returns its outcome if it has one.
    fn step(&mut self, reasons: u64) -> Option<Outcome<F::Output>> {
        let (worker, _) = self.job.as_ref()?;
        if reasons & SUMMONED != 0 {
            let state = self.shared.0.state.lock();
            let closed = state.is_closed.then_some(Stop::Abandoned);
            if let Some(why) = state.jobs[*worker as usize].cancelled.or(closed) {
                return Some(Outcome::Cancelled(why));
            }
        }
        let future = self.future.as_mut().as_pin_mut()?;
        match catch_unwind(AssertUnwindSafe(|| future.poll(&mut Context::from_waker(&self.waker))))
        {
            Ok(Poll::Pending) => None,
            Ok(Poll::Ready(output)) => Some(Outcome::Finished(output)),
            Err(panic) => Some(Outcome::Panicked(panic)),
        }
    }

    fn run(&mut self, cx: &mut Context<'_>, slice: &mut Slice) -> Pause {
        self.listener.stay_awake();
        loop {
            slice.polls += 1;
            let reasons = self.listener.take();
            let mut outcome = self.step(reasons);
            let mut has_more = false;
            while outcome.is_some() || (self.job.is_none() && !has_more) {
                match self.exchange(outcome.take(), slice) {
                    Found::Section => has_more = true,
                    Found::Stopped(stopped) => outcome = Some(stopped),
                    Found::Nothing => break,
                    Found::Yield => return Pause::Yield,
                    Found::End => return Pause::End,
                }
            }
            if !has_more && !self.listener.has_reasons() && self.listener.sleep(cx.waker()) {
                return Pause::Sleep;
            }
            // The clock is read less often the more polls have fitted in the slice.
            let is_due = slice.polls.is_power_of_two() || slice.polls.is_multiple_of(8);
            if is_due && !cfg!(lockset_loom) && slice.began.elapsed() >= TIME_SLICE {
                return Pause::Yield;
            }
        }
    }
}

// The section is pinned in a box of its own, and nothing else is ever pinned.
impl<K, F: Future> Unpin for Task<K, F> {}

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Future for Task<K, F> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut slice = Slice { began: Instant::now(), polls: 0, has_finished_any: false };
        let pause = self.run(cx, &mut slice);
        if self.was_solo && pause == Pause::Yield && slice.is_of_short_sections() {
            // It stays solo, and has the operator wake the consumer.
            self.shared.0.wake_operator();
        } else if std::mem::take(&mut self.was_solo) {
            self.shared.0.end_solo(self.number);
        }
        if pause == Pause::Yield {
            cx.waker().wake_by_ref();
        }
        if pause == Pause::End { Poll::Ready(()) } else { Poll::Pending }
    }
}
