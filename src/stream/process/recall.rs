//! What `process` does when a share of its input is taken back.
//!
//! The share's records are dropped and not handed back, since its next owner will be given them.

use super::{Process, Task};
use crate::stream::feed::{ErrorOf, Feed, JobOf};
use crate::stream::mode::Keep;
use crate::stream::outputs::Output;
use crate::stream::section::Section;
use crate::stream::share::{Recall, ShareId};
use crate::stream::tracking::{Ticket, share_of};

impl<F: Feed, M: Keep<F::Work>, S: Section<F::Work>> Process<F, M, S> {
    #[inline]
    pub(super) fn take_recalls(&mut self) {
        while let Some(recall) = self.feed.next_recall() {
            self.recall(recall);
        }
    }

    #[cold]
    fn recall(&mut self, recall: Recall) {
        let (Recall::Waiting(share) | Recall::Running(share)) = recall;
        let desk = &mut self.feed.gate().desk;
        let Some(tracking) = &mut desk.tracking else { return };
        let Some(checkpoint) = tracking.close(share, desk.buffer.iter().map(|(slot, _)| slot))
        else {
            return;
        };
        let is_meant = |ticket: &Ticket| share_of(ticket) == Some(share);
        let mut tasks = self
            .retries
            .as_mut()
            .map_or_else(Vec::new, |retries| retries.remove_if(|task| is_meant(&task.job.ticket)));
        if let Recall::Running(_) = recall {
            tracking.forget(share);
            self.stop_sections_of(share, &mut tasks);
        }
        for Task { job, .. } in tasks {
            let origins = job.ticket.iter().flat_map(|origins| &origins.0);
            checkpoint.abandon(origins.map(|origin| origin.position));
            self.discard(job);
        }
    }

    fn stop_sections_of(&mut self, share: ShareId, stopped: &mut Vec<Task<F::Work, F::Holds>>) {
        let running = self.workers.jobs();
        let meant = running.filter(|(_, task)| share_of(&task.job.ticket) == Some(share));
        for worker in meant.map(|(worker, _)| worker).collect::<Vec<_>>() {
            stopped.extend(self.workers.stop(worker).map(|task| task.with_work(M::original)));
        }
    }

    /// Whether these records were waiting when their share was recalled.
    #[inline]
    pub(super) fn is_recalled(&mut self, ticket: &Ticket) -> bool {
        F::HAS_SHARES
            && (self.feed.gate().desk.tracking.as_ref().zip(share_of(ticket)))
                .is_some_and(|(tracking, share)| !tracking.is_open(share))
    }

    /// Frees a job's keys, and counts its records as cancelled.
    #[cold]
    pub(super) fn discard(&mut self, job: JobOf<F>) {
        let gate = self.feed.gate();
        let mut table = gate.set.visit();
        let meter = table.port(gate.desk.port).meter;
        job.holds.as_ref().iter().for_each(|&hold| table.cancel_grant(meter, hold));
        drop(table);
        self.skip(job.ticket);
    }

    /// Hands back a record that never started, unless its share has been recalled.
    pub(super) fn refuse(&mut self, error: ErrorOf<F, S::Error>, ticket: Ticket) {
        if self.is_recalled(&ticket) { self.skip(ticket) } else { self.hand_back(error, ticket) }
    }

    /// Lets the ordered outputs move past records that have none.
    pub(super) fn skip(&mut self, ticket: Ticket) {
        self.outputs.push(Output { item: None, ticket, finishes: false });
    }
}
