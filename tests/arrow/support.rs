//! Batches of numbered rows, and ways to step a stream by hand.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use futures::{Stream, StreamExt, stream};
use lockset::arrow::{BatchKey, BatchLockSet, BatchStreamExt, Batches, KeyValue};
use lockset::stream::Cancelling;
use lockset::{Error, Lock, Reason};

pub const A: i64 = 1;
pub const B: i64 = 2;
pub const C: i64 = 3;

pub type Item = Result<RecordBatch, &'static str>;
pub type Source = stream::Iter<std::vec::IntoIter<Item>>;
pub type TestLock = Lock<Batches<Source>, Cancelling>;

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))
        .unwrap()
}

/// Rows with these keys, and ids from `first_id` on.
pub fn rows(first_id: i64, keys: &[i64]) -> RecordBatch {
    table([("id", ints((first_id..).take(keys.len()))), ("key", ints(keys.iter().copied()))])
}

pub fn ids(batch: &RecordBatch) -> Vec<i64> {
    batch["id"].as_primitive::<Int64Type>().values().to_vec()
}

pub fn set_of(data_type: DataType, is_nullable: bool) -> BatchLockSet {
    let schema = Schema::new(vec![Field::new("key", data_type, is_nullable)]);
    BatchLockSet::try_new("test", Arc::new(schema)).unwrap()
}

pub fn int_set() -> BatchLockSet {
    set_of(DataType::Int64, false)
}

pub fn bind(set: &BatchLockSet) -> BatchKey {
    set.bind(&rows(0, &[]).schema(), &["key"]).unwrap()
}

pub fn key(set: &BatchLockSet, value: i64) -> KeyValue {
    set.key(&[ints([value])]).unwrap()
}

pub fn source(batches: impl IntoIterator<Item = RecordBatch>) -> Source {
    stream::iter(batches.into_iter().map(Ok).collect::<Vec<_>>())
}

/// A Lock on the column `key` of these batches.
pub fn lock_on(set: &BatchLockSet, batches: impl Into<Vec<RecordBatch>>) -> TestLock {
    let batches = batches.into();
    let key = set.bind(&batches[0].schema(), &["key"]).unwrap();
    source(batches).lock_batches(key)
}

/// A Lock on batches with these keys, whose ids count from 0.
pub fn lock(set: &BatchLockSet, batches: &[&[i64]]) -> TestLock {
    let numbered = batches.iter().scan(0, |next, keys| {
        let batch = rows(*next, keys);
        *next += keys.len() as i64;
        Some(batch)
    });
    lock_on(set, numbered.collect::<Vec<_>>())
}

/// Notes that a task was woken.
#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Polls until the stream has an item, has ended, or is waiting for something else.
pub fn poll<S: Stream + Unpin>(stream: &mut S) -> Poll<Option<S::Item>> {
    let flag = Arc::new(Flag::default());
    let waker = Waker::from(flag.clone());
    loop {
        let polled = stream.poll_next_unpin(&mut Context::from_waker(&waker));
        if polled.is_ready() || !flag.take() {
            return polled;
        }
    }
}

#[track_caller]
pub fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    match poll(stream) {
        Poll::Ready(item) => item.expect("the stream ended"),
        Poll::Pending => panic!("the stream is waiting"),
    }
}

#[track_caller]
pub fn granted<T, E: Debug>(stream: &mut (impl Stream<Item = Result<T, E>> + Unpin)) -> T {
    next(stream).unwrap()
}

#[track_caller]
pub fn assert_waits(stream: &mut (impl Stream + Unpin)) {
    assert!(poll(stream).is_pending(), "the stream should be waiting");
}

/// Every item of a stream that needs nothing else to finish.
#[track_caller]
pub fn finish<S: Stream + Unpin>(mut stream: S) -> Vec<S::Item> {
    let mut items = Vec::new();
    loop {
        match poll(&mut stream) {
            Poll::Ready(Some(item)) => items.push(item),
            Poll::Ready(None) => return items,
            Poll::Pending => panic!("the stream is stuck"),
        }
    }
}

/// The ids in each remaining batch of a Lock, unlocking each before the next.
#[track_caller]
pub fn remaining_ids(lock: TestLock) -> Vec<Vec<i64>> {
    finish(lock.unlock_batches()).into_iter().map(|batch| ids(&batch.unwrap())).collect()
}

/// Why the Lock handed rows back, and their ids. It settles them.
#[track_caller]
pub fn refusal<T, I, S>(item: Result<T, Error<RecordBatch, I, S>>) -> (Reason, Vec<i64>) {
    let Err(Error::Lock { reason, record }) = item else { panic!("the Lock handed nothing back") };
    (reason, ids(&record.settle()))
}

/// Why rows had no key, and their ids.
#[track_caller]
pub fn keyless<T, I, S>(item: Result<T, Error<RecordBatch, I, S>>) -> (String, Vec<i64>) {
    let Err(Error::Key { error, record }) = item else { panic!("no rows lacked a key") };
    (error.to_string(), ids(&record.settle()))
}

#[track_caller]
pub fn assert_idle(set: &BatchLockSet) {
    let metrics = set.metrics();
    assert_eq!((metrics.held, metrics.waiting, metrics.keys, metrics.buffered_bytes), (0, 0, 0, 0));
    assert_eq!(metrics.received, metrics.released + metrics.refused + metrics.cancelled);
}
