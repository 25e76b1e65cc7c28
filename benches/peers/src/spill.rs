//! Times a backlog on disk. Each run is a process of its own, so that its peak memory can be read.
//! An argument picks the rows whose names contain it.

use std::future::{pending, ready};
use std::hint::black_box;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, StringArray, UInt32Array};
use arrow_schema::ArrowError;
use futures::{FutureExt, Stream, StreamExt, stream};
use lockset::arrow::{BatchLockSet, BatchStreamExt};
use lockset::spill::Backlog;
use lockset::{LockSet, LockStreamExt};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

const MILLION: u32 = 1_000_000;
const RUN: &str = "LOCKSET_SPILL_RUN";

/// 256 bytes.
#[derive(Serialize, Deserialize)]
struct Event {
    id: u32,
    key: u32,
    body: String,
}

fn event(id: u32, key: u32) -> Event {
    static BODY: &str = match str::from_utf8(&[b'x'; 248]) {
        Ok(body) => body,
        Err(_) => unreachable!(),
    };
    Event { id, key, body: BODY.into() }
}

fn scatter(id: u32) -> u32 {
    (u64::from(id).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

async fn take<T, E: std::fmt::Debug>(outputs: impl Stream<Item = Result<T, E>>, count: u32) {
    let outputs = outputs.take(count as usize).map(|output| drop(black_box(output.unwrap())));
    assert_eq!(outputs.count().await, count as usize);
}

/// `kind` is `none`, `temporary` or `lasting`.
fn backlog(kind: &str, directory: &tempfile::TempDir) -> Option<Backlog> {
    match kind {
        "temporary" => Some(Backlog::temporary_in(directory).unwrap()),
        "lasting" => Some(Backlog::open(directory.path().join("backlog")).unwrap()),
        _ => None,
    }
}

/// Runs `input` until its `healthy` records have finished. Those on keys below `dead` never do.
async fn run_healthy(
    input: impl Iterator<Item = Event>,
    (healthy, dead): (u32, u32),
    wait: Duration,
    backlog: Option<Backlog>,
) -> f64 {
    let set = LockSet::new("bench");
    let _dead: Vec<_> = (0..dead).map(|key| set.try_lock(key)).collect();
    let mut lock = stream::iter(input).lock_by(&set, |event| event.key).max_waiting_per_key(None);
    if let Some(backlog) = backlog {
        lock = lock.spill_to(&backlog);
    }
    let mut outputs = lock.process(1024, |event| async move {
        if wait.is_zero() {
            tokio::task::yield_now().await
        } else {
            tokio::time::sleep(wait).await
        }
        event.id
    });
    let start = Instant::now();
    take(&mut outputs, healthy).await;
    f64::from(healthy) / start.elapsed().as_secs_f64()
}

/// 100 of 10,000 keys take every third of ten million records.
async fn dead_keys(is_with_dead: bool, wait: Duration, backlog: Option<Backlog>) -> f64 {
    let key =
        |id: u32| if id.is_multiple_of(3) { scatter(id) % 100 } else { 100 + scatter(id) % 9_900 };
    let ids = (0..10 * MILLION).filter(|id| is_with_dead || !id.is_multiple_of(3));
    run_healthy(ids.map(|id| event(id, key(id))), (20 * MILLION / 3, 100), wait, backlog).await
}

/// 100,000 stuck keys with five records each, among two million healthy records.
async fn many_stuck(is_with_dead: bool, wait: Duration, backlog: Option<Backlog>) -> f64 {
    let key = |id: u32| {
        if id.is_multiple_of(5) { id / 5 % 100_000 } else { 100_000 + scatter(id) % 9_900 }
    };
    let ids = (0..5 * MILLION / 2).filter(|id| is_with_dead || !id.is_multiple_of(5));
    run_healthy(ids.map(|id| event(id, key(id))), (2 * MILLION, 100_000), wait, backlog).await
}

/// A million records on 100 keys go to disk, and then come back.
async fn round_trip(backlog: Backlog) -> f64 {
    let (set, start) = (LockSet::new("bench"), Instant::now());
    let mut dead = Some(set.lock_all(0..100).await);
    let input = stream::iter(0..MILLION).map(|id| event(id, scatter(id) % 100));
    let written = async {
        backlog.flush().await.unwrap();
        dead.take();
    };
    let input = input.chain(written.then(|()| pending()).into_stream());
    take(input.lock_by(&set, |event| event.key).spill_to(&backlog).process(256, ready), MILLION)
        .await;
    f64::from(MILLION) / start.elapsed().as_secs_f64()
}

/// The same in a table with a row for each record, and 10,000 rows to a transaction.
fn plain_queue(kind: &str, directory: &tempfile::TempDir) -> f64 {
    let (mut queue, start) =
        (Connection::open(directory.path().join("queue")).unwrap(), Instant::now());
    let durability = match kind {
        "lasting" => "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL",
        _ => "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF",
    };
    let schema = "CREATE TABLE queue (id INTEGER PRIMARY KEY, key INTEGER, record BLOB);
        CREATE INDEX by_key ON queue (key)";
    queue
        .execute_batch(&format!("PRAGMA locking_mode = EXCLUSIVE; {durability}; {schema}"))
        .unwrap();
    for first in (0..MILLION).step_by(10_000) {
        let batch = queue.transaction().unwrap();
        let mut insert = batch.prepare_cached("INSERT INTO queue VALUES (?, ?, ?)").unwrap();
        for event in (first..first + 10_000).map(|id| event(id, scatter(id) % 100)) {
            let record = rmp_serde::to_vec_named(&event).unwrap();
            insert.execute(params![event.id, event.key, record]).unwrap();
        }
        drop(insert);
        batch.commit().unwrap();
    }
    // All the keys move together, so that each batch reads rows that are near each other.
    let mut count = 0;
    while count < MILLION {
        let batch = queue.transaction().unwrap();
        let select = "SELECT record FROM queue WHERE key = ? ORDER BY id LIMIT 100";
        let mut select = batch.prepare_cached(select).unwrap();
        let mut delete =
            batch.prepare_cached("DELETE FROM queue WHERE key = ? AND id <= ?").unwrap();
        for key in 0..100 {
            let decode = |row: &rusqlite::Row<'_>| {
                Ok(rmp_serde::from_slice(row.get_ref(0)?.as_blob()?).unwrap())
            };
            let events: Vec<Event> =
                select.query_map([key], decode).unwrap().map(Result::unwrap).collect();
            count += events.last().map_or(0, |last| delete.execute([key, last.id]).unwrap()) as u32;
        }
        drop((select, delete));
        batch.commit().unwrap();
    }
    f64::from(MILLION) / start.elapsed().as_secs_f64()
}

/// 200,000 Arrow rows on 100 keys go to disk, and then come back.
async fn arrow_round_trip(backlog: Backlog) -> f64 {
    let batch = |ids: std::ops::Range<u32>| {
        let keys = UInt32Array::from_iter_values(ids.clone().map(|id| id % 100));
        let bodies = StringArray::from_iter_values(ids.map(|id| event(id, 0).body));
        RecordBatch::try_from_iter([("key", Arc::new(keys) as _), ("body", Arc::new(bodies) as _)])
    };
    let schema = batch(0..0).unwrap().schema();
    let set = BatchLockSet::try_new("bench", Arc::new(schema.project(&[0]).unwrap())).unwrap();
    let key = set.bind(&schema, &["key"]).unwrap();
    let mut dead = stream::iter([batch(0..100)]).lock_batches(key.clone()).next().await;
    let start = Instant::now();
    let input = stream::iter(0..25).map(|nth| batch(nth * 8_000..(nth + 1) * 8_000));
    let revive = stream::poll_fn(|_| {
        dead.take();
        std::task::Poll::Ready(None::<Result<_, ArrowError>>)
    });
    let lock = input.chain(revive).lock_batches(key).max_waiting(4_096).spill_to(&backlog);
    let rows = lock.process(8, |batch| ready(batch.num_rows())).map(Result::unwrap);
    assert_eq!(rows.fold(0, |sum, rows| ready(sum + rows)).await, 200_000);
    2e5 / start.elapsed().as_secs_f64()
}

/// Records a second. `run` is a scenario, a kind of backlog, and the milliseconds of a section.
async fn measure(run: &str) -> f64 {
    let [scenario, kind, wait] = run.split(' ').collect::<Vec<_>>()[..] else { panic!("{run}") };
    let (directory, wait) =
        (tempfile::tempdir().unwrap(), Duration::from_millis(wait.parse().unwrap()));
    let backlog = backlog(kind, &directory);
    match scenario {
        "dead" | "healthy" => dead_keys(scenario == "dead", wait, backlog).await,
        "many" | "none-stuck" => many_stuck(scenario == "many", wait, backlog).await,
        "round-trip" => round_trip(backlog.unwrap()).await,
        "arrow" => arrow_round_trip(backlog.unwrap()).await,
        _ => plain_queue(kind, &directory),
    }
}

/// Records a second and peak MiB, in another process.
fn measure_apart(run: &str) -> (f64, u64) {
    let output = Command::new(std::env::current_exe().unwrap()).env(RUN, run).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let (rate, peak) = text
        .trim()
        .split_once(' ')
        .unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    (rate.parse().unwrap(), peak.parse().unwrap())
}

fn main() {
    if let Ok(run) = std::env::var(RUN) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let rate = runtime.block_on(measure(&run));
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak =
            status.split_once("VmHWM:").and_then(|it| it.1.split_whitespace().next()?.parse().ok());
        return println!("{rate} {}", peak.unwrap_or(0_u64) >> 10);
    }
    let filter = std::env::args().skip(1).find(|it| !it.starts_with('-')).unwrap_or_default();
    println!(
        "| row | backlog | records a second | beside | ratio | peak MiB |\n|---|---|--:|--:|--:|--:|"
    );
    for (name, scenario, peer, wait) in [
        ("100 dead keys, 1 ms sections", "dead", "healthy none", 1),
        ("100 dead keys, empty sections", "dead", "healthy none", 0),
        ("100,000 stuck keys, 1 ms sections", "many", "none-stuck none", 1),
        ("never needed, 1 ms sections", "none-stuck", "none-stuck none", 1),
        ("never needed, empty sections", "healthy", "healthy none", 0),
        ("to disk and back", "round-trip", "plain KIND", 0),
        ("Arrow rows to disk and back", "arrow", "plain KIND", 0),
    ] {
        let mut last_peer = (String::new(), 0.0);
        for kind in ["temporary", "lasting"].into_iter().filter(|_| name.contains(&filter)) {
            let peer = format!("{} {wait}", peer.replace("KIND", kind));
            if peer != last_peer.0 {
                last_peer = (peer.clone(), measure_apart(&peer).0);
            }
            let ((rate, peak), beside) =
                (measure_apart(&format!("{scenario} {kind} {wait}")), last_peer.1);
            println!(
                "| {name} | {kind} | {rate:.0} | {beside:.0} | {:.2}× | {peak} |",
                rate / beside
            );
        }
    }
}
