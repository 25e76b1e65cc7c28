//! The Lock operator, as the first half of the pair.

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;

use super::Error;
use super::feed::{Feed, Pairable};
use super::mode::Mode;

/// Passes each record on when its keys are free, and buffers it first in, first out until then.
///
/// It comes from [`lock_by`](crate::LockStreamExt::lock_by) and its relatives. Set its options,
/// and then either run sections with [`process`](Self::process), or use it as a stream of
/// [`Locked`](crate::Locked) records that a later [`unlock`](crate::LockStreamExt::unlock) frees.
///
/// The plain Lock cannot fail. An option that can refuse a record, or cancel its section, turns on
/// the **error port**: each item becomes a `Result` whose [`Error`] has the record and the reason.
///
/// One ordered input cannot have bounded memory, no refusals and isolation from a stuck key all at
/// once. By default a Lock keeps the first two: when its buffer is full it stops reading, and the
/// records behind wait too. [`max_waiting_per_key`](Self::max_waiting_per_key) trades the second
/// for the third.
///
/// Dropping the Lock drops the records inside it, and counts them as cancelled.
///
/// # Cancel safety
///
/// `next()` is cancel safe: a record leaves the Lock only by being returned.
///
/// # Panics
///
/// An option panics if the Lock has already been polled, or if a limit is 0. If a key's `Eq`
/// panics, the set stays usable but the Lock does not: drop it.
#[must_use = "streams do nothing unless polled"]
pub struct Lock<F, M> {
    pub(crate) feed: F,
    mode: PhantomData<fn() -> M>,
}

impl<F, M> Lock<F, M> {
    pub(crate) fn new(feed: F) -> Self {
        Self { feed, mode: PhantomData }
    }
}

// The input is pinned in a box of its own, and nothing else is ever pinned.
impl<F, M> Unpin for Lock<F, M> {}

impl<F: Pairable, M: Mode> Stream for Lock<F, M> {
    type Item = M::Item<F::Locked, F::Work, F::InputError, Infallible>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let feed = &mut self.get_mut().feed;
        feed.gate().start(M::HANDS_BACK);
        loop {
            if M::HANDS_BACK
                && let Some((error, _)) = feed.next_refusal()
            {
                return Poll::Ready(Some(M::item(Err(error))));
            }
            let gate = feed.gate();
            if !gate.has_fuel(cx) {
                return Poll::Pending;
            }
            gate.burn(1);
            if M::HANDS_BACK && gate.poll_drain(cx) {
                gate.evict();
                continue;
            }
            gate.listen();
            #[cfg(feature = "_store")]
            if M::HANDS_BACK
                && let Some(error) = gate.take_store_error()
            {
                return Poll::Ready(Some(M::item(Err(Error::Store(error)))));
            }
            match if gate.has_news(1) { Some(feed.exchange_job()) } else { feed.read_job(cx) } {
                Some(Some(job)) => return Poll::Ready(Some(M::item(Ok(feed.lock(job))))),
                Some(None) => continue,
                None => {}
            }
            if feed.gate().desk.buffer.is_empty()
                && let Some(last) = end_of_run(feed)
            {
                return Poll::Ready(last.map(|error| M::item(Err(error))));
            }
            if feed.gate().sleep(cx) {
                return Poll::Pending;
            }
        }
    }
}

/// What follows once every record that was read has come out: the input's error, the end of the
/// stream, or (`None`) more input.
pub(super) fn end_of_run<F: Feed, S>(feed: &mut F) -> Option<Option<super::feed::ErrorOf<F, S>>> {
    if let Some(error) = feed.take_input_error() {
        feed.gate().resume();
        return Some(Some(Error::Input(error)));
    }
    feed.gate().is_closed().then_some(None)
}

impl<F, M> fmt::Debug for Lock<F, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}
