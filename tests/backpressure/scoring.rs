//! Scores the verdict on real pipelines, against what each workload was built to be.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use lockset::{LockSet, LockStreamExt, Locked, Place, Report, Verdict};
use tokio::time::{Instant, sleep, sleep_until};

use crate::workload::{Fate, Kind, Record, Shape, WINDOW, Workload};

/// The rules were tuned on seeds below 600.
const FRESH: u64 = 1_000_000;
/// More than any workload has keys, so that only keys limit the throughput.
const WORKERS: usize = 64;
const REPORTS_PER_WINDOW: f64 = 4.0;

async fn work(record: Record) {
    if record.fate == Fate::Hangs {
        std::future::pending::<()>().await;
    }
    sleep(Duration::from_secs_f64(record.hold)).await;
}

async fn pipeline(load: &Workload, set: &LockSet<usize>, source: impl Stream<Item = Record>) {
    let lock = source.lock_by(set, |record| record.key).max_waiting(load.limit);
    match load.shape {
        Shape::Process => lock.process(WORKERS, work).count().await,
        Shape::Pair => {
            let worked = lock.map(|locked| async move {
                work(*locked).await;
                locked
            });
            worked.buffer_unordered(WORKERS).unlock().count().await
        }
        Shape::Detached => {
            let replies = lock.map(Locked::detach).map(|(record, token)| async move {
                work(record).await;
                stream::iter(match record.fate {
                    Fate::RepliesTwice => vec![(record.key, token); 2],
                    Fate::RepliesWithWrongKey => vec![(record.key + 1_000, token)],
                    _ => vec![(record.key, token)],
                })
            });
            replies.buffer_unordered(WORKERS).flatten().unlock_by_token(set, |r| *r).count().await
        }
    };
}

struct Run {
    reports: Vec<(f64, Report<usize>)>,
    half_full_at: Option<f64>,
    full_at: Option<f64>,
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(load: &Workload) -> Run {
    let set = LockSet::new("scored");
    let start = Instant::now();
    let until = |at| sleep_until(start + Duration::from_secs_f64(at));
    let (half_full_at, full_at) = (Cell::new(None), Cell::new(None));
    let source = stream::iter(&load.records).then(async |record| {
        // Counted before the pause, so a mark is reached a record early rather than late.
        let level = set.metrics().waiting as usize + 1;
        until(record.at).await;
        for (reached_at, mark) in [(&half_full_at, load.limit / 2), (&full_at, load.limit)] {
            reached_at.set(reached_at.get().or((level >= mark).then_some(record.at)));
        }
        *record
    });
    let mut reports = Vec::new();
    let watch = async {
        let times = (1..).map(|tick| f64::from(tick) * WINDOW / REPORTS_PER_WINDOW);
        for at in times.take_while(|at| *at <= load.ends_at) {
            until(at).await;
            reports.push((at, set.report()));
            if full_at.get().is_some() && at > load.judged_at {
                break;
            }
        }
    };
    tokio::select! {
        biased;
        () = watch => {}
        () = pipeline(load, &set, source.chain(stream::pending())) => unreachable!(),
    }
    Run { reports, half_full_at: half_full_at.get(), full_at: full_at.get() }
}

fn is_right(load: &Workload, verdict: &Verdict<usize>) -> bool {
    match (load.kind, verdict) {
        (Kind::Overloaded, Verdict::Overloaded) => true,
        (Kind::HotKey, Verdict::HotKey { key, .. }) => *key == load.culprit,
        (Kind::Unmatched, Verdict::UnmatchedUnlocks { .. }) => true,
        (Kind::Stalled, Verdict::Stalled { holder, .. }) => {
            let place = match load.shape {
                Shape::Process => Place::Running,
                Shape::Pair => Place::Downstream,
                Shape::Detached => Place::Detached,
            };
            (holder.key, holder.place) == (load.culprit, place)
        }
        _ => false,
    }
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
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tried, missed } = self;
        let (hits, percent) = (tried - missed.len(), self.share() * 100.0);
        write!(f, "{hits} of {tried} ({percent:.1}%), missing seeds {missed:?}")
    }
}

#[derive(Default)]
struct Score {
    right: Tally,
    early: Tally,
    quiet: Tally,
    forecast: Tally,
    hot_forecast: Tally,
    forecast_errors: Vec<f64>,
}

impl Score {
    fn add(&mut self, seed: u64) {
        let load = Workload::new(seed);
        let Run { reports, half_full_at, full_at } = run(&load);
        let first_alarm = reports.iter().find(|(_, report)| !report.verdict.is_stable());
        if matches!(load.kind, Kind::Calm | Kind::NinetyPercent | Kind::Bursty) {
            self.quiet.count(seed, first_alarm.is_none());
            self.right.count(seed, first_alarm.is_none());
            return;
        }
        // An alarm during the healthy start is a wrong verdict, not an early one.
        let first_alarm = first_alarm.filter(|(at, _)| *at > load.onset);
        let (_, judged) = reports.iter().rfind(|(at, _)| *at <= load.judged_at).unwrap();
        self.right.count(seed, first_alarm.is_some() && is_right(&load, &judged.verdict));

        if let Some(half) = half_full_at.filter(|at| at - load.onset >= 3.0 * WINDOW) {
            self.early.count(seed, first_alarm.is_some_and(|(at, _)| *at < half));
        }
        if matches!(load.kind, Kind::Overloaded | Kind::HotKey) {
            // The forecast that comes with the first alarm, once a whole window shows the overload.
            let told = reports
                .iter()
                .find(|(at, report)| *at >= load.onset + WINDOW && !report.verdict.is_stable());
            let error = told.and_then(|(at, report)| {
                Some((report.time_until_full?.as_secs_f64() / (full_at? - at) - 1.0).abs())
            });
            let error = error.unwrap_or(f64::INFINITY);
            if load.kind == Kind::Overloaded {
                self.forecast.count(seed, error <= 0.2);
                self.forecast_errors.push(error);
            } else {
                self.hot_forecast.count(seed, error <= 0.2);
            }
        }
    }
}

fn meets_the_targets(seeds: Range<u64>) {
    let mut score = Score::default();
    seeds.for_each(|seed| score.add(seed));
    let Score { right, early, quiet, forecast, hot_forecast, forecast_errors: errors } = &mut score;
    errors.sort_by(f64::total_cmp);
    let (median, worst) = (errors[errors.len() / 2] * 100.0, errors[errors.len() - 1] * 100.0);
    println!("right verdict:                      {right}");
    println!("flagged before half full:           {early}");
    println!("stable, with no alarm:              {quiet}");
    println!("time until full within 20%:         {forecast}");
    println!("  its error: median {median:.1}%, worst {worst:.1}%");
    println!("the same, when one key is the load: {hot_forecast}");
    assert!(right.share() >= 0.95);
    assert!(early.share() == 1.0);
    assert!(quiet.share() >= 0.99);
    assert!(forecast.share() >= 0.95);
}

#[test]
fn the_verdict_meets_its_targets_on_20_workloads() {
    meets_the_targets(FRESH..FRESH + 20);
}

#[test]
#[ignore = "simulates millions of records, which is slow in a debug build"]
fn the_verdict_meets_its_targets_on_500_workloads() {
    meets_the_targets(FRESH..FRESH + 500);
}
