//! What `process` does with a job whose attempt has failed: it backs off, goes to the handler, or
//! is handed back.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Weak;
use std::time::Duration;

use tokio::time::Instant;

use super::driver::Driver;
use super::split::{SecondPiece, Split};
use crate::metrics::nanos;
use crate::stream::buffer::{Buffer, Returned};
use crate::stream::error::{Error, HandedBack};
use crate::stream::mode::Keep;
use crate::stream::permit::{Permit, Stop};
use crate::stream::progress::Partition;
use crate::stream::runner::{AfterFailure, Panic, Runner, Section};
use crate::stream::scheduler::{Attempts, Grant, Policy, WorkerId};
use crate::table::{Nanos, Pool, Reason};

/// A job that is not running.
pub(super) struct Unfinished<K, W> {
    pub work: W,
    pub permit: Permit<K>,
    pub attempts: Attempts,
}

/// What is kept of a job while its section runs, in case that does not finish.
pub(super) struct Running<T> {
    pub kept: T,
    pub attempts: Attempts,
    pub partition: Option<Partition>,
    pub is_a_handler: bool,
}

impl<T> Running<T> {
    #[inline(always)]
    pub fn new<K>(kept: T, attempts: Attempts, permit: &Permit<K>) -> Self {
        Self { kept, attempts, partition: permit.origins.partition().cloned(), is_a_handler: false }
    }
}

pub(super) struct BackingOff<K, W> {
    pub job: Unfinished<K, W>,
    /// `None` if that is beyond the clock's range.
    pub until: Option<Instant>,
    /// If it is a piece of a batch, this is alive while it waits for the piece before it.
    pub second_piece: Weak<SecondPiece<K>>,
}

impl<K, W> BackingOff<K, W> {
    pub fn waits_for_first_piece(&self) -> bool {
        self.second_piece.strong_count() > 0
    }
}

pub(super) enum Failure<E> {
    Error(E),
    LeaseEnded,
}

impl<E> Failure<E> {
    fn into_error<W, I>(self, record: HandedBack<W>) -> Error<W, I, E> {
        match self {
            Self::Error(error) => Error::Section { error, record },
            Self::LeaseEnded => Error::Lock { reason: Reason::LeaseEnded, record },
        }
    }
}

/// A job that keeps its worker for the handler of its failure.
type Unhandled<K, W, E> = (WorkerId, Unfinished<K, W>, Failure<E>);

pub(super) struct Failures<B: Buffer, E, T> {
    pub policy: Option<Policy<E>>,
    pub split: Option<Split<B::Work>>,
    /// By worker.
    pub running: Vec<Option<Running<T>>>,
    pub backing_off: Pool<BackingOff<B::Key, B::Work>>,
    unhandled: VecDeque<Unhandled<B::Key, B::Work, E>>,
    /// After a drain's deadline, what is left, with the attempts that began at it. It comes out when
    /// the last section has stopped.
    pub drained: Option<Vec<(Returned<B::Work>, u32)>>,
}

impl<B: Buffer, E, T> Failures<B, E, T> {
    pub fn new() -> Self {
        let (policy, split, running, backing_off, unhandled, drained) = Default::default();
        Self { policy, split, running, backing_off, unhandled, drained }
    }

    #[inline(always)]
    pub fn note_running(&mut self, worker: WorkerId, running: Running<T>) {
        if self.running.len() <= worker as usize {
            self.running.resize_with(worker as usize + 1, || None);
        }
        self.running[worker as usize] = Some(running);
    }

    #[inline(always)]
    pub fn take_running(&mut self, worker: WorkerId) -> Option<Running<T>> {
        self.running.get_mut(worker as usize)?.take()
    }

    /// The job whose back-off is over, unless it has been cancelled since.
    pub fn take_due(&mut self, due: Grant) -> Option<Unfinished<B::Key, B::Work>> {
        let is_meant = self.backing_off.get(due.slot)?.job.permit.holds()[0] == due.hold;
        is_meant.then(|| self.backing_off.remove(due.slot).job)
    }
}

