//! The bytes of a file or a pipe.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::Extent;
use crate::run::stop::{Stage, Stop};

/// How soon a silent pipe notices a stop.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// How long a signal may take to be noticed.
const SIGNAL_DELAY: Duration = Duration::from_millis(50);

/// After a stop, a file is still read to its end, so that the rest can be saved. A pipe may have
/// no end, so it is cut after the line that is half read.
pub struct Source {
    file: File,
    /// A pipe has none.
    size: Option<u64>,
    position: u64,
    is_in_line: bool,
    stop: Stop,
    extent: Arc<Extent>,
    pub was_cut: Rc<Cell<bool>>,
}

impl Source {
    pub fn open(path: &Path, stop: &Stop, extent: &Arc<Extent>) -> io::Result<Self> {
        let file = File::from(if path == "-" {
            io::stdin().as_fd().try_clone_to_owned()?
        } else {
            // A plain `open` of a named pipe would wait for a writer, deaf to Ctrl-C.
            rustix::fs::open(
                path,
                OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK,
                Mode::empty(),
            )?
        });
        let metadata = file.metadata()?;
        Ok(Self {
            file,
            size: metadata.is_file().then_some(metadata.len()),
            position: 0,
            is_in_line: false,
            stop: stop.clone(),
            extent: extent.clone(),
            was_cut: Rc::default(),
        })
    }

    pub fn seekable(&self) -> io::Result<Option<File>> {
        self.size.map(|_| self.file.try_clone()).transpose()
    }

    /// Waits for the pipe, and says how many bytes may be taken from it.
    fn wait(&self) -> io::Result<usize> {
        loop {
            let is_stopping = self.stop.has_reached(Stage::Draining);
            let is_ready =
                match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&PATIENCE)) {
                    Err(Errno::INTR) => continue,
                    ready => ready? > 0,
                };
            match (is_stopping, is_ready) {
                (false, false) => {}
                (false, true) => return Ok(usize::MAX),
                (true, true) if self.is_in_line => return Ok(1),
                (true, _) => return Err(self.cut()),
            }
        }
    }

    fn cut(&self) -> io::Error {
        self.was_cut.set(true);
        io::Error::other("stopped")
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = if self.size.is_some() { buffer.len() } else { self.wait()?.min(buffer.len()) };
        let length = self.file.read(&mut buffer[..most])?;
        match buffer[..length].last() {
            Some(last) => self.is_in_line = *last != b'\n',
            // The same Ctrl-C may have ended the writer in the middle of a value.
            None if self.size.is_none() => {
                if std::mem::take(&mut self.is_in_line) {
                    std::thread::sleep(SIGNAL_DELAY);
                }
                if self.stop.has_reached(Stage::Draining) {
                    return Err(self.cut());
                }
            }
            None => {}
        }
        self.position += length as u64;
        self.extent.set(self.position, self.size.unwrap_or(0));
        Ok(length)
    }
}
