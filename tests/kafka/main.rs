//! The Kafka consumer, against librdkafka's mock cluster or the broker in `LOCKSET_KAFKA`.

#![cfg(feature = "kafka")]

mod commits;
mod flow;
mod rebalances;
mod reports;
mod scheduling;
mod settings;
mod support;
