//! Every row: its target, its shapes and its contenders.

use keyed_lock::r#async::KeyedLock;
use lockable::LockPool;

use crate::harness::{Bench, Contender};
use crate::input::batches::{Batches, KeyType};
use crate::input::guards::{GuardJob, Key, lock_and_drop};
use crate::input::record::{NARROW, WIDE};
use crate::input::section::{PendingOnce, RoundTrip, Section};
use crate::input::shapes::{Keying, Shape, Shapes, Spread, UNIFORM, ZIPF};
use crate::peers::mutexes::{self, DashLocks};
use crate::peers::{self, arrow_rows, partitions, prio_graph, single_owner};
use crate::report::Row;
use crate::subject;

pub const TWO_KEYS: &str = "two-keys";
pub const SCALING_KEYS: u64 = 32;

type Lineup = Vec<Contender<Shape>>;

pub fn run_all(bench: &mut Bench, shapes: &Shapes) {
    typed_rows(bench, shapes);
    for threads in [1, 2] {
        let (integer, text) = (shapes.with(Keying::Integer), shapes.with(Keying::Text));
        guard_row(bench, "int", threads, &integer, |shape| shape.integers().collect());
        guard_row(bench, "text", threads, &text, |shape| shape.texts().collect());
    }
    arrow_rows(bench, shapes);
    scaling_row(bench);
    sleeping_rows(bench);
}

fn typed_rows(bench: &mut Bench, shapes: &Shapes) {
    let widths = typed_lineups::<NARROW>().into_iter().zip(typed_lineups::<WIDE>());
    for ((row, keying, narrow), (_, _, wide)) in widths {
        for shape in shapes.with(keying) {
            bench.compare(&row, &shape, if shape.wide { &wide } else { &narrow });
        }
    }
}

fn typed_lineups<const PAD: usize>() -> [(Row, Keying, Lineup); 5] {
    let against_crates = |lockset| {
        vec![
            Contender::lockset(lockset),
            Contender::peer("lockable", mutexes::process::<LockPool<u64>, PendingOnce, PAD>),
            dashmap::<PendingOnce, PAD>(),
        ]
    };
    let mut process = against_crates(subject::process::<PendingOnce, PAD>);
    process.extend([
        Contender::reference("no-lock", peers::no_lock::<PendingOnce, PAD>),
        Contender::reference("partitions", partitions::presplit::<PAD>),
    ]);
    let two_keys = vec![
        Contender::lockset(subject::process_two_keys::<PAD>),
        Contender::peer("prio-graph", prio_graph::process::<PAD>),
        #[cfg(feature = "solana")]
        Contender::peer("solana", peers::solana::process::<PAD>),
        Contender::reference("lockset-same-window", |shape: &Shape| {
            let mut shape = shape.clone();
            shape.max_waiting = peers::scheduler::WINDOW;
            subject::process_two_keys::<PAD>(&shape)
        }),
    ];
    [
        (Row::new("process", 2.0), Keying::Integer, process),
        (Row::new("single-owner", 0.9), Keying::Integer, against_hand_written::<PAD>()),
        (Row::new("lease", 1.0), Keying::Integer, against_crates(subject::process_leased::<PAD>)),
        (Row::new("pair", 1.3), Keying::Integer, against_crates(subject::pair::<PAD>)),
        (Row::new(TWO_KEYS, 3.0), Keying::Two, two_keys),
    ]
}

fn dashmap<S: Section, const PAD: usize>() -> Contender<Shape> {
    Contender::peer("dashmap", mutexes::process::<DashLocks<u64>, S, PAD>)
}

fn hand_written<S: Section, const PAD: usize>() -> Contender<Shape> {
    Contender::peer("hand-written", single_owner::process::<S, PAD>)
}

fn against_hand_written<const PAD: usize>() -> Lineup {
    vec![
        Contender::lockset(subject::process::<PendingOnce, PAD>),
        hand_written::<PendingOnce, PAD>(),
    ]
}

