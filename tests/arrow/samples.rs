//! A column of every Arrow type. Rows 0 to 2 are different values, and row 3 is null.

use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::{ArrowNativeType, NullBuffer, OffsetBuffer};
use arrow_cast::cast;
use arrow_data::ArrayData;
use arrow_schema::DataType::*;
use arrow_schema::*;
use arrow_select::take::take;

use crate::support::ints;

pub fn pick(column: &ArrayRef, rows: &[u32]) -> ArrayRef {
    take(column, &UInt32Array::from(rows.to_vec()), None).unwrap()
}

pub fn dictionary(keys: DataType, values: DataType) -> DataType {
    Dictionary(Box::new(keys), Box::new(values))
}

fn nulls() -> Option<NullBuffer> {
    Some(vec![true, true, true, false].into())
}

/// Values that differ only in their last byte, whatever their width.
fn fixed_width(data_type: DataType) -> ArrayRef {
    let width = data_type.primitive_width().unwrap();
    let bytes: Vec<u8> = (0..4)
        .flat_map(|row| (1..=width).map(move |at| if at == width { row } else { 1 }))
        .collect();
    let data = ArrayData::builder(data_type).len(4).add_buffer(bytes.into()).nulls(nulls());
    make_array(data.align_buffers(true).build().unwrap())
}

/// An empty text, and two that are too long for a view and differ only at the end.
pub fn texts(data_type: &DataType) -> ArrayRef {
    let long = |end| Some(format!("{}{end}", "é".repeat(150)));
    cast(&StringArray::from(vec![Some(String::new()), long('a'), long('b'), None]), data_type)
        .unwrap()
}

pub fn text_types() -> [DataType; 6] {
    let [small, large] = [dictionary(Int8, Utf8), dictionary(UInt64, LargeUtf8)];
    [Utf8, LargeUtf8, Utf8View, small, large, dictionary(Int32, Utf8View)]
}

pub fn binary_types() -> [DataType; 4] {
    [Binary, LargeBinary, BinaryView, dictionary(Int16, Binary)]
}

fn run_ends<R: RunEndIndexType>(values: &ArrayRef) -> ArrayRef {
    let ends = (1..=4).map(|end| R::Native::from_usize(end).unwrap());
    Arc::new(RunArray::<R>::try_new(&PrimitiveArray::from_iter_values(ends), values).unwrap())
}

/// The null is among the values, and not the keys.
fn indexed(values: &ArrayRef) -> ArrayRef {
    Arc::new(DictionaryArray::new(Int32Array::from(vec![3, 2, 1, 0]), pick(values, &[3, 2, 1, 0])))
}

pub fn flat() -> Vec<ArrayRef> {
    use TimeUnit::*;
    let mut types = vec![Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    types.extend([Float16, Float32, Float64, Date32, Date64]);
    types.extend([Time32(Second), Time32(Millisecond), Time64(Microsecond), Time64(Nanosecond)]);
    types.extend([Decimal32(9, 2), Decimal64(18, 2), Decimal128(38, 2), Decimal256(76, 2)]);
    types.extend(
        [IntervalUnit::YearMonth, IntervalUnit::DayTime, IntervalUnit::MonthDayNano].map(Interval),
    );
    for unit in [Second, Millisecond, Microsecond, Nanosecond] {
        let zone = Some("Europe/Prague".into());
        types.extend([Duration(unit), Timestamp(unit, None), Timestamp(unit, zone)]);
    }
    let mut columns: Vec<_> = types.into_iter().map(fixed_width).collect();
    columns.extend(text_types().iter().map(texts));
    columns.extend(binary_types().iter().map(|to| cast(&texts(&Utf8), to).unwrap()));
    columns.push(Arc::new(FixedSizeBinaryArray::new(2, b"aaabbaxx".to_vec().into(), nulls())));
    for values in [fixed_width(Int64), fixed_width(Float32), texts(&Utf8), texts(&Utf8View)] {
        columns.extend([run_ends::<Int16Type>(&values), run_ends::<Int32Type>(&values)]);
        columns.extend([run_ends::<Int64Type>(&values), indexed(&values)]);
        columns.push(run_ends::<Int32Type>(&indexed(&values)));
    }
    columns
}

/// Every nested type around `child`, with one of its values in each row.
pub fn nested(child: &ArrayRef) -> Vec<ArrayRef> {
    let rows = child.len();
    let item = Arc::new(Field::new("item", child.data_type().clone(), true));
    let nulls = || Some((0..rows).map(|row| row != 3).collect::<NullBuffer>());
    let offsets = || OffsetBuffer::<i32>::from_lengths(vec![1; rows]);
    let list = ListArray::new(item.clone(), offsets(), child.clone(), nulls());
    let large_offsets = OffsetBuffer::from_lengths(vec![1; rows]);
    let large = LargeListArray::new(item.clone(), large_offsets, child.clone(), nulls());
    let entries = StructArray::from(vec![
        (Arc::new(Field::new("key", Int64, false)), ints(0..rows as i64)),
        (item.clone(), child.clone()),
    ]);
    let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    let union = |offsets| {
        let fields = [(3, item.clone()), (5, Arc::new(Field::new("number", Int64, true)))];
        let kinds = (0..rows).map(|row| if row == 1 { 5 } else { 3 }).collect();
        let children = vec![child.clone(), ints(0..rows as i64)];
        UnionArray::try_new(fields.into_iter().collect(), kinds, offsets, children).unwrap()
    };
    vec![
        Arc::new(ListViewArray::from(list.clone())),
        Arc::new(LargeListViewArray::from(large.clone())),
        Arc::new(list),
        Arc::new(large),
        Arc::new(FixedSizeListArray::new(item.clone(), 1, child.clone(), nulls())),
        Arc::new(StructArray::new(vec![item.clone()].into(), vec![child.clone()], nulls())),
        Arc::new(MapArray::new(entry, offsets(), entries, nulls(), false)),
        Arc::new(union(None)),
        Arc::new(union(Some((0..rows as i32).collect()))),
    ]
}

/// Types with too few values for [`flat`].
pub fn degenerate() -> Vec<ArrayRef> {
    let item = Arc::new(Field::new("item", Int64, true));
    vec![
        Arc::new(NullArray::new(4)),
        Arc::new(BooleanArray::from(vec![Some(true), Some(false), Some(false), None])),
        Arc::new(FixedSizeBinaryArray::new(0, Vec::<u8>::new().into(), nulls())),
        Arc::new(FixedSizeListArray::new(item, 0, ints([]), nulls())),
        Arc::new(StructArray::new_empty_fields(4, nulls())),
        new_null_array(&dictionary(Int32, Utf8), 4),
    ]
}
