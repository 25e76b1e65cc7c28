//! Keys that are SQL expressions.

#![cfg(feature = "sql")]

mod failures;
mod language;
mod limits;
#[allow(dead_code, reason = "the Arrow tests use the rest")]
#[path = "../arrow/support.rs"]
mod support;
mod variables;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use lockset::arrow::{ExpressionError, KeyError, KeyExpressions};

fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

fn people() -> RecordBatch {
    support::table([
        ("id", support::ints([17, 35])),
        ("email", texts([" Ada@Example.org ", "bo@host"])),
    ])
}

fn compile(batch: &RecordBatch, text: &str) -> Result<KeyExpressions, KeyError> {
    KeyExpressions::compile(&batch.schema(), &[text], &[])
}

/// Each row's value as text, or `!` where the expression failed.
#[track_caller]
fn shown(expressions: &KeyExpressions, batch: &RecordBatch) -> Vec<String> {
    let keys = expressions.evaluate(batch).unwrap();
    assert_eq!(Some(keys.columns[0].data_type()), expressions.data_types().next());
    let options = FormatOptions::new().with_null("null");
    let column = ArrayFormatter::try_new(&keys.columns[0], &options).unwrap();
    let mut rows: Vec<_> = (0..batch.num_rows()).map(|row| column.value(row).to_string()).collect();
    for (row, _) in keys.failures {
        rows[row] = "!".to_owned();
    }
    rows
}

#[track_caller]
fn values(batch: &RecordBatch, text: &str) -> Vec<String> {
    shown(&compile(batch, text).unwrap(), batch)
}

#[track_caller]
fn refused(text: &str) -> ExpressionError {
    match compile(&people(), text) {
        Err(KeyError::Expression { error, .. }) => error,
        other => panic!("{text} gave {other:?}"),
    }
}
