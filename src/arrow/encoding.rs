//! Turns key columns into the bytes of each row's key, and such bytes back into text.
//!
//! ```text
//!  for each field:  [1 or 0]          [length]                   [value]
//!                   if nullable       if of variable width,      unless null
//!                                     and not the last field
//! ```
//!
//! Two rows get the same bytes exactly if their keys are equal, with all zeros of a float equal,
//! all NaNs equal, and null equal to null. The bytes are never stored.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, downcast_run_array, make_array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Fields};

use super::row_key::RowKey;

/// A length of at least this is written as this byte and then eight more.
const LONG: u8 = u8::MAX;

/// The type whose keys are interchangeable with those of `data_type`.
pub(super) fn key_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::LargeUtf8 | DataType::Utf8View => &DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => &DataType::Binary,
        DataType::Dictionary(_, values)
            if matches!(key_type(values), DataType::Utf8 | DataType::Binary) =>
        {
            key_type(values)
        }
        other => other,
    }
}

/// The key type of the values, without dictionary or run-end encoding.
pub(super) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        other => key_type(other),
    }
}

/// The values of a column, and which of them each row has, if not its own.
fn flatten(column: &ArrayRef) -> (ArrayRef, Option<Vec<usize>>) {
    let (values, indices) = if let Some(dictionary) = column.as_any_dictionary_opt() {
        // An empty dictionary has only null rows, which are never looked up.
        let is_empty = dictionary.values().is_empty();
        (
            dictionary.values(),
            if is_empty { vec![0; column.len()] } else { dictionary.normalized_keys() },
        )
    } else {
        downcast_run_array! {
            column => (column.values(), (0..column.len()).map(|row| column.get_physical_index(row)).collect()),
            _ => return (column.clone(), None),
        }
    };
    match flatten(values) {
        (values, Some(inner)) if !inner.is_empty() => {
            (values, Some(indices.iter().map(|&index| inner[index]).collect()))
        }
        (values, _) => (values, Some(indices)),
    }
}

/// Appends a column to the key of each of its rows. It dispatches on the type once, not for each row.
pub(super) fn append<'a>(
    field: &Field,
    is_last: bool,
    column: &ArrayRef,
    keys: impl Iterator<Item = &'a mut RowKey>,
) {
    let (values, indices) = flatten(column);
    let nulls = column.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    let rows = Rows { keys, indices, nulls, is_nullable: field.is_nullable() };
    match values.data_type() {
        DataType::Null => rows.write(|_, _| {}),
        DataType::Boolean => {
            let values = values.as_boolean();
            rows.write(|key, index| key.push(&[values.value(index).into()]));
        }
        DataType::Utf8 => {
            rows.write_bytes(is_last, values.as_string::<i32>(), |v, i| v.value(i).as_bytes())
        }
        DataType::LargeUtf8 => {
            rows.write_bytes(is_last, values.as_string::<i64>(), |v, i| v.value(i).as_bytes())
        }
        DataType::Utf8View => {
            rows.write_bytes(is_last, values.as_string_view(), |v, i| v.value(i).as_bytes())
        }
        DataType::Binary => rows.write_bytes(is_last, values.as_binary::<i32>(), |v, i| v.value(i)),
        DataType::LargeBinary => {
            rows.write_bytes(is_last, values.as_binary::<i64>(), |v, i| v.value(i))
        }
        DataType::BinaryView => {
            rows.write_bytes(is_last, values.as_binary_view(), |v, i| v.value(i))
        }
        DataType::FixedSizeBinary(_) => {
            rows.write_bytes(true, values.as_fixed_size_binary(), |v, i| v.value(i))
        }
        DataType::Float16 => {
            rows.write_fixed(&values, |bytes| fold_float(bytes, 0x7c00u16.to_le_bytes()))
        }
        DataType::Float32 => {
            rows.write_fixed(&values, |bytes| fold_float(bytes, f32::INFINITY.to_le_bytes()))
        }
        DataType::Float64 => {
            rows.write_fixed(&values, |bytes| fold_float(bytes, f64::INFINITY.to_le_bytes()))
        }
        other => match other.primitive_width() {
            Some(1) => rows.write_fixed::<1>(&values, |bytes| bytes),
            Some(2) => rows.write_fixed::<2>(&values, |bytes| bytes),
            Some(4) => rows.write_fixed::<4>(&values, |bytes| bytes),
            Some(8) => rows.write_fixed::<8>(&values, |bytes| bytes),
            Some(16) => rows.write_fixed::<16>(&values, |bytes| bytes),
            Some(32) => rows.write_fixed::<32>(&values, |bytes| bytes),
            _ => unreachable!("{other} is nested, so it was refused as a key field"),
        },
    }
}

/// Gives both zeros of a float one form, and all its NaNs another. `infinity` is little-endian.
#[inline]
fn fold_float<const N: usize>(bytes: [u8; N], infinity: [u8; N]) -> [u8; N] {
    let widen = |little_endian: [u8; N]| {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(&little_endian);
        u64::from_le_bytes(wide)
    };
    let mut little_endian = bytes;
    if cfg!(target_endian = "big") {
        little_endian.reverse();
    }
    match widen(little_endian) & !(1 << (8 * N - 1)) {
        0 => [0; N],
        magnitude if magnitude > widen(infinity) => [0xff; N],
        _ => bytes,
    }
}

