//! The client's settings: the defaults that differ from librdkafka's, and what is refused.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use super::{ConsumerError, jumps};

const OFF: [&str; 3] = ["false", "f", "0"];

/// Each setting that would lose records if it were on, and the reason.
const KEPT_OFF: [(&str, &str); 2] = [
    (
        "enable.auto.offset.store",
        "it marks a record as done when it is read, so a crash would lose the unfinished ones",
    ),
    (
        "enable.auto.commit",
        "the consumer commits finished records itself; set its `commit_interval` instead",
    ),
];

/// A setting whose name has one of these in it is a secret.
const SECRETS: [&str; 7] = ["password", "passphrase", "secret", "pem", "jaas", ".config", "_key"];

/// What the consumer itself goes by.
pub(super) struct Settings {
    /// librdkafka's, with the defaults added.
    pub config: ClientConfig,
    pub topics: Vec<String>,
    pub commit_interval: Duration,
    pub revoke_grace: Duration,
    pub reset: Reset,
    /// How long a failure that passes as a rule may last, before it is reported.
    pub patience: Duration,
}

/// Where a partition without a commit starts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reset {
    Earliest,
    Latest,
    Error,
}

impl Reset {
    /// Reads the user's choice, and sets the one for an offset that the broker no longer has. That
    /// is never the end, which would skip the records that are left.
    fn take_from(config: &mut ClientConfig) -> Result<Self, ConsumerError> {
        // librdkafka also takes a topic's settings with a prefix.
        let names = ["auto.offset.reset", "topic.auto.offset.reset"];
        let mut given = names.iter().filter_map(|name| config.get(name)).map(|value| {
            match value.to_ascii_lowercase().as_str() {
                "earliest" | "smallest" | "beginning" => Ok(Self::Earliest),
                "latest" | "largest" | "end" => Ok(Self::Latest),
                "error" => Ok(Self::Error),
                _ => Err(refused(names[0], "it must be `earliest`, `latest` or `error`")),
            }
        });
        let reset = given.next().unwrap_or(Ok(Self::Earliest))?;
        if given.next().transpose()?.is_some_and(|other| other != reset) {
            return Err(refused(names[0], "it has another value with the prefix `topic.`"));
        }
        let value = if reset == Self::Error { "error" } else { "earliest" };
        config.remove(names[1]).set(names[0], value);
        Ok(reset)
    }
}

fn refused(name: &str, reason: impl Into<String>) -> ConsumerError {
    ConsumerError::Setting { name: name.to_owned(), reason: reason.into() }
}

/// The user's settings with the defaults added, unless one is refused.
pub(super) fn complete(
    given: &ClientConfig,
    topics: &[&str],
    commit_interval: Duration,
    revoke_grace: Duration,
) -> Result<Settings, ConsumerError> {
    if given.get("group.id").is_none_or(str::is_empty) {
        return Err(refused("group.id", "a consumer group needs a name"));
    }
    let brokers = given.get("bootstrap.servers").or(given.get("metadata.broker.list"));
    if brokers.is_none_or(|brokers| brokers.is_empty() || brokers.contains('@')) {
        let reason = "it must list brokers as host:port, with any credentials in `sasl.*`";
        return Err(refused("bootstrap.servers", reason));
    }

    let mut config = given.clone();
    for (name, reason) in KEPT_OFF {
        let is_off = |value: &str| OFF.iter().any(|off| off.eq_ignore_ascii_case(value));
        if !given.get(name).is_none_or(is_off) {
            return Err(refused(name, reason));
        }
        config.set(name, OFF[0]);
    }
    let reset = Reset::take_from(&mut config)?;
    // `rdkafka` takes its level from the `log` crate, and `tracing` does the filtering here.
    let contexts = [given.get("debug").filter(|it| !it.is_empty()), Some(jumps::DEBUG_CONTEXT)];
    config.set("debug", contexts.into_iter().flatten().collect::<Vec<_>>().join(","));
    config.set_log_level(RDKafkaLogLevel::Debug);
    let mut default = |name, value| {
        config.set(name, given.get(name).unwrap_or(value));
    };
    default("group.protocol", "classic");
    default("check.crcs", "true");
    // librdkafka's second would leave the sections idle each time that its queue had been full.
    default("fetch.queue.backoff.ms", "10");
    // Half of librdkafka's. A small record takes over ten times its size while it waits there.
    default("queued.min.messages", "50000");
    if given.get("fetch.message.max.bytes").is_none() {
        default("max.partition.fetch.bytes", "524288");
    }
    if given.get("group.protocol").is_none_or(|name| name.eq_ignore_ascii_case("classic")) {
        default("partition.assignment.strategy", "cooperative-sticky");
    }

    let native = config.create_native_config().map_err(|error| without_secrets(error, given))?;
    let time = |name| native.get(name).ok()?.parse().ok().map(Duration::from_millis);
    if time("max.poll.interval.ms").is_some_and(|limit| limit / 2 < revoke_grace) {
        let reason =
            "it must be at least twice `revoke_grace`, or a rebalance could expel a member";
        return Err(refused("max.poll.interval.ms", reason));
    }
    if topics.is_empty() || topics.iter().any(|name| name.is_empty() || name.contains('\0')) {
        return Err(ConsumerError::Start("it needs topics, each with a valid name".into()));
    }
    let topics = topics.iter().map(|&topic| topic.to_owned()).collect();
    let patience = time("socket.timeout.ms").unwrap_or_default();
    Ok(Settings { config, topics, commit_interval, revoke_grace, reset, patience })
}

/// `rdkafka` quotes the values that it refuses.
pub(super) fn without_secrets(error: KafkaError, config: &ClientConfig) -> ConsumerError {
    let scrub = |text: String| {
        let names = config.config_map().into_keys();
        let secret = names.filter(|name| SECRETS.iter().any(|part| name.contains(part)));
        let values = secret.filter_map(|name| config.get(name)).filter(|value| !value.is_empty());
        values.fold(text, |text, value| text.replace(value, "***"))
    };
    match error {
        KafkaError::ClientConfig(_, reason, name, _) => refused(&name, scrub(reason)),
        KafkaError::Nul(_) => ConsumerError::Start("a setting or topic has a NUL in it".into()),
        error => ConsumerError::Start(scrub(error.to_string())),
    }
}
