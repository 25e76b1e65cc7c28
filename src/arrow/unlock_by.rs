//! The Unlock that frees detached rows, named by the rows of another stream.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, RecordBatch, UInt64Array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use futures::{Stream, TryStream};

use super::key::column_index;
use super::row_key::RowKey;
use super::{BatchKey, KeyError, select};
use crate::table::HashedKey;
use crate::{Error, Reason};

type Item<E> = Result<RecordBatch, Error<RecordBatch, E>>;

/// The stream from [`unlock_batches_by_token`](super::BatchStreamExt::unlock_batches_by_token) or
/// [`unlock_batches_by`](super::BatchStreamExt::unlock_batches_by).
#[must_use = "streams do nothing unless polled"]
pub struct UnlockBatchesBy<S: TryStream> {
    input: Pin<Box<S>>,
    key: BatchKey,
    token_column: Option<String>,
    is_strict: bool,
    keys: Vec<HashedKey<RowKey>>,
    outputs: VecDeque<Item<S::Error>>,
}

fn tokens<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a UInt64Array, KeyError> {
    let column = batch.column(column_index(batch.schema_ref(), name)?);
    column.as_primitive_opt::<UInt64Type>().ok_or_else(|| KeyError::WrongType {
        field: name.to_owned(),
        expected: DataType::UInt64,
        found: column.data_type().clone(),
    })
}

impl<S: TryStream<Ok = RecordBatch>> UnlockBatchesBy<S> {
    pub(super) fn by_key(input: S, mut key: BatchKey) -> Self {
        key.sources.truncate(1);
        Self {
            input: Box::pin(input),
            key,
            token_column: None,
            is_strict: false,
            keys: Vec::new(),
            outputs: VecDeque::new(),
        }
    }

    pub(super) fn by_token(input: S, key: BatchKey, token_column: &str) -> Result<Self, KeyError> {
        tokens(&RecordBatch::new_empty(key.input.clone()), token_column)?;
        Ok(Self { token_column: Some(token_column.to_owned()), ..Self::by_key(input, key) })
    }

    /// Hands back the rows that match no hold, with [`Reason::Unmatched`], instead of passing them on.
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    fn unlock(&mut self, batch: &RecordBatch) {
        let rows = batch.num_rows();
        let (tokens, rejects) =
            match self.token_column.as_ref().map(|name| tokens(batch, name)).transpose() {
                Ok(tokens) => (tokens, self.key.compute(batch, &mut self.keys)),
                Err(error) => (None, vec![(BooleanBuffer::new_set(rows), error)]),
            };
        let keyed =
            rejects.iter().fold(BooleanBuffer::new_set(rows), |keyed, (rows, _)| &keyed & &!rows);

        let by_token_alone = self.key.set.has_variables.load(Ordering::Relaxed);
        let mut table = self.key.set.keys.table();
        let matched = BooleanBuffer::collect_bool(rows, |row| {
            keyed.value(row) && {
                table.step();
                let HashedKey { key, hash, access } = &self.keys[row];
                // No hold has the token 0, so a null one matches nothing.
                let token =
                    tokens.map(|tokens| if tokens.is_valid(row) { tokens.value(row) } else { 0 });
                match token {
                    Some(token) if by_token_alone => table.release_by_token(token),
                    _ => table
                        .release_detached(&HashedKey { key, hash: *hash, access: *access }, token),
                }
            }
        });
        drop(table);

        let pieces =
            |rows: &BooleanBuffer| select::pieces(batch, rows).into_iter().map(|(piece, _)| piece);
        let has_rows = |piece: &RecordBatch| piece.num_rows() > 0;
        self.outputs.extend(
            pieces(if self.is_strict { &matched } else { &keyed }).filter(has_rows).map(Ok),
        );
        if self.is_strict {
            let unmatched = pieces(&(&keyed ^ &matched)).filter(has_rows);
            self.outputs
                .extend(unmatched.map(|piece| Err(Error::refused(Reason::Unmatched, piece))));
        }
        for (rows, error) in rejects {
            let hand_back = |piece| Err(Error::keyless(error.clone(), piece));
            self.outputs.extend(pieces(&rows).map(hand_back));
        }
    }
}

impl<S: TryStream<Ok = RecordBatch>> Stream for UnlockBatchesBy<S> {
    type Item = Item<S::Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.outputs.is_empty() {
            match ready!(self.input.as_mut().try_poll_next(cx)) {
                Some(Ok(batch)) if batch.num_rows() > 0 => self.unlock(&batch),
                other => return Poll::Ready(other.map(|item| item.map_err(Error::Input))),
            }
        }
        Poll::Ready(self.outputs.pop_front())
    }
}

// The input is pinned in a box of its own, and nothing else is ever pinned.
impl<S: TryStream> Unpin for UnlockBatchesBy<S> {}

impl<S: TryStream> fmt::Debug for UnlockBatchesBy<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnlockBatchesBy").field("key", &self.key).finish_non_exhaustive()
    }
}
