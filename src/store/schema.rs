//! Creates the store's tables, or checks that they are of a version that this release knows.

use super::db::Db;
use super::error::StoreError;
use super::sql;
use super::statement::{Failure, Row, last, step};

async fn exists(db: &mut Db) -> Result<bool, Failure> {
    let [tables] = last(db.run(vec![step!(sql::HAS_SCHEMA)]).await?);
    Ok(!tables.is_empty())
}

/// Makes sure that the address has the store that was meant, and returns whether it had to be created.
pub(super) async fn find_or_create(db: &mut Db, creates: bool) -> Result<bool, Failure> {
    let may_create = creates && !exists(db).await?;
    if may_create {
        #[cfg(feature = "postgres")]
        if let Some(db) = db.as_postgres() {
            super::postgres::check_environment(db).await?;
        }
        db.run(vec![step!(sql::BEGIN), step!(sql::SETUP_LATCH)]).await?;
    }
    #[cfg(feature = "postgres")]
    if let Some(db) = db.as_postgres() {
        super::postgres::check_search_path(db).await?;
    }
    if !may_create {
        return Ok(false);
    }
    // Another process may have created it while this one waited for a latch.
    let is_new = !exists(db).await?;
    if is_new {
        // One at a time, since a statement cannot be prepared before its table exists.
        for &statement in sql::SCHEMA {
            db.run(vec![step!(statement)]).await?;
        }
        let id =
            1 + (ahash::RandomState::new().hash_one(std::process::id()) % i32::MAX as u64) as i64;
        db.run(vec![step!(sql::WRITE_META, sql::VERSION, id)]).await?;
    }
    db.run(vec![step!(sql::COMMIT)]).await.map(|_| is_new)
}

/// Returns the store's id, a random number that tells it from any other.
pub(super) async fn open(db: &mut Db) -> Result<i64, Failure> {
    if !exists(db).await? {
        return Err(StoreError::NotFound.into());
    }
    let [version] = last(db.run(vec![step!(sql::READ_VERSION)]).await?);
    refuse_newer(first_int(&version)?)?;
    #[cfg(feature = "postgres")]
    if let Some(db) = db.as_postgres() {
        super::postgres::allow_publication(db).await?;
    }
    first_int(&last::<1>(db.run(vec![step!(sql::READ_ID)]).await?)[0])
}

pub(super) fn refuse_newer(found: i64) -> Result<(), StoreError> {
    if found > sql::VERSION {
        return Err(StoreError::NewerSchema { found, supported: sql::VERSION });
    }
    Ok(())
}

/// The first column of what was read from the one row of `lockset_meta`.
pub(super) fn first_int(rows: &[Row]) -> Result<i64, Failure> {
    Ok(rows
        .first()
        .ok_or_else(|| StoreError::Unavailable("the table lockset_meta is empty".into()))?
        .int(0))
}

/// The number by which a caller's open transaction marks a name. It is FNV-1a, so it never changes.
pub(super) fn mark(store_id: i64, tenant: &str, name: &str) -> i64 {
    let bytes =
        store_id.to_le_bytes().into_iter().chain(tenant.bytes()).chain([0]).chain(name.bytes());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    (hash >> 1) as i64
}
