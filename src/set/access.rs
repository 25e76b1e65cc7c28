//! The only way to the table: through the set's mutex, and then through the table's notices.
//!
//! No waker, destructor or other code of the user's runs under the mutex, except a key's `Eq` and
//! `Clone`. So a [`TableAccess`] gathers what the notices call for, and does it after unlocking.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::task::Waker;

use smallvec::SmallVec;

use super::clock::Clock;
use super::held_back::HeldBack;
use super::signal::{EVENTS, Signal};
use super::sync::{MutexGuard, let_others_in};
use super::timer::{Timer, Unspawned};
use super::watch::Watched;
use super::{Background, Shared, watchdog};
use crate::metrics::{History, LockProfile, LockStatus, Sampling};
use crate::table::{ClientId, HoldId, Notice, Shrink, Table};

/// How many steps of a long job are taken before other threads get a chance at the mutex.
pub(crate) const STEPS_BETWEEN_BREAKS: usize = 1024;
/// The requests that a set keeps room for while a Lock is open, which is idle between two batches.
const RESERVE_FOR_LOCKS: usize = 1 << 15;

/// What the set's mutex guards.
pub(crate) struct SetState<K> {
    pub(super) table: Table<K>,
    pub history: History,
    /// Whom to wake when each client has an event.
    pub(super) guards: BTreeMap<ClientId, Waker>,
    pub operators: BTreeMap<ClientId, Operator>,
    /// The keys that each operator holds back, if it holds back any.
    pub(super) held_back: BTreeMap<ClientId, HeldBack>,
    pub(super) watched: BTreeMap<HoldId, Watched>,
    pub(super) clock: Clock,
    pub(super) timer: Option<Timer>,
    readings: Readings,
    steps: usize,
    watchdog: Watchdog,
}

pub(crate) struct Operator {
    pub signal: Arc<Signal>,
    /// Whether it is a `process`, of which a report can tell by the signal if it is being polled.
    pub runs_sections: bool,
}

/// When the history is next brought up to date.
#[derive(Default)]
struct Readings {
    sampling: Sampling,
    /// Counts of accesses: so far, at the last reading, and at the next.
    accesses: u64,
    last: u64,
    next: u64,
    received_at_last: u64,
    /// The access during which the clock was last read.
    clock_read_at: u64,
}

#[derive(PartialEq)]
enum Watchdog {
    NotNeeded,
    Needed,
    Started,
}

/// What is left to do once the mutex has been released, in this order.
struct Afterwards<K> {
    ended: Vec<Watched>,
    signals: SmallVec<[Arc<Signal>; 1]>,
    wakers: SmallVec<[Waker; 1]>,
    timers: Vec<(Option<Timer>, Unspawned)>,
    keys: Vec<K>,
}

pub(crate) struct TableAccess<'a, K> {
    shared: &'a Shared<K>,
    /// `None` only while it is being dropped.
    state: Option<MutexGuard<'a, SetState<K>>>,
}

impl<K> SetState<K> {
    pub(super) fn new(table: Table<K>) -> Self {
        Self {
            table,
            history: History::new(),
            guards: BTreeMap::new(),
            operators: BTreeMap::new(),
            held_back: BTreeMap::new(),
            watched: BTreeMap::new(),
            clock: Clock::new(),
            timer: None,
            readings: Readings { clock_read_at: u64::MAX, ..Readings::default() },
            steps: 0,
            watchdog: Watchdog::NotNeeded,
        }
    }

    /// Tells the table the time, unless this access has done so.
    #[inline(never)]
    fn read_clock(&mut self) {
        if self.readings.clock_read_at != self.readings.accesses {
            self.readings.clock_read_at = self.readings.accesses;
            let (now, is_another_clock) = self.clock.read();
            self.table.advance(now);
            if is_another_clock {
                self.table.announce_deadline();
            }
        }
    }

