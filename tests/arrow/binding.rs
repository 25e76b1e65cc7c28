//! Declaring a key, binding it to an input, and batches that do not fit it.

use std::sync::Arc;

use arrow_arith::numeric::{div, rem};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use lockset::arrow::{BatchLockSet, BatchStreamExt, KeyError};

use crate::samples;
use crate::support::*;

fn message<T>(result: Result<T, KeyError>) -> String {
    result.err().expect("it should have been refused").to_string()
}

#[test]
fn a_key_needs_fields_that_are_not_nested() {
    let declare = |fields: Vec<Field>| BatchLockSet::try_new("test", Arc::new(Schema::new(fields)));
    assert_eq!(message(declare(vec![])), "a key needs at least one field");
    for column in samples::nested(&ints(0..4)) {
        let plain = column.data_type().clone();
        for nested in [samples::dictionary(DataType::Int8, plain.clone()), plain] {
            let refused = declare(vec![Field::new("path", nested, true)]);
            assert!(matches!(refused, Err(KeyError::NestedType { field, .. }) if field == "path"));
        }
    }
}

#[test]
fn a_wrong_count_or_name_is_refused_at_bind() {
    let (set, schema) = (int_set(), rows(0, &[]).schema());
    let count = "the key has 1 field(s), but 2 column(s) were given";
    assert_eq!(message(set.bind(&schema, &["id", "key"])), count);
    let name = r#"there is no column "Key"; the columns are ["id", "key"]"#;
    assert_eq!(message(set.bind(&schema, &["Key"])), name);
    let twice = table([("key", ints([])), ("key", ints([]))]).schema();
    assert_eq!(message(set.bind(&twice, &["key"])), r#"more than one column is named "key""#);
}

#[test]
fn a_wrong_type_is_refused_at_bind_with_the_field_and_both_types() {
    use DataType::*;
    let instant = |zone: Option<&str>| Timestamp(TimeUnit::Second, zone.map(Into::into));
    for (expected, found) in [
        (Int64, Int32),
        (Int64, UInt64),
        (Utf8, Binary),
        (Int64, samples::dictionary(Int8, Int64)),
        (Decimal128(9, 2), Decimal128(9, 3)),
        (FixedSizeBinary(2), FixedSizeBinary(3)),
        (instant(None), instant(Some("UTC"))),
    ] {
        let input = Schema::new(vec![Field::new("column", found.clone(), true)]);
        assert_eq!(
            message(set_of(expected.clone(), true).bind(&input, &["column"])),
            format!(r#"key field "key" is {expected}, but its column is {found}"#)
        );
    }
}

#[test]
fn keys_of_different_sets_cannot_be_locked_together() {
    assert!(matches!(bind(&int_set()).and(bind(&int_set())), Err(KeyError::DifferentSets)));
}

#[test]
fn a_function_is_checked_at_bind() {
    let (set, schema) = (set_of(DataType::Utf8, false), rows(0, &[]).schema());
    let wrong_type = set.bind_with(&schema, |batch| Ok(vec![batch["key"].clone()]));
    assert!(matches!(wrong_type, Err(KeyError::WrongType { .. })));
    assert!(matches!(set.bind_with(&schema, |_| Ok(vec![])), Err(KeyError::ColumnCount { .. })));
    let one_row = set.bind_with(&schema, |_| Ok(vec![Arc::new(StringArray::from(vec!["a"]))]));
    assert_eq!(message(one_row), "expected 0 row(s), but there are 1");
}

#[test]
fn rows_are_locked_on_what_a_function_gives() {
    let parity = |batch: &RecordBatch| Ok(vec![rem(&batch["key"], &Int64Array::new_scalar(2))?]);
    let batch = rows(0, &[1, 3, 4]);
    let key = int_set().bind_with(&batch.schema(), parity).unwrap();
    assert_eq!(remaining_ids(source([batch]).lock_batches(key)), [vec![0, 2], vec![1]]);
}

#[test]
fn a_batch_on_which_the_function_fails_is_handed_back_and_the_next_runs() {
    let ratio = |batch: &RecordBatch| Ok(vec![div(&batch["id"], &batch["key"])?]);
    let key = int_set().bind_with(&rows(0, &[]).schema(), ratio).unwrap();
    let mut lock = source([rows(0, &[1, 0]), rows(2, &[1])]).lock_batches(key);
    let cause = "the key could not be computed: Divide by zero error";
    assert_eq!(keyless(next(&mut lock)), (cause.into(), vec![0, 1]));
    assert_eq!(remaining_ids(lock), [[2]]);
}

#[test]
fn a_later_batch_that_lacks_the_key_or_changes_its_type_is_handed_back() {
    let set = int_set();
    let text: ArrayRef = Arc::new(StringArray::from(vec!["1"]));
    let moved = table([("key", ints([A])), ("id", ints([3]))]);
    let changed = table([("id", ints([2])), ("key", text)]);
    let mut lock = lock_on(&set, [rows(0, &[A]), table([("id", ints([1]))]), changed, moved]);
    let first = granted(&mut lock);
    let missing = r#"there is no column "key"; the columns are ["id"]"#;
    assert_eq!(keyless(next(&mut lock)), (missing.into(), vec![1]));
    let wrong = r#"key field "key" is Int64, but its column is Utf8"#;
    assert_eq!(keyless(next(&mut lock)), (wrong.into(), vec![2]));
    assert_waits(&mut lock);
    drop(first);
    assert_eq!(remaining_ids(lock), [[3]]);
}

#[test]
fn a_row_whose_two_keys_are_null_is_handed_back_once() {
    let set = int_set();
    let column = |values: [Option<i64>; 4]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    let from = column([None, None, Some(A), Some(A)]);
    let to = column([None, Some(B), None, Some(B)]);
    let batch = table([("id", ints(0..4)), ("from", from), ("to", to)]);
    let side = |name| set.bind(&batch.schema(), &[name]).unwrap();
    let key = side("from").and(side("to")).unwrap();
    let (ran, back): (Vec<_>, Vec<_>) = finish(source([batch]).lock_batches(key).unlock_batches())
        .into_iter()
        .partition(Result::is_ok);
    assert_eq!(back.into_iter().flat_map(|item| keyless(item).1).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!(ran.into_iter().flat_map(|item| ids(&item.unwrap())).collect::<Vec<_>>(), [3]);
}

#[test]
fn one_key_needs_one_valid_row() {
    let set = int_set();
    assert_eq!(message(set.key(&[ints([A, B])])), "expected 1 row(s), but there are 2");
    assert!(matches!(set.key(&[Arc::new(Int64Array::new_null(1))]), Err(KeyError::Null { .. })));
}
