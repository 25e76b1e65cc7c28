//! `process` on a task of its own, with its sections on others.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::Stream;
use futures::future::BoxFuture;

use super::driver::{Driver, ItemOf};
use super::failure::Failures;
use crate::metrics::Activity;
use crate::set::sync::Mutex;
use crate::stream::buffer::Buffer;
use crate::stream::mode::Keep;
use crate::stream::progress::{Origins, Outputs};
use crate::stream::runner::{Panic, Section, Tasks};

/// The input is not read while this many outputs wait for the consumer. The records that are inside
/// by then still finish, so this bounds memory and holds up no key.
const MAX_UNTAKEN: usize = 1024;

/// An item, whose records are finished when it is yielded, or a panic to pass on.
type Output<T> = Result<(T, Origins), Panic>;

struct Channel<T> {
    outputs: VecDeque<Output<T>>,
    /// Whether the consumer has taken every output and asked for more.
    is_consumer_waiting: bool,
    consumer: Option<Waker>,
    /// Set while the operator is waiting for the consumer.
    operator: Option<Waker>,
    has_ended: bool,
    is_consumer_gone: bool,
    is_operator_gone: bool,
}

/// The outputs of [`spawned`](crate::Process::spawned) and
/// [`process_blocking`](crate::Lock::process_blocking), whose sections go on whether or not this is
/// polled.
///
/// A section that panics frees its keys, and the panic goes on to whoever polls this. No further
/// record is queued for a task until it has, and no checkpoint passes its record.
///
/// Dropping it cancels the sections. Each key moves on when its section has really stopped, and then
/// the tasks end. [`close`](Self::close) waits for that.
///
/// # Cancel safety
///
/// `next()` is cancel safe: an output stays in the stream until it is returned.
///
/// # Panics
///
/// If it is polled after its runtime has shut down with records unfinished.
#[must_use = "dropping it cancels its sections"]
pub struct Spawned<T> {
    channel: Arc<Mutex<Channel<T>>>,
    taken: VecDeque<Output<T>>,
    /// Makes the operator look at the channel.
    operator: Waker,
    hold_back: fn(&mut T),
    activity: Arc<Activity>,
}

