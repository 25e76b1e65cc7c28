//! Statements, their rows and their failures, in terms that suit either database.

use std::time::Duration;

use super::error::StoreError;

/// One statement, in each dialect. An empty one is skipped.
#[derive(Clone, Copy)]
pub(super) struct Sql {
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code))]
    pub sqlite: &'static str,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub postgres: &'static str,
}

/// A statement that is the same on both.
pub(super) const fn both(text: &'static str) -> Sql {
    Sql { sqlite: text, postgres: text }
}

/// A statement that SQLite has no need of.
pub(super) const fn on_postgres(text: &'static str) -> Sql {
    Sql { sqlite: "", postgres: text }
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
        $crate::store::statement::Step { sql: $sql, params: vec![$($param.into()),*] }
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

/// The longest that anything may take, when no lease is at stake.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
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
