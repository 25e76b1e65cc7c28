//! A child process, with everything that it starts.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

/// How long to wait for killed processes to go. One that nobody reaps never does, but cannot run.
const REAPING: Duration = Duration::from_millis(250);

/// A child that leads its own process group, so Ctrl-C at the terminal does not reach it.
///
/// Dropping it kills the group, unless it was ended or released.
pub struct Group {
    /// The process that was spawned.
    pub leader: Child,
    id: Option<Pid>,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let leader = command.process_group(0).spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self { leader, id })
    }

    /// Sends a signal to every process in the group.
    pub fn signal(&self, signal: Signal) {
        if let Some(id) = self.id {
            // It fails only if nothing is left that we may signal.
            let _ = kill_process_group(id, signal);
        }
    }

    /// Ends the whole group: SIGTERM, and SIGKILL for what is left after `grace`.
    pub async fn end(&mut self, grace: Duration) -> io::Result<ExitStatus> {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        if !self.empties_within(grace).await {
            self.signal(Signal::KILL);
            self.empties_within(REAPING).await;
        }
        self.id = None;
        // The leader may have moved to another group.
        let _ = self.leader.start_kill();
        self.leader.wait().await
    }

    /// Whether the leader and everything else in the group have gone within `limit`.
    pub async fn empties_within(&mut self, limit: Duration) -> bool {
        timeout(limit, self.emptied()).await.is_ok()
    }

    /// Lets whatever is left of the group run on.
    pub fn release(mut self) {
        self.id = None;
    }

    async fn emptied(&mut self) {
        let _ = self.leader.wait().await;
        while self.id.is_some_and(|id| test_kill_process_group(id).is_ok()) {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
