//! A seeded simulation of several Locks and guards on one set, on a virtual clock.
//!
//! Each seed picks its own options and faults, takes random steps while a model checks the
//! promises, and then stops the faults, after which everything must drain. The set is of typed
//! keys or of Arrow rows, and a Lock may be on a fake store, or read partitions that are revoked.
//!
//! `LOCKSET_SEED=n` replays one seed, and `LOCKSET_STEPS=n` sets the length of the whole round.

mod actors;
#[cfg(feature = "spill")]
mod backlog;
#[cfg(feature = "arrow")]
mod batches;
mod fairness;
mod faults;
mod holds;
mod locks;
mod model;
mod outages;
mod partitions;
mod plan;
mod polling;
mod request;
mod section;
mod set;
mod simulation;
mod source;
mod store;

use std::collections::BTreeMap;
use std::panic::{UnwindSafe, catch_unwind, resume_unwind};

use model::Summary;
use simulation::Simulation;

const STEPS_PER_SEED: u64 = 1_000;
const QUICK_STEPS: u64 = 150_000;

/// A round that never saw one of these has not tested it.
const MUST_HAPPEN: &[&str] = &[
    "TimedOut",
    "BufferFull",
    "KeyFull",
    "LeaseEnded",
    "Forced",
    "Drained",
    "failed for good",
    "retried",
    "chunk of several",
    "readers together",
    "panic",
    "input error",
    "outage reported",
    "operator dropped",
    "wait given up",
    "late unlock",
    "renewed",
    "late renewal",
    "unlock by token",
    "checkpoint moved",
    "ordered output",
    "guard joined again",
    "force: Released",
    "force: Cancelling",
    "force: NotCancellable",
    "waited for its turn",
    "input waited for its turn",
    "retry went first",
    "retry took a spare worker",
    "granted at store",
    "queued at store",
    "Waiting lost store aloud",
    "Waiting lost store silently",
    "Running lost store aloud",
    "Running lost store silently",
    "Stopped lost store aloud",
    "Stopped lost store silently",
    "Held lost store aloud",
    "Held lost store silently",
    "store: passed downstream",
    "store: section",
    "store: retried",
    "store: chunk of several",
    "store: KeyTooLong",
    "store: TimedOut",
    "store: Drained",
    "store: operator dropped",
    "partition revoked under a section",
    "partition cancelled under a section",
    "revoked during a round",
    "Waiting dropped with its partition",
    "Stopped dropped with its partition",
];

const MUST_HAPPEN_WITH_ARROW: &[&str] = &[
    "Arrow: passed downstream",
    "Arrow: section",
    "Arrow: batch of several keys",
    "Arrow: chunk of several",
    "Arrow: retried",
    "Arrow: failed for good",
    "Arrow: ordered output",
    "Arrow: checkpoint moved",
    "Arrow: Drained",
    "Arrow: LeaseEnded",
    "Arrow: Forced",
    "Arrow: waited for its turn",
    "store: batch of several keys",
    "some rows unlocked",
];

fn run(seed: u64) -> Summary {
    on_virtual_clock(seed, "promises", || async { Simulation::new(seed).run(STEPS_PER_SEED).await })
}

/// Runs one seed of `test`, and says how to replay that if it fails.
fn on_virtual_clock<F: Future>(
    seed: u64,
    test: &str,
    run: impl FnOnce() -> F + UnwindSafe,
) -> F::Output {
    catch_unwind(|| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        // One Tokio task stands for many here, so its budget must not apply.
        runtime.block_on(tokio::task::unconstrained(run()))
    })
    .unwrap_or_else(|panic| {
        eprintln!("replay with: LOCKSET_SEED={seed} cargo test --test simulation {test}");
        resume_unwind(panic)
    })
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("the setting is a whole number"))
}

#[test]
fn promises_hold_under_faults_and_everything_drains() {
    if let Some(seed) = setting("LOCKSET_SEED") {
        return println!("{:#?}", run(seed));
    }
    let steps = setting("LOCKSET_STEPS").unwrap_or(QUICK_STEPS);
    let mut events = BTreeMap::<String, u64>::new();
    for seed in 0..steps.div_ceil(STEPS_PER_SEED) {
        for (event, count) in run(seed).events {
            *events.entry(event).or_default() += count;
        }
    }
    println!("{steps} steps: {events:#?}");
    let with_arrow = MUST_HAPPEN_WITH_ARROW.iter().filter(|_| cfg!(feature = "arrow"));
    for &event in MUST_HAPPEN.iter().chain(with_arrow) {
        assert!(events.contains_key(event), "the round never saw {event:?}");
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    for seed in 0..5 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed).digest, run(seed + 1).digest);
    }
}
