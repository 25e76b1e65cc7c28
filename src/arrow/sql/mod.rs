//! Keys that are SQL expressions over a row.
//!
//! ```text
//!  text ─ parse ─► syntax ─ vet ─► its inputs ─ plan ─► DataFusion's expression ─ evaluate ─► column
//! ```

mod error;
mod evaluate;
mod functions;
mod growth;
mod parse;
mod plan;
mod variable;
mod vet;

use std::fmt;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Schema};

pub use self::error::{ExpressionError, RowError};
use self::plan::Expression;
pub use self::variable::Variable;
use super::key::{Rejects, Source};
use super::{BatchKey, BatchLockSet, KeyError};

/// SQL expressions that are checked against a schema, and give a key column each for its batches.
/// It needs no Lock Set; [`BatchLockSet::bind_sql`] makes one for a Lock or an Unlock.
///
/// ```
/// use arrow_array::{cast::AsArray, record_batch, types::Int64Type};
/// use lockset::arrow::KeyExpressions;
///
/// let batch = record_batch!(("id", Utf8, ["17", "seven", "35"]))?;
/// let shard = KeyExpressions::compile(&batch.schema(), &["CAST(id AS BIGINT) % 16"], &[])?;
///
/// let keys = shard.evaluate(&batch)?;
/// let shards: Vec<_> = keys.columns[0].as_primitive::<Int64Type>().iter().collect();
/// assert_eq!(shards, [Some(1), None, Some(3)]);
/// assert_eq!(keys.failures[0].0, 1);
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct KeyExpressions {
    expressions: Arc<[Expression]>,
    variables: Arc<[Variable]>,
}

/// What [`KeyExpressions::evaluate`] gives for a batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyColumns {
    /// One for each expression, as long as the batch. It is null where its expression failed.
    pub columns: Vec<ArrayRef>,
    /// The rows that have no key, in order, each with the first of its expressions that failed.
    pub failures: Vec<(usize, RowError)>,
}

impl KeyExpressions {
    /// The most bytes that one expression can have.
    pub const MAX_LENGTH: usize = 4096;

    /// The most levels that one expression can have. Each operator of a chain is a level.
    pub const MAX_DEPTH: usize = 32;

    /// Checks `expressions` against the columns of `input`. They can use `variables`, as `@name`.
    ///
    /// # Errors
    ///
    /// If an expression names a column that `input` lacks or has twice, or two variables have one
    /// name. Any other fault is a [`KeyError::Expression`].
    pub fn compile(
        input: &Schema,
        expressions: &[impl AsRef<str>],
        variables: &[Variable],
    ) -> Result<Self, KeyError> {
        variable::check_distinct(variables)?;
        let expressions = expressions
            .iter()
            .map(|text| Expression::compile(text.as_ref(), input, variables))
            .collect::<Result<_, _>>()?;
        Ok(Self { expressions, variables: variables.into() })
    }

    /// The type of each expression's column.
    pub fn data_types(&self) -> impl ExactSizeIterator<Item = &DataType> {
        self.expressions.iter().map(|expression| &expression.data_type)
    }

    /// Computes the key columns of a batch, with the values that the variables have at the call.
    /// A row that fails does not affect the others.
    ///
    /// # Errors
    ///
    /// If a column that an expression uses is missing or has changed its type, or a key column is
    /// too large for Arrow.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<KeyColumns, KeyError> {
        let values: Vec<_> = self.variables.iter().map(Variable::value).collect();
        let mut failures = Vec::new();
        let columns = self
            .expressions
            .iter()
            .map(|expression| expression.evaluate(batch, &values, &mut failures))
            .collect::<Result<_, _>>()?;
        failures.sort_by_key(|&(row, _)| row);
        failures.dedup_by_key(|&mut (row, _)| row);
        Ok(KeyColumns { columns, failures })
    }

    /// Rows that failed alike share an error, since a mask for each would take quadratic time.
    pub(super) fn columns_and_rejects(
        &self,
        batch: &RecordBatch,
    ) -> Result<(Vec<ArrayRef>, Rejects), KeyError> {
        let KeyColumns { columns, failures } = self.evaluate(batch)?;
        let mut groups: Vec<(Vec<bool>, RowError)> = Vec::new();
        for (row, error) in failures {
            let group = groups.iter().position(|(_, first)| first.is_like(&error));
            let group = group.unwrap_or_else(|| {
                groups.push((vec![false; batch.num_rows()], error));
                groups.len() - 1
            });
            groups[group].0[row] = true;
        }
        let rejects = groups.into_iter().map(|(rows, error)| (rows.into(), KeyError::Row(error)));
        Ok((columns, rejects.collect()))
    }
}

impl fmt::Debug for KeyExpressions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.expressions.iter().map(|expression| &expression.text)).finish()
    }
}

impl BatchLockSet {
    /// Takes the key from SQL expressions over an input, one for each field of the key. A row on
    /// which one fails is handed back, and the rest of its batch goes on.
    ///
    /// ```
    /// use arrow_array::record_batch;
    /// use lockset::arrow::BatchLockSet;
    ///
    /// let logins = record_batch!(("email", Utf8, ["ada@example.org", " Ada@Example.org"]))?;
    /// let users = BatchLockSet::try_new("users", logins.schema())?;
    /// let key = users.bind_sql(&logins.schema(), &["lower(trim(email))"])?;
    /// # Ok::<_, Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`KeyExpressions::compile`], or if the count or a type of the expressions is wrong.
    pub fn bind_sql(
        &self,
        input: &Schema,
        expressions: &[impl AsRef<str>],
    ) -> Result<BatchKey, KeyError> {
        self.bind_sql_with(input, expressions, &[])
    }

    /// As [`bind_sql`](Self::bind_sql), where the expressions can use `variables`, as `@name`.
    /// [`Variable`] has an example.
    ///
    /// # Errors
    ///
    /// As [`bind_sql`](Self::bind_sql).
    pub fn bind_sql_with(
        &self,
        input: &Schema,
        expressions: &[impl AsRef<str>],
        variables: &[Variable],
    ) -> Result<BatchKey, KeyError> {
        let expressions = KeyExpressions::compile(input, expressions, variables)?;
        let key = BatchKey::bind(self, input, Source::Sql(expressions))?;
        self.has_variables.fetch_or(!variables.is_empty(), std::sync::atomic::Ordering::Relaxed);
        Ok(key)
    }
}
