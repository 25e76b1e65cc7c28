//! No attempt starts under a hold that the store is known to have lost.

use std::future::ready;
use std::sync::Mutex;

use futures::stream::LocalBoxStream;
use futures::{StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::store::Store;
use lockset::{Attempt, Error, LockStreamExt, Reason};
use tokio::time::{sleep, timeout};

use crate::streams::set;
use crate::support::*;

on_stores!(both:
    a_retry_does_not_start_after_the_stores_lease_has_lapsed,
    a_retry_does_not_start_after_force_at_the_store,
    a_first_attempt_does_not_start_on_a_grant_that_has_lapsed
);

/// The key and token of each attempt that has started.
type Started = Mutex<Vec<(u64, u64)>>;
type Outcomes<'a> = LocalBoxStream<'a, Result<(), Reason>>;

/// A pipeline for each way to run sections, each with one record whose key is its place in the list.
/// Attempts before number `succeeds_at` fail, and back off for a second.
fn pipelines<'a>(store: &Store, started: &'a Started, succeeds_at: u32) -> Vec<Outcomes<'a>> {
    macro_rules! run {
        ($key:literal, $lock:expr) => {
            $lock
                .try_process(4, move |_, attempt: Attempt| {
                    started.lock().unwrap().push(($key, attempt.token()));
                    ready(if attempt.number() < succeeds_at { Err(()) } else { Ok(()) })
                })
                .retry(ConstantBuilder::new().with_delay(SECOND), |()| true)
                .filter_map(|result| ready(unless_an_outage(result)))
                .boxed_local()
        };
    }
    let lock = |key: u64| stream::iter([key]).lock_by(&set(), |key| *key).on_store(store);
    vec![
        run!(0, lock(0)),
        run!(1, lock(1).in_chunks(4)),
        #[cfg(feature = "arrow")]
        run!(2, {
            use lockset::arrow::{BatchLockSet, BatchStreamExt};
            let column = std::sync::Arc::new(arrow_array::UInt64Array::from(vec![2]));
            let rows = arrow_array::RecordBatch::try_from_iter([("key", column as _)]).unwrap();
            let set = BatchLockSet::try_new("s", rows.schema()).unwrap();
            let key = set.bind(&rows.schema(), &["key"]).unwrap();
            stream::iter([Ok::<_, ()>(rows)]).lock_batches(key).on_store(store)
        }),
    ]
}

/// News of an outage may or may not come, and has no record.
fn unless_an_outage<T, I>(result: Result<(), Error<T, I, ()>>) -> Option<Result<(), Reason>> {
    match result {
        Err(Error::Store(_)) => None,
        other => Some(other.map_err(|error| error.reason().expect("the Lock handed it back"))),
    }
}

/// Polls each pipeline until its first attempt has failed, and no further.
async fn back_off(pipelines: &mut [Outcomes<'_>], started: &Started) {
    for (earlier, pipeline) in pipelines.iter_mut().enumerate() {
        tokio::select! {
            biased;
            () = until(async || started.lock().unwrap().len() > earlier) => {}
            outcome = pipeline.next() => panic!("{outcome:?} came out"),
        }
    }
}

/// Cuts the store off until it has given up all its holds.
async fn lapse(db: &Database, store: &Store) {
    let witness = store.lock("witness").await.unwrap();
    let _outage = db.outage();
    witness.lost().await;
}

async fn assert_no_retry(pipelines: Vec<Outcomes<'_>>, started: &Started, reason: Reason) {
    // Every retry is due by the time that its pipeline is next polled.
    sleep(SECOND).await;
    let count = pipelines.len();
    let outcomes: Vec<_> = stream::iter(pipelines).flatten().collect().await;
    assert_eq!(started.lock().unwrap().len(), count, "a retry started");
    assert_eq!(outcomes, vec![Err(reason); count]);
}

async fn a_retry_does_not_start_after_the_stores_lease_has_lapsed(db: &Database) {
    let (store, started) = (db.open_exposed(2 * SECOND).await, Started::default());
    let mut pipelines = pipelines(&store, &started, 2);
    back_off(&mut pipelines, &started).await;
    lapse(db, &store).await;
    assert_no_retry(pipelines, &started, Reason::LeaseEnded).await;
}

async fn a_retry_does_not_start_after_force_at_the_store(db: &Database) {
    let ((a, b), started) = (db.open_two().await, Started::default());
    let mut pipelines = pipelines(&a, &started, 2);
    back_off(&mut pipelines, &started).await;
    let names = held_names(&b).await;
    let witness = a.lock("witness").await.unwrap();
    // The witness goes last, so once its loss is known the others' are too.
    for name in names.iter().map(String::as_str).chain(["witness"]) {
        assert_eq!(b.force_release(name, None).await, Ok(true));
    }
    witness.lost().await;
    assert_no_retry(pipelines, &started, Reason::Forced).await;
}

async fn a_first_attempt_does_not_start_on_a_grant_that_has_lapsed(db: &Database) {
    let (store, started) = (db.open_exposed(2 * SECOND).await, Started::default());
    let blocker = store.lock_all(["s/0", "s/1", "s/2"]).await.unwrap();
    let mut pipelines = pipelines(&store, &started, 1);
    for (key, pipeline) in pipelines.iter_mut().enumerate() {
        assert!(timeout(MOMENT, pipeline.next()).await.is_err());
        until_queued(&store, &format!("s/{key}"), 1).await;
    }
    // The grants come, and lapse, while nobody polls the pipelines.
    let count = pipelines.len();
    assert_eq!(blocker.unlock().await, Ok(true));
    until(async || held_names(&store).await.len() == count).await;
    let holds = store.list("", "", u32::MAX).await.unwrap();
    let stale = holds.iter().map(|hold| hold.token).max().unwrap();
    lapse(db, &store).await;

    let outcomes: Vec<_> = stream::iter(pipelines).flatten().collect().await;
    assert_eq!(outcomes, vec![Ok(()); count]);
    let started = started.lock().unwrap();
    assert!(started.iter().all(|(_, token)| *token > stale), "{started:?} after {stale}");
}
