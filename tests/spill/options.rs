//! Records that have been on disk keep their Lock's terms.

use std::time::Duration;

use futures::{Stream, StreamExt};
use lockset::internals::ManualDisk;
use lockset::{Error, Forced, Quota, Reason};
use tokio::time::{Instant, timeout};

use crate::support::*;

const EVENTS: u32 = 900;
/// Events of the dead key: the first, and two that are on disk while that runs.
const STUCK: [u32; 3] = [0, 300, 897];

/// Works the disk and calls `when_idle` whenever nothing has come for a while of the paused clock.
async fn with_disk<T>(
    mut outputs: impl Stream<Item = T> + Unpin,
    disk: &mut ManualDisk,
    mut when_idle: impl FnMut(),
) -> Vec<T> {
    let (mut all, start) = (Vec::new(), Instant::now());
    loop {
        assert!(start.elapsed() < Duration::from_secs(3_600), "it hung");
        match timeout(Duration::from_millis(50), outputs.next()).await {
            Ok(Some(output)) => all.push(output),
            Ok(None) => return all,
            Err(_) => {
                when_idle();
                disk.step(true);
            }
        }
    }
}

async fn hang_if_stuck(event: Event) -> Event {
    if STUCK.contains(&event.id) { hang_if_dead(event).await } else { event }
}

/// The event, and why it was handed back.
fn settle(output: Result<Event, Error<Event>>) -> (Event, Option<Reason>) {
    match output {
        Ok(event) => (event, None),
        Err(error) => {
            let reason = error.reason();
            (error.into_record().unwrap().settle(), reason)
        }
    }
}

#[track_caller]
fn assert_only_the_stuck_ended(outputs: Vec<(Event, Option<Reason>)>, reason: Reason) {
    let ended: Vec<_> =
        outputs.iter().filter_map(|(event, why)| Some((event.id, (*why)?))).collect();
    assert_eq!(ended, STUCK.map(|id| (id, reason)));
    assert_in_order(&outputs.into_iter().map(|(event, _)| event).collect::<Vec<_>>(), 0..EVENTS);
}

#[tokio::test(start_paused = true)]
async fn a_lease_runs_from_a_records_start_and_not_while_it_is_on_disk() {
    let (set, (backlog, mut disk)) = (set(), ManualDisk::new(None).unwrap());
    let (start, mut spilled) = (Instant::now(), 0);
    let outputs = lock(events(0..EVENTS), &set, &backlog)
        .lease(Duration::from_secs(10))
        .process(8, hang_if_stuck)
        .map(settle);
    let outputs =
        with_disk(outputs, &mut disk, || spilled = spilled.max(set.metrics().spilled)).await;
    assert!(spilled > 250, "{spilled}");
    assert!((30..40).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    assert_only_the_stuck_ended(outputs, Reason::LeaseEnded);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_release_by_force_takes_only_the_running_record() {
    let (set, (backlog, mut disk)) = (set(), ManualDisk::new(None).unwrap());
    let outputs =
        lock(events(0..EVENTS), &set, &backlog).with_error_port().process(8, hang_if_stuck);
    let (mut spilled, mut forced) = (0, Vec::new());
    let force = || {
        spilled = spilled.max(set.metrics().spilled);
        forced.push(set.force_release(&DEAD, None));
    };
    let outputs = with_disk(outputs.map(settle), &mut disk, force).await;
    assert!(spilled > 250, "{spilled}");
    // Nobody has the key while its next record is being read.
    assert!(forced.contains(&Forced::NotHeld), "{forced:?}");
    assert_only_the_stuck_ended(outputs, Reason::Forced);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_keys_rate_holds_across_reads_from_disk() {
    // With the shorter interval, the key has to wait for the disk.
    for interval in [Duration::from_secs(1), Duration::from_millis(1)] {
        let (set, (backlog, mut disk)) = (set(), ManualDisk::new(None).unwrap());
        let mut spilled = 0;
        let outputs = lock(events(0..EVENTS), &set, &backlog)
            .rate_per_key(Quota::every(interval))
            .process(8, |event| async { (event, Instant::now()) })
            .map(Result::unwrap)
            .inspect(|_| spilled = spilled.max(set.metrics().spilled));
        let (seen, starts): (Vec<_>, Vec<_>) =
            with_disk(outputs, &mut disk, || {}).await.into_iter().unzip();
        assert!(spilled > 250, "{spilled}");
        assert_in_order(&seen, 0..EVENTS);
        let mut last = std::collections::HashMap::new();
        for (event, start) in seen.iter().zip(starts) {
            let gap = last.insert(event.key, start).map_or(interval, |last| start - last);
            let longest = interval + Duration::from_millis(100);
            assert!((interval..=longest).contains(&gap), "{gap:?} before {}", event.id);
        }
        assert_eq!((set.metrics().waiting, set.metrics().spilled), (0, 0));
    }
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_key_that_is_held_in_the_store_spills_and_comes_back_in_order() {
    use lockset::LockStreamExt;
    use lockset::spill::Backlog;
    use lockset::store::Store;

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("locks.db").display().to_string();
    for backlog in [Backlog::temporary(), Backlog::open(directory.path().join("backlog"))] {
        let (here, elsewhere) =
            (Store::open(&path).await.unwrap(), Store::open(&path).await.unwrap());
        let mut other = events(0..1).lock_by(&set(), |event| event.key).on_store(&elsewhere);
        let held = take(&mut other, 1).await;
        let set = set();
        let mut outputs = lock(events(0..EVENTS), &set, &backlog.unwrap())
            .on_store(&here)
            .try_process(8, |event, attempt| async move { Ok::<_, ()>((event, attempt.token())) });
        let mut seen = take(&mut outputs, 600).await;
        assert!(seen.iter().all(|(event, _)| event.key != DEAD));
        assert!(set.metrics().spilled > 250, "{}", set.metrics());
        drop(held);
        seen.extend(rest(outputs).await);
        assert!(seen[600..].is_sorted_by(|a, b| a.1 < b.1), "the tokens must rise");
        assert_in_order(&seen.into_iter().map(|(event, _)| event).collect::<Vec<_>>(), 0..EVENTS);
        assert_idle(&set);
    }
}
