//! A request as the driver knows it, and what a round makes of it.

use std::sync::Arc;
use std::time::Duration;

/// A request for one or more names.
#[derive(Clone)]
pub(super) struct Ask {
    /// Sorted, and without repeats.
    pub names: Vec<String>,
    /// How many consecutive tokens its grant uses up. The hold has the first.
    pub tokens: u32,
    pub owner: Arc<str>,
    pub waits: bool,
    /// For a hold that lasts this long by itself, and not as long as its session.
    pub fixed: Option<Duration>,
    /// The node whose next start clears a fixed hold.
    pub node: Option<Arc<str>>,
    /// The program that renews any other.
    pub program: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Granted { token: i64 },
    Queued,
    Refused,
}
