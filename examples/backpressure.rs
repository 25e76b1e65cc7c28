//! Drives a pipeline through an overload, a hot key, a hung database and a retry storm on a virtual
//! clock, prints each change of verdict, and draws the run.
//!
//! `cargo run --example backpressure [-- PICTURE.svg]`

#[path = "backpressure/chart.rs"]
mod chart;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{LockSet, LockStreamExt};
use tokio::time::{Instant, sleep, sleep_until};

const ACCOUNTS: u64 = 100_000;
const HOT_ACCOUNT: u64 = 7;
const WORKERS: usize = 12;
/// So each account can take 20 requests a second, and all the workers 240.
const ROUND_TRIP: Duration = Duration::from_millis(50);
const WINDOW: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Database {
    Up,
    Hung,
    Failing,
}

struct Phase {
    name: &'static str,
    seconds: u64,
    per_second: u64,
    hot_share: f64,
    database: Database,
}

const HEALTHY: Phase =
    Phase { name: "", seconds: 20, per_second: 100, hot_share: 0.0, database: Database::Up };

const PHASES: [Phase; 9] = [
    Phase { name: "healthy", ..HEALTHY },
    Phase { name: "too many", seconds: 25, per_second: 310, ..HEALTHY },
    Phase { seconds: 25, ..HEALTHY },
    Phase { name: "busy account", seconds: 30, hot_share: 0.4, ..HEALTHY },
    Phase { seconds: 35, ..HEALTHY },
    Phase { name: "hung database", seconds: 32, database: Database::Hung, ..HEALTHY },
    Phase { seconds: 35, ..HEALTHY },
    Phase { name: "retry storm", seconds: 25, database: Database::Failing, ..HEALTHY },
    Phase { seconds: 30, ..HEALTHY },
];

/// When each request arrives, and its account.
fn schedule(start: Instant) -> Vec<(Instant, u64)> {
    let (mut rng, mut due) = (fastrand::Rng::with_seed(1), start);
    let phases = PHASES.iter().flat_map(|it| (0..it.seconds * it.per_second).map(move |_| it));
    let request = |phase: &Phase| {
        due += Duration::from_secs(1) / phase.per_second as u32;
        (due, if rng.f64() < phase.hot_share { HOT_ACCOUNT } else { rng.u64(..ACCOUNTS) })
    };
    phases.map(request).collect()
}

/// Stands for a queue in another service: the requests, and how many have come and not been read.
fn requests(start: Instant) -> (impl Stream<Item = u64>, impl Fn() -> Option<u64>) {
    let (sender, receiver) = futures::channel::mpsc::unbounded();
    let unread = Arc::new(AtomicU64::new(0));
    let (sent, read) = (unread.clone(), unread.clone());
    tokio::spawn(async move {
        for (due, account) in schedule(start) {
            sleep_until(due).await;
            sent.fetch_add(1, Relaxed);
            _ = sender.unbounded_send(account);
        }
    });
    let requests = receiver.inspect(move |_| _ = read.fetch_sub(1, Relaxed));
    (requests.chain(stream::pending()), move || Some(unread.load(Relaxed)))
}

async fn query(start: Instant) -> Result<(), &'static str> {
    let mut ends_at = start;
    let phase = PHASES.iter().find(|phase| {
        ends_at += Duration::from_secs(phase.seconds);
        Instant::now() < ends_at
    });
    let database = phase.map_or(Database::Up, |phase| phase.database);
    if database == Database::Hung {
        sleep_until(ends_at).await;
    }
    sleep(ROUND_TRIP).await;
    if database == Database::Failing { Err("too many connections") } else { Ok(()) }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> std::io::Result<()> {
    let path = std::env::args_os().nth(1).map_or("target/backpressure.svg".into(), PathBuf::from);
    let accounts = LockSet::<u64>::new("accounts").with_window(WINDOW).with_stall_after(WINDOW);
    let start = Instant::now();
    let (requests, unread) = requests(start);
    let posted = requests
        .lock_by(&accounts, |account| *account)
        .named("requests")
        .max_waiting(800)
        .lag(unread)
        .try_process(WORKERS, move |_account, _attempt| query(start))
        .retry(ConstantBuilder::new().without_max_times(), |_| true)
        .spawned();
    tokio::spawn(posted.count());

    let seconds: u64 = PHASES.iter().map(|phase| phase.seconds).sum();
    let mut each_second = accounts.reports(Duration::from_secs(1)).take(seconds as usize + 1);
    let (mut reports, mut last_kind) = (Vec::new(), "");
    while let Some(report) = each_second.next().await {
        if report.verdict.kind() != last_kind {
            last_kind = report.verdict.kind();
            println!("at {} s, {report}\n", reports.len());
        }
        reports.push(report);
    }

    for kind in ["saturated", "hot_key", "stalled", "failing"] {
        assert!(reports.iter().any(|report| report.verdict.kind() == kind), "it was never {kind}");
    }
    assert_eq!(last_kind, "stable");

    let phases = PHASES.map(|phase| (phase.name, phase.seconds as usize));
    std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
    std::fs::write(&path, chart::draw(&reports, &phases))?;
    println!("drew {}", path.display());
    Ok(())
}
