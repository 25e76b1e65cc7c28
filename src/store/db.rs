//! The little that the store needs of a database: to run a list of statements.

use std::time::Duration;

use super::address::Address;
use super::sql;
use super::statement::{Failure, Results, Step, step};

pub(super) enum Db {
    #[cfg(feature = "sqlite")]
    Sqlite(super::sqlite::Db),
    #[cfg(feature = "postgres")]
    Postgres(Box<super::postgres::Db>),
}

impl Db {
    /// `idle_limit` is how long this client may keep others waiting if it is paused mid-transaction.
    pub async fn connect(
        address: &Address,
        idle_limit: Duration,
        creates: bool,
    ) -> Result<Self, Failure> {
        let _ = (idle_limit, creates);
        Ok(match address {
            #[cfg(feature = "sqlite")]
            Address::Sqlite(path) => {
                Self::Sqlite(super::sqlite::Db::connect(path.clone(), creates).await?)
            }
            #[cfg(feature = "postgres")]
            Address::Postgres(address) => {
                Self::Postgres(Box::new(super::postgres::Db::connect(address, idle_limit).await?))
            }
        })
    }

    /// For the work that only PostgreSQL needs.
    #[cfg(feature = "postgres")]
    pub fn as_postgres(&mut self) -> Option<&mut super::postgres::Db> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => None,
            Self::Postgres(db) => Some(db),
        }
    }

    /// Removes the dead rows of the tables that change most.
    pub async fn vacuum(&mut self) -> Result<(), Failure> {
        #[cfg(feature = "postgres")]
        if let Some(db) = self.as_postgres() {
            db.vacuum().await?;
        }
        Ok(())
    }

    /// Runs the steps in order, in one round trip. After a failure, no transaction is open.
    pub async fn run(&mut self, steps: Vec<Step>) -> Result<Results, Failure> {
        let results = self.run_as_is(steps).await;
        if matches!(results, Err(Failure::Contended)) {
            // There is nothing to roll back if it was `BEGIN` that failed.
            let _ = self.run_as_is(vec![step!(sql::ROLLBACK)]).await;
        }
        results
    }

    async fn run_as_is(&mut self, steps: Vec<Step>) -> Result<Results, Failure> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(db) => db.run(steps).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(db) => db.run(steps).await,
        }
    }

    /// Completes when a file of the database has been removed or replaced.
    pub async fn lost_its_files(&self) {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(db) => db.lost_its_files().await,
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => std::future::pending().await,
        }
    }

    /// Completes when another connection may have freed something that this one waits for.
    pub async fn changed(&self) {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(db) => db.changed().await,
            #[cfg(feature = "postgres")]
            Self::Postgres(db) => db.changed().await,
        }
    }
}
