//! What can go wrong with a backlog's file.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use rusqlite::ErrorCode;

/// Why a [`Backlog`](super::Backlog) cannot be opened, written or read. Each variant has its path or,
/// if it is temporary, its directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BacklogError {
    /// Another `Backlog` has the file open, in this process or another.
    InUse(PathBuf),
    /// The file is something else. It has not been changed.
    NotABacklog(PathBuf),
    /// A later release wrote the file, in a format that this one does not know.
    Newer(PathBuf),
    /// The disk has no room.
    DiskFull(PathBuf),
    /// Anything else, with what the system or SQLite said.
    Io(PathBuf, String),
}

/// A [`BacklogError`] without its path.
#[derive(Debug)]
pub(super) enum Fault {
    InUse,
    NotABacklog,
    Newer,
    Full,
    Other(String),
}

impl Fault {
    pub fn at(self, path: &Path) -> BacklogError {
        let path = path.to_owned();
        match self {
            Self::InUse => BacklogError::InUse(path),
            Self::NotABacklog => BacklogError::NotABacklog(path),
            Self::Newer => BacklogError::Newer(path),
            Self::Full => BacklogError::DiskFull(path),
            Self::Other(cause) => BacklogError::Io(path, cause),
        }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::InUse,
            Some(ErrorCode::NotADatabase) => Self::NotABacklog,
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => Self::Full,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl fmt::Display for BacklogError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, problem) = match self {
            Self::InUse(path) => (path, "another process, or another `Backlog`, has it open"),
            Self::NotABacklog(path) => (path, "the file is not a backlog"),
            Self::Newer(path) => (path, "a later release of lockset wrote it"),
            Self::DiskFull(path) => (path, "the disk is full"),
            Self::Io(path, cause) => (path, cause.as_str()),
        };
        write!(f, "cannot use the backlog at {}: {problem}", path.display())
    }
}

impl std::error::Error for BacklogError {}
