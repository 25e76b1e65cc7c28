//! Applies a change log to SQLite in batches, is killed, and resumes from a snapshot.
//!
//! `cargo run --features sqlite --example change_log` runs the applier as a child process, kills it
//! twice part of the way through, lets a third finish, and compares the replica with a serial run.
//!
//! Each change to a row reads its table's key and writes its row's. A change of schema writes the
//! table's key, and so waits for all before it, and goes before all after it.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::{Checkpoint, LockSet, LockStreamExt};
use rusqlite::{Connection, OptionalExtension, params};

type Failure = Box<dyn Error + Send + Sync>;

const TABLES: [&str; 2] = ["orders", "customers"];
const CHANGES: u64 = 40_000;

#[derive(Clone, Copy)]
struct Change {
    position: u64,
    table: &'static str,
    /// The table's one column is named `value_0`, and then `value_1`, and so on.
    column: u64,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Upsert { row: u32, value: i64 },
    Delete { row: u32 },
    RenameColumn,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Table(&'static str),
    Row(&'static str, u32),
}

impl Change {
    fn row(&self) -> Option<u32> {
        match self.kind {
            Kind::Upsert { row, .. } | Kind::Delete { row } => Some(row),
            Kind::RenameColumn => None,
        }
    }

    fn keys(&self) -> impl Iterator<Item = Key> + use<> {
        [Key::Table(self.table)].into_iter().chain(self.row().map(|row| Key::Row(self.table, row)))
    }
}

/// The source, whose positions skip as a database's do.
fn change_log() -> impl Iterator<Item = Change> {
    let (mut random, mut columns) = (fastrand::Rng::with_seed(1), [0; 2]);
    (1..=CHANGES).map(move |nth| {
        let (table, row) = (random.usize(..2), random.u32(..2_000));
        let kind = match random.u32(..2_000) {
            0 => Kind::RenameColumn,
            1..200 => Kind::Delete { row },
            _ => Kind::Upsert { row, value: random.i64(..) },
        };
        let change =
            Change { position: 10 * nth, table: TABLES[table], column: columns[table], kind };
        columns[table] += u64::from(change.row().is_none());
        change
    })
}

fn open_replica(path: &Path) -> rusqlite::Result<Connection> {
    let replica = Connection::open(path)?;
    replica.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = NORMAL;
         CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, value_0);
         CREATE TABLE IF NOT EXISTS customers (id INTEGER PRIMARY KEY, value_0);
         CREATE TABLE IF NOT EXISTS renames (name TEXT PRIMARY KEY, position INTEGER);
         CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, snapshot TEXT);",
    )?;
    Ok(replica)
}

/// Applies changes in one transaction.
///
/// What finished after the last snapshot comes again. Upserts and deletes can be repeated, but not
/// across a rename, so a change from before the table's last rename is passed over.
fn apply(replica: &mut Connection, changes: &[Change]) -> rusqlite::Result<()> {
    let batch = replica.transaction()?;
    for &Change { position, table, column, kind } in changes {
        let mut renamed =
            batch.prepare_cached("SELECT 1 FROM renames WHERE name = ? AND position >= ?")?;
        if renamed.exists(params![table, position as i64])? {
            continue;
        }
        match kind {
            Kind::Upsert { row, value } => {
                let sql =
                    format!("INSERT OR REPLACE INTO {table} (id, value_{column}) VALUES (?, ?)");
                batch.prepare_cached(&sql)?.execute(params![row, value])?
            }
            Kind::Delete { row } => batch
                .prepare_cached(&format!("DELETE FROM {table} WHERE id = ?"))?
                .execute([row])?,
            Kind::RenameColumn => {
                let next = column + 1;
                batch.execute(
                    &format!("ALTER TABLE {table} RENAME value_{column} TO value_{next}"),
                    [],
                )?;
                batch.execute(
                    "INSERT OR REPLACE INTO renames VALUES (?, ?)",
                    params![table, position as i64],
                )?
            }
        };
    }
    batch.commit()
}

