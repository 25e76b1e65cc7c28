//! Locks that a running process holds.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures::future::join_all;
use lockset::store::{Store, StoreError};
use tokio::time::sleep;

use crate::support::*;

on_stores!(both:
    a_name_has_one_holder_until_it_is_unlocked_or_dropped,
    check_and_list_show_holders_and_queues,
    a_program_is_shown_on_renewed_holds_and_is_no_node,
    tokens_rise_across_restarts,
    waiters_are_granted_in_order_of_arrival,
    nothing_passes_a_waiter_for_several_names,
    overlapping_requests_exclude_each_other_without_deadlock,
    a_wait_that_ends_leaves_the_queue,
    retry_gives_up_without_taking_over,
    the_default_attempts_are_five_a_minute_apart,
    takeover_stops_the_holder_and_passes_no_waiter,
    force_with_a_token_spares_the_successor,
    a_running_holder_outlasts_its_lease,
    a_dead_holder_and_a_dead_waiter_are_passed,
    tenants_share_no_names,
    names_are_compared_exactly,
    what_cannot_be_stored_is_refused,
    it_works_without_a_tokio_runtime
);

async fn a_name_has_one_holder_until_it_is_unlocked_or_dropped(db: &Database) {
    let (a, b) = db.open_two().await;
    let guard = a.lock("x").await.unwrap();
    assert!(!is_free(&a, "x").await && !is_free(&b, "x").await && is_free(&b, "y").await);
    assert_eq!(b.unlock("x", guard.token()).await, Ok(false));
    assert_eq!(b.renew("x", guard.token(), HOUR).await, Ok(false));
    assert_eq!(guard.unlock().await, Ok(true));
    drop(b.lock("x").await.unwrap());
    drop(b);
    assert!(is_free(&a, "x").await);
}

async fn check_and_list_show_holders_and_queues(db: &Database) {
    let store = Store::options().owner("ann").lease(HOUR).open(&db.address()).await.unwrap();
    let guard = store.lock_all(["b", "a", "a", "C"]).await.unwrap();
    let _other = store.lock("d%").owner("bob").await.unwrap();
    let _waiter = spawn(store.lock("a").owner("cat"));
    until_queued(&store, "a", 1).await;

    let state = store.check("a").await.unwrap();
    let hold = state.hold.unwrap();
    assert_eq!(
        (hold.token, &*hold.owner, hold.is_fixed, hold.waiting),
        (guard.token(), "ann", false, 1)
    );
    assert!(hold.time_left > HOUR / 2 && hold.time_left <= HOUR && hold.age < HOUR / 2);
    assert_eq!(state.queue[0].owner, "cat");
    assert_eq!(store.check("A").await.unwrap().hold, None);

    let list = async |text, after, limit| -> Vec<String> {
        store.list(text, after, limit).await.unwrap().into_iter().map(|hold| hold.name).collect()
    };
    assert_eq!(list("", "", 9).await, ["C", "a", "b", "d%"]);
    assert_eq!(list("", "C", 2).await, ["a", "b"]);
    assert_eq!(list("bob", "", 9).await, ["d%"]);
    assert_eq!(list("%", "", 9).await, ["d%"]);
    for (text, after, found) in [
        ("", "", &["a"][..]),
        ("ann", "", &["a"]),
        ("cat", "", &["a"]),
        ("bob", "", &[]),
        ("", "a", &[]),
    ] {
        assert_eq!(store.list_queued(text, after, 9).await.unwrap(), found, "{text}");
    }
}

async fn a_program_is_shown_on_renewed_holds_and_is_no_node(db: &Database) {
    let options = Store::options().program("billing").node("node-1");
    let store = options.open(&db.address()).await.unwrap();
    let _renewed = store.lock("a").await.unwrap();
    store.lock("b").for_fixed_time(HOUR).await.unwrap();
    store.lock("c").clear_on_restart().for_fixed_time(HOUR).await.unwrap();

    let other = Store::options().node("billing").open(&db.address()).await.unwrap();
    let _unnamed = other.lock("d").await.unwrap();
    let holds = other.list("", "", 9).await.unwrap();
    let programs: Vec<_> = holds.iter().map(|hold| hold.program.as_deref()).collect();
    assert_eq!(programs, [Some("billing"), None, None, None]);
}

async fn tokens_rise_across_restarts(db: &Database) {
    let mut last = 0;
    for _ in 0..3 {
        let token = db.open().await.lock("x").await.unwrap().token();
        assert!(token > last);
        last = token;
    }
    for table in ["holds", "waits", "sessions WHERE id > 0"] {
        assert_eq!(db.number(&format!("SELECT COUNT(*) FROM lockset_{table}")).await, 0, "{table}");
    }
}

