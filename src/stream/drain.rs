//! The stages of a drain.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Sleep;

pub(super) enum Drain {
    Armed(BoxFuture<'static, ()>, Duration),
    /// The input is closed, and what is inside has until this ends.
    Finishing(Pin<Box<Sleep>>),
}

impl Drain {
    /// Says whether the deadline has passed, even if the sections have spent the task's budget.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> bool {
        let is_over = poll_fn(|cx| Poll::Ready(self.advance(cx)));
        pin!(tokio::task::unconstrained(is_over)).poll(cx) == Poll::Ready(true)
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> bool {
        if let Self::Armed(signal, grace) = self
            && signal.as_mut().poll(cx).is_ready()
        {
            *self = Self::Finishing(crate::set::sleep(*grace));
        }
        match self {
            Self::Armed(..) => false,
            Self::Finishing(deadline) => deadline.as_mut().poll(cx).is_ready(),
        }
    }

    pub fn has_begun(&self) -> bool {
        matches!(self, Self::Finishing(_))
    }
}
