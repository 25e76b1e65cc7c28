//! A batch whose rows hold their keys.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, Schema};

use super::row_key::RowKey;
use super::{KeyError, select};
use crate::set::Holds;
use crate::stream::Unlockable;
use crate::{Error, Lost};

/// Rows with the holds on their keys, as an Arrow Lock yields them. It derefs to the
/// [`RecordBatch`], and dropping it unlocks them all.
#[must_use = "dropping it frees its keys at once"]
pub struct LockedBatch {
    batch: RecordBatch,
    /// One for each row, in order.
    keys: Holds<RowKey>,
    /// Those of a store, in place of the holds' own.
    tokens: Option<Box<[u64]>>,
}

impl LockedBatch {
    pub(super) fn new(batch: RecordBatch, keys: Holds<RowKey>, tokens: Option<Vec<u64>>) -> Self {
        Self { batch, keys, tokens: tokens.map(Vec::into) }
    }

    /// Frees every row's keys, and returns the rows.
    pub fn unlock(self) -> RecordBatch {
        self.batch
    }

    /// The same holds on any other columns and rows. The key's columns need not be among them.
    ///
    /// [`unlock_rows`](Self::unlock_rows) and [`detach`](Self::detach) pair rows with holds by
    /// position, so for them the rows must stay as many and in the same order.
    pub fn with_batch(self, batch: RecordBatch) -> Self {
        Self { batch, ..self }
    }

    /// Frees the rows where `mask` is true and returns them. The rest stay here, locked.
    ///
    /// # Errors
    ///
    /// If the mask or the batch does not have one row for each hold. Nothing is freed.
    pub fn unlock_rows(&mut self, mask: &BooleanArray) -> Result<RecordBatch, KeyError> {
        self.check_rows(self.batch.num_rows())?;
        self.check_rows(mask.len())?;
        let picked = mask
            .nulls()
            .map_or_else(|| mask.values().clone(), |nulls| mask.values() & nulls.inner());
        let unlocked = select::filter(&self.batch, &picked)?;
        self.batch = select::filter(&self.batch, &!&picked)?;
        if let Some(tokens) = &mut self.tokens {
            *tokens = (!&picked).set_indices().map(|row| tokens[row]).collect();
        }
        let ids = picked.set_indices().map(|row| self.keys.ids[row]).collect();
        let mut picked = picked.iter();
        self.keys.ids.retain(|_| picked.next() == Some(false));
        drop(Holds { set: self.keys.set.clone(), ids });
        Ok(unlocked)
    }

    /// Leaves the keys held, and returns the rows with their tokens in a new `UInt64` column, for
    /// [`unlock_batches_by_token`](super::BatchStreamExt::unlock_batches_by_token).
    ///
    /// # Errors
    ///
    /// If a column already has that name, or the batch does not have one row for each hold. The
    /// error has the batch, still locked.
    #[allow(clippy::result_large_err, reason = "it is no larger than the batch that it returns")]
    pub fn detach(mut self, token_column: &str) -> Result<RecordBatch, Error<Self>> {
        match self.with_tokens(token_column) {
            Ok(batch) => {
                let mut table = self.keys.set.table();
                for hold in self.keys.ids.drain(..) {
                    table.detach(hold);
                    table.step();
                }
                Ok(batch)
            }
            Err(error) => Err(Error::keyless(error, self)),
        }
    }

    /// Each row's [fencing token](crate::Guard::token).
    pub fn tokens(&self) -> UInt64Array {
        self.tokens
            .as_deref()
            .map(Vec::from)
            .unwrap_or_else(|| self.keys.ids.iter().map(|hold| hold.serial()).collect())
            .into()
    }

    /// Starts every row's lease again, from now.
    ///
    /// # Errors
    ///
    /// [`Lost`] if it is too late for any row. The others are renewed.
    pub fn renew(&self) -> Result<(), Lost> {
        self.keys.set.renew(&self.keys.ids)
    }

    /// Whether any row has lost its keys.
    pub fn is_lost(&self) -> bool {
        self.keys.set.is_any_lost(&self.keys.ids)
    }

    /// Completes when any row has lost its keys, which may be never.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing.
    pub async fn lost(&self) {
        self.keys.set.any_lost(&self.keys.ids).await;
    }

    fn with_tokens(&self, name: &str) -> Result<RecordBatch, KeyError> {
        self.check_rows(self.batch.num_rows())?;
        let schema = self.batch.schema_ref();
        if schema.column_with_name(name).is_some() {
            return Err(KeyError::DuplicateColumn { name: name.to_owned() });
        }
        let fields =
            [schema.fields(), &[Arc::new(Field::new(name, DataType::UInt64, false))][..]].concat();
        let columns = [self.batch.columns(), &[Arc::new(self.tokens()) as ArrayRef]].concat();
        let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
        Ok(select::assemble(Arc::new(schema), columns, self.batch.num_rows())?)
    }

    fn check_rows(&self, found: usize) -> Result<(), KeyError> {
        let expected = self.keys.ids.len();
        if found == expected { Ok(()) } else { Err(KeyError::RowCount { expected, found }) }
    }
}

impl Deref for LockedBatch {
    type Target = RecordBatch;

    fn deref(&self) -> &RecordBatch {
        &self.batch
    }
}

impl Unlockable for LockedBatch {
    type Unlocked = RecordBatch;

    fn into_unlocked(self) -> RecordBatch {
        self.unlock()
    }
}

impl fmt::Debug for LockedBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockedBatch")
            .field("batch", &self.batch)
            .field("holds", &self.keys.ids.len())
            .finish()
    }
}
