//! Whether a job that has failed is tried again, and when.

use std::time::Duration;

use backon::{Backoff, BackoffBuilder};

/// What [`retry`](crate::Process::retry) does about an error. A `bool` converts to the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// The record has failed for good.
    No,
    /// Try again after the policy's next delay.
    Yes,
    /// Try again after this long, as a `Retry-After` header asks. It uses up one of the policy's tries.
    After(Duration),
}

impl From<bool> for Retry {
    fn from(retry: bool) -> Self {
        if retry { Self::Yes } else { Self::No }
    }
}

/// The attempts of a job that has failed at least once.
pub(in crate::stream) struct Attempts {
    pub failed: u32,
    delays: Box<dyn Backoff>,
}

pub(in crate::stream) struct Policy<E> {
    decide: Box<dyn FnMut(&E) -> Retry + Send>,
    delays: Box<dyn Fn() -> Box<dyn Backoff> + Send>,
}

impl<E> Policy<E> {
    pub fn new<R: Into<Retry>>(
        delays: impl BackoffBuilder + Clone + 'static,
        mut decide: impl FnMut(&E) -> R + Send + 'static,
    ) -> Self {
        Self {
            decide: Box::new(move |error| decide(error).into()),
            delays: Box::new(move || Box::new(delays.clone().build())),
        }
    }

    /// How long a job backs off after this error, or `None` if it has failed for good.
    pub fn next_attempt(
        &mut self,
        error: &E,
        attempts: Option<Box<Attempts>>,
    ) -> Option<(Duration, Box<Attempts>)> {
        let asked = match (self.decide)(error) {
            Retry::No => return None,
            Retry::Yes => None,
            Retry::After(delay) => Some(delay),
        };
        let mut attempts =
            attempts.unwrap_or_else(|| Box::new(Attempts { failed: 0, delays: (self.delays)() }));
        attempts.failed = attempts.failed.saturating_add(1);
        let planned = attempts.delays.next()?;
        Some((asked.unwrap_or(planned), attempts))
    }
}
