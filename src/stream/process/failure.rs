//! What `process` does with a job that fails, is revoked, or is still there at a drain's deadline.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::driver::Driver;
use crate::metrics::nanos;
use crate::stream::buffer::{Buffer, Returned};
use crate::stream::error::{Cause, Error, HandedBack};
use crate::stream::intake::Cancellation;
use crate::stream::mode::Keep;
use crate::stream::permit::{Permit, Stop};
use crate::stream::progress::Partition;
use crate::stream::runner::{Panic, Runner, Section};
use crate::stream::scheduler::{Attempts, Grant, Policy, WorkerId};
use crate::table::{Pool, Reason};

/// What is kept of a job while its section runs, in case that does not finish.
pub(super) struct Running<T> {
    pub kept: T,
    pub attempts: Option<Box<Attempts>>,
    pub partition: Option<Partition>,
}

pub(super) struct BackingOff<K, W> {
    pub work: W,
    pub permit: Permit<K>,
    pub attempts: Box<Attempts>,
}

pub(super) struct Failures<B: Buffer, E, T> {
    pub policy: Option<Policy<E>>,
    /// By worker.
    running: Vec<Option<Running<T>>>,
    pub backing_off: Pool<BackingOff<B::Key, B::Work>>,
    /// After a drain's deadline, what is left. It comes out when the last section has stopped.
    drained: Option<Vec<Returned<B::Work>>>,
}

