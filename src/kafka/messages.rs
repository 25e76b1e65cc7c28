//! A consumer as the input of a Lock.

use std::task::{Context, Poll};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::inbox::Delivery;
use super::message::Batch;
use super::poller::Threads;
use super::{ConsumerError, Message};
use crate::Process;
use crate::stream::Cancelling;
use crate::stream::records::{Input, TypedFeed};
use crate::stream::section::Section;
use crate::stream::share::{Recall, Share};

/// The input of a [`ConsumerLock`](super::ConsumerLock). It appears in types, and is rarely named.
pub struct Messages {
    threads: Threads,
    batch: Option<Batch>,
    has_ended: bool,
}

impl Messages {
    pub(super) fn new(threads: Threads) -> Self {
        Self { threads, batch: None, has_ended: false }
    }
}

impl Input for Messages {
    type Record = Message;
    type Error = ConsumerError;
    const HAS_SHARES: bool = true;

    /// The inbox wakes the task through the Lock's bell.
    #[inline]
    fn poll_record(&mut self, _: &mut Context<'_>) -> Poll<Option<Result<Message, ConsumerError>>> {
        while !self.has_ended {
            if let Some(message) = self.batch.as_mut().and_then(Batch::pop)
                && message.assignment().begin(message.position())
            {
                return Poll::Ready(Some(Ok(message)));
            }
            self.batch = None;
            match self.threads.member.inbox.receive() {
                Some(Delivery::Records(batch)) => self.batch = Some(batch),
                Some(Delivery::Error(error)) => {
                    self.has_ended = matches!(error, ConsumerError::Fatal(_));
                    return Poll::Ready(Some(Err(error)));
                }
                None => return Poll::Pending,
            }
        }
        Poll::Ready(None)
    }

    #[inline]
    fn place_of(message: &Message) -> Option<(&Share, u64)> {
        Some((&message.assignment().share, message.position()))
    }

    #[inline]
    fn next_recall(&mut self) -> Option<Recall> {
        self.threads.member.inbox.next_recall()
    }
}

impl<F: TypedFeed<Input = Messages, Work: Clone>, S: Section<F::Work>> Process<F, Cancelling, S> {
    /// Cancels what is unfinished, commits what has finished, and leaves the consumer group.
    ///
    /// Dropping the stream does the same, but blocks its thread for up to 5 seconds and cannot
    /// report a failure. To let running records finish first, use [`drain_on`](crate::Lock::drain_on).
    ///
    /// # Errors
    ///
    /// [`ConsumerError::Commit`] if the last commit failed.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the consumer goes on closing without it.
    pub async fn close(mut self) -> Result<(), ConsumerError> {
        let outcome = self.feed.input().threads.outcome();
        drop(self);
        let Some(outcome) = outcome else { return Ok(()) };
        outcome.await.unwrap_or(Err(ConsumerError::Fatal(Code::Fail)))
    }
}
