//! `lock`, `unlock` and `touch`: holds that outlive the process that took them.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use lockset::store::Store;

use super::options::{Request, StoreArguments};
use super::secrets::say;
use super::signals::Signals;
use super::status;
use crate::duration::parse_positive_duration;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  token=$(lockset lock --store locks.db --lease 60s deploy)
  lockset unlock --store locks.db deploy --token $token

Exit status: 0 taken, 2 bad usage, 69 the store is unavailable, 75 the lock is busy.")]
pub struct Lock {
    #[command(flatten)]
    store: StoreArguments,

    #[command(flatten)]
    request: Request,

    /// How long the lock lasts unless it is touched or unlocked, such as 60s
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration)]
    lease: Duration,
}

impl Lock {
    pub async fn run(self) -> Result<u8> {
        let store = self.store.open().await?;
        let mut signals = Signals::catch()?;
        let taken = self.request.make(&store, async |lock| lock.for_fixed_time(self.lease).await);
        let token = tokio::select! {
            token = taken => token?,
            signal = signals.next() => return Ok(status::of_signal(signal.as_raw())),
        };
        if let Err(error) = writeln!(io::stdout(), "{token}") {
            // Nobody has the token, so nobody else would.
            store.unlock(&self.request.name, token).await?;
            return Err(error.into());
        }
        Ok(status::DONE)
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 freed, 1 there was no such hold, 2 bad usage, 69 the store is unavailable.")]
pub struct Unlock {
    #[command(flatten)]
    store: StoreArguments,

    /// The lock's name
    name: String,

    /// The token that `lockset lock` printed
    #[arg(short, long, required_unless_present = "force")]
    token: Option<u64>,

    /// Take it from any holder, whose command is killed; with --token, only from that holder
    #[arg(long)]
    force: bool,
}

impl Unlock {
    pub async fn run(self) -> Result<u8> {
        let store = self.store.open_existing().await?;
        let was_freed = match self.token {
            Some(token) if !self.force => store.unlock(&self.name, token).await?,
            token => store.force_release(&self.name, token).await?,
        };
        if was_freed { Ok(status::DONE) } else { explain(&store, &self.name, self.token).await }
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 extended, 1 there was no such hold, 2 bad usage, 69 the store is unavailable.")]
pub struct Touch {
    #[command(flatten)]
    store: StoreArguments,

    /// The lock's name
    name: String,

    /// The token that `lockset lock` printed
    #[arg(short, long)]
    token: u64,

    /// How long the lock lasts from now, such as 60s
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration)]
    lease: Duration,
}

impl Touch {
    pub async fn run(self) -> Result<u8> {
        let store = self.store.open_existing().await?;
        if store.renew(&self.name, self.token, self.lease).await? {
            return Ok(status::DONE);
        }
        explain(&store, &self.name, Some(self.token)).await
    }
}

/// Says why nothing was done.
async fn explain(store: &Store, name: &str, token: Option<u64>) -> Result<u8> {
    match store.check(name).await?.hold {
        None => say(format_args!("{name:?} is not held")),
        Some(hold) if Some(hold.token) == token => say(format_args!(
            "{name:?} is renewed and freed by the running process {:?}; only `unlock --force` takes it",
            hold.owner
        )),
        Some(hold) => say(format_args!("{name:?} is held by {:?}, with another token", hold.owner)),
    }
    Ok(status::NOT_HELD)
}
