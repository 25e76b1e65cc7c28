//! Writing the jobs' output, each job's in one piece, on a thread so that timeouts stay on time.
//! The journal is written here too, so that it never has a job whose output could still be lost.
//! Jobs wait for that, so with a journal the caller does the writes that cannot block.
//! The bar is drawn here as well, since any use of it waits for a write that has suspended it.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use indicatif::ProgressBar;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::SpooledTempFile;
use tokio::sync::oneshot;

use super::budget::{Budget, Charge, PAUSE};
use super::journal::{self, Entry, Prefix};
use super::stop::{Cause, Stop};
use crate::terminal;

const BACKLOG_BYTES: usize = 8 << 20;
/// The time for which output gathers, so that a fast run makes few writes.
const GATHERING: Duration = Duration::from_millis(2);
/// What a pipe that is ready takes without blocking.
const PIPE_BYTES: usize = 4096;

pub enum Piece {
    Out(Vec<u8>),
    Err(Vec<u8>),
    /// A job's standard output and standard error.
    Job(SpooledTempFile, SpooledTempFile),
    /// The record with this number has succeeded.
    Done(Prefix, u64),
    Journal(Prefix, Entry),
    Flush(oneshot::Sender<()>),
    Bar(Box<dyn FnOnce(&ProgressBar) + Send>),
}

impl Piece {
    /// Whether the bar would be drawn on the same line as the end of this.
    fn ends_mid_line(&mut self, is_stdout_seen: bool) -> bool {
        let last_byte = |text: &mut SpooledTempFile| {
            let mut last = [0];
            text.seek(SeekFrom::End(-1)).and_then(|_| text.read_exact(&mut last)).ok()?;
            Some(last[0])
        };
        let last = match self {
            Self::Job(out, err) => last_byte(err).or(last_byte(out).filter(|_| is_stdout_seen)),
            Self::Err(bytes) => bytes.last().copied(),
            _ => None,
        };
        last.is_some_and(|last| last != b'\n')
    }
}

#[derive(Clone)]
pub struct Printer {
    sender: mpsc::Sender<(Piece, Charge)>,
    backlog: Budget,
    thread: thread::Thread,
    /// The drawing that has yet to be done, if there is a bar.
    drawing: Option<Budget>,
    /// The files, if the caller may write to them.
    shared: Option<Arc<Mutex<Files>>>,
}

impl Printer {
    pub fn start(
        bar: ProgressBar,
        stop: Stop,
        journal: Option<journal::Writer>,
    ) -> io::Result<Self> {
        let (sender, pieces) = mpsc::channel::<(Piece, Charge)>();
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let shares_screen = stdout.is_terminal();
        let stdout = BufWriter::with_capacity(64 << 10, stdout);
        let is_shared = journal.is_some() && !shares_screen;
        let files = Arc::new(Mutex::new(Files { stdout, journal, stop, waiting: Vec::new() }));
        let shared = is_shared.then(|| files.clone());
        let (has_bar, no_bar) = (!bar.is_hidden(), ProgressBar::hidden());
        let thread = thread::spawn(move || {
            while let Ok(first) = pieces.recv() {
                let mut batch = Vec::new();
                for piece in [first].into_iter().chain(pieces.try_iter()) {
                    match piece {
                        (Piece::Bar(draw), _) => draw(&bar),
                        piece => batch.push(piece),
                    }
                }
                let is_seen = batch.iter().any(|(piece, _)| match piece {
                    Piece::Err(_) | Piece::Job(..) => true,
                    Piece::Out(_) => shares_screen,
                    _ => false,
                });
                let write_all = || {
                    let mut files = files.lock();
                    for (mut piece, _charge) in batch {
                        let needs_line = has_bar && piece.ends_mid_line(shares_screen);
                        files.write(piece);
                        if needs_line {
                            files.write(Piece::Err(b"\n".into()));
                        }
                    }
                    files.flush();
                };
                let covered = if is_seen { &bar } else { &no_bar };
                covered.suspend(write_all);
                thread::park_timeout(GATHERING);
            }
        });
        Ok(Self {
            sender,
            backlog: Budget::new(BACKLOG_BYTES),
            thread: thread.thread().clone(),
            drawing: has_bar.then(|| Budget::new(0)),
            shared,
        })
    }

