//! The methods that put Locks and Unlocks on a stream.

use futures::{Stream, TryStream};

use super::{
    AllKeys, Lender, Lent, Lock, PassingErrors, Records, Results, Unlock, UnlockBy, Unlockable,
};
use crate::set::{Key, LockSet};

/// Adds Locks and Unlocks to every stream.
pub trait LockStreamExt: Stream + Sized {
    /// Locks each record on the key that `key` gives it. Follow it with
    /// [`process`](Lock::process), or with any operators and then [`unlock`](Self::unlock).
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let mut credits = stream::iter([(7, 10), (7, 20), (8, 30)]).lock_by(&accounts, |c| c.0);
    ///
    /// let first = credits.next().await.unwrap();
    /// assert_eq!(*credits.next().await.unwrap(), (8, 30)); // (7, 20) waits
    /// drop(first);
    /// assert_eq!(*credits.next().await.unwrap(), (7, 20));
    /// # });
    /// ```
    #[track_caller]
    fn lock_by<K, F>(self, set: &LockSet<K>, key: F) -> Lock<Records<Self, K, F>>
    where
        K: Key,
        F: FnMut(&Self::Item) -> K,
    {
        Lock::new(Records::new(self, key), set)
    }

    /// Locks each record on all the keys that `keys` gives it, at once and so without deadlock.
    /// A repeated key counts once, and a record without keys does not wait.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let transfers = stream::iter([(1, 2), (2, 1), (3, 3)])
    ///     .lock_all_by(&accounts, |&(from, to)| [from, to])
    ///     .process(256, |transfer| async move { transfer });
    /// assert_eq!(transfers.count().await, 3);
    /// # });
    /// ```
    #[track_caller]
    fn lock_all_by<K, F, I>(self, set: &LockSet<K>, keys: F) -> Lock<Records<Self, K, AllKeys<F>>>
    where
        K: Key,
        F: FnMut(&Self::Item) -> I,
        I: IntoIterator<Item = K>,
    {
        Lock::new(Records::new(self, AllKeys(keys)), set)
    }

    /// [`lock_by`](Self::lock_by) for a stream of `Result`.
    ///
    /// At an error the Lock stops reading until every earlier record has come out (from `process`,
    /// until its output has), and then yields the error, so `?` discards no record. If it is polled
    /// again it goes on reading.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let outputs = stream::iter([Ok(7), Ok(7), Err("torn line"), Ok(8)])
    ///     .lock_ok_by(&accounts, |account| *account)
    ///     .process(256, |account| async move { account });
    /// assert_eq!(outputs.collect::<Vec<_>>().await, [Ok(7), Ok(7), Err("torn line"), Ok(8)]);
    /// # });
    /// ```
    #[track_caller]
    fn lock_ok_by<K, F>(
        self,
        set: &LockSet<K>,
        key: F,
    ) -> Lock<Records<Results<Self>, K, F>, PassingErrors>
    where
        Self: TryStream,
        K: Key,
        F: FnMut(&Self::Ok) -> K,
    {
        Lock::new(Records::new(Results(Box::pin(self)), key), set)
    }

    /// [`lock_all_by`](Self::lock_all_by) for a stream of `Result`, whose errors pass as in
    /// [`lock_ok_by`](Self::lock_ok_by).
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let transfers = stream::iter([Ok([1, 2]), Err("torn line")]).lock_all_ok_by(&accounts, |t| *t).unlock();
    /// assert_eq!(transfers.collect::<Vec<_>>().await, [Ok([1, 2]), Err("torn line")]);
    /// # });
    /// ```
    #[track_caller]
    fn lock_all_ok_by<K, F, I>(
        self,
        set: &LockSet<K>,
        keys: F,
    ) -> Lock<Records<Results<Self>, K, AllKeys<F>>, PassingErrors>
    where
        Self: TryStream,
        K: Key,
        F: FnMut(&Self::Ok) -> I,
        I: IntoIterator<Item = K>,
    {
        Lock::new(Records::new(Results(Box::pin(self)), AllKeys(keys)), set)
    }

