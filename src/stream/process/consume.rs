//! Ways to consume `process` that know what it is, in place of the general ones of `futures`.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, Stream, StreamExt, TryStream};

use super::Process;
use crate::stream::buffer::Buffer;
use crate::stream::mode::Keep;
use crate::stream::runner::Section;

pub(super) fn collect<S: Stream + Unpin, C: Default + Extend<S::Item>>(
    stream: S,
    hold_back: fn(&mut S::Item),
) -> impl Future<Output = C> + Unpin {
    StreamExt::collect(stream.map(move |mut item| {
        hold_back(&mut item);
        item
    }))
}

impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> Process<B, S, M> {
    /// Collects every item. An error that was kept with its keys would stop their queues for ever,
    /// so each is [held back](crate::HandedBack::hold_back): the later records on its keys come back
    /// unrun, with [`Reason::HeldBack`](crate::Reason).
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{LockSet, LockStreamExt, Reason};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let results: Vec<_> = stream::iter([(7, -5), (7, 20)])
    ///     .lock_by(&accounts, |credit| credit.0)
    ///     .try_process(8, |credit, _| async move { u64::try_from(credit.1) })
    ///     .collect()
    ///     .await;
    /// assert_eq!(results[1].as_ref().unwrap_err().reason(), Some(Reason::HeldBack));
    /// # });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the stream, and what has been collected.
    pub fn collect<C>(self) -> impl Future<Output = C> + Unpin
    where
        C: Default + Extend<<Self as Stream>::Item>,
    {
        collect(self, M::hold_back::<S::Output, B::Work, B::InputError, S::Error>)
    }

    /// Runs `body` on each item. Unlike in a loop over `next()`, the records that have been read go
    /// on while `body` awaits, so it may use a pool, or a key, that their sections use too. An error
    /// that holds keys waits for its turn in `body`: see [`on_failure`](Self::on_failure).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the stream, and cancels `body`.
    pub fn for_each<Fut, F>(self, mut body: F) -> impl Future<Output = ()> + Unpin
    where
        F: FnMut(<Self as Stream>::Item) -> Fut,
        Fut: Future<Output = ()>,
    {
        let all = self.run_body(Self::poll_next, move |item| Ok(body(item).unit_error()));
        all.map(|_: Result<(), ()>| ())
    }

    /// [`for_each`](Self::for_each) for items that are `Result`s. It ends at the first error of an
    /// item or of `body`.
    ///
    /// # Errors
    ///
    /// That error.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the stream, and cancels `body`.
    pub fn try_for_each<Fut, F>(
        self,
        mut body: F,
    ) -> impl Future<Output = Result<(), <Self as TryStream>::Error>> + Unpin
    where
        Self: TryStream,
        F: FnMut(<Self as TryStream>::Ok) -> Fut,
        Fut: Future<Output = Result<(), <Self as TryStream>::Error>>,
    {
        self.run_body(Self::try_poll_next, move |item| item.map(&mut body))
    }

    fn run_body<T, E, Fut: Future<Output = Result<(), E>>>(
        mut self,
        next: fn(Pin<&mut Self>, &mut Context<'_>) -> Poll<Option<T>>,
        mut begin: impl FnMut(T) -> Result<Fut, E>,
    ) -> impl Future<Output = Result<(), E>> + Unpin {
        let mut running = Box::pin(None::<Fut>);
        let step = Box::new(move |cx: &mut Context<'_>| {
            loop {
                if let Some(body) = running.as_mut().as_pin_mut() {
                    if body.poll(cx)?.is_pending() {
                        self.driver.keep_going(cx);
                        return Poll::Pending;
                    }
                    running.set(None);
                }
                let Some(item) = ready!(next(Pin::new(&mut self), cx)) else {
                    return Poll::Ready(Ok(()));
                };
                running.set(Some(begin(item)?));
            }
        });
        poll_fn(step)
    }
}
