//! A Kafka record, and the batches in which records cross from the polling thread.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use rdkafka::message::{
    BorrowedHeaders, BorrowedMessage, Headers, Message as _, OwnedHeaders, Timestamp,
};
use smallvec::SmallVec;

use super::assignment::Assignment;

/// A record from Kafka. Clones share its bytes, and `Debug` prints only where it is from.
#[derive(Clone)]
pub struct Message(Arc<Parts>);

struct Parts {
    assignment: Arc<Assignment>,
    /// The key and then the payload.
    bytes: SmallVec<[u8; 32]>,
    envelope: Envelope,
}

struct Envelope {
    offset: i64,
    position: u64,
    timestamp: Timestamp,
    key_length: usize,
    has_key: bool,
    has_payload: bool,
    headers: Option<OwnedHeaders>,
}

/// Reading a header can panic on its name, so each is only given a nominal size.
fn size_of_headers(headers: &impl Headers) -> usize {
    headers.count() * 64
}

impl Message {
    pub(super) fn assignment(&self) -> &Assignment {
        &self.0.assignment
    }

    /// Its place in its assignment's checkpoint.
    pub(super) fn position(&self) -> u64 {
        self.0.envelope.position
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Parts>() + self.0.bytes.len() + self.headers().map_or(0, size_of_headers)
    }

    /// Its key, if it has one.
    pub fn key(&self) -> Option<&[u8]> {
        self.0.envelope.has_key.then(|| &self.0.bytes[..self.0.envelope.key_length])
    }

    /// Its value, or `None` for a tombstone.
    pub fn payload(&self) -> Option<&[u8]> {
        self.0.envelope.has_payload.then(|| &self.0.bytes[self.0.envelope.key_length..])
    }

    /// Its headers, if it has any.
    pub fn headers(&self) -> Option<&OwnedHeaders> {
        self.0.envelope.headers.as_ref()
    }

    /// When it was created, or appended to the log.
    pub fn timestamp(&self) -> Timestamp {
        self.0.envelope.timestamp
    }

    /// The topic that it is from.
    pub fn topic(&self) -> &str {
        &self.0.assignment.topic
    }

    /// The partition that it is from.
    pub fn partition(&self) -> i32 {
        self.0.assignment.partition
    }

    /// Its offset in its partition.
    pub fn offset(&self) -> i64 {
        self.0.envelope.offset
    }

    /// Whether the group has asked for its partition back since it was read. A long section can
    /// then fail early, and leave the record unsettled for the next owner.
    pub fn is_revoked(&self) -> bool {
        self.0.assignment.is_revoked()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}

/// Consecutive records of one assignment. Each is copied out as it is read, so that one which
/// waits long pins no others, and so that its memory is freed by the thread that took it.
pub(super) struct Batch {
    pub assignment: Arc<Assignment>,
    bytes: Vec<u8>,
    header_bytes: usize,
    /// Each with the end of its bytes.
    records: VecDeque<(Envelope, usize)>,
    read_to: usize,
}

impl Batch {
    /// Large, since waking the Lock's thread for each batch is what costs most.
    const FULL_RECORDS: usize = 4096;
    const FULL_BYTES: usize = 1 << 20;

    pub fn new(assignment: Arc<Assignment>) -> Self {
        Self {
            assignment,
            bytes: Vec::new(),
            header_bytes: 0,
            records: VecDeque::new(),
            read_to: 0,
        }
    }

    pub fn push(&mut self, message: &BorrowedMessage<'_>) {
        let (key, payload, headers) = (message.key(), message.payload(), message.headers());
        self.bytes.extend_from_slice(key.unwrap_or_default());
        self.bytes.extend_from_slice(payload.unwrap_or_default());
        self.header_bytes += headers.map_or(0, size_of_headers);
        let envelope = Envelope {
            offset: message.offset(),
            position: self.assignment.deliver(message.offset()),
            timestamp: message.timestamp(),
            key_length: key.map_or(0, <[u8]>::len),
            has_key: key.is_some(),
            has_payload: payload.is_some(),
            headers: headers.map(BorrowedHeaders::detach),
        };
        self.records.push_back((envelope, self.bytes.len()));
    }

    pub fn pop(&mut self) -> Option<Message> {
        let (envelope, end) = self.records.pop_front()?;
        let start = std::mem::replace(&mut self.read_to, end);
        let bytes = SmallVec::from_slice(&self.bytes[start..end]);
        Some(Message(Arc::new(Parts { assignment: self.assignment.clone(), bytes, envelope })))
    }

    /// Its size, as the number of small records that would fill as much of a batch.
    pub fn weight(&self) -> usize {
        let bytes = self.bytes.len() + self.header_bytes;
        self.records.len().max(bytes / (Self::FULL_BYTES / Self::FULL_RECORDS))
    }

    pub fn is_full(&self) -> bool {
        self.weight() >= Self::FULL_RECORDS
    }
}
