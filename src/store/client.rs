//! How the rest of the process talks to a store's driver.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::ask::Ask;
use super::error::StoreError;
use super::script::Script;
use super::statement::Results;
use super::uptime::Uptime;
use crate::Reason;

/// The time until which this process is sure that its session has not expired in the database.
/// Once that has passed it is never extended, so a hold that has been seen as lost stays lost.
///
/// An `Instant` would stand still while the host is suspended, and the database's clock does not.
pub(super) struct Lease(Mutex<Uptime>);

impl Lease {
    pub fn until(end: Uptime) -> Arc<Self> {
        Arc::new(Self(Mutex::new(end)))
    }

    pub fn left(&self) -> Duration {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).time_left()
    }

    /// Why a hold under this lease is lost: what the driver has `told`, or else that the lease is over.
    pub fn loss(&self, told: Option<Reason>) -> Option<Reason> {
        told.or_else(|| self.left().is_zero().then_some(Reason::LeaseEnded))
    }

    pub fn extend(&self, to: Uptime) {
        let mut end = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if *end > Uptime::now() {
            *end = to.max(*end);
        }
    }
}

#[derive(Clone)]
pub(super) enum Event {
    Queued,
    Granted {
        token: u64,
        lease: Arc<Lease>,
    },
    /// The request does not wait, and could not be granted.
    Refused,
    /// A round has failed. The request stands, and is tried again.
    Failed(StoreError),
    Lost(Reason),
}

/// Runs on the driver's thread, and must not block.
pub(super) type Listener = Box<dyn Fn(Event) + Send>;

pub(super) type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Command {
    Ask(i64, Ask, Listener),
    /// Gives up a request, whatever has become of it. The reply says whether it was still held.
    Release(i64, Option<Reply<bool>>),
    /// Leaves a fixed hold to itself.
    Keep(i64),
    /// The sender is dropped once the releases before this are committed.
    Flush(std::sync::mpsc::Sender<()>),
    Run(Call),
}

/// A script that a caller waits for.
pub(super) struct Call {
    pub script: Script,
    pub reply: Reply<Results>,
    pub asked_at: Instant,
}

/// The driver runs for as long as one of these, or a [`Request`], exists.
#[derive(Clone)]
pub(super) struct Client(pub mpsc::UnboundedSender<Command>);

impl Client {
    pub fn ask(&self, ask: Ask, listener: Listener) -> Request {
        static NEXT_ID: AtomicI64 = AtomicI64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        self.send(Command::Ask(id, ask, listener));
        Request { client: self.clone(), id: Some(id) }
    }

    pub async fn run(&self, script: Script) -> Result<Results, StoreError> {
        let (reply, replied) = oneshot::channel();
        self.send(Command::Run(Call { script, reply, asked_at: Instant::now() }));
        replied.await.map_err(|_| driver_gone())?
    }

    fn send(&self, command: Command) {
        // If the driver has gone, dropping the command tells whoever waits for it.
        let _ = self.0.send(command);
    }
}

pub(super) fn driver_gone() -> StoreError {
    StoreError::Unavailable("its thread has stopped".into())
}

/// A request that the driver knows. Dropping it gives up its place or its hold.
pub(super) struct Request {
    client: Client,
    id: Option<i64>,
}

impl Request {
    /// Gives it up, waits until that is committed, and says whether it was still held.
    pub async fn release(mut self) -> Result<bool, StoreError> {
        let (reply, replied) = oneshot::channel();
        self.end(|id| Command::Release(id, Some(reply)));
        replied.await.map_err(|_| driver_gone())?
    }

    pub fn keep(mut self) {
        self.end(Command::Keep);
    }

    fn end(&mut self, command: impl FnOnce(i64) -> Command) {
        if let Some(id) = self.id.take() {
            self.client.send(command(id));
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.end(|id| Command::Release(id, None));
    }
}
