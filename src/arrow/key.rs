//! A key bound to an input, and its computation for a batch.

use std::fmt;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, Schema, SchemaRef};

use super::encoding::{self, key_type};
use super::row_key::RowKey;
use super::{BatchLockSet, KeyError};
use crate::table::{Access, HashedKey};

type KeyFunction = dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>, ArrowError> + Send + Sync;

#[derive(Clone)]
pub(super) enum Source {
    Columns(Vec<String>),
    Function(Arc<KeyFunction>),
    #[cfg(feature = "sql")]
    Sql(super::KeyExpressions),
}

/// Says how to find each row's key, or keys, in an input. It comes from [`BatchLockSet::bind`].
///
/// Columns are found by name in each batch, so later batches may add or reorder others. A batch
/// in which a key column is missing, or has another type, is handed back.
#[derive(Clone)]
pub struct BatchKey {
    pub(super) set: BatchLockSet,
    pub(super) input: SchemaRef,
    /// One for each key of a row.
    pub(super) sources: Vec<Source>,
}

/// Rows that have no key, and why. No row is in two.
pub(super) type Rejects = Vec<(BooleanBuffer, KeyError)>;

impl BatchKey {
    pub(super) fn bind(
        set: &BatchLockSet,
        input: &Schema,
        source: Source,
    ) -> Result<Self, KeyError> {
        let input = Arc::new(input.clone());
        let (columns, _) = source.columns(&RecordBatch::new_empty(input.clone()))?;
        set.check_columns(&columns, 0)?;
        Ok(Self { set: set.clone(), input, sources: vec![source] })
    }

    /// Locks each row on this key and on `other`, at once and so without deadlock.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use arrow_schema::{DataType, Field, Schema};
    /// use lockset::arrow::BatchLockSet;
    ///
    /// let text = |name| Field::new(name, DataType::Utf8, false);
    /// let accounts = BatchLockSet::try_new("accounts", Arc::new(Schema::new(vec![text("account")])))?;
    /// let transfers = Schema::new(vec![text("from"), text("to")]);
    /// let both = accounts.bind(&transfers, &["from"])?.and(accounts.bind(&transfers, &["to"])?)?;
    /// # Ok::<_, lockset::arrow::KeyError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the two are bound to different sets.
    pub fn and(mut self, other: Self) -> Result<Self, KeyError> {
        if !self.set.keys.is(&other.set.keys) {
            return Err(KeyError::DifferentSets);
        }
        self.sources.extend(other.sources);
        Ok(self)
    }

    /// Fills `keys` with those of each row in turn. Those of a rejected row mean nothing.
    pub(super) fn compute(
        &self,
        batch: &RecordBatch,
        keys: &mut Vec<HashedKey<RowKey>>,
    ) -> Rejects {
        let (rows, keys_per_row) = (batch.num_rows(), self.sources.len());
        keys.clear();
        keys.resize_with(rows * keys_per_row, || HashedKey {
            key: RowKey::EMPTY,
            hash: 0,
            access: Access::Exclusive,
        });
        let mut rejects = Rejects::new();
        let mut reject = |rows: BooleanBuffer, error| {
            let rows = rejects.iter().fold(rows, |rows, (earlier, _)| &rows & &!earlier);
            if rows.count_set_bits() > 0 {
                rejects.push((rows, error));
            }
        };
        for (position, source) in self.sources.iter().enumerate() {
            match source
                .columns(batch)
                .and_then(|found| self.set.check_columns(&found.0, rows).map(|()| found))
            {
                Ok((columns, failed)) => {
                    for (rows, error) in failed {
                        reject(rows, error);
                    }
                    for (field, nulls) in self.set.null_fields(&columns) {
                        reject(nulls, KeyError::Null { field: field.to_owned() });
                    }
                    self.set.encode(
                        &columns,
                        keys.get_mut(position..).unwrap_or_default(),
                        keys_per_row,
                    );
                }
                Err(error) => reject(BooleanBuffer::new_set(rows), error),
            }
        }
        for key in keys {
            key.hash = self.set.keys.hash(&key.key).hash;
        }
        rejects
    }
}

impl Source {
    /// The key columns, and the rows for which they could not be computed.
    fn columns(&self, batch: &RecordBatch) -> Result<(Vec<ArrayRef>, Rejects), KeyError> {
        let columns = match self {
            Self::Function(function) => function(batch)?,
            Self::Columns(names) => names
                .iter()
                .map(|name| Ok(batch.column(column_index(batch.schema_ref(), name)?).clone()))
                .collect::<Result<_, KeyError>>()?,
            #[cfg(feature = "sql")]
            Self::Sql(expressions) => return expressions.columns_and_rejects(batch),
        };
        Ok((columns, Rejects::new()))
    }
}

pub(super) fn column_index(schema: &Schema, name: &str) -> Result<usize, KeyError> {
    let mut matches = schema.fields().iter().enumerate().filter(|(_, field)| field.name() == name);
    match (matches.next(), matches.next()) {
        (Some((index, _)), None) => Ok(index),
        (Some(_), Some(_)) => Err(KeyError::DuplicateColumn { name: name.to_owned() }),
        (None, _) => {
            let columns = schema.fields().iter().map(|field| field.name().clone()).collect();
            Err(KeyError::NoSuchColumn { name: name.to_owned(), columns })
        }
    }
}

impl BatchLockSet {
    pub(super) fn check_columns(&self, columns: &[ArrayRef], rows: usize) -> Result<(), KeyError> {
        let fields = self.schema.fields();
        if columns.len() != fields.len() {
            return Err(KeyError::ColumnCount { expected: fields.len(), found: columns.len() });
        }
        for (field, column) in fields.iter().zip(columns) {
            if key_type(column.data_type()) != key_type(field.data_type()) {
                let (expected, found) = (field.data_type().clone(), column.data_type().clone());
                return Err(KeyError::WrongType { field: field.name().clone(), expected, found });
            }
            if column.len() != rows {
                return Err(KeyError::RowCount { expected: rows, found: column.len() });
            }
        }
        Ok(())
    }

    /// The fields that have nulls and may not, with the rows that are null.
    pub(super) fn null_fields<'a>(
        &'a self,
        columns: &'a [ArrayRef],
    ) -> impl Iterator<Item = (&'a str, BooleanBuffer)> {
        self.schema
            .fields()
            .iter()
            .zip(columns)
            .filter(|(field, _)| !field.is_nullable())
            .filter_map(|(field, column)| {
                let nulls = column.logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
                Some((field.name().as_str(), !nulls.inner()))
            })
    }

    /// Writes the key of each row into every `step`th of `keys`.
    pub(super) fn encode(&self, columns: &[ArrayRef], keys: &mut [HashedKey<RowKey>], step: usize) {
        for (position, (field, column)) in self.schema.fields().iter().zip(columns).enumerate() {
            let keys = keys.iter_mut().step_by(step).map(|key| &mut key.key);
            encoding::append(field, position + 1 == columns.len(), column, keys);
        }
    }
}

impl fmt::Debug for BatchKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchKey").field("set", &self.set.name()).finish_non_exhaustive()
    }
}
