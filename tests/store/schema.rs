//! What is stored, and its version.

use lockset::store::{Store, StoreError};

use crate::support::*;

on_stores!(both:
    version_1_opens_with_its_holds_and_tokens,
    a_store_is_created_only_if_that_is_allowed,
    a_newer_schema_is_refused_untouched;
    sqlite:
    a_new_store_has_the_pinned_schema,
    a_file_that_is_no_database_is_left_alone;
    postgres:
    a_transaction_marks_a_name_with_the_pinned_number,
    a_lock_reads_few_rows_of_a_table_that_was_analysed_empty
);

const VERSION_1: &str = include_str!("version_1.sql");

async fn version_1_opens_with_its_holds_and_tokens(db: &Database) {
    db.execute(VERSION_1).await;
    let store = Store::options().node("one").open(&db.address()).await.unwrap();
    assert_eq!(held_names(&store).await, ["accounts/7"]);
    assert!(store.lock("of-the-dead").await.unwrap().token() > 900);
    assert!(!is_free(&store, "accounts/7").await);
    assert_eq!(store.unlock("accounts/7", 700).await, Ok(true));
    assert_eq!(store.types().get("slot").await.unwrap().level, "site");
    // Processes of the first release go on using it.
    assert_eq!(db.number("SELECT version FROM lockset_meta").await, 1);
}

async fn a_store_is_created_only_if_that_is_allowed(db: &Database) {
    let existing = async || Store::options().create(false).open(&db.address()).await;
    assert_eq!(existing().await.unwrap_err(), StoreError::NotFound);
    let opened = futures::future::join_all((0..4).map(|_| db.open())).await;
    assert_eq!(opened.iter().filter(|store| store.is_new()).count(), 1);
    assert!(!existing().await.unwrap().is_new());
}

async fn a_newer_schema_is_refused_untouched(db: &Database) {
    db.execute(VERSION_1).await;
    let running = db.open().await;
    db.execute("UPDATE lockset_meta SET version = 99").await;
    let newer = StoreError::NewerSchema { found: 99, supported: 1 };
    assert_eq!(Store::options().node("one").open(&db.address()).await.unwrap_err(), newer);
    assert_eq!(running.unlock("accounts/7", 700).await.unwrap_err(), newer);
    assert_eq!(running.lock("of-the-dead").await.unwrap_err(), newer);
    assert_eq!(db.number("SELECT counter FROM lockset_meta").await, 900);
    assert_eq!(db.number("SELECT COUNT(*) FROM lockset_holds").await, 3);
}

#[cfg(feature = "sqlite")]
async fn a_new_store_has_the_pinned_schema(db: &Database) {
    let pinned = Database::sqlite().await;
    pinned.execute(VERSION_1).await;
    drop(db.open().await);
    let [new, pinned] = [db, &pinned].map(|db| {
        let query = "SELECT group_concat(sql, ';' ORDER BY name) FROM sqlite_master";
        let schema: String = db.connection().query_row(query, [], |row| row.get(0)).unwrap();
        schema.split_whitespace().collect::<Vec<_>>().join(" ").replace(" ;", ";")
    });
    assert_eq!(new, pinned);
}

#[cfg(feature = "sqlite")]
async fn a_file_that_is_no_database_is_left_alone(db: &Database) {
    let text = "not a database\n".repeat(100);
    std::fs::write(db.address(), &text).unwrap();
    assert!(matches!(Store::open(&db.address()).await, Err(StoreError::Unavailable(_))));
    assert_eq!(std::fs::read_to_string(db.address()).unwrap(), text);
}

#[cfg(feature = "postgres")]
async fn a_transaction_marks_a_name_with_the_pinned_number(db: &Database) {
    db.execute(VERSION_1).await;
    let (store, client) = (db.open().await, db.client().await);
    client.batch_execute("SELECT pg_advisory_lock_shared(896735711657131448)").await.unwrap();
    assert!(!is_free(&store, "x").await);
}

#[cfg(feature = "postgres")]
async fn a_lock_reads_few_rows_of_a_table_that_was_analysed_empty(db: &Database) {
    let store = db.open().await;
    db.execute("ALTER TABLE lockset_holds SET (autovacuum_enabled = false)").await;
    db.execute("VACUUM ANALYZE lockset_holds").await;
    let names = |prefix, count| (0..count).map(move |n: u32| format!("{prefix}{n}"));
    store.lock_all(names("many", 5000)).for_fixed_time(HOUR).await.unwrap();
    assert_eq!(store.lock_all(names("few", 100)).await.unwrap().unlock().await, Ok(true));
    // The server counts a connection's work by the time it has closed.
    drop(store);
    let count = async |what| {
        db.number(&format!(
            "SELECT {what} FROM pg_stat_user_tables WHERE relid = 'lockset_holds'::regclass"
        ))
        .await
    };
    until(async || count("n_tup_del").await >= 100).await;
    assert!(count("seq_tup_read + idx_tup_fetch").await < 1000);
}
