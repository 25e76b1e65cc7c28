#![doc = include_str!("../../docs/spill.md")]

// The Lock's side is `spiller/`. It sends messages through `channel` to the `worker`, which is on a
// thread of its own and keeps `pages` of entries in SQLite.
#[cfg(feature = "arrow")]
mod arrow;
mod backlog;
mod channel;
mod entry;
mod error;
mod file;
pub(crate) mod manual;
mod open_file;
mod pages;
mod spiller;
mod typed;
mod worker;

pub use backlog::Backlog;
pub use error::BacklogError;
