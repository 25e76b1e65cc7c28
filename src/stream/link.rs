//! The side of a Lock that faces a store.

use super::gate::Gate;
use crate::Key;
use crate::table::{HoldId, PortId, Table};

/// The pair is asked for one record at a time, which would make a round trip of each.
const PAIR_READ_AHEAD: usize = 64;
/// How many records may wait for other processes before that stops the input. Each costs the store
/// a row, and a look in every round.
const MAX_QUEUED_AT_STORE: usize = 1024;

pub(crate) trait Link<K>: Send {
    /// Asks the store for what the table has granted to `port` since the last call.
    fn ask(&mut self, table: &mut Table<K>, port: PortId);

    /// How many requests the store has neither granted nor queued.
    fn unanswered(&self) -> usize;

    #[cfg(feature = "_store")]
    fn take_error(&mut self) -> Option<crate::store::StoreError>;
}

#[cfg(feature = "_store")]
impl<K: Key, P> Gate<K, P> {
    pub(crate) fn attach(&mut self, link: Box<dyn Link<K>>) {
        (self.link, self.terms.is_remote) = (Some(link), true);
    }

    pub(super) fn take_store_error(&mut self) -> Option<crate::store::StoreError> {
        self.link.as_mut()?.take_error()
    }
}

impl<K: Key, P> Gate<K, P> {
    #[inline]
    pub(crate) fn is_remote(&self) -> bool {
        self.link.is_some()
    }

    /// How many of `jobs` are not spoken for by records that are on their way through the store.
    #[inline]
    pub(super) fn jobs_not_asked_for(&self, jobs: usize) -> usize {
        let Some(link) = &self.link else { return jobs };
        let jobs = if self.is_process() { jobs } else { PAIR_READ_AHEAD };
        jobs.saturating_sub(
            link.unanswered().max(self.unconfirmed.saturating_sub(MAX_QUEUED_AT_STORE)),
        )
    }

    /// The store's token for each hold. That of one which has just been lost is 0.
    pub(crate) fn remote_tokens(&self, holds: &[HoldId]) -> Option<Vec<u64>> {
        let table = self.link.as_ref().map(|_| self.set.visit())?;
        Some(
            holds
                .iter()
                .map(|&hold| if table.is_live(hold) { table.fencing_token(hold) } else { 0 })
                .collect(),
        )
    }

    /// One fencing token that is good for all these holds.
    #[inline]
    pub(super) fn token(&self, holds: &[HoldId]) -> u64 {
        let highest = match self.is_remote() {
            false => holds.iter().map(|hold| hold.token).max(),
            true => self.remote_tokens(holds).into_iter().flatten().max(),
        };
        highest.unwrap_or_default()
    }
}
