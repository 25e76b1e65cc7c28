//! A consumer as the input of a Lock.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures::future::{Either, select};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::inbox::Delivery;
use super::message::Batch;
use super::threads::Threads;
use super::{ConsumerError, Message};
use crate::set::{Key, sleep};
use crate::stream::progress::Partition;
use crate::stream::{Cancelling, Input, Keep, Keys, Process, Records, Section, Unit};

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

    #[inline]
    fn poll_record(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Message, ConsumerError>>> {
        while !self.has_ended {
            if let Some(message) = self.batch.as_mut().and_then(Batch::pop)
                && !message.is_revoked()
            {
                return Poll::Ready(Some(Ok(message)));
            }
            self.batch = None;
            match self.threads.member.inbox.receive(cx.waker()) {
                Some(Delivery::Records(batch)) => self.batch = Some(batch),
                Some(Delivery::Fatal(error)) => {
                    self.has_ended = true;
                    return Poll::Ready(Some(Err(error)));
                }
                None => return Poll::Pending,
            }
        }
        Poll::Ready(None)
    }

    fn connect(&self, waker: &Waker) -> bool {
        self.threads.member.inbox.set_waker(waker.clone());
        true
    }

    #[inline]
    fn partition_of(message: &Message) -> Option<(&Partition, u64)> {
        Some((&message.assignment().progress, message.position()))
    }

    #[inline]
    fn take_revocations(&self) -> bool {
        self.threads.member.inbox.take_revocations()
    }

    #[inline]
    fn take_passing_error(&self) -> Option<ConsumerError> {
        self.threads.member.inbox.take_passing_error()
    }
}

impl<K, F, U, S> Process<Records<Messages, K, F, U>, S, Cancelling>
where
    K: Key,
    F: Keys<Message, K>,
    U: Unit,
    S: Section<U::Of<Message>>,
    Cancelling: Keep<U::Of<Message>>,
{
    /// Cancels what is unfinished, commits what has finished, and leaves the consumer group.
    ///
    /// Dropping the stream does the same, but blocks its thread for up to 5 seconds and cannot
    /// report a failure. To let running records finish first, use [`drain_on`](crate::Lock::drain_on).
    ///
    /// # Errors
    ///
    /// [`ConsumerError::Commit`] if the last commit failed, or the brokers have not answered
    /// within `socket.timeout.ms`.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the consumer goes on closing without it.
    pub async fn close(mut self) -> Result<(), ConsumerError> {
        let threads = &mut self.intake().buffer.input.threads;
        let (outcome, patience) = (threads.outcome(), threads.member.settings.patience);
        drop(self);
        let Some(outcome) = outcome else { return Ok(()) };
        // librdkafka can take minutes to give up on a commit.
        match select(outcome, sleep(patience)).await {
            Either::Left((outcome, _)) => outcome.unwrap_or(Err(ConsumerError::Fatal(Code::Fail))),
            Either::Right(_) => Err(ConsumerError::Commit(Code::OperationTimedOut)),
        }
    }
}
