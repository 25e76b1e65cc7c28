//! `--store`: runs that exclude each other.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use lockset::Attempt;
use lockset::store::{KeyWriter, Store, StoreKey};

use super::job::Failure;
use super::record::Key;
use crate::duration::parse_duration;
use crate::store::guardian::Ward;
use crate::store::options::StoreArguments;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Excluding other runs")]
#[command(mut_arg("store", |store| store.required(false)))]
pub struct SharingOptions {
    #[command(flatten)]
    store: StoreArguments,

    /// The start of each lock's name: the key 7 is the lock NAME/7
    #[arg(long, value_name = "NAME", default_value = "run", requires = "store")]
    pub set: String,

    /// How long the locks outlast a run that is killed, paused or cut off: from 1s to 1day
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    #[arg(default_value = "30s", requires = "store")]
    lease: Duration,
}

pub struct Shared {
    pub store: Store,
    pub lease: Duration,
}

impl SharingOptions {
    pub async fn open(&self) -> Result<Option<Shared>> {
        if !self.store.is_given() {
            return Ok(None);
        }
        let store = self.store.open_with(Store::options().lease(self.lease)).await?;
        Ok(Some(Shared { store, lease: self.lease }))
    }
}

impl StoreKey for Key {
    fn write(&self, name: &mut KeyWriter) {
        self.0.iter().for_each(|part| part.write(name));
    }
}

/// A record's hold in the store.
pub struct Hold {
    pub attempt: Attempt,
}

impl Shared {
    pub fn hold(&self, attempt: Attempt) -> Result<Hold, Failure> {
        attempt.renew().map_err(|_| Failure::Lost)?;
        Ok(Hold { attempt })
    }
}

/// Does `work`, which owns the ward's group and so kills it if it is dropped, while the hold lasts.
pub async fn while_held(
    hold: Option<&Hold>,
    ward: &Ward,
    work: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let Some(hold) = hold else { return work.await };
    let outcome = tokio::select! {
        biased;
        vouched = ward.vouch_while(|| hold.attempt.renew().is_ok()) => {
            Err(vouched.map_or_else(Failure::Io, |()| Failure::Lost))
        }
        outcome = work => outcome,
    };
    ward.rest();
    outcome
}

/// A worker outlives its records, so its token comes as the last member of each.
pub fn with_token<'a>(line: &'a str, hold: Option<&Hold>) -> Cow<'a, str> {
    match hold.zip(line.rsplit_once('}')) {
        Some((hold, (members, _))) => {
            format!("{members},\"lockset_token\":{}}}\n", hold.attempt.token()).into()
        }
        None => line.into(),
    }
}
