//! The only code that touches the disk, on a thread of its own.
//!
//! Reading changes nothing in the file. All changes gather in memory, and a *flush* makes them in one
//! transaction. If that fails they are still there, can be read, and are tried again.
//!
//! A lasting backlog also keeps each record that is in the Lock's memory, as a page of its own, if
//! it has not finished by the flush. An entry that has been read becomes one of those, in the
//! transaction that deletes its page.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use tempfile::TempPath;

use super::BacklogError;
use super::channel::{Channel, Health, Message, Read, Source};
use super::entry::{Entry, RunNumber};
use super::error::Fault;
use super::file::{PAGE_SIZE, space_left};
use super::pages::{Changes, Pages, Space, damaged};
use crate::metrics::Bytes;
use crate::table::Shrink;

/// The longest that a change waits for its flush, and so the most that a kill loses.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// A run is consumed up to this number when all of it is to be deleted.
const FORGOTTEN: u64 = u64::MAX;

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

/// The changes since the last flush.
#[derive(Default)]
struct Unwritten {
    /// The entries at the end of each run.
    tails: AHashMap<RunNumber, VecDeque<Entry>>,
    tail_bytes: usize,
    /// The entries of unfinished records in the Lock's memory, by number.
    kept: AHashMap<u64, Entry>,
    consumed: AHashMap<RunNumber, u64>,
    deleted: Vec<u64>,
}

/// The reading of every run at once, in the order of arrival. Only the pages of one flush overlap.
#[derive(Default)]
struct Scan {
    loaded: BTreeMap<u64, Entry>,
    /// The `first` of the last page that has been loaded.
    after: u64,
    has_ended: bool,
}

impl Unwritten {
    fn is_empty(&self) -> bool {
        self.tails.is_empty()
            && self.kept.is_empty()
            && self.consumed.is_empty()
            && self.deleted.is_empty()
    }

    fn forget_kept(&mut self, number: u64) {
        if self.kept.remove(&number).is_none() {
            self.deleted.push(number);
        }
    }

    fn take_tail(&mut self, run: RunNumber) -> VecDeque<Entry> {
        let tail = self.tails.remove(&run).unwrap_or_default();
        self.tail_bytes -= tail.iter().map(Entry::size).sum::<usize>();
        tail
    }

    fn pop_tail(&mut self, run: RunNumber) -> Option<Entry> {
        let tail = self.tails.get_mut(&run)?;
        let entry = tail.pop_front()?;
        if tail.is_empty() {
            self.tails.remove(&run);
        }
        self.tail_bytes -= entry.size();
        Some(entry)
    }
}