    fn record_history(&mut self) {
        self.history.observe(&self.table);
        let (readings, received) = (&mut self.readings, self.table.counters().received);
        let traffic = (readings.accesses - readings.last).max(received - readings.received_at_last);
        let gap = readings.sampling.gap(traffic, self.table.now());
        (readings.last, readings.received_at_last) = (readings.accesses, received);
        readings.next = readings.accesses + gap;
        self.table.sample_every(gap);
    }

    /// Does what can be done under the mutex of what the table's notices call for.
    fn follow_notices(&mut self, set: &Weak<dyn Background>, afterwards: &mut Afterwards<K>) {
        let mut needs_reading = self.readings.accesses >= self.readings.next;
        if needs_reading {
            self.read_clock();
        }
        while let Some(notice) = self.table.poll_notice() {
            match notice {
                Notice::Client(client) => match self.operators.get(&client) {
                    Some(Operator { signal, .. }) if signal.note(EVENTS) => {
                        afterwards.signals.push(signal.clone());
                    }
                    Some(_) => {}
                    None => afterwards.wakers.extend(self.guards.remove(&client)),
                },
                Notice::Cancelling(hold) => {
                    let watched = self.watched.get_mut(&hold);
                    afterwards.wakers.extend(watched.into_iter().flat_map(Watched::take_wakers));
                }
                Notice::Ended(hold) => afterwards.ended.extend(self.watched.remove(&hold)),
                Notice::Sample(sample) => {
                    self.read_clock();
                    self.history.observe_sample(sample, self.table.now());
                    needs_reading = true;
                }
                Notice::EarlierDeadline => match (self.clock.timer_runtime(), &self.timer) {
                    (runtime, Some(timer)) if timer.runtime == runtime.id() => {
                        afterwards.wakers.push(timer.waker());
                    }
                    (runtime, _) => {
                        let (timer, task) = Timer::new(set.clone(), runtime);
                        afterwards.timers.push((self.timer.replace(timer), task));
                    }
                },
            }
        }
        if needs_reading {
            self.record_history();
        }
    }
}

impl<K> Shared<K> {
    #[inline(always)]
    pub(crate) fn table(&self) -> TableAccess<'_, K> {
        self.enter(self.state.lock())
    }

    /// Access at which the table's time and history are up to date.
    pub(super) fn table_now(&self) -> TableAccess<'_, K> {
        let mut table = self.table();
        table.read_clock();
        table.state().record_history();
        table
    }

    /// The same for the crate's own threads and tasks, whose clock the set does not follow.
    pub(super) fn table_in_background(&self) -> TableAccess<'_, K> {
        let mut state = self.state.lock();
        let now = state.clock.read_in_background();
        state.table.advance(now);
        state.readings.clock_read_at = state.readings.accesses;
        state.record_history();
        TableAccess { shared: self, state: Some(state) }
    }

    #[inline(always)]
    pub(super) fn enter<'a>(
        &'a self,
        mut state: MutexGuard<'a, SetState<K>>,
    ) -> TableAccess<'a, K> {
        if state.table.is_timed() {
            state.read_clock();
        }
        TableAccess { shared: self, state: Some(state) }
    }

    #[inline(always)]
    fn leave(&self, mut state: MutexGuard<'_, SetState<K>>) {
        let SetState { table, readings, .. } = &mut *state;
        let unused_keys = table.unused_keys().map_or(0, |keys| keys.len());
        if readings.accesses >= readings.next || table.has_notices() || unused_keys > 1 {
            return self.leave_and_follow_up(state);
        }
        readings.accesses += 1;
        let key = table.unused_keys().and_then(Vec::pop);
        drop((state, key));
    }

    #[inline(never)]
    fn leave_and_follow_up(&self, mut state: MutexGuard<'_, SetState<K>>) {
        let (ended, timers, keys) = (Vec::new(), Vec::new(), Vec::new());
        let mut afterwards =
            Afterwards { ended, signals: SmallVec::new(), wakers: SmallVec::new(), timers, keys };
        state.follow_notices(&self.background, &mut afterwards);
        state.readings.accesses += 1;
        if let Some(unused) = state.table.unused_keys() {
            afterwards.keys.append(unused);
            unused.shrink_if_sparse();
        }
        let starts_watchdog = state.watchdog == Watchdog::Needed;
        if starts_watchdog {
            state.watchdog = Watchdog::Started;
        }
        drop(state);

        afterwards.ended.iter_mut().for_each(Watched::end);
        afterwards.signals.iter().for_each(|signal| signal.wake_task());
        if !afterwards.wakers.is_empty() {
            afterwards.wakers.drain(..).for_each(Waker::wake);
        }
        while let Some((_old, new)) = afterwards.timers.pop() {
            new.spawn();
        }
        if starts_watchdog {
            watchdog::watch(self.background.clone());
        }
    }
}

