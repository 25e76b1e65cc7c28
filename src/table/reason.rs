//! Why a record was handed back.

use std::fmt;

/// Why a Lock handed a record back, or a guard was refused or lost its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reason {
    /// It waited longer than `max_wait`.
    TimedOut,
    /// It had to wait, and the buffer was full.
    BufferFull,
    /// It had to wait, and `max_waiting_per_key` records were already waiting on one of its keys.
    KeyFull,
    /// Its lease ended.
    LeaseEnded,
    /// One of its keys was released by force.
    Forced,
    /// It was unfinished at a drain's deadline, or could not have had its next attempt before that.
    Drained,
    /// One of its keys is [held back](crate::AfterFailure::HoldBack), by its own failure or that of
    /// an earlier record.
    HeldBack,
    /// Its Lock is on a store, which cannot take a name as long as its key's, or so many names.
    KeyTooLong,
    /// It was meant to unlock a key, and matched no hold.
    Unmatched,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TimedOut => "the wait limit passed",
            Self::BufferFull => "the buffer is full",
            Self::KeyFull => "too many records are waiting on the key",
            Self::LeaseEnded => "the lease ended",
            Self::Forced => "the key was released by force",
            Self::Drained => "the drain's deadline passed",
            Self::HeldBack => "the key is held back after a failure",
            Self::KeyTooLong => "a key's name may have up to 1,024 bytes, and a record 10,000 keys",
            Self::Unmatched => "the unlock matched no hold",
        })
    }
}

impl std::error::Error for Reason {}
