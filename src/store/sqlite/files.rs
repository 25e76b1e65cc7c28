//! A SQLite file and the two beside it, `-wal` and `-shm`, which hold its latest commits.
//!
//! SQLite finds those two by the file's path. Processes that reach one file by two paths therefore
//! have a log each, and do not see each other's grants.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use crate::store::error::StoreError;

/// A device and an inode.
type FileId = (u64, u64);

/// The files as they were when a connection opened them.
pub(super) struct Files([(PathBuf, Option<FileId>); 3]);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    Removed,
    Replaced,
}

impl Files {
    pub fn at(path: &Path) -> Self {
        let [wal, shm] = log_paths(path);
        Self([path.into(), wal, shm].map(|path| {
            let id = file_id(&path);
            (path, id)
        }))
    }

    pub fn change(&self) -> Option<Change> {
        let changes = self.0.iter().filter_map(|(path, id)| match file_id(path) {
            found if found == *id => None,
            found => Some(found.map_or(Change::Removed, |_| Change::Replaced)),
        });
        changes.max()
    }
}

fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().as_ref().and_then(system::file_id)
}

/// SQLite follows symbolic links.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn log_paths(path: &Path) -> [PathBuf; 2] {
    let path = resolved(path);
    ["-wal", "-shm"].map(|suffix| {
        let mut name = path.clone().into_os_string();
        name.push(suffix);
        name.into()
    })
}

pub(super) fn has_log(path: &Path) -> bool {
    log_paths(path).iter().all(|path| path.exists())
}

pub(super) fn check_one_path(path: &Path) -> Result<(), StoreError> {
    let cause = if path.metadata().is_ok_and(|file| system::has_hard_link(&file)) {
        "its file has a hard link, and each path would have its own locks: remove the other path, \
        or make it a symbolic link"
    } else if is_mount_point(path) {
        "its file is mounted by itself, and would have other locks here than outside: mount its \
        directory instead"
    } else {
        return Ok(());
    };
    Err(StoreError::SetUp(cause.into()))
}

#[cfg(target_os = "linux")]
fn is_mount_point(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
    statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
fn is_mount_point(_: &Path) -> bool {
    false
}

/// Even to read, SQLite makes a log. One of a user who cannot write would stay, and shut out the rest.
pub(super) fn check_writable(path: &Path) -> Result<(), StoreError> {
    let cause = if system::is_denied(path) {
        "this user may not write to its file, which even reading needs: give the file and its \
        directory to a group of all its users, with chgrp and chmod g+w"
    } else if log_paths(path).iter().any(|log| system::is_denied(log)) {
        "this user may not write to the -wal or -shm file beside it: give them the owner, group \
        and mode of the store's file"
    } else if !has_log(path) && resolved(path).parent().is_some_and(system::is_denied) {
        "this user may not write to its directory, where SQLite keeps a log: allow that with chmod"
    } else {
        return Ok(());
    };
    Err(StoreError::SetUp(cause.into()))
}

/// Lets all who could replace a new file write to it. Whoever is left out is told by
/// [`check_writable`], so a failure here is no error.
pub(super) fn share_new(path: &Path) {
    let path = resolved(path);
    if let Some(Ok(directory)) = path.parent().map(Path::metadata) {
        system::share_like(&path, &directory);
    }
}

/// SQLite gives the log the mode of the main file, but not its group.
pub(super) fn share_log(path: &Path) {
    if let Ok(file) = path.metadata() {
        log_paths(path).iter().for_each(|log| _ = system::copy_group(log, &file));
    }
}

#[cfg(unix)]
mod system {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};

    use rustix::fs::{Access, AtFlags, CWD, accessat};
    use rustix::io::Errno;

    use super::*;

    pub fn file_id(file: &Metadata) -> Option<FileId> {
        Some((file.dev(), file.ino()))
    }

    pub fn has_hard_link(file: &Metadata) -> bool {
        file.is_file() && file.nlink() > 1
    }

    pub fn is_denied(path: &Path) -> bool {
        let access = accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS);
        matches!(access, Err(Errno::ACCESS | Errno::PERM | Errno::ROFS))
    }

    /// Returns whether `path` has the group now.
    pub fn copy_group(path: &Path, from: &Metadata) -> bool {
        path.metadata().is_ok_and(|file| file.gid() == from.gid())
            || lchown(path, None, Some(from.gid())).is_ok()
    }

    pub fn share_like(path: &Path, directory: &Metadata) {
        let has = |bit| directory.mode() & bit != 0;
        // In a sticky directory, such as /tmp, nobody may replace another's file.
        let added = match (has(0o1000), has(0o002), has(0o020)) {
            (false, true, _) => 0o066,
            (false, false, true) if copy_group(path, directory) => 0o060,
            _ => return,
        };
        if let Ok(file) = path.metadata() {
            let _ = set_permissions(path, Permissions::from_mode(file.mode() | added));
        }
    }
}

/// Windows does not remove a file that SQLite has open, and a file has the rights of its directory.
#[cfg(not(unix))]
mod system {
    use super::*;

    pub fn file_id(_: &Metadata) -> Option<FileId> {
        None
    }

    pub fn has_hard_link(_: &Metadata) -> bool {
        false
    }

    pub fn is_denied(_: &Path) -> bool {
        false
    }

    pub fn copy_group(_: &Path, _: &Metadata) -> bool {
        true
    }

    pub fn share_like(_: &Path, _: &Metadata) {}
}
