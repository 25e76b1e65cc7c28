//! Joining a group, and putting a Lock on its records.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer as _;

use super::callbacks::Callbacks;
use super::group::{Client, Member};
use super::threads::Threads;
use super::{ConsumerError, Message, Messages, Status, settings};
use crate::stream::buffer::DEFAULT_MAX_BYTES;
use crate::stream::{AllKeys, Cancelling, Keys, Records};
use crate::{Key, Lock, LockSet};

/// A Lock on a consumer's records. Follow it with `process` or `try_process`.
pub type ConsumerLock<K, F> = Lock<Records<Messages, K, F>, Cancelling>;

type MessageKey = AllKeys<fn(&Message) -> Option<Vec<u8>>>;

/// A member of a consumer group, which commits only what its Lock has finished. The
/// [module's page](super) has an example.
///
/// It is not a `Stream`, so that no record can get past without being accounted for.
#[must_use = "a consumer processes nothing until it has a Lock"]
pub struct Consumer {
    threads: Threads,
}

/// The options of a [`Consumer`].
#[derive(Clone)]
#[must_use = "call `subscribe` to join the group"]
pub struct Builder {
    config: ClientConfig,
    commit_interval: Duration,
    revoke_grace: Duration,
}

impl Builder {
    /// How often finished records are committed, and so about how much work a crash repeats. The
    /// default is 1 second, and the least is 1 millisecond.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.commit_interval = interval.max(Duration::from_millis(1));
        self
    }

    /// How long a revoked partition's running sections have to finish, and its handed-back records
    /// to be settled. The default is 10 seconds.
    pub fn revoke_grace(mut self, grace: Duration) -> Self {
        self.revoke_grace = grace;
        self
    }

    /// Starts to join the group, without waiting for a broker. A topic that starts with `^` is a
    /// pattern.
    ///
    /// # Errors
    ///
    /// [`ConsumerError::Setting`] or [`ConsumerError::Start`].
    pub fn subscribe(self, topics: &[&str]) -> Result<Consumer, ConsumerError> {
        let Self { config, commit_interval, revoke_grace } = self;
        let settings = settings::complete(&config, topics, commit_interval, revoke_grace)?;
        let member = Arc::new(Member::new(settings));
        let config = &member.settings.config;
        let client = config
            .create_with_context(Callbacks(member.clone()))
            .and_then(|client: Client| client.subscribe(topics).map(|()| client))
            .map_err(|error| settings::without_secrets(error, config))?;
        let threads = Threads::start(client, member)
            .map_err(|error| ConsumerError::Start(error.to_string()))?;
        Ok(Consumer { threads })
    }
}

impl Consumer {
    /// Begins a consumer with librdkafka's settings, which need `bootstrap.servers` and `group.id`.
    pub fn builder(config: &ClientConfig) -> Builder {
        Builder {
            config: config.clone(),
            commit_interval: Duration::from_secs(1),
            revoke_grace: Duration::from_secs(10),
        }
    }

    /// A view of the consumer, which stays good once it has a Lock.
    pub fn status(&self) -> Status {
        Status(self.threads.member.clone())
    }

    /// Locks each record on its Kafka key. A record without one does not wait.
    #[track_caller]
    pub fn lock_by_key(self, set: &LockSet<Vec<u8>>) -> ConsumerLock<Vec<u8>, MessageKey> {
        self.lock_all_by(set, |message| message.key().map(<[u8]>::to_vec))
    }

    /// Locks each record on the key that `key` gives it, as on [any stream](crate::LockStreamExt::lock_by).
    #[track_caller]
    pub fn lock_by<K, F>(self, set: &LockSet<K>, key: F) -> ConsumerLock<K, F>
    where
        K: Key,
        F: FnMut(&Message) -> K,
    {
        self.lock(set, key)
    }

    /// Locks each record on all the keys that `keys` gives it, as on
    /// [any stream](crate::LockStreamExt::lock_all_by).
    #[track_caller]
    pub fn lock_all_by<K, F, I>(self, set: &LockSet<K>, keys: F) -> ConsumerLock<K, AllKeys<F>>
    where
        K: Key,
        F: FnMut(&Message) -> I,
        I: IntoIterator<Item = K>,
    {
        self.lock(set, AllKeys(keys))
    }

    #[track_caller]
    fn lock<K: Key, F: Keys<Message, K>>(self, set: &LockSet<K>, keys: F) -> ConsumerLock<K, F> {
        let (status, member) = (self.status(), self.threads.member.clone());
        let frontiers =
            move || member.assignments().iter().filter_map(|it| it.frontier()).collect();
        ConsumerLock::new(Records::new(Messages::new(self.threads), keys), set)
            .max_buffered_bytes(DEFAULT_MAX_BYTES, Message::size)
            .lag(move || status.lag())
            .with(|intake| intake.connection.source().frontiers = Some(Box::new(frontiers)))
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.status()).finish()
    }
}

// The settings are left out, since they may have passwords.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("commit_interval", &self.commit_interval)
            .field("revoke_grace", &self.revoke_grace)
            .finish_non_exhaustive()
    }
}
