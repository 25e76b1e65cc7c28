//! The options that a Lock has only, or differently, on batches.

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use futures::TryStream;

use super::{Batches, select};
use crate::stream::{CanFail, Cancelling, Section};
use crate::{Checkpoint, Lock, Process, nonzero};

impl<S: TryStream<Ok = RecordBatch>> Lock<Batches<S>, Cancelling> {
    /// Counts the buffer as full while its rows keep this many bytes alive. The default is 256 MiB.
    ///
    /// A batch is read whole, so the Lock can pass this and its other limits by one input batch.
    #[track_caller]
    pub fn max_buffered_bytes(self, limit: usize) -> Self {
        let limit = nonzero("max_buffered_bytes", limit);
        self.with(|intake| intake.connection.status.bytes.limit = limit)
    }

    /// Lets a batch hold a whole run of a key: all its waiting rows, together and in order, up to
    /// `limit`. The key moves on when all of them have been unlocked. Without this option a batch
    /// has each key once.
    ///
    /// Nothing waits for a run to fill, and a run never passes a row with several keys or one of
    /// another Lock. With [`in_input_order`](Process::in_input_order), a run comes out at the turn
    /// of its first row.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use arrow_array::record_batch;
    /// # use arrow_schema::ArrowError;
    /// # use futures::{TryStreamExt, stream};
    /// # use lockset::arrow::{BatchLockSet, BatchStreamExt};
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
    /// let rows = record_batch!(("account", Int64, [7, 8, 7, 7]))?;
    /// let key = BatchLockSet::try_new("accounts", rows.schema())?.bind(&rows.schema(), &["account"])?;
    /// let mut runs = stream::iter([Ok::<_, ArrowError>(rows)]).lock_batches(key).in_chunks(100).unlock_batches();
    /// assert_eq!(runs.try_next().await?, Some(record_batch!(("account", Int64, [7, 7, 7, 8]))?));
    /// # Ok(()) }) }
    /// ```
    #[track_caller]
    pub fn in_chunks(mut self, limit: usize) -> Self {
        self.intake.set_chunk_limit(limit);
        self
    }

    /// Limits each batch to `limit` rows, and lets it have every row that waits only for others in
    /// it, in order. Unlike [`in_chunks`](Self::in_chunks), that includes rows with several keys.
    ///
    /// ```
    /// # use arrow_array::record_batch;
    /// # use arrow_schema::ArrowError;
    /// # use futures::{TryStreamExt, stream};
    /// # use lockset::arrow::{BatchLockSet, BatchStreamExt};
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
    /// let rows = record_batch!(("account", Int64, [7, 8, 7, 9]))?;
    /// let key = BatchLockSet::try_new("accounts", rows.schema())?.bind(&rows.schema(), &["account"])?;
    /// let mut batches = stream::iter([Ok::<_, ArrowError>(rows)]).lock_batches(key).in_batches(3).unlock_batches();
    /// assert_eq!(batches.try_next().await?, Some(record_batch!(("account", Int64, [7, 7, 8]))?));
    /// # Ok(()) }) }
    /// ```
    #[track_caller]
    pub fn in_batches(mut self, limit: usize) -> Self {
        self.intake.set_batch_limit(limit);
        self
    }

    /// Takes a row's key as a reader where `is_shared` says so. That is given each input batch, each
    /// of its row numbers, and which of the row's keys it is: 0 for the first, and then one for each
    /// [`and`](super::BatchKey::and). Readers hold a key together, but never pass a writer that came first.
    ///
    /// ```
    /// # use arrow_array::cast::AsArray;
    /// # use arrow_array::record_batch;
    /// # use arrow_schema::ArrowError;
    /// # use futures::{TryStreamExt, stream};
    /// # use lockset::arrow::{BatchLockSet, BatchStreamExt};
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
    /// let rows = record_batch!(("file", Utf8, ["a", "a", "a"]), ("reads", Boolean, [true, true, false]))?;
    /// let files = BatchLockSet::try_new("files", rows.schema().project(&[0])?.into())?;
    /// let key = files.bind(&rows.schema(), &["file"])?;
    /// let mut locked = stream::iter([Ok::<_, ArrowError>(rows)])
    ///     .lock_batches(key)
    ///     .shared_if(|batch, row, _key| batch["reads"].as_boolean().value(row));
    /// assert_eq!(locked.try_next().await?.unwrap().num_rows(), 2);
    /// # Ok(()) }) }
    /// ```
    #[track_caller]
    pub fn shared_if(
        self,
        is_shared: impl FnMut(&RecordBatch, usize, usize) -> bool + Send + 'static,
    ) -> Self {
        self.with(|intake| intake.buffer.is_shared = Some(Box::new(is_shared)))
    }
}

impl<S: TryStream<Ok = RecordBatch>, X: Section<RecordBatch>> Process<Batches<S>, X, Cancelling> {
    /// Keeps `checkpoint` at the highest position with no unfinished row at or before it.
    /// `position` is given each input batch with each of its row numbers.
    #[track_caller]
    pub fn checkpoint(
        mut self,
        checkpoint: &Checkpoint,
        position: impl FnMut(&RecordBatch, usize) -> u64 + Send + 'static,
    ) -> Self {
        self.intake().set_checkpoint(checkpoint);
        self.intake().buffer.position = Some(Box::new(position));
        self
    }

    /// Splits a batch that has failed for good, and runs the pieces, until each failure is that of
    /// one row. It works as it does [on typed records](crate::Process::split_on_failure).
    #[track_caller]
    pub fn split_on_failure(self) -> Self
    where
        X: CanFail,
    {
        self.with_split(|batch, stays| {
            let stays = BooleanBuffer::from(stays);
            let others = select::filter(batch, &!&stays).ok()?;
            *batch = select::filter(batch, &stays).ok()?;
            Some(others)
        })
    }
}