impl<K> TableAccess<'_, K> {
    #[inline(always)]
    pub fn state(&mut self) -> &mut SetState<K> {
        self.state.as_mut().expect("the access has not ended")
    }

    /// Tells the table the time, unless this access has done so.
    #[inline(always)]
    pub fn read_clock(&mut self) {
        self.state().read_clock();
    }

    /// The same as dropping it, but the compiler inlines this, which a guard's speed depends on.
    #[inline(always)]
    pub fn unlock(mut self) {
        self.state.take().into_iter().for_each(|state| self.shared.leave(state));
        std::mem::forget(self);
    }

    /// Counts a step of a long job. Other threads may use the table in between.
    #[inline(always)]
    pub fn step(&mut self) {
        let state = self.state();
        state.steps = state.steps.wrapping_add(1);
        if state.steps.is_multiple_of(STEPS_BETWEEN_BREAKS) {
            self.take_break();
        }
    }

    /// Works through `items` a stretch at a time. Other threads may use the table in between.
    #[inline(always)]
    pub fn in_stretches<T>(&mut self, items: &[T], mut work: impl FnMut(&mut Table<K>, &[T])) {
        for (index, stretch) in items.chunks(STEPS_BETWEEN_BREAKS).enumerate() {
            if index > 0 {
                self.take_break();
            }
            work(self, stretch);
        }
    }

    #[cold]
    pub fn take_break(&mut self) {
        // Whoever comes in has to read the clock. This access must not read it a second time, since
        // from the crate's own threads that would take the set off a paused clock.
        let readings = &mut self.state().readings;
        let has_read_clock = readings.clock_read_at == readings.accesses;
        readings.accesses += 1;
        self.state = self.state.take().map(let_others_in);
        if has_read_clock {
            let readings = &mut self.state().readings;
            readings.clock_read_at = readings.accesses;
        }
    }

    /// Has the set watched from now on, since it has a Lock or a guard has had to wait.
    #[inline]
    pub fn start_watchdog(&mut self) {
        let state = self.state();
        if state.watchdog == Watchdog::NotNeeded {
            (state.watchdog, state.readings.next) = (Watchdog::Needed, 0);
        }
    }

    /// Has reports cover a Lock that has opened.
    pub fn add_lock(&mut self, client: ClientId, profile: LockProfile) {
        let SetState { table, history, .. } = self.state();
        history.open(table, client, profile);
        table.set_reserve(RESERVE_FOR_LOCKS);
        self.start_watchdog();
    }

    pub fn set_status(&mut self, client: ClientId, status: LockStatus) {
        let SetState { history, readings, .. } = self.state();
        // A Lock that has stopped may cause no further reading, by which to time the stop.
        if history.set_status(client, status) {
            readings.next = 0;
        }
    }

    pub fn remove_lock(&mut self, client: ClientId) {
        let SetState { table, history, .. } = self.state();
        history.close(client);
        if history.open_locks() == 0 {
            table.set_reserve(0);
        }
    }
}

impl<K> Drop for TableAccess<'_, K> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.state.take() {
            self.shared.leave(state);
        }
    }
}

impl<K> Deref for TableAccess<'_, K> {
    type Target = Table<K>;

    #[inline(always)]
    fn deref(&self) -> &Table<K> {
        &self.state.as_ref().expect("the access has not ended").table
    }
}

impl<K> DerefMut for TableAccess<'_, K> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Table<K> {
        &mut self.state().table
    }
}
