//! A Kafka record, and the batches in which records cross from the polling thread.

use std::collections::VecDeque;
use std::fmt;
use std::panic::catch_unwind;
use std::sync::Arc;

use rdkafka::message::{
    BorrowedHeaders, BorrowedMessage, Header, Headers, Message as _, OwnedHeaders, Timestamp,
};
use smallvec::SmallVec;

use super::assignment::Assignment;
use super::fingerprint::Fingerprint;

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
    header_bytes: u32,
    has_key: bool,
    has_payload: bool,
    headers: Option<OwnedHeaders>,
}

/// What librdkafka keeps for a header, besides its name and value.
const HEADER_OVERHEAD: usize = 48;
/// The most that a broker takes in one record by default.
const UNKNOWN_SIZE: usize = 1 << 20;

fn size_of_headers(headers: &BorrowedHeaders) -> u32 {
    let size =
        |it: Header<'_, &[u8]>| HEADER_OVERHEAD + it.key.len() + it.value.map_or(0, <[u8]>::len);
    let size = if cfg!(panic = "unwind") {
        // `rdkafka` panics on a name that is not UTF-8, and has no other way to a header's size.
        catch_unwind(|| headers.iter().map(size).sum()).unwrap_or(UNKNOWN_SIZE)
    } else {
        headers.count() * HEADER_OVERHEAD
    };
    size.try_into().unwrap_or(u32::MAX)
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
        size_of::<Parts>() + self.0.bytes.len() + self.0.envelope.header_bytes as usize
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
    const LARGE: usize = 2 << 10;

    pub fn new(assignment: Arc<Assignment>) -> Self {
        Self {
            assignment,
            bytes: Vec::new(),
            header_bytes: 0,
            records: VecDeque::new(),
            read_to: 0,
        }
    }

    pub fn push(&mut self, message: &BorrowedMessage<'_>, position: u64) {
        let (key, payload, headers) = (message.key(), message.payload(), message.headers());
        self.bytes.extend_from_slice(key.unwrap_or_default());
        self.bytes.extend_from_slice(payload.unwrap_or_default());
        let header_bytes = headers.map_or(0, size_of_headers);
        self.header_bytes += header_bytes as usize;
        let envelope = Envelope {
            offset: message.offset(),
            position,
            timestamp: message.timestamp(),
            key_length: key.map_or(0, <[u8]>::len),
            header_bytes,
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

    /// Of its last record. None may have been popped.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        let mut last_two = self.records.iter().rev();
        let (Envelope { offset, timestamp, key_length, .. }, end) = last_two.next()?;
        let start = last_two.next().map_or(0, |(_, end)| *end);
        let (key, payload) = self.bytes[start..*end].split_at(*key_length);
        Some(Fingerprint::new(*offset, timestamp.to_millis(), key, payload))
    }

    /// Its size, as the number of small records that would fill as much of a batch.
    pub fn weight(&self) -> usize {
        let bytes = self.bytes.len() + self.header_bytes;
        self.records.len().max(bytes / (Self::FULL_BYTES / Self::FULL_RECORDS))
    }

    /// Whether its records are large in the parts that librdkafka leaves out of its own limit.
    pub fn has_large_headers_or_keys(&self) -> bool {
        let keys: usize = self.records.iter().map(|(envelope, _)| envelope.key_length).sum();
        keys + self.header_bytes > self.records.len() * Self::LARGE
    }

    pub fn is_full(&self) -> bool {
        self.weight() >= Self::FULL_RECORDS
    }
}
