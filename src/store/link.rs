//! Puts a stream's Lock on a store. The table in front orders the process's own records, so only
//! the head of each key's queue is asked for.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::Waker;

use super::client::{Event, Lease, Request};
use super::request::check_names;
use super::round::Ask;
use super::{Store, StoreError, StoreKey};
use crate::set::WeakSet;
use crate::stream::feed::Feed;
use crate::stream::link::Link;
use crate::stream::mode::Mode;
use crate::stream::records::{Input, Keys};
use crate::stream::{Cancelling, Records};
use crate::table::{HoldId, PortId, Table, Tether};
use crate::{Key, Lock, Reason};

impl<I: Input, K: Key + StoreKey, F: Keys<I::Record, K>, M: Mode> Lock<Records<I, K, F>, M> {
    /// Also takes each record's keys in `store`, under their [names](StoreKey), so that it excludes
    /// every process that does the same. Give the option to every Lock on the set. Tokens are then
    /// the store's, which rise across processes and restarts.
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
    #[track_caller]
    pub fn on_store(self, store: &Store) -> Lock<Records<I, K, F>, Cancelling> {
        self.link(store, |set, key| key.store_name(set))
    }
}

#[cfg(feature = "arrow")]
impl<S: futures::TryStream<Ok = arrow_array::RecordBatch>>
    Lock<crate::arrow::Batches<S>, Cancelling>
{
    /// Also takes each row's keys in `store`, as the option of this name does for typed records.
    ///
    /// Text, bytes, booleans and integers have the names of the like [`StoreKey`]s, whether or not
    /// the field is nullable, and null is `%-`. Any other value is its little-endian bytes.
    #[track_caller]
    pub fn on_store(self, store: &Store) -> Self {
        let schema = self.feed.key_schema();
        self.link(store, move |set, key| {
            super::KeyWriter::name(set, |name| crate::arrow::write_key(&schema, key, name))
        })
    }
}

impl<F: Feed, M> Lock<F, M> {
    #[track_caller]
    fn link(
        mut self,
        store: &Store,
        name: impl Fn(&str, &F::Key) -> String + Send + 'static,
    ) -> Lock<F, Cancelling> {
        let gate = self.feed.gate().configure();
        let shared = Arc::new(Shared {
            set: WeakSet::new(&gate.set),
            bell: gate.bell(),
            unanswered: AtomicUsize::new(0),
            outage: Mutex::new(Outage::Over),
        });
        let set_name = gate.set.name().to_owned();
        gate.attach(Box::new(StoreLink {
            shared,
            name: move |key: &F::Key| name(&set_name, key),
            store: store.clone(),
        }));
        Lock::new(self.feed)
    }
}

enum Outage {
    Over,
    Unreported(StoreError),
    Reported,
}

/// What a Lock shares with the driver's thread.
struct Shared<K> {
    set: WeakSet<K>,
    bell: Waker,
    unanswered: AtomicUsize,
    outage: Mutex<Outage>,
}

impl<K> Shared<K> {
    fn outage(&self) -> std::sync::MutexGuard<'_, Outage> {
        self.outage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct StoreLink<K, N> {
    shared: Arc<Shared<K>>,
    name: N,
    store: Store,
}

/// The store's side of one hold, as the driver tells it.
struct Remote<K> {
    link: Arc<Shared<K>>,
    is_answered: AtomicBool,
    is_lost: AtomicBool,
    token: AtomicU64,
    lease: OnceLock<Arc<Lease>>,
}

/// Releases the hold in the store when the table drops it.
struct StoreTether<K> {
    remote: Arc<Remote<K>>,
    _request: Request,
}

impl<K> Remote<K> {
    fn note_answered(&self) {
        if !self.is_answered.swap(true, Ordering::AcqRel) {
            self.link.unanswered.fetch_sub(1, Ordering::AcqRel);
        }
    }

    fn hear(&self, event: Event, hold: HoldId, id: u64) {
        let Some(set) = self.link.set.upgrade() else { return };
        if matches!(event, Event::Queued | Event::Granted { .. }) {
            *self.link.outage() = Outage::Over;
            self.note_answered();
        }
        match event {
            Event::Granted { token, lease } => {
                self.token.store(token, Ordering::Release);
                self.lease.get_or_init(|| lease);
                set.visit().confirm(hold);
            }
            Event::Lost(reason) => {
                self.is_lost.store(true, Ordering::Release);
                set.visit().sever(id, reason);
            }
            Event::Failed(error) => {
                let mut outage = self.link.outage();
                if matches!(*outage, Outage::Over) {
                    *outage = Outage::Unreported(error);
                }
                drop(outage);
                self.link.bell.wake_by_ref();
            }
            Event::Queued | Event::Refused => self.link.bell.wake_by_ref(),
        }
    }
}

impl<K: Send> Tether for StoreTether<K> {
    fn token(&self) -> u64 {
        self.remote.token.load(Ordering::Acquire)
    }

    fn is_lost(&self) -> bool {
        self.remote.is_lost.load(Ordering::Acquire)
            || self.remote.lease.get().is_some_and(|lease| lease.left().is_zero())
    }
}

impl<K> Drop for StoreTether<K> {
    fn drop(&mut self) {
        self.remote.note_answered();
    }
}

impl<K: Key, N: Fn(&K) -> String + Send> Link<K> for StoreLink<K, N> {
    fn ask(&mut self, table: &mut Table<K>, port: PortId) {
        for hold in table.take_unasked(port) {
            let mut names = table.keys_of(hold).map(&self.name).collect();
            if check_names(&mut names).is_err() {
                table.refuse_unconfirmed(hold, Reason::KeyTooLong);
                continue;
            }
            let owner = table
                .port(port)
                .terms
                .owner
                .as_ref()
                .filter(|owner| super::check_text("owner", owner).is_ok());
            let ask = Ask {
                names,
                owner: owner.unwrap_or(&self.store.0.owner).clone(),
                waits: true,
                fixed: None,
                node: None,
            };
            self.shared.unanswered.fetch_add(1, Ordering::AcqRel);
            let remote = Arc::new(Remote {
                link: self.shared.clone(),
                is_answered: false.into(),
                is_lost: false.into(),
                token: 0.into(),
                lease: OnceLock::new(),
            });
            table.tether(hold, |id| {
                let listener = remote.clone();
                let request = self
                    .store
                    .0
                    .client
                    .ask(ask, Box::new(move |event| listener.hear(event, hold, id)));
                Box::new(StoreTether { remote, _request: request })
            });
        }
    }

    fn unanswered(&self) -> usize {
        self.shared.unanswered.load(Ordering::Acquire)
    }

    fn take_error(&mut self) -> Option<StoreError> {
        let mut outage = self.shared.outage();
        let Outage::Unreported(error) = &*outage else { return None };
        let error = error.clone();
        *outage = Outage::Reported;
        Some(error)
    }
}
