//! Ports: each Lock's, and each waiting guard's, connection to the table.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::remote::Unconfirmed;
use super::{Chores, HoldId, MeterId, Nanos, Place, Reason, Table, WaiterId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortId(pub(super) u32);

impl PortId {
    /// Shared by every guard that has no options and did not have to wait.
    pub const GUARDS: Self = Self(0);
}

/// What happens to a record once it is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Guard,
    Pair,
    /// The port runs the section, so the key moves on only when the port says that it has stopped.
    Section {
        cancellable: bool,
    },
}

/// The options that apply to every request of a port.
#[derive(Clone)]
pub(crate) struct Terms {
    pub role: Role,
    pub lease: Option<Nanos>,
    pub max_wait: Option<Nanos>,
    pub max_waiting: usize,
    pub max_waiting_per_key: usize,
    pub max_held: usize,
    pub refuse_when_full: bool,
    pub owner: Option<Arc<str>>,
    /// Whether each grant has to be confirmed from outside. The port then defers them all.
    pub is_remote: bool,
}

impl Terms {
    pub const fn unlimited(role: Role) -> Self {
        Self {
            role,
            lease: None,
            max_wait: None,
            max_waiting: usize::MAX,
            max_waiting_per_key: usize::MAX,
            max_held: usize::MAX,
            refuse_when_full: false,
            owner: None,
            is_remote: false,
        }
    }

    pub fn is_timed(&self) -> bool {
        self.lease.is_some() || self.max_wait.is_some()
    }
}

/// Why a Lock is not reading its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    BufferFull,
    TooManyHeld,
}

/// The size of a Lock's buffer. A limit of 0 means that it is not measured.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bytes {
    pub used: usize,
    pub limit: usize,
}

impl Bytes {
    pub fn is_full(self) -> bool {
        self.limit > 0 && self.used >= self.limit
    }
}

/// Bad news for a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    /// The record in this slot has left its queues without being granted.
    Refused(u32, Reason),
    /// The section under this hold must be cancelled.
    Revoked(HoldId, Reason),
}

/// A grant that its port has not yet passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub slot: u32,
    pub hold: HoldId,
}

pub(crate) struct Port {
    pub terms: Terms,
    pub meter: MeterId,
    pub held: usize,
    pub waiting: usize,
    pub bytes: Bytes,
    pub stop: Option<Stop>,
    /// The moment at which the port last came to the table.
    pub last_visit: u64,
    pub(super) grants: VecDeque<Grant>,
    pub(super) notices: VecDeque<Notice>,
    /// Handed to the set, to be woken, when there is next anything for the port.
    pub(super) bell: Option<Waker>,
    pub(super) open: bool,
    pub(super) unconfirmed: Option<Box<Unconfirmed>>,
    /// These three follow from `terms`. A remote port counts as timed: it takes no shortcut.
    pub(super) is_timed: bool,
    pub(super) may_refuse: bool,
    pub(super) claimed_place: Place,
}

impl Port {
    /// The records that the port still has in its buffer.
    #[inline]
    pub fn buffered(&self) -> usize {
        self.waiting + self.grants.len() + self.unconfirmed()
    }

    /// The grants that it can claim.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.grants.len()
    }

    #[inline]
    pub fn unconfirmed(&self) -> usize {
        self.unconfirmed.as_ref().map_or(0, |unconfirmed| unconfirmed.grants.len())
    }

    #[inline]
    pub fn next_slot(&self) -> Option<u32> {
        self.grants.front().map(|grant| grant.slot)
    }

    #[inline(always)]
    pub(super) fn post<K>(&mut self, grant: Grant, chores: &mut Chores<K>) {
        self.grants.push_back(grant);
        self.ring(chores);
    }

    #[inline(always)]
    fn ring<K>(&mut self, chores: &mut Chores<K>) {
        if let Some(bell) = self.bell.take() {
            chores.wake(bell);
        }
    }

    pub fn is_open(&self) -> bool {
        self.open
    }
}

