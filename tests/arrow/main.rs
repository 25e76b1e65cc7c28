//! The Arrow operators, through the public API.
#![cfg(feature = "arrow")]

mod binding;
mod cases;
mod columns;
mod failures;
mod keys;
mod memory;
mod promises;
mod samples;
mod support;
mod unlocks;
