//! Lockset's contenders: the only code here that uses the library.

use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use futures_buffered::BufferedStreamExt;
use lockset::arrow::{BatchLockSet, BatchStreamExt};
use lockset::{LockSet, LockStreamExt};

use crate::harness::executor::{drain, time};
use crate::harness::threads::{Pipeline, SECTIONS, Source, THREADS};
use crate::input::batches::Batches;
use crate::input::guards::{GuardJob, Key, KeyedMutex, lock_and_drop};
use crate::input::record::{NARROW, Record, records};
use crate::input::section::{PendingOnce, RoundTrip, Section, carry};
use crate::input::shapes::Shape;
use crate::rows::SCALING_KEYS;

const LEASE: Duration = Duration::from_secs(60);
const CHUNK_LIMIT: usize = 256;

/// Times a pipeline on a new set, whose creation counts as a peer's map does.
fn time_on_set(pipeline: impl AsyncFnOnce(&LockSet<u64>)) -> Duration {
    time(async { pipeline(&LockSet::new("bench")).await })
}

fn outputs<S: Section, const PAD: usize>(
    set: &LockSet<u64>,
    shape: &Shape,
) -> impl Stream<Item = Record<PAD>> + Unpin {
    stream::iter(records::<PAD>(shape))
        .lock_by(set, Record::key)
        .max_waiting(shape.max_waiting)
        .process(shape.concurrency, |record| S::carry(record.position, record))
}

pub fn process<S: Section, const PAD: usize>(shape: &Shape) -> Duration {
    time_on_set(async |set| drain(outputs::<S, PAD>(set, shape)).await)
}

/// `process` behind a guard on every key, which leaves once all the records are waiting.
pub fn process_full_buffer(shape: &Shape) -> Duration {
    time_on_set(async |set| {
        let guard = set.lock_all(0..SCALING_KEYS).await;
        let mut outputs = outputs::<PendingOnce, NARROW>(set, shape);
        while set.metrics().waiting < shape.len() as u64 {
            assert!(futures::poll!(outputs.next()).is_pending());
        }
        drop(guard);
        drain(outputs).await;
    })
}

pub fn process_leased<const PAD: usize>(shape: &Shape) -> Duration {
    time_on_set(async |set| {
        let outputs = stream::iter(records::<PAD>(shape))
            .lock_by(set, Record::key)
            .max_waiting(shape.max_waiting)
            .lease(LEASE)
            .process(shape.concurrency, |record| PendingOnce::carry(record.position, record))
            .map(|output| output.unwrap_or_else(|_| panic!("a lease ended")));
        drain(outputs).await;
    })
}

pub fn process_two_keys<const PAD: usize>(shape: &Shape) -> Duration {
    time_on_set(async |set| {
        let outputs = stream::iter(records::<PAD>(shape))
            .lock_all_by(set, |record| record.keys)
            .max_waiting(shape.max_waiting)
            .process(shape.concurrency, |record| PendingOnce::carry(record.position, record));
        drain(outputs).await;
    })
}

pub fn process_chunks(shape: &Shape) -> Duration {
    time_on_set(async |set| {
        let chunks = stream::iter(records::<NARROW>(shape))
            .lock_by(set, Record::key)
            .max_waiting(shape.max_waiting)
            .in_chunks(CHUNK_LIMIT)
            .process(shape.concurrency, RoundTrip::carry_chunk);
        drain(chunks.flat_map(stream::iter)).await;
    })
}

pub fn pair<const PAD: usize>(shape: &Shape) -> Duration {
    time_on_set(async |set| {
        let outputs = stream::iter(records::<PAD>(shape))
            .lock_by(set, Record::key)
            .max_waiting(shape.max_waiting)
            .map(|locked| PendingOnce::carry(locked.position, locked))
            .buffered_unordered(shape.concurrency)
            .unlock();
        drain(outputs).await;
    })
}

/// `process`, then `spawned`.
pub struct Spawned;

impl Pipeline for Spawned {
    async fn run<S: Section>(input: impl Source) {
        let mut outputs = input
            .lock_by(&LockSet::new("bench"), Record::key)
            .process(SECTIONS, |record| carry::<S, _>(record.position, record))
            .spawned();
        drain(&mut outputs).await;
        outputs.close().await;
    }
}

/// `process_blocking`, for sections that are never pending.
pub struct Blocking;

impl Pipeline for Blocking {
    async fn run<S: Section>(input: impl Source) {
        let section = |record: Record<NARROW>| {
            carry::<S, _>(record.position, record)
                .now_or_never()
                .expect("a section that only computes")
        };
        let mut outputs =
            input.lock_by(&LockSet::new("bench"), Record::key).process_blocking(THREADS, section);
        drain(&mut outputs).await;
        outputs.close().await;
    }
}

/// `process` in the consumer's task, and so on one core.
pub struct Inline;

impl Pipeline for Inline {
    fn run<S: Section>(input: impl Source) -> impl Future<Output = ()> + Send + 'static {
        let lock = input.lock_by(&LockSet::new("bench"), Record::key);
        drain(lock.process(SECTIONS, |record| carry::<S, _>(record.position, record)))
    }
}

impl<K: Key> KeyedMutex<K> for LockSet<K> {
    fn create() -> Self {
        Self::new("bench")
    }

    fn acquire<'a>(&'a self, key: &'a K) -> impl Future<Output = impl Sized> {
        self.lock(key.clone()).into_future()
    }
}

pub fn guards<K: Key>(job: &GuardJob<K>) -> Duration {
    lock_and_drop::<K, LockSet<K>>(job)
}

pub fn arrow(input: &Batches) -> Duration {
    let key_schema = input.schema.project(&input.key_columns).expect("columns of the schema");
    let names: Vec<_> = key_schema.fields().iter().map(|field| field.name().as_str()).collect();
    time(async {
        let set = BatchLockSet::try_new("bench", key_schema.clone().into()).expect("key types");
        let key = set.bind(&input.schema, &names).expect("the set's own columns");
        let outputs = input
            .stream()
            .lock_batches(key)
            .max_waiting(input.max_waiting)
            .in_chunks(if input.has_costly_sections { CHUNK_LIMIT } else { 1 })
            .inspect_ok(|locked| input.section(locked))
            .unlock_batches();
        input.drain(outputs).await;
    })
}
