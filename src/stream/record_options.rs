//! The options of a Lock that read its typed records.

use std::hash::Hash;

use super::Lock;
use super::buffer::{Input, Keys, Many, Records, Unit};
use super::mode::Mode;
use super::scheduler::{Groups, Quota};
use crate::set::Key;

impl<I: Input, K: Key, F: Keys<I::Record, K>, U: Unit, M: Mode> Lock<Records<I, K, F, U>, M> {
    /// Takes a record's key as a reader where `is_shared` says so. Readers hold a key together, but
    /// never pass a writer that came first. One record can read some keys and write others.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let files = LockSet::<&str>::new("files");
    /// let mut jobs = stream::iter([("read", "a"), ("read", "a")])
    ///     .lock_by(&files, |job| job.1)
    ///     .shared_if(|job, _key| job.0 == "read");
    /// let _together = (jobs.next().await, jobs.next().await);
    /// assert_eq!(files.metrics().held, 2);
    /// # });
    /// ```
    #[track_caller]
    pub fn shared_if(self, is_shared: impl FnMut(&I::Record, &K) -> bool + Send + 'static) -> Self {
        self.with(|intake| intake.buffer.is_shared = Some(Box::new(is_shared)))
    }

    /// Has groups, such as tenants, take turns before the keys of each do, so that a group with
    /// thousands of busy keys delays one with a single key by one turn.
    /// [`max_running_per_group`](crate::Process::max_running_per_group) also caps each.
    ///
    /// To find the quiet groups, the Lock reads as far ahead as [`max_waiting`](Self::max_waiting)
    /// lets it, and those records take their keys as they are read. A lease starts when its record
    /// leaves the Lock. Groups are told apart by a 64-bit hash.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let endpoints = LockSet::<u64>::new("endpoints");
    /// let events = (0..10_000).map(|endpoint| ("large", endpoint)).chain([("small", 10_000)]);
    /// let first: Vec<_> = stream::iter(events)
    ///     .lock_by(&endpoints, |event| event.1)
    ///     .fair_by(|event| event.0)
    ///     .process(1, |event| async move { event.0 })
    ///     .take(2)
    ///     .collect()
    ///     .await;
    /// assert_eq!(first, ["large", "small"]);
    /// # });
    /// ```
    #[track_caller]
    pub fn fair_by<G: Hash>(self, mut group: impl FnMut(&I::Record) -> G + Send + 'static) -> Self {
        let hasher = ahash::RandomState::new();
        self.with(|intake| {
            intake.buffer.measures().group = Some(Box::new(move |it| hasher.hash_one(group(it))));
            intake.exchange.scheduler.shaping().groups.get_or_insert_with(Groups::new);
        })
    }

    /// [`rate_per_key`](Self::rate_per_key) with a quota from each record. A record that gives `None`
    /// has the fixed quota, if there is one.
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{LockSet, LockStreamExt, Quota};
    ///
    /// # struct Event { endpoint: u64, per_second: Option<u32> }
    /// # let events = stream::iter([Event { endpoint: 7, per_second: Some(5) }]);
    /// let endpoints = LockSet::<u64>::new("endpoints");
    /// let paced = events
    ///     .lock_by(&endpoints, |event| event.endpoint)
    ///     .rate_per_key_by(|event| event.per_second.map(Quota::per_second));
    /// ```
    #[track_caller]
    pub fn rate_per_key_by<Q: Into<Option<Quota>>>(
        self,
        mut quota: impl FnMut(&I::Record) -> Q + Send + 'static,
    ) -> Self {
        self.with(|intake| {
            intake.buffer.measures().quota = Some(Box::new(move |record| quota(record).into()));
            intake.exchange.scheduler.shaping().pace.get_or_insert_default();
        })
    }

    /// Counts the buffer as full while the `size` of its records adds up to `limit` bytes, which it
    /// can pass by one record. On a Kafka consumer the default is 256 MiB. Other Locks know only the
    /// size of the record's type, so set this for records that own much memory.
    ///
    /// ```
    /// use futures::stream;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// let files = LockSet::<u64>::new("files");
    /// let uploads = stream::repeat((7, vec![0_u8; 16 << 10]))
    ///     .lock_by(&files, |upload| upload.0)
    ///     .max_buffered_bytes(64 << 20, |upload| upload.1.len());
    /// ```
    #[track_caller]
    pub fn max_buffered_bytes(
        self,
        limit: usize,
        size: impl FnMut(&I::Record) -> usize + Send + 'static,
    ) -> Self {
        let limit = crate::nonzero("max_buffered_bytes", limit);
        self.with(|intake| {
            intake.connection.status.bytes.limit = limit;
            intake.buffer.measures().size = Some(Box::new(size));
        })
    }
}

impl<I: Input, K: Key, F: Keys<I::Record, K>, M: Mode> Lock<Records<I, K, F>, M> {
    /// Gives each section of `process` a `Vec` of all that is waiting for its key, in order and up
    /// to `limit`, so that one round trip to a database can serve them all.
    ///
    /// Nothing waits for a chunk to fill. A chunk never passes a reader, a record with several
    /// keys, or a record of another Lock; the first two go in chunks of one. After each chunk its
    /// key goes behind the others that are ready, so a hot key starves none. A chunk fails, is
    /// retried and is handed back as a whole. To find a chunk's records the Lock reads ahead of its
    /// free workers, by less than `limit` and at most 1,024 records.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let sums: Vec<i64> = stream::iter([(7, 10), (7, 20), (8, 5), (7, 30)])
    ///     .lock_by(&accounts, |credit| credit.0)
    ///     .in_chunks(100)
    ///     .process(256, |credits| async move { credits.iter().map(|credit| credit.1).sum::<i64>() })
    ///     .collect()
    ///     .await;
    /// assert_eq!(sums, [60, 5]);
    /// # });
    /// ```
    #[track_caller]
    pub fn in_chunks(mut self, limit: usize) -> Lock<Records<I, K, F, Many>, M> {
        self.intake.set_chunk_limit(limit);
        Lock::from_intake(self.intake.into_inner().map_buffer(Records::into_many))
    }

    /// Gives each section of `process` a `Vec` of up to `limit` records of many keys, so that one
    /// round trip to a database can serve them all. The records that wait for a key go in the same
    /// batch as the one that has it, in order, and a key is in one batch at a time unless all of
    /// them only read it.
    ///
    /// Nothing waits for a batch to fill: the Lock reads up to `limit` records for each free worker,
    /// and takes what is ready. A writer never shares a batch with readers of its key, so a change
    /// of schema is a barrier. A batch has one lease and one token. It fails, is retried and is handed
    /// back as a whole, unless it is [split](crate::Process::split_on_failure).
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let rows = LockSet::<u64>::new("rows");
    /// let batches: Vec<_> = stream::iter([(7, "insert"), (8, "insert"), (7, "update")])
    ///     .lock_by(&rows, |change| change.0)
    ///     .in_batches(256)
    ///     .process(8, |batch| async move { batch })
    ///     .collect()
    ///     .await;
    /// assert_eq!(batches, [[(7, "insert"), (7, "update"), (8, "insert")]]);
    /// # });
    /// ```
    #[track_caller]
    pub fn in_batches(mut self, limit: usize) -> Lock<Records<I, K, F, Many>, M> {
        self.intake.set_batch_limit(limit);
        Lock::from_intake(self.intake.into_inner().map_buffer(Records::into_many))
    }
}
