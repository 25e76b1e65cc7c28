//! The stream operators, on a store.

use std::sync::Mutex;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::store::Store;
use lockset::{LockSet, LockStreamExt, Reason};
use tokio::time::{sleep, timeout};

use crate::support::*;

on_stores!(both:
    two_processes_exclude_each_other_and_keep_their_own_order,
    the_pair_passes_a_key_that_is_held_elsewhere,
    a_retry_keeps_the_hold_and_its_token,
    a_chunk_is_one_hold,
    max_wait_hands_back_a_record_that_waits_at_the_store,
    a_drain_hands_back_what_waits_at_the_store,
    a_detached_hold_is_freed_by_the_stores_token,
    dropping_the_stream_leaves_nothing_behind,
    force_at_the_store_cancels_the_section,
    a_key_that_is_too_long_is_handed_back
);

pub fn set() -> LockSet<u64> {
    LockSet::new("s")
}

async fn two_processes_exclude_each_other_and_keep_their_own_order(db: &Database) {
    let (a, b) = db.open_two().await;
    // For each key: a count that is read and written apart, and the last token.
    let cells = &Mutex::new([(0, 0); 8]);
    let keys = |n: u64| [n % 8, (n % 8 + 1 + n % 3) % 8];
    let run = async |store: &Store| {
        let done: Vec<_> = stream::iter(0..60)
            .lock_all_by(&set(), |n| keys(*n))
            .on_store(store)
            .try_process(16, |n, attempt| async move {
                let before = *cells.lock().unwrap();
                sleep(Duration::from_millis(1)).await;
                for key in keys(n).map(|key| key as usize) {
                    assert!(before[key].1 < attempt.token());
                    cells.lock().unwrap()[key] = (before[key].0 + 1, attempt.token());
                }
                Ok::<_, String>(n)
            })
            .try_collect()
            .await
            .unwrap();
        assert!((0..8).all(|key| done.iter().filter(|n| keys(**n).contains(&key)).is_sorted()));
    };
    tokio::join!(run(&a), run(&b));
    assert_eq!(cells.lock().unwrap().iter().map(|cell| cell.0).sum::<u64>(), 2 * 2 * 60);
}

async fn the_pair_passes_a_key_that_is_held_elsewhere(db: &Database) {
    let (a, b) = db.open_two().await;
    let guard = b.lock("s/7").await.unwrap();
    let mut locked = stream::iter([7, 8]).lock_by(&set(), |key| *key).owner("pair").on_store(&a);
    let eight = locked.next().await.unwrap().unwrap();
    let hold = b.check("s/8").await.unwrap().hold.unwrap();
    assert_eq!((*eight, eight.token(), &*hold.owner), (8, hold.token, "pair"));
    assert!(timeout(MOMENT, locked.next()).await.is_err());
    drop((guard, eight));
    let seven = locked.next().await.unwrap().unwrap();
    assert!(locked.next().await.is_none());
    // The last handle goes while a record is still out.
    drop((locked, a));
    assert_eq!(held_names(&b).await, ["s/7"]);
    drop(seven);
    drop(b.lock("s/7").await.unwrap());
}

async fn a_retry_keeps_the_hold_and_its_token(db: &Database) {
    let (a, b) = &db.open_two().await;
    let tokens = &Mutex::new(Vec::new());
    let results = stream::iter([7])
        .lock_by(&set(), |key| *key)
        .on_store(a)
        .try_process(4, |_, attempt| async move {
            assert_eq!(b.check("s/7").await.unwrap().hold.unwrap().token, attempt.token());
            tokens.lock().unwrap().push(attempt.token());
            if attempt.number() < 3 { Err("again") } else { Ok(()) }
        })
        .retry(ConstantBuilder::new().with_delay(Duration::from_millis(10)), |_| true);
    assert_eq!(results.try_collect::<Vec<_>>().await.unwrap(), [()]);
    let tokens = tokens.lock().unwrap();
    assert_eq!(*tokens, [tokens[0]; 3]);
}

async fn a_chunk_is_one_hold(db: &Database) {
    let (a, b) = &db.open_two().await;
    let mut chunks: Vec<_> = stream::iter([(7, 1), (7, 2), (8, 3), (7, 4), (7, 5)])
        .lock_by(&set(), |record| record.0)
        .on_store(a)
        .in_chunks(3)
        .try_process(8, |chunk, attempt| async move {
            let hold = b.check(&format!("s/{}", chunk[0].0)).await.unwrap().hold.unwrap();
            assert_eq!(hold.token, attempt.token());
            Ok::<_, String>(chunk.iter().map(|record| record.1).collect::<Vec<_>>())
        })
        .try_collect()
        .await
        .unwrap();
    chunks.sort();
    assert_eq!(chunks, [vec![1, 2, 4], vec![3], vec![5]]);
    assert!(held_names(a).await.is_empty());
}

