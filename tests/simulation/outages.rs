//! The verdict is never stable once nothing has finished for two windows while work waits.

use std::time::Duration;

use tokio::time::Instant;

use crate::request::State;
use crate::simulation::Simulation;

/// The window and the stall limit of a simulated set.
pub const WINDOW: Duration = Duration::from_millis(10);

/// How many records had left the set when one last did, or no work was waiting, and when that was.
pub struct Progress(u64, Instant);

impl Progress {
    pub fn new() -> Self {
        Self(0, Instant::now())
    }
}

impl Simulation {
    pub fn check_verdict(&mut self) {
        // A report can end a lease that is due, so it is made before the counters are read.
        let is_due = self.progress.1.elapsed() >= 2 * WINDOW;
        let stable_report = is_due.then(|| self.set.stable_report()).flatten();
        let metrics = self.set.metrics();
        let finished = metrics.released + metrics.refused + metrics.cancelled;
        let is_running = self.model.borrow().count(|it| it.state == State::Running) > 0;
        if finished != self.progress.0 || !(metrics.waiting > 0 || is_running) {
            self.progress = Progress(finished, Instant::now());
        } else if is_due {
            if let Some(report) = stable_report {
                panic!("nothing has finished for two windows, and yet {report}");
            }
            self.model.borrow_mut().note("outage reported");
        }
    }
}
