//! Locks in the caller's own transaction.

#[cfg(feature = "postgres")]
use lockset::store::tokio_postgres::IsolationLevel;
use lockset::store::{Store, StoreError, Transaction};

use crate::support::*;

on_stores!(both:
    a_lock_commits_and_rolls_back_with_the_transaction,
    an_unlock_commits_and_rolls_back_with_the_transaction,
    a_lock_is_held_until_the_transaction_ends,
    a_held_name_is_busy,
    a_transaction_on_another_database_is_refused;
    postgres:
    an_open_transaction_stalls_no_other_name,
    under_repeatable_read_a_waiter_sees_what_the_holder_wrote,
    the_clock_runs_on_in_a_transaction
);

#[derive(Clone, Copy)]
enum Act {
    Lock,
    Unlock(u64),
    Hold,
}

impl Act {
    /// Acts on the name `x`, and returns the token.
    async fn on(self, store: &Store, transaction: impl Transaction) -> Result<u64, StoreError> {
        let lock = store.lock("x").max_wait(MOMENT);
        match self {
            Self::Lock => lock.for_fixed_time_in(transaction, HOUR).await,
            Self::Hold => lock.until_end_of(transaction).await,
            Self::Unlock(token) => store
                .unlock_in(transaction, "x", token)
                .await?
                .then_some(token)
                .ok_or(StoreError::Lost),
        }
    }

    /// Acts in a transaction, and ends it after `meanwhile`.
    async fn in_transaction(
        self,
        db: &Database,
        store: &Store,
        commits: bool,
        meanwhile: impl AsyncFnOnce(),
    ) -> Result<u64, StoreError> {
        let token;
        match db {
            #[cfg(feature = "sqlite")]
            Database::Sqlite(_) => {
                let mut connection = db.connection();
                let behavior = lockset::store::rusqlite::TransactionBehavior::Immediate;
                let transaction = connection.transaction_with_behavior(behavior).unwrap();
                token = self.on(store, &transaction).await;
                meanwhile().await;
                if commits { transaction.commit() } else { transaction.rollback() }.unwrap();
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(..) => {
                let mut client = db.client().await;
                let builder =
                    client.build_transaction().isolation_level(IsolationLevel::RepeatableRead);
                let transaction = builder.start().await.unwrap();
                token = self.on(store, &transaction).await;
                meanwhile().await;
                if commits { transaction.commit().await } else { transaction.rollback().await }
                    .unwrap();
            }
        }
        token
    }
}

async fn a_lock_commits_and_rolls_back_with_the_transaction(db: &Database) {
    let store = db.open().await;
    Act::Lock.in_transaction(db, &store, false, async || {}).await.unwrap();
    assert!(is_free(&store, "x").await);
    let token = Act::Lock.in_transaction(db, &store, true, async || {}).await.unwrap();
    assert!(!is_free(&store, "x").await);
    assert_eq!(store.unlock("x", token).await, Ok(true));
    assert!(store.lock("x").await.unwrap().token() > token);
}

async fn an_unlock_commits_and_rolls_back_with_the_transaction(db: &Database) {
    let store = db.open().await;
    let token = store.lock("x").for_fixed_time(HOUR).await.unwrap();
    let unlock = async |token, commits| {
        Act::Unlock(token).in_transaction(db, &store, commits, async || {}).await
    };
    assert_eq!(unlock(token + 1, true).await, Err(StoreError::Lost));
    assert_eq!(unlock(token, false).await, Ok(token));
    assert!(!is_free(&store, "x").await);
    assert_eq!(unlock(token, true).await, Ok(token));
    assert!(is_free(&store, "x").await);
}

async fn a_lock_is_held_until_the_transaction_ends(db: &Database) {
    let (a, b) = db.open_two().await;
    for (act, commits) in [(Act::Hold, true), (Act::Hold, false), (Act::Lock, false)] {
        let mut next = None;
        let meanwhile = async || {
            let waiter = next.insert(spawn(b.lock("x")));
            tokio::time::sleep(MOMENT).await;
            assert!(!waiter.is_finished());
        };
        let token = act.in_transaction(db, &a, commits, meanwhile).await.unwrap();
        let next = next.unwrap().await.unwrap().unwrap();
        assert!(next.token() > token || !commits);
        next.unlock().await.unwrap();
    }
}

async fn a_held_name_is_busy(db: &Database) {
    let store = db.open().await;
    let guard = store.lock("x").await.unwrap();
    for act in [Act::Hold, Act::Lock] {
        assert_eq!(act.in_transaction(db, &store, true, async || {}).await, Err(StoreError::Busy));
    }
    assert_eq!(guard.unlock().await, Ok(true));
}

async fn a_transaction_on_another_database_is_refused(db: &Database) {
    let store = db.open().await;
    db.execute("UPDATE lockset_meta SET id = id + 1").await;
    for act in [Act::Hold, Act::Lock, Act::Unlock(1)] {
        let refused = act.in_transaction(db, &store, true, async || {}).await;
        assert_eq!(refused, Err(StoreError::OtherDatabase));
    }
    assert!(held_names(&store).await.is_empty());
}

#[cfg(feature = "postgres")]
async fn an_open_transaction_stalls_no_other_name(db: &Database) {
    let (a, b) = db.open_two().await;
    // It expires while the transaction that unlocks it has its row.
    let token = a.lock("x").for_fixed_time(2 * SECOND).await.unwrap();
    for act in [Act::Unlock(token), Act::Hold, Act::Lock] {
        let meanwhile = async || {
            until(async || held_names(&a).await.is_empty()).await;
            let (x, y) = tokio::join!(b.lock("x").max_wait(MOMENT), b.lock("y"));
            assert_eq!(x.unwrap_err(), StoreError::Busy);
            assert_eq!(y.unwrap().unlock().await, Ok(true));
            assert!(b.check("x").await.unwrap().in_transaction);
        };
        act.in_transaction(db, &a, false, meanwhile).await.unwrap();
    }
}

#[cfg(feature = "postgres")]
async fn under_repeatable_read_a_waiter_sees_what_the_holder_wrote(db: &Database) {
    let store = db.open().await;
    db.execute("CREATE TABLE counter AS SELECT 0::bigint AS n").await;
    let levels = [
        IsolationLevel::RepeatableRead,
        IsolationLevel::Serializable,
        IsolationLevel::ReadCommitted,
    ];
    let increments = levels.map(async |level| {
        let mut client = db.client().await;
        for _ in 0..5 {
            let transaction =
                client.build_transaction().isolation_level(level).start().await.unwrap();
            store.lock("x").until_end_of(&transaction).await.unwrap();
            let n: i64 = transaction.query_one("SELECT n FROM counter", &[]).await.unwrap().get(0);
            transaction.execute("UPDATE counter SET n = $1", &[&(n + 1)]).await.unwrap();
            transaction.commit().await.unwrap();
        }
    });
    futures::future::join_all(increments).await;
    assert_eq!(db.number("SELECT n FROM counter").await, 15);
}

#[cfg(feature = "postgres")]
async fn the_clock_runs_on_in_a_transaction(db: &Database) {
    let (store, mut client) = (db.open().await, db.client().await);
    let token = store.lock("x").for_fixed_time(MOMENT).await.unwrap();
    let transaction = client.transaction().await.unwrap();
    tokio::time::sleep(2 * MOMENT).await;
    assert_eq!(store.unlock_in(&transaction, "x", token).await, Ok(false));
}