impl<T> Spawned<T> {
    /// Returns the stream, and the operator's task.
    pub(super) fn new<B, S, M>(
        driver: Driver<B, S, M, Tasks<B::Key, S::Future>>,
    ) -> (Self, BoxFuture<'static, ()>)
    where
        B: Buffer,
        S: Section<B::Work, Future: Future<Output: Send> + Send + 'static>,
        M: Keep<B::Work, Item<S::Output, B::Work, B::InputError, S::Error> = T>,
        Operator<B, S, M>: Send + 'static,
    {
        let channel = Arc::new(Mutex::new(Channel {
            outputs: VecDeque::new(),
            is_consumer_waiting: false,
            consumer: None,
            operator: None,
            has_ended: false,
            is_consumer_gone: false,
            is_operator_gone: false,
        }));
        let operator = driver.intake.connection.waker();
        let activity = driver.intake.connection.activity.clone();
        let task = Operator {
            driver,
            unsent: VecDeque::new(),
            has_panicked: false,
            has_ended: false,
            channel: OperatorEnd(channel.clone()),
        };
        let spawned = Self {
            channel,
            taken: VecDeque::new(),
            operator,
            activity,
            hold_back: M::hold_back::<S::Output, B::Work, B::InputError, S::Error>,
        };
        (spawned, task.into_task())
    }

    /// Cancels what is unfinished, and waits until every section has stopped and the input has been
    /// dropped. A Kafka consumer has then committed and left its group.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the closing goes on without it.
    pub async fn close(self) {
        let channel = self.channel.clone();
        drop(self);
        poll_fn(|cx| {
            let mut waker = Some(cx.waker().clone());
            let mut channel = channel.lock();
            std::mem::swap(&mut channel.consumer, &mut waker);
            if channel.is_operator_gone { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// As [`Process::collect`](crate::Process::collect): a failure holds its keys back, so that
    /// this ends.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the stream, and what has been collected.
    pub fn collect<C: Default + Extend<T>>(self) -> impl Future<Output = C> + Unpin {
        let hold_back = self.hold_back;
        super::consume::collect(self, hold_back)
    }

    /// Takes all that the operator has sent, or says why there is nothing.
    fn refill(&mut self, cx: &mut Context<'_>) -> Poll<Option<()>> {
        let mut waker = None;
        let mut channel = self.channel.lock();
        std::mem::swap(&mut channel.outputs, &mut self.taken);
        channel.is_consumer_waiting = self.taken.is_empty();
        let polled = if !self.taken.is_empty() {
            Poll::Ready(Some(()))
        } else if channel.has_ended {
            Poll::Ready(None)
        } else {
            assert!(!channel.is_operator_gone, "the runtime of a spawned Lock has shut down");
            waker = channel.consumer.replace(cx.waker().clone());
            Poll::Pending
        };
        let operator = channel.operator.take();
        drop((channel, waker));
        operator.into_iter().for_each(Waker::wake);
        polled
    }
}

impl<T> Stream for Spawned<T> {
    type Item = T;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        loop {
            if let Some(output) = self.taken.pop_front() {
                let (item, origins) = output.unwrap_or_else(|panic| resume_unwind(panic));
                origins.finish();
                self.activity.note_moved();
                return Poll::Ready(Some(item));
            }
            if std::task::ready!(self.refill(cx)).is_none() {
                return Poll::Ready(None);
            }
        }
    }
}

impl<T> Drop for Spawned<T> {
    fn drop(&mut self) {
        let mut channel = self.channel.lock();
        channel.is_consumer_gone = true;
        let left = (std::mem::take(&mut channel.outputs), channel.operator.take());
        drop(channel);
        self.operator.wake_by_ref();
        left.1.iter().for_each(Waker::wake_by_ref);
    }
}

// No item is ever pinned.
impl<T> Unpin for Spawned<T> {}

impl<T> fmt::Debug for Spawned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawned").finish_non_exhaustive()
    }
}

/// The task that reads the input and works the table. It lasts until the consumer has gone, since
/// dropping a Kafka consumer commits, which has to follow the last output.
pub(crate) struct Operator<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> {
    driver: Driver<B, S, M, Tasks<B::Key, S::Future>>,
    unsent: VecDeque<Output<ItemOf<B, S, M>>>,
    /// Whether the consumer has yet to see a panic and poll on.
    has_panicked: bool,
    has_ended: bool,
    /// Last, so that the consumer hears of the end after all else has been dropped.
    channel: OperatorEnd<ItemOf<B, S, M>>,
}

struct OperatorEnd<T>(Arc<Mutex<Channel<T>>>);

impl<T> Drop for OperatorEnd<T> {
    fn drop(&mut self) {
        let mut channel = self.0.lock();
        channel.is_operator_gone = true;
        let consumer = channel.consumer.take();
        drop(channel);
        consumer.into_iter().for_each(Waker::wake);
    }
}

impl<B, S, M> Operator<B, S, M>
where
    B: Buffer,
    S: Section<B::Work, Future: Future<Output: Send> + Send + 'static>,
    M: Keep<B::Work>,
{
    /// Its own task. A task that runs its sections can poll it too.
    fn into_task(self) -> BoxFuture<'static, ()>
    where
        Self: Send + 'static,
    {
        let own_task = self.driver.runner.operator_task();
        let waker = Waker::from(own_task.clone());
        let shared = Arc::new(Mutex::new(self));
        let (weak, same_waker) = (Arc::downgrade(&shared), waker.clone());
        shared.lock().driver.runner.share_operator(Box::new(move |wakes_consumer| {
            let shared = weak.upgrade();
            let Some(mut this) = shared.as_ref().and_then(|it| it.try_lock()) else { return false };
            if this.work(&mut Context::from_waker(&same_waker), wakes_consumer).is_ready() {
                same_waker.wake_by_ref();
            }
            true
        }));
        Box::pin(poll_fn(move |cx| {
            own_task.note_poll(cx.waker());
            // The other task may be inside the input, which could block.
            let Some(mut this) = shared.try_lock() else {
                waker.wake_by_ref();
                return Poll::Pending;
            };
            this.poll(&mut Context::from_waker(&waker))
        }))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.work(cx, true).is_ready() {
            return self.poll_close(cx);
        }
        self.driver.runner.rest(cx);
        Poll::Pending
    }

    /// Runs the Lock and sends its outputs, until the consumer has gone.
    fn work(&mut self, cx: &mut Context<'_>, wakes_consumer: bool) -> Poll<()> {
        while self.exchange(cx, wakes_consumer) {
            if self.has_ended {
                return Poll::Pending;
            }
            match catch_unwind(AssertUnwindSafe(|| self.gather(cx))) {
                Ok(Poll::Ready(())) => {}
                // The round may have taken the wake-up that a consumer gave as it went.
                Ok(Poll::Pending) if self.channel.0.lock().is_consumer_gone => break,
                Ok(Poll::Pending) => return Poll::Pending,
                Err(panic) => {
                    self.unsent.push_back(Err(panic));
                    (self.has_panicked, self.has_ended) = (true, !self.driver.intake.is_sound());
                }
            }
        }
        Poll::Ready(())
    }

    /// Cancels everything, and waits until the sections have stopped.
    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Driver { runner, failures, intake, outputs, .. } = &mut self.driver;
        intake.close();
        runner.close();
        (*failures, *outputs) = (Failures::new(), Outputs::new());
        self.unsent.clear();
        loop {
            intake.connection.listen();
            if !runner.has_tasks() {
                return Poll::Ready(());
            }
            if intake.connection.listener.sleep(cx.waker()) {
                return Poll::Pending;
            }
        }
    }

    /// Takes the outputs of one round.
    fn gather(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut has_item = std::task::ready!(self.driver.poll_ready(cx));
        self.has_ended = !has_item;
        while has_item {
            let mut origins = Origins::default();
            if let Some(item) = self.driver.outputs.take(|taken| origins = taken) {
                self.unsent.push_back(Ok((item, origins)));
            }
            has_item = self.driver.outputs.has_next();
        }
        Poll::Ready(())
    }

    /// Sends what it has, and learns how far it may go on. Returns false if the consumer has gone.
    fn exchange(&mut self, cx: &mut Context<'_>, wakes_consumer: bool) -> bool {
        let mut channel = self.channel.0.lock();
        if channel.is_consumer_gone {
            return false;
        }
        let has_news = !self.unsent.is_empty() || channel.has_ended != self.has_ended;
        channel.is_consumer_waiting &= !has_news;
        channel.has_ended = self.has_ended;
        channel.outputs.append(&mut self.unsent);
        self.has_panicked &= !channel.is_consumer_waiting;

        // A consumer that stops at an error of the input must find that nothing after it was read.
        let input = &mut self.driver.intake.input;
        let is_after_error = input.was_last_an_error && !channel.is_consumer_waiting;
        input.is_held_up = is_after_error || channel.outputs.len() >= MAX_UNTAKEN;
        self.driver.may_start = !self.has_panicked;
        let waits = input.is_held_up || self.has_panicked || self.has_ended;
        let old_waker = std::mem::replace(&mut channel.operator, waits.then(|| cx.waker().clone()));
        let is_due = wakes_consumer && (channel.has_ended || !channel.outputs.is_empty());
        let consumer = channel.consumer.take_if(|_| is_due);
        drop((channel, old_waker));
        consumer.into_iter().for_each(Waker::wake);
        true
    }
}
