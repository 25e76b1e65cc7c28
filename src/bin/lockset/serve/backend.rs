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
    store: Arc<Mutex<Option<Store>>>,
}

impl Backend {
    pub fn new(arguments: StoreArguments) -> Self {
        Self { arguments: Arc::new(arguments), store: Arc::default() }
    }

    pub fn tenant(&self) -> &str {
        self.arguments.tenant()
    }

    pub async fn open(&self) -> Result<Store, StoreError> {
        let open = async {
            let mut kept = self.store.lock().await;
            if let Some(store) = &*kept {
                return Ok(store.clone());
            }
            let store = self.arguments.open().await.map_err(|error| {
                error.downcast().unwrap_or_else(|other| StoreError::Address(other.to_string()))
            })?;
            Ok(kept.insert(store).clone())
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
            let kept = self.store.lock().await.take();
            // Closing blocks.
            tokio::task::spawn_blocking(move || drop((kept, store)));
        }
        outcome
    }
}