impl<K> Table<K> {
    pub fn open_port(&mut self, meter: MeterId, terms: Terms) -> PortId {
        self.timed_ports += usize::from(terms.is_timed());
        self.open_locks += usize::from(meter != MeterId::GUARDS);
        PortId(self.ports.insert(Port {
            is_timed: terms.is_timed() || terms.is_remote,
            unconfirmed: terms.is_remote.then(Box::default),
            may_refuse: terms.refuse_when_full || terms.max_waiting_per_key < usize::MAX,
            claimed_place: match terms.role {
                Role::Guard => Place::Guard,
                Role::Pair => Place::Downstream,
                Role::Section { .. } => Place::Running,
            },
            terms,
            meter,
            held: 0,
            waiting: 0,
            bytes: Bytes::default(),
            stop: None,
            last_visit: 0,
            grants: VecDeque::new(),
            notices: VecDeque::new(),
            bell: None,
            open: true,
        }))
    }

    /// Cancels the port's waiters and the grants that it has not claimed. Its other holds live on.
    ///
    /// `waiters` are the slots that the port believes are waiting; some may have been answered.
    pub fn close_port(&mut self, port: PortId, waiters: impl IntoIterator<Item = (u32, WaiterId)>) {
        self.recall(port);
        let meter = self.port(port).meter;
        let answered: ahash::AHashSet<u32> = {
            let port = self.port(port);
            let refused = port.notices.iter().filter_map(|notice| match notice {
                Notice::Refused(slot, _) => Some(*slot),
                Notice::Revoked(..) => None,
            });
            port.grants.iter().map(|grant| grant.slot).chain(refused).collect()
        };
        for (slot, waiter) in waiters {
            if !answered.contains(&slot) {
                self.remove_waiter(waiter);
                self.meter_mut(meter).totals.cancelled += 1;
            }
        }
        self.settle_marked();
        while let Some(grant) = self.port_mut(port).grants.pop_front() {
            self.cancel_grant(meter, grant.hold);
        }
        self.set_stop(port, None);
        self.set_bytes(port, Bytes::default());
        let closed = self.port_mut(port);
        closed.open = false;
        (closed.grants, closed.notices) = Default::default();
        self.open_locks -= usize::from(meter != MeterId::GUARDS);
        self.drop_port_if_unused(port);
        self.chores.any |= self.is_oversized();
    }

    #[inline(always)]
    pub(super) fn drop_port_if_unused(&mut self, port: PortId) {
        let state = self.port(port);
        if !state.open && state.held == 0 {
            self.drop_port(port);
        }
    }

    #[cold]
    fn drop_port(&mut self, port: PortId) {
        let port = self.ports.remove(port.0);
        debug_assert!(port.bell.is_none(), "a waker must not be dropped under the mutex");
        self.timed_ports -= usize::from(port.terms.is_timed());
    }

    #[inline(always)]
    pub fn port(&self, port: PortId) -> &Port {
        &self.ports[port.0]
    }

    #[inline(always)]
    pub fn port_mut(&mut self, port: PortId) -> &mut Port {
        &mut self.ports[port.0]
    }

    /// The waker that the port wants woken. Drop what you take out after leaving the mutex.
    #[inline]
    pub fn bell(&mut self, port: PortId) -> &mut Option<Waker> {
        &mut self.port_mut(port).bell
    }

    #[inline(always)]
    pub(super) fn ring(&mut self, port: PortId) {
        self.ports[port.0].ring(&mut self.chores);
    }

    pub(super) fn notify(&mut self, port: PortId, notice: Notice) {
        let state = self.port_mut(port);
        if state.open {
            state.notices.push_back(notice);
            self.ring(port);
        }
    }

    /// Puts a grant in line for its port to claim.
    #[inline(always)]
    pub(super) fn post(&mut self, port: PortId, grant: Grant) {
        match &mut self.ports[port.0] {
            Port { unconfirmed: Some(_), .. } => self.hold_back(port, grant),
            port => port.post(grant, &mut self.chores),
        }
    }

