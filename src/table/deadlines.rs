//! The table's time, and what is due when.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::list::{Linked, Links, List};
use super::{Nanos, Notice, Pool, Table};

/// What a deadline is for. A hold's comes first, so a wait that ends with a lease gets the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Hold,
    Wait,
}

struct Deadline {
    at: (Nanos, Kind),
    /// The id of the hold or the waiter.
    subject: u32,
    links: Links,
}

impl Linked for Deadline {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

/// Deadlines that are set at one time usually fall at one time, and so share an entry of the map.
pub(super) struct Deadlines {
    pub now: Nanos,
    by_time: BTreeMap<(Nanos, Kind), List>,
    pool: Pool<Deadline>,
    /// The table's owner has been told of no deadline before this.
    announced: Nanos,
}

impl Deadlines {
    pub fn new() -> Self {
        Self { now: 0, by_time: BTreeMap::new(), pool: Pool::default(), announced: Nanos::MAX }
    }

    pub fn set_reserve(&mut self, deadlines: usize) {
        self.pool.set_reserve(deadlines);
    }

    pub fn remove(&mut self, id: u32) {
        let Deadline { at, links, .. } = self.pool.remove(id);
        if let Entry::Occupied(mut list) = self.by_time.entry(at) {
            list.get_mut().unlink(&mut self.pool, links);
            if list.get().is_empty() {
                list.remove();
            }
        }
    }

    pub fn time_left(&self, id: u32) -> Option<Nanos> {
        Some(self.pool.get(id)?.at.0.saturating_sub(self.now))
    }

    /// The earliest deadline that has passed, with its subject.
    pub fn first_due(&self) -> Option<(Nanos, Kind, u32)> {
        let (&(at, kind), list) = self.by_time.first_key_value()?;
        (at <= self.now).then(|| (at, kind, self.pool[list.head].subject))
    }
}

impl<K> Table<K> {
    /// The time that the table was last told.
    pub fn now(&self) -> Nanos {
        self.deadlines.now
    }

    /// When [`advance`](Self::advance) next has work.
    pub fn next_deadline(&mut self) -> Option<Nanos> {
        let first = self.deadlines.by_time.first_key_value();
        self.deadlines.announced = first.map_or(Nanos::MAX, |((at, _), _)| *at);
        Some(self.deadlines.announced).filter(|at| *at < Nanos::MAX)
    }

    /// Gives the notice of an earlier deadline again, if there is any deadline.
    pub fn announce_deadline(&mut self) {
        if self.next_deadline().is_some() {
            self.notices.push(Notice::EarlierDeadline);
        }
    }

    pub(super) fn add_deadline(&mut self, kind: Kind, subject: u32, after: Nanos) -> u32 {
        let Deadlines { now, by_time, pool, announced } = &mut self.deadlines;
        let at = (now.saturating_add(after), kind);
        if at.0 < *announced {
            *announced = at.0;
            self.notices.push(Notice::EarlierDeadline);
        }
        let deadline = Deadline { at, subject, links: Links::NONE };
        by_time.entry(at).or_insert(List::EMPTY).push(pool, deadline)
    }
}
