//! The options that a Lock has only, or differently, on batches.

use arrow_array::RecordBatch;
use futures::TryStream;

use super::Batches;
use crate::stream::{Cancelling, Section};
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
}