async fn waiters_are_granted_in_order_of_arrival(db: &Database) {
    let stores = [db.open().await, db.open().await, db.open().await];
    let first = stores[0].lock("x").await.unwrap();
    let mut waiters = Vec::new();
    for (ahead, store) in [2, 1, 1, 0, 2, 0, 1, 2].into_iter().enumerate() {
        let lock = stores[store].lock("x");
        waiters.push(tokio::spawn(async { lock.await.unwrap().token() }));
        until_queued(&stores[0], "x", ahead + 1).await;
    }
    drop(first);
    let tokens: Vec<_> = join_all(waiters).await.into_iter().map(Result::unwrap).collect();
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

async fn nothing_passes_a_waiter_for_several_names(db: &Database) {
    let (a, b) = db.open_two().await;
    let x = a.lock("x").await.unwrap();
    let both = spawn(b.lock_all(["x", "y"]));
    until_queued(&a, "y", 1).await;
    assert_eq!(held_names(&a).await, ["x"]);
    assert!(!is_free(&a, "y").await);
    drop(x);
    let _both = both.await.unwrap().unwrap();
    assert_eq!(held_names(&a).await, ["x", "y"]);
}

async fn overlapping_requests_exclude_each_other_without_deadlock(db: &Database) {
    let stores = join_all((0..4).map(|_| db.open())).await;
    let (holders, last_tokens) = &<([AtomicU64; 4], [AtomicU64; 4])>::default();
    join_all(stores.iter().cycle().zip(0..8).map(|(store, seed)| async move {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..15 {
            let from = random.usize(..4);
            let keys = [from, (from + random.usize(1..4)) % 4];
            let guard = store.lock_all(keys.map(|key| key.to_string())).await.unwrap();
            for key in keys {
                assert_eq!(holders[key].fetch_add(1, SeqCst), 0);
                assert!(last_tokens[key].swap(guard.token(), SeqCst) < guard.token());
            }
            sleep(Duration::from_millis(1)).await;
            keys.iter().for_each(|&key| holders[key].store(0, SeqCst));
        }
    }))
    .await;
}

async fn a_wait_that_ends_leaves_the_queue(db: &Database) {
    let (a, b) = db.open_two().await;
    let _x = a.lock("x").max_wait(Duration::from_nanos(1)).await.unwrap();
    let began = Instant::now();
    assert_eq!(b.lock_all(["x", "y"]).max_wait(MOMENT).await.unwrap_err(), StoreError::Busy);
    assert!(began.elapsed() >= MOMENT);
    assert!(is_free(&b, "y").await);

    let cancelled = spawn(b.lock_all(["x", "y"]));
    until_queued(&a, "y", 1).await;
    let behind = spawn(a.lock("y"));
    until_queued(&a, "y", 2).await;
    cancelled.abort();
    drop(behind.await.unwrap().unwrap());
    assert_eq!(a.check("x").await.unwrap().queue, []);
}

async fn retry_gives_up_without_taking_over(db: &Database) {
    let (a, b) = db.open_two().await;
    let (guard, began) = (a.lock("x").await.unwrap(), Instant::now());
    assert_eq!(b.lock("x").retry_every(MOMENT / 2, 3).await.unwrap_err(), StoreError::Busy);
    assert!(began.elapsed() >= MOMENT && !guard.is_lost());

    until_queued(&a, "x", 0).await;
    let patient = spawn(b.lock("x").retry());
    until_queued(&a, "x", 1).await;
    assert_eq!(guard.unlock().await, Ok(true));
    drop(patient.await.unwrap().unwrap());
}

async fn the_default_attempts_are_five_a_minute_apart(db: &Database) {
    let store = db.open().await;
    let _guard = store.lock("x").await.unwrap();
    let wait = async move {
        let began = tokio::time::Instant::now();
        (store.lock("x").retry().await.unwrap_err(), began.elapsed().as_secs())
    };
    let mut paused = tokio::runtime::Builder::new_current_thread();
    let waiter = std::thread::spawn(move || {
        paused.enable_time().start_paused(true).build().unwrap().block_on(wait)
    });
    assert_eq!(waiter.join().unwrap(), (StoreError::Busy, 4 * 60));
}

async fn takeover_stops_the_holder_and_passes_no_waiter(db: &Database) {
    let (a, b) = db.open_two().await;
    let stuck = a.lock("x").await.unwrap();
    let (bystander, nameless) = (a.lock("y").await.unwrap(), a.lock_all([""; 0]).await.unwrap());
    let ahead = spawn(a.lock("x"));
    until_queued(&a, "x", 1).await;
    let taker = spawn(b.lock("x").retry_every(MOMENT, 2).take_over());
    stuck.lost().await;
    assert!(!bystander.is_lost() && !nameless.is_lost());
    assert_eq!(stuck.unlock().await, Ok(false));
    let ahead = ahead.await.unwrap().unwrap().token();
    assert!(taker.await.unwrap().unwrap().token() > ahead);
}

async fn force_with_a_token_spares_the_successor(db: &Database) {
    let (a, b) = db.open_two().await;
    assert_eq!(b.force_release("x", None).await, Ok(false));
    let deaf = a.lock_all(["x", "y"]).await.unwrap();
    let token = deaf.token();
    assert_eq!(b.force_release("x", Some(token)).await, Ok(true));
    let successor = b.lock_all(["x", "y"]).await.unwrap();
    deaf.lost().await;
    assert_eq!(deaf.unlock().await, Ok(false));
    assert_eq!(a.force_release("x", Some(token)).await, Ok(false));
    assert_eq!(successor.unlock().await, Ok(true));
}

async fn a_running_holder_outlasts_its_lease(db: &Database) {
    let (a, b) = (db.open_exposed(2 * SECOND).await, db.open().await);
    let guard = a.lock("x").await.unwrap();
    // Not even a blocked executor keeps it from renewing.
    std::thread::sleep(3 * SECOND);
    assert!(!guard.is_lost() && !is_free(&b, "x").await);
    assert_eq!(guard.unlock().await, Ok(true));
}

async fn a_dead_holder_and_a_dead_waiter_are_passed(db: &Database) {
    let store = db.open().await;
    // What killed processes leave. Their sessions end by the database's clock, once it is set.
    db.execute(
        "INSERT INTO lockset_sessions VALUES (1, 9e15, 0), (2, 9e15, 0);
        INSERT INTO lockset_holds VALUES ('default', 'x', 3, 1, 1, 0, 0, NULL, 'holder', NULL);
        INSERT INTO lockset_waits VALUES ('default', 'x', 4, 2, 1, 0, 'waiter');
        UPDATE lockset_meta SET counter = 4",
    )
    .await;
    let next = spawn(store.lock("x"));
    until_queued(&store, "x", 2).await;
    db.execute("UPDATE lockset_sessions SET expires_at = 1 WHERE id = 1").await;
    sleep(MOMENT).await;
    assert!(!next.is_finished() && held_names(&store).await.is_empty());
    db.execute("UPDATE lockset_sessions SET expires_at = 1 WHERE id = 2").await;
    assert!(next.await.unwrap().unwrap().token() > 4);
    assert_eq!(db.number("SELECT COUNT(*) FROM lockset_waits").await, 0);
}

async fn tenants_share_no_names(db: &Database) {
    let open = async |tenant| Store::options().tenant(tenant).open(&db.address()).await.unwrap();
    let (a, b) = (open("a").await, open("A").await);
    let token = a.lock("x").for_fixed_time(HOUR).await.unwrap();
    assert!(is_free(&b, "x").await && held_names(&b).await.is_empty());
    assert_eq!(b.unlock("x", token).await, Ok(false));
    assert_eq!(b.renew("x", token, SECOND).await, Ok(false));
    assert_eq!(b.force_release("x", None).await, Ok(false));
    assert!(!is_free(&open("a").await, "x").await);
}

async fn names_are_compared_exactly(db: &Database) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut longest = || (0..1024).map(|_| random.alphanumeric()).collect::<String>();
    let (tenant, long_name) = (longest(), longest());
    let mut names = vec![
        "a",
        "A",
        "a ",
        " a",
        "\u{e9}",
        "e\u{301}",
        "1",
        "1.0",
        "01",
        "null",
        "NULL",
        "%",
        "_",
        "\\",
        "\"",
        "{a,b}",
        "[\"a\"]",
        "$1",
        "?",
        "{now}",
        "\n",
        "\\u0000",
        "\u{1f512}",
        "'; DROP TABLE lockset_holds; --",
        &long_name,
    ];
    let open = async || Store::options().tenant(&tenant).open(&db.address()).await.unwrap();
    let (a, b) = (open().await, open().await);
    let guards = join_all(names.iter().map(|name| a.try_lock(*name))).await;
    names.sort_unstable();
    assert_eq!(held_names(&b).await, names);
    for name in names {
        assert!(!is_free(&b, name).await, "{name}");
    }
    for guard in guards {
        assert_eq!(guard.unwrap().unwrap().unlock().await, Ok(true));
    }
    assert!(held_names(&b).await.is_empty());
}

