//! Batches across keys, and the splitting of one that has failed.

use std::cell::RefCell;
use std::future::ready;

use futures::{StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{AfterFailure, Checkpoint, Error, LockSet, LockStreamExt, Quota, Reason};

use crate::support::*;

async fn batches_of<const N: usize>(records: [Name; N], limit: usize) -> Vec<Vec<Name>> {
    let set = set();
    let batches =
        soon(lock(&set, names(records)).in_batches(limit).process(4, ready).collect()).await;
    assert_idle(&set);
    batches
}

#[tokio::test(start_paused = true)]
async fn a_batch_has_many_keys_with_the_records_that_wait_for_them() {
    assert_eq!(batches_of(["A1", "B2", "A3", "C4"], 9).await, [["A1", "A3", "B2", "C4"]]);
    assert_eq!(
        batches_of(["A1", "B2", "A3", "A4"], 2).await,
        [&["A1", "A3"][..], &["B2"], &["A4"]]
    );
}

#[tokio::test(start_paused = true)]
async fn records_with_several_keys_follow_once_the_batch_has_all_that_they_wait_for() {
    let batches = batches_of(["A1", "B2", "AB3", "BC4", "C5"], 9).await;
    assert_eq!(batches, [["A1", "B2", "AB3", "BC4", "C5"]]);
}

#[tokio::test(start_paused = true)]
async fn the_readers_of_a_table_share_a_batch_and_its_writer_is_a_barrier() {
    let batches = batches_of(["tA1", "tA2", "tB3", "T4", "tA5", "tB6", "tA7"], 9).await;
    assert_eq!(batches, [&["tA1", "tA2", "tB3"][..], &["T4"], &["tA5", "tA7", "tB6"]]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_waits_for_its_row_holds_up_no_other_reader() {
    let set = set();
    let _stuck = set.try_lock('A');
    let mut outputs = lock(&set, names(["tA1", "tB2", "T3", "tC4"])).process(4, ready);
    assert_eq!(next(&mut outputs).await, "tB2");
    assert_pending(&mut outputs);
}

#[tokio::test(start_paused = true)]
async fn a_change_log_goes_in_full_batches() {
    let (set, mut random) = (LockSet::<Option<u32>>::new("rows"), fastrand::Rng::with_seed(1));
    let batches = stream::iter((0..20_000).map(|_| random.u32(..5_000)))
        .lock_all_by(&set, |row| [None, Some(*row)])
        .shared_if(|_, key| key.is_none())
        .in_batches(256)
        .process(8, |_| tokio::time::sleep(secs(1)));
    assert!((79..100).contains(&soon(batches.count()).await));
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_for_a_batch_to_fill() {
    let (set, log) = (set(), Log::new());
    let input = timed([(0, "A1"), (3, "B2"), (3, "A3"), (4, "C4"), (4, "B5")]);
    let batches = lock(&set, input).in_batches(9).process(1, |batch| {
        batch.iter().for_each(|name| log.note(name));
        tokio::time::sleep(secs(2))
    });
    assert_eq!(soon(batches.count()).await, 3);
    assert_eq!(log.entries(), [(0, "A1"), (3, "B2"), (3, "A3"), (5, "C4"), (5, "B5")]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_of_one_group_and_counts_once_against_its_limit() {
    let set = set();
    let lock =
        lock(&set, names(["A1", "B2", "C1", "D2", "E1"])).fair_by(|name| name.ends_with('1'));
    let batches = lock.in_batches(2).process(4, ready).max_running_per_group(1);
    assert_eq!(
        soon(batches.collect::<Vec<_>>()).await,
        [&["A1", "C1"][..], &["B2", "D2"], &["E1"]]
    );
}

#[tokio::test(start_paused = true)]
async fn each_key_of_a_batch_keeps_its_pace() {
    let (set, log) = (set(), Log::new());
    let input = timed([(0, "A1"), (1, "B2"), (1, "AB3"), (1, "C4")]);
    let lock = lock(&set, input).rate_per_key(Quota::every(secs(10))).in_batches(9);
    let batches = lock.process(4, async |batch| batch.iter().for_each(|name| log.note(name)));
    soon(batches.count()).await;
    assert_eq!(log.entries(), [(0, "A1"), (1, "B2"), (1, "C4"), (11, "AB3")]);
}

/// A section that fails if any of its records is marked `!`.
async fn apply(batch: Vec<Name>, applied: &RefCell<Vec<Name>>) -> Result<(), ()> {
    tokio::time::sleep(secs(1)).await;
    let is_good = batch.iter().all(|name| !name.ends_with('!'));
    is_good.then(|| applied.borrow_mut().extend(batch)).ok_or(())
}

#[tokio::test(start_paused = true)]
async fn a_bad_record_comes_back_alone_and_only_its_own_keys_wait_for_it() {
    let (set, applied) = (set(), RefCell::default());
    let mut outputs = lock(&set, names(["A1", "B2", "A3!", "A4", "C5", "B6", "A7"]))
        .in_batches(9)
        .try_process(4, |batch, _| apply(batch, &applied))
        .split_on_failure();
    let bad = loop {
        if let Err(Error::Section { record, .. }) = next(&mut outputs).await {
            break record;
        }
    };
    assert_eq!((&bad[..], bad.holds_keys()), (&["A3!"][..], true));
    assert_eq!(outputs.by_ref().take_until(tokio::time::sleep(secs(99))).count().await, 0);
    assert_eq!(*applied.borrow(), ["B2", "B6", "C5", "A1"]);
    bad.settle();
    assert_eq!(outcomes(outputs).await, [Ok(())]);
    assert_eq!(applied.borrow()[4..], ["A4", "A7"]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_held_back_takes_its_later_records_out_of_their_pieces() {
    let (set, applied) = (set(), RefCell::default());
    let outputs = lock(&set, names(["A1", "AB2", "A3!", "B4", "A5", "B6"]))
        .in_batches(9)
        .try_process(4, |batch, _| apply(batch, &applied))
        .split_on_failure()
        .on_failure(|_| ready(AfterFailure::HoldBack));
    let handed_back: Vec<_> = outcomes(outputs).await.into_iter().filter(Result::is_err).collect();
    assert_eq!(handed_back, ["A3!", "A5"].map(|name| back(vec![name], Reason::HeldBack)));
    assert_eq!(*applied.borrow(), ["A1", "AB2", "B4", "B6"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_hands_back_the_pieces_that_wait_in_order() {
    let (set, applied) = (set(), RefCell::default());
    let outputs = lock(&set, names(["A1", "A2", "A3!", "A4"]))
        .drain_on(tokio::time::sleep(secs(1)), secs(1) / 2)
        .in_batches(9)
        .try_process(4, |batch, _| apply(batch, &applied))
        .split_on_failure();
    let drained = [["A1", "A2"], ["A3!", "A4"]].map(|names| back(names.to_vec(), Reason::Drained));
    assert_eq!(outcomes(outputs).await, drained);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_drain_hands_back_pieces_with_several_keys_in_each_keys_order() {
    let (set, applied) = (set(), RefCell::default());
    let outputs = lock(&set, names(["A1", "B2", "A3!", "A4", "AB5"]))
        .drain_on(tokio::time::sleep(secs(3)), secs(1) / 2)
        .in_batches(9)
        .try_process(4, |batch, _| apply(batch, &applied))
        .split_on_failure();
    let back = outcomes(outputs).await.into_iter().filter_map(Result::err).flat_map(|it| it.0);
    assert_eq!(back.filter(|name| name.contains('A')).collect::<Vec<_>>(), ["A3!", "A4", "AB5"]);
}

#[tokio::test(start_paused = true)]
async fn force_takes_only_its_own_records_out_of_a_piece_that_waits() {
    let (set, applied) = (set(), RefCell::default());
    let outputs = lock(&set, names(["A1!", "A2", "AB3", "A4"]))
        .in_batches(9)
        .try_process(4, |batch, _| apply(batch, &applied))
        .split_on_failure();
    let force = async {
        tokio::time::sleep(secs(3) / 2).await;
        set.force_release(&'B', None)
    };
    let outcomes = tokio::join!(outcomes(outputs), force).0;
    assert_eq!(
        outcomes,
        [back(vec!["AB3"], Reason::Forced), Err((vec!["A1!"], None)), Ok(()), Ok(())]
    );
    assert_eq!(*applied.borrow(), ["A2", "A4"]);
}

#[tokio::test(start_paused = true)]
async fn force_on_the_first_record_of_a_piece_that_is_due_strands_no_other() {
    let (set, applied) = (set(), RefCell::default());
    let mut outputs = lock(&set, names(["A1!", "AB2", "AC3"]))
        .in_batches(9)
        .try_process(4, |batch, _| apply(batch, &applied))
        .split_on_failure();
    assert_eq!(settle(next(&mut outputs).await.unwrap_err()).0, ["A1!"]);
    set.force_release(&'B', None);
    assert_eq!(outcomes(outputs).await, [back(vec!["AB2", "AC3"], Reason::Forced)]);
    assert_idle(&set);
}

/// Records with two keys each, of which some fail, under force at random times.
async fn split_under_force(seed: u64) {
    const RECORDS: usize = 40;
    let (set, mut random) = (LockSet::<u8>::new("keys"), fastrand::Rng::with_seed(seed));
    let records: Vec<_> = (0..RECORDS)
        .map(|id| (id, [random.u8(..8), random.u8(..8)], random.u8(..6) == 0))
        .collect();
    let applied = RefCell::new(Vec::new());
    let mut outputs = stream::iter(records)
        .lock_all_by(&set, |record| record.1)
        .in_batches(random.usize(2..16))
        .try_process(random.usize(1..4), async |batch, _| {
            tokio::time::sleep(secs(1)).await;
            let is_good = batch.iter().all(|(.., is_bad)| !is_bad);
            is_good.then(|| applied.borrow_mut().extend(batch)).ok_or(())
        })
        .split_on_failure();
    let (mut out, start) = (Vec::new(), tokio::time::Instant::now());
    loop {
        assert!(start.elapsed() < secs(1_000), "seed {seed} hangs");
        match tokio::time::timeout(secs(1) * random.u32(1..9) / 4, outputs.next()).await {
            Ok(None) => break,
            Ok(Some(Err(error))) => out.extend(settle(error).0.iter().map(|record| record.0)),
            Ok(Some(Ok(()))) | Err(_) => {}
        }
        if random.u8(..3) == 0 {
            set.force_release(&random.u8(..8), None);
        }
    }
    for key in 0..8 {
        let of_key = |record: &&(usize, [u8; 2], bool)| record.1.contains(&key);
        assert!(applied.borrow().iter().filter(of_key).is_sorted(), "seed {seed}, key {key}");
    }
    out.extend(applied.borrow().iter().map(|record| record.0));
    out.sort_unstable();
    assert_eq!(out, Vec::from_iter(0..RECORDS), "seed {seed}");
    assert_eq!(set.metrics().keys, 0, "seed {seed}");
}

#[tokio::test(start_paused = true)]
async fn under_splits_and_force_each_record_comes_out_once_and_each_key_in_order() {
    for seed in 0..300 {
        split_under_force(seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_passes_a_later_stage_that_waits_for_the_piece_behind_it() {
    let (set, applied) = (set(), RefCell::default());
    let first = lock(&set, names(["A1", "A2!", "A3"]))
        .in_batches(9)
        .try_process(4, |batch, _| apply(batch, &applied))
        .split_on_failure();
    let second = first.lock_ok_by(&set, |()| 'A').process(4, ready);
    assert_eq!(outcomes(second).await.len(), 3);
    assert_eq!(*applied.borrow(), ["A1", "A3"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_has_one_quota() {
    let lock = lock(&set(), names(["A1", "B2", "C2"]));
    let lock = lock.rate_per_key_by(|name| name.ends_with('2').then(|| Quota::every(secs(10))));
    let batches = soon(lock.in_batches(9).process(4, ready).collect::<Vec<_>>()).await;
    assert_eq!(batches, [&["A1"][..], &["B2", "C2"]]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_held_back_keeps_only_its_own_records_out_of_a_batch() {
    let set = set();
    let input = timed([(0, "X1!"), (5, "tA2"), (5, "tA3"), (5, "AX4"), (5, "tA5")]);
    let outputs = lock(&set, input)
        .in_batches(9)
        .try_process(4, |batch, _| ready(if batch == ["X1!"] { Err(()) } else { Ok(batch) }))
        .on_failure(|_| ready(AfterFailure::HoldBack));
    let (ran, back): (Vec<_>, Vec<_>) =
        outcomes(outputs).await.into_iter().partition(Result::is_ok);
    assert_eq!((ran, back.len()), (vec![Ok(vec!["tA2", "tA3"])], 3));
}

#[tokio::test(start_paused = true)]
async fn an_ordered_batch_has_consecutive_chunks() {
    let batches = lock(&set(), names(["A1", "A2", "B3", "B4"])).in_batches(9).process(4, ready);
    assert_eq!(
        soon(batches.in_input_order(9).collect::<Vec<_>>()).await,
        [["A1", "A2", "B3", "B4"]]
    );
}

/// Random batches with bad records and passing faults, against a serial run that skips the bad.
#[tokio::test(start_paused = true)]
async fn splitting_keeps_order_tokens_and_the_checkpoint() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (keys, most) = (random.usize(1..30), random.usize(1..4));
        let mut record = |id| {
            (
                id,
                Vec::from_iter((0..random.usize(1..=most)).map(|_| random.usize(..keys))),
                random.u8(..25) == 0,
            )
        };
        let log: Vec<(u64, Vec<usize>, bool)> = (0..200).map(&mut record).collect();
        let (set, checkpoint) = (LockSet::new("rows"), Checkpoint::for_unique_positions());
        let (rows, tokens, random) = (
            RefCell::new(vec![Vec::new(); keys]),
            RefCell::new(vec![0; keys]),
            RefCell::new(random),
        );
        let mut outputs = stream::iter(log.clone())
            .lock_all_by(&set, |record| record.1.clone())
            .in_batches(40)
            .try_process(4, async |batch, attempt| {
                for &key in batch.iter().flat_map(|record| &record.1) {
                    assert!(
                        std::mem::replace(&mut tokens.borrow_mut()[key], attempt.token())
                            <= attempt.token()
                    );
                }
                let delay = random.borrow_mut().u64(..5);
                let is_passing = random.borrow_mut().u8(..9) == 0;
                tokio::time::sleep(secs(delay)).await;
                if is_passing || batch.iter().any(|record| record.2) {
                    return Err(is_passing);
                }
                batch.iter().for_each(|(id, keys, _)| {
                    keys.iter().for_each(|&key| rows.borrow_mut()[key].push(*id))
                });
                Ok(())
            })
            .retry(ConstantBuilder::new().without_max_times(), |is_passing| *is_passing)
            .split_on_failure()
            .checkpoint(&checkpoint, |record| record.0);
        if seed % 3 == 0 {
            outputs = outputs.in_input_order(100);
        }
        let mut bad: Vec<_> =
            outcomes(outputs).await.into_iter().filter_map(Result::err).map(|it| it.0).collect();
        bad.sort();
        assert_eq!(bad, Vec::from_iter(log.iter().filter(|it| it.2).map(|it| vec![it.clone()])));
        let mut serial = vec![Vec::new(); keys];
        for (id, keys, _) in log.iter().filter(|record| !record.2) {
            keys.iter().for_each(|&key| serial[key].push(*id));
        }
        assert_eq!(
            (rows.take(), checkpoint.position(), set.metrics().keys),
            (serial, Some(199), 0),
            "seed {seed}"
        );
    }
}

#[cfg(feature = "arrow")]
#[tokio::test(start_paused = true)]
async fn one_bad_arrow_row_comes_back_alone() {
    use std::sync::Arc;

    use arrow_array::cast::AsArray;
    use arrow_array::types::Int64Type;
    use arrow_array::{Int64Array, RecordBatch};
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    let column =
        |of: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((0..1_004).map(of))) as _;
    let rows =
        RecordBatch::try_from_iter([("key", column(|id| id % 502)), ("id", column(|id| id))]);
    let schema = rows.as_ref().unwrap().schema();
    let set = BatchLockSet::try_new("rows", schema.project(&[0]).unwrap().into()).unwrap();
    let ids = |batch: &RecordBatch| batch["id"].as_primitive::<Int64Type>().values().to_vec();
    let outputs = stream::iter([rows])
        .lock_batches(set.bind(&schema, &["key"]).unwrap())
        .try_process(4, |batch, _| {
            ready(Some(ids(&batch)).filter(|ids| !ids.contains(&77)).ok_or(()))
        })
        .split_on_failure();
    let (mut good, mut bad) = (Vec::new(), Vec::new());
    for outcome in outcomes(outputs).await {
        outcome.map_or_else(|(batch, _)| bad.push(ids(&batch)), |ids| good.extend(ids));
    }
    assert_eq!((good.len(), bad), (1_003, vec![vec![77]]));
}
