//! Tells a failure that passes from one that lasts.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::ConsumerError;
use super::inbox::lock;

/// Failures with no success between them.
pub(super) struct Outage {
    patience: Duration,
    state: Mutex<Option<State>>,
}

struct State {
    /// When it began, or was last reported.
    since: Instant,
    cause: Code,
    has_failed_again: bool,
}

impl Outage {
    pub fn new(patience: Duration) -> Self {
        Self { patience, state: Mutex::new(None) }
    }

    pub fn note_failure(&self, cause: Code) {
        let mut state = lock(&self.state);
        let since = state.as_ref().map_or_else(Instant::now, |state| state.since);
        *state = Some(State { since, cause, has_failed_again: true });
    }

    /// Begins it, unless it has begun: a probe's timeout says less than the client's own errors.
    pub fn note_silence(&self, cause: Code) {
        let since = Instant::now();
        lock(&self.state).get_or_insert(State { since, cause, has_failed_again: true });
    }

    /// Ends it if nothing has failed since the last call, and `is_over` agrees. If not, it gives
    /// the latest cause as an error, once for each length of its patience.
    pub fn check(
        &self,
        is_over: impl FnOnce() -> bool,
        error: fn(Code) -> ConsumerError,
    ) -> Option<ConsumerError> {
        let has_failed_again = std::mem::take(&mut lock(&self.state).as_mut()?.has_failed_again);
        let is_over = !has_failed_again && is_over();
        let mut state = lock(&self.state);
        state.take_if(|state| is_over && !state.has_failed_again);
        let state = state.as_mut().filter(|state| state.since.elapsed() >= self.patience)?;
        state.since = Instant::now();
        Some(error(state.cause))
    }
}
