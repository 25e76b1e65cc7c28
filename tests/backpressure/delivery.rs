//! Reports as text, as JSON and as a stream.

use futures::StreamExt;
use lockset::LockSet;
use tokio::time::Instant;

use crate::support::{hot_set, secs};

#[tokio::test(start_paused = true)]
async fn a_report_prints_the_verdict_the_evidence_and_what_to_try() {
    let (set, _pipeline) = hot_set().await;
    let lines = [
        "accounts: hot key",
        r#"  credits: hot key: "alice" has 100% of the waiting records (1 key, 200 records, 50% of the work)"#,
        "    try: take the key's records together with `in_chunks`, or cap it with `max_waiting_per_key`",
        "  1 held, 200 waiting, 40% of the limit; full in about 30s",
        "  20.1 arrive and 10.0 are released a second; wait 5.0s (p99 9.9s), hold 100.4ms (p99 100.4ms)",
        r#"  deepest: "alice" (200)"#,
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
    assert_eq!(report["findings"][0]["verdict"], report["verdict"]);
    assert_eq!(report["findings"][0]["lock"], "credits");
    assert_eq!(report["deepest"], json!([{"key": "alice", "waiting": 200}]));
    assert_eq!(report["locks"][0]["metrics"]["received"], 400);
    assert_eq!(report["hold_time"]["p50"]["nanos"].as_u64().unwrap() / 1_000_000, 100);

    tokio::time::sleep(secs(20)).await;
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