fn guard_row<K: Key>(
    bench: &mut Bench,
    key_name: &str,
    threads: usize,
    shapes: &[Shape],
    keys: fn(&Shape) -> Vec<K>,
) {
    let name = format!("guard-{key_name}-{threads}t");
    let row = Row { has_arrival_order: threads == 1, ..Row::new(name, 2.0) };
    let contenders = [
        Contender::lockset(subject::guards::<K>),
        Contender::peer("lockable", lock_and_drop::<K, LockPool<K>>),
        Contender::peer("keyed-lock", lock_and_drop::<K, KeyedLock<K>>),
        Contender::peer("dashmap", lock_and_drop::<K, DashLocks<K>>),
    ];
    // A guard has no record to be wide.
    for shape in shapes.iter().filter(|shape| !shape.wide) {
        bench.compare_on(&row, shape, || GuardJob { keys: keys(shape), threads }, &contenders);
    }
}

fn arrow_rows(bench: &mut Bench, shapes: &Shapes) {
    let contenders = [
        Contender::lockset(subject::arrow),
        Contender::peer("arrow-row", arrow_rows::lock_and_unlock),
    ];
    for (key_name, key_type, keying) in [
        ("int", KeyType::Integer, Keying::Integer),
        ("text", KeyType::Text, Keying::Text),
        ("composite", KeyType::Composite, Keying::Integer),
    ] {
        for rows in [64, 8_192] {
            let row = Row::new(format!("arrow-{key_name}-{rows}"), 2.0);
            for shape in shapes.with(keying) {
                bench.compare_on(
                    &row,
                    &shape,
                    || Batches::new(&shape, key_type, rows),
                    &contenders,
                );
            }
        }
    }
}

/// With fewer keys than slots, all the records are read, and wait, before most can run.
fn scaling_row(bench: &mut Bench) {
    let row = Row::new("scaling", None);
    let contenders =
        [Contender::lockset(subject::process_full_buffer), hand_written::<PendingOnce, NARROW>()];
    for (name, waiting) in [("1k", 1_000), ("30k", 30_000), ("1m", 1_000_000)] {
        let name = format!("{name}-waiting");
        let mut shape =
            Shape::generated(&name, Spread::Uniform(SCALING_KEYS), waiting, Keying::Integer, 11);
        shape.max_waiting = waiting;
        bench.compare(&row, &shape, &contenders);
    }
}

fn sleeping_rows(bench: &mut Bench) {
    let row = |name, target| Row { sleeps: true, ..Row::new(name, target) };
    let lockset = || Contender::lockset(subject::process::<RoundTrip, NARROW>);

    let uniform = Shape::generated("uniform", UNIFORM, 200_000, Keying::Integer, 12);
    let no_lock = Contender::peer("no-lock", peers::no_lock::<RoundTrip, NARROW>);
    bench.compare(&row("slow-no-lock", 0.97), &uniform, &[lockset(), no_lock]);
    let contenders = [
        lockset(),
        Contender::peer("64-deep", |shape| partitions::on_channels::<NARROW>(shape, 64)),
        Contender::peer("equal-memory", |shape: &Shape| {
            partitions::on_channels::<NARROW>(shape, shape.max_waiting / shape.concurrency)
        }),
    ];
    bench.compare(&row("slow-partitions", 1.0), &uniform, &contenders);

    // Short, because the peers serve the hottest key's 6.5% of it one round trip at a time.
    let zipf = Shape::generated("zipf", ZIPF, 40_000, Keying::Integer, 13);
    let contenders = [
        Contender::lockset(subject::process_chunks),
        hand_written::<RoundTrip, NARROW>(),
        dashmap::<RoundTrip, NARROW>(),
    ];
    bench.compare(&row("chunks", 10.0), &zipf, &contenders);
}
