//! Lends the terminal to a command in another process group, as a shell does for a job.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::time::Duration;

use nix::sys::signal::{SIGTTOU, SigSet, SigmaskHow};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_current_process_group, kill_process_group,
    waitid,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use tokio::time::sleep;

const LOOK_EVERY: Duration = Duration::from_millis(25);

/// Dropping it takes the terminal back.
pub struct Foreground {
    terminal: File,
    command: Pid,
}

impl Foreground {
    /// `None` if this process has no terminal.
    pub fn new(leader: u32) -> Option<Self> {
        let command = Pid::from_raw(leader.try_into().ok()?)?;
        Some(Self { terminal: File::open("/dev/tty").ok()?, command })
    }

    pub fn is_lent(&self) -> bool {
        tcgetpgrp(&self.terminal) == Ok(self.command)
    }

    /// Lends the terminal when the command needs it, and passes on Ctrl-Z. It never completes.
    pub async fn tend(&self, is_held: impl Fn() -> bool) {
        // In a pipeline a pager may want the terminal, so there the command has to ask for it.
        let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
        if is_interactive {
            self.pass(getpgrp(), self.command);
        }
        loop {
            sleep(LOOK_EVERY).await;
            let Some(signal) = self.stopped_by() else { continue };
            let has_terminal = self.is_lent() || self.pass(getpgrp(), self.command);
            if signal == Signal::TSTP || !has_terminal {
                // The shell must see its job stop. This goes on after `fg` or `bg`.
                self.pass(self.command, getpgrp());
                let _ = kill_current_process_group(signal);
                sleep(LOOK_EVERY).await;
                self.pass(getpgrp(), self.command);
            }
            if is_held() {
                let _ = kill_process_group(self.command, Signal::CONT);
            }
        }
    }

    /// The terminal's signal that has stopped the command, if one has.
    fn stopped_by(&self) -> Option<Signal> {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        let signal = waitid(WaitId::Pid(self.command), options).ok()??.stopping_signal()?;
        [Signal::TSTP, Signal::TTIN, Signal::TTOU].into_iter().find(|it| it.as_raw() == signal)
    }

    /// Gives the terminal to `to` if `from` has it, and says whether it did.
    fn pass(&self, from: Pid, to: Pid) -> bool {
        if tcgetpgrp(&self.terminal) != Ok(from) {
            return false;
        }
        // Unless this is blocked, taking the terminal from the background stops the process.
        let mask = SigSet::from(SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK);
        let passed = tcsetpgrp(&self.terminal, to);
        let _ = mask.and_then(|mask| mask.thread_set_mask());
        passed.is_ok()
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        self.pass(self.command, getpgrp());
    }
}