impl Worker {
    pub fn new(
        pages: Pages,
        name: Option<TempPath>,
        path: PathBuf,
        is_lasting: bool,
    ) -> Result<Self, Fault> {
        let (run, entry) = pages.highest()?;
        Ok(Self {
            space: pages.space()?,
            pages,
            _name: name,
            path,
            channel: Arc::default(),
            start: Start { run: run + 1, entry: entry + 1, is_lasting },
            unwritten: Unwritten::default(),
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

    /// Moving pages costs as much as writing them, so it waits until few are left to move.
    fn has_space_to_give_back(&self) -> bool {
        self.space.free > 3 * self.space.used
    }

    /// Follows the messages that have come, and flushes if that `is_due` or is called for. Returns
    /// false once the channel is closed.
    pub fn step(&mut self, is_due: bool) -> bool {
        let mut state = self.channel.state();
        let (messages, message_bytes) = (std::mem::take(&mut state.messages), state.message_bytes);
        let (is_closed, write_buffer, max_bytes) =
            (state.is_closed, state.write_buffer(), state.max_bytes);
        state.is_urgent = false;
        drop(state);

        let mut reads = if is_due { std::mem::take(&mut self.failed_reads) } else { Vec::new() };
        let (mut replies, had_last_flush) = (Vec::new(), self.wants_last_flush);
        for message in messages {
            match message {
                Message::Read(read) => reads.push(read),
                Message::Flush(Some(reply)) => replies.push(reply),
                Message::Flush(None) => self.wants_last_flush = true,
                change => self.note(change),
            }
        }
        let (mut answers, mut read_failure) = (Vec::new(), None);
        for read in reads {
            match self.read(read) {
                Ok(entries) => answers.push((read, entries)),
                Err(fault) => {
                    self.failed_reads.push(read);
                    read_failure = Some(fault.at(&self.path));
                }
            }
        }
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
            replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
            if is_closed && let Err(error) = outcome {
                tracing::error!(%error, "a backlog was closed without its last changes");
            }
        }
        !is_closed
    }

    fn note(&mut self, change: Message) {
        let unwritten = &mut self.unwritten;
        match change {
            Message::Append(entry) => {
                if entry.number < self.start.entry {
                    unwritten.forget_kept(entry.number);
                }
                unwritten.tail_bytes += entry.size();
                unwritten.tails.entry(entry.run).or_default().push_back(entry);
            }
            Message::Keep(entry) => self.keep(entry),
            Message::Finish(number) => unwritten.forget_kept(number),
            Message::Forget(run) => {
                unwritten.take_tail(run);
                unwritten.consumed.insert(run, FORGOTTEN);
                self.failed_reads
                    .retain(|read| !matches!(read.from, Source::Run(it, _) if it == run));
            }
            Message::Read(_) | Message::Flush(_) => unreachable!("it changes nothing"),
        }
    }

    fn keep(&mut self, entry: Entry) {
        self.unwritten.kept.insert(entry.number, Entry { run: self.start.run, ..entry });
    }

    fn read(&mut self, read: Read) -> Result<Vec<Entry>, Fault> {
        if let Source::Run(run, _) = read.from
            && self.unwritten.consumed.get(&run) == Some(&FORGOTTEN)
        {
            return Ok(Vec::new());
        }
        let (mut entries, mut bytes, mut page) = (Vec::<Entry>::new(), 0, VecDeque::new());
        while entries.is_empty() || (entries.len() < read.entries && bytes < read.bytes) {
            let next = match read.from {
                Source::Run(run, from) => {
                    let from = entries.last().map_or(from, |last| last.number + 1);
                    self.next_of_run(run, from, &mut page)
                }
                Source::RunsBelow(runs) => self.next_of_all(runs),
            };
            match next {
                Ok(Some(entry)) => {
                    bytes += entry.bytes.len();
                    entries.push(entry);
                }
                Err(fault) if entries.is_empty() => return Err(fault),
                _ => break,
            }
        }
        let Source::Run(run, _) = read.from else { return Ok(entries) };
        self.unwritten.consumed.insert(run, entries.last().ok_or_else(damaged)?.number + 1);
        if self.start.is_lasting {
            entries.iter().for_each(|entry| self.keep(entry.clone()));
        }
        Ok(entries)
    }

    /// `page` has the rest of the page that the entry before came from.
    fn next_of_run(
        &mut self,
        run: RunNumber,
        from: u64,
        page: &mut VecDeque<Entry>,
    ) -> Result<Option<Entry>, Fault> {
        let tail = self.unwritten.tails.get(&run).and_then(VecDeque::front);
        if page.is_empty() && tail.is_none_or(|first| first.number > from) {
            *page = self.pages.of_run(run, from)?.unwrap_or_default();
        }
        Ok(page.pop_front().or_else(|| self.unwritten.pop_tail(run)))
    }

    fn next_of_all(&mut self, runs: RunNumber) -> Result<Option<Entry>, Fault> {
        let is_safe = |scan: &Scan| scan.loaded.keys().next().is_some_and(|&it| it <= scan.after);
        while !self.scan.has_ended && !is_safe(&self.scan) {
            let Some(page) = self.pages.next(self.scan.after, runs)? else {
                self.scan.has_ended = true;
                let tails: Vec<_> =
                    self.unwritten.tails.keys().copied().filter(|&it| it < runs).collect();
                let entries = tails.into_iter().flat_map(|run| self.unwritten.take_tail(run));
                self.scan.loaded.extend(entries.map(|entry| (entry.number, entry)));
                break;
            };
            self.scan.after = page[0].number;
            if self.start.is_lasting {
                self.unwritten.deleted.push(page[0].number);
                page.iter().for_each(|entry| self.keep(entry.clone()));
            }
            self.scan.loaded.extend(page.into_iter().map(|entry| (entry.number, entry)));
        }
        Ok(self.scan.loaded.pop_first().map(|(_, entry)| entry))
    }

    /// Returns a failure to report. Reaching the stated limit is not one.
    fn flush(&mut self, max_bytes: Option<u64>, gives_space_back: bool) -> Option<BacklogError> {
        let written = self.write(max_bytes);
        self.write_failure = written.err().map(|fault| fault.at(&self.path));
        self.space = self.pages.space().unwrap_or(self.space);
        if gives_space_back && self.has_space_to_give_back() {
            let vacuumed = self.pages.vacuum().and_then(|()| self.pages.space());
            self.space = vacuumed.unwrap_or(Space { free: 0, ..self.space });
        }
        let Space { used, free } = self.space;
        let on_disk = space_left(&self.path).map(|left| left.saturating_add(used + free));
        let limit = on_disk.into_iter().chain(max_bytes).min();
        let size = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
        // The schema's own pages are not the records'.
        let used = used.saturating_sub(4 * PAGE_SIZE);
        self.health.disk = Bytes { used: size(used), limit: limit.map_or(0, size) };
        let is_at_limit = max_bytes.is_some() && limit == max_bytes;
        self.write_failure
            .clone()
            .filter(|it| !(is_at_limit && matches!(it, BacklogError::DiskFull(_))))
    }

    fn write(&mut self, max_bytes: Option<u64>) -> Result<(), Fault> {
        if self.max_bytes != max_bytes {
            self.pages.set_limit(max_bytes.unwrap_or(u64::MAX))?;
            self.max_bytes = max_bytes;
        }
        let Unwritten { tails, tail_bytes, kept, consumed, deleted } = &mut self.unwritten;
        let mut added: Vec<&[Entry]> =
            tails.values_mut().map(|it| &*it.make_contiguous()).collect();
        added.extend(kept.values().map(std::slice::from_ref));
        let changes = Changes {
            deleted,
            consumed: consumed.iter().map(|(&run, &from)| (run, from)).collect(),
            trims: self.start.is_lasting,
            added,
        };
        self.pages.commit(changes)?;
        *tail_bytes = 0;
        tails.clear();
        kept.clear();
        consumed.clear();
        deleted.clear();
        kept.shrink_if_sparse();
        deleted.shrink_if_sparse();
        Ok(())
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
        let (was_full, was) = (state.is_full(), std::mem::replace(&mut state.health, self.health));
        state.message_bytes -= message_bytes;
        let has_news = !answers.is_empty()
            || outage.is_some()
            || state.is_full() != was_full
            || Health { unwritten_bytes: was.unwritten_bytes, ..self.health } != was;
        state.answers.extend(answers);
        state.outage = state.outage.take().or(outage);
        let lock = state.lock.clone().filter(|_| has_news);
        drop(state);
        lock.into_iter().for_each(std::task::Waker::wake);
    }
}
