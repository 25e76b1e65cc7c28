//! The `lockset` command, run as a user runs it.

#![cfg(feature = "cli")]

mod failures;
mod formats;
mod int96;
mod jobs;
mod keys;
mod real_data;
mod sticky;
mod stopping;
mod support;
