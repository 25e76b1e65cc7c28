//! What a Lock and its backlog's worker say to each other. The worker follows the messages in
//! order, so whatever it stores is the Lock's state at some instant.

use std::task::Waker;
use std::time::Instant;

use ahash::AHashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::BacklogError;
use super::entry::{Entry, RunNumber};
use crate::metrics::Bytes;
use crate::table::Shrink;

/// How many bytes of entries are gathered for one transaction. Twice this stops the input.
const WRITE_BUFFER: usize = 4 << 20;
/// The worker is woken for messages of this size, and otherwise when a flush is due.
const WAKE_BYTES: usize = 256 << 10;

pub(super) enum Message {
    /// Adds an entry to the end of its run.
    Append(Entry),
    /// Keeps the entry of a record that is in memory, until that has finished.
    Keep(Entry),
    Finish(u64),
    Read(Read),
    /// Deletes a run.
    Forget(RunNumber),
    /// Stores everything so far.
    Flush(Reply),
    /// The same, as the Lock ends. From then on the file may pass the stated limit.
    LastFlush,
}

pub(super) type Reply = Box<dyn FnOnce(Result<(), BacklogError>) + Send>;

#[derive(Clone, Copy)]
pub(super) struct Read {
    pub from: Source,
    /// It gives at least one entry, and no more than either of these allows.
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// A run, from the entry with this number.
    Run(RunNumber, u64),
    /// The next entries, in order, of all the runs below this one. At the end it gives none.
    RunsBelow(RunNumber),
}

#[derive(Default)]
pub(super) struct Channel {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub messages: Vec<Message>,
    pub message_bytes: usize,
    /// The entries of `Keep` messages, by number. Most finish before the worker next looks, and so
    /// never reach it.
    kept: AHashMap<u64, Entry>,
    kept_bytes: usize,
    pub is_urgent: bool,
    pub is_closed: bool,
    pub max_bytes: Option<u64>,
    is_worker_idle: bool,
    /// Whether the Lock may have records that it has taken from its input and not yet sent.
    is_lock_reading: bool,
    /// The flushes that wait for those.
    early_flushes: Vec<Message>,
    pub answers: Vec<(Read, Vec<Entry>)>,
    pub health: Health,
    /// A failure that the Lock has yet to hear of.
    pub outage: Option<BacklogError>,
    pub lock: Option<Waker>,
}

/// How the worker is doing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Health {
    /// Whether its last write or read failed.
    pub is_failing: bool,
    /// The size of the entries of runs that it has yet to write.
    pub unwritten_bytes: usize,
    pub has_flushed_last: bool,
    pub disk: Bytes,
}

impl State {
    pub fn write_buffer(&self) -> usize {
        let share_of_limit = self.max_bytes.and_then(|limit| (limit / 8).try_into().ok());
        WRITE_BUFFER.min(share_of_limit.unwrap_or(usize::MAX)).max(1)
    }

    pub fn has_messages(&self) -> bool {
        !self.messages.is_empty() || !self.kept.is_empty()
    }

    /// They count as `message_bytes` until the worker has followed them.
    pub fn take_messages(&mut self) -> Vec<Message> {
        let mut messages = std::mem::take(&mut self.messages);
        messages.extend(self.kept.drain().map(|(_, entry)| Message::Keep(entry)));
        self.kept.shrink_if_sparse();
        self.message_bytes += std::mem::take(&mut self.kept_bytes);
        messages
    }

    fn push(&mut self, message: Message) {
        if let Message::Finish(number) = &message
            && let Some(entry) = self.kept.remove(number)
        {
            self.kept_bytes -= entry.size();
            return;
        }
        match &message {
            Message::Append(entry) => self.message_bytes += entry.size(),
            Message::Keep(entry) => self.kept_bytes += entry.size(),
            Message::Finish(_) | Message::Forget(_) => self.message_bytes += size_of::<Message>(),
            Message::Read(_) | Message::Flush(_) | Message::LastFlush => self.is_urgent = true,
        }
        match message {
            Message::Keep(entry) => _ = self.kept.insert(entry.number, entry),
            other => self.messages.push(other),
        }
    }

    /// Whether as much waits to be written as may.
    pub fn is_behind(&self) -> bool {
        self.message_bytes + self.kept_bytes + self.health.unwritten_bytes
            >= 2 * self.write_buffer()
    }
}

impl Channel {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Returns the state, still locked.
    pub fn send(&self, messages: impl IntoIterator<Item = Message>) -> MutexGuard<'_, State> {
        let mut state = self.state();
        let was_urgent = state.is_urgent;
        for message in messages {
            if !state.is_closed {
                state.push(message);
            }
        }
        if state.has_messages() {
            state.is_urgent |= state.message_bytes >= WAKE_BYTES || state.is_behind();
            if std::mem::take(&mut state.is_worker_idle) || state.is_urgent != was_urgent {
                self.has_work.notify_one();
            }
        }
        state
    }

    /// [`send`](Self::send) for the Lock, which says whether it goes on to read its input.
    pub fn send_from_lock(
        &self,
        messages: impl IntoIterator<Item = Message>,
        is_reading: bool,
    ) -> MutexGuard<'_, State> {
        let mut state = self.send(messages);
        state.is_lock_reading = is_reading;
        if is_reading || state.early_flushes.is_empty() {
            return state;
        }
        let flushes = std::mem::take(&mut state.early_flushes);
        drop(state);
        self.send(flushes)
    }

    /// Asks for a flush that has every record which the Lock has taken from its input.
    pub fn flush(&self, reply: Reply) {
        let mut state = self.state();
        if state.is_lock_reading {
            return state.early_flushes.push(Message::Flush(reply));
        }
        drop(state);
        drop(self.send([Message::Flush(reply)]));
    }

    pub fn close(&self) {
        let mut state = self.state();
        (state.is_closed, state.is_urgent) = (true, true);
        self.has_work.notify_one();
    }

    /// Waits for an urgent message until `deadline` or, without one, for any message.
    pub fn wait(&self, deadline: Option<Instant>) {
        let mut state = self.state();
        match deadline {
            _ if state.is_urgent => {}
            Some(deadline) => _ = self.has_work.wait_until(&mut state, deadline),
            None if !state.has_messages() => {
                state.is_worker_idle = true;
                self.has_work.wait(&mut state);
            }
            None => {}
        }
    }
}
