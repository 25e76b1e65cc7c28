//! The stream operators. Start from [`LockStreamExt`]; every option is on [`Lock`] or [`Process`].
//!
//! The other types here appear in the operators' signatures, and are rarely named.

mod checkpoint;
mod chunks;
pub(crate) mod desk;
mod drain;
mod error;
mod ext;
pub(crate) mod feed;
pub(crate) mod gate;
pub(crate) mod link;
mod lock;
mod locked;
pub(crate) mod mode;
mod options;
mod outputs;
mod process;
pub(crate) mod records;
mod retry;
pub(crate) mod section;
pub(crate) mod share;
pub(crate) mod tracking;
mod unlock;
mod unlock_by;
mod workers;

pub use checkpoint::Checkpoint;
pub use chunks::Chunks;
pub use error::{Error, HandedBack};
pub use ext::LockStreamExt;
pub use lock::Lock;
pub use locked::Locked;
pub use mode::{Cancelling, PassingErrors, Plain, Refusing};
pub use process::Process;
pub use records::{AllKeys, Items, OneKey, Records, Results};
pub use retry::Retry;
pub use section::{Attempt, Fallible, Simple};
pub use unlock::{Unlock, Unlockable};
pub use unlock_by::{StrictUnlockBy, UnlockBy};