/// Applies the log from where the replica has got to, and prints how many changes that has been so far.
/// The source falls quiet after `lull_at`, so that an applier cannot finish before it is killed.
async fn applier(path: &Path, lull_at: u64) -> Result<(), Failure> {
    let replica = open_replica(path)?;
    let stored: Option<String> =
        replica.query_row("SELECT snapshot FROM progress", [], |row| row.get(0)).optional()?;
    let checkpoint = match stored {
        Some(text) => Checkpoint::resume(text.parse()?),
        None => Checkpoint::for_unique_positions(),
    };
    let after = checkpoint.position();
    let changes = stream::iter(
        change_log().skip_while(move |change| Some(change.position) <= after),
    )
    .then(move |change| async move {
        if change.position > lull_at {
            tokio::time::sleep(Duration::from_secs(600)).await;
        }
        change
    });

    // SQLite has one writer. With a server, each section would take a connection from a pool.
    let replica = Arc::new(Mutex::new(replica));
    let (keys, writer) = (LockSet::<Key>::new("replica"), replica.clone());
    let mut applied = changes
        .lock_all_by(&keys, Change::keys)
        .shared_if(|change, key| matches!(key, Key::Table(_)) && change.row().is_some())
        .in_batches(256)
        .try_process(4, move |batch, _| {
            let writer = writer.clone();
            async move { apply(&mut writer.lock().unwrap(), &batch).map(|()| batch.len()) }
        })
        .split_on_failure()
        .checkpoint(&checkpoint, |change| change.position)
        .spawned_blocking()
        .enumerate();
    let mut count = 0;
    while let Some((nth, outcome)) = applied.next().await {
        count += outcome.map_err(|error| error.to_string())?;
        if nth % 10 == 0 {
            let save = "INSERT OR REPLACE INTO progress VALUES (0, ?)";
            replica.lock().unwrap().execute(save, [checkpoint.snapshot().to_string()])?;
        }
        println!("{count}");
    }
    Ok(())
}

/// Runs an applier, and kills it once it has applied `kill_after` changes. Returns how many it had.
fn run_child(path: &Path, lull_at: u64, kill_after: u64) -> Result<u64, Failure> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.arg(path).arg(lull_at.to_string()).stdout(Stdio::piped()).spawn()?;
    let (mut lines, mut count) = (BufReader::new(child.stdout.take().ok_or("no pipe")?).lines(), 0);
    while count < kill_after
        && let Some(line) = lines.next()
    {
        count = line?.parse()?;
    }
    if count >= kill_after {
        child.kill()?;
    }
    if child.wait()?.success() || count >= kill_after {
        Ok(count)
    } else {
        Err("the applier failed".into())
    }
}

/// Each table's column, and its rows.
fn contents(replica: &Connection, table: &str) -> rusqlite::Result<(String, Vec<(u32, i64)>)> {
    let mut select = replica.prepare(&format!("SELECT * FROM {table} ORDER BY id"))?;
    let rows = select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    Ok((select.column_name(1)?.to_owned(), rows))
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    if let [path, lull_at] = &Vec::from_iter(std::env::args().skip(1))[..] {
        return applier(path.as_ref(), lull_at.parse()?).await;
    }
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("replica.db");
    for lull_at in [150_000, 300_000] {
        println!("killed after {} changes", run_child(&path, lull_at, 10_000)?);
    }
    let rest = run_child(&path, u64::MAX, u64::MAX)?;
    println!("finished after {rest} more");
    if rest > CHANGES * 3 / 4 {
        return Err("the last applier repeated what the snapshot had as finished".into());
    }

    let (replica, mut serial) = (open_replica(&path)?, open_replica(":memory:".as_ref())?);
    apply(&mut serial, &Vec::from_iter(change_log()))?;
    for table in TABLES {
        let (column, rows) = contents(&replica, table)?;
        println!("{table} has {} rows, in the column {column}", rows.len());
        if (column, rows) != contents(&serial, table)? {
            return Err(format!("{table} differs from a serial run of {CHANGES} changes").into());
        }
    }
    println!("The replica equals a serial run of {CHANGES} changes.");
    Ok(())
}
