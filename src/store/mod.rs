//! Locks that survive restarts and span processes, on SQLite or PostgreSQL.
//!
//! [`Store::lock`] takes one by name, and [`Lock::on_store`](crate::Lock::on_store) puts a stream's
//! Lock on the store. `docs/store.md` has the guarantees and how to run the database.

mod address;
mod admin;
mod ask;
mod client;
mod clock;
mod connection;
mod db;
mod driver;
mod error;
mod guard;
mod key;
mod link;
#[cfg(feature = "postgres")]
mod postgres;
mod request;
mod round;
mod scene;
mod schema;
mod scope;
mod script;
mod search;
mod set_guard;
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod statement;
mod transaction;
pub mod types;
mod uptime;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use address::Address;
pub use admin::{LockState, StoredHold, StoredWaiter};
use client::{Client, Command};
use connection::Connection;
pub use error::StoreError;
use error::check_text;
pub use guard::StoreGuard;
pub use key::{KeyWriter, StoreKey};
pub use link::Storable;
pub use request::StoreLock;
#[cfg(feature = "sqlite")]
pub use rusqlite;
pub use search::LockPage;
use statement::{Failure, PATIENCE, step};
#[cfg(feature = "postgres")]
pub use tokio_postgres;
pub use transaction::Transaction;

const MIN_LEASE: Duration = Duration::from_secs(1);
const MAX_LEASE: Duration = Duration::from_secs(24 * 3600);
/// How long dropping the last handle waits for the last releases to be committed.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

/// A database that holds locks, seen as one tenant. Clones share one connection.
///
/// It works on any executor, from a thread of its own. Dropping the last clone, and the last guard,
/// blocks until the final releases are committed, or for two seconds at most.
///
/// ```
/// use lockset::store::Store;
///
/// # #[cfg(not(feature = "sqlite"))] fn main() {}
/// # #[cfg(feature = "sqlite")] #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("locks.db").display().to_string();
/// let store = Store::open(&path).await?; // or "postgres://user@host/database"
/// let guard = store.lock("nightly-report").await?;
/// assert!(store.try_lock("nightly-report").await?.is_none());
/// guard.unlock().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    client: Client,
    id: i64,
    is_new: bool,
    tenant: String,
    owner: Arc<str>,
    node: Option<Arc<str>>,
    program: Option<Arc<str>>,
    /// After `client`, whose drop is what ends the driver.
    _closing: Closing,
}

/// Waits, when it is dropped, for the releases that are on their way.
struct Closing {
    commands: mpsc::WeakUnboundedSender<Command>,
    /// Disconnects when the driver's thread has ended.
    ended: Mutex<std::sync::mpsc::Receiver<()>>,
}

impl Drop for Closing {
    fn drop(&mut self) {
        // The driver does not end while a stream's records still hold keys.
        if let Some(commands) = self.commands.upgrade() {
            let (done, is_done) = std::sync::mpsc::channel();
            let _ = commands.send(Command::Flush(done));
            let _ = is_done.recv_timeout(CLOSE_LIMIT);
        } else {
            let _ = self.ended.get_mut().map(|ended| ended.recv_timeout(CLOSE_LIMIT));
        }
    }
}

/// How to open a [`Store`], from [`Store::options`].
#[derive(Clone, Debug)]
#[must_use]
pub struct StoreOptions {
    tenant: String,
    owner: String,
    node: Option<String>,
    program: Option<String>,
    lease: Duration,
    creates: bool,
}

impl Store {
    /// Opens a store with the default [options](Self::options).
    ///
    /// # Errors and cancel safety
    ///
    /// As [`StoreOptions::open`].
    pub async fn open(path_or_url: &str) -> Result<Self, StoreError> {
        Self::options().open(path_or_url).await
    }

    /// The defaults: the tenant `default`, this host and process as the owner, and a lease of 30 seconds.
    pub fn options() -> StoreOptions {
        let owner =
            format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id());
        let lease = Duration::from_secs(30);
        StoreOptions {
            tenant: "default".into(),
            owner,
            node: None,
            program: None,
            lease,
            creates: true,
        }
    }

    /// The tenant whose locks this handle sees.
    pub fn tenant(&self) -> &str {
        &self.0.tenant
    }

    /// Whether opening created the store. If you expected one to be there, the address is wrong.
    pub fn is_new(&self) -> bool {
        self.0.is_new
    }
}

