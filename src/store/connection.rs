//! A connection that is made again when it has failed, and on which nothing takes for ever.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::address::Address;
use super::db::Db;
use super::error::StoreError;
use super::schema;
use super::statement::{Failure, PATIENCE};

pub(super) struct Connection {
    address: Address,
    idle_limit: Duration,
    db: Option<Db>,
    /// When a new connection last used up all our patience, if nothing has been heard since.
    silent_at: Option<Instant>,
    /// Known once it has connected.
    store_id: Option<i64>,
    /// Whether a store that is missing is created, the first time that it connects.
    creates: bool,
    pub has_created: bool,
    /// Whether the address led to no store, or to another, when it last connected.
    pub is_store_gone: bool,
}

fn silence() -> StoreError {
    StoreError::Unavailable("it did not answer in time".into())
}

impl Connection {
    pub fn new(address: Address, lease: Duration, creates: bool) -> Self {
        let idle_limit = (lease / 4).min(Duration::from_secs(2));
        Self {
            address,
            idle_limit,
            db: None,
            silent_at: None,
            store_id: None,
            creates,
            has_created: false,
            is_store_gone: false,
        }
    }

    /// Does `work` with the database and the store's id, within `limit`.
    pub async fn with<T>(
        &mut self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut Db, i64) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let is_full_trial = !self.is_open() && limit >= PATIENCE;
        let attempt = async {
            // Kept out of `self` meanwhile, so that a failure or a timeout closes it.
            let (mut db, store_id) = match (self.db.take(), self.store_id) {
                (Some(db), Some(store_id)) => (db, store_id),
                _ => self.connect().await?,
            };
            let done = work(&mut db, store_id).await;
            self.db = (!matches!(done, Err(Failure::Error(_)))).then_some(db);
            done
        };
        let answer = timeout(limit, attempt).await;
        self.silent_at = (is_full_trial && answer.is_err()).then(Instant::now);
        answer.map_err(|_| silence())?
    }

    /// The error, if the database has been found silent since `time`.
    pub fn silence_since(&self, time: Instant) -> Option<StoreError> {
        self.silent_at.filter(|silent_at| *silent_at > time).map(|_| silence())
    }

    async fn connect(&mut self) -> Result<(Db, i64), Failure> {
        let Some(store_id) = self.store_id else {
            let mut db = Db::connect(&self.address, self.idle_limit, self.creates).await?;
            self.has_created |= schema::find_or_create(&mut db, self.creates).await?;
            let store_id = schema::open(&mut db).await?;
            return Ok((db, *self.store_id.insert(store_id)));
        };
        self.is_store_gone = false;
        let reopened = async {
            let mut db = Db::connect(&self.address, self.idle_limit, false).await?;
            schema::open(&mut db).await.map(|found| (db, found))
        };
        let cause = match reopened.await {
            Ok((_, found)) if found != store_id => {
                "it has been replaced by another, whose tokens may be lower"
            }
            Err(Failure::Error(StoreError::NotFound)) => "it has been removed",
            other => return other,
        };
        self.is_store_gone = true;
        Err(StoreError::Unavailable(cause.into()).into())
    }

    pub fn is_open(&self) -> bool {
        self.db.is_some()
    }

    pub async fn lost_its_files(&self) {
        match &self.db {
            Some(db) => db.lost_its_files().await,
            None => std::future::pending().await,
        }
    }

    pub async fn changed(&self) {
        match &self.db {
            Some(db) => db.changed().await,
            None => std::future::pending().await,
        }
    }
}
