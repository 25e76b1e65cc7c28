//! Opens a SQLite file, if this process would share it safely with the others that use it.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags};

use super::files::{self, Files};
use crate::store::error::StoreError;
use crate::store::statement::{CONTENTION_LIMIT, Failure};

/// SQLite's own busy handler waits longer each time, so the longest waiter has the worst chance.
const RETRY_EVERY: Duration = Duration::from_micros(200);
/// How long another process may take to open or close the file, or to notice that its log is gone.
const SETTLING_LIMIT: Duration = Duration::from_secs(3);

pub(super) fn open(path: &Path, creates: bool) -> Result<(Connection, Files), Failure> {
    let began = Instant::now();
    loop {
        let attempt = try_to_open(path, creates)?;
        files::share_log(path);
        match attempt {
            Ok(connection) => return Ok((connection, Files::at(path))),
            Err(obstacle) if began.elapsed() > SETTLING_LIMIT => return Err(obstacle),
            Err(_) => {}
        }
        // Two processes that try at the same time can be in each other's way.
        let pause = ahash::RandomState::new().hash_one(std::process::id()) % 10_000;
        std::thread::sleep(Duration::from_micros(pause));
    }
}

/// The inner error may pass, if it is only that another process is opening or closing the file.
fn try_to_open(path: &Path, creates: bool) -> Result<Result<Connection, Failure>, Failure> {
    // If it cannot be told, SQLite gives the reason.
    let is_new = path.try_exists().is_ok_and(|exists| !exists);
    if is_new && !creates {
        return Err(StoreError::NotFound.into());
    }
    if !is_new {
        files::check_one_path(path)?;
        if let Err(error) = files::check_writable(path).and_then(|()| check_no_other_log(path)) {
            return Ok(Err(error.into()));
        }
    }
    let connection = connect(path, is_new).and_then(|connection| {
        if is_new {
            files::share_new(path);
        }
        set_up(connection, creates)
    });
    // Another user may just have made one of the files, and not yet have shared it.
    let is_denied = |error: &rusqlite::Error| {
        matches!(error.sqlite_error_code(), Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly))
    };
    match connection {
        Err(error) if is_denied(&error) && path.is_file() => Ok(Err(error.into())),
        other => Ok(Ok(other?)),
    }
}

fn set_up(mut connection: Connection, creates: bool) -> rusqlite::Result<Connection> {
    // SQLite settles for reading a file that it cannot write to, and the first read makes a log.
    if connection.is_readonly(MAIN_DB)? {
        let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_READONLY);
        return Err(rusqlite::Error::SqliteFailure(code, None));
    }
    connection.busy_handler(Some(wait_if_busy))?;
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
    // It settles for reading the log too. That shows before any wait for another writer.
    connection.busy_timeout(Duration::ZERO)?;
    match connection.execute_batch("BEGIN IMMEDIATE; ROLLBACK") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::ReadOnly) => return Err(error),
        _ => connection.busy_handler(Some(wait_if_busy))?,
    }
    Ok(connection)
}

fn wait_if_busy(tries: i32) -> bool {
    std::thread::sleep(RETRY_EVERY);
    RETRY_EVERY * tries.unsigned_abs() < CONTENTION_LIMIT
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
