//! JSON for the values that `arrow-json` refuses, or turns into a null or an error's text.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, MapArray, UnionArray};
use arrow_cast::cast;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, FieldRef};

type Result<T> = std::result::Result<T, ArrowError>;
type Write<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) + 'a>;

#[derive(Debug)]
pub struct Lossless;

struct Custom<'a>(Write<'a>);

impl Encoder for Custom<'_> {
    fn encode(&mut self, index: usize, json: &mut Vec<u8>) {
        self.0(index, json);
    }
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>> {
        let write = match array.data_type() {
            DataType::Map(..) if !array.as_map().key_type().is_string() => {
                entries(field, array.as_map(), options)?
            }
            DataType::Union(..) => union(array.as_union(), options)?,
            DataType::Dictionary(..) => dictionary(field, array, options)?,
            DataType::Interval(_) => return Ok(None),
            other if other.is_floating() => float(array)?,
            other if other.is_temporal() => temporal(array)?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(Box::new(Custom(write)), array.logical_nulls())))
    }
}

fn write_nullable(encoder: &mut NullableEncoder, index: usize, json: &mut Vec<u8>) {
    if encoder.is_null(index) { json.extend(b"null") } else { encoder.encode(index, json) }
}

/// JSON has no number for NaN or infinity, so those are strings.
fn float(array: &dyn Array) -> Result<Write<'_>> {
    let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    Ok(Box::new(move |index, json| match values.value(index) {
        f64::INFINITY => json.extend(b"\"Infinity\""),
        f64::NEG_INFINITY => json.extend(b"\"-Infinity\""),
        value if value.is_nan() => json.extend(b"\"NaN\""),
        0.0 if values.value(index).is_sign_negative() => json.extend(b"-0.0"),
        0.0 => json.extend(b"0.0"),
        _ => json.extend(formatter.value(index).to_string().bytes()),
    }))
}

/// A time that is outside the calendar is given as the number that was stored.
fn temporal(array: &dyn Array) -> Result<Write<'_>> {
    let stored = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    Ok(Box::new(move |index, json| {
        let text = match formatter.value(index).try_to_string() {
            Ok(text) if text != "<invalid>" => format!("\"{text}\""),
            _ => stored.value(index).to_string(),
        };
        json.extend(text.bytes());
    }))
}

/// A null can be in the dictionary's values as well as in its keys.
fn dictionary<'a>(
    field: &'a FieldRef,
    array: &'a dyn Array,
    options: &'a EncoderOptions,
) -> Result<Write<'a>> {
    let array = array.as_any_dictionary();
    let keys = if array.values().is_empty() { Vec::new() } else { array.normalized_keys() };
    let mut values = make_encoder(field, array.values(), options)?;
    Ok(Box::new(move |index, json| write_nullable(&mut values, keys[index], json)))
}

/// A map whose keys are not text is a list of `[key, value]` pairs.
fn entries<'a>(
    field: &'a FieldRef,
    map: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Write<'a>> {
    let mut keys = make_encoder(field, map.keys(), options)?;
    let mut values = make_encoder(field, map.values(), options)?;
    Ok(Box::new(move |index, json| {
        let [start, end] = [index, index + 1].map(|at| map.value_offsets()[at] as usize);
        json.push(b'[');
        for entry in start..end {
            json.extend(if entry == start { "[" } else { ",[" }.bytes());
            write_nullable(&mut keys, entry, json);
            json.push(b',');
            write_nullable(&mut values, entry, json);
            json.push(b']');
        }
        json.push(b']');
    }))
}

fn union<'a>(array: &'a UnionArray, options: &'a EncoderOptions) -> Result<Write<'a>> {
    let child = |(id, field)| Ok((id, make_encoder(field, array.child(id), options)?));
    let mut children: Vec<_> = array.fields().iter().map(child).collect::<Result<_>>()?;
    Ok(Box::new(move |index, json| {
        if let Some((_, child)) = children.iter_mut().find(|(id, _)| *id == array.type_id(index)) {
            write_nullable(child, array.value_offset(index), json);
        }
    }))
}
