//! Several Locks and guards on one set, over random keys, limits, poll orders and drops.

mod history;
mod world;

use proptest::prelude::*;
use proptest::test_runner::{FileFailurePersistence, RngSeed};
use proptest::{collection, option};

use crate::support::{INTERFACES, Interface};
use world::World;

const LOCKS: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Options {
    interface: Interface,
    concurrency: usize,
    max_waiting: usize,
    max_held: usize,
    /// Turns on refusals: of a full buffer, and of a key with this many waiting.
    per_key: Option<usize>,
}

#[derive(Clone, Debug)]
struct Request {
    /// Each key, and whether it is shared.
    claims: Vec<(u8, bool)>,
    /// Whether its section ends at once.
    is_instant: bool,
}

#[derive(Clone, Debug)]
enum Op {
    Offer(usize, Request),
    OfferError(usize),
    /// Polls a Lock once, if it has been woken.
    Poll(usize),
    /// Polls until no Lock has been woken.
    Settle,
    /// Ends one of the sections that are running.
    Finish(usize),
    TryLock(u8),
    /// Drops a Lock, and starts another like it.
    Drop(usize),
}

prop_compose! {
    fn options()(
        interface in proptest::sample::select(&INTERFACES[..]),
        concurrency in 1..5_usize,
        max_waiting in 1..8_usize,
        max_held in 1..8_usize,
        per_key in option::weighted(0.25, 1..4_usize),
    ) -> Options {
        Options { interface, concurrency, max_waiting, max_held, per_key }
    }
}

fn op() -> impl Strategy<Value = Op> {
    let claim = || (0..5_u8, proptest::bool::weighted(0.2));
    let claims = prop_oneof![collection::vec(claim(), 1), collection::vec(claim(), 0..4)];
    let request = (claims, proptest::bool::weighted(0.3))
        .prop_map(|(claims, is_instant)| Request { claims, is_instant });
    prop_oneof![
        16 => (0..LOCKS, request).prop_map(|(lock, request)| Op::Offer(lock, request)),
        1 => (0..LOCKS).prop_map(Op::OfferError),
        14 => (0..LOCKS).prop_map(Op::Poll),
        3 => Just(Op::Settle),
        8 => (0..16_usize).prop_map(Op::Finish),
        2 => (0..5_u8).prop_map(Op::TryLock),
        1 => (0..LOCKS).prop_map(Op::Drop),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: Some(Box::new(FileFailurePersistence::Direct(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/proptest-regressions/typed.txt"
        )))),
        ..ProptestConfig::default()
    })]

    #[test]
    fn keys_stay_exclusive_and_in_order_and_nothing_is_lost_or_left(
        locks in collection::vec(options(), LOCKS),
        ops in collection::vec(op(), 0..150),
    ) {
        let mut world = World::new(&locks);
        ops.into_iter().for_each(|op| world.step(op));
        world.wind_down();
    }
}
