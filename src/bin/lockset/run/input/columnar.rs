//! Parquet and Arrow IPC.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::{Array, RecordBatchIterator, RecordBatchReader, StructArray};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_json::writer::{EncoderOptions, make_encoder};
use arrow_schema::{DataType, Field, Fields};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::encoders::Lossless;
use super::sink::Sink;
use super::{Bytes, int96};
use crate::run::columns::Columns;
use crate::run::plan::Plan;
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
    read(RecordBatchIterator::new(batches, schema), sink)
}

pub fn ipc_file(file: File, sink: &mut Sink) -> Result<()> {
    read(FileReader::try_new_buffered(file, None).context("damaged or cut short")?, sink)
}

pub fn ipc_stream(bytes: Bytes, sink: &mut Sink) -> Result<()> {
    read(StreamReader::try_new_buffered(bytes, None)?, sink)
}

fn read(batches: impl RecordBatchReader, sink: &mut Sink) -> Result<()> {
    let columns = Columns::of_record(&example(batches.schema().fields()))?;
    // After a fault this holds the error, and the rest of a pipe is saved instead.
    let mut plan = Plan::new(sink.options, &columns);
    if sink.options.reading.skip_lines.is_some_and(|lines| lines > 0) {
        plan = Err(anyhow!("--skip-lines is for text; leave it out"));
    }
    let read = for_each_row(batches, |place, json| {
        if let Ok(sound) = &plan
            && let Err(error) = sink.push(sound, place, json)
        {
            plan = Err(error);
        }
        if plan.is_err() {
            ensure!(sink.source.is_pipe() && !sink.is_stopped(), "not read further");
            sink.rest.save(format!("{json}\n").as_bytes(), ".jsonl");
        }
        Ok(())
    });
    sink.rest.is_whole = read.is_ok();
    plan.and(read)
}

/// A record with the schema's nesting. A map may have any member, as a null may.
fn example(fields: &Fields) -> String {
    let member = |field: &Arc<Field>| {
        let value = match field.data_type() {
            DataType::Struct(fields) => example(fields),
            DataType::Map(..) => "null".into(),
            _ => "0".into(),
        };
        format!("{}:{value}", serde_json::Value::from(field.name().as_str()))
    };
    format!("{{{}}}", fields.iter().map(member).collect::<Vec<_>>().join(","))
}

fn for_each_row(
    batches: impl RecordBatchReader,
    mut take: impl FnMut(Place, &str) -> Result<()>,
) -> Result<()> {
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(Lossless));
    let (mut row, mut json) = (1, Vec::new());
    for batch in batches {
        let rows = StructArray::from(batch.context(Place::Row(row))?);
        let field = Arc::new(Field::new("", rows.data_type().clone(), false));
        let mut encoder = make_encoder(&field, &rows, &options).context(Place::Row(row))?;
        for index in 0..rows.len() {
            json.clear();
            encoder.encode(index, &mut json);
            take(Place::Row(row), str::from_utf8(&json)?)?;
            row += 1;
        }
    }
    Ok(())
}
