//! What `process` does with a section that fails, is revoked, or is still there at a drain's deadline.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::Context;

use ahash::AHashMap;

use super::{Process, Task};
use crate::set::HeldKeys;
use crate::stream::checkpoint::Receipt;
use crate::stream::feed::{ErrorOf, Feed, JobOf};
use crate::stream::mode::Keep;
use crate::stream::outputs::Output;
use crate::stream::section::Section;
use crate::stream::tracking::{Ticket, first_sequence};
use crate::stream::{Error, HandedBack};
use crate::table::{HoldId, Place, Reason};

fn first_token(holds: &impl AsRef<[HoldId]>) -> u64 {
    holds.as_ref().first().map_or(0, |hold| hold.token)
}

impl<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> Process<F, M, S> {
    #[cold]
    pub(super) fn fail(&mut self, mut task: Task<F::Work, F::Holds>, error: S::Error) {
        let decide = || self.retries.as_mut()?.delay(&error, &mut task.attempts);
        let delay = match catch_unwind(AssertUnwindSafe(decide)) {
            Ok(delay) => delay,
            Err(panic) => {
                self.give_up(&task.job.holds, task.job.ticket);
                resume_unwind(panic)
            }
        };
        match (delay, &mut self.retries) {
            (Some(delay), Some(retries)) => {
                let mut table = self.feed.gate().set.visit();
                task.job
                    .holds
                    .as_ref()
                    .iter()
                    .for_each(|&hold| table.suspend(hold, Place::BackingOff));
                drop(table);
                retries.put_to_sleep(first_token(&task.job.holds), task, delay);
            }
            _ => self.hand_back_holding(task.job, |record| Error::Section { error, record }),
        }
    }

    /// Records that have slept long enough get the free workers before any others.
    pub(super) fn start_retries(&mut self, cx: &mut Context<'_>) {
        while self.workers.busy() < self.concurrency
            && self.feed.gate().can_go_on()
            && let Some(task) = self.retries.as_mut().and_then(|retries| retries.poll_due(cx))
        {
            let gate = self.feed.gate();
            gate.burn(1);
            let mut table = gate.set.visit();
            task.job.holds.as_ref().iter().for_each(|&hold| _ = table.claim(gate.desk.port, hold));
            drop(table);
            self.start(task);
        }
    }

    /// Cancels the sections whose lease has ended or whose key is wanted by force.
    pub(super) fn cancel_revoked(&mut self) {
        let revoked = std::mem::take(&mut self.feed.gate().desk.revoked);
        // Keeping the index current would slow every record. A miss rebuilds it, and a section that
        // starts after that has a whole lease to go before it can cause another.
        if revoked.iter().any(|(hold, _)| self.worker_of(*hold).is_none()) {
            self.workers_by_token.clear();
            for (worker, task) in self.workers.jobs() {
                let place = (worker, first_token(&task.job.holds));
                self.workers_by_token
                    .extend(task.job.holds.as_ref().iter().map(|hold| (hold.token, place)));
            }
        }
        let mut asleep = AHashMap::new();
        for (hold, reason) in revoked {
            match self.worker_of(hold).and_then(|worker| self.workers.stop(worker)) {
                Some(task) => self.cancel(task.with_work(M::original).job, reason),
                None => drop(asleep.insert(hold.token, reason)),
            }
        }
        if let Some(retries) = self.retries.as_mut().filter(|_| !asleep.is_empty()) {
            let reason = |holds: &F::Holds| {
                holds.as_ref().iter().find_map(|hold| asleep.get(&hold.token).copied())
            };
            for Task { job, .. } in retries.remove_if(|task| reason(&task.job.holds).is_some()) {
                let reason = reason(&job.holds).unwrap_or(Reason::Forced);
                self.cancel(job, reason);
            }
        }
    }

    fn worker_of(&self, hold: HoldId) -> Option<usize> {
        let &(worker, token) = self.workers_by_token.get(&hold.token)?;
        (first_token(&self.workers.job(worker)?.job.holds) == token).then_some(worker)
    }

    fn cancel(&mut self, job: JobOf<F>, reason: Reason) {
        self.hand_back_holding(job, |record| Error::Lock { reason, record });
    }

    /// Hands a job back with those of its keys that have not been taken by force.
    fn hand_back_holding(
        &mut self,
        job: JobOf<F>,
        error: impl FnOnce(HandedBack<F::Work>) -> ErrorOf<F, S::Error>,
    ) {
        let set = self.feed.gate().set.clone();
        let mut table = set.visit();
        let mut ids = job.holds.as_ref().to_vec();
        ids.retain(|&hold| {
            table.suspend(hold, Place::HandedBack);
            table.is_live(hold)
        });
        drop(table);
        let record = if ids.is_empty() {
            HandedBack::new(job.work)
        } else {
            HandedBack::holding(job.work, HeldKeys { set, ids })
        };
        self.hand_back(error(record), job.ticket);
    }

    pub(super) fn hand_back(&mut self, mut error: ErrorOf<F, S::Error>, ticket: Ticket) {
        if let (Some(tracking), Some(origins)) = (&self.feed.gate().desk.tracking, &ticket)
            && let Some(checkpoint) = tracking.checkpoint_of(&ticket).cloned()
        {
            error.attach(Receipt {
                checkpoint,
                positions: origins.0.iter().map(|origin| origin.position).collect(),
            });
        }
        self.outputs.push(Output { item: Some(M::item(Err(error))), ticket, finishes: false });
    }

    /// Ends a drain whose deadline has passed.
    #[cold]
    pub(super) fn hand_back_everything(&mut self) {
        self.feed.gate().evict();
        let mut left: Vec<_> = std::iter::from_fn(|| self.feed.next_refusal()).collect();
        let recalled: Vec<_> =
            left.extract_if(.., |(_, ticket)| self.is_recalled(ticket)).collect();
        recalled.into_iter().for_each(|(_, ticket)| self.skip(ticket));
        let busy: Vec<_> = self.workers.jobs().map(|(worker, _)| worker).collect();
        let sleeping =
            self.retries.as_mut().map_or_else(Vec::new, |retries| retries.remove_if(|_| true));
        let running = busy.into_iter().filter_map(|worker| self.workers.stop(worker));
        for Task { job, .. } in
            sleeping.into_iter().chain(running.map(|task| task.with_work(M::original)))
        {
            self.feed.gate().finished.extend_from_slice(job.holds.as_ref());
            left.push((Error::refused(Reason::Drained, job.work), job.ticket));
        }
        left.sort_by_cached_key(|(_, ticket)| first_sequence(ticket));
        for (error, ticket) in left {
            self.hand_back(error, ticket);
        }
    }
}
