//! An Arrow Lock written by hand: `arrow-row` keys in a hash map of queues.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::ArrowError;
use arrow_select::interleave::interleave_record_batch;
use futures::{StreamExt, TryStreamExt, stream};

use super::single_owner::Queues;
use crate::harness::executor::time;
use crate::input::batches::Batches;

pub fn lock_and_unlock(input: &Batches) -> Duration {
    time(async {
        let state = (RowLock::new(input), input.stream());
        // Released rows leave with the next input's free ones, which makes the fewest batches.
        let outputs = stream::try_unfold(state, |(mut lock, mut batches)| async move {
            if lock.waiting < input.max_waiting
                && let Some(batch) = batches.next().await
            {
                lock.admit(batch?, &input.key_columns)?;
            }
            if lock.granted.is_empty() {
                return Ok::<_, ArrowError>(None);
            }
            let batch = lock.granted_batch()?;
            input.section(&batch);
            lock.unlock_granted();
            Ok(Some((batch, (lock, batches))))
        });
        input.drain(outputs).await;
    })
}

/// The input's batches as they are, with neither exclusion nor order.
pub fn no_lock(input: &Batches) -> Duration {
    time(input.drain(input.stream().inspect_ok(|batch| input.section(batch))))
}

struct Source {
    batch: RecordBatch,
    keys: Rows,
    /// This batch's place among the sources of the output being built.
    place: Cell<Option<usize>>,
}

/// A row of an input batch. It is also the map's key, so that no key is copied or allocated.
#[derive(Clone)]
struct RowRef {
    source: Rc<Source>,
    row: usize,
}

impl RowRef {
    fn key(&self) -> &[u8] {
        self.source.keys.row(self.row).data()
    }
}

impl Hash for RowRef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.key());
    }
}

impl PartialEq for RowRef {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for RowRef {}

struct RowLock {
    converter: RowConverter,
    queues: Queues<RowRef, RowRef>,
    waiting: usize,
    granted: Vec<RowRef>,
    unlocking: Vec<RowRef>,
    indices: Vec<(usize, usize)>,
}

impl RowLock {
    fn new(input: &Batches) -> Self {
        let field = |&column| SortField::new(input.schema.field(column).data_type().clone());
        let fields = input.key_columns.iter().map(field).collect();
        Self {
            converter: RowConverter::new(fields).expect("supported key types"),
            queues: Queues::for_holders(256),
            waiting: 0,
            granted: Vec::new(),
            unlocking: Vec::new(),
            indices: Vec::new(),
        }
    }

    fn admit(&mut self, batch: RecordBatch, key_columns: &[usize]) -> Result<(), ArrowError> {
        let columns: Vec<_> =
            key_columns.iter().map(|&index| batch.column(index).clone()).collect();
        let keys = self.converter.convert_columns(&columns)?;
        let source = Rc::new(Source { batch, keys, place: Cell::new(None) });
        for row in 0..source.batch.num_rows() {
            let row = RowRef { source: Rc::clone(&source), row };
            match self.queues.lock(row.clone(), row) {
                Some(row) => self.granted.push(row),
                None => self.waiting += 1,
            }
        }
        Ok(())
    }

    fn granted_batch(&mut self) -> Result<RecordBatch, ArrowError> {
        let mut sources = Vec::new();
        self.indices.clear();
        for RowRef { source, row } in &self.granted {
            let place = source.place.get().unwrap_or_else(|| {
                source.place.set(Some(sources.len()));
                sources.push(source);
                sources.len() - 1
            });
            self.indices.push((place, *row));
        }
        let batches: Vec<_> = sources
            .into_iter()
            .map(|source| {
                source.place.set(None);
                &source.batch
            })
            .collect();
        // Neighbouring rows of one batch need no copy.
        let adjacent = self.indices.windows(2).all(|pair| pair[1] == (0, pair[0].1 + 1));
        if adjacent {
            return Ok(batches[0].slice(self.indices[0].1, self.indices.len()));
        }
        interleave_record_batch(&batches, &self.indices)
    }

    fn unlock_granted(&mut self) {
        std::mem::swap(&mut self.granted, &mut self.unlocking);
        self.granted.extend(self.unlocking.drain(..).filter_map(|row| self.queues.unlock(row)));
        self.waiting -= self.granted.len();
    }
}
