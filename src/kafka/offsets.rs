//! Asking the brokers for offsets.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::assignment::Assignment;
use super::group::Client;

pub(super) fn list<'a>(
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
    offset: Offset,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, partition).set_offset(offset)?;
    }
    Ok(list)
}

/// Fails if any of its partitions has.
pub(super) fn checked(list: TopicPartitionList) -> KafkaResult<TopicPartitionList> {
    list.elements().iter().try_for_each(|partition| partition.error())?;
    Ok(list)
}

/// The group's commits, each with its leader epoch and metadata.
pub(super) fn committed(
    client: &Client,
    partitions: TopicPartitionList,
    timeout: Duration,
) -> KafkaResult<TopicPartitionList> {
    // No partitions would ask for all.
    if partitions.count() == 0 {
        return Ok(partitions);
    }
    checked(client.committed_offsets(partitions, timeout)?)
}

/// Where the partitions' logs begin or end.
pub(super) fn of_log<'a>(
    client: &Client,
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
    which: Offset,
    timeout: Duration,
) -> KafkaResult<TopicPartitionList> {
    match list(partitions, which)? {
        none if none.count() == 0 => Ok(none),
        asked => checked(client.offsets_for_times(asked, timeout)?),
    }
}

pub(super) fn absolute(offset: Offset) -> Option<i64> {
    if let Offset::Offset(offset) = offset { Some(offset) } else { None }
}

pub(super) fn find(list: &TopicPartitionList, assignment: &Assignment) -> Option<i64> {
    absolute(list.find_partition(&assignment.topic, assignment.partition)?.offset())
}
