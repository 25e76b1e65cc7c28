//! What can go wrong with a consumer.

use std::fmt;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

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
}

pub(super) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

impl ConsumerError {
    /// `None` for what librdkafka gets over by itself, such as a lost connection.
    pub(super) fn from_poll(error: &KafkaError) -> Option<Self> {
        let code = code_of(error);
        match code {
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => Some(Self::Fatal(code)),
            // librdkafka may go on after records that it cannot read, and a commit would pass them.
            Code::Fatal
            | Code::AutoOffsetReset
            | Code::BadCompression
            | Code::BadMessage
            | Code::NotImplemented => Some(Self::Fatal(code)),
            Code::Authentication
            | Code::SaslAuthenticationFailed
            | Code::SSL
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::InconsistentGroupProtocol
            | Code::InvalidSessionTimeout
            | Code::InvalidGroupId
            | Code::InvalidTopic
            | Code::UnknownTopic
            | Code::UnknownTopicOrPartition => Some(Self::Unavailable(code)),
            _ => None,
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
        }
    }
}

impl std::error::Error for ConsumerError {}
