//! The little that the store needs of a database: to run a list of statements.

use std::time::Duration;

use super::StoreError;

/// One statement, in each dialect. An empty one is skipped.
#[derive(Clone, Copy)]
pub(super) struct Sql {
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code))]
    pub sqlite: &'static str,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub postgres: &'static str,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Int(i64),
    Text(String),
    Ints(Vec<i64>),
    Texts(Vec<String>),
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(i64 => Int, &str => Text, Vec<i64> => Ints, Vec<String> => Texts);

pub struct Step {
    pub(super) sql: Sql,
    pub(super) params: Vec<Value>,
}

impl Step {
    /// A statement on an empty list has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.params.iter().any(|param| match param {
            Value::Ints(list) => list.is_empty(),
            Value::Texts(list) => list.is_empty(),
            _ => false,
        })
    }
}

/// `step!(SQL, a, b)` is that statement with those parameters.
macro_rules! step {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::store::db::Step { sql: $sql, params: vec![$($param.into()),*] }
    };
}
pub(super) use step;

pub struct Row(pub(super) Vec<Value>);

impl Row {
    pub fn maybe_int(&self, column: usize) -> Option<i64> {
        match self.0[column] {
            Value::Int(value) => Some(value),
            _ => None,
        }
    }

    pub fn int(&self, column: usize) -> i64 {
        self.maybe_int(column).unwrap_or_default()
    }

    pub fn millis(&self, column: usize) -> Duration {
        Duration::from_millis(self.int(column).try_into().unwrap_or(0))
    }

    pub fn text(&self, column: usize) -> &str {
        match &self.0[column] {
            Value::Text(text) => text,
            _ => "",
        }
    }
}

/// The rows of each step.
pub(super) type Results = Vec<Vec<Row>>;

/// The results of the last `N` steps. If there were fewer, the first results are empty.
pub(super) fn last<const N: usize>(mut results: Results) -> [Vec<Row>; N] {
    let mut tail = std::array::from_fn(|_| results.pop().unwrap_or_default());
    tail.reverse();
    tail
}

#[derive(Debug)]
pub(super) enum Failure {
    /// Another connection kept the database for too long. Nothing was done, so try again.
    Contended,
    Error(StoreError),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Error(error)
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Contended => Self::Unavailable("another connection keeps it locked".into()),
            Failure::Error(error) => error,
        }
    }
}

/// How long a statement waits for another connection before the driver gets a turn again.
pub(super) const CONTENTION_LIMIT: Duration = Duration::from_millis(250);

/// Replaces the placeholders of a statement. `list` writes a test against parameter `n`.
pub(super) fn expand(
    template: &str,
    words: &[(&str, &str)],
    list: impl Fn(usize) -> String,
) -> String {
    let text =
        words.iter().fold(template.to_owned(), |text, (name, word)| text.replace(name, word));
    (1..=9).fold(text, |text, n| text.replace(&format!("{{in ${n}}}"), &list(n)))
}

#[derive(Clone)]
pub(super) enum Address {
    #[cfg(feature = "sqlite")]
    Sqlite(std::path::PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(Box<super::postgres::Address>),
}

impl Address {
    /// No error repeats the address, which may hold a password however it is misspelt.
    pub fn parse(address: &str) -> Result<Self, StoreError> {
        let wrong = |cause: &str| Err(StoreError::Address(cause.into()));
        if address.starts_with("postgres://") || address.starts_with("postgresql://") {
            #[cfg(feature = "postgres")]
            return Ok(Self::Postgres(Box::new(super::postgres::Address::parse(address)?)));
            #[cfg(not(feature = "postgres"))]
            return wrong("a PostgreSQL URL needs the `postgres` feature");
        }
        if resembles_server(address) {
            return wrong(
                "a URL must begin with postgres:// or postgresql://, and a SQLite store is a plain path",
            );
        }
        if address.is_empty() || address == ":memory:" {
            return wrong(
                "a SQLite store needs the path of a file, which other processes can share",
            );
        }
        #[cfg(feature = "sqlite")]
        return std::path::absolute(address)
            .map(Self::Sqlite)
            .or_else(|error| wrong(&error.to_string()));
        #[cfg(not(feature = "sqlite"))]
        return wrong("a path needs the `sqlite` feature");
    }
}

/// A misspelt URL must not become a file, which would exclude nobody and be named after a password.
fn resembles_server(address: &str) -> bool {
    let address = address.to_ascii_lowercase().replace(char::is_whitespace, "");
    let has_drive = matches!(address.as_bytes(), [_, b':', b'/' | b'\\', ..]);
    let has_user_info = address
        .rsplit_once('@')
        .is_some_and(|(before, _)| before.matches(':').count() > usize::from(has_drive));
    let schemes = ["postgres:", "postgresql:", "postgres//", "postgresql//"];
    has_user_info
        || schemes.iter().any(|scheme| address.starts_with(scheme))
        || ["://", "password=", "host=", "dbname="].iter().any(|sign| address.contains(sign))
}

pub(super) enum Db {
    #[cfg(feature = "sqlite")]
    Sqlite(super::sqlite::Db),
    #[cfg(feature = "postgres")]
    Postgres(Box<super::postgres::Db>),
}

impl Db {
    /// `idle_limit` is how long this client may keep others waiting if it is paused mid-transaction.
    pub async fn connect(address: &Address, idle_limit: Duration) -> Result<Self, Failure> {
        let _ = idle_limit;
        Ok(match address {
            #[cfg(feature = "sqlite")]
            Address::Sqlite(path) => Self::Sqlite(super::sqlite::Db::connect(path.clone()).await?),
            #[cfg(feature = "postgres")]
            Address::Postgres(address) => {
                Self::Postgres(Box::new(super::postgres::Db::connect(address, idle_limit).await?))
            }
        })
    }

    /// Runs the steps in order, in one round trip. After a failure, no transaction is open.
    pub async fn run(&mut self, steps: Vec<Step>) -> Result<Results, Failure> {
        let results = self.run_as_is(steps).await;
        if matches!(results, Err(Failure::Contended)) {
            // There is nothing to roll back if it was `BEGIN` that failed.
            let _ = self.run_as_is(vec![step!(super::sql::ROLLBACK)]).await;
        }
        results
    }

    async fn run_as_is(&mut self, steps: Vec<Step>) -> Result<Results, Failure> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(db) => db.run(steps).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(db) => db.run(steps).await,
        }
    }

    /// Completes when another connection may have freed something that this one waits for.
    pub async fn changed(&mut self) {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(db) => db.changed().await,
            #[cfg(feature = "postgres")]
            Self::Postgres(db) => db.changed().await,
        }
    }
}
