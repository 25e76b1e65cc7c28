//! What waiting rows keep alive, and the limits on it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_buffer::Buffer;
use arrow_cast::cast;
use arrow_data::ArrayData;
use arrow_schema::DataType;
use lockset::{Reason, Verdict};

use crate::samples;
use crate::support::*;

const ROWS: usize = 2000;

fn texts(rows: usize) -> ArrayRef {
    Arc::new(StringArray::from_iter_values((0..rows).map(|row| format!("{row:0200}"))))
}

/// The same large column in every layout that can share its buffers.
fn layouts() -> Vec<ArrayRef> {
    let flat = samples::text_types().into_iter().filter_map(|to| cast(&texts(ROWS), &to).ok());
    let mut flat: Vec<_> = flat.collect();
    let views = cast(&texts(ROWS), &DataType::Utf8View).unwrap();
    flat.push(cast(&views, &DataType::BinaryView).unwrap());
    let ends = Int32Array::from_iter_values(1..=ROWS as i32);
    flat.push(Arc::new(RunArray::<Int32Type>::try_new(&ends, &views).unwrap()));
    flat.iter().flat_map(samples::nested).chain(flat.clone()).collect()
}

fn buffers(data: &ArrayData) -> Vec<Buffer> {
    data.child_data().iter().flat_map(buffers).chain(data.buffers().to_vec()).collect()
}

/// Has one row of `column` wait, and checks that the Lock refers to none of its large buffers.
fn assert_not_pinned(column: ArrayRef) {
    let set = int_set();
    let _blocker = granted(&mut lock(&set, &[&[0]]));
    let mut large = buffers(&column.to_data());
    large.retain(|buffer| buffer.capacity() > 1000);
    let users = || large.iter().map(Buffer::strong_count).collect::<Vec<_>>();
    let before = users();

    let batch = table([("key", ints(0..column.len() as i64)), ("payload", column.clone())]);
    let mut lock = lock_on(&set, [batch]);
    while let std::task::Poll::Ready(Some(others)) = poll(&mut lock) {
        drop(others.unwrap());
    }
    let metrics = set.metrics();
    assert_eq!((metrics.waiting, users()), (1, before), "{}", column.data_type());
    assert!((200..4000).contains(&metrics.buffered_bytes), "{}: {metrics:?}", column.data_type());
}

#[test]
fn a_waiting_row_does_not_pin_its_batch() {
    layouts().into_iter().for_each(assert_not_pinned);
}

#[test]
fn a_waiting_slice_does_not_pin_what_it_was_cut_from() {
    layouts().into_iter().for_each(|column| assert_not_pinned(column.slice(7, 1)));
}

#[test]
fn a_dictionary_that_is_a_slice_does_not_pin_what_it_was_cut_from() {
    let values = texts(ROWS).slice(7, 1);
    assert_not_pinned(Arc::new(DictionaryArray::new(Int32Array::from(vec![0]), values)));
}

#[test]
fn the_last_waiting_row_does_not_pin_those_that_waited_with_it() {
    let set = int_set();
    let _stuck = granted(&mut lock(&set, &[&[A]]));
    let keys = ints((0..ROWS).map(|row| if row == 7 { A } else { B }));
    let views = cast(&texts(ROWS), &DataType::Utf8View).unwrap();
    let mut lock = lock_on(&set, [table([("key", keys), ("payload", views)])]);
    drop(granted(&mut lock));
    assert!(set.metrics().buffered_bytes > 200 * (ROWS as u64 - 1));
    for row in (1..ROWS).filter(|&row| row != 7) {
        assert_eq!(granted(&mut lock)["payload"].as_string_view().value(0), format!("{row:0200}"));
    }
    assert!(set.metrics().buffered_bytes < 10_000);
}

fn wide(first_id: i64) -> RecordBatch {
    table([("id", ints(first_id..first_id + 10)), ("key", ints([A; 10])), ("payload", texts(10))])
}

#[test]
fn the_byte_limit_stops_the_input_and_loses_nothing() {
    let set = int_set();
    let input: Vec<_> = (0..20).map(|batch| wide(batch * 10)).collect();
    let mut lock = lock_on(&set, input).max_buffered_bytes(6000);
    let first = granted(&mut lock);
    assert_waits(&mut lock);
    let report = set.report();
    assert_eq!(report.metrics.received, 30);
    assert!((6000..9000).contains(&report.metrics.buffered_bytes));
    assert!(report.fill >= 1.0);
    assert!(matches!(report.verdict, Verdict::HotKey { key, .. } if key.to_string() == "key=1"));
    drop(first);
    assert_eq!(remaining_ids(lock).concat(), (1..200).collect::<Vec<_>>());
    assert_idle(&set);
}

#[test]
fn the_byte_limit_can_refuse_instead() {
    let set = int_set();
    let mut lock = lock_on(&set, [wide(0), wide(10)]).max_buffered_bytes(1).refuse_when_full();
    let _first = granted(&mut lock);
    assert_eq!(refusal(next(&mut lock)), (Reason::BufferFull, (10..20).collect()));
    assert_eq!(set.metrics().waiting, 9);
}

#[test]
fn a_batch_larger_than_every_limit_is_read_whole_and_alone() {
    let set = int_set();
    let keys: Vec<_> = (0..100).map(|row| row % 10).collect();
    let mut lock = lock(&set, &[&keys, &keys]).max_waiting(2).max_held(2).max_buffered_bytes(2);
    let first = granted(&mut lock);
    assert_waits(&mut lock);
    assert_eq!((first.num_rows(), set.metrics().received), (10, 100));
    drop(first);
    assert_eq!(remaining_ids(lock).concat(), (10..200).collect::<Vec<_>>());
}

#[test]
fn too_many_holds_stop_the_input() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, B], &[C]]).max_held(2);
    let first = granted(&mut lock);
    assert_waits(&mut lock);
    assert_eq!(set.metrics().received, 2);
    drop(first);
    assert_eq!(remaining_ids(lock), [[2]]);
}

#[test]
fn a_dropped_lock_counts_its_rows_as_cancelled_and_returns_its_bytes() {
    let set = int_set();
    let first = granted(&mut lock_on(&set, [wide(0)]));
    assert_eq!((set.metrics().cancelled, set.metrics().buffered_bytes), (9, 0));
    drop(first);
    assert_idle(&set);
}
