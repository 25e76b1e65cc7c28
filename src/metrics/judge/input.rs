//! Whether a Lock is behind its input, and what it is waiting for if so.

use std::time::Duration;

use super::{Evidence, LockEvidence};
use crate::metrics::{Blockage, Finding, Verdict, Wait};
use crate::table::Nanos;

/// By chance alone, a Lock with a tenth of its capacity to spare is sometimes behind for some
/// hundreds of records. It takes this many to show that it has none, or this many windows.
const RECORDS_BEHIND: u64 = 3_000;
const WINDOWS_BEHIND: Nanos = 6;
/// Chance has had only one try at a Lock that has been behind from its start.
const WINDOWS_BEHIND_FROM_THE_START: Nanos = 2;
const WINDOWS_OF_GROWTH: usize = 3;

impl<K: Clone> Evidence<'_, K> {
    pub(super) fn saturated(&self) -> Option<Finding<K>> {
        let is_pressed = self.is_pressed();
        let lock = (self.locks.iter().filter(|lock| self.is_short_of_workers(lock)))
            .find(|lock| is_pressed || self.stays_behind(lock))?;
        let workers = lock.profile.workers.filter(|_| lock.waits.mostly() == Wait::Worker);
        let verdict = Verdict::Saturated {
            workers: workers.map(|workers| workers as u64),
            behind_for: Duration::from_nanos(self.behind_for(lock)),
        };
        Some(Finding { records: lock.buffered, ..Finding::new(verdict, 1.0) })
    }

    /// Whether the workers are the limit, and not the keys.
    pub(super) fn lacks_workers(&self) -> bool {
        self.locks.iter().any(|lock| self.is_short_of_workers(lock))
    }

    fn is_short_of_workers(&self, lock: &LockEvidence) -> bool {
        matches!(lock.waits.mostly(), Wait::Worker | Wait::Poll)
            && lock.unpolled_for < self.set.stall_after
            && (lock.waits.behind_for() > 0 || keeps_falling_behind(lock))
    }

    /// Whether it has been behind for longer than a burst or chance would explain.
    fn stays_behind(&self, lock: &LockEvidence) -> bool {
        let windows = lock.waits.behind_for() / self.set.window;
        let read = lock.waits.read_while_behind();
        let needed = match lock.waits.kept_up_for() < self.set.window / 100 {
            _ if read >= RECORDS_BEHIND => 1,
            true => WINDOWS_BEHIND_FROM_THE_START,
            false => WINDOWS_BEHIND,
        };
        let is_long = windows >= needed && read > 0;
        match lock.lag() {
            None => is_long,
            Some(lag) if lag.is_growing => windows >= 1 || keeps_falling_behind(lock),
            Some(lag) => is_long && lag.records as f64 > self.trend.change(1, 0).released,
        }
    }

    pub(super) fn input_blocked(&self) -> Option<Finding<K>> {
        let blocked = self.locks.iter().filter_map(|lock| Some((lock, self.blockage(lock)?)));
        let (lock, (cause, time)) = blocked.max_by_key(|(_, (_, time))| *time)?;
        let verdict = Verdict::InputBlocked { cause, blocked_for: Duration::from_nanos(time) };
        let is_moving = lock.waits.unmoved_for().max(lock.unpolled_for) < self.set.stall_after;
        let is_routine = is_moving && cause != Blockage::Source && self.is_routine();
        Some(Finding { records: lock.buffered, is_routine, ..Finding::new(verdict, 1.0) })
    }

    /// What blocks a Lock's input, and for how long it has.
    fn blockage(&self, lock: &LockEvidence) -> Option<(Blockage, Nanos)> {
        let waits = &lock.waits;
        match (waits.now, waits.mostly()) {
            _ if lock.unpolled_for >= self.set.stall_after => {
                Some((Blockage::Consumer, lock.unpolled_for))
            }
            (Wait::Blocked(cause @ Blockage::BufferFull), _) => Some((cause, waits.behind_for())),
            (Wait::Blocked(cause), _) if waits.unmoved_for() >= self.set.stall_after => {
                Some((cause, waits.unmoved_for()))
            }
            (_, Wait::Blocked(cause)) if self.stays_behind(lock) => {
                Some((cause, self.behind_for(lock)))
            }
            (_, Wait::Input) if self.is_source_silent(lock) => {
                Some((Blockage::Source, self.set.window))
            }
            (_, Wait::Input) if keeps_falling_behind(lock) => {
                Some((Blockage::Source, self.behind_for(lock)))
            }
            _ => None,
        }
    }

    /// A Lock can be behind by its lag even though it often waits for its input, as for a page.
    fn behind_for(&self, lock: &LockEvidence) -> Nanos {
        let windows = if keeps_falling_behind(lock) { WINDOWS_OF_GROWTH as Nanos } else { 0 };
        lock.waits.behind_for().max(self.set.window.saturating_mul(windows))
    }

    /// Whether the source had records a window ago, has them still, and has given none.
    fn is_source_silent(&self, lock: &LockEvidence) -> bool {
        let Some(trend) = &lock.source.lag else { return false };
        let (change, now) = (trend.change(1, 0), trend.now().waiting as f64);
        change.seconds * 1e9 >= self.set.window as f64
            && change.arrived == 0.0
            && now.min(now - change.growth) > lock.backlog() as f64 + change.released
    }

    /// Whether being behind is to be expected, as it is on a file: each Lock is catching up or has
    /// never been idle, and no lag grows.
    pub(super) fn is_routine(&self) -> bool {
        let is_live = |lock: &LockEvidence| match lock.lag() {
            Some(lag) if lag.is_growing => true,
            Some(lag) if lag.growth_rate < 0.0 => false,
            _ => lock.waits.idle_for >= self.set.window,
        };
        !self.is_guards && !self.is_refusing() && !self.locks.iter().any(is_live)
    }
}

/// Whether its lag has grown in window after window, and most of that has not reached the Lock.
fn keeps_falling_behind(lock: &LockEvidence) -> bool {
    let (Some(trend), Some(lag)) = (&lock.source.lag, lock.lag()) else { return false };
    lag.is_growing && lag.records > 2 * lock.backlog() && trend.grows_in_each_of(WINDOWS_OF_GROWTH)
}
