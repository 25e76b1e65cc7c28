//! The handle of a backlog, and the thread that works its file.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use futures::channel::oneshot;

use super::channel::Channel;
use super::error::Fault;
use super::open_file::OpenFile;
use super::pages::Pages;
use super::spiller::Spiller;
use super::worker::{Start, Worker};
use super::{BacklogError, file};
use crate::stream::Buffer;
use crate::stream::intake::Intake;

/// A file for the records that do not fit in one Lock's buffer. Give it to that Lock with
/// `spill_to`. The [module](super) has examples. Clones share the backlog.
///
/// A thread of its own does all its reading and writing. The file is closed when the Lock and the
/// last clone have been dropped. For a backlog from [`open`](Self::open), that drop blocks for one
/// last write, and the file stays open for any record that is still locked or handed back.
#[derive(Clone)]
pub struct Backlog(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub channel: Arc<Channel>,
    pub start: Start,
    path: PathBuf,
    is_attached: AtomicBool,
    pub file: Arc<OpenFile>,
}

impl Backlog {
    /// A backlog in the system's temporary directory that leaves nothing behind, even after a kill.
    /// It is for a source that can replay: no checkpoint passes a record that is in it.
    ///
    /// # Errors
    ///
    /// If the file cannot be made.
    pub fn temporary() -> Result<Self, BacklogError> {
        Self::temporary_in(std::env::temp_dir())
    }

    /// [`temporary`](Self::temporary) in this directory. Use it where `/tmp` is kept in memory.
    ///
    /// # Errors
    ///
    /// If the file cannot be made.
    pub fn temporary_in(directory: impl AsRef<Path>) -> Result<Self, BacklogError> {
        let directory = directory.as_ref();
        Self::spawn(directory, Worker::temporary(directory))
    }

    /// A backlog that keeps every record until it has finished, over restarts. It is for a source
    /// that cannot replay, such as a channel. The file is made if it is missing, for its owner alone.
    ///
    /// It blocks while it opens the file, and while it recovers that after a crash.
    ///
    /// # Errors
    ///
    /// If the file is in use, is not a backlog, is from a later release, or cannot be written.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, BacklogError> {
        let path = path.as_ref();
        Self::spawn(path, Worker::lasting(path))
    }

    fn spawn(path: &Path, worker: Result<Worker, Fault>) -> Result<Self, BacklogError> {
        let worker = worker.map_err(|fault| fault.at(path))?;
        let (channel, start) = (worker.channel.clone(), worker.start);
        let thread = thread::Builder::new().name("lockset-backlog".into()).spawn(|| worker.run());
        let thread = thread.map_err(|error| Fault::from(error).at(path))?;
        let waited_for = start.is_lasting.then_some(thread);
        let inner = Inner::new(channel, start, path, waited_for);
        Ok(Self(Arc::new(inner)))
    }

    /// Stops the input while the file would have to grow past this size. By default only the disk
    /// limits it. The last write of a backlog from [`open`](Self::open) may pass the limit, by what
    /// was in memory.
    #[must_use]
    pub fn with_max_bytes(self, limit: u64) -> Self {
        self.0.channel.state().max_bytes = Some(limit);
        self
    }

    /// Waits until the file has every record that its Lock has read so far and not finished. That
    /// happens by itself every 100 ms.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, or is at its limit. The backlog keeps trying.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the write goes on without it.
    pub async fn flush(&self) -> Result<(), BacklogError> {
        let (reply, outcome) = oneshot::channel();
        self.0.channel.flush(Box::new(move |written| _ = reply.send(written)));
        let stopped = || Fault::Other("its thread has stopped".into()).at(&self.0.path);
        outcome.await.unwrap_or_else(|_| Err(stopped()))
    }

    /// Whether it came from [`open`](Self::open).
    pub(crate) fn is_lasting(&self) -> bool {
        self.0.start.is_lasting
    }

    /// Has a Lock, whose buffer has a codec, spill to it.
    #[track_caller]
    pub(crate) fn attach<B: Buffer>(&self, intake: &mut Intake<B>) {
        let was_attached = self.0.is_attached.swap(true, Ordering::Relaxed);
        assert!(!was_attached, "a Backlog serves one Lock: make a new one for each");
        intake.set_spill(|waker| Box::new(Spiller::new(self.clone(), waker)));
    }
}

impl Worker {
    pub(super) fn temporary(directory: &Path) -> Result<Self, Fault> {
        let (connection, name) = file::open_temporary(directory)?;
        Self::new(Pages(connection), name, directory.into(), false)
    }

    pub(super) fn lasting(path: &Path) -> Result<Self, Fault> {
        Self::new(Pages(file::open_lasting(path)?), None, path.into(), true)
    }
}

impl Inner {
    pub fn new(
        channel: Arc<Channel>,
        start: Start,
        path: &Path,
        worker: Option<thread::JoinHandle<()>>,
    ) -> Self {
        let file = Arc::new(OpenFile::new(channel.clone(), worker));
        Self { channel, start, path: path.into(), is_attached: false.into(), file }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // The process may end before the records that keep the file open do.
        if Arc::strong_count(&self.file) > 1 {
            self.file.store_now();
        }
    }
}

impl fmt::Debug for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, is_temporary) = (&self.0.path, !self.is_lasting());
        f.debug_struct("Backlog").field("path", path).field("is_temporary", &is_temporary).finish()
    }
}
