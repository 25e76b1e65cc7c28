//! Locks on Arrow batches, in which each row is one of the model's records.

use std::rc::Rc;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use futures::{FutureExt, StreamExt, stream};
use lockset::Checkpoint;
use lockset::arrow::{BatchLockSet, BatchStreamExt, LockedBatch};

use crate::actors::{Actor, Item};
use crate::holds::Grip;
use crate::locks::{failed, finish, try_process, with_options};
use crate::outages::WINDOW;
use crate::plan::{Feed, Operator};
use crate::request::{Id, KEYS, Record, Work};
use crate::set::Set;
use crate::source::Account;

const MOST_ROWS: usize = 6;

fn column(values: impl IntoIterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}

fn values<'a>(batch: &'a RecordBatch, name: &str) -> &'a [u64] {
    batch[name].as_primitive::<UInt64Type>().values()
}

/// A row with one key has it in both of the key columns.
fn batch_of(records: &[Record]) -> RecordBatch {
    let column_of = |value: fn(&Record) -> u64| column(records.iter().map(value));
    let columns = [
        ("id", column_of(|record| record.id)),
        ("position", column_of(|record| record.position)),
        ("first", column_of(|record| record.claims[0].0.into())),
        ("last", column_of(|record| record.claims[record.claims.len() - 1].0.into())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

impl Work for RecordBatch {
    fn ids(&self) -> Vec<Id> {
        values(self, "id").to_vec()
    }
}

pub fn new_set() -> Set {
    let schema = RecordBatch::try_from_iter([("key", column([]))]).unwrap().schema();
    let set = BatchLockSet::try_new("simulated", schema).unwrap();
    let set = set.allow_local_holds().with_window(WINDOW).with_stall_after(WINDOW);
    let keys = (0..KEYS).map(|key| set.key(&[column([key.into()])]).unwrap()).collect();
    Set::Arrow(set, keys)
}

/// Sends one reply through an Unlock, and says whether it matched a hold.
pub fn unlock_by_token(set: &BatchLockSet, key: u8, token: u64) -> bool {
    let columns = [("key", column([key.into()])), ("token", column([token]))];
    let (reply, unmatched) =
        (RecordBatch::try_from_iter(columns).unwrap(), set.metrics().unmatched);
    let key = set.bind(&reply.schema(), &["key"]).unwrap();
    let unlock = stream::iter([Ok::<_, Id>(reply)]).unlock_batches_by_token(key, "token").unwrap();
    assert_eq!(unlock.count().now_or_never(), Some(1));
    set.metrics().unmatched == unmatched
}

fn granted(batch: LockedBatch) -> Item {
    let (ids, tokens) = (batch.ids(), batch.tokens().values().to_vec());
    Item::Granted { ids, tokens, grip: Grip::Batch(batch) }
}

impl Actor {
    pub fn lock_batches(set: &BatchLockSet, account: Rc<Account>) -> Self {
        let (plan, schema) = (account.plan, batch_of(&[]).schema());
        let mut key = set.bind(&schema, &["first"]).unwrap();
        if plan.feed != (Feed::Batches { keys_per_row: 1 }) {
            key = key.and(set.bind(&schema, &["last"]).unwrap()).unwrap();
        }
        let reader = account.clone();
        let input = stream::poll_fn(move |cx| {
            let rows = reader.model.borrow_mut().random.usize(..=MOST_ROWS);
            reader.read(cx, rows).map_ok(|records| batch_of(&records))
        });
        let (mut lock, drain) = with_options(input.lock_batches(key), &account);
        if let Some(limit) = plan.chunk {
            lock = if plan.is_in_batches { lock.in_batches(limit) } else { lock.in_chunks(limit) };
        }
        if plan.operator == Operator::Pair {
            let stream = lock.map(|item| item.map_or_else(failed, granted)).boxed_local();
            return Self::new(stream, account, Some(drain), None);
        }
        let checkpoint = Checkpoint::new();
        let process = try_process(lock, &account)
            .checkpoint(&checkpoint, |batch, row| values(batch, "position")[row]);
        Self::new(finish(process), account, Some(drain), Some(checkpoint))
    }
}
