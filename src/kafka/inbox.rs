//! The bounded channel from the polling thread to the Lock.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use super::ConsumerError;
use super::message::Batch;

/// In the unit of [`Batch::weight`]: this many small records, or 4 MiB.
const CAPACITY: usize = 16_384;

/// No state here is left half-changed by a panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) enum Delivery {
    Records(Batch),
    Fatal(ConsumerError),
}

#[derive(Default)]
struct State {
    deliveries: VecDeque<Delivery>,
    weight: usize,
    /// The errors that the consumer goes on after.
    passing: VecDeque<ConsumerError>,
    /// Woken by a delivery, if the Lock has found none.
    reader: Option<Waker>,
    /// Woken by a revocation, or a passing error.
    waker: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    room: Condvar,
    /// These do not queue behind records, since a full Lock reads none.
    has_revocations: AtomicBool,
    has_passing_errors: AtomicBool,
    is_closed: AtomicBool,
}

impl Inbox {
    pub fn set_waker(&self, waker: Waker) {
        lock(&self.state).waker = Some(waker);
    }

    pub fn send(&self, delivery: Delivery) {
        let mut state = lock(&self.state);
        if let Delivery::Records(batch) = &delivery {
            state.weight += batch.weight();
        }
        state.deliveries.push_back(delivery);
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }

    pub fn send_error(&self, error: ConsumerError) {
        if matches!(error, ConsumerError::Fatal(_)) {
            return self.send(Delivery::Fatal(error));
        }
        let mut state = lock(&self.state);
        // An error that repeats while nobody reads must not pile up.
        if !state.passing.contains(&error) {
            state.passing.push_back(error);
        }
        Self::announce(state, &self.has_passing_errors);
    }

    #[inline]
    pub fn take_passing_error(&self) -> Option<ConsumerError> {
        if !self.has_passing_errors.load(Ordering::Acquire) {
            return None;
        }
        let mut state = lock(&self.state);
        self.has_passing_errors.store(state.passing.len() > 1, Ordering::Release);
        state.passing.pop_front()
    }

    /// Whether a loss in this partition has yet to come out of the stream.
    pub fn has_loss(&self, name: (&str, i32)) -> bool {
        lock(&self.state).passing.iter().any(|error| {
            matches!(error, ConsumerError::Deleted { topic, partition, .. } if (&**topic, *partition) == name)
        })
    }

    fn announce(state: MutexGuard<'_, State>, news: &AtomicBool) {
        news.store(true, Ordering::Release);
        let waker = state.waker.clone();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    /// After `None`, `reader` is woken when there is more.
    pub fn receive(&self, reader: &Waker) -> Option<Delivery> {
        let mut state = lock(&self.state);
        let Some(delivery) = state.deliveries.pop_front() else {
            state.reader = Some(reader.clone());
            return None;
        };
        if let Delivery::Records(batch) = &delivery {
            let was_over_half = state.weight > CAPACITY / 2;
            state.weight -= batch.weight();
            // Waking the poller for each batch would cost both threads more than the batch.
            if was_over_half && state.weight <= CAPACITY / 2 {
                self.room.notify_one();
            }
        }
        Some(delivery)
    }

    /// Drops the records of revoked assignments, and tells the Lock to do likewise.
    pub fn announce_revocation(&self) {
        let mut state = lock(&self.state);
        let State { deliveries, weight, .. } = &mut *state;
        deliveries.retain(|delivery| match delivery {
            Delivery::Records(batch) if batch.assignment.is_revoked() => {
                *weight -= batch.weight();
                false
            }
            _ => true,
        });
        Self::announce(state, &self.has_revocations);
    }

    #[inline]
    pub fn take_revocations(&self) -> bool {
        self.has_revocations.load(Ordering::Acquire)
            && self.has_revocations.swap(false, Ordering::AcqRel)
    }

    /// Says whether there is room, or the reader has gone, within `patience`.
    pub fn wait_for_room(&self, patience: Duration) -> bool {
        let is_full = |state: &mut State| state.weight >= CAPACITY && !self.is_closed();
        let waited = self.room.wait_timeout_while(lock(&self.state), patience, is_full);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub fn is_half_empty(&self) -> bool {
        lock(&self.state).weight <= CAPACITY / 2
    }

    /// Says that the Lock has gone, and its sections with it.
    pub fn close(&self) {
        let _state = lock(&self.state);
        self.is_closed.store(true, Ordering::Release);
        self.room.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }
}
