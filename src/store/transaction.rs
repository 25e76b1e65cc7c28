//! Locks in a caller's own transaction, which never joins one of the driver's rounds.
//!
//! On PostgreSQL the driver takes the names in their turn, the transaction marks them with shared
//! advisory locks, and the driver lets them go. Rounds pass over marked names, so they never wait
//! for a caller's rows. On SQLite the transaction shuts out every round, and plays one itself.

use std::time::Duration;

use super::admin::unlock_steps;
use super::ask::Ask;
use super::error::check_text;
use super::statement::{Results, Step, last, step};
use super::{Store, StoreError, StoreLock, schema, sql};

/// An open transaction on the store's own database: a `&rusqlite::Transaction` or a
/// `&tokio_postgres::Transaction`.
pub trait Transaction: Sealed {}

impl<T: Sealed> Transaction for T {}

pub trait Sealed: Copy {
    fn run(self, steps: Vec<Step>) -> impl Future<Output = Result<Results, StoreError>>;

    /// Takes the names until the transaction ends and, with a `fixed` time, from its commit on.
    fn lock(
        self,
        lock: StoreLock,
        fixed: Option<Duration>,
    ) -> impl Future<Output = Result<u64, StoreError>>;

    /// Allows for a step of the clock, before the transaction judges what has expired.
    fn check_clock(self, store: &Store) -> impl Future<Output = Result<(), StoreError>>;

    /// Keeps rounds away from these names until the transaction ends.
    fn mark(self, store: &Store, names: &[String]) -> impl Future<Output = Result<(), StoreError>>;
}

/// # Errors
///
/// As for awaiting the request, and [`StoreError::OtherDatabase`]. Roll the transaction back after
/// any but [`StoreError::Busy`].
///
/// On SQLite these never wait, since an open transaction blocks every other writer: a name that is
/// not free is `Busy` at once. It also blocks every holder's renewal, so keep it far shorter than
/// their lease. A token that was rolled back there is given out again.
///
/// # Cancel safety
///
/// If the future is dropped, the names may be held until the transaction ends: roll it back.
impl StoreLock {
    /// Holds the names until `transaction` commits or rolls back, and returns the token.
    pub async fn until_end_of(self, transaction: impl Transaction) -> Result<u64, StoreError> {
        transaction.lock(self, None).await
    }

    /// [`for_fixed_time`](Self::for_fixed_time) as part of `transaction`: the hold commits and rolls
    /// back with it. Nobody else gets the names while it is open.
    pub async fn for_fixed_time_in(
        self,
        transaction: impl Transaction,
        time: Duration,
    ) -> Result<u64, StoreError> {
        transaction.lock(self, Some(time)).await
    }
}

impl Store {
    /// [`unlock`](Self::unlock) as part of `transaction`: the names are freed if it commits.
    ///
    /// # Errors
    ///
    /// If the name is not valid, the transaction is on another database, or a statement fails.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the unlock may or may not be part of the transaction.
    pub async fn unlock_in(
        &self,
        transaction: impl Transaction,
        name: &str,
        token: u64,
    ) -> Result<bool, StoreError> {
        check_text("name", name)?;
        self.check_database(transaction).await?;
        transaction.check_clock(self).await?;
        let [_, freed] = last(transaction.run(unlock_steps(self.tenant(), name, token)).await?);
        let names: Vec<_> = freed.iter().map(|row| row.text(0).to_owned()).collect();
        transaction.mark(self, &names).await?;
        Ok(!names.is_empty())
    }

    async fn check_database(&self, transaction: impl Transaction) -> Result<(), StoreError> {
        let [tables] = last(transaction.run(vec![step!(sql::HAS_SCHEMA)]).await?);
        if !tables.is_empty() {
            let [id] = last(transaction.run(vec![step!(sql::READ_ID)]).await?);
            if schema::first_int(&id)? == self.0.id {
                return schema::refuse_newer(id[0].int(1));
            }
        }
        Err(StoreError::OtherDatabase)
    }
}

