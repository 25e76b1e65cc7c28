//! Settings that are refused.

use lockset::kafka::{ClientConfig, Consumer, ConsumerError};

use crate::support::Cluster;

fn refusal(config: &ClientConfig) -> ConsumerError {
    Consumer::builder(config).subscribe(&["topic"]).unwrap_err()
}

#[test]
fn a_setting_that_is_unsafe_or_invalid_is_refused_with_the_reason() {
    let cluster = Cluster::mock();
    for (name, value, why) in [
        ("enable.auto.offset.store", "true", "crash would lose"),
        ("enable.auto.offset.store", "T", "crash would lose"),
        ("enable.auto.commit", "1", "commit_interval"),
        ("auto.offset.reset", "newest", "`latest`"),
        ("topic.auto.offset.reset", "", "`latest`"),
        ("group.id", "", "needs a name"),
        ("bootstrap.servers", "", "host:port"),
        ("max.poll.interval.ms", "15000", "revoke_grace"),
        ("no.such.setting", "1", "No such configuration property"),
    ] {
        let error = refusal(cluster.config.clone().set(name, value));
        let ConsumerError::Setting { name: named, reason } = &error else { panic!("{error}") };
        assert!(name.ends_with(named) && reason.contains(why), "{name}: {error}");
    }
    for topics in [&[][..], &[""], &["a\0"]] {
        assert!(matches!(cluster.consumer().subscribe(topics), Err(ConsumerError::Start(_))));
    }
}

#[test]
fn no_password_is_in_an_error_or_a_debug_line() {
    let mut cluster = Cluster::mock();
    cluster.config.set("sasl.password", "hunter2");
    let with_password =
        format!("user:hunter2@{}", cluster.config.get("bootstrap.servers").unwrap());
    for (name, value) in [
        ("sasl.pasword", "hunter2"),
        ("sasl.password", "hunter2\0"),
        ("security.protocol", "hunter2"),
        ("sasl.jaas.config", "password=hunter2"),
        ("bootstrap.servers", &with_password),
    ] {
        let error = refusal(cluster.config.clone().set(name, value));
        let text = format!("{error} {error:?}");
        assert!(!text.contains("hunter2") && !text.contains("104, 117"), "{text}");
    }
    let consumer = cluster.consumer().subscribe(&["topic"]).unwrap();
    assert!(!format!("{:?} {consumer:?}", cluster.consumer()).contains("hunter2"));
}
