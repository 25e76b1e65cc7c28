//! Runs sections on the task that polls the operator.
//!
//! Each worker keeps its box and its waker from one section to the next, so a record allocates
//! nothing, and a wake-up sets one bit. Unlike in `FuturesUnordered`, any one can be cancelled.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::{Outcome, Panic, Runner, Stopped};
use crate::metrics::nanos;
use crate::set::Signal;
use crate::set::sync::{AtomicU64, Mutex};
use crate::stream::intake::Budget;
use crate::stream::permit::{Permit, Stop};
use crate::stream::scheduler::WorkerId;
use crate::table::Nanos;

const WORKERS_PER_WORD: usize = 64;
/// How many of a signal's reasons stand for words. Beyond that many, words share one.
const WORD_REASONS: usize = 32;
/// Rounds that are closer than this are not worth looking for unpolled time between.
const LEAST_UNPOLLED: Duration = Duration::from_millis(1);

/// One bit for each of 64 workers, which is set when it is woken.
struct Word {
    woken: AtomicU64,
    reason: u64,
    signal: Arc<Signal>,
    /// When the first of the bits was set, if unpolled time is measured.
    woken_at: Option<Mutex<Instant>>,
}

struct WorkerWaker {
    word: Arc<Word>,
    bit: u64,
}

impl Wake for WorkerWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.word.woken.fetch_or(self.bit, Ordering::AcqRel) == 0 {
            self.word.woken_at.iter().for_each(|at| *at.lock() = Instant::now());
            self.word.signal.raise(self.word.reason);
        }
    }
}

struct Worker<K, F> {
    /// Before `permit`, so that a section is dropped before its keys are freed.
    future: Pin<Box<Option<F>>>,
    waker: Waker,
    permit: Option<Permit<K>>,
    unpolled: Nanos,
}

pub(in crate::stream) struct Inline<K, F> {
    workers: Vec<Worker<K, F>>,
    words: Vec<Arc<Word>>,
    signal: Arc<Signal>,
    /// Reasons whose words have not been looked at yet.
    reasons: u64,
    /// Each woken word's first worker, and the bits that are left to poll.
    woken: VecDeque<(usize, u64)>,
    /// The worker whose section is on the stack.
    current: Option<WorkerId>,
    /// The time up to which unpolled time has been measured, if it is.
    measured_until: Option<Instant>,
}

impl<K, F: Future> Inline<K, F> {
    pub fn new(signal: Arc<Signal>) -> Self {
        Self {
            workers: Vec::new(),
            words: Vec::new(),
            signal,
            reasons: 0,
            woken: VecDeque::new(),
            current: None,
            measured_until: None,
        }
    }

    #[cold]
    fn add_worker(&mut self) {
        let id = self.workers.len();
        if id.is_multiple_of(WORKERS_PER_WORD) {
            let (reason, signal) = (1 << (self.words.len() % WORD_REASONS), self.signal.clone());
            let woken_at = self.measured_until.map(Mutex::new);
            self.words.push(Arc::new(Word { woken: AtomicU64::new(0), reason, signal, woken_at }));
        }
        let word = self.words[id / WORKERS_PER_WORD].clone();
        let waker = Arc::new(WorkerWaker { word, bit: 1 << (id % WORKERS_PER_WORD) }).into();
        self.workers.push(Worker { future: Box::pin(None), waker, permit: None, unpolled: 0 });
    }

    /// Adds to the unpolled time of each section that has been woken and not polled.
    #[inline(never)]
    fn add_unpolled(&mut self, last: Instant) {
        let now = *self.measured_until.insert(Instant::now());
        if now - last < LEAST_UNPOLLED {
            return;
        }
        let in_line = self.woken.iter().map(|&(first, bits)| (first, bits, last));
        let newly_woken = self.words.iter().enumerate().map(|(index, word)| {
            let since = word.woken_at.as_ref().map_or(last, |at| last.max(*at.lock()));
            (index * WORKERS_PER_WORD, word.woken.load(Ordering::Acquire), since)
        });
        for (first, bits, since) in in_line.chain(newly_woken).filter(|&(_, bits, _)| bits != 0) {
            for bit in (0..WORKERS_PER_WORD).filter(|bit| bits >> bit & 1 == 1) {
                self.workers[first + bit].unpolled += nanos(now - since);
            }
        }
    }

