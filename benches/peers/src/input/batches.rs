//! A shape as Arrow batches, and the consumer of the Arrow rows.

use std::fs::File;
use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray, UInt64Array};
use arrow_schema::{ArrowError, SchemaRef};
use futures::{Stream, StreamExt, stream};

use super::files;
use super::record::WIDE;
use super::section::compute;
use super::shapes::Shape;
use crate::harness::audit::{self, Event};

const POSITION_COLUMN: usize = 0;

#[derive(Clone, Copy)]
pub enum KeyType {
    Integer,
    Text,
    /// A branch's name and an account number.
    Composite,
}

pub struct Batches {
    pub schema: SchemaRef,
    pub key_columns: Vec<usize>,
    pub max_waiting: usize,
    /// Whether each output batch costs 20 µs, and lockset may put a key's rows in one.
    pub has_costly_sections: bool,
    batches: Vec<RecordBatch>,
    /// The batches as Parquet. The input is then read from this, and the output written to another.
    file: Option<File>,
}

impl Batches {
    pub fn new(shape: &Shape, key_type: KeyType, rows: usize) -> Self {
        let integers: Vec<u64> = shape.integers().collect();
        let mut texts = shape.texts();
        // Each batch owns its buffers, as a reader's would: slices of one would share its memory.
        let batches: Vec<_> = (0_u64..)
            .step_by(rows)
            .zip(integers.chunks(rows))
            .map(|(start, keys)| {
                let positions = start..start + keys.len() as u64;
                let integers = || Int64Array::from_iter_values(keys.iter().map(|&key| key as i64));
                let mut columns =
                    vec![("position", array(UInt64Array::from_iter_values(positions)))];
                match key_type {
                    KeyType::Integer => columns.push(("account", array(integers()))),
                    KeyType::Text => {
                        let texts: Vec<_> = texts.by_ref().take(keys.len()).collect();
                        columns.push(("account", array(StringArray::from(texts))));
                    }
                    KeyType::Composite => {
                        let branches = keys.iter().map(|key| format!("branch-{:02}", key % 100));
                        columns.push(("branch", array(StringArray::from_iter_values(branches))));
                        columns.push(("account", array(integers())));
                    }
                }
                columns.extend([("amount", array(integers())), ("time", array(integers()))]);
                if shape.wide {
                    let padding = BinaryArray::from_iter_values(keys.iter().map(|_| [0; WIDE]));
                    columns.push(("padding", array(padding)));
                }
                RecordBatch::try_from_iter(columns).expect("columns of one length")
            })
            .collect();
        // They share one schema, as a reader's do.
        let schema = batches[0].schema();
        let share =
            |batch: RecordBatch| batch.with_schema(schema.clone()).expect("an equal schema");
        let batches = batches.into_iter().map(share).collect();
        Self {
            schema,
            key_columns: if matches!(key_type, KeyType::Composite) { vec![1, 2] } else { vec![1] },
            max_waiting: shape.max_waiting,
            has_costly_sections: false,
            batches,
            file: None,
        }
    }

    /// The same rows in a file, with more columns.
    pub fn into_parquet(self) -> Self {
        let widen = |batch: &RecordBatch| {
            let first = positions(batch).next().expect("a batch has rows");
            let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
            let own =
                names.zip(batch.columns().to_vec()).map(|(name, column)| (name, column, false));
            let more = files::wide_columns(first..first + batch.num_rows() as u64);
            let more = more.into_iter().map(|(name, column)| (name, column, true));
            RecordBatch::try_from_iter_with_nullable(own.chain(more))
                .expect("columns of one length")
        };
        let batches: Vec<_> = self.batches.iter().map(widen).collect();
        let schema = batches[0].schema();
        let mut writer = files::writer(schema.clone());
        batches.iter().for_each(|batch| writer.write(batch).expect("room for a file"));
        Self { file: writer.into_inner().ok(), schema, batches, ..self }
    }

    /// What happens to granted rows between the Lock and the Unlock.
    pub fn section(&self, granted: &RecordBatch) {
        let positions = positions(black_box(granted));
        if self.has_costly_sections {
            compute(20);
            positions.for_each(|position| audit::note_empty_section([position]));
        } else {
            audit::note_empty_section(positions);
        }
    }

    pub fn stream(&self) -> impl Stream<Item = Result<RecordBatch, ArrowError>> + Unpin {
        match &self.file {
            Some(file) => {
                stream::iter(files::reader(file, self.batches[0].num_rows())).left_stream()
            }
            None => stream::iter(self.batches.iter().cloned().map(Ok)).right_stream(),
        }
    }

    pub async fn drain<E: std::fmt::Debug>(
        &self,
        outputs: impl Stream<Item = Result<RecordBatch, E>>,
    ) {
        let mut outputs = pin!(outputs);
        let mut writer = self.file.as_ref().map(|_| files::writer(self.schema.clone()));
        while let Some(batch) = outputs.next().await {
            let batch = black_box(batch.expect("a valid batch"));
            audit::note(Event::Output, positions(&batch));
            writer.iter_mut().for_each(|writer| writer.write(&batch).expect("room for a file"));
        }
        writer.into_iter().for_each(|writer| drop(writer.close().expect("room for a file")));
    }
}

fn array(array: impl arrow_array::Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn positions(batch: &RecordBatch) -> impl Iterator<Item = u64> + Clone {
    batch.column(POSITION_COLUMN).as_primitive::<UInt64Type>().values().iter().copied()
}
