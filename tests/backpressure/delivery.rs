//! Reports as text, as JSON, as a stream and as exported series.

use futures::{Stream, StreamExt};
use lockset::{LockSet, LockStreamExt};
use tokio::time::{Instant, sleep};

use crate::support::{every, ms, run_for, secs};

/// A set on which 20 records a second have asked for one key, and 10 have had it, for 20 seconds.
async fn hot_set() -> (LockSet<&'static str>, impl Stream) {
    let set = LockSet::new("accounts");
    let lock = every(ms(50)).lock_by(&set, |_| "alice").named("credits").max_waiting(500);
    let mut pipeline = lock.process(8, |_| sleep(ms(100)));
    run_for(ms(20_010), &mut pipeline).await;
    (set, pipeline)
}

#[tokio::test(start_paused = true)]
async fn a_report_prints_the_verdict_the_evidence_and_what_to_try() {
    let (set, _pipeline) = hot_set().await;
    let lines = [
        r#"accounts: hot key: "alice" has 100% of the waiting records"#,
        "  1 held, 200 waiting, 40% of the limit; full in about 30s",
        "  20.1 arrive and 10.0 are released a second; wait 5.0s (p99 9.9s), hold 100.4ms (p99 100.4ms)",
        r#"  deepest: "alice" (200)"#,
        "  Lock credits: hot key, 200 waiting",
        "  try: take the key's records together with `in_chunks`, or cap it with `max_waiting_per_key`",
    ];
    assert_eq!(set.report().to_string(), lines.join("\n"));
}

#[test]
fn a_stable_report_names_no_key_and_gives_no_advice() {
    let set = LockSet::new("accounts");
    let _guard = set.try_lock("alice");
    let text = set.report().to_string();
    assert!(text.starts_with("accounts: stable\n  1 held, 0 waiting\n"), "{text}");
    assert!(!text.contains("alice") && !text.contains("try:"), "{text}");
}

#[cfg(feature = "test-extras")]
#[tokio::test(start_paused = true)]
async fn a_report_serialises_with_a_tagged_verdict() {
    use serde_json::{json, to_value};

    let (set, _pipeline) = hot_set().await;
    let report = to_value(set.report()).unwrap();
    assert_eq!(report["verdict"], json!({"kind": "hot_key", "key": "alice", "share": 1.0}));
    assert_eq!(report["deepest"], json!([{"key": "alice", "waiting": 200}]));
    assert_eq!(report["locks"][0]["metrics"]["received"], 400);
    assert_eq!(report["hold_time"]["p50"]["nanos"].as_u64().unwrap() / 1_000_000, 100);

    sleep(secs(20)).await;
    let verdict = to_value(set.report().verdict).unwrap();
    assert_eq!(verdict["kind"], "stalled");
    assert_eq!(verdict["holder"]["place"], "unpolled");
}

#[tokio::test(start_paused = true)]
async fn the_stream_reports_at_once_then_each_period_and_ends_with_the_set() {
    let set = LockSet::<u64>::new("accounts");
    let (start, mut reports) = (Instant::now(), set.reports(secs(5)));
    let mut guards = Vec::new();
    for tick in 0..3 {
        assert_eq!(reports.next().await.unwrap().metrics.held, tick);
        assert_eq!(start.elapsed(), secs(5 * tick));
        guards.push(set.lock(tick).await);
    }
    drop(guards);
    drop(set);
    assert_eq!(reports.next().await, None);
}

#[cfg(feature = "test-extras")]
#[tokio::test(start_paused = true)]
async fn the_export_has_the_documented_series_and_no_key() {
    use std::collections::BTreeSet;

    let (set, _pipeline) = hot_set().await;
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || set.export_metrics());
    let page = recorder.handle().render();

    assert!(!page.contains("alice"), "{page}");
    for line in [
        r#"lockset_verdict{set="accounts",verdict="hot_key"} 1"#,
        r#"lockset_verdict{set="accounts",verdict="stable"} 0"#,
        r#"lockset_received_total{set="accounts",lock="credits"} 400"#,
        r#"lockset_released_total{set="accounts",lock="credits"} 199"#,
        r#"lockset_waiting{set="accounts",lock="credits"} 200"#,
        r#"lockset_deepest_queue{set="accounts",lock="credits"} 200"#,
        r#"lockset_buffer_fill_ratio{set="accounts",lock="credits"} 0.4"#,
    ] {
        assert!(page.lines().any(|exported| exported == line), "no {line} in:\n{page}");
    }
    let series = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("lockset_")).map(str::to_owned).collect()
    };
    assert_eq!(series(&page), series(include_str!("../../docs/backpressure.md")));
}
