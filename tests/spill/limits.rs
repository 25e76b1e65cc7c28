//! Limits on disk, and what reports say of a backlog.

use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::internals::ManualDisk;
use lockset::spill::Backlog;
use lockset::{Blockage, Error, LockStreamExt, Verdict};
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

#[tokio::test]
async fn a_start_with_a_file_at_its_limit_runs_what_is_stored() {
    let directory = tempdir().unwrap();
    let (path, set) = (directory.path().join("backlog"), set());
    let guard = set.lock_all(0..50).await;
    let first = stream::iter(0..100_000_u32).lock_by(&set, |id| id % 50).max_waiting(256);
    let mut first = first.spill_to(&Backlog::open(&path).unwrap());
    poll_until(&mut first, || set.metrics().waiting == 100_000).await;
    drop((first, guard));

    let backlog = Backlog::open(&path).unwrap().with_max_bytes(path.metadata().unwrap().len());
    let second = stream::empty::<u32>().lock_by(&set, |id| id % 50).spill_to(&backlog);
    let mut outputs = second.process(8, std::future::ready);
    take(&mut outputs, 10).await;
    assert!(backlog.flush().await.is_err());
    assert_eq!(rest(outputs).await.len(), 100_000 - 10);
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_waits_for_a_failing_disk_is_not_called_stable() {
    let directory = tempdir().unwrap();
    let (backlog, mut disk) = ManualDisk::new(Some(&directory.path().join("backlog"))).unwrap();
    let (set, (stop, stopped)) = (set(), futures::channel::oneshot::channel::<()>());
    let lock = lock(events(0..1), &set, &backlog).drain_on(stopped, Duration::ZERO);
    let mut outputs = lock.process(8, hang_if_dead);
    assert_quiet(&mut outputs).await;
    drop(stop);
    assert_quiet(&mut outputs).await;
    disk.set_failing(true);
    disk.step(true);
    assert!(matches!(soon(outputs.next()).await, Some(Err(Error::Backlog(_)))));
    assert!(tokio::time::timeout(Duration::from_secs(600), outputs.next()).await.is_err());
    let report = set.report();
    assert!(
        matches!(report.verdict, Verdict::InputBlocked { cause: Blockage::Backlog, .. }),
        "{report}"
    );
    disk.set_failing(false);
    disk.step(true);
    assert_eq!(rest(outputs).await, []);
}

#[tokio::test]
async fn a_kill_while_room_is_being_made_leaves_no_gap() {
    let directory = tempdir().unwrap();
    let (path, set) = (directory.path().join("backlog"), set());
    let (backlog, mut disk) = ManualDisk::new(Some(&path)).unwrap();
    let guard = set.try_lock(DEAD).unwrap();
    let (more, input) = futures::channel::mpsc::unbounded();
    let offer = |ids: std::ops::Range<u32>| {
        ids.step_by(3).for_each(|id| more.unbounded_send(event(id)).unwrap());
    };
    let mut outputs = lock(input, &set, &backlog).process(8, |event| async move {
        if event.id == 3_000 { hang_if_dead(event).await } else { event }
    });
    offer(0..6_000);
    poll_until(&mut outputs, || set.metrics().waiting == 2_000).await;
    disk.step(true);
    offer(6_000..18_000);
    poll_until(&mut outputs, || set.metrics().waiting == 6_000).await;
    drop(guard);
    let work = async {
        loop {
            disk.step(false);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    assert_eq!(rest(outputs.by_ref().take(1_000).take_until(work)).await.len(), 1_000);
    let _backlog = backlog.with_max_bytes(path.metadata().unwrap().len());
    disk.step(true);
    drop((disk, outputs));

    let seen = crate::lasting::next_start(&path, 0..0).await;
    assert!((2_000..=3_000).contains(&seen[0].id), "it starts at {}", seen[0].id);
    assert_in_order(&seen, (seen[0].id..6_000).step_by(3));
}
