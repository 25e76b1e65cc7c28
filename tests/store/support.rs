//! A database for each test, and the macros that run a test on either kind.

use std::time::Duration;

#[cfg(feature = "sqlite")]
use lockset::store::rusqlite;
#[cfg(feature = "postgres")]
use lockset::store::tokio_postgres::{self, Client, NoTls};
use lockset::store::{Store, StoreError, StoreGuard, StoreLock};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Makes a test of each `async fn(&Database)`, in a module named for the database.
macro_rules! on_database {
    ($feature:literal, $kind:ident, $attributes:tt, $($test:ident),*) => {
        #[cfg(feature = $feature)]
        mod $kind {
            $(on_database!(@test $kind, $attributes, $test);)*
        }
    };
    (@test $kind:ident, [$($attribute:meta)?], $test:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $test() {
            let database = crate::support::Database::$kind().await;
            crate::support::soon(super::$test(&database)).await;
            database.remove().await;
        }
    };
}

macro_rules! on_stores {
    (both: $($both:ident),* $(; sqlite: $($sqlite:ident),*)? $(; postgres: $($postgres:ident),*)?) => {
        on_database!("sqlite", sqlite, [], $($both),* $($(, $sqlite)*)?);
        on_database!("postgres", postgres, [ignore = "needs PostgreSQL"], $($both),* $($(, $postgres)*)?);
    };
}

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
/// Long enough for something that must not happen to have shown itself.
pub const MOMENT: Duration = Duration::from_millis(300);

/// Turns a hang into a failure, sooner than a default lease would end it.
pub async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    timeout(25 * SECOND, future).await.expect("it hangs")
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        sleep(Duration::from_millis(5)).await;
    }
}

pub async fn until_queued(store: &Store, name: &str, waiters: usize) {
    until(async || store.check(name).await.unwrap().queue.len() == waiters).await;
}

pub fn spawn(lock: StoreLock) -> JoinHandle<Result<StoreGuard, StoreError>> {
    tokio::spawn(lock.into_future())
}

pub async fn is_free(store: &Store, name: &str) -> bool {
    match store.try_lock(name).await.unwrap() {
        Some(guard) => guard.unlock().await.unwrap(),
        None => false,
    }
}

pub async fn held_names(store: &Store) -> Vec<String> {
    store.list("", "", u32::MAX).await.unwrap().into_iter().map(|hold| hold.name).collect()
}

#[cfg(feature = "postgres")]
pub fn server_url() -> String {
    std::env::var("LOCKSET_TEST_POSTGRES")
        .expect("set LOCKSET_TEST_POSTGRES to what `.ci/postgres start DIR` prints")
}

pub enum Database {
    #[cfg(feature = "sqlite")]
    Sqlite(tempfile::TempDir),
    /// A schema of its own, and a way to it that can fail.
    #[cfg(feature = "postgres")]
    Postgres(String, crate::proxy::Proxy),
}

impl Database {
    #[cfg(feature = "sqlite")]
    pub async fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    #[cfg(feature = "postgres")]
    pub async fn postgres() -> Self {
        let schema = format!("test_{:x}", fastrand::u64(..));
        let database = Self::Postgres(schema.clone(), crate::proxy::Proxy::to(&server_url()));
        database.execute(&format!("CREATE SCHEMA {schema}")).await;
        database
    }

    pub async fn remove(self) {
        match &self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => {}
            #[cfg(feature = "postgres")]
            Self::Postgres(schema, _) => {
                self.execute(&format!("DROP SCHEMA {schema} CASCADE")).await
            }
        }
    }

    pub fn address(&self) -> String {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(directory) => directory.path().join("locks.db").display().to_string(),
            #[cfg(feature = "postgres")]
            Self::Postgres(schema, _) => {
                let url = server_url();
                let separator = if url.contains('?') { '&' } else { '?' };
                format!("{url}{separator}options=-csearch_path%3D{schema}")
            }
        }
    }

    /// Each has its own connection and session, as another process would.
    pub async fn open(&self) -> Store {
        Store::open(&self.address()).await.unwrap()
    }

    pub async fn open_two(&self) -> (Store, Store) {
        (self.open().await, self.open().await)
    }

    /// A store that an [`outage`](Self::outage) cuts off.
    pub async fn open_exposed(&self, lease: Duration) -> Store {
        let address = match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => self.address(),
            #[cfg(feature = "postgres")]
            Self::Postgres(_, proxy) => proxy.divert(&self.plain_url()),
        };
        Store::options().lease(lease).open(&address).await.unwrap()
    }

    /// Lasts until the value is dropped.
    pub fn outage(&self) -> Box<dyn Send> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => {
                let connection = self.connection();
                connection.execute_batch("BEGIN IMMEDIATE").unwrap();
                Box::new(connection)
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(_, proxy) => Box::new(proxy.fail(crate::proxy::Fault::Down)),
        }
    }

    pub async fn execute(&self, sql: &str) {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => self.connection().execute_batch(sql).unwrap(),
            #[cfg(feature = "postgres")]
            Self::Postgres(..) => self.client().await.batch_execute(sql).await.unwrap(),
        }
    }

    pub async fn number(&self, sql: &str) -> i64 {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => self.connection().query_row(sql, [], |row| row.get(0)).unwrap(),
            #[cfg(feature = "postgres")]
            Self::Postgres(..) => self.client().await.query_one(sql, &[]).await.unwrap().get(0),
        }
    }

    #[cfg(feature = "sqlite")]
    pub fn connection(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.address()).unwrap()
    }
}

#[cfg(feature = "postgres")]
impl Database {
    fn plain_url(&self) -> String {
        let address = self.address();
        let (base, query) = address.split_once('?').unwrap();
        format!("{base}?sslmode=disable&{}", query.rsplit('&').next().unwrap())
    }

    pub async fn client(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.plain_url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    pub fn proxy(&self) -> &crate::proxy::Proxy {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => panic!("only a server has a proxy"),
            Self::Postgres(_, proxy) => proxy,
        }
    }
}
