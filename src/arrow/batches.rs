//! The buffer of a Lock on Arrow batches.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use futures::TryStream;

use super::key::Rejects;
use super::row_key::RowKey;
use super::segments::Segments;
use super::{BatchKey, LockedBatch, select};
use crate::set::{Holds, LockSet};
use crate::stream::buffer::{Arrivals, Buffer, Codec, NO_CODEC, Pairable, Returned, Slot};
use crate::stream::error::Cause;
use crate::stream::progress::{Origin, Tracker};
use crate::table::{Access, HashedKey, HoldId, WaiterId, Waiting};

/// Marks the slot of a row that is still in the batch that has just been read. The rest of the slot
/// is its row number. Most rows start at once, and so never need a lasting slot.
const JUST_READ: Slot = 1 << 31;

pub(super) type Position = Box<dyn FnMut(&RecordBatch, usize) -> u64 + Send>;

pub(super) type IsShared = Box<dyn FnMut(&RecordBatch, usize, usize) -> bool + Send>;

/// The [`Buffer`] of a Lock on the rows of the batches of `S`.
pub struct Batches<S> {
    input: Pin<Box<S>>,
    pub(super) key: BatchKey,
    pub(super) position: Option<Position>,
    pub(super) is_shared: Option<IsShared>,
    pub(crate) codec: Option<Box<dyn Codec<RecordBatch>>>,
    segments: Segments,
    keyless: VecDeque<Returned<RecordBatch>>,
}

impl<S> Batches<S> {
    pub(super) fn new(input: S, key: BatchKey) -> Self {
        let (input, segments, keyless) = (Box::pin(input), Segments::new(), VecDeque::new());
        Self { input, key, position: None, is_shared: None, codec: None, segments, keyless }
    }

    #[cfg(feature = "_store")]
    pub(crate) fn key_schema(&self) -> arrow_schema::SchemaRef {
        self.key.set.schema.clone()
    }

    fn compute_keys(&mut self, batch: &RecordBatch, keys: &mut Vec<HashedKey<RowKey>>) -> Rejects {
        let rejects = self.key.compute(batch, keys);
        if let Some(is_shared) = &mut self.is_shared {
            let is_rejected = |row| rejects.iter().any(|(rows, _)| rows.value(row));
            for (row, keys) in keys.chunks_mut(self.key.sources.len()).enumerate() {
                for (nth, key) in keys.iter_mut().enumerate().filter(|_| !is_rejected(row)) {
                    key.access = Access::shared_if(is_shared(batch, row, nth));
                }
            }
        }
        rejects
    }

    /// Lists the rows of a batch as arrivals, but for those that have no key or that a snapshot skips.
    fn arrive(
        &mut self,
        batch: RecordBatch,
        arrivals: &mut Arrivals<RowKey>,
        mut tracker: Option<&mut Tracker>,
    ) {
        let mut rejects = self.compute_keys(&batch, &mut arrivals.keys);
        let (rows, keys_per_row) = (batch.num_rows(), self.key.sources.len());
        let mut left_out = rejects.iter().map(|(rows, _)| rows.clone()).reduce(|a, b| &a | &b);
        let mut origins: Vec<Option<Origin>> = Vec::new();
        if let Some(tracker) = &mut tracker {
            let mut at = |row| tracker.at(self.position.as_mut()?(&batch, row));
            let positions: Vec<_> = (0..rows).map(&mut at).collect();
            let rows = positions.into_iter().zip(arrivals.keys.chunks(keys_per_row)).enumerate();
            origins.extend(rows.map(|(row, (position, keys))| {
                let is_keyless = left_out.as_ref().is_some_and(|rejected| rejected.value(row));
                tracker.begin(position, if is_keyless { &[] } else { keys })
            }));
        }
        if origins.iter().any(Option::is_none) {
            let to_run: BooleanBuffer = origins.iter().map(Option::is_some).collect();
            rejects.iter_mut().for_each(|(rows, _)| *rows = &*rows & &to_run);
            rejects.retain(|(rows, _)| rows.count_set_bits() > 0);
            left_out = Some(left_out.iter().fold(!&to_run, |skipped, more| &skipped | more));
        }

        let is_ordered = tracker.as_ref().is_some_and(|tracker| tracker.is_ordered());
        let split = if is_ordered { select::runs } else { select::pieces };
        for (rejected, error) in &rejects {
            for (work, rows) in split(&batch, rejected) {
                let origins = rows.into_iter().filter_map(|row| origins.get_mut(row)?.take());
                let cause = Cause::Key(error.clone());
                self.keyless.push_back(Returned { work, cause, origins: origins.collect() });
            }
        }

        let slots = (0..rows as u32).map(|row| JUST_READ | row);
        let key_ends = (1..).map(|count| count * keys_per_row as u32);
        match left_out {
            None => arrivals.records.extend(slots.zip(key_ends)),
            Some(rejected) => {
                let mut of_keys = (0..).map(|key| rejected.value(key / keys_per_row));
                arrivals.keys.retain(|_| of_keys.next() == Some(false));
                let slots = slots.zip(&rejected).filter(|(_, is_rejected)| !is_rejected);
                arrivals.records.extend(slots.map(|(slot, _)| slot).zip(key_ends));
            }
        }
        self.segments.open(batch);
        if let Some(tracker) = tracker {
            for ((slot, _), origin) in
                arrivals.records.iter_mut().zip(origins.into_iter().flatten())
            {
                *slot = self.segments.keep(*slot & !JUST_READ);
                tracker.store(*slot, origin);
            }
        }
    }
}

