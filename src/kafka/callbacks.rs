//! What librdkafka calls, on the polling thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::error::code_of;
use super::group::{Client, Member};
use super::{ConsumerError, jumps};

pub(super) struct Callbacks(pub Arc<Member>);

impl ClientContext for Callbacks {
    fn log(&self, level: Level, facility: &str, line: &str) {
        match level {
            Level::Debug => tracing::debug!(facility, "{line}"),
            Level::Info | Level::Notice => tracing::info!(facility, "{line}"),
            _ => tracing::warn!(facility, "{line}"),
        }
        if let Some((topic, partition, jump)) = jumps::parse(facility, line)
            && let Some(assignment) = self.0.assignment(topic, partition)
            && assignment.note_jump(jump)
        {
            self.0.must_rewind.store(true, Ordering::Relaxed);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::warn!(%error, "{reason}");
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(
        &self,
        client: &Client,
        kind: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let member = &self.0;
        // A pause would outlive its assignment and miss the new ones. The poller makes it again.
        member.set_paused(client, false);
        let changed = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => {
                member.take_over(client, partitions)
            }
            _ => member.give_back(client, partitions),
        };
        if let Err(error) = changed
            && !member.inbox.is_closed()
        {
            member.report(ConsumerError::Unavailable(code_of(&error)));
            member.must_rejoin.store(true, Ordering::Relaxed);
        }
    }
}
