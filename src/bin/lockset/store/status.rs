//! Exit statuses. Where `sysexits.h`, `timeout` or the shell has one for the case, it is the same.

use std::io::{self, ErrorKind};

use anyhow::{Error, Result};
use lockset::store::StoreError;
use rustix::process::Signal;

use super::secrets::say;

pub const DONE: u8 = 0;
pub const NOT_HELD: u8 = 1;
pub const UNAVAILABLE: u8 = 69;
pub const BUSY: u8 = 75;
pub const LOST: u8 = 76;
pub const TIMED_OUT: u8 = 124;
pub const CANNOT_RUN: u8 = 126;
pub const NOT_FOUND: u8 = 127;

pub fn of_signal(signal: i32) -> u8 {
    128 | signal as u8
}

/// Reports a program that could not be started.
pub fn cannot_run(program: &std::ffi::OsStr, error: &io::Error) -> u8 {
    say(format_args!("cannot run {}: {error}", program.display()));
    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }
}

/// Reports an error that has a status of its own, and gives back any other.
pub fn of_error(error: Error) -> Result<u8> {
    if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == ErrorKind::BrokenPipe) {
        return Ok(of_signal(Signal::PIPE.as_raw()));
    }
    let status = match error.downcast_ref() {
        Some(StoreError::Unavailable(_)) => UNAVAILABLE,
        Some(StoreError::Busy) => BUSY,
        Some(StoreError::Lost) => LOST,
        _ => return Err(error),
    };
    say(format_args!("{error:#}"));
    Ok(status)
}
