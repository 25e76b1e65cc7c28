//! The only way to the table: a visit takes the mutex, and on leaving does the table's chores.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::Waker;

use ahash::AHashMap;

use super::clock::Timers;
use super::signal::Signal;
use super::sync::MutexGuard;
use super::{Shared, watchdog};
use crate::metrics::History;
use crate::table::{PortId, Table};

/// What the set's mutex guards.
pub(crate) struct State<K> {
    pub table: Table<K>,
    pub history: History,
    /// The signal of each `process`, from which a report tells whether it is being polled.
    pub signals: AHashMap<PortId, Arc<Signal>>,
    pub(super) timers: Timers,
    is_watched: bool,
}

impl<K> State<K> {
    pub(super) fn new() -> Self {
        Self {
            table: Table::new(),
            history: History::new(),
            signals: AHashMap::new(),
            timers: Timers::default(),
            is_watched: false,
        }
    }
}

pub(crate) struct Visit<'a, K> {
    shared: &'a Shared<K>,
    /// `None` only while leaving.
    state: Option<MutexGuard<'a, State<K>>>,
}

impl<K> Shared<K> {
    #[inline]
    pub(crate) fn visit(&self) -> Visit<'_, K> {
        self.enter(self.state.lock())
    }

    /// A visit by a guard that holds nothing yet, so that its delay holds up nobody else.
    #[inline]
    pub(super) fn visit_patiently(&self) -> Visit<'_, K> {
        self.enter(self.state.lock_patiently())
    }

    #[inline(always)]
    fn enter<'a>(&'a self, state: MutexGuard<'a, State<K>>) -> Visit<'a, K> {
        let mut visit = Visit { shared: self, state: Some(state) };
        if visit.is_timed() {
            visit.read_clock();
        }
        visit
    }

    /// A visit at which the table's time and history are up to date.
    pub(crate) fn visit_now(&self) -> Visit<'_, K> {
        let mut visit = Visit { shared: self, state: Some(self.state.lock()) };
        visit.record();
        visit
    }
}

impl<K> Visit<'_, K> {
    #[inline]
    pub fn state(&mut self) -> &mut State<K> {
        self.state.as_mut().expect("the visit has not ended")
    }

    #[cold]
    pub fn read_clock(&mut self) {
        let now = self.shared.clock.now();
        self.advance(now);
    }

    fn record(&mut self) {
        self.read_clock();
        let state = self.state();
        state.history.observe(&mut state.table);
        state.table.mark_observed();
    }

    #[inline(never)]
    fn leave_with_chores(&mut self) {
        if self.chores.wants_time {
            self.record();
        }
        let state = self.state();
        let chores = &mut state.table.chores;
        if std::mem::take(&mut chores.alarm_moved) {
            chores
                .wakers
                .extend(state.timers.0.iter().map(|(_, signal)| Waker::from(signal.clone())));
        }
        chores.any = false;
        let (wakers, retired) = (take_all(&mut chores.wakers), take_all(&mut chores.retired));
        if state.table.trim() {
            state.history.trim();
        }
        let starts_watch =
            state.table.was_contended && !std::mem::replace(&mut state.is_watched, true);
        self.state = None;

        wakers.0.into_iter().chain(wakers.1).for_each(Waker::wake);
        drop(retired);
        if starts_watch {
            watchdog::watch(self.shared.as_watched.clone());
        }
    }
}

/// Empties a list that keeps its room, and allocates only if there is more than one item.
#[inline]
fn take_all<T>(list: &mut Vec<T>) -> (Option<T>, Vec<T>) {
    if list.len() > 1 { (None, list.split_off(0)) } else { (list.pop(), Vec::new()) }
}

impl<K> Drop for Visit<'_, K> {
    #[inline(always)]
    fn drop(&mut self) {
        let chores = &mut self.chores;
        if chores.any || (std::mem::needs_drop::<K>() && chores.retired.len() > 1) {
            self.leave_with_chores();
        } else if std::mem::needs_drop::<K>() {
            let retired = chores.retired.pop();
            self.state = None;
            drop(retired);
        }
    }
}

impl<K> Deref for Visit<'_, K> {
    type Target = Table<K>;

    #[inline]
    fn deref(&self) -> &Table<K> {
        &self.state.as_ref().expect("the visit has not ended").table
    }
}

impl<K> DerefMut for Visit<'_, K> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Table<K> {
        &mut self.state().table
    }
}
