use std::future::pending;
use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::{LockStreamExt, Lost, Reason};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_late_unlock_in_the_pair_is_refused_and_counted() {
    let (set, log) = (set(), Log::new());
    let mut pair = lock(&set, names(["A1", "A2", "A3"])).lease(secs(5));
    let first = next(&mut pair).await.unwrap();
    let second = next(&mut pair).await.unwrap();
    assert_eq!((*second, log.now()), ("A2", 5));
    assert!(first.guard().is_lost());
    assert_eq!(first.guard().renew(), Err(Lost));
    first.unlock();
    assert_pending(&mut pair);
    let metrics = set.metrics();
    assert_eq!((metrics.expired, metrics.late, metrics.waiting), (1, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_late_unlock_by_a_guard_is_refused_and_counted() {
    let (set, log) = (set(), Log::new());
    let first = set.lock('A').lease(secs(5)).await;
    let (second, _third) = (set.lock('A').enqueue(), set.lock('A').enqueue());
    let second = soon(second).await;
    assert_eq!((log.now(), first.renew()), (5, Err(Lost)));
    assert!(!first.unlock() && !second.is_lost());
    assert_eq!((set.metrics().late, set.metrics().waiting), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_reply_after_the_lease_frees_nothing() {
    let set = set();
    let mut pair = lock(&set, names(["A1", "A2", "A3"])).lease(secs(5));
    let (_, late) = next(&mut pair).await.unwrap().detach();
    let (_, timely) = next(&mut pair).await.unwrap().detach();
    let reply = |token| stream::iter([token]).unlock_by_token(&set, |token| ('A', *token)).strict();
    assert_eq!(outcomes(reply(late)).await, [back(late, Reason::Unmatched)]);
    let by_key = stream::iter(['A']).unlock_by(&set, |key| *key).strict();
    assert_eq!(outcomes(by_key).await, [back('A', Reason::Unmatched)]);
    assert_pending(&mut pair);
    assert_eq!(outcomes(reply(timely)).await, [Ok(timely)]);
    assert_eq!(*next(&mut pair).await.unwrap(), "A3");
    assert_eq!(set.metrics().unmatched, 2);
}

#[tokio::test(start_paused = true)]
async fn a_lease_starts_at_the_grant_with_a_higher_token() {
    let (set, log) = (set(), Log::new());
    let first = set.lock('A').await;
    let first_token = first.token();
    tokio::spawn(futures::FutureExt::map(sleep(secs(20)), {
        let first = first.into_owned();
        |()| drop(first)
    }));
    let guard = set.lock('A').lease(secs(5)).enqueue();
    let mut pair = lock(&set, names(["A3"])).lease(secs(5));
    assert_pending(&mut pair);
    let mut process = lock(&set, names(["A4"])).lease(secs(5)).process(1, |name| log.work(name, 9));
    assert_pending(&mut process);

    let guard = soon(guard).await;
    soon(guard.lost()).await;
    assert_eq!(log.now(), 25);
    let locked = next(&mut pair).await.unwrap();
    soon(locked.guard().lost()).await;
    assert_eq!(log.now(), 30);
    assert!(first_token < guard.token() && guard.token() < locked.token());
    assert_eq!(outcomes(process).await, [back("A4", Reason::LeaseEnded)]);
    assert_eq!((log.entries(), log.now()), (vec![(30, "A4")], 35));
}

#[tokio::test(start_paused = true)]
async fn renewing_keeps_the_key_in_every_interface() {
    async fn keep_renewing(renew: impl Fn() -> Result<(), Lost>) -> Result<(), Lost> {
        for _ in 0..3 {
            sleep(secs(4)).await;
            renew()?;
        }
        Ok(())
    }
    let (set, log) = (set(), Log::new());
    let guard = set.lock('A').lease(secs(5)).await;
    keep_renewing(|| guard.renew()).await.unwrap();
    soon(guard.lost()).await;
    assert_eq!(log.now(), 17);

    let locked = next(&mut lock(&set, names(["A1"])).lease(secs(5))).await.unwrap();
    keep_renewing(|| locked.guard().renew()).await.unwrap();
    drop(locked);

    let process = lock(&set, names(["A1"]))
        .lease(secs(5))
        .try_process(1, |_, attempt| keep_renewing(move || attempt.renew()));
    assert_eq!(outcomes(process).await, [Ok(())]);
    assert_eq!(set.metrics().expired, 1);
}

#[tokio::test(start_paused = true)]
async fn process_keeps_the_key_until_it_has_cancelled_the_section_and_the_record_is_settled() {
    let set = set();
    let alive = std::rc::Rc::new(());
    let mut process = lock(&set, names(["A1"])).lease(secs(5)).process(1, |_| {
        let alive = alive.clone();
        async move { (pending::<()>().await, drop(alive)) }
    });
    assert_pending(&mut process);
    sleep(secs(60)).await;
    assert!(set.try_lock('A').is_none());
    assert_eq!(std::rc::Rc::strong_count(&alive), 2);

    let error = next(&mut process).await.unwrap_err();
    assert_eq!(std::rc::Rc::strong_count(&alive), 1);
    sleep(secs(60)).await;
    assert!(set.try_lock('A').is_none());
    assert_eq!(settle(error), ("A1", Some(Reason::LeaseEnded)));
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_worker_uses_none_of_a_lease() {
    let (set, log) = (set(), Log::new());
    let guard = set.lock_all(['A', 'B', 'C']).await;
    let input = names(["A1", "B1", "C1"]);
    let mut process = lock(&set, input).lease(secs(5)).process(1, |name| log.work(name, 4));
    assert_pending(&mut process);
    drop(guard);
    assert!(outcomes(process).await.iter().all(Result::is_ok));
    assert_eq!(log.now(), 12);
}

#[tokio::test(start_paused = true)]
async fn a_record_whose_lease_ends_inside_the_pair_is_handed_back() {
    let set = set();
    let guard = set.lock('A').await;
    let mut pair = lock(&set, names(["A1"])).lease(secs(5));
    assert_pending(&mut pair);
    drop(guard);
    sleep(secs(6)).await;
    assert_eq!(outcomes(pair.unlock()).await, [back("A1", Reason::LeaseEnded)]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_sections_that_hang_all_come_back_in_key_order() {
    let set = lockset::LockSet::new("test");
    let process = stream::iter(0..6_000)
        .lock_by(&set, |n| n % 3_000)
        .lease(secs(5))
        .process(2_500, |_| pending::<()>());
    let mut returned: Vec<_> =
        outcomes(process).await.into_iter().map(|r| r.unwrap_err().0).collect();
    returned.sort_by_key(|n| n % 3_000);
    assert!(returned.into_iter().eq((0..3_000).flat_map(|n| [n, n + 3_000])));
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_mean_never() {
    let (set, log) = (set(), Log::new());
    let process = lock(&set, names(["A1", "A2"]))
        .lease(Duration::MAX)
        .max_wait(Duration::MAX)
        .drain_on(sleep(secs(1)), Duration::MAX)
        .process(2, |name| log.work(name, 1_000));
    assert_eq!(outcomes(process).await, [Ok("A1"), Ok("A2")]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_whose_lease_ended_cannot_be_renewed() {
    let (set, kept) = (set(), std::cell::RefCell::new(None));
    let mut process = lock(&set, names(["A1"])).lease(secs(5)).try_process(1, |_, attempt| {
        kept.replace(Some(attempt));
        pending::<Result<(), ()>>()
    });
    let _handed_back = next(&mut process).await.unwrap_err();
    assert_eq!((kept.take().unwrap().renew(), set.metrics().late), (Err(Lost), 1));
}

#[tokio::test]
async fn a_lease_that_ran_out_as_its_section_failed_does_not_cancel_the_handler() {
    let set = set();
    let process = lock(&set, names(["A1"]))
        .lease(Duration::from_millis(10))
        .try_process(1, async |_, _| {
            std::thread::sleep(Duration::from_millis(20));
            Err::<(), _>(())
        })
        .on_failure(async |_| {
            sleep(Duration::from_millis(5)).await;
            lockset::AfterFailure::Settled
        });
    assert_eq!(process.count().await, 0);
}
