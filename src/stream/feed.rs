//! What the operators need from a Lock's input side, whether it carries records, chunks or batches.

use std::task::Context;

use super::Error;
use super::gate::Gate;
use super::share::Recall;
use super::tracking::Ticket;
use crate::Key;
use crate::table::HoldId;

/// Granted work: what one section, or one item of the pair, is given.
pub struct Job<W, H> {
    pub(crate) work: W,
    pub(crate) holds: H,
    pub(crate) ticket: Ticket,
}

pub(crate) type JobOf<F> = Job<<F as Feed>::Work, <F as Feed>::Holds>;
pub(crate) type ErrorOf<F, S> = Error<<F as Feed>::Work, <F as Feed>::InputError, S>;

/// An operator works in rounds: `read` outside the set's mutex, one `exchange` inside it, and then
/// `next_job` and `next_refusal` until they have no more.
pub trait Feed {
    type Key: Key;
    /// What stands in the buffer for a waiting record.
    type Parked;
    type Work;
    type Holds: AsRef<[HoldId]>;
    type InputError;
    /// Whether the input is made of [shares](super::share).
    const HAS_SHARES: bool = false;

    fn gate(&mut self) -> &mut Gate<Self::Key, Self::Parked>;

    /// Reads enough for at most `jobs` jobs and computes the keys. Says whether it read anything.
    fn read(&mut self, cx: &mut Context<'_>, jobs: usize) -> bool;

    /// Releases what has finished, asks for the keys of what was read, and claims at most `jobs` jobs.
    fn exchange(&mut self, jobs: usize);

    fn next_job(&mut self) -> Option<Job<Self::Work, Self::Holds>>;

    #[allow(clippy::type_complexity)]
    fn next_refusal<S>(&mut self) -> Option<(Error<Self::Work, Self::InputError, S>, Ticket)>;

    fn take_input_error(&mut self) -> Option<Self::InputError>;

    /// The input rings the gate's bell when it has one.
    #[inline]
    fn next_recall(&mut self) -> Option<Recall> {
        None
    }
}

/// A feed whose jobs can also go downstream, as the first half of the pair.
pub trait Pairable: Feed {
    type Locked;

    /// Reads for one job, and goes to the table with it. `None` if there was nothing to read.
    #[inline]
    fn read_job(&mut self, cx: &mut Context<'_>) -> Option<Option<Job<Self::Work, Self::Holds>>> {
        self.read(cx, 1).then(|| self.exchange_job())
    }

    #[inline]
    fn exchange_job(&mut self) -> Option<Job<Self::Work, Self::Holds>> {
        self.exchange(1);
        self.next_job()
    }

    fn lock(&self, job: Job<Self::Work, Self::Holds>) -> Self::Locked;
}
