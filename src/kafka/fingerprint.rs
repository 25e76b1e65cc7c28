//! Checks that a log is still the one that a snapshot was taken of.
//!
//! A log can be truncated past its commit and grow again, or its topic be made anew, and a snapshot
//! would then skip records that have never run. Either changes the last record that was read.

use std::hash::Hasher;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Message as _};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::offsets;

/// How much of a key and of a value is hashed.
const PREFIX: usize = 256;

/// A record's offset, and a hash of it that is the same in every release.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fingerprint {
    pub offset: i64,
    pub hash: u64,
}

impl Fingerprint {
    pub fn new(offset: i64, timestamp: Option<i64>, key: &[u8], payload: &[u8]) -> Self {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(&timestamp.unwrap_or(-1).to_le_bytes());
        for bytes in [key, payload] {
            hasher.write(&(bytes.len() as u64).to_le_bytes());
            hasher.write(&bytes[..bytes.len().min(PREFIX)]);
        }
        Self { offset, hash: hasher.finish() }
    }

    pub fn of(record: &BorrowedMessage<'_>) -> Self {
        let [key, payload] = [record.key(), record.payload()].map(Option::unwrap_or_default);
        Self::new(record.offset(), record.timestamp().to_millis(), key, payload)
    }
}

/// Those of the partitions whose logs still have their record, as far as `timeout` shows.
pub(super) fn confirm<'a>(
    config: &ClientConfig,
    mut expected: Vec<((&'a str, i32), Fingerprint)>,
    timeout: Duration,
) -> KafkaResult<Vec<(&'a str, i32)>> {
    if expected.is_empty() {
        return Ok(Vec::new());
    }
    // A client of its own, since the group's is in the middle of a rebalance. It joins no group.
    let mut config = config.clone();
    config.remove("debug").remove("group.instance.id");
    config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
    let reader: BaseConsumer = config.set("queued.min.messages", "1").create()?;
    let mut starts = TopicPartitionList::new();
    for &((topic, partition), Fingerprint { offset, .. }) in &expected {
        starts.add_partition(topic, partition).set_offset(Offset::Offset(offset))?;
    }
    reader.assign(&starts)?;

    let (deadline, mut confirmed, mut absent) = (Instant::now() + timeout, Vec::new(), 0);
    while expected.len() > absent && Instant::now() < deadline {
        match reader.poll(deadline.saturating_duration_since(Instant::now())) {
            Some(Ok(record)) => {
                let name = (record.topic(), record.partition());
                let Some(at) = expected.iter().position(|(it, _)| *it == name) else { continue };
                let (name, fingerprint) = expected.swap_remove(at);
                reader.pause(&offsets::list([name], Offset::Invalid)?)?;
                confirmed.extend((Fingerprint::of(&record) == fingerprint).then_some(name));
            }
            Some(Err(
                KafkaError::PartitionEOF(_) | KafkaError::MessageConsumption(Code::AutoOffsetReset),
            )) => absent += 1,
            _ => {}
        }
    }
    Ok(confirmed)
}
