//! The bytes of a file or a pipe.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::run::stop::{Stage, Stop};

/// How soon a silent pipe notices a stop.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// How long a signal may take to be noticed.
const SIGNAL_DELAY: Duration = Duration::from_millis(50);
/// How far a pipe that is being cut is read in search of a line's end. It may have no lines.
const LONGEST_LAST_LINE: usize = 1 << 20;

/// After a stop, a file is still read to its end, so that the rest can be saved. A pipe may have
/// no end, so it is cut after the line that is half read. Clones share one position.
#[derive(Clone)]
pub struct Source(Rc<Shared>);

struct Shared {
    file: File,
    /// Where a regular file starts, which for standard input need not be 0. A pipe has none.
    start: Option<u64>,
    stop: Stop,
    deadline: Cell<Option<Instant>>,
    is_in_line: Cell<bool>,
    read_after_cut: Cell<usize>,
    was_stopped: Cell<bool>,
}

impl Source {
    pub fn open(path: &Path, stop: &Stop) -> io::Result<Self> {
        let mut file = File::from(if path == "-" {
            io::stdin().as_fd().try_clone_to_owned()?
        } else {
            // A plain `open` of a named pipe would wait for a writer, deaf to Ctrl-C.
            rustix::fs::open(
                path,
                OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK,
                Mode::empty(),
            )?
        });
        Ok(Self(Rc::new(Shared {
            start: file.metadata()?.is_file().then(|| file.stream_position()).transpose()?,
            file,
            stop: stop.clone(),
            deadline: Cell::new(None),
            is_in_line: Cell::new(false),
            read_after_cut: Cell::new(0),
            was_stopped: Cell::new(false),
        })))
    }

    pub fn is_pipe(&self) -> bool {
        self.0.start.is_none()
    }

    /// Whether a stop has cut the pipe.
    pub fn was_stopped(&self) -> bool {
        self.0.was_stopped.get()
    }

    /// Goes back to the start of a regular file, and gives the file.
    pub fn rewind(&self) -> io::Result<Option<File>> {
        let Some(start) = self.0.start else { return Ok(None) };
        (&self.0.file).seek(SeekFrom::Start(start))?;
        self.0.file.try_clone().map(Some)
    }

    /// Has a pipe cut after this time, unless it is to be cut sooner.
    pub fn cut_in(&self, time: Duration) {
        let deadline = Instant::now() + time;
        self.0.deadline.set(Some(self.0.deadline.get().map_or(deadline, |old| old.min(deadline))));
    }

    /// Undoes `cut_in`.
    pub fn keep_reading(&self) {
        self.0.deadline.set(None);
    }
}

impl Shared {
    /// Waits for the pipe, and says how many bytes may be taken from it.
    fn wait(&self) -> io::Result<usize> {
        loop {
            let is_cut = self.stop.has_reached(Stage::Draining)
                || self.deadline.get().is_some_and(|deadline| Instant::now() >= deadline);
            let is_ready =
                match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&PATIENCE)) {
                    Err(Errno::INTR) => continue,
                    ready => ready? > 0,
                };
            let extra = self.read_after_cut.get();
            match (is_cut, is_ready) {
                (false, false) => {}
                (false, true) => return Ok(usize::MAX),
                (true, true) if self.is_in_line.get() && extra < LONGEST_LAST_LINE => {
                    self.read_after_cut.set(extra + 1);
                    return Ok(1);
                }
                (true, _) => return Err(self.cut()),
            }
        }
    }

    fn cut(&self) -> io::Error {
        // A deadline is set after a fault, which a later stop must not hide.
        self.was_stopped.set(self.deadline.get().is_none() || self.was_stopped.get());
        io::Error::new(io::ErrorKind::TimedOut, "the pipe was cut")
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let this = &*self.0;
        if !self.is_pipe() {
            return (&this.file).read(buffer);
        }
        let most = this.wait()?.min(buffer.len());
        let length = (&this.file).read(&mut buffer[..most])?;
        match buffer[..length].last() {
            Some(last) => this.is_in_line.set(*last != b'\n'),
            // The same Ctrl-C may have ended the writer in the middle of a value.
            None => {
                if this.is_in_line.take() {
                    std::thread::sleep(SIGNAL_DELAY);
                }
                if this.stop.has_reached(Stage::Draining) {
                    return Err(this.cut());
                }
            }
        }
        Ok(length)
    }
}
