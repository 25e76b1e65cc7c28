//! Arrow rows in a backlog.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, UInt32Type};
use arrow_array::{
    ArrayRef, DictionaryArray, ListArray, RecordBatch, StringViewArray, UInt32Array,
};
use arrow_schema::ArrowError;
use futures::{Stream, TryStreamExt, stream};
use lockset::arrow::{BatchLockSet, BatchStreamExt, Batches, LockedBatch};
use lockset::spill::Backlog;
use lockset::stream::Cancelling;
use lockset::{Checkpoint, Lock};
use tempfile::tempdir;

use crate::support::*;

fn batch(events: &[Event]) -> RecordBatch {
    let numbers =
        |of: fn(&Event) -> u32| Arc::new(UInt32Array::from_iter_values(events.iter().map(of)));
    let kinds: DictionaryArray<Int32Type> =
        events.iter().map(|it| ["a", "b"].get(it.id as usize % 3).copied()).collect();
    let lists = events.iter().map(|it| (it.id % 5 > 0).then_some([Some(it.id), None]));
    let bodies = StringViewArray::from_iter_values(events.iter().map(|it| &it.body));
    RecordBatch::try_from_iter_with_nullable([
        ("key", numbers(|it| it.key) as ArrayRef, false),
        ("id", numbers(|it| it.id), false),
        ("body", Arc::new(bodies), false),
        ("kind", Arc::new(kinds), true),
        ("list", Arc::new(ListArray::from_iter_primitive::<UInt32Type, _, _>(lists)), true),
    ])
    .unwrap()
}

fn ids(batch: &RecordBatch) -> &[u32] {
    batch["id"].as_primitive::<UInt32Type>().values()
}

/// The events of a batch, every column of which must be as it went in.
fn checked(rows: &RecordBatch) -> Vec<Event> {
    let events: Vec<_> = ids(rows).iter().copied().map(event).collect();
    assert!(*rows == batch(&events));
    events
}

fn key_set() -> BatchLockSet {
    BatchLockSet::try_new("rows", Arc::new(batch(&[]).schema().project(&[0]).unwrap())).unwrap()
}

type Input = stream::Iter<std::vec::IntoIter<Result<RecordBatch, ArrowError>>>;

fn lock_rows(ids: std::ops::Range<u32>, set: &BatchLockSet) -> Lock<Batches<Input>, Cancelling> {
    let events: Vec<_> = ids.map(event).collect();
    let batches: Vec<_> = events.chunks(200).map(|events| Ok(batch(events))).collect();
    stream::iter(batches).lock_batches(set.bind(&batch(&[]).schema(), &["key"]).unwrap())
}

async fn hold_dead_key(set: &BatchLockSet) -> LockedBatch {
    lock_rows(0..1, set).try_next().await.unwrap().unwrap()
}

fn rows<E: ToString>(
    batches: impl Stream<Item = Result<RecordBatch, E>> + Unpin,
) -> impl Stream<Item = Result<Event, String>> + Unpin {
    let events = |batch| stream::iter(checked(&batch).into_iter().map(Ok));
    batches.map_err(|error| error.to_string()).map_ok(events).try_flatten()
}

#[tokio::test]
async fn rows_come_back_whole_and_in_order() {
    for chunk in [1, 50] {
        let (set, checkpoint) = (key_set(), Checkpoint::for_unique_positions());
        let held = hold_dead_key(&set).await;
        let lock = lock_rows(0..3_000, &set).max_waiting(256).in_chunks(chunk);
        let outputs = lock.spill_to(&Backlog::temporary().unwrap()).process(4, std::future::ready);
        let mut outputs =
            rows(outputs.checkpoint(&checkpoint, |batch, row| ids(batch)[row].into()));
        let mut seen = take(&mut outputs, 2_000).await;
        assert!(set.metrics().spilled > 900 && checkpoint.position().is_none());
        drop(held);
        seen.extend(rest(outputs).await);
        assert_in_order(&seen, 0..3_000);
        assert_eq!((checkpoint.position(), set.metrics().keys), (Some(2_999), 0));
    }
}

#[tokio::test]
async fn rows_are_kept_for_the_next_start() {
    let directory = tempdir().unwrap();
    let (path, set) = (directory.path().join("backlog"), key_set());
    let start = |ids| {
        let lock = lock_rows(ids, &set).max_waiting(256).spill_to(&Backlog::open(&path).unwrap());
        rows(lock.unlock_batches())
    };
    let held = hold_dead_key(&set).await;
    take(&mut start(0..900), 600).await;
    drop(held);
    assert_in_order(&rest(start(900..1_000)).await, (0..900).step_by(3).chain(900..1_000));
    assert_eq!(rest(start(0..0)).await, []);
}
