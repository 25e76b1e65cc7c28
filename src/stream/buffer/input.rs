//! Where typed records, and their keys, come from.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures::{Stream, TryStream};

use crate::stream::progress::Partition;

/// A source of typed records: any stream, a stream of [`Results`], or a Kafka consumer.
pub trait Input {
    /// What it gives.
    type Record;
    /// How it fails.
    type Error;

    #[doc(hidden)]
    fn poll_record(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Self::Record, Self::Error>>>;

    /// Gives the input a waker for its Lock, and returns whether it has partitions.
    #[doc(hidden)]
    fn connect(&self, _: &Waker) -> bool {
        false
    }

    /// The record's partition, and its position in that.
    #[doc(hidden)]
    #[inline]
    fn partition_of(_: &Self::Record) -> Option<(&Partition, u64)> {
        None
    }

    /// Whether a partition has been revoked or cancelled since the last call. The input wakes the
    /// Lock when one is, since a full Lock does not poll it.
    #[doc(hidden)]
    #[inline]
    fn take_revocations(&self) -> bool {
        false
    }

    /// An error that the input goes on after. It comes out at once, and not after the records read
    /// before it, so that a stuck key holds up neither it nor the input. The input wakes the Lock.
    #[doc(hidden)]
    #[inline]
    fn take_passing_error(&self) -> Option<Self::Error> {
        None
    }
}

/// An [`Input`] that does not need to learn when its records have finished.
#[diagnostic::on_unimplemented(
    message = "a Kafka consumer keeps its own checkpoints, and needs `process` or `try_process`"
)]
pub trait Unpartitioned: Input {}

impl<S: Stream> Unpartitioned for S {}
impl<S: TryStream> Unpartitioned for Results<S> {}

impl<S: Stream> Input for S {
    type Record = S::Item;
    type Error = Infallible;

    #[inline]
    fn poll_record(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<S::Item, Infallible>>> {
        self.poll_next(cx).map(|item| item.map(Ok))
    }
}

/// The [`Input`] of [`lock_ok_by`](crate::LockStreamExt::lock_ok_by): a stream of `Result`.
pub struct Results<S>(pub(in crate::stream) Pin<Box<S>>);

impl<S: TryStream> Input for Results<S> {
    type Record = S::Ok;
    type Error = S::Error;

    #[inline]
    fn poll_record(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<S::Ok, S::Error>>> {
        self.0.as_mut().try_poll_next(cx)
    }
}

/// A function that gives the key of a record `T`, or [`AllKeys`].
pub trait Keys<T, K> {
    #[doc(hidden)]
    fn for_each(&mut self, record: &T, take: impl FnMut(K));
}

impl<T, K, F: FnMut(&T) -> K> Keys<T, K> for F {
    #[inline]
    fn for_each(&mut self, record: &T, mut take: impl FnMut(K)) {
        take(self(record));
    }
}

/// The function of [`lock_all_by`](crate::LockStreamExt::lock_all_by), which gives all of a
/// record's keys.
pub struct AllKeys<F>(pub(crate) F);

impl<T, K, I: IntoIterator<Item = K>, F: FnMut(&T) -> I> Keys<T, K> for AllKeys<F> {
    #[inline]
    fn for_each(&mut self, record: &T, take: impl FnMut(K)) {
        self.0(record).into_iter().for_each(take);
    }
}
