//! The runner: where a section runs, and when it has really stopped.
//!
//! A runner is given a section's future together with the [`Permit`] under which it runs, and gives
//! the permit back only once that future has been dropped: because it finished, panicked or was
//! cancelled. In `process` keys move on only through a permit, so they cannot while their section is alive.

mod executor;
mod inline;
mod on_failure;
mod section;
mod tasks;

use std::any::Any;

pub(crate) use executor::Executor;
pub(super) use inline::Inline;
pub use on_failure::{AfterFailure, OnFailure};
pub(super) use section::Ending;
pub use section::{Attempt, CanFail, Fallible, Section, WithAttempt};
pub(super) use tasks::Tasks;

use super::intake::Budget;
use super::permit::{Permit, Stop};
use super::scheduler::WorkerId;
use crate::table::Nanos;

pub(super) type Panic = Box<dyn Any + Send>;

pub(super) enum Outcome<T> {
    Finished(T),
    Cancelled(Stop),
    Panicked(Panic),
}

/// A section whose future is gone.
pub(super) struct Stopped<K, T> {
    pub worker: WorkerId,
    pub permit: Permit<K>,
    pub outcome: Outcome<T>,
}

/// A section that has stopped by the time that `start` or `cancel` returns is returned by it, and
/// any other by `next_stopped`.
pub(super) trait Runner<K, F: Future> {
    /// Runs the future that `make` returns, on a worker that is free.
    fn start(
        &mut self,
        worker: WorkerId,
        permit: Permit<K>,
        make: impl FnOnce(&Permit<K>) -> F,
    ) -> Option<Stopped<K, F::Output>>;

    /// Called when a round has started all its sections.
    #[inline(always)]
    fn flush(&mut self) {}

    /// Has it measure the *unpolled time* of each section: how long that waits for the operator to be polled,
    /// once it has been woken. Returns false if its sections never wait for that.
    fn measure_unpolled(&mut self) -> bool {
        false
    }

    /// The unpolled time of a worker's section, since it started or this was last called.
    fn take_unpolled(&mut self, _: WorkerId) -> Nanos {
        0
    }

    /// Stops a worker's section, if it has one.
    fn cancel(&mut self, worker: WorkerId, why: Stop) -> Option<Stopped<K, F::Output>>;

    /// Stops the section that a panic has come out of, if it has come out of one.
    fn blame(&mut self, panic: Panic) -> Result<Stopped<K, F::Output>, Panic>;

    /// Takes the reasons for which its operator's signal has been raised.
    fn note_woken(&mut self, reasons: u64);

    /// Whether `next_stopped` has work to do.
    fn has_woken(&self) -> bool;

    fn next_stopped(&mut self, budget: &mut Budget) -> Option<Stopped<K, F::Output>>;
}
