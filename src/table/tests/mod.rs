//! The table against a plain model, over random sequences of operations.

mod apply;
mod compare;
mod keys;
mod model;
mod rig;

use proptest::prelude::*;
use proptest::test_runner::{FileFailurePersistence, RngSeed};
use proptest::{collection, option};

use super::{Nanos, Terms};
use rig::Rig;

const KEYS: u8 = 5;
const LOCKS: usize = 3;

/// A `lock` stands for the client that it has open, and a `pick` chooses among the records that
/// the operation applies to.
#[derive(Clone, Debug)]
enum Op {
    Request {
        lock: usize,
        claims: Vec<(u8, bool)>,
        starts_at_once: bool,
        has_room: bool,
    },
    Try {
        lock: usize,
        key: u8,
        shared: bool,
    },
    Withdraw {
        pick: usize,
        is_refusal: bool,
    },
    WithdrawStale {
        pick: usize,
    },
    Collect {
        lock: usize,
    },
    Listen {
        lock: usize,
        listens: bool,
    },
    Close {
        lock: usize,
    },
    Hold {
        pick: usize,
        action: Action,
    },
    /// An action on a hold that has ended.
    Stale {
        pick: usize,
        action: Action,
    },
    Unlock {
        key: u8,
        token_of: Option<usize>,
    },
    UnlockByToken {
        pick: usize,
    },
    Force {
        key: u8,
        token_of: Option<usize>,
    },
    Advance {
        by: Nanos,
    },
}

/// What a client can do with a hold.
#[derive(Clone, Copy, Debug)]
enum Action {
    Defer,
    Confirm,
    Start,
    Pause { delay: Option<Nanos> },
    Park,
    Detach,
    Renew,
    Watch,
    ExtendChunk { fits: bool },
    Release,
    Cancel,
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        3 => Just(Action::Defer),
        3 => Just(Action::Confirm),
        8 => Just(Action::Start),
        4 => option::weighted(0.8, 0..4_u64).prop_map(|delay| Action::Pause { delay }),
        2 => Just(Action::Park),
        4 => Just(Action::Detach),
        2 => Just(Action::Renew),
        3 => Just(Action::Watch),
        4 => proptest::bool::weighted(0.9).prop_map(|fits| Action::ExtendChunk { fits }),
        6 => Just(Action::Release),
        1 => Just(Action::Cancel),
    ]
}

fn op() -> impl Strategy<Value = Op> {
    let claim = || (0..KEYS, proptest::bool::weighted(0.3));
    let claims = prop_oneof![collection::vec(claim(), 1), collection::vec(claim(), 0..5)];
    let mostly = || proptest::bool::weighted(0.9);
    let pick = || 0..64_usize;
    let target = || (0..KEYS, option::of(pick()));
    prop_oneof![
        16 => (0..LOCKS, claims, any::<bool>(), mostly()).prop_map(
            |(lock, claims, starts_at_once, has_room)| {
                Op::Request { lock, claims, starts_at_once, has_room }
            }
        ),
        2 => (0..LOCKS, claim()).prop_map(|(lock, (key, shared))| Op::Try { lock, key, shared }),
        2 => (pick(), any::<bool>()).prop_map(|(pick, is_refusal)| Op::Withdraw { pick, is_refusal }),
        2 => pick().prop_map(|pick| Op::WithdrawStale { pick }),
        10 => (0..LOCKS).prop_map(|lock| Op::Collect { lock }),
        1 => (0..LOCKS, any::<bool>()).prop_map(|(lock, listens)| Op::Listen { lock, listens }),
        1 => (0..LOCKS).prop_map(|lock| Op::Close { lock }),
        36 => (pick(), action()).prop_map(|(pick, action)| Op::Hold { pick, action }),
        3 => (pick(), action()).prop_map(|(pick, action)| Op::Stale { pick, action }),
        4 => target().prop_map(|(key, token_of)| Op::Unlock { key, token_of }),
        1 => pick().prop_map(|pick| Op::UnlockByToken { pick }),
        4 => target().prop_map(|(key, token_of)| Op::Force { key, token_of }),
        5 => (0..4_u64).prop_map(|by| Op::Advance { by }),
    ]
}

#[derive(Clone, Debug)]
struct Options {
    runs_sections: bool,
    is_revocable: bool,
    lease: Option<Nanos>,
    max_wait: Option<Nanos>,
    per_key: Option<usize>,
    max_held: usize,
}

impl Options {
    fn terms(&self) -> Terms {
        Terms {
            // A client with a lease can always be told that it has ended.
            lease: self.lease.filter(|_| self.is_revocable),
            lease_starts_at_grant: !self.runs_sections,
            is_revocable: self.is_revocable,
            max_wait: self.max_wait,
            max_waiting_per_key: self.per_key.unwrap_or(usize::MAX),
            max_held: self.max_held,
            ..Terms::DEFAULT
        }
    }
}

prop_compose! {
    fn options()(
        runs_sections in any::<bool>(),
        is_revocable in proptest::bool::weighted(0.8),
        lease in option::weighted(0.5, 1..6_u64),
        max_wait in option::weighted(0.4, 1..6_u64),
        per_key in option::weighted(0.2, 1..4_usize),
        max_held in 1..4_usize,
    ) -> Options {
        Options { runs_sections, is_revocable, lease, max_wait, per_key, max_held }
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
        ops in collection::vec(op(), 0..200),
    ) {
        // A busy table samples next to nothing, and its holds then end by a shorter path.
        for sample_gap in [1, u64::MAX] {
            let mut rig = Rig::new(locks.iter().map(Options::terms));
            rig.table.sample_every(sample_gap);
            ops.iter().for_each(|op| rig.step(op.clone()));
            rig.wind_down();
        }
    }
}
