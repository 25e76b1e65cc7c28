//! Checks and times the contenders of one row on one shape.

pub mod audit;
pub mod executor;
pub mod threads;

use std::cell::LazyCell;
use std::env;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use regex::Regex;

use crate::input::shapes::Shape;
use crate::report::{Comparison, Role, Row, Timing};
use audit::Faults;

const SAMPLES: usize = 15;
/// Runs that mostly sleep hardly vary, but must be long for their last slow sections not to
/// count. Criterion's minimum of ten samples would spend minutes on them.
const SLEEPING_RUNS: usize = 3;

/// One way to do a row's job. `run` does it once and returns the time that counts.
pub struct Contender<I> {
    name: &'static str,
    role: Role,
    run: fn(&I) -> Duration,
}

impl<I> Contender<I> {
    pub fn lockset(run: fn(&I) -> Duration) -> Self {
        Self { name: "lockset", role: Role::Lockset, run }
    }

    pub fn peer(name: &'static str, run: fn(&I) -> Duration) -> Self {
        Self { name, role: Role::Peer, run }
    }

    pub fn reference(name: &'static str, run: fn(&I) -> Duration) -> Self {
        Self { name, role: Role::Reference, run }
    }
}

pub struct Bench {
    criterion: Criterion,
    filter: Option<Regex>,
    /// Options such as `--list` and `--profile-time` mean nothing to runs timed outside criterion.
    has_criterion_options: bool,
    results: Vec<Comparison>,
}

impl Bench {
    pub fn from_args() -> Self {
        let criterion = Criterion::default()
            .sample_size(SAMPLES)
            .warm_up_time(Duration::from_millis(60))
            .measurement_time(Duration::from_millis(400))
            .nresamples(2_000)
            .configure_from_args();
        let args: Vec<String> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
        let has_criterion_options = args.iter().any(|arg| arg.starts_with('-'));
        if has_criterion_options {
            eprintln!("With criterion options, the rows whose sections sleep do not run.");
        }
        let filter = args
            .first()
            .filter(|_| !has_criterion_options)
            .map(|filter| Regex::new(filter).expect("criterion accepted the filter"));
        Self { criterion, filter, has_criterion_options, results: Vec::new() }
    }

    pub fn finish(self) -> Vec<Comparison> {
        self.results
    }

    /// Compares contenders that read the shape as it is.
    pub fn compare(&mut self, row: &Row, shape: &Shape, contenders: &[Contender<Shape>]) {
        self.compare_on(row, shape, || shape.clone(), contenders);
    }

    /// Compares contenders on an input made from the shape, untimed and only if one of them runs.
    pub fn compare_on<I>(
        &mut self,
        row: &Row,
        shape: &Shape,
        prepare: impl FnOnce() -> I,
        contenders: &[Contender<I>],
    ) {
        let input = LazyCell::new(prepare);
        let mut timings = Vec::new();
        for contender in contenders {
            let id = format!("{}/{}/{}", row.name, shape.name, contender.name);
            if self.filter.as_ref().is_some_and(|filter| !filter.is_match(&id)) {
                continue;
            }
            let run = || (contender.run)(&input);
            let faults = LazyCell::new(|| check(&id, row, shape, contender.role, run));
            let checked_run = || {
                LazyCell::force(&faults);
                run()
            };
            let samples = if row.sleeps {
                self.sample_directly(&id, checked_run)
            } else {
                self.sample_with_criterion(row, shape, contender.name, checked_run)
            };
            if let Some(median) = median(samples) {
                let records = if row.is_latency { 1 } else { shape.len() };
                timings.push(Timing {
                    name: contender.name,
                    role: contender.role,
                    ns_per_record: median.as_nanos() as f64 / records as f64,
                    faults: *faults,
                });
            }
        }
        if !timings.is_empty() {
            self.results.push(Comparison {
                row: row.clone(),
                shape: shape.name.clone(),
                kind: shape.kind,
                timings,
            });
        }
    }

    fn sample_with_criterion(
        &mut self,
        row: &Row,
        shape: &Shape,
        name: &str,
        run: impl Fn() -> Duration,
    ) -> Vec<Duration> {
        let mut samples = Vec::new();
        let mut group = self.criterion.benchmark_group(format!("{}/{}", row.name, shape.name));
        group.sampling_mode(SamplingMode::Flat);
        group.throughput(Throughput::Elements(shape.len() as u64));
        // Taken here and not from criterion's files, where an earlier run's figures also lie.
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|runs| {
                let first = samples.len();
                samples.extend((0..runs).map(|_| run()));
                samples[first..].iter().sum()
            });
        });
        group.finish();
        samples
    }

    fn sample_directly(&self, id: &str, run: impl Fn() -> Duration) -> Vec<Duration> {
        if self.has_criterion_options {
            return Vec::new();
        }
        let samples: Vec<_> = (0..SLEEPING_RUNS).map(|_| run()).collect();
        println!("{id}\n{:24}runs:   {samples:.3?}\n", "");
        samples
    }
}

/// A peer's faults go in the table. Any of lockset's end the run.
fn check(id: &str, row: &Row, shape: &Shape, role: Role, run: impl Fn() -> Duration) -> Faults {
    let mut faults =
        audit::check(shape.keys(), run).unwrap_or_else(|error| panic!("{id}: {error}"));
    faults.reordered &= row.has_arrival_order;
    assert!(role != Role::Lockset || faults == Faults::default(), "{id}: {faults:?}");
    faults
}

fn median(mut samples: Vec<Duration>) -> Option<Duration> {
    samples.sort_unstable();
    samples.get(samples.len() / 2).copied()
}
