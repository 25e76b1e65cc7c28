//! A store that grants at once, and an input that is one Kafka partition.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use futures::StreamExt;
use futures::stream::BoxStream;
use lockset::Reason;
use lockset::internals::{Granter, Outage, Partition, Reply, SecondHold};
use lockset::stream::Input;

use crate::support::{Job, Record};

#[derive(Clone, Default)]
pub struct Store {
    holds: Arc<Mutex<Vec<Weak<Hold>>>>,
    last_token: Arc<AtomicU64>,
}

struct Hold;

impl SecondHold for Hold {
    fn loss(&self) -> Option<Reason> {
        None
    }
}

impl Store {
    pub fn held(&self) -> usize {
        self.holds.lock().unwrap().iter().filter(|hold| hold.strong_count() > 0).count()
    }
}

impl Granter<u64> for Store {
    fn name(&self, key: &u64) -> String {
        key.to_string()
    }

    fn ask(
        &mut self,
        _: Vec<String>,
        _: u32,
        _: Option<&Arc<str>>,
        reply: Reply<u64>,
    ) -> Result<Arc<dyn SecondHold>, Reason> {
        let hold = Arc::new(Hold);
        self.holds.lock().unwrap().push(Arc::downgrade(&hold));
        reply.granted(self.last_token.fetch_add(1, Ordering::Relaxed) + 1);
        Ok(hold)
    }

    fn take_outage(&mut self) -> Option<Outage> {
        None
    }
}

#[derive(Clone)]
pub struct Message {
    pub record: Record,
    partition: Partition,
    offset: u64,
}

impl Job for Message {
    fn records(&self) -> Vec<Record> {
        vec![self.record]
    }
}

pub struct Messages(BoxStream<'static, Message>);

impl Messages {
    /// Offsets count from 0.
    pub fn new(records: BoxStream<'static, Record>, partition: Partition) -> Self {
        let message = move |(offset, record)| Message {
            record,
            partition: partition.clone(),
            offset: offset as u64,
        };
        Self(records.enumerate().map(message).boxed())
    }
}

impl Input for Messages {
    type Record = Message;
    type Error = ();

    fn poll_record(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Message, ()>>> {
        self.0.poll_next_unpin(cx).map(|message| message.map(Ok))
    }

    fn connect(&self, _: &Waker) -> bool {
        true
    }

    fn partition_of(message: &Message) -> Option<(&Partition, u64)> {
        Some((&message.partition, message.offset))
    }
}
