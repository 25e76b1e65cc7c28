//! What can go wrong with a consumer.

use std::fmt;
use std::ops::Range;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::group::Client;

/// An error of a [`Consumer`](super::Consumer). It never has a password in it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumerError {
    /// A setting is missing or invalid, or would lose records.
    Setting {
        /// The setting's name.
        name: String,
        /// Why it is refused.
        reason: String,
    },
    /// The client could not be started.
    Start(String),
    /// Something needs repair, such as a missing topic or permission. The consumer keeps trying.
    Unavailable(Code),
    /// The consumer cannot go on, or not without skipping records. Its stream ends after this.
    Fatal(Code),
    /// The last commit failed, so the next owner will repeat some finished records.
    Commit(Code),
    /// Retention, or an administrator, deleted records before they were read. The consumer goes on
    /// with the first that is left.
    Deleted {
        /// Their topic.
        topic: String,
        /// Their partition.
        partition: i32,
        /// Their offsets. In a compacted or transactional topic, some may have had no record.
        offsets: Range<i64>,
    },
}

pub(super) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

impl ConsumerError {
    /// `None` for what passes by itself as a rule, such as a lost connection.
    pub(super) fn from_client(client: &Client, error: &KafkaError) -> Option<Self> {
        let code = code_of(error);
        if let Some((cause, _)) = client.client().fatal_error() {
            return Some(Self::Fatal(cause));
        }
        match code {
            // librdkafka may go on after records that it cannot read, and a commit would pass them.
            Code::Fatal
            | Code::AutoOffsetReset
            | Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented => Some(Self::Fatal(code)),
            // The network.
            Code::AllBrokersDown
            | Code::BrokerDestroy
            | Code::BrokerNotAvailable
            | Code::BrokerTransportFailure
            | Code::DestroyBroker
            | Code::NetworkException
            | Code::OperationTimedOut
            | Code::RequestTimedOut
            | Code::Resolve
            | Code::TimedOutQueue
            // A leader or a coordinator that is moving.
            | Code::CoordinatorLoadInProgress
            | Code::CoordinatorNotAvailable
            | Code::FencedLeaderEpoch
            | Code::LeaderNotAvailable
            | Code::NotCoordinator
            | Code::NotLeaderForPartition
            | Code::OffsetNotAvailable
            | Code::UnknownLeaderEpoch
            | Code::WaitingForCoordinator
            // A group that is changing.
            | Code::AssignmentLost
            | Code::FencedMemberEpoch
            | Code::IllegalGeneration
            | Code::NoOffset
            | Code::PollExceeded
            | Code::RebalanceInProgress
            | Code::StaleMemberEpoch
            | Code::UnknownMemberId
            | Code::UnstableOffsetCommit => None,
            _ => Some(Self::Unavailable(code)),
        }
    }
}

impl fmt::Display for ConsumerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting { name, reason } => {
                write!(f, "the setting `{name}` is refused: {reason}")
            }
            Self::Start(cause) => write!(f, "the Kafka client could not start: {cause}"),
            Self::Unavailable(code) => write!(f, "Kafka cannot be read for now: {code}"),
            Self::Fatal(code) => write!(f, "the Kafka consumer has stopped: {code}"),
            Self::Commit(code) => write!(f, "the last commit failed: {code}"),
            Self::Deleted { topic, partition, offsets: Range { start, end } } => write!(
                f,
                "offsets {start} to {} of {topic}/{partition} were deleted before they were read",
                end.saturating_sub(1)
            ),
        }
    }
}

impl std::error::Error for ConsumerError {}
