//! Runs sections on long-lived tasks, or on threads, which take them from one queue.
//!
//! The operator adds a round's sections to the queue at once. A task that finishes one section takes
//! the next in the same step, so a short section costs one use of a mutex, and no spawn or wake-up.
//! While any are queued, as many idle tasks are kept awake as there are threads to run them, so a
//! section never waits for a task that is busy with another.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use smallvec::SmallVec;

use super::{Executor, Outcome, Panic, Runner, Stopped};
use crate::set::sync::{Mutex, MutexGuard};
use crate::set::{Listener, Signal, Sleep, sleep};
use crate::stream::intake::Budget;
use crate::stream::permit::{Permit, Stop};
use crate::stream::scheduler::WorkerId;

/// The reason for which the operator's signal is raised when sections have stopped.
const STOPPED: u64 = 1;
/// The reason for which a task's signal is raised when it has to look at the shared state.
const SUMMONED: u64 = 1;
/// How long a task goes from one poll of a section to the next before it lets other tasks run.
const TIME_SLICE: Duration = Duration::from_micros(50);
/// While threads have a queue of sections, the operator comes for those that have stopped this often,
/// or when the queue runs low. Waking it for each would cost as much as a section of 20 µs.
const COLLECT_INTERVAL: Duration = Duration::from_millis(1);

struct Job<K, F> {
    /// Before `permit`, so that a section is dropped before its keys are freed.
    future: F,
    permit: Permit<K>,
    worker: WorkerId,
    can_be_lost: bool,
}

#[derive(Clone, Copy, Default)]
struct JobState {
    /// The task that has taken it.
    task: Option<usize>,
    cancelled: Option<Stop>,
}

#[derive(Default)]
struct TaskState {
    /// `None` while no task has this number.
    signal: Option<Arc<Signal>>,
    is_idle: bool,
}

struct State<K, F: Future> {
    queue: VecDeque<Job<K, F>>,
    stopped: VecDeque<Stopped<K, F::Output>>,
    /// By worker.
    jobs: Vec<JobState>,
    tasks: Vec<TaskState>,
    idle: Vec<usize>,
    /// The tasks that have been summoned and have not yet come to the queue.
    summoned: usize,
    /// The tasks that have been spawned and not dropped.
    alive: usize,
    /// Whether the operator will come for stopped sections soon without being woken.
    is_operator_due: bool,
    is_closed: bool,
}

struct Shared<K, F: Future> {
    state: Mutex<State<K, F>>,
    operator: Arc<Signal>,
    executor: Executor,
}

/// The operator's end.
pub(in crate::stream) struct Tasks<K, F: Future> {
    shared: Arc<Shared<K, F>>,
    unsent: Vec<Job<K, F>>,
    stopped: VecDeque<Stopped<K, F::Output>>,
    /// Whether the operator found stopped sections when it last looked.
    is_busy: bool,
    timer: Option<Sleep>,
}

impl<K, F: Future> Tasks<K, F> {
    pub fn new(operator: Arc<Signal>, executor: Executor) -> Self {
        let state = Mutex::new(State {
            queue: VecDeque::new(),
            stopped: VecDeque::new(),
            jobs: Vec::new(),
            tasks: Vec::new(),
            idle: Vec::new(),
            summoned: 0,
            alive: 0,
            is_operator_due: false,
            is_closed: false,
        });
        let shared = Arc::new(Shared { state, operator, executor });
        Self { shared, unsent: Vec::new(), stopped: VecDeque::new(), is_busy: false, timer: None }
    }

