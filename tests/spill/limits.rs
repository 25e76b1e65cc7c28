//! Limits on disk, and what reports say of a backlog.

use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::spill::Backlog;
use lockset::{Blockage, Verdict};
use tempfile::tempdir;

use crate::support::*;

#[tokio::test]
async fn a_stated_limit_stops_the_input_and_loses_nothing() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    for backlog in [Backlog::temporary(), Backlog::open(&path)] {
        let backlog = backlog.unwrap().with_max_bytes(1 << 20);
        let set = set().with_stall_after(Duration::from_millis(300));
        let guard = set.try_lock(DEAD).unwrap();
        let outputs = lock(events(0..45_000), &set, &backlog).process(8, std::future::ready);
        let is_blocked = || {
            let is_backlog = |it: &Verdict<_>| {
                matches!(it, Verdict::InputBlocked { cause: Blockage::Backlog, .. })
            };
            set.report().findings.iter().any(|finding| is_backlog(&finding.verdict))
        };
        let stop = async {
            while !is_blocked() || backlog.flush().await.is_ok() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let mut outputs = Box::pin(outputs);
        let mut seen = rest(outputs.as_mut().take_until(stop)).await;
        let metrics = set.metrics();
        assert!((2_500..7_000).contains(&metrics.spilled), "{metrics}");
        assert!(metrics.spilled_bytes <= 1 << 20 && path.metadata().unwrap().len() <= 1 << 20);
        drop(guard);
        seen.extend(rest(outputs).await);
        assert_in_order(&seen, 0..45_000);
    }
}

#[tokio::test]
async fn space_is_given_back_as_the_backlog_drains() {
    let directory = tempdir().unwrap();
    let (path, set) = (directory.path().join("backlog"), set());
    let size = || path.metadata().unwrap().len();
    let guard = set.try_lock(DEAD).unwrap();
    let input = events(0..60_000).chain(stream::pending());
    let mut outputs =
        lock(input, &set, &Backlog::open(&path).unwrap()).process(8, std::future::ready);
    take(&mut outputs, 40_000).await;
    poll_until(&mut outputs, || size() > 4_000_000).await;
    drop(guard);
    take(&mut outputs, 20_000).await;
    poll_until(&mut outputs, || size() < 700_000 && set.metrics().spilled_bytes == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_report_counts_the_records_on_disk_and_says_when_that_will_be_full() {
    let (set, backlog) = (set(), Backlog::temporary().unwrap().with_max_bytes(100 << 20));
    let _guard = set.try_lock(DEAD).unwrap();
    let (more, input) = futures::channel::mpsc::unbounded();
    let mut outputs = lock(input, &set, &backlog).lag(|| Some(0)).process(8, std::future::ready);
    for second in 0..100 {
        (second * 300..(second + 1) * 300).for_each(|id| more.unbounded_send(event(id)).unwrap());
        take(&mut outputs, 200).await;
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    backlog.flush().await.unwrap();
    poll_until(&mut outputs, || set.metrics().spilled_bytes > 2_000_000).await;

    let report = set.report();
    assert!(
        matches!(&report.verdict, Verdict::Stalled { holder, .. } if holder.waiting == 10_000),
        "{report}"
    );
    assert_eq!((report.deepest[0].waiting, report.lag.unwrap().records), (10_000, 10_000));
    // 100 records a second, of some 240 bytes each.
    let left = report.time_until_full.unwrap().as_secs();
    assert!((3_000..5_000).contains(&left), "{report}");
    assert!(report.to_string().contains("10000 waiting (99"), "{report}");
}
