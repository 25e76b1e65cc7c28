//! The operators' types can be named, and their options set, in the ways that programs need.

use std::future::{Ready, pending, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, stream};
use lockset::stream::{Buffer, Cancelling, Fallible, Many, Mode, Records};
use lockset::{Attempt, Error, Lock, LockSet, LockStreamExt, Process, Reason};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Config {
    lease: Option<Duration>,
    max_wait: Option<Duration>,
    max_waiting_per_key: Option<usize>,
    /// The size of the buffer, beyond which records are refused.
    sheds_load_at: Option<usize>,
    drains_after: Option<Duration>,
}

fn configure<B: Buffer, M: Mode>(lock: Lock<B, M>, config: &Config) -> Lock<B, Cancelling> {
    let mut lock = lock
        .with_error_port()
        .named("configured")
        .lease(config.lease)
        .max_wait(config.max_wait)
        .max_waiting_per_key(config.max_waiting_per_key);
    if let Some(limit) = config.sheds_load_at {
        lock = lock.max_waiting(limit).refuse_when_full();
    }
    if let Some(delay) = config.drains_after {
        lock = lock.drain_on(sleep(delay), Duration::ZERO);
    }
    lock
}

/// Each option alone, with what it does to records that queue behind a long section.
fn configs() -> [(Config, Option<Reason>); 6] {
    let none = Config::default;
    [
        (none(), None),
        (Config { lease: Some(SECOND), ..none() }, Some(Reason::LeaseEnded)),
        (Config { max_wait: Some(SECOND), ..none() }, Some(Reason::TimedOut)),
        (Config { max_waiting_per_key: Some(1), ..none() }, Some(Reason::KeyFull)),
        (Config { sheds_load_at: Some(1), ..none() }, Some(Reason::BufferFull)),
        (Config { drains_after: Some(SECOND), ..none() }, Some(Reason::Drained)),
    ]
}

/// Runs long sections on any Lock, and says why it first handed something back.
async fn first_reason<B: Buffer<Work: Clone>, M: Mode>(
    lock: Lock<B, M>,
    config: &Config,
) -> Option<Reason> {
    let outputs = configure(lock, config).process(4, |_| sleep(60 * SECOND));
    reasons(outputs).await.first().copied()
}

async fn reasons<U, T, I>(outputs: impl Stream<Item = Result<U, Error<T, I>>>) -> Vec<Reason> {
    outputs
        .filter_map(|output| ready(output.err().and_then(|error| error.reason())))
        .collect()
        .await
}

fn sevens() -> impl Stream<Item = u64> {
    stream::repeat(7).take(8)
}

#[tokio::test(start_paused = true)]
async fn one_function_sets_options_from_a_configuration_on_any_typed_lock() {
    let set = LockSet::new("keys");
    for (config, expected) in configs() {
        let found = [
            first_reason(sevens().lock_by(&set, |n| *n), &config).await,
            first_reason(sevens().lock_all_by(&set, |n| [*n, 8]), &config).await,
            first_reason(sevens().map(Ok::<_, ()>).lock_ok_by(&set, |n| *n), &config).await,
            first_reason(sevens().lock_by(&set, |n| *n).max_wait(None), &config).await,
            first_reason(sevens().lock_by(&set, |n| *n).in_chunks(2), &config).await,
        ];
        assert_eq!(found, [expected; 5]);
    }
}

