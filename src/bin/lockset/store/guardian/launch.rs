//! The first moments of a guarded command. Since it announces itself before it runs, there is no
//! instant at which `lockset` can be killed and leave it unknown to the guardian.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{Access, access};

use super::Note;
use crate::store::status;

#[derive(clap::Args)]
pub struct Launch {
    pipe: RawFd,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Launch {
    pub fn run(self) -> Result<u8> {
        let announce = || {
            let pipe = File::options().write(true).open(format!("/dev/fd/{}", self.pipe))?;
            nix::unistd::close(self.pipe)?;
            Note::Held.send(pipe, std::process::id())
        };
        announce().ok().context("cannot reach the guardian process")?;
        let error = Command::new(&self.command[0]).args(&self.command[1..]).exec();
        Ok(status::cannot_run(&self.command[0], &error))
    }
}

/// Fails as starting `program` would, if it is missing or may not be run.
pub fn check_program(program: &OsStr) -> io::Result<()> {
    let check = |path: &Path| match access(path, Access::EXEC_OK) {
        Ok(()) if path.is_dir() => Err(ErrorKind::PermissionDenied.into()),
        allowed => Ok(allowed?),
    };
    if program.as_encoded_bytes().contains(&b'/') {
        return check(program.as_ref());
    }
    // Without the variable, the system has a list of its own.
    let is_found = std::env::var_os("PATH").is_none_or(|directories| {
        std::env::split_paths(&directories).any(|directory| check(&directory.join(program)).is_ok())
    });
    if is_found {
        return Ok(());
    }
    let mut why = "it is not on the PATH".to_owned();
    if Path::new(program).is_file() {
        why += &format!("; for the file here, write ./{}", program.display());
    }
    Err(io::Error::new(ErrorKind::NotFound, why))
}
