//! Times SQL keys beside plain columns. `docs/expressions.md` has the command.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use futures::{StreamExt, stream};
use lockset::arrow::{BatchKey, BatchLockSet, BatchStreamExt, KeyExpressions};

const ROWS: usize = 8_192;
const BATCHES: usize = 16;
const RUNS: usize = 9;

/// Prints the median nanoseconds a row of `run`, which goes through that many `rows`.
fn time(name: &str, rows: usize, mut run: impl FnMut()) {
    let mut times: Vec<_> = (0..RUNS)
        .map(|_| {
            let start = Instant::now();
            run();
            start.elapsed()
        })
        .collect();
    times.sort();
    println!("| {name} | {:.0} |", times[RUNS / 2].as_nanos() as f64 / rows as f64);
}

fn logins(batch: usize) -> RecordBatch {
    let ids = (batch * ROWS..(batch + 1) * ROWS).map(|id| id as i64);
    let emails = StringArray::from_iter_values(ids.clone().map(|id| format!(" U{id}@Example.com")));
    let columns: [(_, ArrayRef); 2] =
        [("id", Arc::new(Int64Array::from_iter_values(ids))), ("email", Arc::new(emails))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn lock_and_unlock(name: &str, batches: &[RecordBatch], key: BatchKey) {
    time(name, ROWS * BATCHES, || {
        let input = stream::iter(batches.iter().cloned().map(Ok::<_, ArrowError>));
        let outputs = input.lock_batches(key.clone()).unlock_batches();
        let rows = outputs.fold(0, async |rows, batch| rows + batch.unwrap().num_rows());
        assert_eq!(futures::executor::block_on(rows), ROWS * BATCHES);
    });
}

fn cast(name: &str, is_bad: fn(usize) -> bool) {
    let text = |row| if is_bad(row) { format!("x{row}") } else { row.to_string() };
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values((0..ROWS).map(text)));
    let batch = RecordBatch::try_from_iter([("text", texts)]).unwrap();
    let key = KeyExpressions::compile(&batch.schema(), &["CAST(text AS BIGINT)"], &[]);
    let key = key.unwrap();
    time(name, ROWS, || drop(black_box(key.evaluate(&batch).unwrap())));
}

fn main() {
    let batches: Vec<_> = (0..BATCHES).map(logins).collect();
    let input = batches[0].schema();
    for (data_type, column, expression) in
        [(DataType::Int64, "id", "id % 1000000"), (DataType::Utf8, "email", "lower(trim(email))")]
    {
        let schema = Schema::new(vec![Field::new("key", data_type, false)]);
        let set = BatchLockSet::try_new("keys", Arc::new(schema)).unwrap();
        lock_and_unlock(column, &batches, set.bind(&input, &[column]).unwrap());
        lock_and_unlock(expression, &batches, set.bind_sql(&input, &[expression]).unwrap());
    }
    cast("no row fails", |_| false);
    cast("one row fails", |row| row == ROWS / 3);
    cast("every row fails", |_| true);
}