    /// Puts a grant that came on arrival in line instead, since its port has no room for it yet.
    #[inline]
    pub fn defer(&mut self, port: PortId, grant: Grant) {
        self.holds[grant.hold.index].place = Place::Granted;
        if self.port(port).claimed_place == Place::Running {
            self.leases.remove(grant.hold.index);
        }
        self.post(port, grant);
    }

    /// Reorders a port's unclaimed grants, which are for different keys or for readers.
    #[cfg(feature = "arrow")]
    pub fn sort_grants<R: Ord>(&mut self, port: PortId, rank: impl Fn(u32) -> R) -> usize {
        let grants = &mut self.port_mut(port).grants;
        grants.make_contiguous().sort_by_key(|grant| rank(grant.slot));
        grants.len()
    }

    #[inline(always)]
    pub fn next_notice(&mut self, port: PortId) -> Option<Notice> {
        loop {
            match self.port_mut(port).notices.pop_front()? {
                // The section ended by itself in the meantime.
                Notice::Revoked(hold, reason) if self.revocation(hold) != Some(reason) => {}
                notice => return Some(notice),
            }
        }
    }

    /// The port's oldest unclaimed grant, with the reason if it has been lost since. One that
    /// was lost only remotely is asked for again, and gives `None`.
    #[inline(always)]
    pub fn next_grant(&mut self, port: PortId) -> Option<(Grant, Option<Reason>)> {
        let grant = self.port_mut(port).grants.pop_front()?;
        if self.tethers.is_lost(grant.hold) && self.port(port).unconfirmed.is_some() {
            self.hold_back(port, grant);
            return None;
        }
        let is_live = self.claim(port, grant.hold);
        Some((grant, if is_live { None } else { self.lost_unclaimed.remove(&grant.hold.token) }))
    }

    /// Notes that the port has passed a grant on, and says whether it is still live.
    #[inline(always)]
    pub fn claim(&mut self, port: PortId, id: HoldId) -> bool {
        let Port { claimed_place, is_timed, .. } = *self.port(port);
        let Some(hold) = self.live_mut(id) else { return false };
        hold.place = claimed_place;
        // A section's lease starts here: time spent waiting for a worker is not its fault.
        if is_timed
            && claimed_place == Place::Running
            && let Some(lease) = self.port(port).terms.lease
        {
            self.start_lease(id.index, lease);
        }
        true
    }

    pub fn set_bytes(&mut self, port: PortId, bytes: Bytes) {
        let port = self.port_mut(port);
        let (was, meter) = (std::mem::replace(&mut port.bytes, bytes), port.meter);
        let meter = self.meter_mut(meter);
        meter.buffered_bytes = meter.buffered_bytes - was.used + bytes.used;
    }

    /// Records whether the port has stopped reading its input.
    #[inline]
    pub fn set_stop(&mut self, port: PortId, stop: Option<Stop>) {
        self.port_mut(port).last_visit = self.moments.upcoming();
        if self.port(port).stop != stop {
            self.change_stop(port, stop);
        }
    }

    /// Notes that the port's operator is being polled, though it has nothing to ask.
    pub fn check_in(&mut self) {
        self.moment();
    }

    fn change_stop(&mut self, port: PortId, stop: Option<Stop>) {
        let port = self.port_mut(port);
        let (was, meter) = (std::mem::replace(&mut port.stop, stop), port.meter);
        let meter = self.meter_mut(meter);
        meter.stopped_ports += usize::from(stop.is_some());
        meter.stopped_ports -= usize::from(was.is_some());
        meter.totals.times_full += u64::from(stop.is_some());
        // A Lock that has stopped may cause no further event, by which to time the stop.
        if stop.is_some() && !meter.was_seen_stopped {
            self.chores.ask_time();
        }
        self.note_contention();
        self.moment();
    }
}
