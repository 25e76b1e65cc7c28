//! Which rows have the same key, for every type that can be one.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_cast::cast;
use arrow_schema::{DataType, Field, Schema};
use lockset::Forced;
use lockset::arrow::{BatchLockSet, BatchStreamExt};

use crate::samples::{self, pick};
use crate::support::*;

fn keyed(column: ArrayRef) -> RecordBatch {
    table([("id", ints(0..column.len() as i64)), ("key", column)])
}

/// The ids in each batch: the first row of every key, then the second, and so on.
fn rounds(column: ArrayRef) -> Vec<Vec<i64>> {
    let set = set_of(column.data_type().clone(), true);
    let rounds = remaining_ids(lock_on(&set, [keyed(column)]));
    assert_idle(&set);
    rounds
}

fn composite_set(columns: &[ArrayRef]) -> BatchLockSet {
    let field = |(column, name): (&ArrayRef, _)| Field::new(name, column.data_type().clone(), true);
    let fields: Vec<_> = columns.iter().zip(["a", "b"]).map(field).collect();
    BatchLockSet::try_new("test", Arc::new(Schema::new(fields))).unwrap()
}

fn composite_rounds(a: ArrayRef, b: ArrayRef) -> Vec<Vec<i64>> {
    let set = composite_set(&[a.clone(), b.clone()]);
    let batch = table([("id", ints(0..a.len() as i64)), ("a", a), ("b", b)]);
    let key = set.bind(&batch.schema(), &["a", "b"]).unwrap();
    remaining_ids(source([batch]).lock_batches(key))
}

