//! What a Lock's reading waits for, and how long it has been behind its input.
//!
//! A Lock cannot see a backlog upstream. But one that keeps up spends some of its time waiting for
//! its input, and one that is behind does not. So each Lock shows in its [`Activity`] what it is waiting
//! for, and whenever the set reads the clock, the time since the last reading is put down to that.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Blockage, nanos};
use crate::table::Nanos;

/// A Lock is still behind if it waits for its input for one part in this many of its time, as it
/// does for the next block of a file.
const PARTS_BEHIND: Nanos = 100;
/// Waits for the input that take less of its time than this may all be for reading a file.
const IDLE_SHARE: f32 = 0.05;

/// What a Lock needs before it reads another record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// Its input is closed.
    Nothing,
    Input,
    Worker,
    /// It will read as soon as it is polled again.
    Poll,
    Blocked(Blockage),
}

impl Wait {
    const ALL: [Self; 12] = [
        Self::Nothing,
        Self::Input,
        Self::Worker,
        Self::Poll,
        Self::Blocked(Blockage::InputError),
        Self::Blocked(Blockage::OrderingWindow),
        Self::Blocked(Blockage::BufferFull),
        Self::Blocked(Blockage::MaxHeld),
        Self::Blocked(Blockage::Consumer),
        Self::Blocked(Blockage::Store),
        Self::Blocked(Blockage::Source),
        Self::Blocked(Blockage::Backlog),
    ];

    #[inline(always)]
    fn index(self) -> u8 {
        match self {
            Self::Nothing => 0,
            Self::Input => 1,
            Self::Worker => 2,
            Self::Poll => 3,
            Self::Blocked(cause) => 4 + cause as u8,
        }
    }
}

/// What changes too often for a Lock to take the set's mutex to tell of it.
#[derive(Default)]
pub(crate) struct Activity {
    wait: AtomicU8,
    has_moved: AtomicBool,
    is_input_ready: AtomicBool,
    input_ready_at: Mutex<Option<Instant>>,
}

impl Activity {
    #[inline(always)]
    pub fn set_wait(&self, wait: Wait) {
        self.wait.store(wait.index(), Relaxed);
    }

    fn wait(&self) -> Wait {
        Wait::ALL[usize::from(self.wait.load(Relaxed))]
    }

    /// A record has been read, or an output taken.
    #[inline(always)]
    pub fn note_moved(&self) {
        // Two threads call this, and a store would take the cache line from the other each time.
        if !self.has_moved.load(Relaxed) {
            self.has_moved.store(true, Relaxed);
        }
    }

    /// The input has woken the Lock's task.
    pub fn note_input_ready(&self) {
        if !self.is_input_ready.load(Relaxed) {
            let mut since = self.input_ready_at.lock();
            *since = Some(Instant::now());
            self.is_input_ready.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub fn note_polled(&self) {
        self.is_input_ready.store(false, Relaxed);
    }

    /// How long ago the input woke the Lock's task, if that has not polled the Lock since.
    pub(super) fn input_ignored_for(&self) -> Nanos {
        let since = self.input_ready_at.lock();
        since.filter(|_| self.is_input_ready.load(Relaxed)).map_or(0, |at| nanos(at.elapsed()))
    }
}

/// The recent past of one Lock's activity.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waits {
    pub now: Wait,
    observed_at: Nanos,
    /// When it last caught up with its input, and how many records its name had received by then.
    caught_up: (Nanos, u64),
    received: u64,
    /// How long it could wait for its input and still be behind.
    allowance: Nanos,
    moved_at: Nanos,
    opened_at: Nanos,
    has_read: bool,
    /// The total time for which it has been keeping up and waiting for its input, after its first record.
    pub idle_for: Nanos,
    /// The share of the last window or so that went on each wait.
    shares: [f32; Wait::ALL.len()],
}

impl Waits {
    pub fn starting_at(now: Nanos, received: u64) -> Self {
        Self {
            now: Wait::Nothing,
            observed_at: now,
            caught_up: (now, received),
            received,
            allowance: 0,
            moved_at: now,
            opened_at: now,
            has_read: false,
            idle_for: 0,
            shares: Default::default(),
        }
    }

    pub fn observe(&mut self, activity: &Activity, now: Nanos, received: u64, window: Nanos) {
        let elapsed = now - std::mem::replace(&mut self.observed_at, now);
        (self.now, self.received) = (activity.wait(), received);
        let is_behind = !matches!(self.now, Wait::Input | Wait::Nothing);
        if is_behind {
            self.allowance = (self.allowance + elapsed / PARTS_BEHIND).min(window / PARTS_BEHIND);
        } else if self.now == Wait::Nothing || elapsed >= self.allowance {
            (self.caught_up, self.allowance) = ((now, received), 0);
        } else {
            self.allowance -= elapsed;
        }
        let has_moved = activity.has_moved.swap(false, Relaxed);
        if has_moved || !is_behind {
            self.moved_at = now;
        }
        let weight = elapsed as f32 / (elapsed as f32 + window as f32 / 2.0);
        self.shares.iter_mut().for_each(|share| *share *= 1.0 - weight);
        self.shares[usize::from(self.now.index())] += weight;
        if self.has_read && self.now == Wait::Input && self.share_of(Wait::Input) >= IDLE_SHARE {
            self.idle_for += elapsed;
        }
        self.has_read |= has_moved;
    }

    fn share_of(&self, wait: Wait) -> f32 {
        self.shares[usize::from(wait.index())]
    }

    /// How long it was open before it fell behind.
    pub fn kept_up_for(&self) -> Nanos {
        self.caught_up.0 - self.opened_at
    }

    pub fn behind_for(&self) -> Nanos {
        self.observed_at - self.caught_up.0
    }

    /// The records that its name has received while it has been behind.
    pub fn read_while_behind(&self) -> u64 {
        self.received - self.caught_up.1
    }

    /// How long it has been behind without reading a record or giving an output.
    pub fn unmoved_for(&self) -> Nanos {
        self.observed_at - self.moved_at
    }

    /// What it has mostly waited for of late.
    pub fn mostly(&self) -> Wait {
        let most = Wait::ALL.into_iter().zip(self.shares).max_by(|a, b| a.1.total_cmp(&b.1));
        most.filter(|(_, share)| *share > 0.0).map_or(self.now, |(wait, _)| wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_activity_gives_back_each_wait() {
        let activity = Activity::default();
        for wait in Wait::ALL {
            activity.set_wait(wait);
            assert_eq!(activity.wait(), wait);
        }
    }
}