struct Rows<I> {
    keys: I,
    indices: Option<Vec<usize>>,
    nulls: Option<NullBuffer>,
    is_nullable: bool,
}

impl<'a, I: Iterator<Item = &'a mut RowKey>> Rows<I> {
    #[inline]
    fn write(self, write_value: impl Fn(&mut RowKey, usize)) {
        for (row, key) in self.keys.enumerate() {
            let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            if self.is_nullable {
                key.push(&[is_valid.into()]);
            }
            if is_valid {
                write_value(key, self.indices.as_ref().map_or(row, |indices| indices[row]));
            }
        }
    }

    fn write_fixed<const N: usize>(self, values: &ArrayRef, fold: impl Fn([u8; N]) -> [u8; N]) {
        let data = values.to_data();
        let values = &data.buffers()[0].as_chunks::<N>().0[data.offset()..];
        self.write(|key, index| key.push(&fold(values[index])));
    }

    fn write_bytes<A>(self, is_delimited: bool, values: &A, value: impl Fn(&A, usize) -> &[u8]) {
        self.write(|key, index| {
            let value = value(values, index);
            match u8::try_from(value.len()) {
                _ if is_delimited => {}
                Ok(short) if short < LONG => key.push(&[short]),
                _ => {
                    key.push(&[LONG]);
                    key.push(&(value.len() as u64).to_le_bytes());
                }
            }
            key.push(value);
        });
    }
}

/// What `read` makes of the bytes of each field of a key, or `None` for null.
fn split<T>(fields: &Fields, key: &RowKey, read: impl Fn(&DataType, &[u8]) -> T) -> Vec<Option<T>> {
    let bytes = key.to_vec();
    let mut rest = &bytes[..];
    let mut take =
        |count: Option<usize>| rest.split_off(..count.unwrap_or(rest.len())).unwrap_or_default();
    let mut values = Vec::new();
    for (position, field) in fields.iter().enumerate() {
        let data_type = value_type(field.data_type());
        if (field.is_nullable() && take(Some(1)) == [0]) || data_type.is_null() {
            values.push(None);
            continue;
        }
        let width = match data_type {
            DataType::Boolean => Some(1),
            DataType::FixedSizeBinary(width) => Some(*width as usize),
            DataType::Utf8 | DataType::Binary if position + 1 < fields.len() => {
                Some(match take(Some(1)) {
                    [LONG] => take(Some(8)).try_into().map_or(0, u64::from_le_bytes) as usize,
                    short => short.first().map_or(0, |&length| length.into()),
                })
            }
            other => other.primitive_width(),
        };
        values.push(Some(read(data_type, take(width))));
    }
    values
}

/// The value of each field of a key, as Arrow displays it, or `None` for null.
pub(super) fn decode(fields: &Fields, key: &RowKey) -> Vec<Option<String>> {
    split(fields, key, |data_type, bytes| {
        let hex = || bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        match data_type {
            DataType::Utf8 => String::from_utf8_lossy(bytes).into_owned(),
            DataType::Binary | DataType::FixedSizeBinary(_) => hex(),
            // A date or time that is beyond the calendar is shown as its number.
            other => display(other, bytes)
                .or_else(|| display(&DataType::Int64, bytes))
                .or_else(|| display(&DataType::Int32, bytes))
                .unwrap_or_else(hex),
        }
    })
}

/// Writes a key's name for a store, which must never change and so owes nothing to Arrow's display.
#[cfg(feature = "_store")]
pub(crate) fn write_key(
    schema: &arrow_schema::Schema,
    key: &RowKey,
    name: &mut crate::store::KeyWriter,
) {
    use crate::store::StoreKey;

    for value in split(schema.fields(), key, |data_type, bytes| (data_type.clone(), bytes.to_vec()))
    {
        let Some((data_type, bytes)) = value else {
            None::<bool>.write(name);
            continue;
        };
        let widen = |fill: u8| {
            i128::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(fill)))
        };
        match data_type {
            DataType::Utf8 => String::from_utf8_lossy(&bytes).write(name),
            DataType::Boolean => (bytes != [0]).write(name),
            signed if signed.is_signed_integer() && bytes.last() >= Some(&0x80) => {
                widen(0xff).write(name)
            }
            integer if integer.is_integer() => widen(0).write(name),
            _ => bytes.write(name),
        }
    }
}

fn display(data_type: &DataType, bytes: &[u8]) -> Option<String> {
    // A named zone needs a time zone database, and the instant is the same in any zone.
    let data_type = match data_type {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("+00:00".into())),
        other => other.clone(),
    };
    let data = ArrayData::builder(data_type)
        .len(1)
        .add_buffer(Buffer::from(bytes))
        .align_buffers(true)
        .build();
    let array = make_array(data.ok()?);
    let formatter = ArrayFormatter::try_new(&array, &FormatOptions::new()).ok()?;
    formatter.value(0).try_to_string().ok().filter(|text| text != "<invalid>")
}
