//! Records named as `A1`, the first with key A, and scripts for their sections. Times are in
//! milliseconds.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, stream};
use lockset::{Error, HandedBack, Reason, Retry};
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub const HOUR: u64 = 3_600_000;
pub const FAIL: Ending = Err(Retry::No);

pub const A: u64 = 0;
pub const A1: Record = record(A, 1);
pub const A2: Record = record(A, 2);
pub const A3: Record = record(A, 3);
pub const A4: Record = record(A, 4);
pub const B1: Record = record(1, 1);
pub const B2: Record = record(1, 2);
pub const C1: Record = record(2, 1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub key: u64,
    pub number: u64,
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key {
            0..26 => write!(f, "{}{}", char::from(b'A' + self.key as u8), self.number),
            key => write!(f, "{key}/{}", self.number),
        }
    }
}

pub const fn record(key: u64, number: u64) -> Record {
    Record { key, number }
}

/// The first record of each key.
pub fn firsts(keys: Range<u64>) -> impl Iterator<Item = Record> + Send {
    keys.map(|key| record(key, 1))
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub trait Source: Stream<Item = Record> + Send + 'static {}

impl<S: Stream<Item = Record> + Send + 'static> Source for S {}

/// Each record, at its time from now.
pub fn timed(records: impl IntoIterator<Item = (u64, Record)>) -> impl Source {
    let start = Instant::now();
    stream::iter(Vec::from_iter(records)).then(move |(at, record)| async move {
        if start.elapsed() < ms(at) {
            sleep_until(start + ms(at)).await;
        }
        record
    })
}

/// One record a millisecond, so that those which start as they arrive share no chunk or batch.
pub fn spaced(records: impl IntoIterator<Item = Record>) -> impl Source {
    timed((0..).zip(records))
}

/// How an attempt ends. Its error is also the decision whether to retry.
pub type Ending = Result<(), Retry>;

pub trait Work: Fn(&[Record], u32) -> BoxFuture<'static, Ending> + Send + 'static {}

impl<F: Fn(&[Record], u32) -> BoxFuture<'static, Ending> + Send + 'static> Work for F {}

/// A section whose length and ending depend on its first record and the number of its attempt.
pub fn script(script: impl Fn(Record, u32) -> (u64, Ending) + Send + 'static) -> impl Work {
    move |records: &[Record], attempt| {
        let (length, ending) = script(records[0], attempt);
        async move {
            if length > 0 {
                sleep(ms(length)).await;
            }
            ending
        }
        .boxed()
    }
}

pub fn takes(length: u64) -> impl Work {
    script(move |_, _| (length, Ok(())))
}

/// Every section takes 10 ms, and those that begin with `failing` fail for good.
pub fn fails_on(failing: Record) -> impl Work {
    script(move |record, _| (10, if record == failing { FAIL } else { Ok(()) }))
}

/// What a section is given: a record, a chunk or a batch.
pub trait Job: Send + 'static {
    fn records(&self) -> Vec<Record>;
}

impl Job for Record {
    fn records(&self) -> Vec<Record> {
        vec![*self]
    }
}

impl Job for Vec<Record> {
    fn records(&self) -> Vec<Record> {
        self.clone()
    }
}

/// A [`HandedBack`] without its type.
pub trait Handle: Send {
    fn settle(self: Box<Self>);
    fn hold_back(&mut self);
    fn holds_keys(&self) -> bool;
}

impl<T: Send> Handle for HandedBack<T> {
    fn settle(self: Box<Self>) {
        HandedBack::settle(*self);
    }

    fn hold_back(&mut self) {
        HandedBack::hold_back(self);
    }

    fn holds_keys(&self) -> bool {
        HandedBack::holds_keys(self)
    }
}

/// An [`Error`] without its types.
pub struct Returned {
    pub outcomes: Vec<Outcome>,
    pub handle: Box<dyn Handle>,
}

impl<T: Job, I, S> From<Error<T, I, S>> for Returned {
    fn from(error: Error<T, I, S>) -> Self {
        let reason = error.reason();
        let job = error.into_record().expect("no input or store fails here");
        let outcome = |record| match reason {
            Some(reason) => Outcome::Back(record, reason, job.attempts()),
            None => Outcome::Failed(record, job.attempts()),
        };
        Self { outcomes: job.records().into_iter().map(outcome).collect(), handle: Box::new(job) }
    }
}

impl fmt::Debug for Returned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outcomes.fmt(f)
    }
}

pub type Item = Result<Vec<Record>, Returned>;

/// What became of a record, and after how many attempts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done(Record),
    Failed(Record, u32),
    Back(Record, Reason, u32),
}

/// Settles an item if it is an error.
pub fn settle(item: Item) -> Vec<Outcome> {
    match item {
        Ok(records) => records.into_iter().map(Outcome::Done).collect(),
        Err(Returned { outcomes, handle }) => {
            handle.settle();
            outcomes
        }
    }
}

/// The records of a stream in which none may be handed back.
pub fn done(items: impl Stream<Item = Item> + Send + 'static) -> impl Source {
    items.flat_map(|item| stream::iter(item.unwrap()))
}

/// A hang becomes a failure, and so does a lost wake-up, which the time limit's own would hide.
pub async fn soon<F: Future>(future: F) -> F::Output {
    let (limit, start) = (ms(100 * HOUR), Instant::now());
    let output = timeout(limit, future).await.expect("it hung");
    assert!(start.elapsed() < limit, "it was never woken");
    output
}

pub async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    soon(stream.next()).await.expect("the stream ended early")
}

/// Polls a stream for this long, in which it must yield nothing.
pub async fn quiet_for<S: Stream<Item: fmt::Debug> + Unpin>(stream: &mut S, length: u64) {
    let item = timeout(ms(length), stream.next()).await;
    assert!(item.is_err(), "{item:?} came out");
}
