//! Scores the findings on real pipelines, against what each workload was built to be.
//!
//! `LOCKSET_WORKLOADS=n` sets the size of the long round, and `LOCKSET_SEED=n` its first seed. A
//! round of one prints each change of verdict.

mod pipeline;
mod traffic;
mod workload;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use lockset::{Blockage, CheckpointBlockage, Place, Report, Verdict};
use pipeline::{REPORTS_PER_WINDOW, Run, Sighting};
use workload::{FAULTY_KEY, Kind, MIX, STUCK_KEY, Shape, WINDOW, Workload};

/// The rules were tuned on seeds below 10,000.
const FRESH: u64 = 3_000_000;

/// Whether the first finding names the fault, with the right key and cause.
fn is_right(load: &Workload, report: &Report<usize>) -> bool {
    let place = match load.shape {
        _ if load.kind == Kind::DeadKey => Place::BackingOff,
        Shape::Inline | Shape::Spawned => Place::Running,
        Shape::Pair => Place::Downstream,
        Shape::Detached => Place::Detached,
    };
    let hot_keys = report.findings.iter().filter_map(|finding| match finding.verdict {
        Verdict::HotKey { key, .. } => Some(key),
        _ => None,
    });
    let faulty_hot_keys = hot_keys.filter(|key| *key >= FAULTY_KEY).count();
    match (load.kind, &report.verdict) {
        (Kind::Overloaded, Verdict::Overloaded)
        | (Kind::Saturated, Verdict::Saturated { .. })
        | (Kind::Unmatched, Verdict::UnmatchedUnlocks { .. }) => true,
        (Kind::HotKey, Verdict::HotKey { key, .. }) => *key == FAULTY_KEY,
        (Kind::FourHotKeys, Verdict::HotKey { .. }) => faulty_hot_keys == 4,
        (Kind::OneHangs | Kind::DeadKey, Verdict::Stalled { holder, .. }) => {
            (holder.key, holder.place) == (FAULTY_KEY, place)
        }
        (Kind::AllHang, Verdict::Stalled { holder, .. }) => holder.place == place,
        (Kind::Failing, Verdict::Failing { errors, leases_ended, .. }) => errors > leases_ended,
        (Kind::LeasesEnd, Verdict::Failing { errors, leases_ended, .. }) => errors < leases_ended,
        (Kind::InputError, Verdict::InputBlocked { cause: Blockage::InputError, .. })
        | (Kind::FullWindow, Verdict::InputBlocked { cause: Blockage::OrderingWindow, .. })
        | (Kind::ConsumerStops, Verdict::InputBlocked { cause: Blockage::Consumer, .. })
        | (
            Kind::DroppedError,
            Verdict::CheckpointStuck { cause: CheckpointBlockage::Dropped, .. },
        ) => true,
        // In the pair the sections are downstream, and stop with the consumer.
        (Kind::ConsumerStops, Verdict::Stalled { holder, .. }) => {
            holder.place == Place::Unpolled || (holder.place == place && place != Place::Running)
        }
        _ => false,
    }
}

fn names_the_stuck_key(report: &Report<usize>) -> bool {
    (report.findings.iter())
        .any(|it| matches!(&it.verdict, Verdict::Stalled { holder, .. } if holder.key == STUCK_KEY))
}

#[derive(Default)]
struct Tally {
    tried: usize,
    missed: Vec<u64>,
}

impl Tally {
    fn count(&mut self, seed: u64, is_hit: bool) {
        self.tried += 1;
        self.missed.extend((!is_hit).then_some(seed));
    }

    fn share(&self) -> f64 {
        1.0 - self.missed.len() as f64 / self.tried as f64
    }

    /// Whether it is within two standard errors of the target, since a short round has few of each kind.
    fn may_meet(&self, target: f64) -> bool {
        self.share() >= target - 2.0 * (target * (1.0 - target) / self.tried as f64).sqrt()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tried, missed } = self;
        let (hits, percent) = (tried - missed.len(), self.share() * 100.0);
        write!(f, "{hits} of {tried} ({percent:.1}%), missing {:?}", &missed[..missed.len().min(8)])
    }
}

#[derive(Default)]
struct Score {
    by_kind: BTreeMap<Kind, Tally>,
    right: Tally,
    both: Tally,
    never_silent: Tally,
    early: Tally,
    quiet: Tally,
    forecast: Tally,
    hot_forecast: Tally,
}

