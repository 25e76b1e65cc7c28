//! The loop of `process`, which joins the intake to the runner and the outputs.
//!
//! Each round collects the sections that have stopped, has the intake release their keys and make
//! new jobs, and starts those. An output comes out only after its keys have been released.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::{Context, Poll};

use super::failure::{Failure, Failures, Running, Unfinished};
use crate::stream::buffer::Buffer;
use crate::stream::error::Error;
use crate::stream::intake::{ClosedOnDrop, Demand};
use crate::stream::mode::{Keep, Mode};
use crate::stream::permit::{Permit, Spares, Stop};
use crate::stream::progress::{Origins, Outputs};
use crate::stream::runner::{Ending, Outcome, Panic, Runner, Section, Stopped};
use crate::stream::scheduler::jobs::Job;
use crate::stream::scheduler::{Grant, Lane, WorkerId, Workers};
use crate::table::{Reason, State};

pub(super) type ItemOf<B, S, M> = <M as Mode>::Item<
    <S as Section<<B as Buffer>::Work>>::Output,
    <B as Buffer>::Work,
    <B as Buffer>::InputError,
    <S as Section<<B as Buffer>::Work>>::Error,
>;

pub(super) struct Driver<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>, R> {
    /// First, so that sections are dropped before the input is.
    pub runner: R,
    pub failures: Failures<B, S::Error, M::Kept>,
    pub intake: ClosedOnDrop<B>,
    pub section: S,
    pub spares: Spares<B::Key>,
    pub outputs: Outputs<ItemOf<B, S, M>>,
    /// Nothing starts until each has gone on to the caller.
    pub panics: VecDeque<Panic>,
    /// False from when a panic has gone on until the caller has seen it, if that is on another task.
    pub may_start: bool,
}

