//! A section with a handler for its failures.

use std::convert::Infallible;

use futures::FutureExt;
use futures::future::{Either, Map};

use super::section::{Attempt, CanFail, Ending, Section};
use crate::stream::Error;

/// What follows a failure that [`on_failure`](crate::Process::on_failure) has dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterFailure {
    /// The record counts as finished, and its keys move on. The stream yields nothing for it.
    Settled,
    /// The record gets another attempt at once, ahead of all else on its keys.
    TryAgain,
    /// The record comes out of the stream with [`Reason::HeldBack`](crate::Reason), and so does
    /// each later one on its keys, unrun and in order, until they are
    /// [resumed](crate::LockSet::resume).
    HoldBack,
}

/// The section of a [`Process`](crate::Process) that has an
/// [`on_failure`](crate::Process::on_failure) handler `H`.
pub struct OnFailure<S, H> {
    pub(in crate::stream) section: S,
    pub(in crate::stream) handler: H,
}

impl<S: CanFail, H> CanFail for OnFailure<S, H> {}

type Ended<F, U, E> = Map<F, fn(<F as Future>::Output) -> Ending<U, E>>;

impl<W, S, H, Fut> Section<W> for OnFailure<S, H>
where
    W: Clone,
    S: Section<W>,
    H: FnMut(Error<W, Infallible, S::Error>) -> Fut,
    Fut: Future<Output = AfterFailure>,
{
    type Future = Either<Ended<S::Future, S::Output, S::Error>, Ended<Fut, S::Output, S::Error>>;
    type Output = S::Output;
    type Error = S::Error;
    const HANDLES_FAILURES: bool = true;

    #[inline]
    fn start(&mut self, work: W, attempt: impl FnOnce() -> Attempt) -> Self::Future {
        Either::Left(self.section.start(work, attempt).map(S::ending as _))
    }

    fn handle(&mut self, error: Error<W, Infallible, S::Error>) -> Self::Future {
        Either::Right((self.handler)(error).map(Ending::Handled as _))
    }

    #[inline]
    fn ending(output: Ending<S::Output, S::Error>) -> Ending<S::Output, S::Error> {
        output
    }
}
