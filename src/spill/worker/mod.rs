//! The only code that touches the disk, on a thread of its own.
//!
//! Reading changes nothing in the file. All changes gather in memory, and a *flush* makes them in one
//! transaction. If that fails they are still there, can be read, and are tried again.
//!
//! A lasting backlog also keeps each record that is in the Lock's memory, as a page of its own, if
//! it has not finished by the flush. One that has been read from a page is *lent*: it stays there
//! unless a later one finishes first, its run stops moving, or the page is from an earlier start.
//!
//! | file | what it does |
//! |---|---|
//! | `mod` | follows the messages, decides when to flush, and tells the Lock |
//! | `unwritten` | holds the changes since the last flush |
//! | `lent` | knows which entries have been read and have not finished |
//! | `reading` | finds entries, in the file or among those changes |
//! | `writing` | flushes, keeps to the limit and gives space back |

mod lent;
mod reading;
mod unwritten;
mod writing;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempPath;

use self::reading::Scan;
use self::unwritten::Unwritten;
use super::BacklogError;
use super::channel::{Channel, Health, Message, Read, Reply, Source};
use super::entry::{Entry, RunNumber};
use super::error::Fault;
use super::pages::{Pages, Space};

/// The longest that a change waits for its flush, and so the most that a kill loses.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// What was in the file when it was opened.
#[derive(Clone, Copy, Default)]
pub(super) struct Start {
    /// The number of the first run and of the first entry that are new.
    pub run: RunNumber,
    pub entry: u64,
    pub is_lasting: bool,
}

pub(super) struct Worker {
    pub pages: Pages,
    /// After the connection, so that it is removed once that has closed.
    _name: Option<TempPath>,
    path: PathBuf,
    pub channel: Arc<Channel>,
    pub start: Start,
    unwritten: Unwritten,
    scan: Scan,
    failed_reads: Vec<Read>,
    wants_last_flush: bool,
    max_bytes: Option<u64>,
    space: Space,
    health: Health,
    write_failure: Option<BacklogError>,
    has_reported: bool,
}

impl Worker {
    pub fn new(
        pages: Pages,
        name: Option<TempPath>,
        path: PathBuf,
        is_lasting: bool,
    ) -> Result<Self, Fault> {
        let (run, entry) = pages.highest()?;
        let start = Start { run: run + 1, entry: entry + 1, is_lasting };
        Ok(Self {
            space: pages.space()?,
            pages,
            _name: name,
            path,
            channel: Arc::default(),
            start,
            unwritten: Unwritten::new(start),
            scan: Scan::default(),
            failed_reads: Vec::new(),
            wants_last_flush: false,
            max_bytes: None,
            health: Health::default(),
            write_failure: None,
            has_reported: false,
        })
    }

    /// Works until the channel is closed.
    pub fn run(mut self) {
        let mut flush_at = None;
        loop {
            self.channel.wait(flush_at);
            let now = Instant::now();
            let is_due = flush_at.take_if(|at| *at <= now).is_some();
            if !self.step(is_due) {
                return;
            }
            let interval = if self.health.is_failing { RETRY_INTERVAL } else { FLUSH_INTERVAL };
            flush_at = self.has_work().then(|| flush_at.unwrap_or(now + interval));
        }
    }

    pub fn has_work(&self) -> bool {
        !self.unwritten.is_empty() || self.health.is_failing || self.has_space_to_give_back()
    }

    /// Follows the messages that have come, and flushes if that `is_due` or is called for. Returns
    /// false once the channel is closed.
    pub fn step(&mut self, is_due: bool) -> bool {
        let mut state = self.channel.state();
        let (messages, message_bytes) = (state.take_messages(), state.message_bytes);
        let (is_closed, write_buffer, max_bytes) =
            (state.is_closed, state.write_buffer(), state.max_bytes);
        state.is_urgent = false;
        drop(state);

        let had_last_flush = self.wants_last_flush;
        let (mut reads, replies) = self.follow(messages);
        if is_due {
            reads.append(&mut self.failed_reads);
            self.unwritten.keep_idle();
        }
        let (answers, read_failure) = self.answer(reads);
        self.publish(message_bytes, answers, read_failure);

        let is_last = is_closed || self.wants_last_flush;
        let is_asked_for =
            is_closed || !replies.is_empty() || self.wants_last_flush != had_last_flush;
        let is_large = self.unwritten.tail_bytes >= write_buffer && self.write_failure.is_none();
        if (is_due || is_asked_for || is_large) && (self.start.is_lasting || !is_closed) {
            let failure = self.flush(max_bytes.filter(|_| !is_last), is_due);
            let outcome = self.write_failure.clone().map_or(Ok(()), Err);
            self.health.has_flushed_last = self.wants_last_flush && outcome.is_ok();
            self.publish(0, Vec::new(), failure);
            replies.into_iter().for_each(|reply| reply(outcome.clone()));
            if is_closed && let Err(error) = outcome {
                tracing::error!(%error, "a backlog was closed without its last changes");
            }
        }
        !is_closed
    }

    /// Notes the changes, and returns the reads and those who wait for a flush.
    fn follow(&mut self, messages: Vec<Message>) -> (Vec<Read>, Vec<Reply>) {
        let (mut reads, mut replies) = (Vec::new(), Vec::new());
        for message in messages {
            match message {
                Message::Append(entry) => self.unwritten.append(entry),
                Message::Keep(entry) => self.unwritten.keep(entry),
                Message::Finish(number) => self.unwritten.finish(number),
                Message::Forget(run) => {
                    self.unwritten.forget_run(run);
                    // The Lock still counts on an answer to each read of it, which is now empty.
                    let is_of_run =
                        |read: &mut Read| matches!(read.from, Source::Run(it, _) if it == run);
                    reads.extend(self.failed_reads.extract_if(.., is_of_run));
                }
                Message::Read(read) => reads.push(read),
                Message::Flush(reply) => replies.push(reply),
                Message::LastFlush => self.wants_last_flush = true,
            }
        }
        (reads, replies)
    }

    /// Tells the Lock what has come of messages of this size.
    fn publish(
        &mut self,
        message_bytes: usize,
        answers: Vec<(Read, Vec<Entry>)>,
        failure: Option<BacklogError>,
    ) {
        self.health.is_failing = self.write_failure.is_some() || !self.failed_reads.is_empty();
        self.health.unwritten_bytes = self.unwritten.tail_bytes;
        let outage = failure.filter(|_| !std::mem::replace(&mut self.has_reported, true));
        self.has_reported &= self.health.is_failing;

        let mut state = self.channel.state();
        let (was_behind, was) =
            (state.is_behind(), std::mem::replace(&mut state.health, self.health));
        state.message_bytes -= message_bytes;
        let has_news = !answers.is_empty()
            || outage.is_some()
            || state.is_behind() != was_behind
            || Health { unwritten_bytes: was.unwritten_bytes, ..self.health } != was;
        state.answers.extend(answers);
        state.outage = state.outage.take().or(outage);
        let lock = state.lock.clone().filter(|_| has_news);
        drop(state);
        lock.into_iter().for_each(std::task::Waker::wake);
    }
}

/// After a panic, nobody is left waiting for a flush.
impl Drop for Worker {
    fn drop(&mut self) {
        self.channel.close();
        let unanswered = std::mem::take(&mut self.channel.state().messages);
        drop(unanswered);
    }
}
