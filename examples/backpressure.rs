//! Drives a pipeline through healthy, overloaded, hot-key and lost-unlock phases on a virtual
//! clock, prints each change of verdict, and draws the run.
//!
//! `cargo run --example backpressure [-- PICTURE.svg]`

#[path = "backpressure/chart.rs"]
mod chart;

use std::path::PathBuf;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use lockset::{LockSet, LockStreamExt, Locked};
use tokio::time::{Instant, sleep, sleep_until};

const ACCOUNTS: u64 = 12;
const HOT_ACCOUNT: u64 = 7;
/// So each account can take 20 requests a second, and all of them 240.
const ROUND_TRIP: Duration = Duration::from_millis(50);
const MAX_WAITING: usize = 4_000;
const WINDOW: Duration = Duration::from_secs(5);

struct Phase {
    name: &'static str,
    seconds: u64,
    per_second: u64,
    hot_share: f64,
    loses_replies: bool,
}

const HEALTHY: Phase =
    Phase { name: "healthy", seconds: 30, per_second: 120, hot_share: 0.0, loses_replies: false };

const PHASES: [Phase; 5] = [
    HEALTHY,
    Phase { name: "too many requests", seconds: 40, per_second: 310, ..HEALTHY },
    Phase { seconds: 40, ..HEALTHY },
    Phase { name: "one busy account", seconds: 45, hot_share: 0.45, ..HEALTHY },
    Phase { name: "unlocks are lost", seconds: 30, loses_replies: true, ..HEALTHY },
];

/// Each request is only its account's number.
fn requests() -> impl Stream<Item = u64> {
    let (mut rng, mut due) = (fastrand::Rng::with_seed(1), Instant::now());
    let phases =
        PHASES.iter().flat_map(|phase| (0..phase.seconds * phase.per_second).map(move |_| phase));
    stream::iter(phases).then(move |phase| {
        due += Duration::from_secs(1) / phase.per_second as u32;
        let account = if rng.f64() < phase.hot_share { HOT_ACCOUNT } else { rng.u64(..ACCOUNTS) };
        async move {
            sleep_until(due).await;
            account
        }
    })
}

/// Stands for another service, whose reply unlocks the account.
async fn call(request: (u64, u64), answers_until: Instant) -> Option<(u64, u64)> {
    sleep(ROUND_TRIP).await;
    (Instant::now() < answers_until).then_some(request)
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> std::io::Result<()> {
    let path = std::env::args_os().nth(1).map_or("target/backpressure.svg".into(), PathBuf::from);
    let accounts = LockSet::<u64>::new("accounts").with_window(WINDOW).with_stall_after(WINDOW);
    let answered = PHASES.iter().take_while(|phase| !phase.loses_replies);
    let answers_until =
        Instant::now() + Duration::from_secs(answered.map(|phase| phase.seconds).sum());
    let pipeline = requests()
        .lock_by(&accounts, |account| *account)
        .named("requests")
        .max_waiting(MAX_WAITING)
        .map(Locked::detach)
        .map(move |request| call(request, answers_until))
        .buffer_unordered(256)
        .filter_map(std::future::ready)
        .unlock_by_token(&accounts, |reply| *reply);
    tokio::spawn(pipeline.count());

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

    let phases = PHASES.map(|phase| (phase.name, phase.seconds as usize));
    std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
    std::fs::write(&path, chart::draw(&reports, &phases, MAX_WAITING))?;
    println!("drew {}", path.display());
    Ok(())
}
