//! A hold in a store, as a value.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures::future::select;
use tokio::sync::watch;

use super::Store;
use super::client::{Event, Lease, Request};
use super::error::StoreError;
use crate::Reason;

/// Holds one or more names in a [`Store`], and renews them, until it is dropped.
///
/// If the store cannot be reached the hold is [lost](Self::lost) before anyone else can be granted
/// it. A process that is paused cannot notice, so a resource that must be safe from one has to check
/// the [`token`](Self::token).
#[must_use = "dropping the guard frees its names"]
pub struct StoreGuard {
    pub(super) request: Request,
    pub(super) token: u64,
    pub(super) lease: Arc<Lease>,
    pub(super) events: watch::Receiver<Progress>,
    /// After `request`, so that if this is the last handle it waits for the release.
    pub(super) store: Store,
}

/// What the driver has said about a request so far.
#[derive(Default)]
pub(super) struct Progress {
    pub is_queued: bool,
    /// The first grant, refusal, or failure of a request that was never queued.
    pub answer: Option<Event>,
    pub loss: Option<Reason>,
}

impl Progress {
    pub fn hear(&mut self, event: Event) {
        match event {
            Event::Queued => self.is_queued = true,
            Event::Lost(reason) => _ = self.loss.get_or_insert(reason),
            // One that has its place in the queue rides out an outage.
            Event::Failed(_) if self.is_queued => {}
            answer => _ = self.answer.get_or_insert(answer),
        }
    }
}

impl StoreGuard {
    /// The fencing token: higher than that of every earlier hold in the store, across restarts.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether the hold could not be renewed in time, or has been released by force.
    pub fn is_lost(&self) -> bool {
        let told = self.events.borrow().loss;
        self.lease.loss(told).is_some()
    }

    /// Completes when the hold is lost. Stop the work then, and drop the guard.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn lost(&self) {
        let mut events = self.events.clone();
        while !self.is_lost() {
            let told = async {
                if events.wait_for(|progress| progress.loss.is_some()).await.is_err() {
                    std::future::pending::<()>().await;
                }
            };
            select(pin!(told), crate::set::sleep(self.lease.left())).await;
        }
    }

    /// Frees the names, waits until that is committed, and says whether they were still held.
    /// Dropping the guard frees them without waiting.
    ///
    /// # Errors
    ///
    /// If the store is unavailable. The names are freed when it is back, or when the lease ends.
    ///
    /// # Cancel safety
    ///
    /// The names are freed even if the future is dropped.
    pub async fn unlock(self) -> Result<bool, StoreError> {
        let Self { request, store, .. } = self;
        let was_held = request.release().await;
        drop(store);
        was_held
    }
}

impl fmt::Debug for StoreGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreGuard").field("token", &self.token).finish_non_exhaustive()
    }
}
