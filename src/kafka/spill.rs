//! A consumer's records in a backlog on disk.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use rdkafka::message::{Header, Headers, OwnedHeaders, Timestamp};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::assignment::Assignment;
use super::message::{Envelope, read_headers};
use super::{Message, Messages};
use crate::spill::Backlog;
use crate::stream::buffer::Codec;
use crate::stream::{Cancelling, Keys, Records, Unit};
use crate::{Key, Lock};

/// It is read only by the process that wrote it.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    assignment: u64,
    offset: i64,
    position: u64,
    #[serde(with = "StoredTimestamp")]
    timestamp: Timestamp,
    #[serde(borrow)]
    key: Option<&'a Bytes>,
    #[serde(borrow)]
    payload: Option<&'a Bytes>,
    #[serde(borrow)]
    headers: Option<Vec<(&'a str, Option<&'a Bytes>)>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Timestamp")]
enum StoredTimestamp {
    NotAvailable,
    CreateTime(i64),
    LogAppendTime(i64),
}

/// The assignments that have records on disk, by their serial numbers.
#[derive(Default)]
struct Assignments(HashMap<u64, Weak<Assignment>>);

impl Codec<Message> for Assignments {
    fn encode(&mut self, message: &Message) -> Result<Vec<u8>, String> {
        let assignment = message.assignment();
        if !self.0.contains_key(&assignment.serial) {
            self.0.retain(|_, assignment| assignment.strong_count() > 0);
            self.0.insert(assignment.serial, Arc::downgrade(assignment));
        }
        let headers = message.headers().map(|headers| {
            let pairs = || headers.iter().map(|it| (it.key, it.value.map(Bytes::new))).collect();
            read_headers(pairs).ok_or("its headers cannot be read")
        });
        let stored = Stored {
            assignment: assignment.serial,
            offset: message.offset(),
            position: message.position(),
            timestamp: message.timestamp(),
            key: message.key().map(Bytes::new),
            payload: message.payload().map(Bytes::new),
            headers: headers.transpose()?,
        };
        rmp_serde::to_vec(&stored).map_err(|error| error.to_string())
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Message, String> {
        let stored: Stored<'_> = rmp_serde::from_slice(bytes).map_err(|error| error.to_string())?;
        let assignment = self.0.get(&stored.assignment).and_then(Weak::upgrade);
        let headers = stored.headers.map(|pairs| {
            let insert = |all: OwnedHeaders, (key, value): (_, Option<&Bytes>)| {
                all.insert(Header { key, value: value.map(|it| &it[..]) })
            };
            pairs.into_iter().fold(OwnedHeaders::new(), insert)
        });
        let [key, payload] = [stored.key, stored.payload].map(|it| it.map(|it| &it[..]));
        let Stored { offset, position, timestamp, .. } = stored;
        let envelope = Envelope::new(offset, position, timestamp, key, payload, headers);
        let bytes = [key, payload].map(Option::unwrap_or_default).concat();
        Ok(Message::new(assignment.ok_or("its partition has been revoked")?, envelope, &bytes))
    }
}

impl<K: Key, F: Keys<Message, K>, U: Unit> Lock<Records<Messages, K, F, U>, Cancelling> {
    /// Keeps the far end of each long queue on disk, so that a stuck key never pauses its
    /// partition. No commit passes a record that is there. The [`spill`](crate::spill) module says
    /// how it works, and [the consumer's](crate::kafka#a-stuck-key) has an example.
    ///
    /// # Panics
    ///
    /// Unless the backlog is [temporary](Backlog::temporary), since the next owner reads the
    /// unfinished records from Kafka. Also if it has been given to a Lock before, or this Lock has
    /// one, and with [`max_wait`](Self::max_wait), at the first poll.
    #[track_caller]
    pub fn spill_to(self, backlog: &Backlog) -> Self {
        assert!(
            !backlog.is_lasting(),
            "a Kafka consumer reads its unfinished records again by itself: use `Backlog::temporary()`"
        );
        let mut lock = self.with(|it| it.buffer.codec = Some(Box::new(Assignments::default())));
        backlog.attach(&mut lock.intake);
        lock
    }
}
