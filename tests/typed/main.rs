//! The Lock, the Unlocks and the guards on typed records, through the public API.

mod cases;
mod executors;
mod panics;
mod promises;
mod replies;
mod signatures;
mod support;
mod traps;
mod user_code;
