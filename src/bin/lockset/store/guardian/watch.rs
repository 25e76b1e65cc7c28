//! The guardian process itself.

use std::os::fd::AsFd;
use std::time::Duration;
use std::{fs, io};

use ahash::AHashMap;
use anyhow::Result;
use rustix::process::{Pid, Signal, getpgid, kill_process_group};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, sleep_until};

use super::{EXPECTED, Note, longest_silence};
use crate::store::signals::Signals;
use crate::store::status;

#[derive(clap::Args)]
pub struct Watch {
    lease_ms: Option<u32>,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    Running { stop_at: Instant },
    Stopped { kill_at: Instant },
}

/// Dropping it kills them all.
struct Groups {
    states: AHashMap<Pid, State>,
    lease: Duration,
    /// The inode of the standard error of a command whose group has yet to be named.
    expected: Option<String>,
}

impl Watch {
    pub async fn run(self) -> Result<u8> {
        // A service manager signals every process at once, and the command may take a while to end.
        let _survived = Signals::catch()?;
        let pipe = Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        let mut lines = BufReader::new(pipe).lines();
        let lease = Duration::from_millis(self.lease_ms.unwrap_or(0).into());
        let mut groups = Groups { states: AHashMap::new(), lease, expected: None };
        let mut next_look = Instant::now();
        loop {
            tokio::select! {
                biased;
                line = lines.next_line() => match line? {
                    Some(line) => groups.read(&line),
                    None => return Ok(status::DONE),
                },
                () = sleep_until(next_look), if self.lease_ms.is_some() => {
                    groups.enforce();
                    next_look = Instant::now() + longest_silence(lease) / 8;
                }
            }
        }
    }
}

fn parse(line: &str) -> Option<(Note, Pid)> {
    let (mark, id) = line.split_at_checked(1)?;
    let note = Note::ALL.into_iter().find(|note| mark.as_bytes() == [*note as u8])?;
    // To `kill`, the group 1 is every process.
    Some((note, Pid::from_raw(id.parse().ok().filter(|id| *id > 1)?)?))
}

impl Groups {
    fn read(&mut self, line: &str) {
        // Nothing else is said between a command's pipe and its group.
        self.expected = line.strip_prefix(EXPECTED).map(String::from);
        parse(line).into_iter().for_each(|(note, id)| self.hear(note, id));
    }

    fn hear(&mut self, note: Note, id: Pid) {
        let stop_at = Instant::now() + longest_silence(self.lease);
        let before = match note {
            Note::Held => self.states.insert(id, State::Running { stop_at }),
            Note::Idle => self.states.insert(id, State::Idle),
            Note::Gone => self.states.remove(&id),
        };
        if matches!(before, Some(State::Stopped { .. })) {
            signal(id, Signal::CONT);
        }
    }

    fn enforce(&mut self) {
        let now = Instant::now();
        self.states.retain(|id, state| match *state {
            State::Running { stop_at } if stop_at <= now => {
                signal(*id, Signal::STOP);
                *state = State::Stopped { kill_at: now + self.lease };
                true
            }
            State::Stopped { kill_at } if kill_at <= now => {
                signal(*id, Signal::KILL);
                false
            }
            _ => true,
        });
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        self.states.keys().for_each(|id| signal(*id, Signal::KILL));
        let unnamed = self.expected.iter().flat_map(|inode| groups_writing_to(inode));
        unnamed.for_each(|id| signal(id, Signal::KILL));
    }
}

/// A child has the notes' pipe until its `exec`, by when it has its own group and standard error.
fn groups_writing_to(inode: &str) -> impl Iterator<Item = Pid> {
    let pipe = format!("pipe:[{inode}]");
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |process| {
        fs::read_link(process.path().join("fd/2"))
            .ok()
            .filter(|link| link.as_os_str() == &*pipe)?;
        let id = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
        getpgid(Some(id)).ok().filter(|group| !group.is_init())
    })
}

fn signal(group: Pid, signal: Signal) {
    // It fails only if nothing is left that we may signal.
    let _ = kill_process_group(group, signal);
}
