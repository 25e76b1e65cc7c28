//! Runs sections on long-lived tasks, or on threads, which take them from one queue.
//!
//! The operator adds a round's sections to the queue at once. A task that finishes one section takes
//! the next in the same step, so a short section costs one use of a mutex, and no spawn or wake-up.
//! While any are queued, as many idle tasks are kept awake as there are threads to run them, so a
//! section never waits for a task that is busy with another. [`solo`] has the exception.

mod solo;
mod task;
mod timer;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::task::Context;
use std::time::Duration;

use futures::FutureExt;
use smallvec::SmallVec;
use solo::{OperatorTask, PollOperator};
use task::Task;

use super::{Executor, Outcome, Panic, Runner, Stopped};
use crate::set::sync::{Mutex, MutexGuard};
use crate::set::{Signal, Sleep, sleep};
use crate::stream::intake::Budget;
use crate::stream::permit::{Permit, Stop};
use crate::stream::scheduler::WorkerId;

/// The reason for which the operator's signal is raised when sections have stopped.
const STOPPED: u64 = 1;
/// The reason for which a task's signal is raised when it has to look at the shared state.
const SUMMONED: u64 = 1;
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
    /// The task that is working [solo].
    solo: Option<usize>,
    has_timer: bool,
}

struct Shared<K, F: Future> {
    state: Mutex<State<K, F>>,
    operator: Arc<Signal>,
    operator_task: Arc<OperatorTask>,
    poll_operator: OnceLock<PollOperator>,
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
            solo: None,
            has_timer: false,
        });
        let shared = Arc::new(Shared {
            state,
            operator,
            operator_task: Arc::default(),
            poll_operator: OnceLock::new(),
            executor,
        });
        Self { shared, unsent: Vec::new(), stopped: VecDeque::new(), is_busy: false, timer: None }
    }

    pub fn operator_task(&self) -> Arc<OperatorTask> {
        self.shared.operator_task.clone()
    }

    /// Gives the tasks a way to poll the operator themselves.
    pub fn share_operator(&self, poll: PollOperator) {
        self.shared.poll_operator.get_or_init(|| poll);
    }

    /// Called when the operator has nothing to do.
    pub fn rest(&mut self, cx: &mut Context<'_>) {
        let Shared { state, operator, executor, .. } = &*self.shared;
        let mut state = state.lock();
        if executor.shares_threads {
            let has_queue = !state.queue.is_empty() && state.solo.is_none();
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
    #[inline]
    fn unlock_and_summon(self: &Arc<Self>, state: MutexGuard<'_, State<K, F>>) {
        if state.solo.is_none() {
            self.summon(state, 0);
        }
    }

    /// Summons `extra` tasks even if enough have been summoned already.
    fn summon(self: &Arc<Self>, mut state: MutexGuard<'_, State<K, F>>, extra: usize) {
        let wanted = state.queue.len().min(self.executor.threads).max(state.summoned + extra);
        let mut summoned = SmallVec::<[(usize, Option<Arc<Signal>>); 2]>::new();
        while state.summoned < wanted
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
