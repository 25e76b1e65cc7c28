//! Opens a SQLite file, if this process would share it safely with the others that use it.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, MAIN_DB, OpenFlags};

use super::files::{self, Files};
use crate::store::error::StoreError;
use crate::store::statement::{CONTENTION_LIMIT, Failure};

/// SQLite's own busy handler waits longer each time, so the longest waiter has the worst chance.
const RETRY_EVERY: Duration = Duration::from_micros(200);
/// How long another process may take to open or close the file, or to notice that its log is gone.
const SETTLING_LIMIT: Duration = Duration::from_secs(3);

pub(super) fn open(path: &Path, creates: bool) -> Result<(Connection, Files), Failure> {
    // If it cannot be told, SQLite gives the reason.
    let is_new = path.try_exists().is_ok_and(|exists| !exists);
    if is_new && !creates {
        return Err(StoreError::NotFound.into());
    }
    if !is_new {
        files::check_one_path(path)?;
        wait_until_usable(path)?;
    }
    let mut connection = connect(path, is_new)?;
    if is_new {
        files::share_new(path);
    }
    // Another user has just created it, and may be about to share it.
    if connection.is_readonly(MAIN_DB)? {
        return Err(Failure::Contended);
    }
    connection.busy_handler(Some(|tries: i32| {
        std::thread::sleep(RETRY_EVERY);
        RETRY_EVERY * tries.unsigned_abs() < CONTENTION_LIMIT
    }))?;
    connection.set_prepared_statement_cache_capacity(64);
    // With a rollback journal, a commit is the removal of a file, which only EXTRA flushes.
    connection.pragma_update(None, "synchronous", "EXTRA")?;
    // On macOS a plain fsync stops at the drive's cache.
    connection.pragma_update(None, "fullfsync", true)?;
    // The journal mode is stored in the file, so an application's own database keeps its own.
    if creates && page_count(&connection)? == 0 {
        connection.pragma_update(None, "journal_mode", "WAL")?;
    }
    // A read opens the log.
    page_count(&connection)?;
    files::share_log(path);
    Ok((connection, Files::at(path)))
}

fn connect(path: &Path, creates: bool) -> rusqlite::Result<Connection> {
    let mut flags = OpenFlags::default();
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, creates);
    Connection::open_with_flags(path, flags).map_err(|error| match error {
        // The message repeats the path, which may be a misspelt URL.
        rusqlite::Error::SqliteFailure(code, _) => rusqlite::Error::SqliteFailure(code, None),
        other => other,
    })
}

fn page_count(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_row("PRAGMA page_count", [], |row| row.get(0))
}

fn wait_until_usable(path: &Path) -> Result<(), StoreError> {
    let began = Instant::now();
    loop {
        match files::check_writable(path).and_then(|()| check_no_other_log(path)) {
            Err(_) if began.elapsed() < SETTLING_LIMIT => {}
            checked => return checked,
        }
        // Two processes that look at the same time are in each other's way.
        let pause = ahash::RandomState::new().hash_one(std::process::id()) % 10_000;
        std::thread::sleep(Duration::from_micros(pause));
    }
}

/// A connection that uses a log keeps a shared lock on the main file. So if there is no log at this
/// path and the file cannot be locked exclusively, someone is using a log that this process cannot see.
fn check_no_other_log(path: &Path) -> Result<(), StoreError> {
    let lock_exclusively = || {
        let connection = connect(path, false)?;
        connection.busy_timeout(Duration::ZERO)?;
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
        Ok(page_count(&connection)?)
    };
    // Opening in earnest reports any other failure.
    if files::has_log(path) || !matches!(lock_exclusively(), Err(Failure::Contended)) {
        return Ok(());
    }
    Err(StoreError::Unavailable(
        "another connection keeps its file locked, or uses it with a write-ahead log that is not \
        beside it: if the file was moved, or its -wal or -shm removed, stop the processes that have it open"
            .into(),
    ))
}
