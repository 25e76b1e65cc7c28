//! The Kafka consumer, against librdkafka's mock cluster or the broker in `LOCKSET_KAFKA`.

#![cfg(feature = "kafka")]

#[cfg(feature = "test-kafka")]
mod broker;
mod commits;
mod errors;
mod flow;
mod rebalances;
mod reports;
mod scheduling;
mod settings;
mod snapshots;
#[cfg(feature = "spill")]
mod spill;
mod start;
mod support;
