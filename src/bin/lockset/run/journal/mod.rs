//! `--journal`: which records have succeeded, over several runs.
//!
//! The number of each is appended after its job's output has been written, and before another job
//! starts. Now and then a snapshot of the checkpoint replaces those numbers. A later run resumes from
//! the snapshot, and lets the records whose numbers follow it through the Lock without a job.

mod file;
mod format;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lockset::Checkpoint;

use self::file::{History, JournalFile};
pub use self::format::{Entry, Prefix};
use super::printer::{Piece, Printer};
use super::stop::{Cause, Stop};

/// A snapshot takes time for each unfinished record in memory, and two syncs.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(5);
/// A kill loses nothing that has been written, but a power cut loses what has not been synced.
const SYNC_EVERY: Duration = Duration::from_secs(1);

pub struct Journal {
    file: File,
    history: History,
    read: Cell<Prefix>,
    succeeded: Cell<u64>,
    since_snapshot: Cell<u64>,
    last_snapshot: Cell<Instant>,
    /// The successes that the checkpoint has yet to see, which a snapshot would not cover.
    unseen: Cell<u64>,
    /// The checkpoint passes a failed record, so after one only the numbers say what has succeeded.
    has_failure: Cell<bool>,
}

impl Journal {
    /// Gives the half for the printer too.
    pub fn open(path: &Path, keys: &[String], stop: &Stop) -> Result<(Self, Writer)> {
        let mut keys = keys.to_vec();
        keys.sort_unstable();
        let (file, history) = JournalFile::open(path, &keys)
            .with_context(|| format!("cannot use the journal {}", path.display()))?;
        let (synced, stopper) = (file.file.try_clone()?, stop.clone());
        thread::spawn(move || {
            while check(synced.sync_data(), &stopper) {
                thread::sleep(SYNC_EVERY);
            }
        });
        let journal = Self {
            file: file.file.try_clone()?,
            read: Cell::default(),
            succeeded: history.succeeded.into(),
            since_snapshot: history.done.len().into(),
            last_snapshot: Instant::now().into(),
            unseen: history.done.len().into(),
            has_failure: false.into(),
            history,
        };
        let (read, done) = (journal.history.read, Vec::new());
        Ok((journal, Writer { file: Some(file), read, done, stop: stop.clone() }))
    }

    /// The file, which is locked for as long as any copy of this is open.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// What the input must start with.
    pub fn expected(&self) -> Prefix {
        self.history.read
    }

    pub fn succeeded_earlier(&self) -> u64 {
        self.history.succeeded
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let snapshot = self.history.snapshot.clone();
        snapshot.map_or_else(Checkpoint::for_unique_positions, Checkpoint::resume)
    }

    /// Whether a record that the snapshot does not skip has succeeded in an earlier run.
    pub fn is_done(&self, number: u64) -> bool {
        self.history.done.contains(number)
    }

    /// Whether the Lock has yet to read records that earlier runs have read.
    pub fn is_replaying(&self) -> bool {
        self.read.get().records < self.history.read.records
    }

    pub fn note_read(&self, read: Prefix) {
        self.read.set(read);
    }

    pub fn note_success(&self, number: u64, printer: &Printer) {
        for count in [&self.succeeded, &self.since_snapshot, &self.unseen] {
            count.set(count.get().saturating_add(1));
        }
        printer.print(Piece::Done(self.read.get(), number), 0);
    }

    /// Notes that a record has come out of the Lock.
    pub fn note_outcome(&self, is_finished: bool) {
        if is_finished {
            self.unseen.set(self.unseen.get().saturating_sub(1));
        } else {
            self.has_failure.set(true);
        }
    }

    pub fn is_snapshot_due(&self) -> bool {
        self.last_snapshot.get().elapsed() >= SNAPSHOT_EVERY
    }

    /// Replaces the numbers with a snapshot, if that would skip just the same records.
    pub fn compact(&self, checkpoint: &Checkpoint, printer: &Printer) {
        let is_exact = self.unseen.get() == 0 && !self.has_failure.get() && !self.is_replaying();
        if is_exact && self.since_snapshot.take() > 0 {
            self.last_snapshot.set(Instant::now());
            let entry = Entry::Snapshot(self.succeeded.get(), checkpoint.snapshot());
            printer.print(Piece::Journal(self.read.get(), entry), 0);
        }
    }

    pub fn sync(&self, stop: &Stop) {
        check(self.file.sync_data(), stop);
    }
}

/// The printer's half, which gathers many numbers into one write.
pub struct Writer {
    /// It is given up at an error, so that a torn line stays the last.
    file: Option<JournalFile>,
    read: Prefix,
    done: Vec<u64>,
    stop: Stop,
}

impl Writer {
    pub fn add(&mut self, read: Prefix, number: u64) {
        self.read = self.read.max(read);
        self.done.push(number);
    }

    pub fn flush(&mut self) {
        if !self.done.is_empty() {
            let done = Entry::Done(std::mem::take(&mut self.done));
            self.write(self.read, &done);
        }
    }

    pub fn write(&mut self, read: Prefix, entry: &Entry) {
        self.file.take_if(|file| !check(file.write(read, entry), &self.stop));
    }
}

fn check(written: io::Result<()>, stop: &Stop) -> bool {
    let trouble = |error| Cause::Trouble(format!("cannot write the journal: {error}"));
    written.map_err(|error| stop.drain(trouble(error))).is_ok()
}
