//! Rows that have waited come out with every column and the schema as they went in.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type};
use arrow_array::*;
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field, Schema};

use crate::samples::{self, pick};
use crate::support::*;

/// Numbers the rows of these columns, and gives each of them a key that several batches have.
fn batches(columns: &[ArrayRef], field: impl Fn(&ArrayRef) -> Field) -> Vec<RecordBatch> {
    let mut next = 0;
    let batch = |column: &ArrayRef| {
        let ids = next..next + column.len() as i64;
        next = ids.end;
        let int = |name| Field::new(name, DataType::Int64, false);
        let schema = Schema::new(vec![int("id"), int("key"), field(column)])
            .with_metadata(HashMap::from([("source".to_owned(), "test".to_owned())]));
        let keys = ints(ids.clone().map(|id| id % 7));
        let options = RecordBatchOptions::new().with_match_field_names(false);
        let columns = vec![ints(ids), keys, column.clone()];
        RecordBatch::try_new_with_options(Arc::new(schema), columns, &options).unwrap()
    };
    columns.iter().map(batch).collect()
}

fn payload(column: &ArrayRef) -> Field {
    Field::new("payload", column.data_type().clone(), true)
        .with_metadata(HashMap::from([("unit".to_owned(), "cents".to_owned())]))
}

fn same_value(a: &ArrayRef, b: &ArrayRef) -> bool {
    // Arrow's equality is of layouts for some types, and it cannot display some others.
    match (array_value_to_string(a, 0), array_value_to_string(b, 0)) {
        (Ok(a_text), Ok(b_text)) => {
            a_text == b_text && a.logical_null_count() == b.logical_null_count()
        }
        _ => a == b,
    }
}

/// Makes every row wait, compares each with its input, and returns the batches that came out.
fn pass_through(input: Vec<RecordBatch>, chunk: usize) -> Vec<RecordBatch> {
    let set = int_set();
    let blocker = granted(&mut lock(&set, &[&[0, 1, 2, 3, 4, 5, 6]]));
    let mut lock = lock_on(&set, input.clone()).in_chunks(chunk);
    assert_waits(&mut lock);
    drop(blocker);

    let each_row = |batch: &RecordBatch| {
        (0..batch.num_rows()).map(|row| batch.slice(row, 1)).collect::<Vec<_>>()
    };
    let expected: Vec<_> = input.iter().flat_map(each_row).collect();
    let data_type = input[0]["payload"].data_type();
    let output: Vec<_> = finish(lockset::LockStreamExt::unlock(lock))
        .into_iter()
        .map(|batch| batch.unwrap_or_else(|error| panic!("{data_type}: {error}")))
        .collect();
    let mut found: Vec<_> = output.iter().flat_map(each_row).collect();
    found.sort_by_key(ids);
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!((ids(found), found.schema()), (ids(expected), expected.schema()));
        let is_ordered = |batch: &RecordBatch| batch.schema().field(2).dict_is_ordered();
        assert_eq!(is_ordered(found), is_ordered(expected));
        let (found, expected) = (&found["payload"], &expected["payload"]);
        assert!(same_value(found, expected), "{found:?} should be {expected:?}");
    }
    for batch in &output {
        batch["payload"].to_data().validate_full().unwrap();
    }
    assert_idle(&set);
    output
}

fn check_type(sample: &ArrayRef) {
    let longer = pick(sample, &[0, 2, 3, 1, 0, 2]).slice(1, 5);
    let columns = [sample.clone(), longer, sample.slice(1, 3), pick(sample, &[3, 3, 1])];
    pass_through(batches(&columns, payload), 1);
    pass_through(batches(&columns, payload), 3);
}

#[test]
fn every_flat_type_passes_through() {
    samples::flat().iter().for_each(check_type);
}

#[test]
fn types_with_no_width_or_no_values_pass_through() {
    for sample in samples::degenerate() {
        let columns = [sample.clone(), sample.slice(1, 3), sample.slice(0, 3), sample];
        pass_through(batches(&columns, payload), 1);
    }
}

#[test]
fn every_nested_type_passes_through() {
    let mut children: Vec<_> = samples::text_types().iter().map(samples::texts).collect();
    children.extend(samples::flat().pop());
    children.extend(samples::nested(&samples::texts(&DataType::Utf8View)));
    children.iter().flat_map(samples::nested).for_each(|sample| check_type(&sample));
}

#[test]
fn rows_of_different_batches_share_an_output_batch() {
    let output = pass_through(batches(&[ints([5, 6]), ints([7]), ints([8, 9])], payload), 1);
    assert_eq!(output.iter().map(ids).collect::<Vec<_>>(), [[0, 1, 2, 3, 4]]);
}

