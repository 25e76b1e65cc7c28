//! The ways in which a batch's holds end.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch, UInt64Array};
use futures::stream;
use lockset::arrow::{BatchLockSet, BatchStreamExt, KeyError};
use lockset::{Error, Reason};

use crate::support::*;

/// Replies, whose schema has nothing in common with the requests' but `id`.
fn replies(rows: &[(i64, Option<u64>)]) -> RecordBatch {
    table([
        ("ticket", Arc::new(rows.iter().map(|row| row.1).collect::<UInt64Array>())),
        ("payee", ints(rows.iter().map(|row| row.0))),
        ("id", ints(0..rows.len() as i64)),
    ])
}

fn by_token(set: &BatchLockSet, batch: RecordBatch) -> lockset::arrow::UnlockBatchesBy<Source> {
    let key = set.bind(&batch.schema(), &["payee"]).unwrap();
    source([batch]).unlock_batches_by_token(key, "ticket").unwrap()
}

fn by_key(set: &BatchLockSet, keys: &[i64]) -> lockset::arrow::UnlockBatchesBy<Source> {
    source([rows(0, keys)]).unlock_batches_by(bind(set))
}

/// Detaches the next batch, and returns its tokens.
fn send(lock: &mut TestLock) -> Vec<Option<u64>> {
    let batch = granted(lock);
    let tokens = batch.tokens();
    assert_eq!(batch.detach("token").unwrap()["token"].as_ref(), &tokens);
    tokens.iter().collect()
}

#[test]
fn holds_outlive_a_change_of_columns_and_rows() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, B, A]]);
    let total = table([("total", ints([30]))]);
    let summary = granted(&mut lock).with_batch(total.clone());
    assert_waits(&mut lock);
    assert_eq!(summary.unlock(), total);
    assert_eq!(remaining_ids(lock), [[2]]);
    assert_idle(&set);
}

#[test]
fn some_rows_unlock_while_the_rest_stay_locked() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, B, C, A, B, C]]);
    let mut first = granted(&mut lock).with_batch(table([("id", ints([10, 11, 12]))]));
    // The null has a true value beneath it.
    let mask =
        BooleanArray::new(vec![false, true, true].into(), Some(vec![true, true, false].into()));
    assert_eq!(ids(&first.unlock_rows(&mask).unwrap()), [11]);
    assert_eq!(ids(&first), [10, 12]);
    assert_eq!(ids(&granted(&mut lock)), [4]);
    assert_eq!(ids(&first.unlock_rows(&vec![false, true].into()).unwrap()), [12]);
    assert_eq!(ids(&granted(&mut lock)), [5]);
    assert_waits(&mut lock);
    drop(first);
    assert_eq!(remaining_ids(lock), [[3]]);
}

#[test]
fn a_mask_or_batch_of_the_wrong_length_frees_nothing() {
    let set = int_set();
    let mut batch = granted(&mut lock(&set, &[&[A, B]]));
    let short = batch.unlock_rows(&vec![true].into());
    assert!(matches!(short, Err(KeyError::RowCount { expected: 2, found: 1 })));
    let mut batch = batch.with_batch(rows(0, &[A]));
    assert!(batch.unlock_rows(&vec![true, true].into()).is_err());
    let error = batch.detach("token").unwrap_err();
    assert_eq!(set.metrics().held, 2);
    drop(error);
    assert_idle(&set);
}

#[test]
fn a_chunks_key_moves_on_when_its_last_row_is_unlocked() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, A, A]]).in_chunks(2);
    let mut chunk = granted(&mut lock);
    chunk.unlock_rows(&vec![true, false].into()).unwrap();
    assert_waits(&mut lock);
    drop(chunk);
    assert_eq!(remaining_ids(lock), [[2]]);
}