impl<B, S, M, R> Driver<B, S, M, R>
where
    B: Buffer,
    S: Section<B::Work>,
    M: Keep<B::Work>,
    R: Runner<B::Key, S::Future>,
{
    pub fn new(mut intake: ClosedOnDrop<B>, concurrency: usize, section: S, runner: R) -> Self {
        intake.exchange.scheduler.workers = Workers::new(concurrency);
        let (failures, outputs, panics) = (Failures::new(), Outputs::new(), VecDeque::new());
        Self {
            runner,
            failures,
            intake,
            section,
            spares: Spares::new(concurrency),
            outputs,
            panics,
            may_start: true,
        }
    }

    /// The same driver, which has not been polled, with another section or runner.
    #[track_caller]
    pub fn rebuild<T, Q>(mut self, section: impl FnOnce(S) -> T, runner: Q) -> Driver<B, T, M, Q>
    where
        T: Section<B::Work, Output = S::Output, Error = S::Error>,
    {
        self.intake.configure();
        let Self { failures, intake, spares, outputs, panics, may_start, .. } = self;
        let section = section(self.section);
        Driver { runner, failures, intake, section, spares, outputs, panics, may_start }
    }

    /// Works until there is an item to [take](Outputs::take), or (false) the stream has ended.
    #[inline(always)]
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        // Behind a slow consumer, a lease or a deadline must not wait for every output to be taken.
        if M::CANCELS
            && self.outputs.has_published()
            && (self.runner.has_woken() || self.intake.connection.listener.has_reasons())
        {
            self.guarded(cx, |driver, cx| driver.round(cx, false));
        }
        let may_matter = self.intake.connection.shares_set || !self.outputs.has_published();
        if may_matter && self.intake.enter_stage() {
            return self.poll_for_a_lock(cx);
        }
        self.poll_output(cx)
    }

    #[inline(always)]
    fn poll_output(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.outputs.has_next() { Poll::Ready(true) } else { self.guarded(cx, Self::run) }
    }

    #[inline(never)]
    fn poll_for_a_lock(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let polled = if self.intake.stage.demand == Demand::Nothing {
            self.keep_going(cx);
            Poll::Pending
        } else {
            self.poll_output(cx)
        };
        // A second piece moves only when the first has, which may be in an error.
        let (scheduler, mut paused) =
            (&self.intake.exchange.scheduler, self.failures.backing_off.iter());
        let is_idle = scheduler.workers.busy() == 0
            && !scheduler.can_start_any()
            && paused.all(|(_, it)| it.waits_for_first_piece());
        drop(paused);
        self.intake.leave_stage(self.outputs.len(), is_idle);
        polled
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.intake.exchange.scheduler.workers.busy() == 0 && self.failures.backing_off.is_empty()
    }

    /// Works on the records that have been read, without reading more or giving an item.
    pub fn keep_going(&mut self, cx: &mut Context<'_>) {
        self.begin_poll();
        self.intake.input.is_held_up = true;
        while !self.intake.must_yield(cx)
            && (self.guarded(cx, |driver, cx| driver.round(cx, true)) || !self.intake.sleep(cx))
        {
        }
        self.intake.input.is_held_up = false;
    }

    #[inline(always)]
    fn begin_poll(&mut self) {
        self.intake.ensure_open(State::Running, M::CANCELS, || self.runner.measure_unpolled());
        self.intake.connection.listener.stay_awake();
    }

    /// Does `work`. If a section panics, it frees that section's keys before the panic goes on.
    #[inline(always)]
    fn guarded<T>(
        &mut self,
        cx: &mut Context<'_>,
        work: impl FnOnce(&mut Self, &mut Context<'_>) -> T,
    ) -> T {
        catch_unwind(AssertUnwindSafe(|| work(self, cx)))
            .unwrap_or_else(|panic| self.unwind(cx, panic))
    }

    #[cold]
    fn unwind(&mut self, cx: &mut Context<'_>, mut panic: Panic) -> ! {
        self.intake.input.is_held_up = false;
        loop {
            let stopped = self.runner.blame(panic).unwrap_or_else(|other| resume_unwind(other));
            self.conclude(stopped);
            // The other jobs of the round have their keys and their workers, so they do start.
            match catch_unwind(AssertUnwindSafe(|| self.end_round(cx))) {
                Ok(()) => unreachable!("the round ends by passing the panic on"),
                Err(next) => panic = next,
            }
        }
    }

    fn run(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.begin_poll();
        while !self.intake.must_yield(cx) {
            let has_progressed = self.round(cx, self.may_start);
            // Before the outputs, which could commit past records that the error says were lost.
            if let Some(error) = self.intake.buffer.take_passing_error() {
                return self.fail_first(Error::Input(error));
            }
            if self.outputs.has_next() {
                return Poll::Ready(true);
            }
            if let Some(outage) = self.intake.take_outage() {
                return self.fail_first(outage.into_error(&mut Origins::default()));
            }
            if has_progressed {
                continue;
            }
            if self.is_idle()
                && let Some(last) = self.intake.end_of_run()
            {
                return last.map_or(Poll::Ready(false), |error| self.fail_first(error));
            }
            if self.intake.sleep(cx) {
                break;
            }
        }
        Poll::Pending
    }

    #[cold]
    fn fail_first(&mut self, error: Error<B::Work, B::InputError, S::Error>) -> Poll<bool> {
        self.outputs.put_first(M::item(Err(error)));
        Poll::Ready(true)
    }

    /// Says whether it did anything. Without `may_start`, it only tends the running sections.
    fn round(&mut self, cx: &mut Context<'_>, may_start: bool) -> bool {
        let reasons = self.intake.connection.listen();
        self.runner.note_woken(reasons);
        // A section whose partition has gone to another owner must not take one more step.
        self.follow_revocations();
        let has_woken = self.runner.has_woken();
        while let Some(stopped) = self.runner.next_stopped(&mut self.intake.budget) {
            self.conclude(stopped);
        }
        if M::CANCELS {
            self.follow_drain();
        }
        if let Some(tracker) = &mut self.intake.exchange.tracker {
            tracker.window_end = self.outputs.window_end();
        }

        // After any poll it goes to the table, so that a report can tell a section that hangs from
        // one that nobody polls.
        let must = has_woken || self.outputs.has_unpublished();
        let has_progressed = self.intake.round(cx, may_start && self.panics.is_empty(), must);
        self.outputs.publish();
        self.end_round(cx);
        has_progressed || self.outputs.has_unpublished()
    }

    #[inline(always)]
    fn end_round(&mut self, cx: &mut Context<'_>) {
        if M::CANCELS {
            self.extend_leases();
            self.stop_lost_holds();
        }
        self.start_jobs();
        if S::HANDLES_FAILURES {
            self.start_handlers();
        }
        self.runner.flush();
        self.intake.end_round();
        if M::HANDS_BACK {
            self.hand_back_returned();
        }
        if !self.panics.is_empty() {
            self.pass_panic_on(cx);
        }
    }

    #[cold]
    fn pass_panic_on(&mut self, cx: &mut Context<'_>) {
        self.intake.round(cx, false, false);
        // The wake-up of a drain's signal may have been taken, and not acted on.
        self.intake.connection.has_events = true;
        self.stop_lost_holds();
        if let Some(panic) = self.panics.pop_front() {
            resume_unwind(panic);
        }
    }

    #[inline(always)]
    fn start_jobs(&mut self) {
        while let Some(job) = self.intake.exchange.jobs.list.pop() {
            match job {
                Job::First { worker, end } => {
                    let Some(work) = self.intake.take_work(worker, end) else { continue };
                    let permit = self.spares.permit(self.intake.take_permit_parts(end));
                    self.attempt(worker, Unfinished { work, permit, attempts: Default::default() });
                }
                Job::Retry { worker, grant } => self.retry(worker, grant),
            }
        }
    }

    #[inline(never)]
    fn retry(&mut self, worker: WorkerId, due: Grant) {
        let scheduler = &mut self.intake.exchange.scheduler;
        let Some(job) = self.failures.take_due(due) else { return scheduler.give_back(worker) };
        scheduler.forget(Lane::Retries, &[due.slot]);
        let job = if job.permit.is_a_piece() { self.without_held_back(job) } else { Some(job) };
        let scheduler = &mut self.intake.exchange.scheduler;
        let Some(job) = job else { return scheduler.give_back(worker) };
        if let Some(shaping) = &mut scheduler.shaping {
            shaping.note_retry(job.permit.set(), job.permit.holds(), worker);
        }
        match job.permit.resume(worker) {
            Ok(()) => self.attempt(worker, job),
            Err(why) => self.stop_on(worker, job, why),
        }
    }

    /// Every attempt starts here.
    #[inline(always)]
    fn attempt(&mut self, worker: WorkerId, job: Unfinished<B::Key, B::Work>) {
        if M::CANCELS
            && let Err(why) = job.permit.check()
        {
            return self.stop_on(worker, job, why);
        }
        let Unfinished { work, permit, mut attempts } = job;
        attempts.begun = attempts.begun.saturating_add(1);
        let number = attempts.begun;
        let stopped = self.runner.start(worker, permit, |permit| {
            if M::CANCELS {
                self.failures.note_running(worker, Running::new(M::keep(&work), attempts, permit));
            }
            self.section.start(work, || permit.attempt(number))
        });
        if let Some(stopped) = stopped {
            self.conclude(stopped);
        }
    }

    /// Deals with a section that has stopped.
    #[inline(always)]
    pub fn conclude(&mut self, stopped: Stopped<B::Key, <S::Future as Future>::Output>) {
        let Stopped { worker, permit, outcome } = stopped;
        let running = if M::CANCELS { self.failures.take_running(worker) } else { None };
        let is_a_handler = running.as_ref().is_some_and(|running| running.is_a_handler);
        let job = |permit: Permit<B::Key>| {
            let Running { kept, attempts, .. } = running.expect("a job that can fail is kept");
            Unfinished { work: M::original(kept), permit, attempts }
        };
        match outcome {
            Outcome::Finished(output) => match S::ending(output) {
                Ending::Ok(output) => {
                    let exchange = &mut self.intake.exchange;
                    exchange.scheduler.give_back(worker);
                    let origins = self.spares.finish(permit, &mut exchange.to_release);
                    self.outputs.push(M::item(Ok(output)), origins);
                }
                Ending::Err(error) => self.fail(worker, job(permit), Failure::Error(error)),
                Ending::Handled(answer) => self.follow_handler(worker, job(permit), answer),
            },
            Outcome::Cancelled(Stop::Lock(Reason::LeaseEnded)) if !is_a_handler => {
                self.fail(worker, job(permit), Failure::LeaseEnded);
            }
            Outcome::Cancelled(why) => self.stop_on(worker, job(permit), why),
            Outcome::Panicked(panic) => {
                // A handler's record has been counted already.
                if !is_a_handler {
                    self.count_failure(&permit, true, 1);
                }
                self.give_up(worker, permit, panic);
            }
        }
    }
}