#[test]
fn narrow_dictionaries_do_not_overflow_across_batches() {
    let column = |batch| -> ArrayRef {
        let values: Vec<_> = (0..100).map(|row| format!("{batch}-{row}")).collect();
        Arc::new(values.iter().map(String::as_str).collect::<DictionaryArray<Int8Type>>())
    };
    let columns = [column(0), column(1), column(2)];
    pass_through(batches(&columns, payload), 1000);
    let in_structs = columns.map(|column| samples::nested(&column).swap_remove(5));
    pass_through(batches(&in_structs, payload), 1000);
}

#[test]
fn narrow_run_ends_do_not_overflow_across_batches() {
    let set = int_set();
    let runs = RunArray::<Int16Type>::try_new(&vec![20_000].into(), &ints([7])).unwrap();
    let batch = table([("key", ints(vec![A; 20_000])), ("runs", Arc::new(runs))]);
    let blocker = granted(&mut lock(&set, &[&[A]]));
    let mut lock = lock_on(&set, [batch.clone(), batch.clone()]).in_chunks(usize::MAX);
    assert_waits(&mut lock);
    drop(blocker);
    assert_eq!(granted(&mut lock).unlock(), batch);
    assert_eq!(granted(&mut lock).unlock(), batch);
}

#[test]
fn an_ordered_dictionary_keeps_its_order_and_its_flag() {
    let sizes = |keys: Vec<i32>| -> ArrayRef {
        let values = StringArray::from(vec!["small", "medium", "large"]);
        Arc::new(DictionaryArray::new(Int32Array::from(keys), Arc::new(values)))
    };
    // Arrow counts two fields as equal even if only one of them is ordered.
    let field = |column: &ArrayRef| payload(column).with_dict_is_ordered(column.len() > 1);
    let columns = [sizes(vec![1]), sizes(vec![2, 1]), sizes(vec![2, 0])];
    let output = pass_through(batches(&columns, field), 1);
    let values = |batch: &RecordBatch| batch["payload"].as_any_dictionary().values().clone();
    assert_eq!(values(&output[2]).as_string(), &StringArray::from(vec!["small", "large"]));
}

#[test]
fn each_row_keeps_its_own_schema_when_the_schema_changes() {
    let columns = [ints([1, 2]), samples::texts(&DataType::Utf8), ints(3..9), ints([9, 10])];
    let field = |column: &ArrayRef| {
        payload(column)
            .with_metadata(HashMap::from([("rows".to_owned(), column.len().to_string())]))
    };
    pass_through(batches(&columns, field), 1);
    pass_through(batches(&columns, field), 4);
}

#[test]
fn a_column_whose_inner_names_differ_from_its_field_passes_through() {
    let list = |name| {
        let item = Arc::new(Field::new(name, DataType::Int64, true));
        Arc::new(FixedSizeListArray::new(item, 1, ints(0..9), None)) as ArrayRef
    };
    let columns = [list("item"), list("element"), list("item")];
    pass_through(batches(&columns, |_| payload(&columns[0])), 1);
}

#[test]
fn a_batch_that_does_not_wait_is_not_copied() {
    let batch = rows(0, &[A, B, C]);
    let output = granted(&mut lock_on(&int_set(), [batch.clone()]));
    assert!(Arc::ptr_eq(&output["id"], &batch["id"]));
}

#[tokio::test(start_paused = true)]
async fn rows_that_cannot_be_merged_across_batches_still_leave_together() {
    use arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch};
    use futures::StreamExt;
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    let mut random = fastrand::Rng::with_seed(1);
    let batches = [(); 8].map(|()| {
        let keys = Int32Array::from_iter_values((0..1_000).map(|_| random.i32(0..600)));
        let kinds: DictionaryArray<arrow_array::types::Int8Type> =
            ["kind"; 1_000].into_iter().collect();
        let columns: [(_, ArrayRef); 2] = [("key", Arc::new(keys)), ("kind", Arc::new(kinds))];
        RecordBatch::try_from_iter(columns).unwrap()
    });
    let schema = batches[0].schema();
    let set = BatchLockSet::try_new("set", schema.project(&[0]).unwrap().into()).unwrap();
    let lock = futures::stream::iter(batches.map(Ok::<_, String>))
        .lock_batches(set.bind(&schema, &["key"]).unwrap());
    let sections =
        lock.process(8, |_| tokio::time::sleep(std::time::Duration::from_millis(1))).count().await;
    assert!(sections < 800, "{sections} sections for 8,000 rows");
}
