//! Applies a change log to PostgreSQL: in lockset's batches, a statement for each record, and in
//! hash partitions that batch. `docs/performance.md` has the method.

#[allow(dead_code, reason = "it needs only the keys")]
mod input {
    pub mod real;
    pub mod shapes;
}

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use futures::future::try_join_all;
use futures::{TryStreamExt, stream};
use input::shapes::{Keying, Kind, Shape, Shapes};
use lockset::store::tokio_postgres::{self, Client, NoTls, Statement};
use lockset::{LockSet, LockStreamExt};
use tokio::sync::mpsc;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data");
const BATCH: usize = 256;
/// A statement for each record is timed on this many, since it is slow.
const FEW: usize = 20_000;
const RUNS: usize = 5;
const ON_CONFLICT: &str = "ON CONFLICT (id) DO UPDATE SET position = excluded.position";

/// A row, and the change's position, which becomes the row's value.
type Change = (i64, i64);

struct Connection {
    client: Client,
    one: Statement,
    many: Statement,
}

impl Connection {
    async fn open(url: &str) -> Result<Self> {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        let table =
            "CREATE TABLE IF NOT EXISTS bench_replica (id bigint PRIMARY KEY, position bigint)";
        client.batch_execute(table).await?;
        let one = format!("INSERT INTO bench_replica VALUES ($1, $2) {ON_CONFLICT}");
        let many = format!(
            "INSERT INTO bench_replica SELECT * FROM unnest($1::bigint[], $2::bigint[]) {ON_CONFLICT}"
        );
        Ok(Self { one: client.prepare(&one).await?, many: client.prepare(&many).await?, client })
    }

    /// One statement may change a row only once, so each row's last change stands for the others.
    async fn upsert(&self, changes: &[Change]) -> Result<()> {
        match changes {
            [(row, position)] => self.client.execute(&self.one, &[row, position]).await?,
            _ => {
                let (rows, positions): (Vec<_>, Vec<_>) = last_of_each(changes).into_iter().unzip();
                self.client.execute(&self.many, &[&rows, &positions]).await?
            }
        };
        Ok(())
    }
}

fn last_of_each(changes: &[Change]) -> BTreeMap<i64, i64> {
    changes.iter().copied().collect()
}

async fn in_batches(changes: &[Change], pool: &[Connection], limit: usize) -> Result<()> {
    let free = &Mutex::new(Vec::from_iter(pool));
    let lock = stream::iter(changes.iter().copied()).lock_by(&LockSet::new("rows"), |it| it.0);
    let applied = lock.in_batches(limit).process(pool.len(), async |batch| {
        let connection = free.lock().unwrap().pop().expect("there is one for each worker");
        let outcome = connection.upsert(&batch).await;
        free.lock().unwrap().push(connection);
        outcome
    });
    applied.try_collect().await
}

/// Each partition has a channel and a connection, and applies all that its channel has, up to a batch.
async fn in_partitions(changes: &[Change], pool: &[Connection]) -> Result<()> {
    let (senders, receivers): (Vec<_>, Vec<_>) =
        pool.iter().map(|_| mpsc::channel(16 * BATCH)).unzip();
    let send = async move {
        let hasher = ahash::RandomState::new();
        for &change in changes {
            senders[hasher.hash_one(change.0) as usize % senders.len()].send(change).await?;
        }
        Ok(())
    };
    let apply = pool.iter().zip(receivers).map(async |(connection, mut receiver)| {
        let mut batch = Vec::new();
        while receiver.recv_many(&mut batch, BATCH).await > 0 {
            connection.upsert(&std::mem::take(&mut batch)).await?;
        }
        Result::Ok(())
    });
    futures::try_join!(tokio::task::unconstrained(send), try_join_all(apply)).map(drop)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contender {
    Batches,
    Statements,
    Partitions,
}

/// Records a second, of a run whose result is checked.
async fn time(contender: Contender, changes: &[Change], pool: &[Connection]) -> Result<f64> {
    let changes = if contender == Contender::Statements {
        &changes[..FEW.min(changes.len())]
    } else {
        changes
    };
    pool[0].client.batch_execute("TRUNCATE bench_replica").await?;
    let start = Instant::now();
    match contender {
        Contender::Batches => in_batches(changes, pool, BATCH).await?,
        Contender::Statements => in_batches(changes, pool, 1).await?,
        Contender::Partitions => in_partitions(changes, pool).await?,
    }
    let rate = changes.len() as f64 / start.elapsed().as_secs_f64();
    let rows = pool[0].client.query("SELECT id, position FROM bench_replica", &[]).await?;
    let rows: BTreeMap<_, _> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
    assert!(rows == last_of_each(changes), "the replica is wrong");
    Ok(rate)
}

async fn row(shape: &Shape, pool: &[Connection]) -> Result<()> {
    let changes: Vec<Change> = shape.integers().map(|key| key as i64).zip(0..).collect();
    let mut rates = BTreeMap::<_, Vec<f64>>::new();
    // The two that are close take turns, since the server's speed drifts.
    let close = [2, 4, 8].map(|size| [(Contender::Batches, size), (Contender::Partitions, size)]);
    let statements = [8, 16, 32].map(|size| (Contender::Statements, size));
    for lineup in [close.as_flattened(), &statements] {
        for &(contender, size) in lineup.iter().cycle().take(RUNS * lineup.len()) {
            let rate = time(contender, &changes, &pool[..size]).await?;
            rates.entry((contender, size)).or_default().push(rate);
        }
    }
    rates.values_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    let [ours, statements, partitions] =
        [Contender::Batches, Contender::Statements, Contender::Partitions].map(|contender| {
            let medians =
                rates.iter().filter(|(of, _)| of.0 == contender).map(|(_, it)| it[RUNS / 2]);
            medians.fold(0.0, f64::max)
        });
    let beside = |peer: f64| format!("{peer:.0} = {:.2}×", ours / peer);
    println!("| {} | {ours:.0} | {} | {} |", shape.name, beside(statements), beside(partitions));
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::var("LOCKSET_TEST_POSTGRES")
        .map_err(|_| "set LOCKSET_TEST_POSTGRES to what `.ci/postgres start DIR` prints")?;
    let url = format!("{}?sslmode=disable", url.split('?').next().unwrap_or_default());
    let mut pool = Vec::new();
    for _ in 0..32 {
        pool.push(Connection::open(&url).await?);
    }
    let shapes =
        Shapes::new(&PathBuf::from(std::env::var_os("LOCKSET_DATA").unwrap_or(DATA.into())), false);
    shapes.warnings.iter().for_each(|warning| eprintln!("{warning}"));
    println!(
        "| records a second | `in_batches` | a statement for each | partitions that batch |\n|---|--:|--:|--:|"
    );
    for shape in shapes.with(Keying::Integer).iter().filter(|shape| shape.kind == Kind::Judged) {
        row(shape, &pool).await?;
    }
    Ok(pool[0].client.batch_execute("DROP TABLE bench_replica").await?)
}
