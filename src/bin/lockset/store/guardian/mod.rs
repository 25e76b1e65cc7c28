//! A second process, which keeps commands from running on when this one is killed or paused.
//!
//! It reads notes from a pipe. A command is announced before it starts, and is then vouched for
//! several times a second, for as long as its lock in a store is held. Silence stops its group and later kills
//! it. The end of the pipe, which even SIGKILL brings about, kills it at once.
//!
//! Announcing takes a second `exec`, which costs more than a short job does. So where there is no
//! lease and there is `/proc`, a command starts directly, and its group is named afterwards. If this
//! process is killed in between, the guardian finds the command by its standard error.

mod launch;
mod watch;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::Command;

pub use self::launch::{Launch, check_program};
pub use self::watch::Watch;
use crate::group::Group;

/// What a line on the pipe says about a process group, whose id follows.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Note {
    /// It may run for a little longer.
    Held = b'+',
    /// It may run until further notice.
    Idle = b'=',
    Gone = b'-',
}

impl Note {
    const ALL: [Self; 3] = [Self::Held, Self::Idle, Self::Gone];

    /// One write, so that the notes of different processes do not mix.
    fn send(self, mut pipe: impl Write, group: u32) -> io::Result<()> {
        pipe.write_all(format!("{}{group}\n", self as u8 as char).as_bytes())
    }
}

/// Starts a line that has the inode of the pipe that the next command gets as its standard error.
const EXPECTED: char = '?';
const DIED: &str = "the guardian process has died";

/// How long a group may run after it was last vouched for. A lock that was held then lasts a fifth
/// of its lease more, or nearly two seconds if it is being released by force.
fn longest_silence(lease: Duration) -> Duration {
    (lease / 8).min(Duration::from_secs(1))
}

/// This program again, under a name that a search for `lockset` processes does not find.
fn this_program(subcommand: &str) -> io::Result<Command> {
    // Unlike the path, this still works after an upgrade has replaced the file.
    let running = Some(PathBuf::from("/proc/self/exe")).filter(|path| path.exists());
    let mut command = Command::new(running.map_or_else(std::env::current_exe, Ok)?);
    command.arg0("lock-guardian").arg(subcommand);
    Ok(command)
}

#[derive(Clone)]
pub struct Guardian {
    pipe: Rc<PipeWriter>,
    lease: Duration,
    is_direct: bool,
}

impl Guardian {
    /// From here on, every child must come from [`command`](Self::command), or it would keep the pipe open.
    pub fn start(lease: Duration) -> Result<Self> {
        Self::start_with(Some(lease), None)
    }

    /// Without a lease, nothing need be vouched for. It keeps `locked` open until the groups have
    /// been killed, so whoever gets that file's lock next overlaps none of them.
    pub fn start_with(lease: Option<Duration>, locked: Option<&File>) -> Result<Self> {
        let start = || {
            let (notes, pipe) = io::pipe()?;
            let mut command = this_program("internal-watch")?;
            command.args(lease.map(|lease| lease.as_millis().to_string())).process_group(0);
            let unused =
                locked.map(File::try_clone).transpose()?.map_or(Stdio::null(), Stdio::from);
            command.stdin(notes).stdout(unused).stderr(Stdio::null()).spawn()?;
            let is_direct = lease.is_none() && Path::new("/proc/self/fd").exists();
            if !is_direct {
                fcntl_setfd(&pipe, FdFlags::empty())?;
            }
            io::Result::Ok(Self {
                pipe: Rc::new(pipe),
                lease: lease.unwrap_or(Duration::MAX),
                is_direct,
            })
        };
        start().context("cannot start the guardian process")
    }

    /// A command that announces itself and then becomes `program`. Spawn it as a [`Group`].
    pub fn command(&self, program: &OsStr) -> io::Result<Command> {
        if self.is_direct {
            return Ok(Command::new(program));
        }
        check_program(program)?;
        let mut command = this_program("internal-launch")?;
        command.arg(self.pipe.as_raw_fd().to_string()).arg("--").arg(program);
        Ok(command)
    }

    /// Pipes a command's standard error. Without a lease, call this just before spawning it.
    pub fn expect(&self, command: &mut Command) -> io::Result<PipeReader> {
        let (reader, writer) = io::pipe()?;
        command.stderr(writer);
        if self.is_direct {
            let line = format!("{EXPECTED}{}\n", rustix::fs::fstat(&reader)?.st_ino);
            (&*self.pipe).write_all(line.as_bytes()).map_err(|_| io::Error::other(DIED))?;
        }
        Ok(reader)
    }

    /// Takes charge of a group that has just been spawned from [`command`](Self::command).
    pub fn ward(&self, group: &Group) -> Ward {
        let ward = Ward { guardian: self.clone(), group: group.leader.id().unwrap_or(0) };
        if self.is_direct {
            ward.rest();
        }
        ward
    }
}

/// A group that the guardian watches. Drop it once the group has ended, as its id may be used again.
pub struct Ward {
    guardian: Guardian,
    group: u32,
}

impl Ward {
    /// Keeps the group running, and completes when the lock is lost. Kill the group then.
    ///
    /// # Errors
    ///
    /// If the guardian has gone, which is as good a reason to kill it.
    pub async fn vouch_while(&self, is_held: impl Fn() -> bool) -> io::Result<()> {
        while is_held() {
            self.tell(Note::Held).map_err(|_| io::Error::other(DIED))?;
            tokio::time::sleep(longest_silence(self.guardian.lease) / 4).await;
        }
        Ok(())
    }

    /// Says that the group is doing nothing that needs a lock.
    pub fn rest(&self) {
        let _ = self.tell(Note::Idle);
    }

    fn tell(&self, note: Note) -> io::Result<()> {
        note.send(&*self.guardian.pipe, self.group)
    }
}

impl Drop for Ward {
    fn drop(&mut self) {
        let _ = self.tell(Note::Gone);
    }
}