impl StoreOptions {
    /// Scopes every name to this tenant. The same name in two tenants is two locks.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: tenant.into(), ..self }
    }

    /// Labels this handle's holds and its places in queues.
    pub fn owner(self, owner: impl Into<String>) -> Self {
        Self { owner: owner.into(), ..self }
    }

    /// Names the program on the holds that this handle renews, whatever their owners' labels. Whoever
    /// is about to [release one by force](Store::force_release) can then tell what that will stop.
    pub fn program(self, name: impl Into<String>) -> Self {
        Self { program: Some(name.into()), ..self }
    }

    /// Says that this node is starting. Opening clears the tenant's holds that it took before with
    /// [`clear_on_restart`](StoreLock::clear_on_restart), so no two running processes may share a node.
    pub fn node(self, node: impl Into<String>) -> Self {
        Self { node: Some(node.into()), ..self }
    }

    /// How long the holds and places of a process outlast it: from a second to a day. They are
    /// renewed every quarter of this, and given up if four fifths pass without a renewal.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Whether a store that is missing is created, as it is by default. If not, opening fails with
    /// [`StoreError::NotFound`], so a misspelt address cannot become a store that excludes nobody.
    pub fn create(self, creates: bool) -> Self {
        Self { creates, ..self }
    }

    /// Connects to a SQLite file, or to a `postgres://` URL, and creates the tables if they are missing.
    ///
    /// # Errors
    ///
    /// If an option or the address is wrong, the database cannot be reached or is not
    /// [set up](StoreError::SetUp) for a store, or its schema is newer.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the tables either created or not, and holds nothing.
    pub async fn open(self, path_or_url: &str) -> Result<Store, StoreError> {
        let Self { tenant, owner, node, program, lease, creates } = self;
        check_text("tenant", &tenant)?;
        check_text("owner", &owner)?;
        node.iter().try_for_each(|node| check_text("node", node))?;
        program.iter().try_for_each(|program| check_text("program", program))?;
        if !(MIN_LEASE..=MAX_LEASE).contains(&lease) {
            return Err(StoreError::Invalid(format!(
                "a lease must be from a second to a day, not {lease:?}"
            )));
        }
        let mut connection = Connection::new(Address::parse(path_or_url)?, lease, creates);

        let (commands, inbox) = mpsc::unbounded_channel();
        let (opened, has_opened) = oneshot::channel();
        let (ending, ended) = std::sync::mpsc::channel();
        let driver_tenant = tenant.clone();
        let drive = async move || {
            let began = Instant::now();
            let id = loop {
                match connection.with(PATIENCE, async |_, id| Ok(id)).await {
                    Err(Failure::Contended) if began.elapsed() < PATIENCE => {}
                    id => break id.map_err(StoreError::from),
                }
            };
            if opened.send(id.map(|id| (id, connection.has_created))).is_ok() {
                driver::Driver::new(connection, driver_tenant, lease).run(inbox).await;
            }
        };
        let unavailable = |error: std::io::Error| StoreError::Unavailable(error.to_string());
        let thread = std::thread::Builder::new().name("lockset-store".into());
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let _ = runtime.map(|runtime| runtime.block_on(drive()));
            drop::<std::sync::mpsc::Sender<()>>(ending);
        };
        thread.spawn(run).map_err(unavailable)?;

        let (id, is_new) = has_opened.await.map_err(|_| client::driver_gone())??;
        if is_new {
            tracing::info!(target: "lockset", "created a new store");
        }
        let _closing = Closing { commands: commands.downgrade(), ended: Mutex::new(ended) };
        let store = Store(Arc::new(Inner {
            client: Client(commands),
            id,
            is_new,
            tenant,
            owner: owner.into(),
            node: node.map(Arc::from),
            program: program.map(Arc::from),
            _closing,
        }));
        if let Some(node) = store.0.node.clone() {
            store.write(move |tenant| vec![step!(sql::CLEAR_NODE, tenant, &*node)]).await?;
        }
        Ok(store)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("tenant", &self.0.tenant).finish_non_exhaustive()
    }
}

/// The manual's examples run as doctests.
#[cfg(all(doctest, feature = "sqlite"))]
#[doc = include_str!("../../docs/store.md")]
struct Manual;
