#![doc = include_str!("../../docs/kafka.md")]

mod assignment;
mod callbacks;
mod commit;
mod consumer;
mod error;
mod fingerprint;
mod group;
mod inbox;
mod jumps;
mod lag;
mod message;
mod messages;
mod offsets;
mod outage;
mod poller;
mod settings;
#[cfg(feature = "spill")]
mod spill;
mod start;
mod status;
mod threads;

pub use rdkafka;
pub use rdkafka::ClientConfig;

pub use self::consumer::{Builder, Consumer, ConsumerLock};
pub use self::error::ConsumerError;
pub use self::message::Message;
pub use self::messages::Messages;
pub use self::status::{Partition, Status};
