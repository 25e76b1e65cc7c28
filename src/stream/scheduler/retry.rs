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

/// The attempts at a job so far.
#[derive(Default)]
pub(in crate::stream) struct Attempts {
    pub begun: u32,
    schedule: Option<Box<Schedule>>,
}

impl Attempts {
    /// The same count, with the policy's tries whole again.
    pub fn afresh(&self) -> Self {
        Self { begun: self.begun, schedule: None }
    }
}

/// Two runs of one policy. A delay that the section asks for is a try, but says nothing of how long
/// a real failure will last, so it does not lengthen the next back-off.
struct Schedule {
    tries: Box<dyn Backoff>,
    delays: Box<dyn Backoff>,
}

pub(in crate::stream) struct Policy<E> {
    decide: Box<dyn FnMut(&E) -> Retry + Send>,
    delays: Box<dyn Fn() -> Box<dyn Backoff> + Send>,
    pub retries_ended_leases: bool,
}

impl<E> Policy<E> {
    pub fn new<R: Into<Retry>>(
        delays: impl BackoffBuilder + Clone + 'static,
        mut decide: impl FnMut(&E) -> R + Send + 'static,
    ) -> Self {
        Self {
            decide: Box::new(move |error| decide(error).into()),
            delays: Box::new(move || Box::new(delays.clone().build())),
            retries_ended_leases: false,
        }
    }

    /// How long a job backs off after this error, or without one after its lease has ended. `None`
    /// means that it has failed for good.
    pub fn back_off(&mut self, error: Option<&E>, attempts: &mut Attempts) -> Option<Duration> {
        let asked = match error.map_or(self.retries_ended_leases.into(), &mut self.decide) {
            Retry::No => return None,
            Retry::Yes => None,
            Retry::After(delay) => Some(delay),
        };
        let new = || Box::new(Schedule { tries: (self.delays)(), delays: (self.delays)() });
        let schedule = attempts.schedule.get_or_insert_with(new);
        let planned = schedule.tries.next()?;
        asked.or_else(|| schedule.delays.next()).or(Some(planned))
    }
}
