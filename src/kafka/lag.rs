//! How many records of its partitions a consumer has yet to read.
//!
//! librdkafka learns where a partition ends only by fetching from it, which stops when the Lock
//! does. So a thread of its own asks the brokers.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};

use super::assignment::Assignment;
use super::group::Client;

/// How often the brokers are asked, and how long they have to answer.
pub(super) const INTERVAL: Duration = Duration::from_secs(1);

/// `None` if a broker does not answer.
pub(super) fn measure(client: &Client, assignments: &[Arc<Assignment>]) -> Option<u64> {
    let ask = |assignments: &[&Assignment], offset| {
        let mut list = TopicPartitionList::new();
        for Assignment { topic, partition, .. } in assignments {
            list.add_partition_offset(topic, *partition, offset).ok()?;
        }
        Some(list)
    };
    let look_up = |assignments: &[&Assignment], offset| match assignments {
        [] => Some(TopicPartitionList::new()),
        _ => client.offsets_for_times(ask(assignments, offset)?, INTERVAL).ok(),
    };
    let all: Vec<&Assignment> = assignments.iter().map(Arc::as_ref).collect();
    let ends = look_up(&all, Offset::End)?;
    // Unlike the last record's offset, the position also passes the markers of transactions.
    let positions = client.position().ok()?;

    let is_new = |it: &&Assignment| offset_in(&positions, it).or(it.start.get().copied()).is_none();
    let new: Vec<_> = all.iter().copied().filter(is_new).collect();
    if !new.is_empty() {
        let committed = client.committed_offsets(ask(&new, Offset::Invalid)?, INTERVAL).ok()?;
        let beginnings = look_up(&new, Offset::Beginning)?;
        for assignment in new {
            let start = offset_in(&committed, assignment).max(offset_in(&beginnings, assignment));
            _ = assignment.start.set(start?);
        }
    }

    let unread = |assignment: &Assignment| {
        let next = offset_in(&positions, assignment).or(assignment.start.get().copied())?;
        let at_broker = u64::try_from(offset_in(&ends, assignment)? - next).unwrap_or(0);
        Some(at_broker + assignment.delivered_and_unread())
    };
    all.into_iter().map(unread).sum()
}

fn offset_in(list: &TopicPartitionList, assignment: &Assignment) -> Option<i64> {
    match list.find_partition(&assignment.topic, assignment.partition)?.offset() {
        Offset::Offset(offset) => Some(offset),
        _ => None,
    }
}
