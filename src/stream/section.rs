//! The two kinds of section that `process` runs.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::set::Renew;
use crate::table::HoldId;
use crate::{Key, LockSet, Lost};

/// One try at a record, as a section of [`try_process`](crate::Lock::try_process) sees it.
/// Dropping it frees nothing.
pub struct Attempt {
    set: Arc<dyn Renew>,
    holds: SmallVec<[HoldId; 1]>,
    token: u64,
    number: u32,
}

impl Attempt {
    pub(super) fn new<K: Key>(set: &LockSet<K>, holds: &[HoldId], token: u64, number: u32) -> Self {
        Self { set: set.renewer(), holds: SmallVec::from_slice(holds), token, number }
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

/// The section of [`process`](crate::Lock::process).
pub struct Simple<S>(pub(super) S);

/// The section of [`try_process`](crate::Lock::try_process).
pub struct Fallible<S>(pub(super) S);

pub trait Section<W> {
    type Future: Future;
    type Output;
    type Error;

    fn start(&mut self, work: W, attempt: impl FnOnce() -> Attempt) -> Self::Future;

    fn outcome(output: <Self::Future as Future>::Output) -> Result<Self::Output, Self::Error>;
}

impl<W, Fut: Future, S: FnMut(W) -> Fut> Section<W> for Simple<S> {
    type Future = Fut;
    type Output = Fut::Output;
    type Error = Infallible;

    #[inline]
    fn start(&mut self, work: W, _: impl FnOnce() -> Attempt) -> Fut {
        self.0(work)
    }

    #[inline]
    fn outcome(output: Fut::Output) -> Result<Fut::Output, Infallible> {
        Ok(output)
    }
}

impl<W, U, E, Fut: Future<Output = Result<U, E>>, S: FnMut(W, Attempt) -> Fut> Section<W>
    for Fallible<S>
{
    type Future = Fut;
    type Output = U;
    type Error = E;

    #[inline]
    fn start(&mut self, work: W, attempt: impl FnOnce() -> Attempt) -> Fut {
        self.0(work, attempt())
    }

    #[inline]
    fn outcome(output: Result<U, E>) -> Result<U, E> {
        output
    }
}
