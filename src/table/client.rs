//! Clients: whoever makes requests, with their terms and the events that they have yet to collect.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::{Fifo, HoldId, MeterId, Nanos, Notice, Pool, Reason, Shrink, State, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(u32);

impl ClientId {
    /// Always open, on the default terms, for requests that never wait.
    pub const SHARED: Self = Self(0);
}

/// The options that apply to every request of a client.
#[derive(Clone)]
pub struct Terms {
    pub lease: Option<Nanos>,
    /// Whether a lease starts at the grant, and not when the client starts to use the hold.
    pub lease_starts_at_grant: bool,
    /// Whether the client hears that a running hold is [overdue](Event::Overdue), and decides.
    pub can_extend_leases: bool,
    /// Whether the client can be told that it has lost a hold which it has not passed on.
    pub is_revocable: bool,
    pub max_wait: Option<Nanos>,
    pub max_waiting_per_key: usize,
    /// The client gets a notice when its holds fall below this. The table does not enforce it.
    pub max_held: usize,
    pub owner: Option<Arc<str>>,
}

impl Terms {
    pub const DEFAULT: Self = Self {
        lease: None,
        lease_starts_at_grant: true,
        can_extend_leases: false,
        is_revocable: true,
        max_wait: None,
        max_waiting_per_key: usize::MAX,
        max_held: usize::MAX,
        owner: None,
    };

    pub fn is_timed(&self) -> bool {
        self.lease.is_some() || self.max_wait.is_some()
    }
}

/// What has become of the request, or the hold, that has this tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Granted {
        tag: u32,
        hold: HoldId,
    },
    /// It waited too long, or lost its hold before that had been started.
    Refused {
        tag: u32,
        reason: Reason,
    },
    /// The hold, which `was` running or paused, keeps its keys until the work under it has stopped.
    Cancel {
        tag: u32,
        hold: HoldId,
        was: State,
    },
    /// Its lease has run out, and waits for [`Table::extend_lease`].
    Overdue {
        tag: u32,
        hold: HoldId,
        since: Nanos,
    },
    /// Its pause is over.
    Due {
        tag: u32,
        hold: HoldId,
    },
    /// The [run](super::runs) with this tag heads its queue, and its key is free.
    RunDue {
        tag: u32,
    },
}

pub(super) struct Client {
    pub terms: Terms,
    pub meter: MeterId,
    pub held: usize,
    /// Without those that are in runs.
    pub waiting: usize,
    pub in_runs: u64,
    /// The serial at which it last began to listen.
    pub last_seen: u64,
    events: Fifo<Event>,
    is_listening: bool,
    is_open: bool,
}

impl Client {
    #[inline(always)]
    fn notify(&mut self, id: ClientId, notices: &mut Fifo<Notice>) {
        if std::mem::take(&mut self.is_listening) {
            notices.push(Notice::Client(id));
        }
    }
}

#[derive(Default)]
pub(super) struct Clients {
    pool: Pool<Client>,
    timed: usize,
}

impl Index<ClientId> for Clients {
    type Output = Client;

    #[inline(always)]
    fn index(&self, id: ClientId) -> &Client {
        &self.pool[id.0]
    }
}

impl IndexMut<ClientId> for Clients {
    #[inline(always)]
    fn index_mut(&mut self, id: ClientId) -> &mut Client {
        &mut self.pool[id.0]
    }
}

impl<K> Table<K> {
    pub fn open(&mut self, meter: MeterId, terms: Terms) -> ClientId {
        self.clients.timed += usize::from(terms.is_timed());
        ClientId(self.clients.pool.insert(Client {
            terms,
            meter,
            held: 0,
            waiting: 0,
            in_runs: 0,
            last_seen: 0,
            events: Fifo::default(),
            is_listening: false,
            is_open: true,
        }))
    }

    /// Closes a client that has nothing waiting, and cancels the grants that it has not collected.
    /// Its other holds live on.
    pub fn close(&mut self, id: ClientId) {
        self.stop_listening(id);
        while let Some(event) = self.poll_event(id) {
            if let Event::Granted { hold, .. } = event {
                self.cancel(hold);
            }
        }
        let client = &mut self.clients[id];
        debug_assert_eq!(client.waiting, 0);
        (client.is_open, client.events) = (false, Fifo::default());
        if client.held == 0 {
            self.forget_client(id);
        }
    }

    /// Whether any client has a lease or a wait limit, so that the table must be told the time
    /// before each use.
    #[inline]
    pub fn is_timed(&self) -> bool {
        self.clients.timed > 0
    }

    /// How many of a client's requests hold their keys, and how many wait.
    #[inline]
    pub fn held_and_waiting(&self, id: ClientId) -> (usize, usize) {
        (self.clients[id].held, self.clients[id].waiting)
    }

    #[inline(always)]
    pub fn poll_event(&mut self, id: ClientId) -> Option<Event> {
        loop {
            match self.clients[id].events.pop()? {
                // The work has stopped by itself in the meantime.
                Event::Cancel { hold, .. } if self.cancellation(hold).is_none() => {}
                event => return Some(event),
            }
        }
    }

    /// Collects a client's events for as long as they are grants, which nearly all are.
    #[inline(always)]
    pub fn take_grants(&mut self, id: ClientId, mut take: impl FnMut(u32, HoldId)) {
        let events = &mut self.clients[id].events;
        while let Some(&Event::Granted { tag, hold }) = events.first() {
            take(tag, hold);
            events.pop();
        }
    }

    /// Asks for one [`Notice::Client`] at the client's next event. Returns whether it has one already.
    #[inline(always)]
    pub fn listen(&mut self, id: ClientId) -> bool {
        let client = &mut self.clients[id];
        (client.is_listening, client.last_seen) = (true, self.serials.next());
        client.events.shrink_if_sparse();
        !client.events.is_empty()
    }

    /// Spares a client the notice of events that it is about to collect anyway.
    #[inline]
    pub fn stop_listening(&mut self, id: ClientId) {
        self.clients[id].is_listening = false;
    }

    #[inline(always)]
    pub fn send(&mut self, id: ClientId, event: Event) {
        let client = &mut self.clients[id];
        if client.is_open {
            client.events.push(event);
            client.notify(id, &mut self.notices);
        }
    }

    /// Also tells a client that has been at `max_held`, and forgets a closed one after its last hold.
    #[inline(always)]
    pub(super) fn count_release(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        let was_at_limit = client.held == client.terms.max_held;
        client.held -= 1;
        let (meter, is_done) = (client.meter, !client.is_open && client.held == 0);
        self.meters.count(meter, |counters| counters.held.now -= 1);
        if is_done {
            self.forget_client(id);
        } else if was_at_limit {
            client.notify(id, &mut self.notices);
        }
    }

    #[cold]
    fn forget_client(&mut self, id: ClientId) {
        self.clients.timed -= usize::from(self.clients.pool.remove(id.0).terms.is_timed());
    }

    #[cfg(test)]
    pub(super) fn client_count(&self) -> usize {
        self.clients.pool.len()
    }

    #[cfg(test)]
    pub(super) fn uncollected(&self, id: ClientId) -> &[Event] {
        &self.clients[id].events
    }
}