fn text(values: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

#[test]
fn equal_values_and_nulls_conflict_in_every_type_even_when_sliced() {
    for sample in samples::flat() {
        let column = pick(&sample, &[3, 1, 1, 0, 1, 2, 3, 0, 1, 2, 3, 3, 0]).slice(3, 9);
        let expected = [vec![0, 1, 2, 3], vec![4, 5, 6, 7], vec![8]];
        assert_eq!(rounds(column), expected, "{}", sample.data_type());
    }
}

#[test]
fn every_type_can_be_either_field_of_a_composite_key() {
    for sample in samples::flat() {
        let a = pick(&sample, &[0, 3, 1, 2, 3, 1, 3]);
        let b = pick(&sample, &[3, 0, 2, 1, 3, 2, 0]);
        let expected = [vec![0, 1, 2, 3, 4], vec![5, 6]];
        assert_eq!(composite_rounds(a, b), expected, "{}", sample.data_type());
    }
}

#[test]
fn types_with_few_values_are_keys() {
    let flags = BooleanArray::from(vec![Some(true), Some(false), Some(true), None, Some(false)]);
    assert_eq!(rounds(Arc::new(flags.slice(1, 4))), [vec![0, 1, 2], vec![3]]);
    assert_eq!(rounds(Arc::new(NullArray::new(2))), [[0], [1]]);
    let no_values = new_null_array(&samples::dictionary(DataType::Int8, DataType::Int64), 2);
    assert_eq!(rounds(no_values), [[0], [1]]);
    let no_bytes = new_null_array(&DataType::FixedSizeBinary(0), 2);
    assert_eq!(rounds(no_bytes), [[0], [1]]);
}

#[test]
fn a_null_in_a_field_that_is_not_nullable_is_handed_back_in_every_type() {
    for sample in samples::flat() {
        let set = set_of(sample.data_type().clone(), false);
        let mut lock = lock_on(&set, [keyed(pick(&sample, &[0, 3, 1, 3, 1]).slice(1, 4))]);
        let mut items = [next(&mut lock), next(&mut lock)];
        items.sort_by_key(Result::is_ok);
        let [nulls, first] = items;
        let message = r#"key field "key" is null, and is not nullable"#;
        assert_eq!(keyless(nulls), (message.into(), vec![0, 2]), "{}", sample.data_type());
        assert_eq!(ids(&first.unwrap()), [1]);
        assert_eq!(remaining_ids(lock), [[3]]);
    }
}

#[test]
fn a_dictionary_is_keyed_by_value_and_not_by_index() {
    let values = text(&[Some("a"), Some("b"), Some("a"), None]);
    let indices = Int32Array::from(vec![Some(0), Some(1), Some(3), Some(2), None]);
    let column = DictionaryArray::<Int32Type>::new(indices, values);
    assert_eq!(rounds(Arc::new(column)), [vec![0, 1, 2], vec![3, 4]]);
}

#[test]
fn the_text_types_are_one_key_type_and_so_are_the_binary_types() {
    for family in [&samples::text_types()[..], &samples::binary_types()] {
        let column = |to| cast(&samples::texts(&DataType::Utf8), to).unwrap();
        for (field, other) in family.iter().flat_map(|a| family.iter().map(move |b| (a, b))) {
            let set = set_of(field.clone(), true);
            let _held = granted(&mut lock_on(&set, [keyed(pick(&column(field), &[1, 3]))]));
            let free = granted(&mut lock_on(&set, [keyed(column(other))]));
            assert_eq!(ids(&free), [0, 2], "{field} and {other}");
        }
    }
}

#[test]
fn both_zeros_are_one_key_and_all_nans_another() {
    let other_nan = f64::from_bits(0xfffc_0000_0000_0000);
    let floats = vec![0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0, -1.0, -0.0, other_nan];
    let floats = Float64Array::from(floats);
    let encoded = samples::dictionary(DataType::Int8, DataType::Float64);
    for to in [DataType::Float16, DataType::Float32, DataType::Float64, encoded] {
        let expected = [vec![0, 1, 2, 3, 4, 5], vec![6, 7]];
        assert_eq!(rounds(cast(&floats, &to).unwrap()), expected, "{to}");
    }
    let tiny = Float32Array::from(vec![0.0, f32::from_bits(1), -f32::from_bits(1)]);
    assert_eq!(rounds(Arc::new(tiny)), [[0, 1, 2]]);
}

#[test]
fn the_boundary_between_fields_is_part_of_the_key() {
    // These lengths cross both the end of an inline key and the end of a one-byte length.
    let whole = "x".repeat(300);
    let cuts = (0..=300).chain([0, 29, 255]);
    let (a, b): (Vec<_>, Vec<_>) = cuts.map(|at| (Some(&whole[..at]), Some(&whole[at..]))).unzip();
    let expected = [(0..=300).collect(), vec![301, 302, 303]];
    assert_eq!(composite_rounds(text(&a), text(&b)), expected);

    let a = text(&[Some("ab"), Some("a"), None, Some(""), Some("")]);
    let b = text(&[Some("c"), Some("bc"), Some(""), None, Some("")]);
    assert_eq!(composite_rounds(a, b), [[0, 1, 2, 3, 4]]);
}

fn shown(columns: &[ArrayRef]) -> String {
    composite_set(columns).key(columns).unwrap().to_string()
}

#[test]
fn a_key_displays_as_its_values() {
    let typed = |value, to| cast(&text(&[Some(value)]), &to).unwrap();
    assert_eq!(shown(&[text(&[Some("a\n\"b")]), ints([-7])]), r#"a="a\n\"b",b=-7"#);
    assert_eq!(shown(&[text(&[None]), text(&[Some("null")])]), r#"a=null,b="null""#);
    let day = typed("1993-01-01", DataType::Date32);
    assert_eq!(shown(&[typed("1.5", DataType::Decimal128(9, 2)), day]), "a=1.50,b=1993-01-01");
    let flag = typed("true", DataType::Boolean);
    assert_eq!(shown(&[typed("AB", DataType::Binary), flag]), "a=4142,b=true");
    let floats = ["-0.0", "NaN"].map(|value| typed(value, DataType::Float32));
    assert_eq!(shown(&floats), "a=0.0,b=NaN");
    let instant = TimestampSecondArray::from(vec![60]).with_timezone("Europe/Prague");
    assert_eq!(shown(&[Arc::new(instant)]), "a=1970-01-01T00:01:00Z");
    let runs: RunArray<Int32Type> = ["null"].into_iter().collect();
    assert_eq!(shown(&[Arc::new(runs)]), r#"a="null""#);
}

#[test]
fn different_keys_of_every_type_display_differently() {
    for sample in samples::flat() {
        let set = composite_set(&[sample.clone(), ints([])]);
        let values = |row| set.key(&[sample.slice(row, 1), ints([7])]).unwrap().values();
        let values: Vec<_> = (0..4).map(values).collect();
        let context = format!("{}: {values:?}", sample.data_type());
        assert!(values.iter().all(|key| key[1].as_deref() == Some("7")), "{context}");
        assert_eq!(values[3][0], None, "{context}");
        assert!(values[0] != values[1] && values[1] != values[2], "{context}");
        assert!(!context.contains("ERROR"), "{context}");
    }
}

#[test]
fn a_key_of_another_type_does_not_name_the_key_with_the_same_bytes() {
    let set = int_set();
    let held = granted(&mut lock(&set, &[&[0]]));
    let zero: ArrayRef = Arc::new(Float64Array::from(vec![0.0]));
    let foreign = set_of(DataType::Float64, false).key(&[zero]).unwrap();
    assert!(set.check(&foreign).holders.is_empty());
    assert_eq!(set.force_release(&foreign, None), Forced::NotHeld);
    assert!(!held.is_lost());
    assert_eq!(set.check(&key(&int_set(), 0)).holders.len(), 1);
}
