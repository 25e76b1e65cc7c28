//! Locks that are taken for a fixed time.

use std::time::{Duration, Instant};

use lockset::store::Store;

use crate::support::*;

on_stores!(both:
    it_outlives_its_process_and_only_its_token_ends_it,
    it_ends_on_time_and_cannot_be_brought_back,
    a_restart_clears_only_the_marked_holds_of_its_node
);

async fn it_outlives_its_process_and_only_its_token_ends_it(db: &Database) {
    let token = db.open().await.lock_all(["x", "y"]).for_fixed_time(Duration::MAX).await.unwrap();
    let store = db.open().await;
    let other = store.lock("z").for_fixed_time(HOUR).await.unwrap();
    assert!(!is_free(&store, "x").await);
    for wrong in [0, other, u64::MAX] {
        assert_eq!(store.unlock("x", wrong).await, Ok(false));
        assert_eq!(store.renew("x", wrong, SECOND).await, Ok(false));
    }
    assert_eq!(store.renew("x", token, HOUR).await, Ok(true));
    let hold = store.check("y").await.unwrap().hold.unwrap();
    assert!(hold.is_fixed && hold.time_left > HOUR / 2 && hold.time_left <= HOUR);
    assert_eq!(store.unlock("y", token).await, Ok(true));
    assert_eq!(store.unlock("y", token).await, Ok(false));
    assert_eq!(held_names(&store).await, ["z"]);
    assert_eq!(store.force_release("z", None).await, Ok(true));
    assert!(is_free(&store, "z").await);
}

async fn it_ends_on_time_and_cannot_be_brought_back(db: &Database) {
    let (a, b) = db.open_two().await;
    let began = Instant::now();
    let untouched = a.lock("y").for_fixed_time(MOMENT).await.unwrap();
    let token = a.lock("x").for_fixed_time(MOMENT).await.unwrap();
    let next = b.lock("x").await.unwrap();
    assert!(began.elapsed() >= MOMENT && next.token() > token);
    assert_eq!(a.renew("y", untouched, HOUR).await, Ok(false));
    assert_eq!(a.unlock("x", token).await, Ok(false));
    assert_eq!(held_names(&a).await, ["x"]);
}

async fn a_restart_clears_only_the_marked_holds_of_its_node(db: &Database) {
    let start = async |node| Store::options().node(node).open(&db.address()).await.unwrap();
    let (one, two) = (start("one").await, start("two").await);
    one.lock("marked").clear_on_restart().for_fixed_time(HOUR).await.unwrap();
    one.lock("plain").for_fixed_time(HOUR).await.unwrap();
    two.lock("other").clear_on_restart().for_fixed_time(HOUR).await.unwrap();
    drop(one);
    assert_eq!(held_names(&two).await, ["marked", "other", "plain"]);
    assert_eq!(held_names(&start("one").await).await, ["other", "plain"]);
}
