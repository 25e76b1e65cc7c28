//! SQLite, on a blocking thread so that the driver can give up on it in time.

mod files;
mod open;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::types::Value as Cell;
use rusqlite::{Connection, ErrorCode, Statement, params_from_iter};

use super::error::StoreError;
use super::statement::{Failure, Results, Row, Step, Value, expand};
use files::{Change, Files};

const WATCH_EVERY: Duration = Duration::from_millis(1);
const WATCH_AT_LEAST_EVERY: Duration = Duration::from_millis(16);
const WATCH_FILES_EVERY: Duration = Duration::from_millis(500);

const WORDS: &[(&str, &str)] = &[
    ("{now}", "CAST(unixepoch('subsec') * 1000 AS INTEGER)"),
    ("{text}", "TEXT"),
    ("{churn}", ""),
    ("{find}", "instr"),
];

pub(super) struct Db {
    connection: Arc<Mutex<Connection>>,
    files: Arc<Files>,
    /// SQLite's count of other connections' commits, as of the last run.
    data_version: i64,
}

impl Db {
    pub async fn connect(path: PathBuf, creates: bool) -> Result<Self, Failure> {
        let (connection, files) = blocking(move || open::open(&path, creates)).await?;
        Ok(Self {
            connection: Arc::new(Mutex::new(connection)),
            files: files.into(),
            data_version: 0,
        })
    }

    pub async fn run(&mut self, steps: Vec<Step>) -> Result<Results, Failure> {
        let (connection, files) = (self.connection.clone(), self.files.clone());
        let (version, results) = blocking(move || {
            let connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            check_files(&connection, &files)?;
            // Read before a round's `COMMIT`, so that no later change is taken for one already seen.
            let version =
                (!connection.is_autocommit()).then(|| data_version(&connection)).transpose()?;
            Ok((version, run(&connection, &steps)?))
        })
        .await?;
        self.data_version = version.unwrap_or(self.data_version);
        Ok(results)
    }

    pub async fn lost_its_files(&self) {
        loop {
            tokio::time::sleep(WATCH_FILES_EVERY).await;
            if self.files.change().is_some() {
                return;
            }
        }
    }

    pub async fn changed(&self) {
        let mut pause = WATCH_EVERY;
        loop {
            tokio::time::sleep(pause).await;
            pause = (pause + pause / 8).min(WATCH_AT_LEAST_EVERY);
            let connection = self.connection.clone();
            let version = blocking(move || {
                Ok(data_version(&connection.lock().unwrap_or_else(PoisonError::into_inner))?)
            });
            if version.await.is_ok_and(|version| version != self.data_version) {
                return;
            }
        }
    }
}

/// SQLite would go on granting from files that no other process can open.
fn check_files(connection: &Connection, files: &Files) -> Result<(), StoreError> {
    let Some(change) = files.change() else { return Ok(()) };
    if change == Change::Removed {
        // The latest grants are only in the log. The next connection finds them in the main file.
        let _ = connection.execute_batch("ROLLBACK");
        let _ = connection.execute_batch("PRAGMA wal_checkpoint(FULL)");
    }
    Err(StoreError::Unavailable("its file was removed or replaced".into()))
}

fn data_version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| StoreError::Unavailable(error.to_string()))?
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Contended,
            _ => StoreError::Unavailable(error.to_string()).into(),
        }
    }
}

pub(super) fn run(connection: &Connection, steps: &[Step]) -> rusqlite::Result<Results> {
    steps.iter().map(|step| run_step(connection, step)).collect()
}

fn run_step(connection: &Connection, step: &Step) -> rusqlite::Result<Vec<Row>> {
    let template = step.sql.sqlite;
    if template.is_empty() || step.is_idle() {
        return Ok(Vec::new());
    }
    let text = expand(template, WORDS, |n| format!("IN (SELECT value FROM json_each(${n}))"))
        .replace('$', "?");
    let mut statement = connection.prepare_cached(&text)?;
    let items = step.params.iter().find_map(|param| match param {
        Value::Ints(list) => Some(list.len()),
        Value::Texts(list) => Some(list.len()),
        _ => None,
    });
    let Some(items) = items.filter(|_| !template.contains("{in ")) else {
        return query(&mut statement, step, None);
    };
    (0..items).try_for_each(|item| query(&mut statement, step, Some(item)).map(drop))?;
    Ok(Vec::new())
}

/// Runs a statement with its lists whole, or with one `item` of each.
fn query(
    statement: &mut Statement<'_>,
    step: &Step,
    item: Option<usize>,
) -> rusqlite::Result<Vec<Row>> {
    let params = step.params.iter().map(|param| match (param, item) {
        (Value::Null, _) => Cell::Null,
        (Value::Int(value), _) => Cell::Integer(*value),
        (Value::Text(text), _) => Cell::Text(text.clone()),
        (Value::Ints(values), Some(item)) => Cell::Integer(values[item]),
        (Value::Texts(texts), Some(item)) => Cell::Text(texts[item].clone()),
        (Value::Ints(values), None) => Cell::Text(serde_json::json!(values).to_string()),
        (Value::Texts(texts), None) => Cell::Text(serde_json::json!(texts).to_string()),
    });
    let columns = statement.column_count();
    let rows = statement.query_map(params_from_iter(params), |row| {
        let cells = (0..columns).map(|column| {
            Ok(match row.get(column)? {
                Cell::Integer(value) => Value::Int(value),
                Cell::Text(text) => Value::Text(text),
                _ => Value::Null,
            })
        });
        cells.collect::<rusqlite::Result<_>>().map(Row)
    })?;
    rows.collect()
}
