//! Records that are waiting for their next attempt.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use backon::{Backoff, BackoffBuilder};
use tokio::time::{Instant, Sleep};

/// Far enough to mean never, and near enough for the clock's arithmetic.
const LONGEST_DELAY: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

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

/// The attempts of a record that has failed at least once.
pub(super) struct Attempts {
    pub failed: u32,
    delays: Box<dyn Backoff>,
}

pub(super) struct Retries<J, E> {
    decide: Box<dyn FnMut(&E) -> Retry + Send>,
    policy: Box<dyn Fn() -> Box<dyn Backoff> + Send>,
    /// By the time that each is due, and then by token.
    sleeping: BTreeMap<(Instant, u64), J>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<J, E> Retries<J, E> {
    pub fn new<B, R>(policy: B, mut decide: impl FnMut(&E) -> R + Send + 'static) -> Self
    where
        B: BackoffBuilder + Clone + 'static,
        R: Into<Retry>,
    {
        Self {
            decide: Box::new(move |error| decide(error).into()),
            policy: Box::new(move || Box::new(policy.clone().build())),
            sleeping: BTreeMap::new(),
            timer: None,
        }
    }

    /// How long a record sleeps after this error, or `None` if it has failed for good.
    pub fn delay(&mut self, error: &E, attempts: &mut Option<Box<Attempts>>) -> Option<Duration> {
        let asked = match (self.decide)(error) {
            Retry::No => return None,
            Retry::Yes => None,
            Retry::After(delay) => Some(delay),
        };
        let attempts = attempts
            .get_or_insert_with(|| Box::new(Attempts { failed: 0, delays: (self.policy)() }));
        attempts.failed = attempts.failed.saturating_add(1);
        let planned = attempts.delays.next()?;
        Some(asked.unwrap_or(planned))
    }

    pub fn put_to_sleep(&mut self, token: u64, job: J, delay: Duration) {
        self.sleeping.insert((Instant::now() + delay.min(LONGEST_DELAY), token), job);
    }

    /// The next job that is due. If there is none yet, the task is woken when there is.
    pub fn poll_due(&mut self, cx: &mut Context<'_>) -> Option<J> {
        let first = self.sleeping.first_entry()?;
        let due = first.key().0;
        if due > Instant::now() {
            let timer = self.timer.get_or_insert_with(|| crate::set::sleep(LONGEST_DELAY));
            if timer.deadline() != due {
                timer.as_mut().reset(due);
            }
            if timer.as_mut().poll(cx).is_pending() {
                return None;
            }
        }
        Some(first.remove())
    }

    pub fn is_empty(&self) -> bool {
        self.sleeping.is_empty()
    }

    pub fn sleepers(&self) -> impl Iterator<Item = &J> {
        self.sleeping.values()
    }

    pub fn remove_if(&mut self, mut is_picked: impl FnMut(&J) -> bool) -> Vec<J> {
        let (picked, rest): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.sleeping).into_iter().partition(|(_, job)| is_picked(job));
        self.sleeping = rest;
        picked.into_values().collect()
    }
}
