//! Copies chosen rows out of batches, keeping every column and the schema as they are.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, UInt64Array, make_array,
};
use arrow_buffer::BooleanBuffer;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType, Schema, SchemaRef};
use arrow_select::dictionary::garbage_collect_any_dictionary;

fn rebuild(
    like: &RecordBatch,
    rows: usize,
    column: impl FnMut(usize) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch, ArrowError> {
    let columns = (0..like.num_columns()).map(column).collect::<Result<_, _>>()?;
    assemble(like.schema(), columns, rows)
}

/// Makes a batch, and is as lenient as the maker of the input could have been.
pub(super) fn assemble(
    schema: SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options.with_match_field_names(false))
}

/// These rows of a batch. Consecutive ones are not copied.
pub(super) fn take(
    batch: &RecordBatch,
    rows: impl ExactSizeIterator<Item = u32> + Clone,
) -> Result<RecordBatch, ArrowError> {
    let first = rows.clone().next().unwrap_or(0) as usize;
    if !rows.clone().enumerate().all(|(offset, row)| row as usize == first + offset) {
        return copy(batch, rows.collect());
    }
    Ok(if rows.len() == batch.num_rows() { batch.clone() } else { batch.slice(first, rows.len()) })
}

pub(super) fn filter(batch: &RecordBatch, rows: &BooleanBuffer) -> Result<RecordBatch, ArrowError> {
    take(batch, rows.set_indices_u32().collect::<Vec<_>>().iter().copied())
}

/// The chosen rows in one batch or, if Arrow cannot copy them, in slices. Each is paired with its
/// row numbers. Rows that are being handed back go this way, so that none can be lost.
pub(super) fn pieces(batch: &RecordBatch, rows: &BooleanBuffer) -> Vec<(RecordBatch, Vec<usize>)> {
    match filter(batch, rows) {
        Ok(all) => vec![(all, rows.set_indices().collect())],
        Err(_) => runs(batch, rows),
    }
}

/// A slice for each run of the chosen rows, with its row numbers.
pub(super) fn runs(batch: &RecordBatch, rows: &BooleanBuffer) -> Vec<(RecordBatch, Vec<usize>)> {
    rows.set_slices()
        .map(|(start, end)| (batch.slice(start, end - start), (start..end).collect()))
        .collect()
}

fn copy(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch, ArrowError> {
    let rows = UInt32Array::from(rows);
    rebuild(batch, rows.len(), |column| arrow_select::take::take(batch.column(column), &rows, None))
}

/// Rows, each a batch and a row in it, of batches that [`can_merge`].
pub(super) fn interleave(
    batches: &[&RecordBatch],
    rows: &[(usize, usize)],
) -> Result<RecordBatch, ArrowError> {
    rebuild(batches[0], rows.len(), |column| {
        let arrays: Vec<_> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        arrow_select::interleave::interleave(&arrays, rows)
    })
}

/// A copy of these rows that keeps nothing else of the batch alive.
pub(super) fn compact(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch, ArrowError> {
    let copied = copy(batch, rows)?;
    if !batch.schema_ref().fields().iter().any(|field| contains(field.data_type(), shares_buffers))
    {
        return Ok(copied);
    }
    rebuild(&copied, copied.num_rows(), |column| unshare(copied.column(column)))
}

/// Whether `take` leaves an array of this type pointing at all its source's values.
fn shares_buffers(data_type: &DataType) -> bool {
    use DataType::{BinaryView, Dictionary, LargeListView, ListView, Utf8View};
    matches!(data_type, Utf8View | BinaryView | Dictionary(..) | ListView(_) | LargeListView(_))
}

fn unshare(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let data = match array.data_type() {
        other if !contains(other, shares_buffers) => return Ok(array.clone()),
        DataType::Utf8View => return Ok(Arc::new(array.as_string_view().gc())),
        DataType::BinaryView => return Ok(Arc::new(array.as_binary_view().gc())),
        DataType::Dictionary(..) => {
            let used = garbage_collect_any_dictionary(array.as_any_dictionary())?;
            // That leaves the values as they are if all are used, and they may be a slice.
            let values = used.as_any_dictionary().values();
            let all = UInt64Array::from_iter_values(0..values.len() as u64);
            let values = arrow_select::take::take(values, &all, None)?;
            used.as_any_dictionary().with_values(values).to_data()
        }
        DataType::ListView(_) | DataType::LargeListView(_) => {
            let data = array.to_data();
            let mut copy = MutableArrayData::new(vec![&data], false, data.len());
            copy.try_extend(0, 0, data.len())?;
            copy.freeze()
        }
        _ => array.to_data(),
    };
    let children =
        data.child_data().iter().map(|child| Ok(unshare(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

/// Whether rows of different batches with this schema can share a batch. Narrow dictionary keys
/// and run ends could overflow, and merging would disturb an ordered dictionary.
pub(super) fn can_merge(schema: &Schema) -> bool {
    let is_narrow = |index: &DataType| index.primitive_width().is_some_and(|bytes| bytes < 4);
    let could_overflow = |data_type: &DataType| match data_type {
        DataType::Dictionary(keys, _) => is_narrow(keys),
        DataType::RunEndEncoded(ends, _) => is_narrow(ends.data_type()),
        _ => false,
    };
    !schema.fields().iter().any(|field| contains(field.data_type(), could_overflow))
        && !schema.flattened_fields().iter().any(|field| field.dict_is_ordered() == Some(true))
}

/// Whether each column has exactly its field's type. Arrow lets the names inside a type differ.
pub(super) fn matches_schema(batch: &RecordBatch) -> bool {
    let fields = batch.schema_ref().fields().iter();
    fields.zip(batch.columns()).all(|(field, column)| field.data_type() == column.data_type())
}

fn contains(data_type: &DataType, is_wanted: impl Fn(&DataType) -> bool + Copy) -> bool {
    use DataType::*;
    is_wanted(data_type)
        || match data_type {
            List(item)
            | LargeList(item)
            | ListView(item)
            | LargeListView(item)
            | FixedSizeList(item, _)
            | Map(item, _)
            | RunEndEncoded(_, item) => contains(item.data_type(), is_wanted),
            Struct(fields) => fields.iter().any(|field| contains(field.data_type(), is_wanted)),
            Union(fields, _) => {
                fields.iter().any(|(_, field)| contains(field.data_type(), is_wanted))
            }
            Dictionary(_, values) => contains(values, is_wanted),
            _ => false,
        }
}
