//! What can go wrong with a store.

use std::fmt;

/// Why a store did not do what was asked. It never holds a password or a lock's name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreError {
    /// The path or URL cannot be used.
    Address(String),
    /// There is no store at the address, and none was to be [created](super::StoreOptions::create).
    NotFound,
    /// As the database or the file is set up, the store would not work or could grant a name twice.
    /// The text says what to change.
    SetUp(String),
    /// The database could not be reached, or failed. A later try may work.
    Unavailable(String),
    /// The database was set up by a later release, and has been left untouched.
    NewerSchema {
        /// The version of its schema.
        found: i64,
        /// The latest that this release knows.
        supported: i64,
    },
    /// A name, tenant, owner or duration cannot be stored.
    Invalid(String),
    /// The lock is held, and the request did not wait, or waited as long as it was allowed to.
    Busy,
    /// The hold ended before it could be used: its lease ran out, or it was released by force.
    Lost,
    /// The transaction is on another database than the store.
    OtherDatabase,
    /// The name is of a [lock type](super::types) whose scope has changed since. Ask the type again.
    ScopeChanged,
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(cause) => write!(f, "the store's address is wrong: {cause}"),
            Self::NotFound => f.write_str("there is no store at this address: check its spelling"),
            Self::SetUp(cause) => write!(f, "the store cannot be used: {cause}"),
            Self::Unavailable(cause) => write!(f, "the store is unavailable: {cause}"),
            Self::NewerSchema { found, supported } => write!(
                f,
                "the store's schema is version {found}, and this release knows up to {supported}: upgrade lockset"
            ),
            Self::Invalid(cause) => f.write_str(cause),
            Self::Busy => f.write_str("the lock is held"),
            Self::Lost => crate::Lost.fmt(f),
            Self::OtherDatabase => f.write_str("the transaction is not on the store's database"),
            Self::ScopeChanged => f.write_str(
                "the scope of the lock's type has changed: ask the type for the name again",
            ),
        }
    }
}

impl std::error::Error for StoreError {}

/// The most bytes in a name, tenant, owner or node. Two of them fit in one of PostgreSQL's index entries.
pub(super) const MAX_TEXT_BYTES: usize = 1024;

/// Checks text that is to be stored. `what` names it in the error.
pub(super) fn check_text(what: &str, text: &str) -> Result<(), StoreError> {
    let fault = match text.len() {
        0 => "is empty".to_owned(),
        bytes if bytes > MAX_TEXT_BYTES => {
            format!("has {bytes} bytes, and the limit is {MAX_TEXT_BYTES}")
        }
        _ if text.contains('\0') => "contains a NUL character".to_owned(),
        _ => return Ok(()),
    };
    Err(StoreError::Invalid(format!("the {what} {fault}")))
}

/// A duration in the store's unit, rounded up. A century stands for any longer.
pub(super) fn millis(duration: std::time::Duration) -> i64 {
    const CENTURY: u128 = 100 * 366 * 24 * 3600 * 1000;
    duration.as_nanos().div_ceil(1_000_000).min(CENTURY) as i64
}