async fn max_wait_hands_back_a_record_that_waits_at_the_store(db: &Database) {
    let (a, b) = db.open_two().await;
    let _guard = b.lock("s/7").await.unwrap();
    let set = set();
    let lock = stream::iter([7, 8]).lock_by(&set, |key| *key).max_wait(2 * SECOND).on_store(&a);
    let results = lock.process(4, async |key| key).map_err(|error| error.reason());
    assert_eq!(results.collect::<Vec<_>>().await, [Ok(8), Err(Some(Reason::TimedOut))]);
    assert_eq!(a.check("s/7").await.unwrap().queue, []);
    assert_eq!(set.metrics().held, 0);
}

async fn a_drain_hands_back_what_waits_at_the_store(db: &Database) {
    let (a, b) = db.open_two().await;
    let _guard = b.lock("s/7").await.unwrap();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let input = stream::iter([7, 7, 8]).chain(stream::pending());
    let lock = input.lock_by(&set(), |key| *key).on_store(&a).drain_on(stopped, MOMENT);
    let mut results = lock.process(4, async |key| key).map_err(|error| error.reason());
    assert_eq!(results.next().await, Some(Ok(8)));
    drop(stop);
    assert_eq!(results.by_ref().collect::<Vec<_>>().await, [Err(Some(Reason::Drained)); 2]);
    assert_eq!(a.check("s/7").await.unwrap().queue, []);
}

async fn a_detached_hold_is_freed_by_the_stores_token(db: &Database) {
    let (store, set) = (db.open().await, set());
    let mut requests = stream::iter([7]).lock_by(&set, |key| *key).on_store(&store);
    let (_, token) = requests.next().await.unwrap().unwrap().detach();
    drop(requests);
    for wrong in (0..token + 3).filter(|wrong| *wrong != token) {
        stream::iter([(7, wrong)]).unlock_by_token(&set, |reply| *reply).count().await;
    }
    assert_eq!(held_names(&store).await, ["s/7"]);
    stream::iter([(7, token)]).unlock_by_token(&set, |reply| *reply).count().await;
    assert!(is_free(&store, "s/7").await);
}

async fn dropping_the_stream_leaves_nothing_behind(db: &Database) {
    let (a, b) = db.open_two().await;
    let (_guard, set) = (b.lock("s/7").await.unwrap(), set());
    let lock = stream::iter([7, 8, 8, 9]).lock_by(&set, |key| *key).on_store(&a);
    tokio::select! {
        _ = lock.process(4, |_| std::future::pending::<()>()).count() => unreachable!(),
        () = until(async || held_names(&b).await.len() == 3) => {}
    }
    drop(a);
    assert_eq!(held_names(&b).await, ["s/7"]);
    assert_eq!(b.check("s/7").await.unwrap().queue, []);
}

async fn force_at_the_store_cancels_the_section(db: &Database) {
    let (a, b) = &db.open_two().await;
    let lock = stream::iter([(7, true), (7, false)]).lock_by(&set(), |record| record.0).on_store(a);
    let results = lock.process(4, async |(_, is_stuck)| {
        if is_stuck {
            let b = b.clone();
            tokio::spawn(async move { b.force_release("s/7", None).await });
            std::future::pending::<()>().await;
        }
    });
    let results: Vec<_> = results.map_err(|error| error.reason()).collect().await;
    assert_eq!(results, [Err(Some(Reason::Forced)), Ok(())]);
}

async fn a_key_that_is_too_long_is_handed_back(db: &Database) {
    let (store, set) = (db.open().await, LockSet::<String>::new("s"));
    let lock = stream::iter([1023, 1023, 1022]).lock_by(&set, |length| "x".repeat(*length));
    let results = lock
        .on_store(&store)
        .map(|result| result.map(|locked| *locked).map_err(|error| error.reason()));
    let mut results: Vec<_> = results.collect().await;
    results.sort_by_key(Result::is_err);
    assert_eq!(results, [Ok(1022), Err(Some(Reason::KeyTooLong)), Err(Some(Reason::KeyTooLong))]);
}
