//! The kinds of section that `process` runs.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::AfterFailure;
use crate::set::{Lost, Renew};
use crate::stream::Error;
use crate::table::HoldId;

/// One try at a record, as a section of [`try_process`](crate::Lock::try_process) or
/// [`process_with`](crate::Lock::process_with) sees it.
/// Dropping it frees nothing.
pub struct Attempt {
    set: Arc<dyn Renew + Send + Sync>,
    holds: SmallVec<[HoldId; 1]>,
    token: u64,
    number: u32,
}

impl Attempt {
    pub(in crate::stream) fn new(
        set: Arc<dyn Renew + Send + Sync>,
        holds: SmallVec<[HoldId; 1]>,
        token: u64,
        number: u32,
    ) -> Self {
        Self { set, holds, token, number }
    }

    /// The [fencing token](crate::Guard::token), which is the same for each attempt at a record.
    /// For a chunk or batch it is one token that is good for all its keys.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Which attempt this is, counting from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Starts the [lease](crate::Lock::lease) again, from now.
    ///
    /// # Errors
    ///
    /// [`Lost`] if the section has been cancelled, or is about to be.
    pub fn renew(&self) -> Result<(), Lost> {
        self.set.renew(&self.holds)
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt")
            .field("number", &self.number)
            .field("token", &self.token())
            .finish()
    }
}

/// What a [`Process`](crate::Process) runs on work `W`: the function of `process`, or one in a
/// [`WithAttempt`] or a [`Fallible`].
pub trait Section<W> {
    /// What the function returns.
    type Future: Future;
    /// What it gives when it succeeds.
    type Output;
    /// How it fails.
    type Error;

    #[doc(hidden)]
    const HANDLES_FAILURES: bool = false;

    #[doc(hidden)]
    fn start(&mut self, work: W, attempt: impl FnOnce() -> Attempt) -> Self::Future;

    #[doc(hidden)]
    fn handle(&mut self, _: Error<W, Infallible, Self::Error>) -> Self::Future {
        unreachable!("only a section that handles failures is given any")
    }

    #[doc(hidden)]
    fn ending(output: <Self::Future as Future>::Output) -> Ending<Self::Output, Self::Error>;
}

/// What the future of a [`Section`] has come to.
pub enum Ending<U, E> {
    Ok(U),
    Err(E),
    /// It was the handler of a failure.
    Handled(AfterFailure),
}

/// A [`Section`] that can fail.
#[diagnostic::on_unimplemented(
    message = "the sections of `process` cannot fail: use `try_process` in its place",
    note = "its section takes the record and an `Attempt`, and returns a `Result`"
)]
pub trait CanFail {}

impl<S> CanFail for Fallible<S> {}

/// The section of [`process_with`](crate::Lock::process_with).
pub struct WithAttempt<S>(pub(in crate::stream) S);

/// The section of [`try_process`](crate::Lock::try_process).
pub struct Fallible<S>(pub(in crate::stream) S);

impl<W, Fut: Future, S: FnMut(W) -> Fut> Section<W> for S {
    type Future = Fut;
    type Output = Fut::Output;
    type Error = Infallible;

    #[inline]
    fn start(&mut self, work: W, _: impl FnOnce() -> Attempt) -> Fut {
        self(work)
    }

    #[inline]
    fn ending(output: Fut::Output) -> Ending<Fut::Output, Infallible> {
        Ending::Ok(output)
    }
}

impl<W, Fut: Future, S: FnMut(W, Attempt) -> Fut> Section<W> for WithAttempt<S> {
    type Future = Fut;
    type Output = Fut::Output;
    type Error = Infallible;

    #[inline]
    fn start(&mut self, work: W, attempt: impl FnOnce() -> Attempt) -> Fut {
        self.0(work, attempt())
    }

    #[inline]
    fn ending(output: Fut::Output) -> Ending<Fut::Output, Infallible> {
        Ending::Ok(output)
    }
}

impl<W, U, E, Fut, S> Section<W> for Fallible<S>
where
    Fut: Future<Output = Result<U, E>>,
    S: FnMut(W, Attempt) -> Fut,
{
    type Future = Fut;
    type Output = U;
    type Error = E;

    #[inline]
    fn start(&mut self, work: W, attempt: impl FnOnce() -> Attempt) -> Fut {
        self.0(work, attempt())
    }

    #[inline]
    fn ending(output: Result<U, E>) -> Ending<U, E> {
        output.map_or_else(Ending::Err, Ending::Ok)
    }
}
