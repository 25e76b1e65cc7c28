//! Records as the rows of Arrow batches.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use lockset::Lock;
use lockset::arrow::{BatchLockSet, BatchStreamExt, Batches, KeyValue};
use lockset::stream::Cancelling;

use crate::support::{Job, Record, Source, firsts, record};

type Rows = BoxStream<'static, Result<RecordBatch, ()>>;

fn column(values: impl IntoIterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}

fn batch(records: &[Record]) -> RecordBatch {
    let keys = column(records.iter().map(|record| record.key));
    let numbers = column(records.iter().map(|record| record.number));
    RecordBatch::try_from_iter([("key", keys), ("number", numbers)]).unwrap()
}

impl Job for RecordBatch {
    fn records(&self) -> Vec<Record> {
        let values = |index| self.column(index).as_primitive::<UInt64Type>().values();
        values(0).iter().zip(values(1)).map(|(&key, &number)| record(key, number)).collect()
    }
}

pub fn key(key: u64) -> KeyValue {
    Set::new().set.key(&[column([key])]).unwrap()
}

#[derive(Clone)]
pub struct Set {
    pub set: BatchLockSet,
}

impl Set {
    pub fn new() -> Self {
        let schema = batch(&[]).project(&[0]).unwrap().schema();
        Self { set: BatchLockSet::try_new("test", schema).unwrap() }
    }

    /// Each batch has the records that are ready, up to `rows`.
    pub fn lock(&self, input: impl Source, rows: usize) -> Lock<Batches<Rows>, Cancelling> {
        let batches = input.ready_chunks(rows).map(|records| Ok(batch(&records))).boxed();
        batches.lock_batches(self.set.bind(&batch(&[]).schema(), &["key"]).unwrap())
    }

    pub async fn hold(&self, keys: Range<u64>) -> Box<dyn Send> {
        let mut lock = self.lock(stream::iter(firsts(keys)), 1024);
        Box::new(lock.next().await.unwrap().unwrap())
    }

    pub fn held_back(&self) -> Vec<u64> {
        self.set
            .held_back()
            .iter()
            .map(|key| key.values()[0].as_ref().unwrap().parse().unwrap())
            .collect()
    }
}