impl<B: Buffer, E, T> Failures<B, E, T> {
    pub fn new() -> Self {
        Self { policy: None, running: Vec::new(), backing_off: Pool::default(), drained: None }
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
    pub fn take_due(&mut self, due: Grant) -> Option<BackingOff<B::Key, B::Work>> {
        let is_meant = self.backing_off.get(due.slot)?.permit.first_hold() == due.hold;
        is_meant.then(|| self.backing_off.remove(due.slot))
    }
}

impl<B, S, M, R> Driver<B, S, M, R>
where
    B: Buffer,
    S: Section<B::Work>,
    M: Keep<B::Work>,
    R: Runner<B::Key, S::Future>,
{
    /// Has a job back off, or hands it back if it has failed for good.
    #[cold]
    pub(super) fn fail(
        &mut self,
        running: Running<M::Kept>,
        permit: Permit<B::Key>,
        error: S::Error,
    ) {
        let (work, failures) = (M::original(running.kept), &mut self.failures);
        let decide = || failures.policy.as_mut()?.next_attempt(&error, running.attempts);
        let (delay, attempts) = match catch_unwind(AssertUnwindSafe(decide)) {
            Ok(Some(retry)) => retry,
            Ok(None) => {
                return self.hand_back(work, permit, |record| Error::Section { error, record });
            }
            Err(panic) => return self.give_up(permit, panic),
        };
        if failures.drained.is_some() {
            return self.stop(work, permit, Stop::Lock(Reason::Drained));
        }
        match permit.pause(failures.backing_off.next_id(), nanos(delay)) {
            Ok(()) => _ = failures.backing_off.insert(BackingOff { work, permit, attempts }),
            Err(why) => self.stop(work, permit, why),
        }
    }

    #[cold]
    pub(super) fn skip_attempt(
        &mut self,
        worker: WorkerId,
        work: B::Work,
        permit: Permit<B::Key>,
        why: Stop,
    ) {
        self.intake.exchange.scheduler.workers.give_back(worker);
        self.stop(work, permit, why);
    }

    /// Ends a job that is not running, and may not run again.
    #[cold]
    pub(super) fn stop(&mut self, work: B::Work, mut permit: Permit<B::Key>, why: Stop) {
        match (why, &mut self.failures.drained) {
            (Stop::Revoked, _) => {
                let origins = std::mem::take(&mut permit.origins);
                drop(permit);
                self.outputs.skip(origins);
            }
            (Stop::Lock(reason @ Reason::Drained), Some(drained)) => {
                let origins = self.spares.finish(permit, &mut self.intake.exchange.to_release);
                drained.push(Returned { work, cause: Cause::Lock(reason), origins });
            }
            (Stop::Lock(reason), _) => {
                self.hand_back(work, permit, |record| Error::Lock { reason, record });
            }
        }
    }

    /// Lets the keys, and the ordered outputs, move past a job that a panic has ended.
    #[cold]
    pub(super) fn give_up(&mut self, permit: Permit<B::Key>, panic: Panic) {
        self.outputs.skip(self.spares.finish(permit, &mut self.intake.exchange.to_release));
        self.panics.push_back(panic);
    }

    fn hand_back(
        &mut self,
        work: B::Work,
        permit: Permit<B::Key>,
        error: impl FnOnce(HandedBack<B::Work>) -> Error<B::Work, B::InputError, S::Error>,
    ) {
        let (record, origins) = permit.hand_back(work);
        self.outputs.push(M::item(Err(error(record))), origins);
    }

    /// Hands back what has no keys. The records of a revoked partition are its next owner's.
    #[inline(always)]
    pub(super) fn hand_back_returned(&mut self) {
        while let Some(returned) = self.intake.next_returned() {
            match &mut self.failures.drained {
                Some(drained) => drained.push(returned),
                None => self.output_returned(returned),
            }
        }
        if let Some(drained) = &mut self.failures.drained
            && self.intake.exchange.scheduler.workers.busy() == 0
        {
            drained.sort_by_cached_key(|returned| returned.origins.first_sequence());
            std::mem::take(drained).into_iter().for_each(|returned| self.output_returned(returned));
        }
    }

    fn output_returned(&mut self, Returned { work, cause, mut origins }: Returned<B::Work>) {
        if origins.is_revoked() {
            return self.outputs.skip(origins);
        }
        let record = HandedBack::new(work).with_positions(&mut origins);
        self.outputs.push(M::item(Err(Error::new(cause, record))), origins);
    }

    /// Stops the jobs whose lease has ended, or whose key is wanted by force.
    #[inline(always)]
    pub(super) fn cancel_revoked(&mut self) {
        if self.intake.exchange.cancellations.is_empty() {
            return;
        }
        for cancellation in std::mem::take(&mut self.intake.exchange.cancellations) {
            match cancellation {
                Cancellation { tag, is_backing_off: false, reason } => {
                    self.cancel(tag, Stop::Lock(reason))
                }
                Cancellation { tag, reason, .. } => self.end_back_off(tag, Stop::Lock(reason)),
            }
        }
    }

    /// Stops the jobs of partitions that have been revoked. Those that are running go on until
    /// their partition is cancelled.
    #[inline(always)]
    pub(super) fn follow_revocations(&mut self) {
        if self.intake.poll_revocations() {
            let is_cancelled =
                |partition: Option<&Partition>| partition.is_some_and(Partition::is_cancelled);
            self.stop_jobs(Stop::Revoked, |permit| permit.origins.is_revoked(), is_cancelled);
        }
    }

    /// Stops every job, since a drain's deadline has passed.
    #[cold]
    pub(super) fn end_drain(&mut self) {
        self.failures.drained = Some(Vec::new());
        self.stop_jobs(Stop::Lock(Reason::Drained), |_| true, |_| true);
    }

    #[cold]
    fn stop_jobs(
        &mut self,
        why: Stop,
        backing_off: impl Fn(&Permit<B::Key>) -> bool,
        running: impl Fn(Option<&Partition>) -> bool,
    ) {
        let picked = self.failures.backing_off.iter().filter(|(_, job)| backing_off(&job.permit));
        for tag in picked.map(|(tag, _)| tag).collect::<Vec<_>>() {
            self.end_back_off(tag, why);
        }
        for worker in 0..self.failures.running.len() {
            let job = self.failures.running[worker].as_ref();
            if job.is_some_and(|job| running(job.partition.as_ref())) {
                self.cancel(worker as WorkerId, why);
            }
        }
    }

    fn cancel(&mut self, worker: WorkerId, why: Stop) {
        if let Some(stopped) = self.runner.cancel(worker, why) {
            self.conclude(stopped);
        }
    }

    fn end_back_off(&mut self, tag: u32, why: Stop) {
        if self.failures.backing_off.get(tag).is_some() {
            let BackingOff { work, permit, .. } = self.failures.backing_off.remove(tag);
            self.stop(work, permit, why);
        }
    }
}
