//! The state machine: keys, queues, grants, deadlines and counters.
//!
//! There is no mutex or clock here, and no waker is run. What has to happen outside piles up in
//! [`Chores`], which the set takes after each visit.
//!
//! ```text
//!  Entry (one a key) ── holders ──▶ Hold ⇄ Hold             one writer, or readers
//!                    └─ queue ────▶ Waiter ⇄ Waiter ⇄ Waiter
//!                                     │ slot
//!  Port (one a Lock) ◀── grants ──────┘                     the record stays in the Lock
//! ```

mod deadlines;
mod detached;
mod entries;
mod hold;
mod inspect;
mod list;
mod loss;
mod meter;
mod moments;
mod pool;
mod port;
mod queue;
mod reason;
mod remote;
mod several;
mod shortcuts;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::task::Waker;

use ahash::AHashMap;

use deadlines::Deadlines;
use entries::Entries;
use hold::Hold;
pub use hold::{HoldId, Place};
pub(crate) use inspect::HoldView;
pub use loss::Forced;
pub(crate) use meter::{Gauge, Meter, MeterId, Sample};
use moments::Moments;
pub(crate) use pool::Pool;
pub(crate) use port::{Bytes, Grant, Notice, Port, PortId, Role, Stop, Terms};
pub use queue::Claim;
use queue::Waiter;
pub(crate) use queue::{Access, Answer, WaiterId};
pub use reason::Reason;
#[cfg(feature = "_store")]
pub(crate) use remote::Tether;
use several::Group;

/// A time since the set was made, or a duration.
pub(crate) type Nanos = u64;

/// The pool slots that an idle table keeps. While a Lock is open it keeps enough for a large
/// batch, since it is idle between any two batches.
const IDLE_SLOTS: usize = 256;
const IDLE_SLOTS_WITH_A_LOCK: usize = 1 << 15;

/// What the table needs done outside it.
pub(crate) struct Chores<K> {
    /// Whether there is anything here but `retired`.
    pub any: bool,
    pub wakers: Vec<Waker>,
    /// Keys to drop. Their destructors are the user's code.
    pub retired: Vec<K>,
    pub wants_time: bool,
    pub samples: Vec<Sample>,
    /// A deadline now comes before the one that the timer sleeps until.
    pub alarm_moved: bool,
}

impl<K> Chores<K> {
    #[inline]
    fn wake(&mut self, waker: Waker) {
        self.wakers.push(waker);
        self.any = true;
    }

    #[inline]
    fn ask_time(&mut self) {
        self.wants_time = true;
        self.any = true;
    }
}

pub(crate) struct Table<K> {
    entries: Entries<K>,
    holds: Pool<Hold>,
    waiters: Pool<Waiter>,
    groups: Pool<Group>,
    ports: Pool<Port>,
    meters: Vec<Meter>,
    meter_ids: AHashMap<Cow<'static, str>, MeterId>,
    moments: Moments,
    pub chores: Chores<K>,
    /// False for the crate's own key types, which are safe to drop anywhere.
    pub defers_key_drops: bool,
    /// Whether a token alone names a detached hold, as it must where a record's key can change.
    pub unlocks_by_token_alone: bool,

    pub held: Gauge,
    pub waiting: Gauge,
    /// Unlocks and renewals of a hold that had been lost.
    pub late: u64,
    /// Unlocks by key or token that matched no hold.
    pub unmatched: u64,
    /// Whether a record has ever had to wait.
    pub was_contended: bool,
    open_locks: usize,

    now: Nanos,
    alarm_at: Nanos,
    timed_ports: usize,
    leases: Deadlines,
    wait_limits: Deadlines,
    /// Why each grant that was lost before its port claimed it ended, by token.
    lost_unclaimed: AHashMap<u64, Reason>,
    /// Who wants to hear that a hold is lost, by token and then watch.
    watchers: BTreeMap<(u64, u64), Waker>,
    /// Detached holds that may not be the first on their key, by token.
    detached: AHashMap<u64, u32>,
    tethers: remote::Tethers,

    /// Entries whose queue may be able to move.
    marked: Vec<u32>,
    /// The entries of the several-key request in hand, and whether each is shared.
    resolved: Vec<(u32, bool)>,
}

impl<K> Table<K> {
    pub fn new() -> Self {
        let mut table = Self {
            entries: Entries::new(),
            holds: Pool::default(),
            waiters: Pool::default(),
            groups: Pool::default(),
            ports: Pool::default(),
            meters: vec![Meter::new("guards".into())],
            meter_ids: AHashMap::new(),
            moments: Moments::new(),
            chores: Chores {
                any: false,
                wakers: Vec::new(),
                retired: Vec::new(),
                wants_time: false,
                samples: Vec::new(),
                alarm_moved: false,
            },
            defers_key_drops: true,
            unlocks_by_token_alone: false,
            held: Gauge::default(),
            waiting: Gauge::default(),
            late: 0,
            unmatched: 0,
            was_contended: false,
            open_locks: 0,
            now: 0,
            alarm_at: Nanos::MAX,
            timed_ports: 0,
            leases: Deadlines::default(),
            wait_limits: Deadlines::default(),
            lost_unclaimed: AHashMap::new(),
            watchers: BTreeMap::new(),
            detached: AHashMap::new(),
            tethers: remote::Tethers::default(),
            marked: Vec::new(),
            resolved: Vec::new(),
        };
        table.open_port(MeterId::GUARDS, Terms::unlimited(Role::Guard));
        table
    }

    /// Gives an idle table's memory back, and says whether there was any to give.
    pub fn trim(&mut self) -> bool {
        if !self.is_oversized() {
            return false;
        }
        self.entries = Entries::new();
        (self.holds, self.waiters, self.groups) = Default::default();
        (self.leases, self.wait_limits, self.tethers) = Default::default();
        (self.marked, self.resolved, self.detached) = Default::default();
        self.lost_unclaimed.shrink_to_fit();
        self.chores.wakers.shrink_to_fit();
        self.chores.retired.shrink_to_fit();
        self.chores.samples.shrink_to_fit();
        self.ports.shrink();
        for (_, port) in self.ports.iter_mut() {
            port.grants.shrink_to_fit();
            port.notices.shrink_to_fit();
        }
        true
    }

    #[inline]
    fn is_oversized(&self) -> bool {
        let kept = || if self.open_locks > 0 { IDLE_SLOTS_WITH_A_LOCK } else { IDLE_SLOTS };
        self.holds.is_empty()
            && self.entries.len() == 0
            && self.entries.end().max(self.holds.end()).max(self.waiters.end()) > kept()
    }

    #[inline]
    fn moment(&mut self) -> u64 {
        let (moment, wants_time) = self.moments.take();
        if wants_time {
            self.chores.ask_time();
        }
        moment
    }

    #[inline]
    fn note_contention(&mut self) {
        if !self.was_contended {
            self.was_contended = true;
            self.chores.ask_time();
        }
    }

    #[inline(always)]
    fn retire(&mut self, key: K) {
        if std::mem::needs_drop::<K>() && self.defers_key_drops {
            self.chores.retired.push(key);
        }
    }
}
