//! A database that cannot be reached, or whose answers are lost.

use futures::{StreamExt, stream};
use lockset::store::StoreError;
use lockset::{Error, LockStreamExt, Reason};
use tokio::time::timeout;

#[cfg(feature = "postgres")]
use crate::proxy::Fault;
use crate::streams::set;
use crate::support::*;

on_stores!(both:
    a_short_outage_costs_no_hold_and_no_place,
    a_session_that_the_database_has_cut_short_is_renewed_at_once,
    a_stream_reports_an_outage_once_and_loses_no_record,
    a_long_outage_ends_holds_and_waiters_start_again,
    a_long_outage_hands_back_the_running_record,
    a_grant_that_is_lost_before_it_comes_out_is_asked_for_again;
    postgres:
    a_holder_that_hears_nothing_gives_up_before_the_next_is_granted,
    a_grant_whose_answer_is_lost_is_found_again,
    a_grant_that_comes_after_the_lease_does_not_block_its_own_request,
    a_grant_that_comes_after_the_lease_to_a_dropped_request_is_freed,
    calls_do_not_wait_out_a_silence_one_after_another,
    an_unlock_whose_answer_is_lost_still_says_that_it_was_held,
    a_release_by_force_whose_news_is_lost_is_still_noticed,
    each_outage_is_reported_to_a_stream_that_only_waits
);

#[cfg(all(unix, feature = "sqlite"))]
#[tokio::test]
async fn a_store_whose_file_is_removed_grants_and_renews_no_more() {
    let db = Database::sqlite().await;
    let old = db.open_exposed(2 * SECOND).await;
    let guard = old.lock("x").await.unwrap();
    for suffix in ["", "-wal", "-shm"] {
        std::fs::remove_file(db.address() + suffix).unwrap();
    }
    let new = db.open().await;
    let next = new.lock("y").await.unwrap();
    assert!(matches!(old.try_lock("y").await, Err(StoreError::Unavailable(_))));
    soon(guard.lost()).await;
    drop((guard, old));
    assert_eq!(held_names(&db.open().await).await, ["y"]);
    assert_eq!(next.unlock().await, Ok(true));
}

async fn a_short_outage_costs_no_hold_and_no_place(db: &Database) {
    let store = db.open_exposed(HOUR).await;
    let guard = store.lock("x").await.unwrap();
    let waiter = spawn(store.lock("x"));
    until_queued(&store, "x", 1).await;
    let outage = db.outage();
    assert!(matches!(store.try_lock("y").await, Err(StoreError::Unavailable(_))));
    drop(outage);
    until(async || store.try_lock("y").await.is_ok()).await;
    assert_eq!(guard.unlock().await, Ok(true));
    drop(waiter.await.unwrap().unwrap());
}

async fn a_session_that_the_database_has_cut_short_is_renewed_at_once(db: &Database) {
    let store = db.open_exposed(HOUR).await;
    let _guard = store.lock("x").await.unwrap();
    // As after a step of 59 minutes that a host which was new to the store has hidden.
    db.execute("UPDATE lockset_sessions SET expires_at = expires_at - 3540000 WHERE id > 0").await;
    until(async || store.check("x").await.unwrap().hold.unwrap().time_left > HOUR / 2).await;
}

async fn a_stream_reports_an_outage_once_and_loses_no_record(db: &Database) {
    let store = db.open_exposed(HOUR).await;
    let lock = stream::iter(0..200).lock_by(&set(), |n| n % 10).on_store(&store);
    let mut results = lock.process(8, async |n| n);
    let mut done = vec![results.next().await.unwrap().unwrap()];
    let outage = db.outage();
    loop {
        match results.next().await.unwrap() {
            Ok(n) => done.push(n),
            Err(error) => break assert!(matches!(error, Error::Store(StoreError::Unavailable(_)))),
        }
    }
    assert!(timeout(SECOND, results.next()).await.is_err());
    drop(outage);
    done.extend(results.map(Result::unwrap).collect::<Vec<_>>().await);
    assert!((0..10).all(|key| done.iter().filter(|n| *n % 10 == key).is_sorted()));
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter(0..200));
}

async fn a_long_outage_ends_holds_and_waiters_start_again(db: &Database) {
    let store = db.open_exposed(2 * SECOND).await;
    let guard = store.lock("x").await.unwrap();
    let waiter = spawn(store.lock("x"));
    until_queued(&store, "x", 1).await;
    let outage = db.outage();
    guard.lost().await;
    drop(outage);
    let next = waiter.await.unwrap().unwrap();
    assert!(guard.is_lost() && next.token() > guard.token());
    assert_eq!(guard.unlock().await, Ok(false));
    assert_eq!(next.unlock().await, Ok(true));
}

async fn a_long_outage_hands_back_the_running_record(db: &Database) {
    let store = db.open_exposed(2 * SECOND).await;
    let lock = stream::iter([0, 1, 2]).lock_by(&set(), |_| 7).on_store(&store);
    let results = lock.process(8, async |n| {
        if n == 0 {
            // It lasts until this section is cancelled.
            let _outage = db.outage();
            std::future::pending::<()>().await;
        }
        n
    });
    let results: Vec<_> =
        results.map(|result| result.map_err(|error| error.reason())).collect().await;
    // The next record may or may not be asked for in time to hear of the outage.
    let records: Vec<_> = results.into_iter().filter(|result| *result != Err(None)).collect();
    assert_eq!(records, [Err(Some(Reason::LeaseEnded)), Ok(1), Ok(2)]);
}

