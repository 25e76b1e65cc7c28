//! Two Locks on one set, of which one feeds the other.
//!
//! The later Lock's records can wait behind records that are inside the earlier one, which moves
//! only while it is polled. If the later stopped polling its input at a limit, both would hang. So
//! it polls on, and has the earlier finish what it has without reading more, which bounds how far
//! past its limit it goes. They find each other through a thread-local, since any operators may
//! stand between them.

use std::cell::RefCell;
use std::task::Waker;

/// How far a Lock goes past its limits beyond what the earlier Locks can hold, for the operators
/// between them.
const SLACK: usize = 1024;

/// A Lock that is polling its input on this thread.
struct Reader {
    set: usize,
    is_at_limit: bool,
    found: Earlier,
}

/// The earlier Locks on the same set.
#[derive(Default)]
struct Earlier {
    /// The most records that they have had inside, or 0 if there are none.
    records: usize,
    /// Those that were kept from reading.
    held_up: Vec<Waker>,
}

thread_local! {
    /// Outermost first.
    static READERS: RefCell<Vec<Reader>> = const { RefCell::new(Vec::new()) };
}

/// Puts the readers back, even on a panic.
pub(in crate::stream) struct Hidden(Vec<Reader>);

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
    /// How many items it has read past its limits.
    excess: usize,
    /// Whether a later Lock on its set is at a limit.
    pub is_held_up: bool,
}

impl Stage {
    /// Whether any Lock is polling this one.
    #[inline(always)]
    pub fn is_polled_by_a_lock() -> bool {
        READERS.try_with(|readers| !readers.borrow().is_empty()).unwrap_or(false)
    }

    /// Begins a poll by a Lock.
    pub fn enter(&mut self, set: usize) {
        self.later = READERS.take();
        self.is_held_up = self.later.iter().any(|reader| reader.set == set && reader.is_at_limit);
    }

    /// Ends it. This Lock has this many records `inside`, and was polled with `waker`.
    pub fn leave(&mut self, set: usize, inside: usize, waker: &Waker) {
        for Reader { found, is_at_limit, .. } in self.later.iter_mut().filter(|it| it.set == set) {
            found.records = found.records.max(inside + self.earlier.records + 1);
            if *is_at_limit && !found.held_up.iter().any(|known| known.will_wake(waker)) {
                found.held_up.push(waker.clone());
            }
        }
        self.is_held_up = false;
        drop(Hidden(std::mem::take(&mut self.later)));
    }

    /// Whether the input has to be polled though the Lock is at a limit.
    #[inline(always)]
    pub fn must_poll_at_limit(&self) -> bool {
        self.earlier.records > 0 && self.excess < self.earlier.records.saturating_mul(2) + SLACK
    }

    /// Shows itself to the Locks in its input, until what this returns is dropped.
    pub fn begin_read(&mut self, set: usize, is_at_limit: bool) -> Hidden {
        let mut found = std::mem::take(&mut self.earlier);
        if !is_at_limit {
            found.held_up.drain(..).for_each(Waker::wake);
        }
        self.later.push(Reader { set, is_at_limit, found });
        Hidden(READERS.replace(std::mem::take(&mut self.later)))
    }

    pub fn end_read(&mut self, outside: Hidden, items: usize) {
        self.later = READERS.take();
        drop(outside);
        if let Some(Reader { found, is_at_limit, .. }) = self.later.pop() {
            self.earlier = found;
            self.excess = if is_at_limit { self.excess + items } else { 0 };
        }
    }
}