    /// Called when the operator has nothing to do.
    pub fn rest(&mut self, cx: &mut Context<'_>) {
        let Shared { state, operator, executor } = &*self.shared;
        let mut state = state.lock();
        if executor.shares_threads {
            let has_queue = !state.queue.is_empty();
            drop(state);
            // Tokio runs a woken task on the waker's own thread, where the operator could wait behind
            // the next section while other threads are idle. So it yields, except under loom, which
            // would run it for ever.
            if has_queue && !cfg!(lockset_loom) {
                cx.waker().wake_by_ref();
            }
            return;
        }
        let was_due = std::mem::take(&mut state.is_operator_due);
        let has_missed_any = was_due && !state.stopped.is_empty();
        let is_due = self.is_busy && !has_missed_any && state.queue.len() > executor.max_tasks;
        state.is_operator_due = is_due;
        drop(state);
        self.timer.take_if(|_| !is_due);
        let has_passed = is_due
            && self.timer.get_or_insert_with(|| sleep(COLLECT_INTERVAL)).poll_unpin(cx).is_ready();
        if has_missed_any || has_passed {
            self.timer = None;
            operator.raise(STOPPED);
        }
    }
}

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Shared<K, F> {
    /// Releases the mutex, and summons tasks for what is queued.
    fn unlock_and_summon(self: &Arc<Self>, mut state: MutexGuard<'_, State<K, F>>) {
        let mut summoned = SmallVec::<[(usize, Option<Arc<Signal>>); 2]>::new();
        while state.summoned < state.queue.len().min(self.executor.threads)
            && state.tasks.len() - state.idle.len() < self.executor.max_tasks
        {
            state.summoned += 1;
            let number = state.idle.pop().unwrap_or(state.tasks.len());
            if number == state.tasks.len() {
                state.tasks.push(TaskState::default());
            }
            state.tasks[number].is_idle = false;
            state.alive += usize::from(state.tasks[number].signal.is_none());
            summoned.push((number, state.tasks[number].signal.clone()));
        }
        drop(state);
        for (number, signal) in summoned {
            match signal {
                Some(signal) => signal.raise(SUMMONED),
                None => (self.executor.spawn)(Box::pin(Task::new(self.clone(), number))),
            }
        }
    }
}

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Runner<K, F> for Tasks<K, F> {
    #[inline(always)]
    fn start(
        &mut self,
        worker: WorkerId,
        permit: Permit<K>,
        make: impl FnOnce(&Permit<K>) -> F,
    ) -> Option<Stopped<K, F::Output>> {
        match catch_unwind(AssertUnwindSafe(|| make(&permit))) {
            Ok(future) => {
                self.unsent.push(Job { future, can_be_lost: permit.can_be_lost(), permit, worker });
                None
            }
            Err(panic) => Some(Stopped { worker, permit, outcome: Outcome::Panicked(panic) }),
        }
    }

    fn flush(&mut self) {
        if self.unsent.is_empty() {
            return;
        }
        let mut state = self.shared.state.lock();
        for job in self.unsent.drain(..) {
            let worker = job.worker as usize;
            if state.jobs.len() <= worker {
                state.jobs.resize(worker + 1, JobState::default());
            }
            state.jobs[worker] = JobState::default();
            state.queue.push_back(job);
        }
        self.shared.unlock_and_summon(state);
    }

    fn cancel(&mut self, worker: WorkerId, why: Stop) -> Option<Stopped<K, F::Output>> {
        self.flush();
        let mut state = self.shared.state.lock();
        let job = state.jobs.get_mut(worker as usize)?;
        job.cancelled.get_or_insert(why);
        let signal = job.task.and_then(|task| state.tasks[task].signal.clone());
        drop(state);
        signal.into_iter().for_each(|signal| signal.raise(SUMMONED));
        None
    }

    fn blame(&mut self, panic: Panic) -> Result<Stopped<K, F::Output>, Panic> {
        Err(panic)
    }

    fn note_woken(&mut self, reasons: u64) {
        if reasons & STOPPED != 0 {
            self.stopped.append(&mut self.shared.state.lock().stopped);
            self.is_busy = !self.stopped.is_empty();
        }
    }

    fn has_woken(&self) -> bool {
        !self.stopped.is_empty()
    }

    #[inline(always)]
    fn next_stopped(&mut self, _: &mut Budget) -> Option<Stopped<K, F::Output>> {
        self.stopped.pop_front()
    }
}

impl<K, F: Future> Tasks<K, F> {
    /// Cancels every section. The operator's signal is raised when the last task has ended.
    pub fn close(&mut self) {
        self.unsent.clear();
        self.stopped.clear();
        let mut state = self.shared.state.lock();
        if std::mem::replace(&mut state.is_closed, true) {
            return;
        }
        let left = (std::mem::take(&mut state.queue), std::mem::take(&mut state.stopped));
        let signals: Vec<_> = state.tasks.iter().filter_map(|task| task.signal.clone()).collect();
        drop((state, left));
        signals.iter().for_each(|signal| signal.raise(SUMMONED));
    }

    pub fn has_tasks(&self) -> bool {
        self.shared.state.lock().alive > 0
    }
}

impl<K, F: Future> Drop for Tasks<K, F> {
    fn drop(&mut self) {
        self.close();
    }
}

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
struct Task<K, F: Future> {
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
}

/// What a task has found at the queue.
enum Found<T> {
    Section,
    /// A section that may not start.
    Stopped(Outcome<T>),
    Nothing,
    End,
}

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Task<K, F> {
    fn new(shared: Arc<Shared<K, F>>, number: usize) -> Self {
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
        }
    }

    /// Gives back the last section, if there is an `outcome`, and takes the next.
    fn exchange(&mut self, mut outcome: Option<Outcome<F::Output>>) -> Found<F::Output> {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.future.set(None))) {
            outcome = Some(Outcome::Panicked(panic));
        }
        let stopped = self.job.take().zip(outcome);
        let mut state = self.shared.0.state.lock();
        if state.is_closed {
            drop(state);
            return Found::End;
        }
        if state.tasks[self.number].is_idle {
            // The waker of a section that has ended woke it.
            return Found::Nothing;
        }
        let is_running_low = state.queue.len() <= self.shared.0.executor.max_tasks;
        let wakes_operator = stopped.is_some()
            && if state.is_operator_due { is_running_low } else { state.stopped.is_empty() };
        state.is_operator_due &= !wakes_operator;
        if let Some(((worker, permit), outcome)) = stopped {
            state.jobs[worker as usize].task = None;
            state.stopped.push_back(Stopped { worker, permit, outcome });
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
            let closed = state.is_closed.then_some(Stop::Revoked);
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
}

// The section is pinned in a box of its own, and nothing else is ever pinned.
impl<K, F: Future> Unpin for Task<K, F> {}

impl<K: Send + 'static, F: Future<Output: Send> + Send + 'static> Future for Task<K, F> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let began = Instant::now();
        self.listener.stay_awake();
        for polls in 1_u32.. {
            let reasons = self.listener.take();
            let mut outcome = self.step(reasons);
            let mut has_more = false;
            while outcome.is_some() || (self.job.is_none() && !has_more) {
                match self.exchange(outcome.take()) {
                    Found::Section => has_more = true,
                    Found::Stopped(stopped) => outcome = Some(stopped),
                    Found::Nothing => break,
                    Found::End => return Poll::Ready(()),
                }
            }
            if !has_more && !self.listener.has_reasons() && self.listener.sleep(cx.waker()) {
                return Poll::Pending;
            }
            // The clock is read less often the more polls have fitted in the slice.
            let is_due = polls.is_power_of_two() || polls.is_multiple_of(8);
            if is_due && !cfg!(lockset_loom) && began.elapsed() >= TIME_SLICE {
                break;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
