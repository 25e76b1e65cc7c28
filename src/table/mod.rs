//! The lock table: keys, queues, holds and deadlines, as a state machine.
//!
//! ```text
//!  key ── holders ──▶ Hold ⇄ Hold                  one writer, or readers, or one chunk
//!      └─ queue ────▶ Waiter ⇄ Waiter ⇄ Waiter     first in, first out
//! ```
//!
//! A *client* makes requests. A request has a *claim* on each of its keys, and a *tag*, which is
//! the client's own number for it. It is granted as a *hold* once nothing that it conflicts with is
//! ahead of it on any of them.
//!
//! Requests, releases and the time ([`Table::advance`]) go in. Nothing is ever called back, so
//! after any of them the caller collects what came of it:
//!
//! - [`Table::poll_event`], for what one client has to know;
//! - [`Table::poll_notice`], for what the table's owner has to do;
//! - [`Table::unused_keys`], for the keys that it has to drop.

mod chunks;
mod client;
mod counters;
mod deadlines;
mod fifo;
mod hold;
mod inspect;
mod keys;
mod list;
mod pool;
mod queue;
mod reason;
mod revoke;
#[cfg_attr(not(feature = "spill"), allow(dead_code))]
mod runs;
mod serials;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::BTreeSet;

pub use chunks::Followers;
pub use client::{ClientId, Event, Terms};
pub use counters::{Counters, MeterId, Sample};
pub use fifo::Fifo;
pub use hold::{HoldId, State};
pub use inspect::HoldView;
pub use keys::{Access, Claim, HashedKey, KeyId};
pub use pool::{Pool, Shrink};
pub use queue::{WaiterId, Waiting};
pub use reason::Reason;
pub use revoke::Forced;
#[cfg(feature = "spill")]
pub use runs::RunId;

/// A time since the table was made, or a duration.
pub type Nanos = u64;

/// Something for the table's owner to do.
#[derive(Clone, Copy, Debug)]
pub enum Notice {
    /// This client is [listening](Table::listen), and has an event or room for more holds.
    Client(ClientId),
    /// A [watched](Table::watch) hold has been asked to stop.
    Cancelling(HoldId),
    /// A watched hold has ended.
    Ended(HoldId),
    /// There is a deadline before the one that [`Table::next_deadline`] last gave.
    EarlierDeadline,
    Sample(Sample),
}

pub struct Table<K> {
    keys: keys::Keys<K>,
    waiters: Pool<queue::Waiter>,
    details: Pool<queue::Details>,
    holds: Pool<hold::Hold>,
    /// The token and index of each hold that may have to be found by its token.
    by_token: BTreeSet<(u64, u32)>,
    clients: client::Clients,
    meters: counters::Meters,
    deadlines: deadlines::Deadlines,
    serials: serials::Serials,
    notices: Fifo<Notice>,
}

impl<K> Table<K> {
    /// A table whose tokens are at least `first_token`. If `defers_key_drops`, it gives the keys
    /// that it has finished with to [`unused_keys`](Self::unused_keys) instead of dropping them.
    pub fn new(first_token: u64, defers_key_drops: bool) -> Self {
        let mut table = Self {
            keys: keys::Keys::new(defers_key_drops),
            waiters: Pool::default(),
            details: Pool::default(),
            holds: Pool::default(),
            by_token: BTreeSet::new(),
            clients: client::Clients::default(),
            meters: counters::Meters::new(),
            deadlines: deadlines::Deadlines::new(),
            serials: serials::Serials::starting_at(first_token),
            notices: Fifo::default(),
        };
        table.open(MeterId::GUARDS, Terms::DEFAULT);
        table
    }

    /// Keeps room for this many requests while it is idle, to save allocating it again.
    pub fn set_reserve(&mut self, requests: usize) {
        self.keys.set_reserve(requests);
        self.waiters.set_reserve(requests);
        self.details.set_reserve(requests);
        self.holds.set_reserve(requests);
        self.deadlines.set_reserve(requests);
    }

    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        let notice = self.notices.pop();
        if notice.is_none() {
            self.notices.shrink_if_sparse();
        }
        notice
    }
}
