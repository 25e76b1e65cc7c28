//! Every row: its target, its shapes and its contenders.

use keyed_lock::r#async::KeyedLock;
use lockable::LockPool;

use crate::harness::threads::{PACED_RECORDS, flat_out, paced};
use crate::harness::{Bench, Contender};
use crate::input::batches::{Batches, KeyType};
use crate::input::guards::{GuardJob, Key, lock_and_drop};
use crate::input::record::{NARROW, WIDE};
use crate::input::section::{Compute, PendingOnce, RoundTrip, Section, SkewedCompute};
use crate::input::shapes::{Keying, Kind, Shape, Shapes, Spread, UNIFORM, ZIPF};
use crate::peers::mutexes::{self, DashLocks};
use crate::peers::spawned::{Partitions, TaskPerRecord};
use crate::peers::{self, arrow_rows, partitions, prio_graph, single_owner};
use crate::report::Row;
use crate::subject::{self, Blocking, Inline, Spawned};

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
    spawned_trivial_rows(bench, shapes);
    spawned_computing_rows(bench);
    spawned_latency_rows(bench);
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
        (Row::new("process", 3.0), Keying::Integer, process),
        (Row::new("single-owner", 0.9), Keying::Integer, against_hand_written::<PAD>()),
        (Row::new("lease", 1.0), Keying::Integer, against_crates(subject::process_leased::<PAD>)),
        (Row::new("pair", 1.5), Keying::Integer, against_crates(subject::pair::<PAD>)),
        (Row::new(TWO_KEYS, 1.3), Keying::Two, two_keys),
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
    let row = Row {
        has_arrival_order: threads == 1,
        ..Row::new(name, if key_name == "int" { 3.0 } else { 2.0 })
    };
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
    let lineup = || {
        [
            Contender::lockset(subject::arrow),
            Contender::peer("arrow-row", arrow_rows::lock_and_unlock),
        ]
    };
    let contenders = lineup();
    for (key_name, key_type, keying) in [
        ("int", KeyType::Integer, Keying::Integer),
        ("text", KeyType::Text, Keying::Text),
        ("composite", KeyType::Composite, Keying::Integer),
    ] {
        for (rows, target) in [(64, 1.3), (8_192, 2.5)] {
            let row = Row::new(format!("arrow-{key_name}-{rows}"), target);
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
    let mut with_floor = Vec::from(lineup());
    with_floor.push(Contender::reference("no-lock", arrow_rows::no_lock));
    // A key for all the rows would time only the writer, with a batch for each.
    for shape in shapes.with(Keying::Text).iter().filter(|shape| shape.kind == Kind::Judged) {
        let file = || Batches::new(shape, KeyType::Text, 8_192).into_parquet();
        bench.compare_on(&Row::new("parquet", 1.0), shape, file, &with_floor);
    }
    let has_queues = |shape: &&Shape| shape.kind == Kind::Judged && shape.name != "uniform";
    for shape in shapes.with(Keying::Integer).iter().filter(has_queues) {
        let batches = || {
            let mut batches = Batches::new(shape, KeyType::Integer, 8_192);
            batches.has_costly_sections = true;
            batches
        };
        bench.compare_on(&Row::new("arrow-chunks", 5.0), shape, batches, &contenders);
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

fn spawned_trivial_rows(bench: &mut Bench, shapes: &Shapes) {
    let tasks = Contender::peer("tasks", flat_out::<TaskPerRecord, PendingOnce>);
    let partitions = Contender::peer("partitions", flat_out::<Partitions, PendingOnce>);
    for (name, target, peer) in
        [("spawned-tasks", 2.0, tasks), ("spawned-partitions", 1.0, partitions)]
    {
        let contenders = [Contender::lockset(flat_out::<Spawned, PendingOnce>), peer];
        // These rows have one width of record and one limit on sections, which extra shapes vary.
        for shape in shapes.with(Keying::Integer).iter().filter(|shape| shape.kind != Kind::Extra) {
            bench.compare(&Row::new(name, target), shape, &contenders);
        }
    }
}

fn spawned_computing_rows(bench: &mut Bench) {
    let even = vec![
        Contender::lockset(flat_out::<Spawned, Compute>),
        Contender::peer("one-core", flat_out::<Inline, Compute>),
        Contender::reference("blocking", flat_out::<Blocking, Compute>),
        Contender::reference("tasks", flat_out::<TaskPerRecord, Compute>),
        Contender::reference("partitions", flat_out::<Partitions, Compute>),
    ];
    let skewed = vec![
        Contender::lockset(flat_out::<Spawned, SkewedCompute>),
        Contender::peer("partitions", flat_out::<Partitions, SkewedCompute>),
        Contender::reference("blocking", flat_out::<Blocking, SkewedCompute>),
        Contender::reference("tasks", flat_out::<TaskPerRecord, SkewedCompute>),
        Contender::reference("one-core", flat_out::<Inline, SkewedCompute>),
    ];
    for (name, target, contenders) in [("spawned-cpu", 1.8, even), ("spawned-skewed", 1.0, skewed)]
    {
        for (shape, spread) in [("uniform", UNIFORM), ("zipf", ZIPF)] {
            let shape = Shape::generated(shape, spread, 4_000, Keying::Integer, 14);
            bench.compare(&Row::new(name, target), &shape, &contenders);
        }
    }
}

fn spawned_latency_rows(bench: &mut Bench) {
    fn lineup<S: Section>(computes: bool) -> Lineup {
        let mut lineup = vec![
            Contender::lockset(paced::<Spawned, S>),
            Contender::peer("tasks", paced::<TaskPerRecord, S>),
            Contender::peer("partitions", paced::<Partitions, S>),
        ];
        if computes {
            lineup.push(Contender::reference("blocking", paced::<Blocking, S>));
            lineup.push(Contender::reference("one-core", paced::<Inline, S>));
        }
        lineup
    }
    let zipf = Shape::generated("zipf", ZIPF, PACED_RECORDS, Keying::Integer, 15);
    for (name, contenders) in [
        ("spawned-p99-trivial", lineup::<PendingOnce>(false)),
        ("spawned-p99-cpu", lineup::<Compute>(true)),
        ("spawned-p99-skewed", lineup::<SkewedCompute>(true)),
    ] {
        let row = Row { sleeps: true, is_latency: true, ..Row::new(name, None) };
        bench.compare(&row, &zipf, &contenders);
    }
}
