//! Two Locks on one set, of which one feeds the other.
//!
//! The later Lock's records can wait behind records that are inside the earlier one, which moves
//! only while it is polled. If the later stopped polling its input at a limit, both would hang. So
//! it polls on, and has the earlier finish what it has without reading more, which bounds how far
//! past its limit it goes. They find each other through a thread-local, since any operators may
//! stand between them.

use std::cell::RefCell;
use std::sync::Arc;

use crate::set::{EVENTS, Signal};

/// How far a Lock goes past its limits beyond what the earlier Locks can hold, for the operators
/// between them.
const SLACK: usize = 1024;

/// What a Lock wants of the earlier ones, least restrictive first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::stream) enum Demand {
    #[default]
    Everything,
    /// It is at a limit, so they should read no more.
    WhatIsInside,
    /// Its input is closed, so they should also keep their outputs if they can.
    Nothing,
}

/// A Lock that is polling its input on this thread.
struct Reader {
    set: usize,
    demand: Demand,
    found: Earlier,
}

/// The earlier Locks on the same set.
#[derive(Default)]
struct Earlier {
    /// The most records that they have had inside, or 0 if there are none.
    records: usize,
    /// Those that were kept from reading.
    held_up: Vec<Arc<Signal>>,
    /// Whether the last read has reached one.
    was_polled: bool,
    /// Whether one has keys only in errors, which nobody can settle until they have come out.
    is_stuck: bool,
}

thread_local! {
    /// Outermost first.
    static READERS: RefCell<Vec<Reader>> = const { RefCell::new(Vec::new()) };
}

/// Puts the readers back, even on a panic.
pub(super) struct Hidden(Vec<Reader>);

impl Drop for Hidden {
    fn drop(&mut self) {
        _ = READERS.try_with(|readers| readers.replace(std::mem::take(&mut self.0)));
    }
}

/// A Lock's place among the stages.
#[derive(Default)]
pub(in crate::stream) struct Stage {
    /// The Locks that are polling this one. They are hidden from any Lock inside its sections.
    later: Vec<Reader>,
    earlier: Earlier,
    /// How many items this Lock has read past its limits.
    excess: usize,
    /// How many of those it has read since a read last polled an earlier Lock. They came from another
    /// source, such as the other side of a `select`.
    from_elsewhere: usize,
    last_demand: Demand,
    /// That of the later Locks on its set.
    pub demand: Demand,
}

impl Stage {
    /// Begins a poll, and says whether it is by a Lock. If so, it has to end with `leave`.
    #[inline(always)]
    pub(super) fn enter(&mut self, set: usize) -> bool {
        self.demand = Demand::Everything;
        let is_by_a_lock = READERS.try_with(|it| !it.borrow().is_empty()).unwrap_or(false);
        if is_by_a_lock {
            self.later = READERS.take();
            let of_set = self.later.iter().filter(|reader| reader.set == set);
            self.demand = of_set.map(|reader| reader.demand).max().unwrap_or_default();
        }
        is_by_a_lock
    }

    /// This Lock has this many records `inside`, and `signal` has it polled again.
    pub(super) fn leave(
        &mut self,
        set: usize,
        inside: usize,
        is_stuck: bool,
        signal: &Arc<Signal>,
    ) {
        for Reader { set: of_reader, demand, found } in &mut self.later {
            // A Lock on another set can stand between the two.
            if *of_reader == set || found.records > 0 {
                found.records = found.records.max(inside + self.earlier.records + 1);
            }
            if *of_reader == set && *demand != Demand::Everything {
                (found.was_polled, found.is_stuck) = (true, found.is_stuck || is_stuck);
                if !found.held_up.iter().any(|known| Arc::ptr_eq(known, signal)) {
                    found.held_up.push(signal.clone());
                }
            }
        }
        self.demand = Demand::Everything;
        drop(Hidden(std::mem::take(&mut self.later)));
    }

    #[inline(always)]
    pub(super) fn has_later(&self) -> bool {
        !self.later.is_empty()
    }

    pub(super) fn is_earlier_stuck(&self) -> bool {
        self.earlier.is_stuck
    }

    /// How many items a Lock that is at a limit reads anyway, so that the earlier Locks are polled. It
    /// allows for all that those can hold. If other sources use that up, it reads one item at a time,
    /// and only while an earlier Lock has been woken.
    pub(super) fn items_past_limit(&self) -> usize {
        let Earlier { records, held_up, .. } = &self.earlier;
        let allowance = if *records > 0 { records.saturating_mul(2) + SLACK } else { 0 };
        let is_woken = self.from_elsewhere < SLACK && held_up.iter().any(|it| it.is_awake());
        allowance.saturating_sub(self.excess).max(is_woken.into())
    }

    /// Shows itself to the Locks in its input, until what this returns is dropped.
    pub(super) fn begin_read(&mut self, set: usize, demand: Demand) -> Hidden {
        let mut found =
            Earlier { is_stuck: false, was_polled: false, ..std::mem::take(&mut self.earlier) };
        if demand < std::mem::replace(&mut self.last_demand, demand) {
            found.held_up.drain(..).for_each(|signal| signal.raise(EVENTS));
        }
        self.later.push(Reader { set, demand, found });
        Hidden(READERS.replace(std::mem::take(&mut self.later)))
    }

    pub(super) fn end_read(&mut self, outside: Hidden, items: usize) {
        self.later = READERS.take();
        drop(outside);
        if let Some(Reader { found, demand, .. }) = self.later.pop() {
            let is_afresh = found.was_polled || demand == Demand::Everything;
            self.from_elsewhere = if is_afresh { 0 } else { self.from_elsewhere + items };
            self.earlier = found;
            self.excess = if demand == Demand::Everything { 0 } else { self.excess + items };
        }
    }
}
