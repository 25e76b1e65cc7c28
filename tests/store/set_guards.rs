//! The guards of a set, on a store.

use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::store::StoreError;
use lockset::{LockStreamExt, Place};
use tokio::time::{sleep, timeout};

use crate::streams::set;
use crate::support::*;

on_stores!(both:
    a_guard_excludes_a_lock_in_another_process,
    its_lease_starts_when_the_store_grants_and_frees_the_store,
    one_that_is_refused_or_dropped_leaves_nothing_behind,
    force_at_the_store_tells_the_guard,
    a_set_can_allow_a_mixture
);

async fn a_guard_excludes_a_lock_in_another_process(db: &Database) {
    let ((ours, theirs), here) = (db.open_two().await, set());
    let guard = here.lock_all([7, 8]).owner("audit").on_store(&ours).await.unwrap();
    let hold = theirs.check("s/8").await.unwrap().hold.unwrap();
    assert_eq!((hold.token, &*hold.owner), (guard.token(), "audit"));
    let mut there = stream::iter([8]).lock_by(&set(), |key| *key).on_store(&theirs);
    assert!(timeout(MOMENT, there.next()).await.is_err());
    let token = guard.detach();
    assert!(here.unlock(&7, token));
    assert!(soon(there.next()).await.unwrap().unwrap().token() > token);
}

async fn its_lease_starts_when_the_store_grants_and_frees_the_store(db: &Database) {
    let ((ours, theirs), set) = (db.open_two().await, set());
    let in_the_way = theirs.lock("s/7").await.unwrap();
    let hold_up = async {
        until_queued(&theirs, "s/7", 1).await;
        sleep(2 * SECOND).await;
        assert_eq!(set.holders()[0].place, Place::AtStore);
        drop(in_the_way);
    };
    let (guard, ()) = tokio::join!(set.lock(7).lease(SECOND).on_store(&ours), hold_up);
    soon(guard.unwrap().lost()).await;
    assert_eq!(set.metrics().expired, 1);
    until(async || is_free(&theirs, "s/7").await).await;
}

async fn one_that_is_refused_or_dropped_leaves_nothing_behind(db: &Database) {
    let ((ours, theirs), set) = (db.open_two().await, set());
    let _elsewhere = theirs.lock("s/7").await.unwrap();
    let here = set.lock(8).max_wait(Duration::ZERO).on_store(&ours).await.unwrap();
    for (key, limit) in [(7, Duration::ZERO), (7, MOMENT), (8, Duration::ZERO), (8, MOMENT)] {
        let refused = set.lock(key).max_wait(limit).on_store(&ours).await;
        assert!(matches!(refused, Err(StoreError::Busy)), "{refused:?}");
    }
    assert!(timeout(MOMENT, set.lock(7).on_store(&ours)).await.is_err());
    drop(here);
    until_queued(&theirs, "s/7", 0).await;
    until(async || held_names(&theirs).await == ["s/7"]).await;
    assert_eq!((set.metrics().held, set.metrics().waiting, set.metrics().keys), (0, 0, 0));
}

async fn force_at_the_store_tells_the_guard(db: &Database) {
    let ((ours, theirs), set) = (db.open_two().await, set());
    let guard = set.lock(7).on_store(&ours).await.unwrap();
    let (_, forced) = tokio::join!(soon(guard.lost()), theirs.force_release("s/7", None));
    forced.unwrap();
    assert_eq!((set.metrics().held, set.metrics().forced, set.metrics().expired), (0, 1, 0));
}

async fn a_set_can_allow_a_mixture(db: &Database) {
    let (store, set) = (db.open().await, set().allow_local_holds());
    let _shared = set.lock(7).on_store(&store).await.unwrap();
    let _local = set.try_lock(8).unwrap();
    assert!(set.try_lock(7).is_none());
    assert_eq!(held_names(&store).await, ["s/7"]);
}
