//! The Unlock that frees the keys that its items carry.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;

use super::Locked;

/// An item that carries a hold: a [`Locked`], a `LockedBatch`, or a `Result` of either.
#[diagnostic::on_unimplemented(
    message = "`unlock` needs records that hold their keys, and `{Self}` holds none",
    note = "`process` unlocks by itself; in the pair, pass the `Locked` on from each step"
)]
pub trait Unlockable {
    /// The item without its hold.
    type Unlocked;

    /// Frees the keys.
    fn into_unlocked(self) -> Self::Unlocked;
}

impl<T, K> Unlockable for Locked<T, K> {
    type Unlocked = T;

    #[inline]
    fn into_unlocked(self) -> T {
        self.unlock()
    }
}

impl<L: Unlockable, E> Unlockable for Result<L, E> {
    type Unlocked = Result<L::Unlocked, E>;

    #[inline]
    fn into_unlocked(self) -> Self::Unlocked {
        self.map(L::into_unlocked)
    }
}

/// The stream from [`unlock`](crate::LockStreamExt::unlock).
#[must_use = "streams do nothing unless polled"]
pub struct Unlock<S>(Pin<Box<S>>);

impl<S> Unlock<S> {
    pub(crate) fn new(input: S) -> Self {
        Self(Box::pin(input))
    }
}

impl<S: Stream<Item: Unlockable>> Stream for Unlock<S> {
    type Item = <S::Item as Unlockable>::Unlocked;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.as_mut().poll_next(cx).map(|item| item.map(Unlockable::into_unlocked))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<S> fmt::Debug for Unlock<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unlock").finish_non_exhaustive()
    }
}
