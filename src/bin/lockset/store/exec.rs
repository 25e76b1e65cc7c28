//! `exec`: a command under a named lock.

use std::ffi::OsString;
use std::future::pending;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result};
use humantime::format_duration;
use lockset::store::{Store, StoreError, StoreGuard};
use rustix::process::Signal;
use tokio::time::timeout;

use super::foreground::Foreground;
use super::guardian::{Guardian, check_program};
use super::options::{Request, StoreArguments};
use super::secrets::say;
use super::signals::Signals;
use super::{TOKEN_VARIABLE, status};
use crate::duration::{parse_duration, parse_positive_duration};
use crate::group::Group;

/// How long what a command has started may take to end, or to leave its group as a daemon does.
const TIME_TO_LEAVE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  lockset exec --store locks.db --wait 10m nightly-report -- ./report.sh

The command finds its fencing token in LOCKSET_TOKEN. Its whole process group ends before the lock
is freed, unless --leave-running is given, and is killed if the lock is lost or lockset is killed.

Exit status: the command's, or 2 bad usage, 69 the store is unavailable, 75 the lock is busy,
76 the lock was lost, 124 timed out, 126 cannot be run, 127 not found, 128 + N signal N.")]
pub struct Options {
    #[command(flatten)]
    store: StoreArguments,

    #[command(flatten)]
    request: Request,

    /// End the command after it has run this long [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration)]
    timeout: Option<Duration>,

    /// The time between SIGTERM and SIGKILL
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "2s")]
    kill_after: Duration,

    /// When the command exits, free the lock and let what it started run on
    #[arg(long)]
    leave_running: bool,

    /// How long the lock outlasts a lockset that is killed, paused or cut off: from 1s to 1day
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "30s")]
    lease: Duration,

    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

enum Ending {
    Exited { status: ExitStatus, had_terminal: bool },
    TimedOut(Duration),
    Lost,
}

pub async fn run(options: Options) -> Result<u8> {
    let (name, program) = (&options.request.name, &options.command[0]);
    if let Err(error) = check_program(program) {
        return Ok(status::cannot_run(program, &error));
    }
    let store = options.store.open_with(Store::options().lease(options.lease)).await?;
    let guardian = Guardian::start(options.lease)?;
    let mut signals = Signals::catch()?;
    let guard = tokio::select! {
        biased;
        signal = signals.next() => return Ok(status::of_signal(signal.as_raw())),
        guard = options.request.make(&store, async |lock| lock.await) => guard?,
    };

    let ending = supervise(&options, &guardian, &guard, &mut signals).await?;
    if let Ending::Lost = ending {
        say(format_args!("the lock on {name:?} was lost, so the command was killed"));
        return Ok(status::LOST);
    }
    match guard.unlock().await {
        Ok(true) => {}
        // It was held for as long as the command ran, which is what the caller asked for.
        Ok(false) => say(format_args!("the lock on {name:?} was lost after the command ended")),
        Err(error) => say(format_args!("{name:?} stays locked until its lease ends: {error}")),
    }
    drop((store, guardian));
    Ok(match ending {
        Ending::Exited { status, had_terminal } => pass_on(status, had_terminal),
        Ending::TimedOut(limit) => {
            say(format_args!("the command was ended after {}", format_duration(limit)));
            status::TIMED_OUT
        }
        Ending::Lost => status::LOST,
    })
}

/// Runs the command. Nothing is left running in its group, unless the command exits and may leave it.
async fn supervise(
    options: &Options,
    guardian: &Guardian,
    guard: &StoreGuard,
    signals: &mut Signals,
) -> Result<Ending> {
    let is_held = || !guard.is_lost();
    if !is_held() {
        return Err(StoreError::Lost.into());
    }
    let mut command = guardian.command(&options.command[0])?;
    command.args(&options.command[1..]).env(TOKEN_VARIABLE, guard.token().to_string());
    let mut group = Group::spawn(&mut command).context("cannot start the command")?;
    let ward = guardian.ward(&group);
    let foreground = group.leader.id().and_then(Foreground::new);

    let tend_terminal = async {
        match &foreground {
            Some(foreground) => foreground.tend(is_held).await,
            None => pending().await,
        }
    };
    let run_to_the_end = async {
        let limit = options.timeout.unwrap_or(Duration::MAX);
        let ending = match timeout(limit, wait(&mut group, signals)).await {
            Ok(status) => {
                let had_terminal = foreground.as_ref().is_some_and(Foreground::is_lent);
                Ending::Exited { status: status?, had_terminal }
            }
            Err(_) => Ending::TimedOut(limit),
        };
        if let Ending::Exited { .. } = ending {
            if options.leave_running {
                return Ok(ending);
            }
            if !group.empties_within(TIME_TO_LEAVE).await {
                say("ending what the command left running; --leave-running lets it run on");
            }
        }
        group.end(options.kill_after).await.map(|_| ending)
    };
    let ending = tokio::select! {
        biased;
        () = guard.lost() => Ok(Ending::Lost),
        vouched = ward.vouch_while(is_held) => vouched.map(|()| Ending::Lost),
        ending = run_to_the_end => ending,
        () = tend_terminal => pending().await,
    };
    if options.leave_running && matches!(ending, Ok(Ending::Exited { .. })) {
        group.release();
        return Ok(ending?);
    }
    // There is no time for SIGTERM: the next holder may be about to start.
    group.signal(Signal::KILL);
    group.end(Duration::ZERO).await?;
    ending.context("the command was killed")
}

async fn wait(group: &mut Group, signals: &mut Signals) -> std::io::Result<ExitStatus> {
    loop {
        tokio::select! {
            status = group.leader.wait() => return status,
            signal = signals.next() => group.signal(signal),
        }
    }
}

fn pass_on(status: ExitStatus, had_terminal: bool) -> u8 {
    if status.signal() == Some(Signal::INT.as_raw()) {
        // A shell leaves its loop or script only if the child died of the signal, and a script only
        // if it was signalled too. Becoming another program is the safe way to shed our handler.
        let script = if had_terminal { "kill -INT 0" } else { "kill -INT $$" };
        let _ = std::process::Command::new("/bin/sh")
            .args(["-c", &format!("{script}; exit 130")])
            .exec();
    }
    status.signal().map_or(status.code().unwrap_or(0) as u8, status::of_signal)
}
