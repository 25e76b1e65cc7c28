//! Holds of one set, some of which are in the store and some not, and the rows of one chunk.

use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::{FutureExt, StreamExt, stream};
use lockset::LockStreamExt;

use crate::streams::set;
use crate::support::*;

on_stores!(both:
    a_local_hold_on_a_set_that_is_on_a_store_panics,
    a_store_on_a_set_that_has_had_local_holds_panics
);

#[track_caller]
fn assert_names_the_cure<T>(misuse: impl FnOnce() -> T) {
    let panic = catch_unwind(AssertUnwindSafe(|| drop(misuse()))).expect_err("it was allowed");
    let message = panic.downcast::<String>().unwrap();
    for words in ["\"s\"", "`on_store`", "`allow_local_holds`"] {
        assert!(message.contains(words), "{message}");
    }
}

async fn a_local_hold_on_a_set_that_is_on_a_store_panics(db: &Database) {
    let (store, set) = (db.open().await, set());
    stream::iter([7]).lock_by(&set, |key| *key).on_store(&store).count().await;
    assert_names_the_cure(|| set.try_lock(7));
    assert_names_the_cure(|| set.lock(7).now_or_never());
    assert_names_the_cure(|| set.lock_all([7, 8]).enqueue());
    assert_names_the_cure(|| stream::iter([7]).lock_by(&set, |key| *key).next().now_or_never());
    assert_eq!((set.metrics().received, set.metrics().keys), (1, 0));
}

async fn a_store_on_a_set_that_has_had_local_holds_panics(db: &Database) {
    let (store, set) = (db.open().await, set());
    drop(set.lock(7).await);
    let mut lock = stream::iter([7]).lock_by(&set, |key| *key).on_store(&store);
    assert_names_the_cure(|| lock.next().now_or_never());
}

#[cfg(feature = "arrow")]
mod arrow {
    use arrow_array::record_batch;
    use futures::{StreamExt, stream};
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    use crate::support::*;

    on_stores!(both: a_repeated_reply_frees_no_other_row_of_its_chunk);

    async fn a_repeated_reply_frees_no_other_row_of_its_chunk(db: &Database) {
        let (store, other) = db.open_two().await;
        let batch = record_batch!(("account", Int64, [7, 7, 7])).unwrap();
        let set = BatchLockSet::try_new("s", batch.schema()).unwrap();
        let key = set.bind(&batch.schema(), &["account"]).unwrap();
        let input = stream::iter([Ok::<_, String>(batch)]);
        let mut lock = input.lock_batches(key).in_chunks(usize::MAX).on_store(&store);
        let locked = lock.next().await.unwrap().unwrap();
        let highest = *locked.tokens().values().iter().max().unwrap();
        let requests = locked.detach("token").unwrap();
        assert_eq!(requests.num_rows(), 3);

        let reply = async |row| {
            let key = set.bind(&requests.schema(), &["account"]).unwrap();
            let replies = stream::iter([Ok::<_, String>(requests.slice(row, 1))]);
            replies.unlock_batches_by_token(key, "token").unwrap().count().await;
            (set.metrics().held, set.metrics().unmatched)
        };
        assert_eq!([reply(0).await, reply(0).await, reply(2).await], [(2, 0), (2, 1), (1, 1)]);
        assert!(!is_free(&other, "s/7").await);
        assert_eq!(reply(1).await, (0, 1));
        assert!(soon(other.lock("s/7")).await.unwrap().token() > highest);
    }
}