#[cfg(feature = "arrow")]
#[tokio::test(start_paused = true)]
async fn the_same_function_sets_them_on_an_arrow_lock() {
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    let column = std::sync::Arc::new(arrow_array::Int64Array::from(vec![7; 4]));
    let rows = arrow_array::RecordBatch::try_from_iter([("key", column as _)]).unwrap();
    let set = BatchLockSet::try_new("keys", rows.schema()).unwrap();
    let lock = || {
        let batches = stream::repeat(Ok::<_, ()>(rows.clone())).take(2);
        batches.lock_batches(set.bind(&rows.schema(), &["key"]).unwrap())
    };
    for (config, expected) in configs() {
        assert_eq!(first_reason(lock(), &config).await, expected);
        assert_eq!(first_reason(lock().in_chunks(2), &config).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_configured_lock_is_still_the_first_half_of_the_pair() {
    let (set, config) = (LockSet::new("keys"), Config { max_wait: Some(SECOND), ..<_>::default() });
    let mut pair = configure(sevens().lock_by(&set, |n| *n), &config);
    let _first = pair.next().await.unwrap().unwrap();
    assert_eq!(reasons(pair).await, [Reason::TimedOut; 7]);
}

#[tokio::test(start_paused = true)]
async fn a_guard_takes_options_that_may_be_absent() {
    let set = LockSet::new("keys");
    let lock = async |Config { lease, max_wait, max_waiting_per_key, sheds_load_at, .. }| {
        let request = set.lock(7).lease(lease).max_wait(max_wait);
        request.max_waiting_per_key(max_waiting_per_key).max_waiting(sheds_load_at).await
    };
    let leased = lock(Config { lease: Some(60 * SECOND), ..<_>::default() }).await.unwrap();
    let hasty = lock(Config { max_wait: Some(SECOND), ..<_>::default() }).await;
    assert_eq!(hasty.unwrap_err(), Reason::TimedOut);
    let patient = lock(Config::default()).await.unwrap();
    sleep(3600 * SECOND).await;
    assert!(leased.is_lost() && !patient.is_lost());
}

/// Checks that a Lock on `[1, 1, 2, 2]` has chunks, readers of key 2 and a lease of one second.
async fn assert_has_every_option<B: Buffer<Work = Vec<u64>>>(lock: Lock<B, Cancelling>) {
    let start = Instant::now();
    let cancelled = lock.process(8, |_| pending::<()>()).map(|output| {
        let error = output.unwrap_err();
        assert_eq!((error.reason(), start.elapsed()), (Some(Reason::LeaseEnded), SECOND));
        error.into_record().unwrap().settle()
    });
    let mut chunks: Vec<_> = cancelled.collect().await;
    chunks.sort();
    assert_eq!(chunks, [vec![1, 1], vec![2], vec![2]]);
}

#[tokio::test(start_paused = true)]
async fn options_mean_the_same_in_any_order() {
    let set = LockSet::new("keys");
    let lock = || stream::iter([1, 1, 2, 2]).lock_by(&set, |n| *n);
    let reads = |_: &u64, key: &u64| *key == 2;
    assert_has_every_option(lock().in_chunks(4).shared_if(reads).lease(SECOND)).await;
    assert_has_every_option(lock().in_chunks(4).lease(SECOND).shared_if(reads)).await;
    assert_has_every_option(lock().shared_if(reads).in_chunks(4).lease(SECOND)).await;
    assert_has_every_option(lock().shared_if(reads).lease(SECOND).in_chunks(4)).await;
    assert_has_every_option(lock().lease(SECOND).in_chunks(4).shared_if(reads)).await;
    assert_has_every_option(lock().lease(SECOND).shared_if(reads).in_chunks(4)).await;
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn a_store_can_come_before_or_after_chunks() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("locks.db").display().to_string();
    let (store, set) = (&lockset::store::Store::open(&path).await.unwrap(), LockSet::new("keys"));
    let lock = || sevens().lock_by(&set, |n| *n);
    for lock in [lock().in_chunks(8).on_store(store), lock().on_store(store).in_chunks(8)] {
        let sizes = lock.process_with(1, async |chunk, attempt| {
            assert_eq!(store.check("keys/7").await.unwrap().hold.unwrap().token, attempt.token());
            chunk.len()
        });
        assert_eq!(sizes.map(Result::unwrap).collect::<Vec<_>>().await, [8]);
    }
}

#[tokio::test]
async fn a_pipeline_can_be_a_field_of_a_struct() {
    type Numbers<U = lockset::stream::One> =
        Records<BoxStream<'static, u64>, u64, fn(&u64) -> u64, U>;
    type Sum = fn(Vec<u64>, Attempt) -> BoxFuture<'static, Result<u64, String>>;
    struct Service {
        pair: Lock<Numbers>,
        doubles: Process<Numbers, fn(u64) -> Ready<u64>>,
        sums: Process<Numbers<Many>, Fallible<Sum>, Cancelling>,
    }

    let set = LockSet::new("keys");
    let lock = || -> Lock<Numbers> { sevens().boxed().lock_by(&set, |n| *n) };
    let service = Service {
        pair: lock(),
        doubles: lock().process(4, |n| ready(2 * n)),
        sums: lock().in_chunks(8).try_process(4, |chunk, _| ready(Ok(chunk.iter().sum())).boxed()),
    };
    // It can be moved to another task, too.
    let task = tokio::spawn(async {
        let Service { pair, doubles, sums } = service;
        pair.unlock().chain(doubles).chain(sums.map(Result::unwrap)).collect::<Vec<_>>().await
    });
    assert_eq!(task.await.unwrap(), [&[7; 8][..], &[14; 8], &[56]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_section_with_a_lease_reaches_its_token_and_renews() {
    let set = &LockSet::new("keys");
    let lock = stream::iter([true, false]).lock_by(set, |_| 7).lease(2 * SECOND);
    let outputs = lock.process_with(4, async |renews, attempt| {
        assert_eq!(set.check(&7).holders[0].token, attempt.token());
        for _ in 0..10 {
            sleep(SECOND).await;
            if renews {
                attempt.renew().unwrap();
            }
        }
        attempt
    });
    let mut outputs = outputs.map(|output| output.map_err(|error| error.reason()));
    let finished = outputs.next().await.unwrap().unwrap();
    assert_eq!(outputs.next().await.unwrap().unwrap_err(), Some(Reason::LeaseEnded));
    assert_eq!(finished.renew(), Err(lockset::Lost));
}
