//! The INT96 timestamps of Spark, Hive and Impala, which no Arrow type can hold.
//!
//! As nanoseconds they wrap outside the years 1677 to 2262, and in any other unit they lose digits.
//! So the file is read both as nanoseconds and as seconds, and the two give each time as text.

use std::sync::Arc;

use arrow_array::{
    Array, RecordBatch, StringArray, StructArray, TimestampNanosecondArray, TimestampSecondArray,
};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type;

const BILLION: i64 = 1_000_000_000;

/// The file's schema with its INT96 columns in seconds, if it has any.
pub fn schema_in_seconds(file: &ArrowReaderMetadata) -> Option<SchemaRef> {
    let mut columns = file.parquet_schema().columns().iter();
    let mut is_int96 = || columns.next().is_some_and(|leaf| leaf.physical_type() == Type::INT96);
    let all = DataType::Struct(file.schema().fields().clone());
    match in_seconds(&all, &mut is_int96) {
        DataType::Struct(fields) if fields != *file.schema().fields() => {
            Some(Arc::new(Schema::new(fields)))
        }
        _ => None,
    }
}

/// Arrow's leaves are in the order of Parquet's columns.
fn in_seconds(data_type: &DataType, is_int96: &mut dyn FnMut() -> bool) -> DataType {
    map_children(data_type, |child| in_seconds(child, is_int96)).unwrap_or_else(|| {
        match (is_int96(), data_type) {
            (true, DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
                DataType::Timestamp(TimeUnit::Second, zone.clone())
            }
            _ => data_type.clone(),
        }
    })
}

/// Gives `None` for a type that is not nested.
fn map_children(parent: &DataType, mut map: impl FnMut(&DataType) -> DataType) -> Option<DataType> {
    let mut field =
        |old: &FieldRef| Arc::new(old.as_ref().clone().with_data_type(map(old.data_type())));
    Some(match parent {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::List(item) => DataType::List(field(item)),
        DataType::LargeList(item) => DataType::LargeList(field(item)),
        DataType::ListView(item) => DataType::ListView(field(item)),
        DataType::LargeListView(item) => DataType::LargeListView(field(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(field(item), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(field(entries), *is_sorted),
        _ => return None,
    })
}

/// Joins the two readings of the same rows.
pub fn exact(nanos: RecordBatch, seconds: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let [nanos, seconds] = [nanos, seconds].map(|batch| StructArray::from(batch).into_data());
    Ok(StructArray::from(join(&nanos, &seconds)?).into())
}

fn join(nanos: &ArrayData, seconds: &ArrayData) -> Result<ArrayData, ArrowError> {
    if nanos.data_type() == seconds.data_type() {
        return Ok(nanos.clone());
    }
    let pairs = nanos.child_data().iter().zip(seconds.child_data());
    let children: Vec<_> = pairs.map(|(a, b)| join(a, b)).collect::<Result<_, _>>()?;
    let mut types = children.iter().map(ArrayData::data_type);
    match map_children(nanos.data_type(), |old| types.next().unwrap_or(old).clone()) {
        Some(joined) => nanos.clone().into_builder().data_type(joined).child_data(children).build(),
        None => as_text(&nanos.clone().into(), &seconds.clone().into()),
    }
}

fn as_text(
    nanos: &TimestampNanosecondArray,
    seconds: &TimestampSecondArray,
) -> Result<ArrayData, ArrowError> {
    let formatter = ArrayFormatter::try_new(seconds, &FormatOptions::new())?;
    let text = |(index, pair): (usize, (Option<i64>, Option<i64>))| {
        let (nanos, seconds) = pair.0.zip(pair.1)?;
        // Both sides wrap alike, so their difference is exact.
        let fraction = nanos.wrapping_sub(seconds.wrapping_mul(BILLION));
        let whole = formatter.value(index).try_to_string().ok().filter(|_| fraction >= 0);
        let Some((date, time)) = whole.as_ref().and_then(|whole| whole.split_once('T')) else {
            return Some(
                (i128::from(seconds) * i128::from(BILLION) + i128::from(fraction)).to_string(),
            );
        };
        let (time, zone) = time.split_at_checked("00:00:00".len())?;
        let digits = format!("{fraction:09}");
        let digits = digits.trim_end_matches("000");
        Some(format!("{date}T{time}{}{digits}{zone}", if digits.is_empty() { "" } else { "." }))
    };
    Ok(nanos.iter().zip(seconds).enumerate().map(text).collect::<StringArray>().into_data())
}
