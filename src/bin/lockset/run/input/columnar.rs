//! Parquet and Arrow IPC.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use arrow_array::{Array, RecordBatch, RecordBatchIterator, RecordBatchReader, StructArray};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_json::writer::{EncoderOptions, make_encoder};
use arrow_schema::Field;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::encoders::Lossless;
use super::{Bytes, Sink, int96};
use crate::run::record::Place;

pub fn parquet(file: File, sink: &mut Sink) -> Result<()> {
    let stated =
        ParquetMetaDataReader::new().parse_and_finish(&file).context("damaged or cut short")?;
    // Some writers leave the file's row count at 0, and the reader would then give no rows.
    let rows =
        stated.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    let footer = stated.file_metadata();
    let (pairs, schema) = (footer.key_value_metadata().cloned(), footer.schema_descr_ptr());
    let footer = FileMetaData::new(footer.version(), rows, None, pairs, schema, None);
    let metadata = Arc::new(ParquetMetaData::new(footer, stated.row_groups().to_vec()));
    let open = |options| -> Result<_> {
        let metadata = ArrowReaderMetadata::try_new(metadata.clone(), options)?;
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, metadata.clone());
        Ok((builder.build()?, metadata))
    };
    let (batches, metadata) = open(ArrowReaderOptions::new())?;
    let schema = batches.schema();
    let batches: Box<dyn Iterator<Item = _>> = match int96::schema_in_seconds(&metadata) {
        Some(in_seconds) => {
            let (seconds, _) = open(ArrowReaderOptions::new().with_schema(in_seconds))?;
            Box::new(batches.zip(seconds).map(|(nanos, seconds)| int96::exact(nanos?, seconds?)))
        }
        None => Box::new(batches),
    };
    let batches = RecordBatchIterator::new(batches, schema);
    let rows = u64::try_from(rows).unwrap_or(0);
    read(batches, sink, |sink, _| sink.extent.set(sink.extent.records.load(Relaxed), rows))
}

pub fn ipc_file(file: File, sink: &mut Sink) -> Result<()> {
    let reader = FileReader::try_new_buffered(file, None).context("damaged or cut short")?;
    let batches = reader.num_batches() as u64;
    read(reader, sink, |sink, done| sink.extent.set(done, batches))
}

pub fn ipc_stream(bytes: Bytes, sink: &mut Sink) -> Result<()> {
    read(StreamReader::try_new_buffered(bytes, None)?, sink, |_, _| {})
}

fn read(
    batches: impl RecordBatchReader,
    sink: &mut Sink,
    after_batch: impl Fn(&Sink, u64),
) -> Result<()> {
    let names: Vec<_> = batches.schema().fields().iter().map(|f| f.name().clone()).collect();
    sink.declare(&names)?;
    for (done, batch) in (1..).zip(batches) {
        let first = sink.extent.records.load(Relaxed) + 1;
        push(batch.context(Place::Row(first))?, first, sink)?;
        after_batch(sink, done);
    }
    Ok(())
}

fn push(batch: RecordBatch, first: u64, sink: &mut Sink) -> Result<()> {
    let rows = StructArray::from(batch);
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(&field, &rows, &options).context(Place::Row(first))?;
    let mut json = Vec::new();
    for (index, row) in (0..rows.len()).zip(first..) {
        json.clear();
        encoder.encode(index, &mut json);
        sink.push(Place::Row(row), &json)?;
    }
    Ok(())
}
