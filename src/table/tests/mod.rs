//! The table against a plain model, over random sequences of operations.

mod compare;
mod model;
mod rig;

use proptest::prelude::*;
use proptest::test_runner::{FileFailurePersistence, RngSeed};
use proptest::{collection, option};

use super::{Nanos, Role, Terms};
use rig::Rig;

const KEYS: u8 = 5;
const LOCKS: usize = 3;

/// A `pick` chooses among the records that the operation applies to.
#[derive(Clone, Debug)]
enum Op {
    Request { lock: usize, claims: Vec<(u8, bool)> },
    Try { lock: usize, key: u8, shared: bool },
    Collect { lock: usize },
    Close { lock: usize },
    Release { pick: usize },
    ReleaseStale { pick: usize },
    Renew { pick: usize },
    Suspend { pick: usize, hands_back: bool },
    Detach { pick: usize },
    Unlock { key: u8, token_of: Option<usize> },
    Force { key: u8, token_of: Option<usize> },
    TurnAway { pick: usize },
    ExtendChunk { pick: usize },
    Advance { by: Nanos },
}

fn op() -> impl Strategy<Value = Op> {
    let claim = || (0..KEYS, proptest::bool::weighted(0.3));
    let claims = prop_oneof![collection::vec(claim(), 1), collection::vec(claim(), 0..5)];
    let pick = || 0..64_usize;
    let target = || (0..KEYS, option::of(pick()));
    prop_oneof![
        12 => (0..LOCKS, claims).prop_map(|(lock, claims)| Op::Request { lock, claims }),
        2 => (0..LOCKS, claim()).prop_map(|(lock, (key, shared))| Op::Try { lock, key, shared }),
        12 => (0..LOCKS).prop_map(|lock| Op::Collect { lock }),
        1 => (0..LOCKS).prop_map(|lock| Op::Close { lock }),
        6 => pick().prop_map(|pick| Op::Release { pick }),
        1 => pick().prop_map(|pick| Op::ReleaseStale { pick }),
        2 => pick().prop_map(|pick| Op::Renew { pick }),
        2 => (pick(), any::<bool>()).prop_map(|(pick, hands_back)| Op::Suspend { pick, hands_back }),
        4 => pick().prop_map(|pick| Op::Detach { pick }),
        5 => target().prop_map(|(key, token_of)| Op::Unlock { key, token_of }),
        2 => target().prop_map(|(key, token_of)| Op::Force { key, token_of }),
        1 => pick().prop_map(|pick| Op::TurnAway { pick }),
        3 => pick().prop_map(|pick| Op::ExtendChunk { pick }),
        3 => (0..4_u64).prop_map(|by| Op::Advance { by }),
    ]
}

#[derive(Clone, Debug)]
struct Options {
    role: Role,
    lease: Option<Nanos>,
    max_wait: Option<Nanos>,
    refuse_at: Option<usize>,
    per_key: Option<usize>,
    max_held: usize,
}

impl Options {
    fn terms(&self) -> Terms {
        Terms {
            // A lease is what makes a section cancellable.
            lease: self.lease.filter(|_| self.role != Role::Section { cancellable: false }),
            max_wait: self.max_wait,
            max_waiting: self.refuse_at.unwrap_or(1),
            refuse_when_full: self.refuse_at.is_some(),
            max_waiting_per_key: self.per_key.unwrap_or(usize::MAX),
            max_held: self.max_held,
            ..Terms::unlimited(self.role)
        }
    }
}

prop_compose! {
    fn options()(
        role in prop_oneof![
            Just(Role::Pair),
            Just(Role::Guard),
            any::<bool>().prop_map(|cancellable| Role::Section { cancellable }),
        ],
        lease in option::weighted(0.4, 1..6_u64),
        max_wait in option::weighted(0.4, 1..6_u64),
        refuse_at in option::weighted(0.2, 1..5_usize),
        per_key in option::weighted(0.2, 1..4_usize),
        max_held in 1..4_usize,
    ) -> Options {
        Options { role, lease, max_wait, refuse_at, per_key, max_held }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: Some(Box::new(FileFailurePersistence::Direct(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/proptest-regressions/table.txt"
        )))),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_table_does_what_the_model_does_and_ends_empty(
        locks in collection::vec(options(), LOCKS),
        ops in collection::vec(op(), 0..120),
    ) {
        for is_busy in [false, true] {
            let mut rig = Rig::new(locks.iter().map(Options::terms));
            rig.is_busy = is_busy;
            ops.iter().for_each(|op| rig.step(op.clone()));
            rig.wind_down();
        }
    }
}
