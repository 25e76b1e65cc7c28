//! What a Lock tells reports at the end of each round.

use super::Intake;
use crate::metrics::{Blockage, FailureCounts, Wait};
use crate::stream::buffer::Buffer;

impl<B: Buffer> Intake<B> {
    #[inline(always)]
    pub(super) fn publish_status(&mut self) {
        let (connection, bytes) = (&mut self.connection, self.buffer.bytes());
        connection.has_news |= std::mem::replace(&mut connection.status.bytes.used, bytes) != bytes;
        let stop = self.stop();
        let connection = &mut self.connection;
        if connection.status.stop != stop || connection.has_news {
            connection.status.stop = stop;
            connection.publish(self.exchange.client);
        }
        // This comes last, so that the time up to now is put down to what it waited for before.
        self.connection.activity.set_wait(self.wait(stop));
    }

    /// What would keep it from reading even if it had a free worker.
    #[inline(always)]
    fn stop(&self) -> Option<Blockage> {
        if !self.input.errors.is_empty() {
            Some(Blockage::InputError)
        } else if self.input.is_closed {
            None
        } else if self.input.is_held_up {
            Some(Blockage::Consumer)
        } else if self.spill_status().is_some_and(|status| status.is_full) {
            Some(Blockage::Backlog)
        } else if self.exchange.tracker.as_ref().is_some_and(|tracker| tracker.room() == 0) {
            Some(Blockage::OrderingWindow)
        } else {
            self.connection.limit_reached(self.buffer.records())
        }
    }

    #[inline(always)]
    fn wait(&self, stop: Option<Blockage>) -> Wait {
        let scheduler = &self.exchange.scheduler;
        let is_busy = scheduler.workers.free() == 0;
        match stop {
            Some(cause @ (Blockage::InputError | Blockage::Consumer)) => Wait::Blocked(cause),
            // Records that could start show that the workers are the limit, whatever else is full.
            _ if scheduler.has_ready() => {
                if is_busy {
                    Wait::Worker
                } else {
                    Wait::Poll
                }
            }
            _ if self.spill_status().is_some_and(|it| it.is_failing)
                && scheduler.workers.busy() == 0 =>
            {
                Wait::Blocked(Blockage::Backlog)
            }
            _ if self.input.is_closed => Wait::Nothing,
            Some(cause) => Wait::Blocked(cause),
            None if self.input.is_dry => Wait::Input,
            None if is_busy => Wait::Worker,
            None if self.exchange.second.as_ref().is_some_and(|second| second.pending() > 0) => {
                Wait::Blocked(Blockage::Store)
            }
            None => Wait::Poll,
        }
    }

    /// The totals of its failures, to add to. Reports are told at the end of the round.
    pub(in crate::stream) fn failures(&mut self) -> &mut FailureCounts {
        self.connection.has_news = true;
        &mut self.connection.status.failures
    }
}
