//! The error port.

use std::convert::Infallible;
use std::fmt;
use std::ops::{Deref, DerefMut};

use super::progress::{Origins, Position};
use crate::set::AnyHolds;
use crate::table::Reason;

/// Whatever can go wrong with a record `T`, from an input with errors `I`, in a section with
/// errors `S`.
///
/// Neither `Display` nor `Debug` prints the record, which may be personal data.
#[non_exhaustive]
pub enum Error<T, I = Infallible, S = Infallible> {
    /// An error from the input. It comes after every record that was read before it.
    Input(I),
    /// The Lock refused the record or cancelled its section, or an Unlock matched nothing.
    Lock {
        /// Why.
        reason: Reason,
        /// The record. If its section's lease ended, it still holds its keys.
        record: HandedBack<T>,
    },
    /// The record's section failed for good.
    Section {
        /// The error of its last attempt.
        error: S,
        /// The record, still holding its keys.
        record: HandedBack<T>,
    },
    /// Records have been skipped by a [snapshot](crate::Checkpoint::resume), and then the source or
    /// the key function has turned out to differ from what it was taken on. Nothing more is read.
    /// The checkpoint stays before those records, so store its snapshot and start again: they are
    /// then repeated. A Lock without the error port panics instead.
    SnapshotMismatch,
    /// The Lock's store is unavailable. No record comes with it, and none is lost: poll on.
    #[cfg(feature = "_store")]
    Store(crate::store::StoreError),
    /// The Lock's backlog cannot be written or read. No record comes with it, and none is lost: the
    /// input stops, and the backlog keeps trying. Poll on.
    #[cfg(feature = "spill")]
    Backlog(crate::spill::BacklogError),
    /// A record in the Lock's backlog no longer decodes, as after a change of its type.
    #[cfg(feature = "spill")]
    Undecodable {
        /// Why.
        error: String,
        /// The record as it was stored, holding its keys. A backlog in a file keeps it until it is
        /// settled.
        bytes: HandedBack<Vec<u8>>,
    },
    /// No key could be computed for these rows.
    #[cfg(feature = "arrow")]
    Key {
        /// Why.
        error: Box<crate::arrow::KeyError>,
        /// The rows.
        record: HandedBack<T>,
    },
}

/// A record that comes back in an [`Error`]. It derefs to the record.
///
/// After a failed section, or one whose lease ended, it still holds its keys, so nothing later on
/// them runs while you repair it or write it to a dead-letter queue. Then [`settle`](Self::settle)
/// it. Dropping it also lets the keys move on, but a [`Checkpoint`](crate::Checkpoint) then never
/// passes it.
pub struct HandedBack<T> {
    record: T,
    /// Dropped after the record, and before the keys.
    positions: Vec<Position>,
    keys: Option<Box<dyn AnyHolds>>,
    attempts: u32,
}

impl<T> HandedBack<T> {
    pub(crate) fn new(record: T) -> Self {
        Self { record, positions: Vec::new(), keys: None, attempts: 0 }
    }

    pub(super) fn with_positions(mut self, origins: &mut Origins) -> Self {
        self.positions.extend(origins.take_positions());
        self
    }

    pub(super) fn with_attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    pub(crate) fn with_keys(self, keys: Option<impl AnyHolds + 'static>) -> Self {
        Self { keys: keys.map(|keys| Box::new(keys) as _), ..self }
    }

    /// Says that the record has been dealt with: its keys move on, and it counts as finished.
    pub fn settle(mut self) -> T {
        self.positions.drain(..).for_each(Position::finish);
        self.record
    }

    /// Takes the record without finishing it: its keys move on, but a checkpoint stays before it.
    pub fn into_inner(self) -> T {
        self.record
    }

    /// Lets go of its keys without letting any record pass it. Its Lock hands back each later
    /// record on them, unrun and in order, with [`Reason::HeldBack`], until they are
    /// [resumed](crate::LockSet::resume). It does nothing if the record has no keys.
    pub fn hold_back(&mut self) {
        self.keys.take().into_iter().for_each(|keys| keys.hold_back(Reason::HeldBack));
    }

    /// Whether it still holds its keys.
    pub fn holds_keys(&self) -> bool {
        self.keys.is_some()
    }

    /// How many attempts at it began. With none, its section has had no effect.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }
}

/// Why a record that never started is handed back.
#[derive(Clone)]
pub enum Cause {
    Lock(Reason),
    #[cfg(feature = "arrow")]
    Key(crate::arrow::KeyError),
}

pub(super) const SNAPSHOT_MISMATCH: &str = "the source or the key function has changed since the \
    snapshot was taken: start again from the checkpoint's position, without the snapshot";

/// An error that comes with no record of the Lock's type.
pub enum Outage {
    /// The input does not match the checkpoint's snapshot.
    SnapshotMismatch,
    /// The store is unavailable.
    #[cfg(feature = "_store")]
    Store(crate::store::StoreError),
    /// The backlog cannot be written or read.
    #[cfg(feature = "spill")]
    Backlog(crate::spill::BacklogError),
    /// Why these bytes from the backlog do not decode.
    #[cfg(feature = "spill")]
    Undecodable(String, HandedBack<Vec<u8>>),
}

