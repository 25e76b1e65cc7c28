//! Opens a backlog's SQLite file, privately and for one process.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};
use tempfile::TempPath;

use super::error::Fault;

/// "LkBl", which tells a backlog from any other SQLite file.
const APPLICATION_ID: i64 = 0x4c6b_426c;
const VERSION: i64 = 1;
/// Larger pages need fewer system calls for the long rows that a run has.
pub(super) const PAGE_SIZE: u64 = 32 << 10;

/// A row has consecutive entries of one run, whose numbers go from `first` to `last`.
const SCHEMA: &str = "
    CREATE TABLE pages (
        first INTEGER PRIMARY KEY,
        run INTEGER NOT NULL,
        last INTEGER NOT NULL,
        entries BLOB NOT NULL
    ) STRICT;
    CREATE INDEX pages_by_run ON pages (run, last);
";

/// A file that survives a crash. A journal, unlike a write-ahead log, writes a new page only once.
pub(super) fn open_lasting(path: &Path) -> Result<Connection, Fault> {
    // Closing any descriptor of a file frees the process's locks on it, so one that exists is left
    // to SQLite, which allows for that.
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    // It may have been made by `touch` or `mktemp`, to become a backlog now.
    #[cfg(unix)]
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    // An absolute path cannot be taken for `:memory:` or a URI.
    let connection = set_up(Connection::open_with_flags(std::path::absolute(path)?, FLAGS)?)?;
    connection.execute_batch("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL")?;
    Ok(connection)
}

/// A file with no name. Where an open file cannot lose its name, that is returned, to drop later.
pub(super) fn open_temporary(directory: &Path) -> Result<(Connection, Option<TempPath>), Fault> {
    let file = tempfile::Builder::new().prefix("lockset-backlog-").tempfile_in(directory)?;
    let path = file.into_temp_path();
    let connection = Connection::open_with_flags(&path, FLAGS)?;
    let path = std::fs::remove_file(&path).is_err().then_some(path);
    connection.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")?;
    Ok((set_up(connection)?, path))
}

const FLAGS: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// Takes the file's lock for as long as the connection lasts, and checks or makes its schema.
fn set_up(connection: Connection) -> Result<Connection, Fault> {
    connection.busy_timeout(Duration::ZERO)?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")?;
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    let tables = number("SELECT count(*) FROM sqlite_schema")?;
    let making = match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (APPLICATION_ID, VERSION) => "BEGIN EXCLUSIVE; COMMIT".to_owned(),
        (APPLICATION_ID, later) if later > VERSION => return Err(Fault::Newer),
        (0, 0) if tables == 0 => format!(
            "PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL; BEGIN EXCLUSIVE; {SCHEMA}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT"
        ),
        _ => return Err(Fault::NotABacklog),
    };
    connection.execute_batch(&making)?;
    Ok(connection)
}

/// The space that is left for an ordinary user on the disk that has `path`, if that can be told.
#[cfg(unix)]
pub(super) fn space_left(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok()?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
pub(super) fn space_left(_: &Path) -> Option<u64> {
    None
}