async fn a_grant_that_is_lost_before_it_comes_out_is_asked_for_again(db: &Database) {
    let store = db.open_exposed(2 * SECOND).await;
    let mut locked = stream::iter([7, 8]).lock_by(&set(), |key| *key).on_store(&store);
    let first = locked.next().await.unwrap().unwrap();
    until(async || held_names(&store).await.len() == 2).await;
    let stale = store.check("s/8").await.unwrap().hold.unwrap().token;
    let outage = db.outage();
    first.guard().lost().await;
    drop(outage);
    let second = loop {
        match locked.next().await.unwrap() {
            Err(Error::Store(_)) => {}
            second => break second.unwrap(),
        }
    };
    assert!(*second == 8 && second.token() > stale && !second.guard().is_lost());
}

#[cfg(feature = "postgres")]
async fn a_holder_that_hears_nothing_gives_up_before_the_next_is_granted(db: &Database) {
    let (a, b) = (db.open_exposed(2 * SECOND).await, db.open().await);
    let guard = a.lock("x").await.unwrap();
    let _silence = db.proxy().fail(Fault::Silent);
    let next = b.lock("x").await.unwrap();
    assert!(guard.is_lost() && next.token() > guard.token());
}

#[cfg(feature = "postgres")]
async fn a_grant_whose_answer_is_lost_is_found_again(db: &Database) {
    // This records the clock, which would otherwise be the first row that is inserted.
    assert!(is_free(&db.open().await, "a").await);
    // Each is a store's first request, and the one row is its session's.
    for (names, reply) in [(["a", "b"], "INSERT 0 1"), (["c", "d"], "INSERT 0 2")] {
        let store = db.open_exposed(HOUR).await;
        let fault = db.proxy().fail(Fault::LoseCommitAfter(reply));
        let guard = loop {
            if let Ok(guard) = store.lock_all(names).await {
                break guard;
            }
        };
        assert!(fault.is_spent());
        assert_eq!(store.check(names[0]).await.unwrap().hold.unwrap().token, guard.token());
        assert_eq!(guard.unlock().await, Ok(true));
    }
}

/// A store whose first grant is committed after its lease has run out.
#[cfg(feature = "postgres")]
async fn open_with_late_grant(db: &Database) -> lockset::store::Store {
    let store = db.open_exposed(2 * SECOND).await;
    db.execute(
        "CREATE SEQUENCE grants;
        CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_sleep(2) WHERE nextval(''grants'') = 1; RETURN NEW; END';
        CREATE TRIGGER delay BEFORE INSERT ON lockset_holds FOR EACH ROW EXECUTE FUNCTION delay()",
    )
    .await;
    store
}

#[cfg(feature = "postgres")]
async fn a_grant_that_comes_after_the_lease_does_not_block_its_own_request(db: &Database) {
    let store = open_with_late_grant(db).await;
    let token = store.lock("x").max_wait(SECOND).for_fixed_time(HOUR).await.unwrap();
    assert_eq!(store.unlock("x", token).await, Ok(true));
}

#[cfg(feature = "postgres")]
async fn a_grant_that_comes_after_the_lease_to_a_dropped_request_is_freed(db: &Database) {
    let store = open_with_late_grant(db).await;
    tokio::select! {
        _ = store.lock("x").for_fixed_time(HOUR) => panic!("the grant was not delayed"),
        () = until(async || db.number("SELECT is_called::int::bigint FROM grants").await == 1) => {}
    }
    drop(store);
    drop(db.open().await.lock("x").max_wait(10 * SECOND).await.unwrap());
}

#[cfg(feature = "postgres")]
async fn calls_do_not_wait_out_a_silence_one_after_another(db: &Database) {
    let store = db.open_exposed(HOUR).await;
    let outage = db.outage();
    store.check("x").await.unwrap_err();
    drop(outage);
    let silence = db.proxy().fail(Fault::Silent);
    for answer in futures::future::join_all((0..20).map(|_| store.check("x"))).await {
        assert!(matches!(answer, Err(StoreError::Unavailable(_))));
    }
    drop(silence);
    store.check("x").await.unwrap();
}

#[cfg(feature = "postgres")]
async fn an_unlock_whose_answer_is_lost_still_says_that_it_was_held(db: &Database) {
    let store = db.open_exposed(HOUR).await;
    let guard = store.lock("x").await.unwrap();
    let fault = db.proxy().fail(Fault::LoseCommitAfter("DELETE 1"));
    assert_eq!(guard.unlock().await, Ok(true));
    assert!(fault.is_spent());
}

#[cfg(feature = "postgres")]
async fn a_release_by_force_whose_news_is_lost_is_still_noticed(db: &Database) {
    let (a, b) = (db.open_exposed(HOUR).await, db.open().await);
    let guard = a.lock("x").await.unwrap();
    let fault = db.proxy().fail(Fault::LoseCommitAfter("INSERT 0 1"));
    assert_eq!(b.force_release("x", None).await, Ok(true));
    guard.lost().await;
    assert!(fault.is_spent());
}

#[cfg(feature = "postgres")]
async fn each_outage_is_reported_to_a_stream_that_only_waits(db: &Database) {
    let (a, b) = (db.open_exposed(HOUR).await, db.open().await);
    let _guard = b.lock("s/7").await.unwrap();
    let mut locked = stream::iter([7]).lock_by(&set(), |key| *key).on_store(&a);
    for _ in 0..2 {
        assert!(timeout(MOMENT, locked.next()).await.is_err());
        until(async || a.try_lock("other").await.is_ok()).await;
        let _outage = db.outage();
        assert!(matches!(locked.next().await, Some(Err(Error::Store(_)))));
    }
}