impl<S: TryStream<Ok = RecordBatch>> Buffer for Batches<S> {
    type Key = RowKey;
    type Work = RecordBatch;
    type InputError = S::Error;
    const IS_BATCHED: bool = true;

    /// Reads one batch whole, however little room there is: otherwise a large one would hang the Lock.
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        _: &LockSet<RowKey>,
        arrivals: &mut Arrivals<RowKey>,
        tracker: Option<&mut Tracker>,
    ) -> Poll<Option<Result<(), S::Error>>> {
        let Some(batch) = ready!(self.input.as_mut().try_poll_next(cx)?) else {
            return Poll::Ready(None);
        };
        if batch.num_rows() > 0 {
            self.arrive(batch, arrivals, tracker);
        }
        Poll::Ready(Some(Ok(())))
    }

    #[inline]
    fn keep(&mut self, slot: Slot) -> Slot {
        if slot & JUST_READ == 0 { slot } else { self.segments.keep(slot & !JUST_READ) }
    }

    #[inline]
    fn note_waiting(&mut self, slot: Slot, waiting: Waiting) {
        self.segments.note_waiting(slot, waiting);
    }

    fn slots(&self) -> impl Iterator<Item = (Slot, WaiterId)> {
        self.segments.slots()
    }

    #[inline]
    fn records(&self) -> usize {
        self.segments.rows()
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.segments.bytes
    }

    #[inline]
    fn family(&self, slot: Slot) -> u64 {
        self.segments.family(slot)
    }

    #[inline]
    fn is_mixed(&self) -> bool {
        self.segments.is_mixed()
    }

    fn take(
        &mut self,
        slots: &mut [Slot],
        holds: Option<&mut [HoldId]>,
    ) -> Result<RecordBatch, (Vec<RecordBatch>, Cause)> {
        let taken = if slots[0] & JUST_READ == 0 {
            self.segments.take(slots, holds)
        } else {
            self.segments.take_just_read(slots.iter().map(|slot| slot & !JUST_READ))
        };
        taken.map_err(|(pieces, error)| (pieces, Cause::Key(error.into())))
    }

    fn encode(&mut self, slot: Slot) -> Result<Vec<u8>, String> {
        let row = self.segments.copy(slot).map_err(|error| error.to_string())?;
        self.codec.as_mut().expect(NO_CODEC).encode(&row)
    }

    fn decode(
        &mut self,
        bytes: &[u8],
        _: &LockSet<RowKey>,
        arrivals: &mut Arrivals<RowKey>,
    ) -> Result<Slot, String> {
        let (row, mut keys) = (self.codec.as_mut().expect(NO_CODEC).decode(bytes)?, Vec::new());
        if let Some((_, error)) = self.compute_keys(&row, &mut keys).pop() {
            return Err(error.to_string());
        }
        self.segments.open(row);
        let slot = self.segments.keep(0);
        arrivals.keys.append(&mut keys);
        arrivals.records.push((slot, arrivals.keys.len() as u32));
        Ok(slot)
    }

    fn next_keyless(&mut self) -> Option<Returned<RecordBatch>> {
        self.keyless.pop_front()
    }

    #[inline]
    fn tidy(&mut self) {
        self.segments.tidy();
    }
}

impl<S: TryStream<Ok = RecordBatch>> Pairable for Batches<S> {
    type Locked = LockedBatch;

    fn lock(
        batch: RecordBatch,
        set: LockSet<RowKey>,
        holds: &[HoldId],
        tokens: Option<Vec<u64>>,
    ) -> LockedBatch {
        LockedBatch::new(batch, Holds { set, ids: smallvec::SmallVec::from_slice(holds) }, tokens)
    }
}
