//! The journal's file. It is changed only in place, so that its lock stays with its name.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use lockset::Snapshot;
use roaring::RoaringTreemap;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::format::{Entry, Prefix, header, parse_header};
use crate::run::budget::PAUSE;
use crate::run::record::show;

/// The guardian of a run that has been killed keeps the lock until it has killed the jobs.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// What earlier runs have done.
#[derive(Default)]
pub struct History {
    pub read: Prefix,
    pub succeeded: u64,
    pub snapshot: Option<Snapshot>,
    /// The records that have succeeded since the snapshot.
    pub done: RoaringTreemap,
}

impl History {
    fn add(&mut self, read: Prefix, entry: Entry) {
        self.read = self.read.max(read);
        match entry {
            Entry::Done(numbers) => {
                let new = numbers.into_iter().filter(|number| self.done.insert(*number)).count();
                self.succeeded = self.succeeded.saturating_add(new as u64);
            }
            Entry::Snapshot(succeeded, snapshot) => {
                (self.succeeded, self.snapshot) = (succeeded, Some(snapshot));
                self.done.clear();
            }
        }
    }
}

pub struct JournalFile {
    pub file: File,
    /// Where the entries start and end.
    start: u64,
    end: u64,
}

impl JournalFile {
    /// Makes the file if it is missing. One that is refused is not changed.
    pub fn open(path: &Path, keys: &[String]) -> Result<(Self, History)> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        lock(&file)?;
        let mut this = Self { file, start: 0, end: 0 };
        let (old_keys, history) = this.read()?;
        if history.read.records == 0 {
            this.file.set_len(0)?;
            this.end = 0;
            this.append(&header(keys))?;
            this.start = this.end;
            return Ok((this, history));
        }
        if old_keys != keys {
            bail!("it belongs to a run with --key {}", show(&old_keys, usize::MAX));
        }
        this.file.set_len(this.end)?;
        let mut last = [0];
        this.file.read_exact_at(&mut last, this.end - 1)?;
        if last != *b"\n" {
            this.append("\n")?;
        }
        Ok((this, history))
    }

    /// Leaves `end` after the last sound entry.
    fn read(&mut self) -> Result<(Vec<String>, History)> {
        let (mut reader, mut line) = (BufReader::new(&self.file), Vec::new());
        self.start = reader.read_until(b'\n', &mut line)? as u64;
        let keys = parse_header(&String::from_utf8_lossy(&line))?.unwrap_or_default();
        let (mut history, mut offset, mut damaged) = (History::default(), self.start, None);
        for number in 2_u64.. {
            line.clear();
            offset += reader.read_until(b'\n', &mut line)? as u64;
            match Entry::parse(&String::from_utf8_lossy(&line))? {
                Some((read, entry)) => {
                    damaged.take_if(|_| matches!(entry, Entry::Snapshot(..)));
                    history.add(read, entry);
                    self.end = offset;
                }
                None if !line.ends_with(b"\n") => break,
                None if line.trim_ascii().is_empty() => {}
                None => damaged = damaged.or(Some(number)),
            }
        }
        match damaged {
            // Without that line alone, its jobs would run after later ones of their keys.
            Some(line) => bail!(
                "line {line} is damaged; delete it and every line below it, and their jobs are run again"
            ),
            None => Ok((keys, history)),
        }
    }

    pub fn write(&mut self, read: Prefix, entry: &Entry) -> io::Result<()> {
        let (line, old_end) = (entry.to_line(read), self.end);
        self.append(&line)?;
        // The copy at the end stands for all above it until the copy at the start is safe.
        let new_end = self.start + line.len() as u64;
        if matches!(entry, Entry::Snapshot(..)) && new_end <= old_end {
            self.file.sync_data()?;
            self.file.write_all_at(line.as_bytes(), self.start)?;
            self.file.sync_data()?;
            self.file.set_len(new_end)?;
            self.end = new_end;
        }
        Ok(())
    }

    fn append(&mut self, text: &str) -> io::Result<()> {
        self.file.write_all_at(text.as_bytes(), self.end)?;
        self.end += text.len() as u64;
        Ok(())
    }
}

fn lock(file: &File) -> Result<()> {
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match flock(file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) if Instant::now() < deadline => thread::sleep(PAUSE),
            Err(Errno::WOULDBLOCK) => bail!("another run is using it"),
            locked => return Ok(locked?),
        }
    }
}
