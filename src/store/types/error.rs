//! What can go wrong with a lock type.

use std::fmt;

use crate::store::StoreError;

/// Why the catalogue did not do what was asked. Unless it says otherwise, a variant holds a type's id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TypeError {
    /// The store failed, a value cannot be stored, or the lock is [busy](StoreError::Busy).
    Store(StoreError),
    /// There is no such type.
    Unknown(String),
    /// The id is taken.
    Exists(String),
    /// The type is deleted, and must be recovered first.
    Deleted(String),
    /// Only a deleted type can be recovered or purged.
    NotDeleted(String),
    /// The application declares the type, so it cannot be deleted or moved to another level.
    BuiltIn(String),
    /// The type cannot change its scope or be purged while its locks are held or waited for.
    InUse(String),
    /// A type would be at a level that the hierarchy lacks.
    UnknownLevel {
        /// The type.
        id: String,
        /// Its level.
        level: String,
    },
    /// The caller's position does not have exactly one value, which is not empty, for this level.
    Position(String),
    /// This tenant has no types to copy.
    NothingToCopy(String),
    /// The catalogue is no longer [at the revision](super::LockTypes::at_revision) that was named.
    Changed,
}

impl From<StoreError> for TypeError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl fmt::Display for TypeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(error) => error.fmt(f),
            Self::Unknown(id) => write!(f, "there is no lock type {id:?}"),
            Self::Exists(id) => write!(f, "the lock type {id:?} already exists"),
            Self::Deleted(id) => write!(f, "the lock type {id:?} is deleted: recover it first"),
            Self::NotDeleted(id) => write!(f, "the lock type {id:?} is not deleted"),
            Self::BuiltIn(id) => write!(
                f,
                "the lock type {id:?} is built in: only its description and wait limit can change"
            ),
            Self::InUse(id) => {
                write!(f, "the lock type {id:?} is in use: try again when its locks are free")
            }
            Self::UnknownLevel { id, level } => {
                write!(f, "the lock type {id:?} needs a level {level:?}, which the hierarchy lacks")
            }
            Self::Position(level) => write!(f, "the position needs one value for {level:?}"),
            Self::NothingToCopy(tenant) => write!(f, "the tenant {tenant:?} has no lock types"),
            Self::Changed => f.write_str("the lock types have changed since they were read"),
        }
    }
}

impl std::error::Error for TypeError {}
