//! Locks in a store, from the shell.

mod exec;
mod fixed;
mod foreground;
pub mod guardian;
pub mod options;
pub mod secrets;
pub mod show;
mod signals;
pub mod status;

use std::process::ExitCode;

use anyhow::Result;

/// The environment variable in which a command finds its fencing token.
pub const TOKEN_VARIABLE: &str = "LOCKSET_TOKEN";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command under a named lock
    Exec(exec::Options),
    /// Take a lock for a fixed time, and print its token
    Lock(fixed::Lock),
    /// Free a lock, by its token or by force
    Unlock(fixed::Unlock),
    /// Extend a lock that was taken for a fixed time
    Touch(fixed::Touch),
    /// Show who holds a lock and who waits for it
    Check(show::Check),
    /// List the locks that are held
    List(show::List),
    #[command(hide = true)]
    InternalWatch(guardian::Watch),
    #[command(hide = true)]
    InternalLaunch(guardian::Launch),
}

impl Command {
    pub async fn run(self) -> Result<ExitCode> {
        let status = match self {
            Self::Exec(options) => exec::run(options).await,
            Self::Lock(lock) => lock.run().await,
            Self::Unlock(unlock) => unlock.run().await,
            Self::Touch(touch) => touch.run().await,
            Self::Check(check) => check.run().await,
            Self::List(list) => list.run().await,
            Self::InternalWatch(watch) => watch.run().await,
            Self::InternalLaunch(launch) => launch.run(),
        };
        status.or_else(status::of_error).map(ExitCode::from)
    }
}
