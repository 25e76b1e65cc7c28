//! Random logs, against the set of records that had finished.

use std::collections::BTreeSet;

use lockset::Checkpoint;
use proptest::prelude::*;
use proptest::test_runner::{FileFailurePersistence, RngSeed};
use proptest::{collection, option};

use crate::support::{Fate, Record, healed, resume, run};

#[derive(Clone, Debug)]
struct Case {
    log: Vec<Record>,
    is_unique: bool,
    per_key: Option<usize>,
    limit: Option<usize>,
    is_taken_after_drop: bool,
}

/// `drops` says whether records may be dropped or refused while later ones on their keys go on.
fn cases(drops: bool) -> impl Strategy<Value = Case> {
    (2..40_u32, 1..4_usize, any::<bool>()).prop_flat_map(move |(keys, most, is_unique)| {
        let dropped = if drops { Fate::IsDropped } else { Fate::Finishes };
        let fate =
            prop_oneof![60 => Just(Fate::Finishes), 1 => Just(Fate::Hangs), 2 => Just(dropped)];
        let keys = collection::vec((0..keys, prop::bool::weighted(0.2)), most / 3..=most);
        let gap = u64::from(is_unique || !drops)..3;
        let records = collection::vec((gap, keys, fate), 0..500);
        let per_key = option::weighted(0.3, 1..40_usize);
        (records, per_key, option::weighted(0.3, 0..300_usize), any::<bool>()).prop_map(
            move |(records, per_key, limit, is_taken_after_drop)| {
                let mut position = 0;
                let log = records.into_iter().enumerate().map(|(id, (gap, keys, fate))| {
                    position += gap;
                    Record { id, position, keys, fate }
                });
                let [per_key, limit] = [per_key, limit].map(|it| it.filter(|_| drops));
                Case { log: log.collect(), is_unique, per_key, limit, is_taken_after_drop }
            },
        )
    })
}

impl Case {
    /// The records that finish, and the snapshot of that.
    fn first_run(&self) -> (BTreeSet<usize>, lockset::Snapshot) {
        let checkpoint =
            if self.is_unique { Checkpoint::for_unique_positions() } else { Checkpoint::new() };
        let first = run(&self.log, checkpoint, self.per_key);
        let snapshot =
            if self.is_taken_after_drop { first.snapshot_after_drop } else { first.snapshot };
        (first.finished, snapshot.limited_to(self.limit.unwrap_or(usize::MAX)))
    }
}

/// Every unfinished record must run again, and so must whatever follows a repeat on its keys.
fn check(log: &[Record], finished: &BTreeSet<usize>, again: &BTreeSet<usize>) {
    for (at, record) in log.iter().enumerate() {
        let mut repeats = log[..at].iter().filter(|earlier| again.contains(&earlier.id));
        if !finished.contains(&record.id) || repeats.any(|earlier| earlier.conflicts_with(record)) {
            assert!(again.contains(&record.id), "{record:?} was skipped");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: Some(Box::new(FileFailurePersistence::Direct("proptest-regressions/snapshots.txt"))),
        ..ProptestConfig::default()
    })]

    #[test]
    fn exactly_the_unfinished_records_run_again(case in cases(false)) {
        let (finished, snapshot) = case.first_run();
        let second = resume(&healed(&case.log), &snapshot);
        prop_assert!(!second.is_mismatched);
        prop_assert_eq!(second.finished, (0..case.log.len()).filter(|id| !finished.contains(id)).collect());
    }

    #[test]
    fn nothing_is_skipped_after_drops_refusals_and_shared_positions(case in cases(true)) {
        let (finished, snapshot) = case.first_run();
        let second = resume(&healed(&case.log), &snapshot);
        prop_assert!(!second.is_mismatched);
        check(&case.log, &finished, &second.finished);
    }

    #[test]
    fn nothing_is_skipped_if_records_have_gone_or_changed_their_keys(
        case in cases(true),
        changes in collection::vec((any::<prop::sample::Index>(), option::of(0..40_u32)), 1..6),
    ) {
        let (finished, snapshot) = case.first_run();
        let mut log = healed(&case.log);
        for (index, key) in changes {
            match (log.len(), key) {
                (0, _) => {}
                (len, Some(key)) => log[index.index(len)].keys = vec![(key, false)],
                (len, None) => _ = log.remove(index.index(len)),
            }
        }
        let mut last = resume(&log, &snapshot);
        if last.is_mismatched {
            last = resume(&log, &last.snapshot);
            prop_assert!(!last.is_mismatched);
        }
        check(&log, &finished, &last.finished);
    }
}
