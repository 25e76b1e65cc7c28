//! Records named as `"A1"`, the first with key A, and a log of when things happen.

use std::cell::RefCell;
use std::fmt::Debug;
use std::rc::Rc;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, stream};
use lockset::stream::{AllKeys, Records};
use lockset::{Error, Lock, LockSet, LockStreamExt, Reason};
use tokio::time::{Instant, sleep, timeout};

pub type Name = &'static str;
pub type Set = LockSet<char>;
type Keys = AllKeys<fn(&Name) -> Vec<char>>;

pub fn set() -> Set {
    LockSet::new("test")
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Each letter of a name is a key, and a lower-case one is only read.
pub fn lock<S: Stream<Item = Name>>(set: &Set, input: S) -> Lock<Records<S, char, Keys>> {
    let keys: fn(&Name) -> Vec<char> =
        |name| name.to_uppercase().chars().filter(char::is_ascii_alphabetic).collect();
    input.lock_all_by(set, keys).shared_if(|name, key| !name.contains(*key))
}

pub fn names<const N: usize>(names: [Name; N]) -> impl Stream<Item = Name> + Send {
    stream::iter(names)
}

/// Each record, at its second from now.
pub fn timed<const N: usize>(records: [(u64, Name); N]) -> impl Stream<Item = Name> {
    let start = Instant::now();
    stream::iter(records).then(move |(second, name)| async move {
        tokio::time::sleep_until(start + secs(second)).await;
        name
    })
}

/// A hang becomes a failure, and so does a lost wake-up, which the time limit's own would hide.
pub async fn soon<F: Future>(future: F) -> F::Output {
    let (limit, start) = (secs(100_000), Instant::now());
    let output = timeout(limit, future).await.expect("it hung");
    assert!(start.elapsed() < limit, "it was never woken");
    output
}

pub async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    soon(stream.next()).await.expect("the stream ended early")
}

#[track_caller]
pub fn assert_pending<S: Stream<Item: Debug> + Unpin>(stream: &mut S) {
    let item = tokio::task::unconstrained(stream.next()).now_or_never();
    assert!(item.is_none(), "{item:?} came out");
}

/// Settles a record that was handed back. The reason is `None` if its section failed.
pub fn settle<T, I, S>(error: Error<T, I, S>) -> (T, Option<Reason>) {
    let reason = error.reason();
    (error.into_record().expect("it is not an error from the input").settle(), reason)
}

/// Runs a stream to its end, settling each error as it comes.
pub async fn outcomes<U, T, I, S>(
    stream: impl Stream<Item = Result<U, Error<T, I, S>>>,
) -> Vec<Result<U, (T, Option<Reason>)>> {
    soon(stream.map(|item| item.map_err(settle)).collect()).await
}

pub fn back<U, T>(record: T, reason: Reason) -> Result<U, (T, Option<Reason>)> {
    Err((record, Some(reason)))
}

#[track_caller]
pub fn assert_idle(set: &Set) {
    let metrics = set.metrics();
    assert_eq!((metrics.held, metrics.waiting, metrics.keys), (0, 0, 0));
    assert_eq!(metrics.received, metrics.granted + metrics.refused + metrics.cancelled);
}

/// The second at which each section started.
#[derive(Clone)]
pub struct Log {
    start: Instant,
    entries: Rc<RefCell<Vec<(u64, Name)>>>,
}

impl Log {
    pub fn new() -> Self {
        Self { start: Instant::now(), entries: Rc::default() }
    }

    pub fn now(&self) -> u64 {
        self.start.elapsed().as_secs()
    }

    pub fn note(&self, name: Name) {
        self.entries.borrow_mut().push((self.now(), name));
    }

    /// A section that takes this many seconds.
    pub async fn work(&self, name: Name, seconds: u64) -> Name {
        self.note(name);
        sleep(secs(seconds)).await;
        name
    }

    pub fn entries(&self) -> Vec<(u64, Name)> {
        self.entries.borrow().clone()
    }
}
