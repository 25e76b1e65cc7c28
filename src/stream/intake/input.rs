//! Whether the input is open, and the drain that closes it.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;

use crate::set::{Sleep, sleep};

pub(in crate::stream) enum Drain {
    Armed(BoxFuture<'static, ()>, Duration),
    /// The input is closed, and what is inside has until this ends.
    Finishing(Sleep),
}

pub(in crate::stream) struct InputState<E> {
    /// One comes out when the records before it have. Nothing is read until then, unless an earlier
    /// [stage](super::stages) has to be polled.
    pub errors: VecDeque<E>,
    pub was_last_an_error: bool,
    pub has_ended: bool,
    /// Whether it has ended, or a drain has begun.
    pub is_closed: bool,
    /// Set by an operator whose outputs are not being taken. Nothing is read meanwhile.
    pub is_held_up: bool,
    /// When the grace of a drain that has begun ends, if that is within the clock's range.
    pub deadline: Option<Instant>,
    pub drain: Option<Box<Drain>>,
}

impl<E> InputState<E> {
    pub fn new() -> Self {
        Self {
            errors: VecDeque::new(),
            has_ended: false,
            was_last_an_error: false,
            is_closed: false,
            is_held_up: false,
            deadline: None,
            drain: None,
        }
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !self.is_closed && self.errors.is_empty()
    }

    /// Closes the input when a drain begins. Returns true, once, when its deadline passes.
    pub fn poll_drain(&mut self, waker: &Waker) -> bool {
        let Some(drain) = self.drain.as_deref_mut() else { return false };
        let cx = &mut Context::from_waker(waker);
        // The signal has to be heard even if the sections have spent the task's budget.
        if let Drain::Armed(signal, grace) = drain
            && pin!(tokio::task::unconstrained(signal)).poll(cx).is_ready()
        {
            self.deadline = Instant::now().checked_add(*grace);
            *drain = Drain::Finishing(sleep(*grace));
            self.is_closed = true;
        }
        let is_over = match drain {
            Drain::Armed(..) => false,
            Drain::Finishing(deadline) => Pin::new(deadline).poll(cx).is_ready(),
        };
        self.drain.take_if(|_| is_over).is_some()
    }
}
