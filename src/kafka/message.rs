//! A Kafka record, and the batches in which records cross from the polling thread.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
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

pub(super) struct Envelope {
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
/// What headers count as if they cannot be read: the most that a broker takes by default, unless
/// that would be every record's.
const UNKNOWN_SIZE: usize = if cfg!(panic = "unwind") { 1 << 20 } else { 0 };

/// `None` if `read` meets a name that is not UTF-8. `rdkafka` panics on one, and has no other way to
/// a header, so where a panic cannot be caught it is not tried.
pub(super) fn read_headers<T>(read: impl FnOnce() -> T) -> Option<T> {
    cfg!(panic = "unwind").then(|| catch_unwind(AssertUnwindSafe(read)).ok())?
}

fn size_of_headers(headers: &OwnedHeaders) -> u32 {
    let size = |it: Header<'_, &[u8]>| it.key.len() + it.value.map_or(0, <[u8]>::len);
    let contents = read_headers(|| headers.iter().map(size).sum()).unwrap_or(UNKNOWN_SIZE);
    (headers.count() * HEADER_OVERHEAD + contents).try_into().unwrap_or(u32::MAX)
}

impl Envelope {
    #[inline]
    pub fn new(
        offset: i64,
        position: u64,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
        headers: Option<OwnedHeaders>,
    ) -> Self {
        Self {
            offset,
            position,
            timestamp,
            key_length: key.map_or(0, <[u8]>::len),
            header_bytes: headers.as_ref().map_or(0, size_of_headers),
            has_key: key.is_some(),
            has_payload: payload.is_some(),
            headers,
        }
    }
}

impl Message {
    /// `bytes` are the key and then the payload.
    #[inline]
    pub(super) fn new(assignment: Arc<Assignment>, envelope: Envelope, bytes: &[u8]) -> Self {
        Self(Arc::new(Parts { assignment, bytes: SmallVec::from_slice(bytes), envelope }))
    }

    pub(super) fn assignment(&self) -> &Arc<Assignment> {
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
        let (key, payload) = (message.key(), message.payload());
        self.bytes.extend_from_slice(key.unwrap_or_default());
        self.bytes.extend_from_slice(payload.unwrap_or_default());
        let headers = message.headers().map(BorrowedHeaders::detach);
        let envelope =
            Envelope::new(message.offset(), position, message.timestamp(), key, payload, headers);
        self.header_bytes += envelope.header_bytes as usize;
        self.records.push_back((envelope, self.bytes.len()));
    }

    pub fn pop(&mut self) -> Option<Message> {
        let (envelope, end) = self.records.pop_front()?;
        let start = std::mem::replace(&mut self.read_to, end);
        Some(Message::new(self.assignment.clone(), envelope, &self.bytes[start..end]))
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
