//! A limit on how often each key's jobs start, by the generic cell rate algorithm.
//!
//! Each key has the time at which its quota will be whole again, and is forgotten once that has
//! passed. A job that may not start yet has its turn counted at once, so that it waits only once.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use super::{Grant, Lane};
use crate::metrics::nanos;
use crate::set::{Sleep, sleep};
use crate::table::{Claim, HoldId, KeyId, Nanos, Table};

/// Keys whose quota is whole are forgotten in lots, this long after the first of them.
const FORGET_AFTER: Nanos = 100_000_000;

/// How often the sections of one key may start, for [`rate_per_key`](crate::Lock::rate_per_key).
///
/// ```
/// use std::time::Duration;
/// use lockset::Quota;
///
/// assert_eq!(Quota::per_second(10), Quota::every(Duration::from_millis(100)));
/// let after_a_rest_five_at_once = Quota::per_minute(60).with_burst(5);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    interval: Nanos,
    burst: u32,
}

impl Quota {
    /// One start in each `interval`.
    pub fn every(interval: Duration) -> Self {
        Self { interval: nanos(interval), burst: 1 }
    }

    /// This many starts a second, evenly spaced.
    ///
    /// # Panics
    ///
    /// If `starts` is 0.
    #[track_caller]
    pub fn per_second(starts: u32) -> Self {
        Self::spread(starts, Duration::from_secs(1))
    }

    /// This many starts a minute, evenly spaced.
    ///
    /// # Panics
    ///
    /// If `starts` is 0.
    #[track_caller]
    pub fn per_minute(starts: u32) -> Self {
        Self::spread(starts, Duration::from_secs(60))
    }

    /// Lets a key that has rested start this many at once, where the default is one.
    ///
    /// # Panics
    ///
    /// If `starts` is 0.
    #[track_caller]
    #[must_use]
    pub fn with_burst(self, starts: u32) -> Self {
        crate::nonzero("with_burst", starts as usize);
        Self { burst: starts, ..self }
    }

    /// The earliest start on a key whose quota is whole at `whole_at`.
    fn earliest(self, whole_at: Nanos) -> Nanos {
        whole_at.saturating_sub(self.interval.saturating_mul((self.burst - 1).into()))
    }

    #[track_caller]
    fn spread(starts: u32, period: Duration) -> Self {
        let starts = crate::nonzero("starts", starts as usize) as u64;
        Self { interval: nanos(period).div_ceil(starts), burst: 1 }
    }
}

/// When a key's quota is whole again.
#[derive(Clone, Copy)]
struct Paced {
    /// After the starts that have been reserved too.
    planned: Nanos,
    /// After those that have happened.
    actual: Nanos,
    /// Keeps the key in the table.
    claim: Claim,
}

#[derive(Default)]
pub(in crate::stream) struct Pace {
    keys: BTreeMap<KeyId, Paced>,
    by_time: BTreeSet<(Nanos, KeyId)>,
    /// First attempts, by the time at which they may start.
    waiting: BTreeMap<(Nanos, HoldId), (Lane, Grant)>,
    timer: Option<(Nanos, Sleep)>,
}

impl Pace {
    /// Counts a start of these holds' keys at `earliest`, or as soon after it as `quota` allows, and
    /// returns that time.
    pub fn reserve<K>(
        &mut self,
        table: &mut Table<K>,
        holds: &[HoldId],
        quota: Quota,
        earliest: Nanos,
    ) -> Nanos {
        let keys = self.keys_of(table, holds);
        let at = keys.iter().map(|key| quota.earliest(key.planned)).fold(earliest, Nanos::max);
        for key in keys {
            self.update(
                table,
                Paced { planned: key.planned.max(at).saturating_add(quota.interval), ..key },
            );
        }
        at
    }

    /// When a start that was reserved may happen. Readers whose times have passed while they had no
    /// worker would otherwise start together.
    pub fn allowed_at<K>(&self, table: &Table<K>, hold: HoldId, quota: Quota) -> Nanos {
        self.keys_of(table, &[hold]).iter().map(|key| quota.earliest(key.actual)).max().unwrap_or(0)
    }

    /// Notes that a start which was reserved is happening now, which may be later than planned.
    pub fn note_start<K>(&mut self, table: &mut Table<K>, holds: &[HoldId], quota: Quota) {
        for key in self.keys_of(table, holds) {
            let actual = key.actual.max(table.now()).saturating_add(quota.interval);
            self.update(table, Paced { actual, planned: key.planned.max(actual), ..key });
        }
    }

    /// A key is there once for each of its holds, as in a chunk, and all get the same update.
    fn keys_of<K>(&self, table: &Table<K>, holds: &[HoldId]) -> SmallVec<[Paced; 2]> {
        let paced = |claim: Claim| {
            *self.keys.get(&claim.key()).unwrap_or(&Paced { planned: 0, actual: 0, claim })
        };
        holds.iter().flat_map(|&hold| table.claims_of(hold)).map(paced).collect()
    }

    fn update<K>(&mut self, table: &mut Table<K>, paced: Paced) {
        let key = paced.claim.key();
        match self.keys.insert(key, paced) {
            Some(old) => _ = self.by_time.remove(&(old.planned, key)),
            None => _ = table.copy_claim(paced.claim),
        }
        self.by_time.insert((paced.planned, key));
    }

    pub fn wait<K>(&mut self, table: &mut Table<K>, until: Nanos, lane: Lane, grant: Grant) {
        table.delay(grant.hold);
        self.waiting.insert((until, grant.hold), (lane, grant));
    }

    /// The next grant whose wait is over.
    pub fn next_due<K>(&mut self, table: &mut Table<K>) -> Option<(Lane, Grant)> {
        let due = self.waiting.first_entry().filter(|first| first.key().0 <= table.now())?.remove();
        table.end_delay(due.1.hold);
        Some(due)
    }

    /// Forgets one key whose quota is whole by `now`, and says whether there was one.
    pub fn forget_one<K>(&mut self, table: &mut Table<K>, now: Nanos) -> bool {
        let Some(&(at, key)) = self.by_time.first().filter(|(at, _)| *at <= now) else {
            return false;
        };
        self.by_time.remove(&(at, key));
        self.keys.remove(&key).into_iter().for_each(|paced| table.drop_claim(paced.claim));
        true
    }

    pub fn remove_if(&mut self, mut is_picked: impl FnMut(Grant) -> bool) {
        self.waiting.retain(|_, (_, grant)| !is_picked(*grant));
    }

    /// Has `waker` woken when there is next something to do.
    pub fn set_timer(&mut self, now: Nanos, waker: &Waker) {
        let forget_at = self.by_time.first().map(|(at, _)| at.saturating_add(FORGET_AFTER));
        let start_at = self.waiting.first_key_value().map(|((at, _), _)| *at);
        let next = forget_at.into_iter().chain(start_at).min();
        // A timer that is early costs a round, which is less than setting it anew for each record.
        self.timer.take_if(|(at, _)| next.is_none_or(|next| next < *at) || *at <= now);
        let Some(at) = next else { return };
        let new = || (at, sleep(Duration::from_nanos(at.saturating_sub(now))));
        let (_, timer) = self.timer.get_or_insert_with(new);
        if Pin::new(timer).poll(&mut Context::from_waker(waker)).is_ready() {
            self.timer = None;
            waker.wake_by_ref();
        }
    }
}
