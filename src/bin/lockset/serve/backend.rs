//! The store, opened whenever it can be reached.

use std::sync::Arc;
use std::time::Duration;

use lockset::store::{Store, StoreError};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::problem::Problem;
use crate::store::options::StoreArguments;

const OPEN_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Backend {
    arguments: Arc<StoreArguments>,
    opened: Arc<Mutex<Opened>>,
}

enum Opened {
    Never,
    Now(Store),
    /// A store that has gone since is not created again: an empty list would say that all is free.
    Earlier,
}

impl Backend {
    pub fn new(arguments: StoreArguments) -> Self {
        Self { arguments: Arc::new(arguments), opened: Arc::new(Mutex::new(Opened::Never)) }
    }

    pub fn tenant(&self) -> &str {
        self.arguments.tenant()
    }

    pub async fn open(&self) -> Result<Store, StoreError> {
        let open = async {
            let mut opened = self.opened.lock().await;
            let store = match &*opened {
                Opened::Now(store) => return Ok(store.clone()),
                Opened::Never => self.arguments.open().await,
                Opened::Earlier => self.arguments.open_existing().await,
            };
            let store = store.map_err(|error| match error.downcast() {
                Ok(StoreError::NotFound) => StoreError::Unavailable("it has been removed".into()),
                Ok(error) => error,
                Err(other) => StoreError::Address(other.to_string()),
            })?;
            *opened = Opened::Now(store.clone());
            Ok(store)
        };
        let late = StoreError::Unavailable("it did not answer in time".into());
        timeout(OPEN_LIMIT, open).await.unwrap_or(Err(late))
    }

    pub async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&Store) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let store = self.open().await?;
        let outcome = work(&store).await;
        if outcome.as_ref().is_err_and(Problem::is_outage) {
            // A handle refuses a database that has been replaced, so the next request opens afresh.
            let kept = std::mem::replace(&mut *self.opened.lock().await, Opened::Earlier);
            // Closing blocks.
            tokio::task::spawn_blocking(move || drop((kept, store)));
        }
        outcome
    }
}
