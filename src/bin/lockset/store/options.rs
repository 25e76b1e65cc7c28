//! The arguments that the commands on a store share.

use std::time::Duration;

use anyhow::{Context, Error, Result};
use lockset::store::{Store, StoreError, StoreLock, StoreOptions};

use super::secrets::say;
use crate::duration::parse_duration;

/// Marks the holds of `exec` and `run`, which kill their commands when a hold is lost.
pub const PROGRAM: &str = "lockset";

// No `Debug`: the address may hold a password.
#[derive(Clone, clap::Args)]
pub struct StoreArguments {
    /// A SQLite file, or a postgres:// URL
    #[arg(long, value_name = "PATH_OR_URL", required = true)]
    #[arg(env = "LOCKSET_STORE", hide_env_values = true)]
    store: Option<String>,

    /// The same name in two tenants is two locks [default: default]
    #[arg(long, value_name = "NAME", env = "LOCKSET_TENANT", hide_env_values = true)]
    tenant: Option<String>,

    /// How others see this process as a holder or a waiter [default: HOST:PID]
    #[arg(long, value_name = "LABEL", requires = "store")]
    owner: Option<String>,
}

impl StoreArguments {
    pub fn is_given(&self) -> bool {
        self.store.is_some()
    }

    pub fn tenant(&self) -> &str {
        self.tenant.as_deref().unwrap_or("default")
    }

    /// Creates the store if it is missing.
    pub async fn open(&self) -> Result<Store> {
        self.open_with(Store::options()).await
    }

    /// For a command that has nothing to do in an empty store.
    pub async fn open_existing(&self) -> Result<Store> {
        self.open_with(Store::options().create(false)).await
    }

    pub async fn open_with(&self, mut options: StoreOptions) -> Result<Store> {
        if let Some(tenant) = &self.tenant {
            options = options.tenant(tenant);
        }
        if let Some(owner) = &self.owner {
            options = options.owner(owner);
        }
        let address = self.store.as_deref().context("no --store was given")?;
        let store = options.program(PROGRAM).open(address).await?;
        if store.is_new() {
            // A URL may hold a password.
            let place = if address.contains("://") { "the database" } else { address };
            say(format_args!("created a new store in {place}"));
        }
        Ok(store)
    }
}

#[derive(clap::Args)]
pub struct Request {
    /// The lock's name
    pub name: String,

    /// Give up after waiting this long, such as 30s; 0 does not wait [default: no limit]
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
}

impl Request {
    /// Asks for the lock by way of `take`. If it is busy, the error names its holder.
    pub async fn make<T>(
        &self,
        store: &Store,
        take: impl AsyncFnOnce(StoreLock) -> Result<T, StoreError>,
    ) -> Result<T> {
        let lock = store.lock(&self.name).max_wait(self.wait.unwrap_or(Duration::MAX));
        match take(lock).await {
            Err(StoreError::Busy) => {
                let hold = store.check(&self.name).await.ok().and_then(|state| state.hold);
                let holder = hold.map(|hold| format!(" from {:?}", hold.owner)).unwrap_or_default();
                let context = format!("cannot take {:?}{holder}", self.name);
                Err(Error::new(StoreError::Busy).context(context))
            }
            taken => Ok(taken?),
        }
    }
}