impl Score {
    fn of(seeds: Range<u64>, highest_rate: f64) -> Self {
        let mut score = Self::default();
        for seed in seeds.clone() {
            let load = Arc::new(Workload::new(seed, highest_rate));
            let run = pipeline::run(load.clone());
            if seeds.end - seeds.start == 1 {
                describe(&load, &run);
            }
            score.add(seed, &load, &run);
        }
        score
            .by_kind
            .iter()
            .for_each(|(kind, tally)| println!("{:14} {tally}", format!("{kind:?}")));
        println!("right first finding:                {}", score.right);
        println!("  and the second, of two faults:    {}", score.both);
        println!("never stable while nothing is done: {}", score.never_silent);
        println!("flagged before half full:           {}", score.early);
        println!("healthy, with no alarm:             {}", score.quiet);
        println!("time until full within 20%:         {}", score.forecast);
        println!("  the same, with hot keys:          {}", score.hot_forecast);
        score
    }

    fn add(&mut self, seed: u64, load: &Workload, run: &Run) {
        let sightings = &run.sightings;
        let is_alarm = |sighting: &&Sighting| !sighting.report.verdict.is_stable();
        let first_alarm = sightings.iter().find(is_alarm).map(|alarm| alarm.at);
        let spans = sightings
            .windows(2 * REPORTS_PER_WINDOW + 1)
            .map(|span| (&span[0], &span[span.len() - 1]));
        let outages: Vec<_> = spans
            .filter(|(then, now)| now.done == then.done && then.arrived > now.done + now.given_up)
            .collect();
        if !outages.is_empty() {
            self.never_silent.count(seed, outages.iter().all(|(_, now)| is_alarm(now)));
        }
        if load.kind.is_healthy() {
            self.quiet.count(seed, first_alarm.is_none());
            return self.by_kind.entry(load.kind).or_default().count(seed, first_alarm.is_none());
        }

        // An alarm during the healthy start is a wrong verdict, not an early one.
        let first_alarm = first_alarm.filter(|at| *at >= load.onset);
        let judged = &sightings.iter().rfind(|it| it.at <= load.judged_at).unwrap().report;
        let is_right = first_alarm.is_some() && is_right(load, judged);
        self.right.count(seed, is_right);
        self.by_kind.entry(load.kind).or_default().count(seed, is_right);
        if load.has_second_fault {
            self.both.count(seed, is_right && names_the_stuck_key(judged));
        }
        let forecast = match load.kind {
            Kind::Overloaded => &mut self.forecast,
            Kind::HotKey | Kind::FourHotKeys => &mut self.hot_forecast,
            _ => return,
        };
        let is_about_queues = |it: &&Sighting| {
            let mut kinds = it.report.findings.iter().map(|finding| finding.verdict.kind());
            kinds.any(|kind| ["overloaded", "hot_key"].contains(&kind))
        };
        if let Some(half) = run.half_full_at.filter(|at| at - load.onset >= 3.0 * WINDOW) {
            self.early
                .count(seed, sightings.iter().find(is_about_queues).is_some_and(|it| it.at < half));
        }
        // The forecast that comes with the first alarm, once a whole window shows the overload.
        let told = sightings.iter().filter(|it| it.at >= load.onset + WINDOW).find(is_about_queues);
        let error = told.and_then(|told| {
            Some(told.report.time_until_full?.as_secs_f64() / (run.full_at? - told.at) - 1.0)
        });
        forecast.count(seed, error.is_some_and(|error| error.abs() <= 0.2));
    }
}

fn describe(load: &Workload, run: &Run) {
    println!("{}", format!("{load:?}").split(", records").next().unwrap());
    let kinds =
        |it: &Sighting| it.report.findings.iter().map(|it| it.verdict.kind()).collect::<Vec<_>>();
    for alike in run.sightings.chunk_by(|one, next| kinds(one) == kinds(next)) {
        println!("at {} s, {}", alike[0].at, alike[0].report);
    }
    println!("full at {:?}", run.full_at);
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("the setting is a whole number"))
}

#[test]
fn each_kind_of_workload_gets_its_finding() {
    let score = Score::of(0..2 * MIX.len() as u64, 50.0);
    assert!(score.right.share() >= 0.9 && score.quiet.share() >= 0.9);
    assert!(score.never_silent.tried > 0 && score.never_silent.missed.is_empty());
}

#[test]
#[ignore = "simulates millions of records, which is slow in a debug build"]
fn the_findings_meet_their_targets() {
    let first = setting("LOCKSET_SEED").unwrap_or(FRESH);
    let score = Score::of(first..first + setting("LOCKSET_WORKLOADS").unwrap_or(230), 2_000.0);
    assert!(score.never_silent.missed.is_empty());
    assert!(score.right.may_meet(0.95) && score.quiet.may_meet(0.99));
    assert!(score.forecast.may_meet(0.9) && score.hot_forecast.may_meet(0.9));
}