#[test]
fn detach_keeps_the_metadata_and_refuses_a_name_that_is_taken() {
    let set = int_set();
    let batch = rows(0, &[A]);
    let metadata = std::collections::HashMap::from([("a".to_owned(), "b".to_owned())]);
    let schema = Arc::new(batch.schema().as_ref().clone().with_metadata(metadata));
    let batch = batch.with_schema(schema).unwrap();
    let error = granted(&mut lock_on(&set, [batch.clone()])).detach("id").unwrap_err();
    assert_eq!(error.to_string(), r#"rows were handed back: more than one column is named "id""#);
    let sent = error.into_record().unwrap().into_inner().detach("token").unwrap();
    assert_eq!(sent.project(&[0, 1]).unwrap(), batch);
    assert_eq!(set.metrics().held, 1);
}

#[test]
fn a_reply_of_another_schema_unlocks_and_its_repeat_frees_nothing() {
    let set = int_set();
    let mut requests = lock(&set, &[&[A, B, A, A]]);
    let reply = replies(&[(A, send(&mut requests)[0])]);
    assert_waits(&mut requests);
    assert_eq!(granted(&mut by_token(&set, reply.clone())), reply);
    send(&mut requests);

    assert_eq!(granted(&mut by_token(&set, reply.clone())), reply);
    assert_waits(&mut requests);
    assert_eq!((set.metrics().held, set.metrics().unmatched), (2, 1));
}

#[test]
fn a_strict_unlock_hands_back_the_rows_that_match_nothing() {
    let set = int_set();
    let tokens = send(&mut lock(&set, &[&[A, B]]));
    let rows = [(A, None), (A, tokens[1]), (B, tokens[1]), (B, tokens[1]), (C, tokens[0])];
    let mut unlock = by_token(&set, replies(&rows)).strict();
    assert_eq!(ids(&granted(&mut unlock)), [2]);
    assert_eq!(refusal(next(&mut unlock)), (Reason::Unmatched, vec![0, 1, 3, 4]));
    assert_eq!((set.metrics().held, set.metrics().unmatched), (1, 4));
}

#[test]
fn each_row_of_a_detached_chunk_needs_its_own_reply() {
    let set = int_set();
    let mut requests = lock(&set, &[&[A, A, A, A]]).in_chunks(3);
    let tokens = send(&mut requests);
    for row in [1, 0, 2] {
        assert_waits(&mut requests);
        granted(&mut by_token(&set, replies(&[(A, tokens[row])])).strict());
    }
    assert_eq!(remaining_ids(requests), [[3]]);
}

#[test]
fn either_key_of_a_row_frees_both_but_only_with_the_token() {
    let set = int_set();
    let batch = table([("key", ints([A])), ("to", ints([B]))]);
    let both = bind(&set).and(set.bind(&batch.schema(), &["to"]).unwrap()).unwrap();
    let tokens = send(&mut source([batch]).lock_batches(both));
    assert_eq!(refusal(next(&mut by_key(&set, &[A, B]).strict())).1, [0, 1]);
    granted(&mut by_token(&set, replies(&[(B, tokens[0])])).strict());
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_key_alone_frees_only_a_detached_hold_with_no_lease() {
    let set = int_set();
    send(&mut lock(&set, &[&[A]]));
    let _attached = granted(&mut lock(&set, &[&[B]]));
    send(&mut lock(&set, &[&[C]]).lease(seconds(5)));
    let mut unlock = by_key(&set, &[A, B, C]).strict();
    assert_eq!(ids(&granted(&mut unlock)), [0]);
    assert_eq!(refusal(next(&mut unlock)), (Reason::Unmatched, vec![1, 2]));
    assert_eq!(set.metrics().held, 2);
}

#[test]
fn the_token_column_is_checked_at_the_call_and_in_each_batch() {
    let set = int_set();
    let key = set.bind(&replies(&[]).schema(), &["payee"]).unwrap();
    let refused = |name| source([]).unlock_batches_by_token(key.clone(), name).unwrap_err();
    assert!(matches!(refused("token"), KeyError::NoSuchColumn { .. }));
    assert!(matches!(refused("id"), KeyError::WrongType { .. }));

    send(&mut lock(&set, &[&[A]]));
    let without = replies(&[(A, None)]).project(&[1, 2]).unwrap();
    let input = stream::iter([Ok(without), Err("torn")]);
    let mut unlock = input.unlock_batches_by_token(key, "ticket").unwrap();
    assert_eq!(keyless(next(&mut unlock)).1, [0]);
    assert!(matches!(next(&mut unlock), Err(Error::Input("torn"))));
    assert_eq!(set.metrics().held, 1);
}
