//! One stuck key among many, and what can change between two runs.

use futures::executor::block_on;
use futures::{StreamExt, stream};
use lockset::{Checkpoint, LockSet, LockStreamExt};

use crate::support::{Fate, Record, first_run, healed, log, resume};

/// 3,000 records on 100 keys, of which key 5 is stuck; and on 10 keys, likewise.
fn stuck_logs() -> [Vec<Record>; 2] {
    [log(3_000, |id| id as u32 % 100, &[5]), log(3_000, |id| id as u32 % 10, &[5])]
}

fn ids(log: &[Record], is_wanted: impl Fn(&Record) -> bool) -> Vec<usize> {
    log.iter().filter(|record| is_wanted(record)).map(|record| record.id).collect()
}

#[test]
fn only_a_stuck_keys_records_run_again() {
    for log in stuck_logs() {
        let first = first_run(&log);
        assert_eq!(first.snapshot.position(), Some(5));
        for snapshot in [first.snapshot, first.snapshot_after_drop] {
            for from in [0, 5] {
                let second = resume(&healed(&log[from..]), &snapshot);
                assert_eq!(second.started, ids(&log, |record| record.fate == Fate::Hangs));
                assert_eq!(second.snapshot.position(), Some(3_000));
            }
        }
    }
}

#[test]
fn the_size_follows_the_lagging_keys_and_not_the_records() {
    let size = |records, stuck: &[u32]| {
        first_run(&log(records, |id| id as u32 % 50, stuck)).snapshot.to_string().len()
    };
    let twenty: Vec<_> = (0..40).step_by(2).collect();
    assert!(size(100_000, &[5]) <= size(10_000, &[5]) + 1);
    assert!(size(100_000, &[5]) < 50);
    assert!((140..400).contains(&size(10_000, &twenty)));
}

#[test]
fn a_snapshot_that_is_limited_fits_and_repeats_what_it_has_left_out() {
    let stuck: Vec<_> = (0..100).map(|nth| nth * 10 + 5).collect();
    let log = log(1_000, |id| id as u32, &stuck);
    let snapshot = first_run(&log).snapshot.limited_to(200);
    assert!(snapshot.to_string().len() <= 200);
    let second = resume(&healed(&log), &snapshot);
    assert_eq!(
        second.finished,
        ids(&log, |it| it.fate == Fate::Hangs || it.id >= 215).into_iter().collect()
    );
}

#[test]
fn a_key_that_is_still_stuck_is_in_the_next_snapshot() {
    for log in stuck_logs() {
        let second = resume(&log, &first_run(&log[..2_000]).snapshot);
        assert_eq!(second.finished.len(), ids(&log[2_000..], |it| it.fate == Fate::Finishes).len());
        let third = resume(&healed(&log), &second.snapshot);
        assert_eq!(third.started, ids(&log, |record| record.fate == Fate::Hangs));
    }
}

#[test]
fn everything_repeats_after_a_listed_record_that_is_gone() {
    for log in stuck_logs() {
        let second = resume(&healed(&log[6..]), &first_run(&log).snapshot);
        assert_eq!((second.finished.len(), second.is_mismatched), (2_994, false));
    }
}

#[test]
fn everything_repeats_under_another_key_function() {
    for before in stuck_logs() {
        let after = log(3_000, |id| id as u32 % 3, &[]);
        let second = resume(&after, &first_run(&before).snapshot);
        assert_eq!((second.finished.len(), second.is_mismatched), (2_995, false));
    }
}

/// The second record of the stuck key gets a key of its own.
fn with_one_key_changed(log: &[Record]) -> Vec<Record> {
    let mut changed = healed(log);
    let second = ids(log, |record| record.fate == Fate::Hangs)[1];
    changed[second].keys = vec![(999, false)];
    changed
}

#[test]
fn a_change_that_shows_late_stops_the_lock_and_the_next_start_repeats() {
    let [_, log] = stuck_logs();
    let changed = with_one_key_changed(&log);
    let second = resume(&changed, &first_run(&log).snapshot);
    assert!(second.is_mismatched && !second.finished.contains(&15));
    assert_eq!(resume(&changed, &second.snapshot).finished.len(), 2_995);
}

