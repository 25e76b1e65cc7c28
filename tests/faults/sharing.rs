use futures::{FutureExt, StreamExt, future};
use lockset::LockStreamExt;

use crate::support::*;

const INPUT: [Name; 6] = ["a1", "aB2", "A3", "a4", "b5", "ab6"];
/// A3 waits for the readers before it, and those after it wait for A3.
const STARTS: [(u64, Name); 6] =
    [(0, "a1"), (0, "aB2"), (1, "A3"), (1, "b5"), (2, "a4"), (2, "ab6")];

fn sorted(log: &Log) -> Vec<(u64, Name)> {
    let mut entries = log.entries();
    entries.sort_by_key(|(second, name)| (*second, name.chars().last()));
    entries
}

#[tokio::test(start_paused = true)]
async fn readers_share_in_process_and_never_pass_a_writer() {
    let (set, log) = (set(), Log::new());
    soon(lock(&set, names(INPUT)).process(8, |name| log.work(name, 1)).count()).await;
    assert_eq!(sorted(&log), STARTS);
}

#[tokio::test(start_paused = true)]
async fn readers_share_in_the_pair_and_never_pass_a_writer() {
    let (set, log) = (set(), Log::new());
    let sections = lock(&set, names(INPUT)).map(|locked| log.work(*locked, 1).map(|_| locked));
    soon(sections.buffer_unordered(8).unlock().count()).await;
    assert_eq!(sorted(&log), STARTS);
}

#[tokio::test(start_paused = true)]
async fn guards_that_read_share_and_never_pass_a_writer() {
    let (set, log) = (set(), &Log::new());
    let sections = INPUT.map(|name| {
        let keys = ['A', 'B'].into_iter().filter(|key| name.to_uppercase().contains(*key));
        let place = set.lock_all(keys).shared_if(|key| !name.contains(*key)).enqueue();
        async move {
            let _guard = place.await;
            log.work(name, 1).await
        }
    });
    soon(future::join_all(sections)).await;
    assert_eq!(sorted(log), STARTS);
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_gives_up_lets_the_readers_behind_it_join() {
    let (set, log) = (set(), Log::new());
    let reader = set.lock('A').shared().await;
    let _writer = set.lock('A').max_wait(secs(5)).enqueue();
    let _second = soon(set.lock('A').shared()).await;
    assert_eq!((log.now(), reader.is_lost()), (5, false));
}

#[tokio::test(start_paused = true)]
async fn readers_whose_turns_passed_while_every_worker_was_busy_still_keep_their_pace() {
    let (set, began) = (lockset::LockSet::new("keys"), tokio::time::Instant::now());
    let starts: Vec<_> = futures::stream::iter([('A', 0), ('A', 0), ('A', 0), ('B', 3), ('C', 3)])
        .lock_by(&set, |record| record.0)
        .shared_if(|_, _| true)
        .rate_per_key(lockset::Quota::per_second(1))
        .process(2, async |(key, seconds)| {
            let start = (key == 'A').then(|| began.elapsed().as_secs());
            tokio::time::sleep(secs(seconds)).await;
            start
        })
        .collect()
        .await;
    assert_eq!(starts.into_iter().flatten().collect::<Vec<_>>(), [0, 3, 4]);
}
