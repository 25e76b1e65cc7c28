//! Keeps a backlog's file open, for its handles and for the records that have yet to finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use super::channel::{Channel, Message};
use crate::stream::progress::Keeper;

/// A record can be settled or unlocked after its Lock has gone, so its position has one of these.
pub(super) struct OpenFile {
    channel: Arc<Channel>,
    /// The worker, if its last write has to be waited for.
    worker: Option<JoinHandle<()>>,
    is_cut_short: AtomicBool,
}

impl OpenFile {
    pub fn new(channel: Arc<Channel>, worker: Option<JoinHandle<()>>) -> Self {
        Self { channel, worker, is_cut_short: false.into() }
    }

    /// Notes that the Lock has been dropped before its stream ended.
    pub fn cut_short(&self) {
        self.is_cut_short.store(true, Ordering::Release);
    }

    /// Waking a task can drop it, and its Lock, on the worker's own thread.
    fn can_wait(&self) -> bool {
        self.worker.as_ref().is_some_and(|worker| worker.thread().id() != thread::current().id())
    }

    /// Blocks for the write that closing the file would.
    pub fn store_now(&self) {
        if self.can_wait() {
            let (reply, outcome) = std::sync::mpsc::channel();
            let reply = Box::new(move |written| _ = reply.send(written));
            drop(self.channel.send([Message::LastFlush, Message::Flush(reply)]));
            _ = outcome.recv();
        }
    }
}

impl Keeper for OpenFile {
    fn finish(&self, number: u64) {
        drop(self.channel.send([Message::Finish(number)]));
    }

    fn is_cut_short(&self) -> bool {
        self.is_cut_short.load(Ordering::Acquire)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.channel.close();
        if self.can_wait() {
            _ = self.worker.take().map(JoinHandle::join);
        }
    }
}
