//! A backlog without its thread, so that a simulation can choose when the disk works and fails.

use std::path::Path;
use std::sync::Arc;

use super::backlog::Inner;
use super::worker::Worker;
use super::{Backlog, BacklogError};

/// The worker of a backlog. Dropping it is a kill.
pub struct ManualDisk(Worker);

impl ManualDisk {
    /// A backlog at `path`, or a temporary one. Its writes are not synced.
    ///
    /// # Errors
    ///
    /// As [`Backlog::open`].
    pub fn new(path: Option<&Path>) -> Result<(Backlog, Self), BacklogError> {
        let directory = std::env::temp_dir();
        let worker = path.map_or_else(|| Worker::temporary(&directory), Worker::lasting);
        let path = path.unwrap_or(&directory);
        let disk = Self(worker.map_err(|fault| fault.at(path))?);
        disk.set("synchronous", false);
        let inner = Inner::new(disk.0.channel.clone(), disk.0.start, path, None);
        Ok((Backlog(Arc::new(inner)), disk))
    }

    /// Follows the messages that have come, and flushes if that `is_due`.
    pub fn step(&mut self, is_due: bool) {
        self.0.step(is_due);
    }

    /// Whether a step would do anything.
    pub fn has_work(&self) -> bool {
        self.0.has_work() || self.0.channel.state().has_messages()
    }

    /// Has every write fail, or not.
    pub fn set_failing(&self, is_failing: bool) {
        self.set("query_only", is_failing);
    }

    fn set(&self, pragma: &str, value: bool) {
        self.0.pages.0.pragma_update(None, pragma, value).expect("it needs no access to the file");
    }
}
