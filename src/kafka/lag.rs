//! How many records of its partitions a consumer has yet to read.
//!
//! librdkafka learns where a partition ends only by fetching from it, which stops when the Lock
//! does. So a thread of its own asks the brokers.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::error::KafkaResult;

use super::assignment::Assignment;
use super::group::Client;
use super::offsets;

/// How often the brokers are asked, and how long they have to answer.
pub(super) const INTERVAL: Duration = Duration::from_secs(1);

/// Fails if a partition has no leader that answers. It also tells each assignment where its log ends.
pub(super) fn measure(
    client: &Client,
    assignments: &[Arc<Assignment>],
) -> KafkaResult<Option<u64>> {
    let unknown = assignments.iter().filter(|it| it.next_offset().is_none()).map(|it| it.name());
    let beginnings = offsets::of_log(client, unknown, Offset::Beginning, INTERVAL)?;
    let all = assignments.iter().map(|it| it.name());
    let ends = offsets::of_log(client, all, Offset::End, INTERVAL)?;
    for assignment in assignments {
        offsets::find(&ends, assignment).into_iter().for_each(|end| assignment.note_end(end));
    }
    let unread = |assignment: &Arc<Assignment>| {
        let next = assignment.next_offset().or_else(|| offsets::find(&beginnings, assignment))?;
        let at_broker = u64::try_from(offsets::find(&ends, assignment)? - next).unwrap_or(0);
        Some(at_broker + assignment.delivered_and_unread())
    };
    Ok(assignments.iter().map(unread).sum())
}