impl Outage {
    #[cfg_attr(not(feature = "spill"), allow(unused_variables))]
    pub(super) fn into_error<T, I, S>(self, origins: &mut Origins) -> Error<T, I, S> {
        match self {
            #[cfg(feature = "spill")]
            Self::Backlog(error) => Error::Backlog(error),
            #[cfg(feature = "spill")]
            Self::Undecodable(error, bytes) => {
                Error::Undecodable { error, bytes: bytes.with_positions(origins) }
            }
            Self::SnapshotMismatch => Error::SnapshotMismatch,
            #[cfg(feature = "_store")]
            Self::Store(error) => Error::Store(error),
        }
    }
}

impl<T, I, S> Error<T, I, S> {
    pub(super) fn new(cause: Cause, record: HandedBack<T>) -> Self {
        match cause {
            Cause::Lock(reason) => Self::Lock { reason, record },
            #[cfg(feature = "arrow")]
            Cause::Key(error) => Self::Key { error: Box::new(error), record },
        }
    }

    pub(crate) fn refused(reason: Reason, record: T) -> Self {
        Self::Lock { reason, record: HandedBack::new(record) }
    }

    #[cfg(feature = "arrow")]
    pub(crate) fn keyless(error: crate::arrow::KeyError, record: T) -> Self {
        Self::Key { error: Box::new(error), record: HandedBack::new(record) }
    }

    /// The reason, if the Lock handed the record back.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Lock { reason, .. } => Some(*reason),
            _ => None,
        }
    }

    /// The record, if one came with the error.
    pub fn into_record(self) -> Option<HandedBack<T>> {
        match self {
            Self::Input(_) | Self::SnapshotMismatch => None,
            #[cfg(feature = "_store")]
            Self::Store(_) => None,
            #[cfg(feature = "spill")]
            Self::Backlog(_) | Self::Undecodable { .. } => None,
            Self::Lock { record, .. } | Self::Section { record, .. } => Some(record),
            #[cfg(feature = "arrow")]
            Self::Key { record, .. } => Some(record),
        }
    }

    /// Holds back the keys that came with it, if any did.
    pub(super) fn hold_back(&mut self) {
        match self {
            Self::Lock { record, .. } | Self::Section { record, .. } => record.hold_back(),
            #[cfg(feature = "spill")]
            Self::Undecodable { bytes, .. } => bytes.hold_back(),
            _ => {}
        }
    }
}

impl<T> Deref for HandedBack<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.record
    }
}

impl<T> DerefMut for HandedBack<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.record
    }
}

impl<T> fmt::Debug for HandedBack<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandedBack")
            .field("holds_keys", &self.holds_keys())
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}

impl<T, I: fmt::Debug, S: fmt::Debug> fmt::Debug for Error<T, I, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (variant, cause): (_, &dyn fmt::Debug) = match self {
            Self::Input(error) => ("Input", error),
            Self::SnapshotMismatch => return f.write_str("SnapshotMismatch"),
            #[cfg(feature = "_store")]
            Self::Store(error) => ("Store", error),
            #[cfg(feature = "spill")]
            Self::Backlog(error) => ("Backlog", error),
            #[cfg(feature = "spill")]
            Self::Undecodable { error, .. } => ("Undecodable", error),
            Self::Lock { reason, .. } => ("Lock", reason),
            Self::Section { error, .. } => ("Section", error),
            #[cfg(feature = "arrow")]
            Self::Key { error, .. } => ("Key", error),
        };
        f.debug_tuple(variant).field(cause).finish()
    }
}

impl<T, I: fmt::Display, S: fmt::Display> fmt::Display for Error<T, I, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(error) => write!(f, "the input failed: {error}"),
            Self::SnapshotMismatch => f.write_str(SNAPSHOT_MISMATCH),
            #[cfg(feature = "_store")]
            Self::Store(error) => write!(f, "{error}"),
            #[cfg(feature = "spill")]
            Self::Backlog(error) => write!(f, "{error}"),
            #[cfg(feature = "spill")]
            Self::Undecodable { error, .. } => {
                write!(f, "a stored record no longer decodes: {error}")
            }
            Self::Lock { reason, .. } => write!(f, "a record was handed back: {reason}"),
            Self::Section { error, .. } => write!(f, "a section failed: {error}"),
            #[cfg(feature = "arrow")]
            Self::Key { error, .. } => write!(f, "rows were handed back: {error}"),
        }
    }
}

// The causes are in the message and not in `source`, so that they can be `String` or `anyhow::Error`.
impl<T, I: fmt::Debug + fmt::Display, S: fmt::Debug + fmt::Display> std::error::Error
    for Error<T, I, S>
{
}
