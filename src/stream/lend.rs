//! An input that its owner can take back.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use futures::{Stream, StreamExt};

use crate::set::sync::Mutex;

struct Shared<S> {
    stream: Mutex<Option<S>>,
    borrower: AtomicWaker,
}

/// The stream from [`lend`](crate::LockStreamExt::lend). It ends when it is taken back.
#[must_use = "streams do nothing unless polled"]
pub struct Lent<S>(Arc<Shared<S>>);

/// Keeps a [lent](crate::LockStreamExt::lend) stream alive, and takes it back.
pub struct Lender<S>(Arc<Shared<S>>);

pub(super) fn lend<S>(stream: S) -> (Lent<S>, Lender<S>) {
    let shared =
        Arc::new(Shared { stream: Mutex::new(Some(stream)), borrower: AtomicWaker::new() });
    (Lent(shared.clone()), Lender(shared))
}

impl<S> Lender<S> {
    /// The stream, with all that has not been read from it.
    pub fn take_back(self) -> S {
        let stream = self.0.stream.lock().take();
        self.0.borrower.wake();
        stream.expect("only this takes the stream, and it consumes the lender")
    }
}

impl<S: Stream + Unpin> Stream for Lent<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let mut stream = self.0.stream.lock();
        let polled = stream.as_mut().map_or(Poll::Ready(None), |stream| stream.poll_next_unpin(cx));
        if polled.is_pending() {
            self.0.borrower.register(cx.waker());
        }
        polled
    }
}

impl<S> fmt::Debug for Lent<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lent").finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for Lender<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lender").finish_non_exhaustive()
    }
}
