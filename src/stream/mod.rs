//! The stream operators. Start from [`LockStreamExt`]; every option is on [`Lock`] or [`Process`].
//!
//! The other types here appear in the operators' signatures. [`Buffer`] and [`Mode`] are the bounds
//! for a function that takes any Lock.

// A record goes one way through four parts: `buffer`, `scheduler`, `runner` and `progress`.
// `intake` joins the first two to the table, for both operators: `lock` and `process`.
pub(crate) mod buffer;
pub(crate) mod error;
mod ext;
pub(crate) mod intake;
mod lend;
mod lock;
mod locked;
mod misuse;
mod mode;
mod options;
mod permit;
mod process;
pub(crate) mod progress;
mod record_options;
pub(crate) mod runner;
pub(crate) mod scheduler;
mod unlock;
mod unlock_by;

pub use buffer::{
    AllKeys, Buffer, Input, Keys, Many, One, Pairable, Records, Results, Unit, Unpartitioned,
};
pub use error::{Error, HandedBack};
pub use ext::LockStreamExt;
pub use lend::{Lender, Lent};
pub use lock::Lock;
pub use locked::Locked;
pub use mode::{Cancelling, Keep, Mode, PassingErrors, Plain, Refusing};
pub use process::{Process, Spawned};
pub use progress::{Checkpoint, Snapshot, SnapshotError};
pub use runner::{AfterFailure, Attempt, CanFail, Fallible, OnFailure, Section, WithAttempt};
pub use scheduler::{Quota, Retry};
pub use unlock::{Unlock, Unlockable};
pub use unlock_by::{StrictUnlockBy, UnlockBy};
