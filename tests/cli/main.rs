//! The `lockset` command, run as a user runs it.

#![cfg(feature = "cli")]

mod delimited;
mod failures;
mod faults;
mod formats;
mod int96;
mod jobs;
mod journal;
mod json;
mod keys;
mod killed;
mod progress;
#[cfg(feature = "test-extras")]
mod real_data;
mod spill;
mod sticky;
mod stopping;
mod strays;
mod support;
