//! The exported series, and the alert rules on them.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use futures::{FutureExt, StreamExt, stream};
use lockset::{Key, LockSet, LockStreamExt};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use crate::support::{assert_near, hot_set};

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().build_recorder()
}

fn scrape<K: Key>(recorder: &PrometheusRecorder, set: &LockSet<K>) -> String {
    metrics::with_local_recorder(recorder, || set.export_metrics());
    recorder.handle().render()
}

#[track_caller]
fn value(page: &str, series: &str) -> f64 {
    let line = page.lines().find_map(|line| line.strip_prefix("lockset_")?.strip_prefix(series));
    line.unwrap_or_else(|| panic!("no {series} in:\n{page}")).trim().parse().unwrap()
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_part_of_a_summary = |word: &str| word.ends_with("_sum") || word.ends_with("_count");
    words.filter(|word| word.starts_with("lockset_") && !is_part_of_a_summary(word)).collect()
}

#[tokio::test(start_paused = true)]
async fn the_export_has_the_documented_series_with_help_and_no_key() {
    let (set, _pipeline) = hot_set().await;
    let page = scrape(&recorder(), &set);
    assert!(!page.contains("alice"), "{page}");
    for (series, expected) in [
        (r#"verdict{set="accounts",verdict="hot_key"}"#, 1.0),
        (r#"verdict{set="accounts",verdict="stable"}"#, 0.0),
        (r#"findings{set="accounts",finding="hot_key"}"#, 1.0),
        (r#"affected_ratio{set="accounts",finding="hot_key"}"#, 0.5),
        (r#"received_total{set="accounts",lock="credits"}"#, 400.0),
        (r#"released_total{set="accounts",lock="credits"}"#, 199.0),
        (r#"waiting{set="accounts",lock="credits"}"#, 200.0),
        (r#"deepest_queue{set="accounts",lock="credits"}"#, 200.0),
        (r#"buffer_fill_ratio{set="accounts",lock="credits"}"#, 0.4),
        (r#"hold_seconds{set="accounts",lock="credits",quantile="0.99"}"#, 0.1),
    ] {
        assert_near(value(&page, series), expected, 0.02);
    }
    let median = value(&page, r#"wait_seconds{set="accounts",lock="credits",quantile="0.5"}"#);
    assert_near(median, 5.0, 0.3);
    assert_eq!(names(&page), names(include_str!("../../docs/backpressure.md")));
    assert!(names(include_str!("../../docs/alerts.yml")).is_subset(&names(&page)));
    for name in names(&page) {
        assert!(page.contains(&format!("# HELP {name} ")), "{name} has no help");
    }
}

#[test]
fn counters_never_fall_and_go_on_rising_in_a_new_set_of_the_same_name() {
    const GRANTED: &str = r#"granted_total{set="accounts",lock="credits"}"#;
    let (recorder, first) = (recorder(), LockSet::<u64>::new("accounts"));
    let lock = |set, count| stream::iter(0..count).lock_by(set, |n| *n).named("credits");
    let mut hung = lock(&first, 10).process(10, |_| std::future::pending::<()>());
    assert!(hung.next().now_or_never().is_none());
    assert_eq!(value(&scrape(&recorder, &first), GRANTED), 10.0);
    drop(hung);
    assert_eq!((first.metrics().granted, value(&scrape(&recorder, &first), GRANTED)), (0, 10.0));

    let second = LockSet::<u64>::new("accounts");
    assert_eq!(lock(&second, 3).count().now_or_never(), Some(3));
    for _ in 0..2 {
        assert_eq!(value(&scrape(&recorder, &second), GRANTED), 13.0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_gauges_of_a_dropped_set_go_to_rest() {
    let ((set, pipeline), recorder) = (hot_set().await, recorder());
    scrape(&recorder, &set);
    drop((pipeline, set));
    let verdict = r#"verdict{set="accounts",verdict="hot_key"}"#;
    // The watchdog may have the set in hand for a moment longer.
    let began = std::time::Instant::now();
    let mut page = recorder.handle().render();
    while value(&page, verdict) != 0.0 {
        assert!(began.elapsed().as_secs() < 60, "{page}");
        page = recorder.handle().render();
    }
    std::thread::sleep(std::time::Duration::from_millis(50));
    let page = recorder.handle().render();
    for (series, at_rest) in [
        (r#"findings{set="accounts",finding="hot_key"}"#, 0.0),
        (r#"buffer_fill_ratio{set="accounts",lock="credits"}"#, 0.0),
        (r#"time_until_full_seconds{set="accounts",lock="credits"}"#, f64::INFINITY),
        (r#"received_total{set="accounts",lock="credits"}"#, 400.0),
    ] {
        assert_eq!(value(&page, series), at_rest, "{series}");
    }
}

#[track_caller]
fn promtool(arguments: &[&str], input: &str) {
    let mut command = Command::new("promtool");
    command.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR")).stdin(Stdio::piped());
    let mut child = command.spawn().expect("promtool is installed");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "promtool {arguments:?} failed");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_exposition() {
    let (set, _pipeline) = hot_set().await;
    promtool(&["check", "metrics"], &scrape(&recorder(), &set));
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_rule_has_a_test_that_passes() {
    promtool(&["check", "rules", "docs/alerts.yml"], "");
    promtool(&["test", "rules", "tests/backpressure/alerts.yml"], "");
    let rules = include_str!("../../docs/alerts.yml").lines();
    for alert in rules.filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(include_str!("alerts.yml").contains(&format!("alertname: {alert}\n")), "{alert}");
    }
}
