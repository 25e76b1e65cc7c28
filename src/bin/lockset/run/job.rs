//! One attempt at a record, in a process of its own.

use std::fmt;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::Options;
use super::output::{Captured, LAST_WORDS};
use super::printer::{Piece, Printer};
use super::record::Record;
use super::shared::{Hold, while_held};
use crate::group::Group;
use crate::store::TOKEN_VARIABLE;
use crate::store::guardian::{Guardian, Ward, check_program};

/// Why a record did not succeed.
pub enum Failure {
    Exited(ExitStatus),
    TimedOut(Duration),
    WorkerDied(ExitStatus),
    BadAnswer(&'static str),
    Start(io::Error),
    Io(io::Error),
    /// The record gives no key or no arguments.
    Unusable(String),
    /// The store no longer has the record's keys locked.
    Lost,
    HeldBack,
    Stopped,
}

impl Failure {
    pub fn is_worth_retrying(&self) -> bool {
        !matches!(self, Self::Unusable(_) | Self::Lost | Self::HeldBack | Self::Stopped)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "{status}"),
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?}"),
            Self::WorkerDied(status) => write!(f, "the worker ended without an answer ({status})"),
            Self::BadAnswer(fault) => write!(f, "the worker's answer {fault}"),
            Self::Start(error) => write!(f, "cannot start the job: {error}"),
            Self::Io(error) => write!(f, "{error}"),
            Self::Unusable(why) => f.write_str(why),
            Self::Lost => f.write_str("its lock was lost, so any job under it was killed"),
            Self::HeldBack => f.write_str("held back"),
            Self::Stopped => f.write_str("stopped"),
        }
    }
}

pub type Pipes = (ChildStdin, ChildStdout, ChildStderr);

pub fn spawn(
    options: &Options,
    guardian: &Guardian,
    arguments: &[String],
    hold: Option<&Hold>,
) -> Result<(Ward, Group, Pipes), Failure> {
    let mut command = guardian.command(options.program().as_ref()).map_err(Failure::Start)?;
    match hold {
        Some(_) if options.worker => command.env_remove(TOKEN_VARIABLE),
        Some(hold) => command.env(TOKEN_VARIABLE, hold.attempt.token().to_string()),
        None => &mut command,
    };
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
    let stderr = guardian.expect(&mut command).map_err(Failure::Start)?;
    let mut group = Group::spawn(&mut command)
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                check_program(options.program().as_ref()).err().unwrap_or(error)
            }
            _ => error,
        })
        .map_err(Failure::Start)?;
    let ward = guardian.ward(&group);
    let stderr = ChildStderr::from_std(OwnedFd::from(stderr).into()).map_err(Failure::Start)?;
    match (group.leader.stdin.take(), group.leader.stdout.take()) {
        (Some(stdin), Some(stdout)) => Ok((ward, group, (stdin, stdout, stderr))),
        _ => Err(Failure::Start(io::Error::other("it has no pipes"))),
    }
}

pub async fn within<T>(
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match limit {
        Some(limit) => timeout(limit, work).await.unwrap_or(Err(Failure::TimedOut(limit))),
        None => work.await,
    }
}

pub async fn run(
    options: &Options,
    guardian: &Guardian,
    arguments: &[String],
    record: &Record,
    printer: &Printer,
    hold: Option<&Hold>,
) -> Result<(), Failure> {
    let (ward, group, pipes) = spawn(options, guardian, arguments, hold)?;
    let may_linger = hold.is_none();
    while_held(hold, &ward, attend(options, group, pipes, record, printer, may_linger)).await
}

/// The exit status alone decides the outcome. Nothing that follows an exit with 0 can fail the job.
async fn attend(
    options: &Options,
    mut group: Group,
    (mut stdin, stdout, stderr): Pipes,
    record: &Record,
    printer: &Printer,
    may_linger: bool,
) -> Result<(), Failure> {
    let (mut out, mut err) = (Captured::new(stdout), Captured::new(stderr));
    let mut has_succeeded = false;
    let work = within(options.timeout, async {
        let status = tokio::select! {
            biased;
            status = group.leader.wait() => status,
            Err(error) = async { tokio::try_join!(out.fill(), err.fill()) } => Err(error),
        };
        let status = status.map_err(Failure::Io)?;
        has_succeeded = status.success();
        // A process of its group that has its standard output is still part of the job. Standard
        // error says nothing of that, since services keep it for their logs.
        loop {
            // Asked first, so that all that the group wrote is then read.
            let has_group_ended = group.empties_within(Duration::ZERO).await;
            let rest = timeout(LAST_WORDS, async { tokio::try_join!(out.fill(), err.fill()) });
            rest.await.map_or(Ok(()), |read| read.map(drop)).map_err(Failure::Io)?;
            if !has_succeeded {
                return Err(Failure::Exited(status));
            } else if out.is_closed || has_group_ended {
                return Ok(());
            }
        }
    });
    // A job need not read its record.
    let feed = async move {
        let _ = stdin.write_all(record.line.as_bytes()).await;
        drop(stdin);
        std::future::pending().await
    };
    let outcome = tokio::select! { biased; never = feed => never, outcome = work => outcome };
    let why_ended = match &outcome {
        Ok(()) if may_linger || group.empties_within(LAST_WORDS).await => None,
        Ok(()) => Some("its locks in the store are being freed".into()),
        Err(failure) => Some(failure.to_string()),
    };
    if why_ended.is_none() {
        group.release();
    } else {
        // Keep reading, so that what it says as it ends is shown and cannot block it.
        let last_words = async {
            let _ = tokio::join!(out.fill(), err.fill());
            std::future::pending().await
        };
        tokio::select! { biased; () = last_words => {}, _ = group.end(options.kill_after) => {} }
    }
    let bytes = out.bytes + err.bytes;
    let (out, err) = (out.finish(Piece::Out, printer), err.finish(Piece::Err, printer));
    if bytes > 0 {
        printer.print(Piece::Job(out, err), bytes);
    }
    match why_ended {
        Some(why) if has_succeeded => {
            let place = record.place;
            printer.say(format_args!("{place} succeeded; what it left running was ended: {why}"));
            Ok(())
        }
        _ => outcome,
    }
}
