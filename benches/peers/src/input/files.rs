//! The Parquet files at both ends of the `parquet` row.

use std::fs::File;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, StringArray};
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

/// Twenty more columns for the rows at these positions, about 300 bytes in all. Half are text, and
/// one value in seven is null.
pub fn wide_columns(positions: std::ops::Range<u64>) -> Vec<(String, ArrayRef)> {
    let column = |nth: u64| {
        let values = positions.clone().map(move |position| {
            let value = (position * 20 + nth).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            (!value.is_multiple_of(7)).then_some(value)
        });
        let array: ArrayRef = match nth % 4 {
            0 => Arc::new(
                values.map(|it| Some(format!("category {}", it? % 50))).collect::<StringArray>(),
            ),
            1 => Arc::new(
                values
                    .map(|it| Some(format!("a note on order {:016}", it?)))
                    .collect::<StringArray>(),
            ),
            _ => Arc::new(values.map(|it| Some(it? as f64 / 100.0)).collect::<Float64Array>()),
        };
        (format!("extra_{nth}"), array)
    };
    (0..20).map(column).collect()
}

/// Writes to a file that has no name, which `into_inner` returns.
pub fn writer(schema: SchemaRef) -> ArrowWriter<File> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let file = tempfile::tempfile().expect("a temporary file");
    ArrowWriter::try_new(file, schema, Some(properties)).expect("types that Parquet has")
}

pub fn reader(file: &File, rows: usize) -> ParquetRecordBatchReader {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file.try_clone().expect("an open file"));
    builder.and_then(|it| it.with_batch_size(rows).build()).expect("a file from `writer`")
}
