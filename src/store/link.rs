//! Puts a stream's Lock on a store, as its second grant.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::ask::Ask;
use super::client::{Event, Lease, Request};
use super::request::check_names;
use super::{Store, StoreError, StoreKey};
use crate::set::{Key, SecondHold};
use crate::stream::error::Outage;
use crate::stream::scheduler::second_grant::{Granter, Reply};
use crate::stream::{Buffer, Cancelling, Input, Keys, Lock, Records, Unit};
use crate::table::Reason;

/// A [`Buffer`] whose keys have names in a store: that of typed records whose key is a
/// [`StoreKey`], or of Arrow batches.
///
/// Of an Arrow key, text, bytes, booleans and integers have the names of the like [`StoreKey`]s,
/// whether or not the field is nullable, and null is `%-`. Any other value is its little-endian bytes.
#[diagnostic::on_unimplemented(
    message = "a store needs a name for each key",
    note = "implement `lockset::store::StoreKey` for the key"
)]
pub trait Storable: Buffer {
    /// Gives a key's name, from the name of its set.
    #[doc(hidden)]
    fn namer(&self) -> Namer<Self::Key>;
}

type Namer<K> = Box<dyn Fn(&str, &K) -> String + Send>;

impl<I: Input, K: Key + StoreKey, F: Keys<I::Record, K>, U: Unit> Storable for Records<I, K, F, U> {
    fn namer(&self) -> Namer<K> {
        Box::new(|set, key| key.store_name(set))
    }
}

#[cfg(feature = "arrow")]
impl<S: futures::TryStream<Ok = arrow_array::RecordBatch>> Storable for crate::arrow::Batches<S> {
    fn namer(&self) -> Namer<Self::Key> {
        let schema = self.key_schema();
        Box::new(move |set, key| {
            super::KeyWriter::name(set, |name| crate::arrow::write_key(&schema, key, name))
        })
    }
}

impl<B: Buffer, M> Lock<B, M> {
    /// Also takes each record's keys in `store`, under their [names](StoreKey), so that it excludes
    /// every process that does the same. Tokens are then the store's, which rise across processes and
    /// restarts.
    ///
    /// The store is asked in batches as large as `process` has free workers, and in the pair up to
    /// 64 records ahead of what downstream has taken. Readers exclude each other in the store, and
    /// [`max_wait`](Self::max_wait) applies once here and once there.
    ///
    /// An outage stops the grants, and is reported once as [`Error::Store`](crate::Error); poll on,
    /// and the records go on when it is over. If it outlasts the store's lease, the holds are lost
    /// as with [`lease`](Self::lease).
    ///
    /// ```
    /// use futures::{TryStreamExt, stream};
    /// use lockset::store::Store;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # #[cfg(not(feature = "sqlite"))] fn main() {}
    /// # #[cfg(feature = "sqlite")] #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("locks.db").display().to_string();
    /// let (store, accounts) = (Store::open(&path).await?, LockSet::<u64>::new("accounts"));
    /// let tokens: Vec<u64> = stream::iter([7, 7])
    ///     .lock_by(&accounts, |account| *account)
    ///     .on_store(&store)
    ///     .try_process(256, |_, attempt| async move { Ok::<_, String>(attempt.token()) })
    ///     .try_collect()
    ///     .await?;
    /// assert!(tokens[0] < tokens[1]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// When it is first polled, if the set has been used without a store: see
    /// [`allow_local_holds`](crate::LockSet::allow_local_holds).
    #[track_caller]
    pub fn on_store(self, store: &Store) -> Lock<B, Cancelling>
    where
        B: Storable,
    {
        let link = Link {
            store: store.clone(),
            set: self.intake.connection.set.name().to_owned(),
            name: self.intake.buffer.namer(),
            health: Arc::new(Mutex::new(Health::Up)),
        };
        self.with_second_grant(link)
    }
}

struct Link<K> {
    store: Store,
    set: String,
    name: Namer<K>,
    health: Arc<Mutex<Health>>,
}

enum Health {
    Up,
    Down(StoreError),
    /// Down, and the Lock has said so.
    Reported,
}

fn lock(health: &Mutex<Health>) -> MutexGuard<'_, Health> {
    health.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the driver has said of one request.
#[derive(Default)]
struct Heard {
    lease: OnceLock<Arc<Lease>>,
    loss: OnceLock<Reason>,
}

struct StoreHold {
    heard: Arc<Heard>,
    _request: Request,
}

impl SecondHold for StoreHold {
    fn loss(&self) -> Option<Reason> {
        let told = self.heard.loss.get().copied();
        self.heard.lease.get().map_or(told, |lease| lease.loss(told))
    }
}

impl<K: Key> Granter<K> for Link<K> {
    fn name(&self, key: &K) -> String {
        (self.name)(&self.set, key)
    }

    fn ask(
        &mut self,
        mut names: Vec<String>,
        tokens: u32,
        owner: Option<&Arc<str>>,
        reply: Reply<K>,
    ) -> Result<Arc<dyn SecondHold>, Reason> {
        check_names(&mut names).map_err(|_| Reason::KeyTooLong)?;
        let owner = owner.filter(|owner| super::check_text("owner", owner).is_ok());
        let owner = owner.unwrap_or(&self.store.0.owner).clone();
        let program = self.store.0.program.clone();
        let ask = Ask { names, tokens, owner, waits: true, fixed: None, node: None, program };
        let (heard, health) = (Arc::<Heard>::default(), self.health.clone());
        let told = heard.clone();
        let listener = Box::new(move |event| pass_on(event, &told, &health, &reply));
        Ok(Arc::new(StoreHold { heard, _request: self.store.0.client.ask(ask, listener) }))
    }

    fn take_outage(&mut self) -> Option<Outage> {
        let mut health = lock(&self.health);
        let Health::Down(error) = &*health else { return None };
        let outage = Outage::Store(error.clone());
        *health = Health::Reported;
        Some(outage)
    }
}

/// Runs on the driver's thread.
fn pass_on<K>(event: Event, heard: &Heard, health: &Mutex<Health>, reply: &Reply<K>) {
    match event {
        Event::Queued => {
            *lock(health) = Health::Up;
            reply.queued();
        }
        Event::Granted { token, lease } => {
            *lock(health) = Health::Up;
            heard.lease.get_or_init(|| lease);
            reply.granted(token);
        }
        Event::Lost(reason) => {
            heard.loss.get_or_init(|| reason);
            reply.lost();
        }
        Event::Failed(error) => {
            let mut health = lock(health);
            if let Health::Up = *health {
                *health = Health::Down(error);
            }
            drop(health);
            reply.wake();
        }
        // Only a request that does not wait is refused.
        Event::Refused => {}
    }
}