async fn what_cannot_be_stored_is_refused(db: &Database) {
    fn is_invalid<T>(result: Result<T, StoreError>) -> bool {
        matches!(result, Err(StoreError::Invalid(_)))
    }
    let (store, address) = (db.open().await, db.address());
    for text in ["", "a\0b", &"x".repeat(1025)] {
        assert!(is_invalid(store.lock(text).await) && is_invalid(store.check(text).await));
        assert!(is_invalid(store.lock("x").owner(text).await));
        assert!(is_invalid(Store::options().tenant(text).open(&address).await));
    }
    let names = |count| (0..count).map(|n: u32| n.to_string());
    assert!(is_invalid(store.lock_all(names(10_001)).await));
    assert!(is_invalid(store.lock("x").for_fixed_time(Duration::ZERO).await));
    assert!(is_invalid(store.lock("x").clear_on_restart().for_fixed_time(HOUR).await));
    assert!(is_invalid(Store::options().lease(MOMENT).open(&address).await));
    assert_eq!(store.lock_all(names(10_000)).await.unwrap().unlock().await, Ok(true));
}

async fn it_works_without_a_tokio_runtime(db: &Database) {
    let address = db.address();
    let work = async move {
        let store = Store::open(&address).await?;
        let _guard = store.lock("x").await?;
        store.lock("x").max_wait(MOMENT).await.map(drop)
    };
    let second = std::thread::spawn(|| futures::executor::block_on(work)).join().unwrap();
    assert_eq!(second, Err(StoreError::Busy));
}