#[test]
fn a_source_that_ends_before_its_checksum_can_be_checked_is_a_mismatch() {
    let [_, log] = stuck_logs();
    let second = resume(&healed(&log[..2_000]), &first_run(&log).snapshot);
    assert_eq!((second.is_mismatched, second.snapshot.position()), (true, Some(5)));
}

#[test]
fn a_source_that_is_cut_short_leaves_the_snapshot_as_it_was() {
    let [log, _] = stuck_logs();
    let snapshot = first_run(&log).snapshot;
    for end in [0, 2_000] {
        assert_eq!(resume(&healed(&log[..end]), &snapshot).snapshot, snapshot);
    }
}

#[test]
fn few_unfinished_records_are_found_whatever_their_keys_have_become() {
    let [log, _] = stuck_logs();
    let second = resume(&with_one_key_changed(&log), &first_run(&log).snapshot);
    assert!(!second.is_mismatched && second.finished.contains(&105));
}

#[test]
#[should_panic = "has changed since the snapshot was taken"]
fn a_lock_without_the_error_port_does_not_end_as_if_all_were_well() {
    let [_, log] = stuck_logs();
    let checkpoint = Checkpoint::resume(first_run(&log).snapshot);
    let outputs = stream::iter(with_one_key_changed(&log))
        .lock_by(&LockSet::new("log"), |record| record.keys[0].0)
        .process(8, |_| async {})
        .checkpoint(&checkpoint, |record| record.position);
    block_on(outputs.count());
}

#[test]
fn readers_of_a_table_do_not_bring_back_each_others_rows() {
    let mut log = log(3_000, |id| id as u32 % 10, &[5]);
    log.iter_mut().for_each(|record| record.keys.push((7_777, true)));
    let second = resume(&healed(&log), &first_run(&log).snapshot);
    assert_eq!(second.started, ids(&log, |record| record.fate == Fate::Hangs));
}

#[cfg(feature = "arrow")]
#[test]
fn arrow_rows_are_skipped_and_so_are_rows_without_a_key_that_were_settled() {
    use std::sync::Arc;

    use arrow_array::cast::AsArray;
    use arrow_array::types::Int64Type;
    use arrow_array::{Int64Array, RecordBatch};
    use arrow_schema::{ArrowError, DataType, Field, Schema};
    use lockset::Error;
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    let run = |checkpoint: &Checkpoint, fails: bool| {
        let batches = (0..10).map(|batch| {
            let ids = batch * 100..(batch + 1) * 100;
            let keys: Int64Array =
                ids.clone().map(|id| (id % 10 != 9).then_some(id % 10)).collect();
            let ids = Int64Array::from_iter_values(ids);
            RecordBatch::try_from_iter([("key", Arc::new(keys) as _), ("id", Arc::new(ids) as _)])
        });
        let batches: Vec<Result<_, ArrowError>> = batches.collect();
        let fields = Schema::new(vec![Field::new("key", DataType::Int64, false)]);
        let set = BatchLockSet::try_new("rows", Arc::new(fields.clone())).unwrap();
        let stuck = set.bind(&fields, &["key"]).unwrap();
        let five = RecordBatch::try_from_iter([("key", Arc::new(Int64Array::from(vec![5])) as _)]);
        let mut holder = stream::iter([five]).lock_batches(stuck.clone());
        let _held = fails.then(|| block_on(holder.next()));
        let id = |batch: &RecordBatch, row| batch["id"].as_primitive::<Int64Type>().value(row);
        let outputs = stream::iter(batches)
            .lock_batches(stuck)
            .process(4, |batch| async move { batch })
            .checkpoint(checkpoint, move |batch, row| id(batch, row) as u64);
        let rows = outputs.flat_map(|output| {
            let batch =
                output.unwrap_or_else(|error: Error<_, _>| error.into_record().unwrap().settle());
            stream::iter((0..batch.num_rows()).map(move |row| id(&batch, row)))
        });
        block_on(rows.take(900).collect::<Vec<_>>())
    };
    let checkpoint = Checkpoint::for_unique_positions();
    assert!(run(&checkpoint, true).iter().all(|id| id % 10 != 5));
    let again = run(&Checkpoint::resume(checkpoint.snapshot()), false);
    assert_eq!(again, (5..1_000).step_by(10).collect::<Vec<_>>());
}
