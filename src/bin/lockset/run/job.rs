//! One attempt at a record, in a process of its own.

use std::fmt;
use std::io::{self, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tempfile::SpooledTempFile;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use super::Options;
use super::printer::{Piece, Printer};
use super::shared::{Hold, while_held};
use crate::group::Group;
use crate::store::TOKEN_VARIABLE;
use crate::store::guardian::Ward;

/// Output beyond this waits in a temporary file.
const OUTPUT_IN_MEMORY: usize = 256 << 10;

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
    arguments: &[String],
    hold: Option<&Hold>,
) -> Result<(Option<Ward>, Group, Pipes), Failure> {
    let mut command = match hold {
        Some(hold) => hold.guardian.command(options.program().as_ref()).map_err(Failure::Start)?,
        None => Command::new(options.program()),
    };
    match hold {
        Some(_) if options.worker => command.env_remove(TOKEN_VARIABLE),
        Some(hold) => command.env(TOKEN_VARIABLE, hold.attempt.token().to_string()),
        None => &mut command,
    };
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = Group::spawn(&mut command).map_err(Failure::Start)?;
    let ward = hold.map(|hold| hold.guardian.ward(&group));
    match (group.leader.stdin.take(), group.leader.stdout.take(), group.leader.stderr.take()) {
        (Some(stdin), Some(stdout), Some(stderr)) => Ok((ward, group, (stdin, stdout, stderr))),
        _ => Err(Failure::Start(io::Error::other("it has no pipes"))),
    }
}

pub async fn within<T>(
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match limit {
        Some(limit) => {
            tokio::time::timeout(limit, work).await.unwrap_or(Err(Failure::TimedOut(limit)))
        }
        None => work.await,
    }
}

/// A job has ended when its process has, and nothing that it started has its output open.
pub async fn run(
    options: &Options,
    arguments: &[String],
    line: &str,
    printer: &Printer,
    hold: Option<&Hold<'_>>,
) -> Result<(), Failure> {
    let (ward, group, pipes) = spawn(options, arguments, hold)?;
    let may_linger = hold.is_none();
    while_held(hold, ward.as_ref(), attend(options, group, pipes, line, printer, may_linger)).await
}

async fn attend(
    options: &Options,
    mut group: Group,
    (mut stdin, stdout, stderr): Pipes,
    line: &str,
    printer: &Printer,
    may_linger: bool,
) -> Result<(), Failure> {
    let (mut out, mut err) = (Captured::new(stdout), Captured::new(stderr));
    let outcome = within(options.timeout, async {
        // A job need not read its record.
        let feed = async move {
            let _ = stdin.write_all(line.as_bytes()).await;
            drop(stdin);
            std::future::pending().await
        };
        let ended = tokio::select! {
            biased;
            never = feed => never,
            ended = async { tokio::try_join!(group.leader.wait(), out.fill(), err.fill()) } => ended,
        };
        let (status, (), ()) = ended.map_err(Failure::Io)?;
        if status.success() { Ok(()) } else { Err(Failure::Exited(status)) }
    })
    .await;
    if outcome.is_ok() && may_linger {
        group.release();
    } else {
        // Keep reading, so that what it says as it ends is shown and cannot block it.
        let last_words = async {
            let _ = tokio::join!(out.fill(), err.fill());
            std::future::pending().await
        };
        tokio::select! { biased; () = last_words => {}, _ = group.end(options.kill_after) => {} }
    }
    if out.bytes + err.bytes > 0 {
        printer.print(Piece::Job(out.text, err.text), out.bytes + err.bytes);
    }
    outcome
}

struct Captured<R> {
    pipe: R,
    text: SpooledTempFile,
    bytes: usize,
}

impl<R: AsyncRead + Unpin> Captured<R> {
    fn new(pipe: R) -> Self {
        Self { pipe, text: SpooledTempFile::new(OUTPUT_IN_MEMORY), bytes: 0 }
    }

    async fn fill(&mut self) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(16 << 10);
        while self.pipe.read_buf(&mut buffer).await? > 0 {
            self.text.write_all(&buffer)?;
            self.bytes += buffer.len();
            buffer.clear();
        }
        Ok(())
    }
}
