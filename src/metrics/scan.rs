//! What a scan of the table finds of the holds and queues of each Lock name.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};

use super::top::Top;
use super::{History, Holder, OperatorView, Place, Queue};
use crate::table::{ClientId, HoldView, KeyId, MeterId, State, Table};

pub(super) const LISTED: usize = 5;

/// A count of holds, and of those among them that are as old as the stall limit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Aged {
    pub all: u64,
    pub old: u64,
}

impl Aged {
    fn add(&mut self, is_old: bool) {
        self.all += 1;
        self.old += u64::from(is_old);
    }
}

/// Keys that have had waiters and no release for the stall limit, and those waiters.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Blocked {
    pub keys: u64,
    pub waiters: u64,
}

/// Counts of one name's holds. A record with several keys counts once.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HoldCounts {
    /// Those that are still in a buffer, and those among them that wait only for their turn.
    pub unstarted: Aged,
    pub ready: Aged,
    /// Each of these is aged from its start.
    pub started: Aged,
    pub backing_off: u64,
    /// The keys of the old ones, but for those that wait only for their turn.
    pub old_keys: u64,
    pub blocked: Blocked,
    pub blocked_by_ready: Blocked,
    /// The waiters on keys that wait for their pace.
    pub behind_paced: u64,
}

/// A hold, and how long it has been in the way. A grant that only waits for its turn is held up by
/// others, so it is the last to be blamed.
type Culprit<D> = Top<(bool, Reverse<u64>), HoldView, (Holder<D>, Duration), 1>;

pub(super) struct Found<D> {
    pub deepest: Top<u32, (KeyId, u32), Queue<D>, LISTED>,
    pub oldest: Top<Reverse<u64>, HoldView, Holder<D>, LISTED>,
    /// Among the old holds, the one that has blocked its key for longest, and the oldest of all.
    pub blocker: Culprit<D>,
    pub slowest: Culprit<D>,
    pub holds: HoldCounts,
}

pub(super) struct Scan<D> {
    /// By the index of each meter.
    pub names: Vec<Found<D>>,
    /// The grants of each client that are still in its buffer.
    pub unstarted: AHashMap<ClientId, usize>,
    pub backing_off: AHashMap<ClientId, usize>,
    pub blocked_keys: AHashSet<u64>,
}

impl<D> Scan<D> {
    pub fn new() -> Self {
        let (names, unstarted, backing_off, blocked_keys) = Default::default();
        Self { names, unstarted, backing_off, blocked_keys }
    }

    pub fn cover_names(&mut self, count: usize) {
        self.names.resize_with(count, || Found {
            deepest: Top::new(),
            oldest: Top::new(),
            blocker: Top::new(),
            slowest: Top::new(),
            holds: HoldCounts::default(),
        });
    }

    /// Returns the names that it found anything of.
    pub fn scan<K>(
        &mut self,
        table: &Table<K>,
        history: &History,
        ids: Range<usize>,
    ) -> Vec<usize> {
        let mut names = Vec::new();
        for (meter, key, depth) in table.waiters_in(ids.clone()) {
            self.names[meter.index()].deepest.offer(depth, key.into(), (key, depth));
            names.push(meter.index());
        }
        let first_young = history.calendar.first_younger_than(history.stall_after, table.now());
        for hold in table.holds_in(ids) {
            self.add_hold(hold, first_young);
            names.push(hold.meter.index());
        }
        names.dedup();
        names
    }

    fn add_hold(&mut self, mut hold: HoldView, first_young: u64) {
        // A record's wait for a worker is not its section's fault. A guard has no such wait.
        if hold.meter == MeterId::GUARDS {
            hold.started = hold.id.serial();
        }
        hold.blocking_since = hold.blocking_since.map(|since| since.max(hold.started));
        let (Found { oldest, blocker, slowest, holds, .. }, serial) =
            (&mut self.names[hold.meter.index()], hold.id.serial());
        let (is_old, is_ready) = (hold.started < first_young, hold.state == State::Granted);
        let is_started = !is_ready && !matches!(hold.state, State::Deferred | State::Delayed);
        oldest.offer(Reverse(serial), serial, hold);
        if hold.is_lead {
            if is_started { &mut holds.started } else { &mut holds.unstarted }.add(is_old);
            if is_ready {
                holds.ready.add(is_old);
            }
            if hold.state == State::Paused {
                holds.backing_off += 1;
                *self.backing_off.entry(hold.client).or_default() += 1;
            } else if !is_started {
                *self.unstarted.entry(hold.client).or_default() += 1;
            }
        }
        if hold.state == State::Delayed {
            holds.behind_paced += u64::from(hold.depth);
        }
        if !is_old {
            return;
        }
        holds.old_keys += u64::from(!is_ready);
        let without_waiters = HoldView { blocking_since: None, ..hold };
        slowest.offer((!is_ready, Reverse(hold.started)), serial, without_waiters);
        let Some(since) = hold.blocking_since.filter(|&since| since < first_young) else { return };
        blocker.offer((!is_ready, Reverse(since)), serial, hold);
        if is_ready || self.blocked_keys.insert(hold.key.into()) {
            let blocked = if is_ready { &mut holds.blocked_by_ready } else { &mut holds.blocked };
            blocked.keys += 1;
            blocked.waiters += u64::from(hold.depth);
        }
    }

    /// Copies out the keys that the last step has listed.
    pub fn describe<K>(
        &mut self,
        names: &[usize],
        table: &Table<K>,
        history: &History,
        show: impl Fn(&K) -> D,
        operator: impl Fn(ClientId) -> OperatorView,
    ) {
        let age = |serial| history.calendar.age(serial, table.now());
        let is_old = |serial| age(serial) >= history.stall_after / 2;
        let holder = |hold: &HoldView| {
            let holder = history.holder(table, hold, &show);
            let is_ignored = is_old(table.last_seen(hold.client));
            let is_unpolled = match (operator(hold.client).is_runnable, holder.place) {
                (
                    Some(is_runnable),
                    Place::Granted | Place::Paced | Place::Running | Place::BackingOff,
                ) => is_runnable && is_ignored,
                (_, place) => place == Place::Granted && is_ignored && is_old(hold.id.serial()),
            };
            Holder { place: if is_unpolled { Place::Unpolled } else { holder.place }, ..holder }
        };
        for &name in names {
            let found = &mut self.names[name];
            found.deepest.describe(|&(key, depth)| Queue {
                key: show(table.key(key)),
                waiting: depth.into(),
            });
            found.oldest.describe(holder);
            for culprit in [&mut found.blocker, &mut found.slowest] {
                culprit.describe(|hold| {
                    let since = hold.blocking_since.unwrap_or(hold.started);
                    (holder(hold), Duration::from_nanos(age(since)))
                });
            }
        }
    }
}
