//! The Unlocks that free a detached hold, named by a different record.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;

use super::Error;
use crate::{Key, LockSet, Reason};

/// The stream from [`unlock_by_token`](crate::LockStreamExt::unlock_by_token), which sets
/// `BY_TOKEN`, or [`unlock_by`](crate::LockStreamExt::unlock_by).
#[must_use = "streams do nothing unless polled"]
pub struct UnlockBy<S, K, F, const BY_TOKEN: bool> {
    input: Pin<Box<S>>,
    set: LockSet<K>,
    name_hold: F,
}

/// The stream from [`UnlockBy::strict`].
#[must_use = "streams do nothing unless polled"]
#[derive(Debug)]
pub struct StrictUnlockBy<U>(U);

impl<S, K, F, const BY_TOKEN: bool> UnlockBy<S, K, F, BY_TOKEN> {
    pub(super) fn new(input: S, set: &LockSet<K>, name_hold: F) -> Self {
        Self { input: Box::pin(input), set: set.clone(), name_hold }
    }

    /// Turns on the Unlock's error port: a record that matches no hold is handed back with
    /// [`Reason::Unmatched`] instead of being passed on.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt, Reason};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let mut replies = stream::iter([7]).unlock_by(&accounts, |account| *account).strict();
    /// assert_eq!(replies.next().await.unwrap().unwrap_err().reason(), Some(Reason::Unmatched));
    /// # });
    /// ```
    pub fn strict(self) -> StrictUnlockBy<Self> {
        StrictUnlockBy(self)
    }
}

/// An Unlock that can tell whether each record matched.
pub trait Matching: Unpin {
    type Record;

    fn poll_matched(&mut self, cx: &mut Context<'_>) -> Poll<Option<(Self::Record, bool)>>;
}

impl<S: Stream, K: Key, F: FnMut(&S::Item) -> (K, u64)> Matching for UnlockBy<S, K, F, true> {
    type Record = S::Item;

    fn poll_matched(&mut self, cx: &mut Context<'_>) -> Poll<Option<(S::Item, bool)>> {
        self.input.as_mut().poll_next(cx).map(|record| {
            let (key, token) = (self.name_hold)(record.as_ref()?);
            Some((record?, self.set.unlock_detached(&key, Some(token))))
        })
    }
}

impl<S: Stream, K: Key, F: FnMut(&S::Item) -> K> Matching for UnlockBy<S, K, F, false> {
    type Record = S::Item;

    fn poll_matched(&mut self, cx: &mut Context<'_>) -> Poll<Option<(S::Item, bool)>> {
        self.input.as_mut().poll_next(cx).map(|record| {
            let key = (self.name_hold)(record.as_ref()?);
            Some((record?, self.set.unlock_detached(&key, None)))
        })
    }
}

impl<S, K, F, const BY_TOKEN: bool> Stream for UnlockBy<S, K, F, BY_TOKEN>
where
    Self: Matching,
{
    type Item = <Self as Matching>::Record;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_matched(cx).map(|item| item.map(|(record, _)| record))
    }
}

impl<U: Matching> Stream for StrictUnlockBy<U> {
    type Item = Result<U::Record, Error<U::Record>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_matched(cx).map(|item| {
            let (record, matched) = item?;
            Some(if matched { Ok(record) } else { Err(Error::refused(Reason::Unmatched, record)) })
        })
    }
}

// The input is pinned in a box of its own, and nothing else is ever pinned.
impl<S, K, F, const BY_TOKEN: bool> Unpin for UnlockBy<S, K, F, BY_TOKEN> {}

impl<S, K, F, const BY_TOKEN: bool> fmt::Debug for UnlockBy<S, K, F, BY_TOKEN> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnlockBy").field("set", &self.set).finish_non_exhaustive()
    }
}
