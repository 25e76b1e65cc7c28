//! What `process` does with a job that may not go on: because of its lease, a force, a drain or a
//! partition that has been revoked.

use ahash::AHashSet;
use tokio::time::Instant;

use super::driver::Driver;
use super::failure::{BackingOff, Running, Unfinished};
use crate::stream::buffer::{Buffer, Returned};
use crate::stream::error::{Cause, Error, HandedBack};
use crate::stream::intake::Cancellation;
use crate::stream::mode::Keep;
use crate::stream::permit::Stop;
use crate::stream::progress::Partition;
use crate::stream::runner::{Runner, Section};
use crate::stream::scheduler::{Lane, WorkerId};
use crate::table::Reason;

impl<B, S, M, R> Driver<B, S, M, R>
where
    B: Buffer,
    S: Section<B::Work>,
    M: Keep<B::Work>,
    R: Runner<B::Key, S::Future>,
{
    /// Gives each section whose lease has run out the time for which nobody polled it.
    #[inline(always)]
    pub(super) fn extend_leases(&mut self) {
        let intake = &mut *self.intake;
        let overdue = &mut intake.exchange.overdue;
        if overdue.is_empty() {
            return;
        }
        overdue.sort_by_key(|&(worker, ..)| worker);
        let mut table = intake.connection.set.table();
        for holds in overdue.chunk_by(|one, other| one.0 == other.0) {
            let worker = holds[0].0;
            if let Some(Some(Running { is_a_handler: true, .. })) =
                self.failures.running.get(worker as usize)
            {
                continue;
            }
            let unpolled = self.runner.take_unpolled(worker);
            for &(_, hold, since) in holds {
                table.extend_lease(hold, since.saturating_add(unpolled));
                table.step();
            }
        }
        overdue.clear();
    }

    /// Stops the jobs whose lease has ended, or whose key is wanted by force.
    #[inline(always)]
    pub(super) fn stop_lost_holds(&mut self) {
        if self.intake.exchange.cancellations.is_empty() {
            return;
        }
        // There is one for each hold, and only the first counts: stopping a job frees its tag.
        let mut seen = AHashSet::new();
        for Cancellation { tag, is_backing_off, reason, .. } in
            std::mem::take(&mut self.intake.exchange.cancellations)
        {
            match (seen.insert((tag, is_backing_off)), is_backing_off) {
                (true, true) if self.stop_lost_records(tag, Stop::Lock(reason)) => {}
                (true, true) => self.end_back_off(tag, Stop::Lock(reason)),
                (true, false) => self.cancel(tag, Stop::Lock(reason)),
                (false, _) => {}
            }
        }
    }

    /// Stops the jobs of partitions that have been revoked. Those that are running go on until
    /// their partition is cancelled.
    #[inline(always)]
    pub(super) fn follow_revocations(&mut self) {
        if self.intake.poll_revocations() {
            self.end_back_offs(Stop::Abandoned, |_, it| it.job.permit.origins.is_revoked());
            self.cancel_each(Stop::Abandoned, |partition| {
                partition.is_some_and(Partition::is_cancelled)
            });
        }
    }

    /// Stops the jobs whose back-off would outlast a drain as that begins, and all at its deadline.
    #[inline(always)]
    pub(super) fn follow_drain(&mut self) {
        let had_begun = self.intake.input.deadline.is_some();
        let is_over = self.intake.poll_drain();
        if is_over {
            self.failures.drained = Some(Vec::new());
            self.cancel_each(Stop::Lock(Reason::Drained), |_| true);
        }
        if is_over || had_begun != self.intake.input.deadline.is_some() {
            self.end_back_offs(Stop::Lock(Reason::Drained), |driver, it| {
                driver.outlasts_drain(it.until)
            });
        }
    }

    pub(super) fn outlasts_drain(&self, until: Option<Instant>) -> bool {
        let is_too_late = |deadline| until.is_none_or(|until| until > deadline);
        self.failures.drained.is_some() || self.intake.input.deadline.is_some_and(is_too_late)
    }

    #[cold]
    fn end_back_offs(
        &mut self,
        why: Stop,
        is_picked: impl Fn(&Self, &BackingOff<B::Key, B::Work>) -> bool,
    ) {
        let picked = self.failures.backing_off.iter().filter(|(_, job)| is_picked(self, job));
        for tag in picked.map(|(tag, _)| tag).collect::<Vec<_>>() {
            self.end_back_off(tag, why);
        }
    }

    fn end_back_off(&mut self, tag: u32, why: Stop) {
        if self.failures.backing_off.get(tag).is_some() {
            self.intake.exchange.scheduler.forget(Lane::Retries, &[tag]);
            let job = self.failures.backing_off.remove(tag).job;
            self.stop(job, why);
        }
    }

    #[cold]
    fn cancel_each(&mut self, why: Stop, is_picked: fn(Option<&Partition>) -> bool) {
        for worker in 0..self.failures.running.len() {
            let job = self.failures.running[worker].as_ref();
            if job.is_some_and(|job| is_picked(job.partition.as_ref())) {
                self.cancel(worker as WorkerId, why);
            }
        }
    }

    fn cancel(&mut self, worker: WorkerId, why: Stop) {
        if let Some(stopped) = self.runner.cancel(worker, why) {
            self.conclude(stopped);
        }
    }

    /// [`stop`](Self::stop) for a job that has a worker.
    #[cold]
    pub(super) fn stop_on(
        &mut self,
        worker: WorkerId,
        job: Unfinished<B::Key, B::Work>,
        why: Stop,
    ) {
        self.intake.exchange.scheduler.give_back(worker);
        self.stop(job, why);
    }

    /// Ends a job that is not running, and may not run again.
    #[cold]
    pub(super) fn stop(&mut self, mut job: Unfinished<B::Key, B::Work>, why: Stop) {
        match why {
            Stop::Abandoned => {
                let origins = std::mem::take(&mut job.permit.origins);
                drop(job);
                self.outputs.skip(origins);
            }
            Stop::Lock(reason @ (Reason::Drained | Reason::HeldBack)) => {
                job.permit.hold_back(reason);
                let origins = self.spares.finish(job.permit, &mut self.intake.exchange.to_release);
                let returned = Returned { work: job.work, cause: Cause::Lock(reason), origins };
                self.hand_back_without_keys(returned, job.attempts.begun);
            }
            Stop::Lock(reason) => self.hand_back(job, |record| Error::Lock { reason, record }),
        }
    }

    /// Hands back the records that never started and, once the last section has stopped, all that
    /// a drain has left.
    #[inline(always)]
    pub(super) fn hand_back_returned(&mut self) {
        while let Some((error, mut origins)) = self.intake.next_undecodable() {
            if origins.is_revoked() {
                self.outputs.skip(origins);
            } else {
                self.outputs.push(M::item(Err(error.into_error(&mut origins))), origins);
            }
        }
        while let Some(returned) = self.intake.next_returned() {
            self.hand_back_without_keys(returned, 0);
        }
        if let Some(drained) = &mut self.failures.drained
            && self.intake.exchange.scheduler.workers.busy() == 0
        {
            drained.sort_by_cached_key(|(returned, _)| returned.origins.first_sequence());
            let ready = drained.partition_point(|(returned, _)| {
                !self.intake.is_ahead_of_disk(|| returned.origins.first_sequence())
            });
            for (returned, attempts) in drained.drain(..ready).collect::<Vec<_>>() {
                self.output_returned(returned, attempts);
            }
        }
    }

    fn hand_back_without_keys(&mut self, returned: Returned<B::Work>, attempts: u32) {
        match &mut self.failures.drained {
            Some(drained) => drained.push((returned, attempts)),
            None => self.output_returned(returned, attempts),
        }
    }

    fn output_returned(&mut self, returned: Returned<B::Work>, attempts: u32) {
        if returned.is_passed_on() {
            return self.outputs.skip(returned.origins);
        }
        let Returned { work, cause, mut origins } = returned;
        let record = HandedBack::new(work).with_positions(&mut origins).with_attempts(attempts);
        self.outputs.push(M::item(Err(Error::new(cause, record))), origins);
    }
}