    #[inline(always)]
    fn next_woken(&mut self) -> Option<WorkerId> {
        let (first, bits) = self.woken.front_mut()?;
        let id = *first + bits.trailing_zeros() as usize;
        *bits &= *bits - 1;
        if *bits == 0 {
            self.woken.pop_front();
        }
        Some(id as WorkerId)
    }

    #[inline(always)]
    fn poll(&mut self, id: WorkerId) -> Option<Stopped<K, F::Output>> {
        let worker = &mut self.workers[id as usize];
        // A waker can outlive its section, and wake an idle worker.
        let future = worker.future.as_mut().as_pin_mut()?;
        self.current = Some(id);
        let Poll::Ready(output) = future.poll(&mut Context::from_waker(&worker.waker)) else {
            self.current = None;
            return None;
        };
        worker.future.set(None);
        self.current = None;
        Some(Stopped {
            worker: id,
            permit: worker.permit.take()?,
            outcome: Outcome::Finished(output),
        })
    }

    fn stop(&mut self, id: WorkerId, outcome: Outcome<F::Output>) -> Option<Stopped<K, F::Output>> {
        let worker = self.workers.get_mut(id as usize)?;
        let dropped = catch_unwind(AssertUnwindSafe(|| worker.future.set(None)));
        let outcome = dropped.map_or_else(Outcome::Panicked, |()| outcome);
        Some(Stopped { worker: id, permit: worker.permit.take()?, outcome })
    }
}

impl<K, F: Future> Runner<K, F> for Inline<K, F> {
    #[inline(always)]
    fn start(
        &mut self,
        id: WorkerId,
        permit: Permit<K>,
        make: impl FnOnce(&Permit<K>) -> F,
    ) -> Option<Stopped<K, F::Output>> {
        while self.workers.len() <= id as usize {
            self.add_worker();
        }
        self.current = Some(id);
        let worker = &mut self.workers[id as usize];
        worker.unpolled = 0;
        worker.future.set(Some(make(worker.permit.insert(permit))));
        self.poll(id)
    }

    fn measure_unpolled(&mut self) -> bool {
        self.measured_until = Some(Instant::now());
        true
    }

    fn take_unpolled(&mut self, id: WorkerId) -> Nanos {
        self.workers.get_mut(id as usize).map_or(0, |worker| std::mem::take(&mut worker.unpolled))
    }

    fn cancel(&mut self, id: WorkerId, why: Stop) -> Option<Stopped<K, F::Output>> {
        self.stop(id, Outcome::Cancelled(why))
    }

    fn blame(&mut self, panic: Panic) -> Result<Stopped<K, F::Output>, Panic> {
        let Some(id) = self.current.take() else { return Err(panic) };
        Ok(self.stop(id, Outcome::Panicked(panic)).expect("the current worker has a permit"))
    }

    /// Lines up the workers that were woken. Those that were in line already go first, all of them.
    #[inline]
    fn note_woken(&mut self, reasons: u64) {
        self.reasons |= reasons;
        if let Some(last) = self.measured_until {
            self.add_unpolled(last);
        }
        if !self.woken.is_empty() {
            return;
        }
        while self.reasons != 0 {
            let first = self.reasons.trailing_zeros() as usize;
            self.reasons &= self.reasons - 1;
            for word in (first..self.words.len()).step_by(WORD_REASONS) {
                let bits = self.words[word].woken.swap(0, Ordering::AcqRel);
                if bits != 0 {
                    self.woken.push_back((word * WORKERS_PER_WORD, bits));
                }
            }
        }
    }

    #[inline]
    fn has_woken(&self) -> bool {
        self.reasons != 0 || !self.woken.is_empty()
    }

    #[inline(always)]
    fn next_stopped(&mut self, budget: &mut Budget) -> Option<Stopped<K, F::Output>> {
        while !self.woken.is_empty() && budget.allows_a_poll() {
            let id = self.next_woken()?;
            if let Some(stopped) = self.poll(id) {
                return Some(stopped);
            }
        }
        None
    }
}
