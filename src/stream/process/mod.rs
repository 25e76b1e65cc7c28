//! `process`: Lock, critical section and Unlock as one operator.
//!
//! It works in rounds. Each polls the sections that were woken, reads new records, and then takes
//! the set's mutex once to release all that finished and request all that is new.

mod failure;
mod options;
mod recall;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use ahash::AHashMap;
use futures::Stream;

use super::Attempt;
use super::feed::{Feed, Job};
use super::lock::end_of_run;
use super::mode::{Keep, Mode};
use super::outputs::{Output, Outputs};
use super::retry::{Attempts, Retries};
use super::section::Section;
use super::tracking::Ticket;
use super::workers::Workers;
use crate::table::Role;

/// With more than this in its buffer, an operator reads only in a round in which nothing finished.
const PLENTY: usize = 1024;

/// The stream of outputs from [`Lock::process`](crate::Lock::process) or
/// [`Lock::try_process`](crate::Lock::try_process).
///
/// Dropping it cancels its sections, then frees their keys, and counts them and its waiting
/// records as cancelled. A section that panics frees its keys, and the panic goes on to the caller.
///
/// # Cancel safety
///
/// `next()` is cancel safe: sections and outputs stay in the stream until an output is returned.
///
/// # Panics
///
/// An option panics if the stream has already been polled, or if a limit is 0.
#[must_use = "streams do nothing unless polled"]
pub struct Process<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> {
    /// Before `feed`, so that sections are dropped before their keys are freed.
    workers: Workers<S::Future, Task<M::Kept, F::Holds>>,
    retries: Option<Box<RetriesOf<F, S::Error>>>,
    pub(crate) feed: F,
    section: S,
    concurrency: usize,
    outputs: Outputs<ItemOf<F, M, S>>,
    /// The worker that each token was last seen with, and the first token of that job.
    workers_by_token: AHashMap<u64, (usize, u64)>,
}

type RetriesOf<F, E> = Retries<Task<<F as Feed>::Work, <F as Feed>::Holds>, E>;

type ItemOf<F, M, S> = <M as Mode>::Item<
    <S as Section<<F as Feed>::Work>>::Output,
    <F as Feed>::Work,
    <F as Feed>::InputError,
    <S as Section<<F as Feed>::Work>>::Error,
>;

/// A job, with its attempts so far. While it runs, its work is whatever the mode keeps.
struct Task<W, H> {
    job: Job<W, H>,
    attempts: Option<Box<Attempts>>,
}

impl<W, H> Task<W, H> {
    #[inline]
    fn with_work<V>(self, change: impl FnOnce(W) -> V) -> Task<V, H> {
        let Job { work, holds, ticket } = self.job;
        Task { job: Job { work: change(work), holds, ticket }, attempts: self.attempts }
    }
}

impl<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> Process<F, M, S> {
    #[track_caller]
    pub(super) fn new(mut feed: F, concurrency: usize, section: S) -> Self {
        let gate = feed.gate().configure();
        gate.terms.role = Role::Section { cancellable: M::CANCELS };
        Self {
            workers: Workers::new(gate.listener.signal.clone()),
            retries: None,
            feed,
            section,
            concurrency: crate::nonzero("concurrency", concurrency),
            outputs: Outputs::new(),
            workers_by_token: AHashMap::new(),
        }
    }

    fn run(&mut self, cx: &mut Context<'_>) -> Poll<Option<ItemOf<F, M, S>>> {
        self.feed.gate().start(M::HANDS_BACK);
        self.feed.gate().listener.stay_awake();
        loop {
            if !self.feed.gate().has_fuel(cx) {
                return Poll::Pending;
            }
            let did_something = self.round(cx, true);
            if let Some(item) = self.outputs.next(&mut self.feed.gate().desk.tracking) {
                return Poll::Ready(Some(item));
            }
            #[cfg(feature = "_store")]
            if let Some(error) = self.feed.gate().take_store_error() {
                return Poll::Ready(Some(M::item(Err(super::Error::Store(error)))));
            }
            if did_something {
                continue;
            }
            if self.is_empty()
                && let Some(last) = end_of_run(&mut self.feed)
            {
                return Poll::Ready(last.map(|error| M::item(Err(error))));
            }
            if self.feed.gate().sleep(cx) {
                return Poll::Pending;
            }
        }
    }

    /// Without `may_start`, it only tends the sections that are running.
    fn round(&mut self, cx: &mut Context<'_>, may_start: bool) -> bool {
        // A section whose share has gone to another owner must not take one more step.
        self.take_recalls();
        let has_polled = self.poll_woken();
        self.feed.gate().burn(1);
        if M::CANCELS {
            // Jobs that a panic kept from starting have their workers, which a retry must not take.
            self.start_claimed();
            // Polling the sections may have taken the bell of a recall that came meanwhile.
            self.take_recalls();
            if self.feed.gate().poll_drain(cx) {
                self.hand_back_everything();
            }
            if may_start {
                self.start_retries(cx);
            }
        }

        let free = if may_start { self.concurrency - self.workers.busy() } else { 0 };
        // While sections keep finishing, a longer queue would only crowd the processor's cache.
        let has_plenty =
            self.outputs.has_unpublished() && self.feed.gate().desk.buffer.len() > PLENTY;
        let has_read = !has_plenty && self.feed.read(cx, free);
        let gate = self.feed.gate();
        let has_notices = !gate.desk.refused.is_empty() || !gate.desk.revoked.is_empty();
        if !(has_read
            || gate.has_news(free)
            || self.outputs.has_unpublished()
            || (M::HANDS_BACK && has_notices))
        {
            if has_polled {
                // So that a report can tell a section that hangs from one that nobody polls.
                gate.visit(|table, _| table.check_in());
                return true;
            }
            return self.workers.has_woken() || !self.feed.gate().can_go_on();
        }
        self.feed.exchange(free);
        self.outputs.publish();

        self.start_claimed();
        if M::HANDS_BACK {
            while let Some((error, ticket)) = self.feed.next_refusal() {
                self.refuse(error, ticket);
            }
            self.cancel_revoked();
        }
        true
    }

