use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::backon::{ConstantBuilder, ExponentialBuilder};
use lockset::{Error, LockStreamExt, Place, Reason, Retry};
use tokio::time::sleep;

use crate::support::*;

fn every(seconds: u64) -> ConstantBuilder {
    ConstantBuilder::new().with_delay(secs(seconds)).with_max_times(2)
}

#[tokio::test(start_paused = true)]
async fn a_record_that_backs_off_keeps_its_key_and_gives_up_its_worker() {
    let (set, log) = (set(), Log::new());
    let process = lock(&set, timed([(0, "A1"), (1, "A2"), (2, "B1")]))
        .try_process(1, async |name, attempt| {
            log.note(name);
            if name == "A1" && attempt.number() == 1 { Err(()) } else { Ok(name) }
        })
        .retry(every(10), |()| true);
    assert_eq!(outcomes(process).await, [Ok("B1"), Ok("A1"), Ok("A2")]);
    assert_eq!(log.entries(), [(0, "A1"), (2, "B1"), (10, "A1"), (10, "A2")]);
}

#[tokio::test(start_paused = true)]
async fn the_error_decides_whether_and_when_to_retry_within_the_policy() {
    let (set, log) = (set(), Log::new());
    let process = lock(&set, names(["A1", "A2", "A3"]))
        .try_process(1, async |name, _| {
            log.note(name);
            Err::<(), _>(name)
        })
        .retry(ExponentialBuilder::new().with_max_times(2), |name| match *name {
            "A1" => Retry::Yes,
            "A2" => Retry::No,
            _ => Retry::After(secs(30)),
        });
    assert_eq!(outcomes(process).await, ["A1", "A2", "A3"].map(|name| Err((name, None))));
    let attempts = [(0, "A1"), (1, "A1"), (3, "A1"), (3, "A2"), (3, "A3"), (33, "A3"), (63, "A3")];
    assert_eq!(log.entries(), attempts);
}

#[tokio::test(start_paused = true)]
async fn a_lease_covers_each_attempt_and_not_the_back_off() {
    let (set, log) = (set(), Log::new());
    let process = lock(&set, names(["A1"]))
        .lease(secs(5))
        .try_process(1, async |name, attempt| {
            log.work(name, if attempt.number() < 3 { 4 } else { 6 }).await;
            Err::<(), _>(())
        })
        .retry(every(60).with_max_times(9), |()| true);
    assert_eq!(outcomes(process).await, [back("A1", Reason::LeaseEnded)]);
    assert_eq!((log.entries(), log.now()), (vec![(0, "A1"), (64, "A1"), (128, "A1")], 133));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_fails_for_good_holds_its_keys_until_it_is_dropped() {
    let set = set();
    let mut process = lock(&set, names(["AB1", "A2", "C1"]))
        .try_process(4, async |name, _| if name == "AB1" { Err("bad") } else { Ok(name) });
    let Err(Error::Section { error: "bad", record }) = next(&mut process).await else { panic!() };
    assert!(*record == "AB1" && record.holds_keys());
    assert_eq!(next(&mut process).await.unwrap(), "C1");
    sleep(secs(60)).await;
    assert_pending(&mut process);
    assert_eq!(set.check(&'B').holders[0].place, Place::HandedBack);
    drop(record);
    assert_eq!(outcomes(process).await, [Ok("A2")]);
}

#[tokio::test(start_paused = true)]
async fn every_attempt_gets_the_original_record_and_the_same_token() {
    let (set, seen) = (set(), std::cell::RefCell::new(Vec::new()));
    let process = stream::iter([vec![1]])
        .lock_by(&set, |_| 'A')
        .try_process(1, async |mut record, attempt| {
            record.push(2);
            seen.borrow_mut().push((record, attempt.token()));
            Err::<(), _>(())
        })
        .retry(every(1), |()| true);
    assert_eq!(outcomes(process).await, [Err((vec![1], None))]);
    let seen = seen.take();
    assert_eq!(seen, vec![(vec![1, 2], seen[0].1); 3]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_stops_the_input_at_the_limit_on_holds() {
    let set = lockset::LockSet::new("test");
    let mut process = stream::iter(0..)
        .lock_by(&set, |n: &u64| *n)
        .max_held(100)
        .try_process(8, async |_, _| Err::<(), _>(()))
        .retry(every(1).without_max_times(), |()| true);
    assert!(tokio::time::timeout(secs(10), process.next()).await.is_err());
    assert_eq!(set.metrics().received, 100);
    drop(process);
    assert_eq!((set.metrics().cancelled, set.metrics().keys), (100, 0));
}

#[tokio::test(start_paused = true)]
async fn endless_retries_without_delay_starve_neither_other_keys_nor_the_executor() {
    let set = set();
    let mut process = lock(&set, names(["A1", "B1"]))
        .try_process(1, async |name, _| if name == "A1" { Err(()) } else { Ok(name) })
        .retry(every(0).without_max_times(), |()| Retry::After(Duration::ZERO));
    assert_eq!(next(&mut process).await.unwrap(), "B1");
    assert_pending(&mut process);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_pipeline_with_every_option_can_be_spawned() {
    let checkpoint = lockset::Checkpoint::new();
    let process = stream::iter(1..=500)
        .lock_by(&lockset::LockSet::new("test"), |n| n % 7)
        .lease(secs(600))
        .max_wait(secs(600))
        .drain_on(std::future::pending::<()>(), secs(1))
        .in_chunks(4)
        .try_process(4, |chunk, attempt| async move {
            tokio::spawn(async {}).await.unwrap();
            if attempt.number() == 1 { Err(()) } else { Ok(chunk) }
        })
        .retry(every(0), |()| true)
        .in_input_order(64)
        .checkpoint(&checkpoint, |n| *n);
    let mut seen = tokio::spawn(process.map(Result::unwrap).concat()).await.unwrap();
    seen.sort_by_key(|n| n % 7);
    assert!(seen.is_sorted_by_key(|n| (n % 7, *n)));
    assert_eq!((seen.len(), checkpoint.position()), (500, Some(500)));
}
