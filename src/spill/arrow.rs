//! Arrow rows in a backlog, each as an IPC stream with its schema, which any later Arrow can read.

use arrow_array::RecordBatch;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::ArrowError;
use futures::TryStream;

use super::Backlog;
use crate::Lock;
use crate::arrow::Batches;
use crate::stream::Cancelling;
use crate::stream::buffer::Codec;

/// The least that the format allows. The default would pad each value to 64 bytes.
const ALIGNMENT: usize = 8;

struct Ipc;

impl Codec<RecordBatch> for Ipc {
    fn encode(&mut self, row: &RecordBatch) -> Result<Vec<u8>, String> {
        let write = || -> Result<_, ArrowError> {
            let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
            let mut stream =
                StreamWriter::try_new_with_options(Vec::new(), row.schema_ref(), options)?;
            stream.write(row)?;
            stream.into_inner()
        };
        write().map_err(|error| error.to_string())
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<RecordBatch, String> {
        let row = StreamReader::try_new(bytes, None).and_then(|mut it| it.next().transpose());
        let row = row.map_err(|error| error.to_string())?;
        row.filter(|row| row.num_rows() == 1).ok_or_else(|| "it is not one row".into())
    }
}

impl<S: TryStream<Ok = RecordBatch>> Lock<Batches<S>, Cancelling> {
    /// Keeps the far end of each long queue of rows on disk, as the [`spill`](crate::spill) module
    /// describes.
    ///
    /// ```
    /// # use arrow_array::record_batch;
    /// # use arrow_schema::ArrowError;
    /// # use futures::{TryStreamExt, stream};
    /// # use lockset::arrow::{BatchLockSet, BatchStreamExt};
    /// use lockset::spill::Backlog;
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
    /// let rows = record_batch!(("account", Int64, [7, 7, 7]))?;
    /// let accounts = BatchLockSet::try_new("accounts", rows.schema())?;
    /// let key = accounts.bind(&rows.schema(), &["account"])?;
    /// let mut locked = stream::iter([Ok::<_, ArrowError>(rows)])
    ///     .lock_batches(key)
    ///     .max_waiting(1)
    ///     .spill_to(&Backlog::temporary()?);
    /// let _first = locked.try_next().await?;
    /// assert_eq!(accounts.metrics().spilled, 2);
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Panics
    ///
    /// If the backlog has been given to a Lock before, or this Lock has one. With
    /// [`max_wait`](Self::max_wait), at the first poll.
    #[track_caller]
    pub fn spill_to(self, backlog: &Backlog) -> Self {
        let mut lock: Self = self.with(|intake| intake.buffer.codec = Some(Box::new(Ipc)));
        backlog.attach(&mut lock.intake);
        lock
    }
}
