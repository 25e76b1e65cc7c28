//! A store that is shared with release 0.1.0, whose part is played by what it reads and writes.

use lockset::store::Store;

use crate::support::*;

on_stores!(both:
    the_releases_exclude_each_other_and_share_one_counter,
    the_earlier_release_may_purge_the_rows_of_hosts;
    postgres:
    the_releases_take_turns_under_one_latch
);

/// Opens a session, purges those that have expired, and takes the name if no row has it and nobody
/// waits for it. Returns the token.
async fn try_lock_as_earlier(db: &Database, name: &str) -> Option<u64> {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let expired = format!("SELECT id FROM lockset_sessions WHERE expires_at <= {now}");
    db.execute(&format!(
        "BEGIN; UPDATE lockset_meta SET counter = counter + 2;
        INSERT INTO lockset_sessions SELECT counter - 1, {now} + 30000, 0 FROM lockset_meta;
        DELETE FROM lockset_holds WHERE expires_at <= {now} OR expires_at IS NULL AND session IN ({expired});
        DELETE FROM lockset_sessions WHERE id IN ({expired});
        INSERT INTO lockset_holds SELECT 'default', '{name}', counter, counter - 1, 1, {now}, 0, NULL, 'earlier', NULL
            FROM lockset_meta WHERE NOT EXISTS (SELECT 1 FROM lockset_holds WHERE name = '{name}')
            AND NOT EXISTS (SELECT 1 FROM lockset_waits WHERE name = '{name}');
        COMMIT"
    ))
    .await;
    let token = format!(
        "SELECT COALESCE(MAX(token), 0) FROM lockset_holds WHERE name = '{name}' AND owner = 'earlier'"
    );
    Some(db.number(&token).await as u64).filter(|token| *token > 0)
}

async fn open_version_1(db: &Database) -> Store {
    db.execute(include_str!("version_1.sql")).await;
    db.open().await
}

async fn the_releases_exclude_each_other_and_share_one_counter(db: &Database) {
    let store = open_version_1(db).await;
    let guard = store.lock("job").await.unwrap();
    let fixed = store.lock("fixed").for_fixed_time(HOUR).await.unwrap();
    for name in ["job", "fixed"] {
        assert_eq!(try_lock_as_earlier(db, name).await, None);
    }
    assert!(guard.unlock().await.unwrap());

    let earlier = try_lock_as_earlier(db, "job").await.unwrap();
    assert!(earlier > fixed && !is_free(&store, "job").await);
    let waiter = spawn(store.lock("job"));
    until_queued(&store, "job", 1).await;
    db.execute("DELETE FROM lockset_holds WHERE owner = 'earlier'").await;
    assert!(waiter.await.unwrap().unwrap().token() > earlier);
}

async fn the_earlier_release_may_purge_the_rows_of_hosts(db: &Database) {
    let store = open_version_1(db).await;
    let guard = store.lock("job").await.unwrap();
    db.execute("UPDATE lockset_sessions SET expires_at = 0 WHERE id < 0").await;
    assert_eq!(try_lock_as_earlier(db, "job").await, None);
    assert!(is_free(&store, "other").await);
    assert_eq!(db.number("SELECT COUNT(*) FROM lockset_sessions WHERE id < 0").await, 1);
    assert!(guard.unlock().await.unwrap());
}

#[cfg(feature = "postgres")]
async fn the_releases_take_turns_under_one_latch(db: &Database) {
    let (store, earlier) = (db.open().await, db.client().await);
    let latch = "BEGIN; SELECT pg_advisory_xact_lock(1819239275, id::int) FROM lockset_meta";
    earlier.batch_execute(latch).await.unwrap();
    let waiter = spawn(store.lock("job"));
    tokio::time::sleep(MOMENT).await;
    assert!(!waiter.is_finished());
    earlier.batch_execute("COMMIT").await.unwrap();
    assert!(waiter.await.unwrap().is_ok());
}
