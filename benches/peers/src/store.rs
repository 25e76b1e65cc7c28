//! Times locks in a store beside PostgreSQL's advisory locks. `docs/store.md` has the method.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, fs};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use lockset::store::Store;
use lockset::store::tokio_postgres::{self, Client, NoTls};
use lockset::{LockSet, LockStreamExt};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const ADVISORY_CLIENTS: i64 = 16;
const RUN: Duration = Duration::from_secs(2);
const RUNS: usize = 3;
const WIDE: usize = 4096;
const NARROW: usize = 256;
const LATENCY_SAMPLES: usize = 200;
const SUSTAINED_RUN: Duration = Duration::from_secs(10);
/// Set, to the store's address, in the process that locks are handed over to.
const SUCCESSOR: &str = "LOCKSET_BENCH_SUCCESSOR";

#[tokio::main]
async fn main() -> Result<()> {
    if let Ok(address) = env::var(SUCCESSOR) {
        return succeed(&address).await;
    }
    let url = env::var("LOCKSET_TEST_POSTGRES")
        .map_err(|_| "set LOCKSET_TEST_POSTGRES to what `.ci/postgres start DIR` prints")?;
    // Neither side pays for TLS.
    let url = format!("{}?sslmode=disable", url.split('?').next().unwrap_or_default());
    if env::args().any(|argument| argument == "sustained") {
        return sustain(&url).await;
    }
    let directory = env::temp_dir().join(format!("lockset-bench-{}", std::process::id()));
    fs::create_dir(&directory)?;
    let compared = compare(&url, &directory.join("locks.db").display().to_string()).await;
    fs::remove_dir_all(directory)?;
    compared
}

async fn compare(url: &str, path: &str) -> Result<()> {
    let (postgres, sqlite) = (Store::open(url).await?, Store::open(path).await?);
    let streams = [("PostgreSQL", &postgres), ("SQLite", &sqlite)]
        .map(|(name, store)| [(name, store, WIDE), (name, store, NARROW)])
        .concat();
    // In turns, so that a change in the machine's load falls on all alike.
    let (mut advisory, mut rates) = (Vec::new(), vec![Vec::new(); streams.len()]);
    for _ in 0..RUNS {
        advisory.push(advisory_rate(url).await?);
        for (rates, &(_, store, concurrency)) in rates.iter_mut().zip(&streams) {
            rates.push(stream_rate(store, concurrency, RUN).await?);
        }
    }
    let advisory = percentile(&mut advisory, 50);
    println!("| | pairs a second | ratio |\n|---|--:|--:|");
    println!("| advisory locks, {ADVISORY_CLIENTS} clients | {advisory:.0} | 1.0 |");
    for (rates, (name, _, concurrency)) in rates.iter_mut().zip(streams) {
        let rate = percentile(rates, 50);
        println!("| {name}, `process({concurrency}, ..)` | {rate:.0} | {:.1} |", rate / advisory);
    }

    println!("\n| | median, ms | 99th percentile, ms |\n|---|--:|--:|");
    for (name, store, address) in [("PostgreSQL", &postgres, url), ("SQLite", &sqlite, path)] {
        let rows = [
            ("one lock", lock_times(store).await?),
            ("hand-over", hand_overs(store, address).await?),
        ];
        for (what, mut times) in rows {
            let [median, tail] = [50, 99].map(|rank| percentile(&mut times, rank) * 1e3);
            println!("| {name}, {what} | {median:.2} | {tail:.2} |");
        }
    }
    Ok(())
}

/// Shows whether dead rows slow the store down, or its tables keep growing.
async fn sustain(url: &str) -> Result<()> {
    let (store, client) = (Store::open(url).await?, connect(url).await?);
    println!("| after, s | pairs a second | holds and their indexes, MB |\n|--:|--:|--:|");
    for run in 1..=6 {
        let rate = stream_rate(&store, WIDE, SUSTAINED_RUN).await?;
        let size = client.query_one("SELECT pg_total_relation_size('lockset_holds')", &[]).await?;
        let megabytes = size.get::<_, i64>(0) as f64 / 1e6;
        println!("| {} | {rate:.0} | {megabytes:.1} |", (SUSTAINED_RUN * run).as_secs());
    }
    Ok(())
}

fn percentile(samples: &mut [f64], rank: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * rank / 100]
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn advisory_rate(url: &str) -> Result<f64> {
    let clients = try_join_all((0..ADVISORY_CLIENTS).map(|_| connect(url))).await?;
    let began = Instant::now();
    let tasks = clients.into_iter().zip(0..).map(|(client, first_key): (_, i64)| {
        tokio::spawn(async move {
            let lock = client.prepare("SELECT pg_advisory_lock($1)").await?;
            let unlock = client.prepare("SELECT pg_advisory_unlock($1)").await?;
            let mut pairs = 0;
            while began.elapsed() < RUN {
                let key = first_key + pairs * ADVISORY_CLIENTS;
                client.execute(&lock, &[&key]).await?;
                client.execute(&unlock, &[&key]).await?;
                pairs += 1;
            }
            Ok(pairs)
        })
    });
    let pairs: Result<i64> = try_join_all(tasks).await?.into_iter().sum();
    Ok(pairs? as f64 / began.elapsed().as_secs_f64())
}

async fn stream_rate(store: &Store, concurrency: usize, time: Duration) -> Result<f64> {
    let (keys, began) = (LockSet::<u64>::new("keys"), Instant::now());
    let first_key = since_1970().as_micros() as u64;
    let pairs = stream::iter(first_key..)
        .take_while(|_| std::future::ready(began.elapsed() < time))
        .lock_by(&keys, |key| *key)
        .on_store(store)
        .process(concurrency, |_| async {})
        .try_fold(0_u64, |pairs, ()| async move { Ok(pairs + 1) })
        .await?;
    // This is committed with the last releases, or after them.
    store.lock("last").await?.unlock().await?;
    Ok(pairs as f64 / began.elapsed().as_secs_f64())
}

async fn lock_times(store: &Store) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for _ in 0..LATENCY_SAMPLES {
        let began = Instant::now();
        let guard = store.lock("single").await?;
        times.push(began.elapsed().as_secs_f64());
        guard.unlock().await?;
    }
    Ok(times)
}

/// The times from dropping a guard here to its grant in another process that was waiting.
async fn hand_overs(store: &Store, address: &str) -> Result<Vec<f64>> {
    let mut command = Command::new(env::current_exe()?);
    let mut successor =
        command.env(SUCCESSOR, address).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut orders, grants) =
        successor.stdin.take().zip(successor.stdout.take()).ok_or("no pipes")?;
    let (mut grants, mut times) = (BufReader::new(grants).lines(), Vec::new());
    for _ in 0..LATENCY_SAMPLES {
        let guard = store.lock("baton").await?;
        writeln!(orders)?;
        while store.check("baton").await?.queue.is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
        let released_at = since_1970();
        drop(guard);
        let granted_at = grants.next().ok_or("the other process has ended")??.parse()?;
        times.push(Duration::from_nanos(granted_at).saturating_sub(released_at).as_secs_f64());
    }
    drop(orders);
    successor.wait()?;
    Ok(times)
}

async fn succeed(address: &str) -> Result<()> {
    let store = Store::open(address).await?;
    for _ in std::io::stdin().lines() {
        let guard = store.lock("baton").await?;
        let granted_at = since_1970();
        guard.unlock().await?;
        println!("{}", granted_at.as_nanos());
    }
    Ok(())
}

fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
