//! The running sections of one `process`.
//!
//! Each worker keeps its box and its waker from one section to the next, so a record allocates
//! nothing, and a wake-up sets one bit. Unlike in `FuturesUnordered`, any one can be cancelled.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Wake, Waker};

use crate::set::Signal;
use crate::set::sync::AtomicU64;

const WORKERS_PER_CREW: usize = 64;
/// How many of a signal's reasons stand for crews. Beyond that many, crews share one.
const CREW_REASONS: usize = 32;

/// Workers that share a word of wake-up bits.
struct Crew {
    woken: AtomicU64,
    reason: u64,
    signal: Arc<Signal>,
}

struct Alarm {
    crew: Arc<Crew>,
    bit: u64,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.crew.woken.fetch_or(self.bit, Ordering::AcqRel) == 0 {
            self.crew.signal.raise(self.crew.reason);
        }
    }
}

struct Worker<Fut, J> {
    future: Pin<Box<Option<Fut>>>,
    waker: Waker,
    job: Option<J>,
}

pub(super) struct Workers<Fut, J> {
    workers: Vec<Worker<Fut, J>>,
    idle: Vec<usize>,
    crews: Vec<Arc<Crew>>,
    signal: Arc<Signal>,
    /// Reasons whose crews have not been looked at yet.
    reasons: u64,
    /// Each woken crew's first worker, and the bits that are left to poll.
    woken: VecDeque<(usize, u64)>,
    /// The worker whose section is on the stack, which is the one to blame for a panic.
    pub current: Option<usize>,
}

impl<Fut: Future, J> Workers<Fut, J> {
    pub fn new(signal: Arc<Signal>) -> Self {
        Self {
            workers: Vec::new(),
            idle: Vec::new(),
            crews: Vec::new(),
            signal,
            reasons: 0,
            woken: VecDeque::new(),
            current: None,
        }
    }

    #[inline]
    pub fn busy(&self) -> usize {
        self.workers.len() - self.idle.len()
    }

    /// Gives a job to a worker, with the future that `section` makes for it.
    #[inline]
    pub fn start(&mut self, job: J, section: impl FnOnce(&mut J) -> Fut) -> usize {
        let id = self.idle.pop().unwrap_or_else(|| self.hire());
        self.current = Some(id);
        let worker = &mut self.workers[id];
        let future = section(worker.job.insert(job));
        worker.future.set(Some(future));
        id
    }

    #[cold]
    fn hire(&mut self) -> usize {
        let id = self.workers.len();
        if id.is_multiple_of(WORKERS_PER_CREW) {
            let reason = 1 << (self.crews.len() % CREW_REASONS);
            self.crews.push(Arc::new(Crew {
                woken: AtomicU64::new(0),
                reason,
                signal: self.signal.clone(),
            }));
        }
        let alarm = Alarm {
            crew: self.crews[id / WORKERS_PER_CREW].clone(),
            bit: 1 << (id % WORKERS_PER_CREW),
        };
        self.workers.push(Worker {
            future: Box::pin(None),
            waker: Arc::new(alarm).into(),
            job: None,
        });
        id
    }

    /// Lines up the workers that were woken. Those that were in line already go first, all of them.
    #[inline]
    pub fn gather(&mut self, reasons: u64) {
        self.reasons |= reasons;
        if !self.woken.is_empty() {
            return;
        }
        while self.reasons != 0 {
            let first = self.reasons.trailing_zeros() as usize;
            self.reasons &= self.reasons - 1;
            for crew in (first..self.crews.len()).step_by(CREW_REASONS) {
                let bits = self.crews[crew].woken.swap(0, Ordering::AcqRel);
                if bits != 0 {
                    self.woken.push_back((crew * WORKERS_PER_CREW, bits));
                }
            }
        }
    }

    #[inline]
    pub fn has_woken(&self) -> bool {
        self.reasons != 0 || !self.woken.is_empty()
    }

    #[inline]
    pub fn next_woken(&mut self) -> Option<usize> {
        let (first, bits) = self.woken.front_mut()?;
        let id = *first + bits.trailing_zeros() as usize;
        *bits &= *bits - 1;
        if *bits == 0 {
            self.woken.pop_front();
        }
        Some(id)
    }

    /// Polls a worker's section. If that ends it, the future has been dropped.
    #[inline(always)]
    pub fn poll(&mut self, id: usize) -> Option<(J, Fut::Output)> {
        let worker = &mut self.workers[id];
        // A waker can outlive its section, and wake an idle worker.
        let future = worker.future.as_mut().as_pin_mut()?;
        self.current = Some(id);
        let polled = future.poll(&mut Context::from_waker(&worker.waker));
        let finished = match polled {
            Poll::Ready(output) => self.stop(id).map(|job| (job, output)),
            Poll::Pending => None,
        };
        self.current = None;
        finished
    }

    /// Drops a worker's section, and returns its job.
    #[inline(always)]
    pub fn stop(&mut self, id: usize) -> Option<J> {
        let worker = &mut self.workers[id];
        self.current = Some(id);
        worker.future.set(None);
        self.current = None;
        let job = worker.job.take()?;
        self.idle.push(id);
        Some(job)
    }

    pub fn job(&self, id: usize) -> Option<&J> {
        self.workers[id].job.as_ref()
    }

    pub fn jobs(&self) -> impl Iterator<Item = (usize, &J)> {
        self.workers.iter().enumerate().filter_map(|(id, worker)| Some((id, worker.job.as_ref()?)))
    }
}