impl<B, S, M, R> Driver<B, S, M, R>
where
    B: Buffer,
    S: Section<B::Work>,
    M: Keep<B::Work>,
    R: Runner<B::Key, S::Future>,
{
    #[cold]
    pub(super) fn fail(
        &mut self,
        worker: WorkerId,
        mut job: Unfinished<B::Key, B::Work>,
        failure: Failure<S::Error>,
    ) {
        let error = if let Failure::Error(error) = &failure { Some(error) } else { None };
        self.count_failure(&job.permit, error.is_some(), job.attempts.begun);
        let decide = || self.failures.policy.as_mut()?.back_off(error, &mut job.attempts);
        match catch_unwind(AssertUnwindSafe(decide)) {
            Ok(Some(delay)) => self.back_off(worker, job, delay),
            Ok(None) => match if error.is_some() { self.split(worker, job) } else { Some(job) } {
                Some(job) if S::HANDLES_FAILURES => {
                    self.failures.unhandled.push_back((worker, job, failure))
                }
                Some(job) => self.hand_back_failed(worker, job, failure),
                None => {}
            },
            Err(panic) => self.give_up(worker, job.permit, panic),
        }
    }

    /// The table counts a lease that has ended, so that is not an error here.
    pub(super) fn count_failure(
        &mut self,
        permit: &Permit<B::Key>,
        is_an_error: bool,
        attempt: u32,
    ) {
        let (totals, records) = (self.intake.failures(), permit.holds().len() as u64);
        totals.attempts += 1;
        totals.errors += if is_an_error { records } else { 0 };
        totals.repeated += if attempt > 1 { records } else { 0 };
    }

    fn back_off(&mut self, worker: WorkerId, job: Unfinished<B::Key, B::Work>, delay: Duration) {
        let records = job.permit.holds().len() as u64;
        if self.pause(worker, job, nanos(delay), true).is_some() {
            self.intake.failures().retried += records;
        }
        self.intake.exchange.scheduler.give_back(worker);
    }

    /// Has the job of `worker` keep its keys for `delay`, or as much longer as its pace needs. Unless
    /// it `is_timed`, that has yet to be started. Returns its tag and its delay, or `None` if it has
    /// come back at once, as one does whose delay would outlast a drain.
    pub(super) fn pause(
        &mut self,
        worker: WorkerId,
        job: Unfinished<B::Key, B::Work>,
        mut delay: Nanos,
        is_timed: bool,
    ) -> Option<(u32, Nanos)> {
        let tag = self.failures.backing_off.next_id();
        if let Some(shaping) = &mut self.intake.exchange.scheduler.shaping {
            delay = shaping.back_off(job.permit.set(), job.permit.holds(), (worker, tag), delay);
        }
        let until =
            Instant::now().checked_add(Duration::from_nanos(if is_timed { delay } else { 0 }));
        let paused = match self.outlasts_drain(until) {
            true => Err(Stop::Lock(Reason::Drained)),
            false => job.permit.pause(tag, is_timed.then_some(delay)),
        };
        match paused {
            Ok(()) => {
                _ = self.failures.backing_off.insert(BackingOff {
                    job,
                    until,
                    second_piece: Weak::new(),
                })
            }
            Err(why) => self.stop(job, why),
        }
        paused.ok().map(|()| (tag, delay))
    }

    /// A failure whose keys have been lost, or that comes after a drain's deadline, is not handled.
    pub(super) fn start_handlers(&mut self) {
        while let Some((worker, job, failure)) = self.failures.unhandled.pop_front() {
            match job.permit.run_without_lease() {
                Ok(()) if self.failures.drained.is_none() => {
                    self.start_handler(worker, job, failure)
                }
                Err(Stop::Abandoned) => self.stop_on(worker, job, Stop::Abandoned),
                _ => self.hand_back_failed(worker, job, failure),
            }
        }
    }

    fn start_handler(
        &mut self,
        worker: WorkerId,
        job: Unfinished<B::Key, B::Work>,
        failure: Failure<S::Error>,
    ) {
        let Unfinished { work, permit, attempts } = job;
        let stopped = self.runner.start(worker, permit, |permit| {
            let (kept, begun) = (M::keep(&work), attempts.begun);
            let running = Running { is_a_handler: true, ..Running::new(kept, attempts, permit) };
            self.failures.note_running(worker, running);
            self.section.handle(failure.into_error(HandedBack::new(work).with_attempts(begun)))
        });
        if let Some(stopped) = stopped {
            self.conclude(stopped);
        }
    }

    #[cold]
    pub(super) fn follow_handler(
        &mut self,
        worker: WorkerId,
        job: Unfinished<B::Key, B::Work>,
        answer: AfterFailure,
    ) {
        match answer {
            AfterFailure::Settled => {
                let exchange = &mut self.intake.exchange;
                exchange.scheduler.give_back(worker);
                self.outputs.settle(self.spares.finish(job.permit, &mut exchange.to_release));
            }
            AfterFailure::TryAgain => self.back_off(worker, job, Duration::ZERO),
            AfterFailure::HoldBack => self.stop_on(worker, job, Stop::Lock(Reason::HeldBack)),
        }
    }

    fn hand_back_failed(
        &mut self,
        worker: WorkerId,
        job: Unfinished<B::Key, B::Work>,
        failure: Failure<S::Error>,
    ) {
        self.intake.exchange.scheduler.give_back(worker);
        self.hand_back(job, |record| failure.into_error(record));
    }

    /// Hands a job back with those of its keys that have not been taken by force.
    pub(super) fn hand_back(
        &mut self,
        job: Unfinished<B::Key, B::Work>,
        error: impl FnOnce(HandedBack<B::Work>) -> Error<B::Work, B::InputError, S::Error>,
    ) {
        let (record, origins) = job.permit.hand_back(job.work);
        self.outputs.push(M::item(Err(error(record.with_attempts(job.attempts.begun)))), origins);
    }

    /// Lets the keys, and the ordered outputs, move past a job that a panic has ended.
    #[cold]
    pub(super) fn give_up(&mut self, worker: WorkerId, permit: Permit<B::Key>, panic: Panic) {
        let exchange = &mut self.intake.exchange;
        exchange.scheduler.give_back(worker);
        self.outputs.skip(self.spares.finish(permit, &mut exchange.to_release));
        self.panics.push_back(panic);
    }
}