    /// Never waits, so that a job which has ended is always counted.
    pub fn print(&self, piece: Piece, bytes: usize) {
        if matches!(piece, Piece::Out(_) | Piece::Done(..))
            && let Some(mut files) = self.idle_files()
            && files.stdout.buffer().len() + bytes <= PIPE_BYTES
        {
            return files.write(piece);
        }
        let _ = self.sender.send((piece, self.backlog.charge(bytes)));
    }

    /// The files, if the thread has written all that it was given.
    fn idle_files(&self) -> Option<MutexGuard<'_, Files>> {
        self.shared.as_ref().filter(|_| self.backlog.is_untouched())?.try_lock()
    }

    fn try_flush(&self) -> bool {
        self.idle_files().filter(|files| files.is_ready()).map(|mut files| files.flush()).is_some()
    }

    /// Sees to it that what the caller has buffered is written soon.
    pub fn start_flush(&self) {
        if self.shared.is_some() && !self.try_flush() && self.backlog.is_untouched() {
            self.print(Piece::Flush(oneshot::channel().0), 0);
        }
    }

    pub fn say(&self, message: impl Display) {
        let line = terminal::line(message).into_bytes();
        let bytes = line.len();
        self.print(Piece::Err(line), bytes);
    }

    /// Has the bar drawn as `frame` says, unless there is none or the last frame still waits.
    pub fn draw<F: FnOnce(&ProgressBar) + Send + 'static>(&self, frame: impl FnOnce() -> F) {
        if let Some(drawing) = self.drawing.as_ref().filter(|it| it.is_untouched()) {
            let _ = self.sender.send((Piece::Bar(Box::new(frame())), drawing.charge(0)));
        }
    }

    pub fn clear_bar(&self) {
        self.print(Piece::Bar(Box::new(ProgressBar::finish_and_clear)), 0);
    }

    pub fn is_behind(&self) -> bool {
        self.backlog.is_spent()
    }

    pub async fn caught_up(&self) {
        while self.is_behind() {
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub async fn flush(&self) {
        if self.try_flush() {
            return;
        }
        let (done, flushed) = oneshot::channel();
        self.print(Piece::Flush(done), 0);
        self.thread.unpark();
        let _ = flushed.await;
    }
}

struct Files {
    stdout: BufWriter<File>,
    journal: Option<journal::Writer>,
    stop: Stop,
    /// Those who wait for the next flush.
    waiting: Vec<oneshot::Sender<()>>,
}

impl Files {
    /// Standard output is flushed before standard error is written, as they may be one file.
    fn write(&mut self, piece: Piece) {
        let copy = |mut from: SpooledTempFile, to: &mut dyn Write| {
            from.rewind().and_then(|()| io::copy(&mut from, to)).and_then(|_| to.flush())
        };
        match piece {
            Piece::Out(bytes) => self.write_out(|stdout| stdout.write_all(&bytes)),
            Piece::Err(bytes) => {
                self.write_out(Write::flush);
                let _ = io::stderr().write_all(&bytes);
            }
            Piece::Job(out, err) => {
                self.write_out(|stdout| copy(out, stdout));
                let _ = copy(err, &mut io::stderr());
            }
            Piece::Done(read, number) => {
                self.journal.iter_mut().for_each(|it| it.add(read, number))
            }
            Piece::Journal(read, entry) => {
                self.flush();
                self.journal.iter_mut().for_each(|journal| journal.write(read, &entry));
            }
            Piece::Flush(done) => self.waiting.push(done),
            Piece::Bar(_) => {}
        }
    }

    /// The journal ends at an error, so that the jobs whose output is lost run again.
    fn write_out(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        let Err(error) = write(&mut self.stdout) else { return };
        self.journal = None;
        self.stop.drain(match error.kind() {
            io::ErrorKind::BrokenPipe => Cause::OutputClosed,
            _ => Cause::Trouble(format!("cannot write the output: {error}")),
        });
    }

    fn is_ready(&self) -> bool {
        let mut stdout = [PollFd::new(self.stdout.get_ref(), PollFlags::OUT)];
        self.stdout.buffer().is_empty() || poll(&mut stdout, Some(&Timespec::default())) == Ok(1)
    }

    fn flush(&mut self) {
        self.write_out(Write::flush);
        self.journal.iter_mut().for_each(journal::Writer::flush);
        for done in self.waiting.drain(..) {
            let _ = done.send(());
        }
    }
}