    #[inline]
    fn poll_woken(&mut self) -> bool {
        self.workers.gather(self.feed.gate().listen());
        let mut polls = 0;
        while self.workers.has_woken() {
            // Tokio refuses every operation once the task's budget is spent, and a section polled
            // then would lose its turn. Under another executor a yield may not bring more.
            if !tokio::task::coop::has_budget_remaining()
                && (polls > 0 || !self.feed.gate().has_just_yielded())
            {
                self.feed.gate().burn(usize::MAX);
                break;
            }
            let Some(worker) = self.workers.next_woken() else { break };
            polls += 1;
            self.poll(worker);
        }
        self.feed.gate().burn(polls);
        polls > 0
    }

    #[inline]
    fn start_claimed(&mut self) {
        while let Some(job) = self.feed.next_job() {
            if self.is_recalled(&job.ticket) {
                self.discard(job);
            } else {
                self.start(Task { job, attempts: None });
            }
        }
    }

    #[inline]
    fn start(&mut self, task: Task<F::Work, F::Holds>) {
        let Task { job: Job { work, holds, ticket }, attempts } = task;
        let kept = match catch_unwind(AssertUnwindSafe(|| M::keep(&work))) {
            Ok(kept) => kept,
            Err(panic) => {
                self.give_up(&holds, ticket);
                resume_unwind(panic)
            }
        };
        let gate = &*self.feed.gate();
        let worker =
            self.workers.start(Task { job: Job { work: kept, holds, ticket }, attempts }, |task| {
                self.section.start(work, || {
                    let failed = task.attempts.as_ref().map_or(0, |attempts| attempts.failed);
                    let holds = task.job.holds.as_ref();
                    Attempt::new(&gate.set, holds, gate.token(holds), failed.saturating_add(1))
                })
            });
        self.poll(worker);
    }

    #[inline(always)]
    fn poll(&mut self, worker: usize) {
        let Some((task, output)) = self.workers.poll(worker) else { return };
        match S::outcome(output) {
            Ok(output) => {
                self.feed.gate().finished.extend_from_slice(task.job.holds.as_ref());
                self.outputs.push(Output {
                    item: Some(M::item(Ok(output))),
                    ticket: task.job.ticket,
                    finishes: true,
                });
            }
            Err(error) => self.fail(task.with_work(M::original), error),
        }
    }

    fn is_empty(&mut self) -> bool {
        self.workers.busy() == 0
            && self.feed.gate().desk.buffer.is_empty()
            && self.retries.as_ref().is_none_or(|retries| retries.is_empty())
    }

    fn guarded<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|panic| {
            self.clean_up_after_panic();
            resume_unwind(panic)
        })
    }

    /// Frees the keys of a section that panicked, even if the caller keeps the stream.
    #[cold]
    fn clean_up_after_panic(&mut self) {
        if let Some(task) = self.workers.current.and_then(|worker| self.workers.stop(worker)) {
            self.give_up(&task.job.holds, task.job.ticket);
        }
        self.feed.gate().visit(|_, _| {});
    }

    /// Lets the keys, and the ordered outputs, move past a job that a panic has ended.
    #[cold]
    fn give_up(&mut self, holds: &F::Holds, ticket: Ticket) {
        let gate = self.feed.gate();
        gate.finished.extend_from_slice(holds.as_ref());
        gate.desk.tracking.iter().for_each(|tracking| tracking.abandon(&ticket));
        self.skip(ticket);
    }
}

impl<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> Stream for Process<F, M, S> {
    type Item = ItemOf<F, M, S>;

    #[inline(always)]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        // Behind a slow consumer, a lease or a deadline must not wait for every output to be taken.
        if M::CANCELS
            && this.outputs.has_published()
            && (this.workers.has_woken() || this.feed.gate().needs_tending())
        {
            this.guarded(|this| this.round(cx, false));
        }
        if let Some(item) = this.outputs.next(&mut this.feed.gate().desk.tracking) {
            return Poll::Ready(Some(item));
        }
        this.guarded(|this| this.run(cx))
    }
}

impl<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> Drop for Process<F, M, S> {
    fn drop(&mut self) {
        let running = self.workers.jobs().map(|(_, task)| &task.job.holds);
        let sleeping =
            self.retries.iter().flat_map(|retries| retries.sleepers()).map(|task| &task.job.holds);
        let mut abandoned: Vec<_> =
            running.chain(sleeping).flat_map(AsRef::as_ref).copied().collect();
        while let Some(job) = self.feed.next_job() {
            abandoned.extend(job.holds.as_ref());
        }
        self.feed.gate().abandoned = abandoned;
    }
}

// Sections are pinned in boxes of their own, and nothing else is ever pinned.
impl<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> Unpin for Process<F, M, S> {}

impl<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> fmt::Debug for Process<F, M, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("running", &self.workers.busy()).finish_non_exhaustive()
    }
}