    /// Lends this stream to a Lock, or anything else, so that it outlives its borrower. After a
    /// [drain](Lock::drain_on), take it back to deal with what was never read.
    ///
    /// ```
    /// use std::time::Duration;
    /// use futures::channel::mpsc;
    /// use futures::StreamExt;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let (sender, receiver) = mpsc::unbounded();
    /// sender.unbounded_send(7).unwrap();
    ///
    /// let (input, lender) = receiver.lend();
    /// let posted = input
    ///     .lock_by(&accounts, |account| *account)
    ///     .drain_on(async {}, Duration::from_secs(30))
    ///     .process(8, |account| async move { account });
    /// assert_eq!(posted.count().await, 0);
    ///
    /// let mut receiver = lender.take_back();
    /// receiver.close();
    /// assert_eq!(receiver.collect::<Vec<_>>().await, [7]);
    /// # });
    /// ```
    fn lend(self) -> (Lent<Self>, Lender<Self>)
    where
        Self: Unpin,
    {
        super::lend::lend(self)
    }

    /// Frees the keys of each [`Locked`](crate::Locked) record, and passes the record on. In a
    /// stream of `Result`, errors pass through.
    ///
    /// An operator before it that gathers records, such as `chunks`, waits for ever if it needs a
    /// record that is queued behind one that it holds. That is logged as a stall.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # async fn post(_credit: &(u64, i64)) {}
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let posted = stream::iter([(7, 10), (7, 20)])
    ///     .lock_by(&accounts, |c| c.0)
    ///     .map(|c| async move { post(&c).await; c })
    ///     .buffer_unordered(256)
    ///     .unlock();
    /// assert_eq!(posted.collect::<Vec<_>>().await, [(7, 10), (7, 20)]);
    /// # });
    /// ```
    fn unlock(self) -> Unlock<Self>
    where
        Self::Item: Unlockable,
    {
        Unlock::new(self)
    }

    /// Frees the [detached](crate::Locked::detach) hold that each record names by key and token,
    /// and passes the record on. Any one key of a hold frees all its keys.
    ///
    /// A late or repeated reply frees nothing, and is counted as
    /// [unmatched](crate::Metrics::unmatched). See also [`strict`](UnlockBy::strict).
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt, Locked};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// let mut requests = stream::iter([7, 7]).lock_by(&accounts, |r| *r).map(Locked::detach);
    /// let reply = requests.next().await.unwrap();
    ///
    /// stream::iter([reply, reply]).unlock_by_token(&accounts, |r| (r.0, r.1)).count().await;
    /// assert_eq!((accounts.metrics().released, accounts.metrics().unmatched), (1, 1));
    /// # });
    /// ```
    fn unlock_by_token<K, F>(self, set: &LockSet<K>, key_and_token: F) -> UnlockBy<Self, K, F, true>
    where
        K: Key,
        F: FnMut(&Self::Item) -> (K, u64),
    {
        UnlockBy::new(self, set, key_and_token)
    }

    /// Frees the [detached](crate::Locked::detach) hold on each record's key, and passes the record
    /// on. **Each request must get exactly one reply**, since a repeat would free the next request.
    ///
    /// A key cannot tell a late reply from a timely one, so this frees only an exclusive hold on
    /// one key with no lease. The others need [`unlock_by_token`](Self::unlock_by_token). An unlock
    /// that matches nothing is counted as [unmatched](crate::Metrics::unmatched).
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use lockset::{LockSet, LockStreamExt, Locked};
    ///
    /// # futures::executor::block_on(async {
    /// let accounts = LockSet::<u64>::new("accounts");
    /// stream::iter([7]).lock_by(&accounts, |r| *r).map(Locked::detach).count().await;
    /// assert_eq!(accounts.metrics().held, 1);
    /// stream::iter([7]).unlock_by(&accounts, |r| *r).count().await;
    /// assert_eq!(accounts.metrics().held, 0);
    /// # });
    /// ```
    fn unlock_by<K, F>(self, set: &LockSet<K>, key: F) -> UnlockBy<Self, K, F, false>
    where
        K: Key,
        F: FnMut(&Self::Item) -> K,
    {
        UnlockBy::new(self, set, key)
    }
}

impl<S: Stream> LockStreamExt for S {}