#[cfg(feature = "sqlite")]
impl Sealed for &rusqlite::Transaction<'_> {
    async fn run(self, steps: Vec<Step>) -> Result<Results, StoreError> {
        Ok(super::sqlite::run(self, &steps).map_err(super::statement::Failure::from)?)
    }

    async fn lock(self, lock: StoreLock, fixed: Option<Duration>) -> Result<u64, StoreError> {
        use super::ask::Outcome;
        use super::scene::Scene;
        use super::scope::Scope;

        lock.store.check_database(self).await?;
        let ask = Ask { waits: false, ..lock.ask(fixed)? };
        let (tenant, no_session) = (lock.store.tenant(), 0);
        self.check_clock(&lock.store).await?;
        Scope::check(&lock.scopes, &self.run(Scope::reads(&lock.scopes, tenant)).await?)?;
        let reads =
            last(self.run(Scene::reads(tenant, no_session, ask.names.clone()).into()).await?);
        let mut scene = Scene::new(&reads, lock.store.0.id, tenant, no_session)?;
        let Outcome::Granted { token } = scene.decide(0, &ask) else {
            return Err(StoreError::Busy);
        };
        let mut steps = scene.writes(no_session);
        if fixed.is_none() {
            steps.push(step!(sql::DELETE_HOLDS, tenant, ask.names.clone()));
        }
        self.run(steps).await.map(|_| token as u64)
    }

    async fn check_clock(self, _: &Store) -> Result<(), StoreError> {
        use super::clock::{self, Reading};
        use super::uptime::Uptime;

        // The write comes first, so that the transaction has the database to itself.
        self.run(vec![step!(sql::TAKE_WRITE_LOCK)]).await?;
        let began = Uptime::now();
        let [rows] = last(self.run(vec![clock::read()]).await?);
        self.run(Reading::new(began, &rows)?.writes()).await.map(drop)
    }

    async fn mark(self, _: &Store, _: &[String]) -> Result<(), StoreError> {
        Ok(())
    }
}

#[cfg(feature = "postgres")]
impl Sealed for &tokio_postgres::Transaction<'_> {
    async fn run(self, steps: Vec<Step>) -> Result<Results, StoreError> {
        Ok(super::postgres::run(self, None, &steps).await?)
    }

    async fn lock(self, lock: StoreLock, fixed: Option<Duration>) -> Result<u64, StoreError> {
        let ask = lock.ask(fixed)?;
        let guard = lock.acquire(Ask { fixed: None, node: None, ..ask.clone() }).await?;
        let token = guard.token();
        // Only now, since under REPEATABLE READ the first statement fixes what the transaction sees.
        lock.store.check_database(self).await?;
        let types = lock.scopes.iter().map(|scope| super::scope::mark_name(&scope.type_id));
        self.mark(&lock.store, &types.chain(ask.names.clone()).collect::<Vec<_>>()).await?;
        // If the hold lasted until after the marks were set, nobody can have come in between.
        if !guard.unlock().await? {
            return Err(StoreError::Lost);
        }
        if fixed.is_some() {
            let [clock] = last(self.run(vec![step!(sql::READ_NOW)]).await?);
            let (now, mut rows) = (schema::first_int(&clock)?, super::scene::NewRows::default());
            rows.add(0, &ask, token as i64, now);
            let insert = rows.into_holds(lock.store.tenant(), 0, now);
            self.run(vec![insert, step!(sql::BE_DURABLE, 1)]).await?;
        }
        Ok(token)
    }

    async fn check_clock(self, store: &Store) -> Result<(), StoreError> {
        // The driver does that before any script.
        store.read(|_| Vec::new()).await.map(drop)
    }

    async fn mark(self, store: &Store, names: &[String]) -> Result<(), StoreError> {
        let marks: Vec<_> =
            names.iter().map(|name| schema::mark(store.0.id, store.tenant(), name)).collect();
        self.run(vec![step!(sql::MARK, marks)]).await.map(drop)
    }
}
