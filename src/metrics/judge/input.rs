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
const WINDOWS_OF_A_SLOW_SOURCE: usize = 3;

impl<K: Clone> Evidence<'_, K> {
    pub(super) fn saturated(&self) -> Option<Finding<K>> {
        let is_pressed = self.is_pressed();
        let lock = (self.locks.iter().filter(|lock| self.is_short_of_workers(lock)))
            .find(|lock| is_pressed || self.stays_behind(lock))?;
        let workers = lock.profile.workers.filter(|_| lock.waits.mostly() == Wait::Worker);
        let verdict = Verdict::Saturated {
            workers: workers.map(|workers| workers as u64),
            behind_for: Duration::from_nanos(lock.waits.behind_for()),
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
            && lock.waits.behind_for() > 0
    }

    /// Whether it has been behind for longer than a burst or chance would explain.
    fn stays_behind(&self, lock: &LockEvidence) -> bool {
        let windows = lock.waits.behind_for() / self.set.window;
        let read = lock.waits.read_while_behind();
        let needed = match lock.waits.for_input < self.set.window / 100 {
            _ if read >= RECORDS_BEHIND => 1,
            true => WINDOWS_BEHIND_FROM_THE_START,
            false => WINDOWS_BEHIND,
        };
        let is_long = windows >= needed && read > 0;
        match lock.lag() {
            None => is_long,
            Some(lag) if lag.is_growing => windows >= 1,
            Some(lag) => is_long && lag.records as f64 > self.trend.change(1, 0).released,
        }
    }

    pub(super) fn input_blocked(&self) -> Option<Finding<K>> {
        let blocked = self.locks.iter().filter_map(|lock| Some((lock, self.blockage(lock)?)));
        let (lock, (cause, time)) = blocked.max_by_key(|(_, (_, time))| *time)?;
        let verdict = Verdict::InputBlocked { cause, blocked_for: Duration::from_nanos(time) };
        let is_moving = lock.waits.unmoved_for().max(lock.unpolled_for) < self.set.stall_after;
        let is_routine = is_moving && self.is_routine();
        Some(Finding { records: lock.buffered, is_routine, ..Finding::new(verdict, 1.0) })
    }

    /// What blocks a Lock's input, and for how long it has.
    fn blockage(&self, lock: &LockEvidence) -> Option<(Blockage, Nanos)> {
        let waits = &lock.waits;
        match (waits.now, waits.mostly()) {
            _ if lock.unpolled_for >= self.set.stall_after => {
                Some((Blockage::Consumer, lock.unpolled_for))
            }
            (Wait::Blocked(cause @ (Blockage::BufferFull | Blockage::MaxHeld)), _) => {
                Some((cause, waits.behind_for()))
            }
            (Wait::Blocked(cause), _) if waits.unmoved_for() >= self.set.stall_after => {
                Some((cause, waits.unmoved_for()))
            }
            (_, Wait::Blocked(cause)) if self.stays_behind(lock) => {
                Some((cause, waits.behind_for()))
            }
            (_, Wait::Input) if self.is_source_slow(lock) => Some((
                Blockage::Source,
                self.set.window.saturating_mul(WINDOWS_OF_A_SLOW_SOURCE as Nanos),
            )),
            _ => None,
        }
    }

    /// Whether the lag has grown in window after window, and most of it has not reached the Lock.
    fn is_source_slow(&self, lock: &LockEvidence) -> bool {
        let (Some(trend), Some(lag)) = (&lock.source.lag, lock.lag()) else { return false };
        lag.is_growing
            && lag.records > 2 * lock.backlog()
            && trend.grows_in_each_of(WINDOWS_OF_A_SLOW_SOURCE)
    }

    /// Whether being behind is to be expected, as it is on a file: no Lock has a lag that grows or,
    /// without one, has ever had to wait long for its input.
    pub(super) fn is_routine(&self) -> bool {
        let is_live = |lock: &LockEvidence| {
            lock.lag().map_or(lock.waits.for_input >= self.set.window, |lag| lag.is_growing)
        };
        !self.is_guards && !self.is_refusing() && !self.locks.iter().any(is_live)
    }
}
