//! The methods that put Locks and Unlocks on a stream of batches.

use arrow_array::RecordBatch;
use futures::{Stream, TryStream};

use super::{BatchKey, Batches, KeyError, LockedBatch, UnlockBatchesBy};
use crate::Lock;
use crate::stream::buffer::DEFAULT_MAX_BYTES;
use crate::stream::{Cancelling, Unlock};

/// Adds Locks and Unlocks to every stream of `Result<RecordBatch, E>`.
pub trait BatchStreamExt: TryStream + Sized {
    /// Locks each row on `key`, and yields [`LockedBatch`]es of the rows that are granted, with
    /// every column and the schema's metadata unchanged. It has the options of any [`Lock`].
    ///
    /// A granted row never waits for its batch to fill, so output batches vary in size, and empty
    /// ones are dropped. The error port is always on, since a row can lack its key.
    ///
    /// ```
    /// use arrow_array::record_batch;
    /// use arrow_schema::ArrowError;
    /// use futures::{TryStreamExt, stream};
    /// use lockset::arrow::{BatchLockSet, BatchStreamExt};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
    /// let rows = record_batch!(("account", Int64, [7, 8, 7]))?;
    /// let accounts = BatchLockSet::try_new("accounts", rows.schema())?;
    /// let key = accounts.bind(&rows.schema(), &["account"])?;
    /// let mut locked = stream::iter([Ok::<_, ArrowError>(rows)]).lock_batches(key);
    ///
    /// let first = locked.try_next().await?.unwrap();
    /// assert_eq!((first.num_rows(), accounts.metrics().waiting), (2, 1));
    /// # Ok(()) }) }
    /// ```
    #[track_caller]
    fn lock_batches(self, key: BatchKey) -> Lock<Batches<Self>, Cancelling>
    where
        Self: TryStream<Ok = RecordBatch>,
    {
        let set = key.set.keys.clone();
        Lock::<_, Cancelling>::new(Batches::new(self, key), &set)
            .max_buffered_bytes(DEFAULT_MAX_BYTES)
    }

    /// Frees the keys of each [`LockedBatch`], and passes its rows on.
    ///
    /// ```
    /// # use arrow_array::record_batch;
    /// # use arrow_schema::ArrowError;
    /// # use futures::{TryStreamExt, stream};
    /// # use lockset::arrow::{BatchLockSet, BatchStreamExt};
    /// # async fn post(_: &arrow_array::RecordBatch) {}
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
    /// # let rows = record_batch!(("account", Int64, [7, 8, 7]))?;
    /// # let key = BatchLockSet::try_new("accounts", rows.schema())?.bind(&rows.schema(), &["account"])?;
    /// # let batches = stream::iter([Ok::<_, ArrowError>(rows)]);
    /// let posted: Vec<_> = batches
    ///     .lock_batches(key)
    ///     .map_ok(|batch| async move { post(&batch).await; Ok(batch) })
    ///     .try_buffer_unordered(8)
    ///     .unlock_batches()
    ///     .try_collect()
    ///     .await?;
    /// assert_eq!(posted.len(), 2);
    /// # Ok(()) }) }
    /// ```
    fn unlock_batches<E>(self) -> Unlock<Self>
    where
        Self: Stream<Item = Result<LockedBatch, E>>,
    {
        Unlock::new(self)
    }

    /// Frees the [detached](LockedBatch::detach) hold that each row names by key and token, and
    /// passes the rows on. `key` is bound to this stream's schema; if it has several keys, the
    /// first is used. A late or repeated reply frees nothing, and is counted.
    ///
    /// ```
    /// # use arrow_array::record_batch;
    /// # use arrow_schema::ArrowError;
    /// # use futures::{TryStreamExt, stream};
    /// # use lockset::arrow::{BatchLockSet, BatchStreamExt};
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
    /// # let rows = record_batch!(("account", Int64, [7, 8]))?;
    /// # let accounts = BatchLockSet::try_new("accounts", rows.schema())?;
    /// # let key = accounts.bind(&rows.schema(), &["account"])?;
    /// # let mut requests = stream::iter([Ok::<_, ArrowError>(rows)]).lock_batches(key);
    /// let sent = requests.try_next().await?.unwrap().detach("token")?;
    /// assert_eq!(accounts.metrics().held, 2);
    ///
    /// let reply_key = accounts.bind(&sent.schema(), &["account"])?;
    /// let replies = stream::iter([Ok::<_, ArrowError>(sent)]);
    /// replies.unlock_batches_by_token(reply_key, "token")?.try_next().await?;
    /// assert_eq!(accounts.metrics().held, 0);
    /// # Ok(()) }) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the schema that `key` was bound to has no `UInt64` column of that name.
    fn unlock_batches_by_token(
        self,
        key: BatchKey,
        token_column: &str,
    ) -> Result<UnlockBatchesBy<Self>, KeyError>
    where
        Self: TryStream<Ok = RecordBatch>,
    {
        UnlockBatchesBy::by_token(self, key, token_column)
    }

    /// Frees the [detached](LockedBatch::detach) hold on each row's key, and passes the rows on.
    /// It has the limits of [`unlock_by`](crate::LockStreamExt::unlock_by): each request must get
    /// exactly one reply.
    ///
    /// ```
    /// # use arrow_array::record_batch;
    /// # use arrow_schema::ArrowError;
    /// # use futures::{TryStreamExt, stream};
    /// # use lockset::arrow::{BatchLockSet, BatchStreamExt};
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
    /// # let rows = record_batch!(("account", Int64, [7, 8]))?;
    /// # let accounts = BatchLockSet::try_new("accounts", rows.schema())?;
    /// # let key = accounts.bind(&rows.schema(), &["account"])?;
    /// # let mut requests = stream::iter([Ok::<_, ArrowError>(rows)]).lock_batches(key);
    /// let _sent = requests.try_next().await?.unwrap().detach("token")?;
    ///
    /// let reply = record_batch!(("payee", Int64, [8]))?;
    /// let reply_key = accounts.bind(&reply.schema(), &["payee"])?;
    /// stream::iter([Ok::<_, ArrowError>(reply)]).unlock_batches_by(reply_key).try_next().await?;
    /// assert_eq!(accounts.metrics().held, 1);
    /// # Ok(()) }) }
    /// ```
    fn unlock_batches_by(self, key: BatchKey) -> UnlockBatchesBy<Self>
    where
        Self: TryStream<Ok = RecordBatch>,
    {
        UnlockBatchesBy::by_key(self, key)
    }
}

impl<S: TryStream> BatchStreamExt for S {}
