//! The client's settings: the defaults that differ from librdkafka's, and what is refused.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use super::ConsumerError;

const OFF: &[&str] = &["false", "f", "0"];

/// Each setting that can lose records, its safe values with the default first, and the reason.
const GUARDED: [(&str, &[&str], &str); 3] = [
    (
        "enable.auto.offset.store",
        OFF,
        "it marks a record as done when it is read, so a crash would lose the unfinished ones",
    ),
    (
        "enable.auto.commit",
        OFF,
        "the consumer commits finished records itself; set its `commit_interval` instead",
    ),
    (
        "auto.offset.reset",
        &["earliest", "smallest", "beginning", "error"],
        "a partition that changes owner before its first commit would skip its unfinished records; \
         use `earliest` or `error`, and to start at the end set the group's offsets first",
    ),
];

/// A setting whose name has one of these in it is a secret.
const SECRETS: [&str; 7] = ["password", "passphrase", "secret", "pem", "jaas", ".config", "_key"];

fn refused(name: &str, reason: impl Into<String>) -> ConsumerError {
    ConsumerError::Setting { name: name.to_owned(), reason: reason.into() }
}

/// The user's settings with the defaults added, unless one is refused.
pub(super) fn complete(
    given: &ClientConfig,
    revoke_grace: Duration,
) -> Result<ClientConfig, ConsumerError> {
    if given.get("group.id").is_none_or(str::is_empty) {
        return Err(refused("group.id", "a consumer group needs a name"));
    }
    let brokers = given.get("bootstrap.servers").or(given.get("metadata.broker.list"));
    if brokers.is_none_or(|brokers| brokers.is_empty() || brokers.contains('@')) {
        let reason = "it must list brokers as host:port, with any credentials in `sasl.*`";
        return Err(refused("bootstrap.servers", reason));
    }

    let mut config = given.clone();
    for (name, safe, reason) in GUARDED {
        // librdkafka also takes a topic's settings with this prefix.
        let values = [given.get(name), given.get(&format!("topic.{name}"))];
        let is_safe = |value: &str| safe.iter().any(|safe| safe.eq_ignore_ascii_case(value));
        if !values.into_iter().flatten().all(is_safe) {
            return Err(refused(name, reason));
        }
        config.set(name, values.into_iter().flatten().next().unwrap_or(safe[0]));
    }
    let mut default = |name, value| {
        config.set(name, given.get(name).unwrap_or(value));
    };
    default("group.protocol", "classic");
    // librdkafka's second would leave the sections idle each time that its queue had been full.
    default("fetch.queue.backoff.ms", "10");
    if given.get("group.protocol").is_none_or(|name| name.eq_ignore_ascii_case("classic")) {
        default("partition.assignment.strategy", "cooperative-sticky");
    }

    let native = config.create_native_config().map_err(|error| without_secrets(error, given))?;
    let limit = native.get("max.poll.interval.ms").ok().and_then(|limit| limit.parse().ok());
    if limit.is_some_and(|limit| Duration::from_millis(limit) / 2 < revoke_grace) {
        let reason =
            "it must be at least twice `revoke_grace`, or a rebalance could expel a member";
        return Err(refused("max.poll.interval.ms", reason));
    }
    Ok(config)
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
