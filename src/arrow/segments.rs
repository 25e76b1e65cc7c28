//! Where waiting rows are kept: in compact copies, so that a few of them pin no large batch.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};
use slab::Slab;

use super::select;
use crate::stream::gate::Parked;
use crate::table::index;

/// A segment this small is not worth copying again.
const SMALL_BYTES: usize = 8 << 10;
/// Marks a row that is not, or is no more, in the buffer.
const GONE: u32 = u32::MAX;

/// A waiting row, as it stands in its Lock's buffer.
#[derive(Clone, Copy)]
pub struct RowRef {
    pub(super) segment: u32,
    pub(super) row: u32,
}

/// The waiting rows of one input batch.
struct Segment {
    batch: RecordBatch,
    /// Each row's slot in the buffer.
    slots: Vec<u32>,
    live: usize,
    /// `None` while `batch` is still the input, which may be a slice of something far larger.
    bytes: Option<usize>,
    family: u64,
    /// Its position in `Segments::touched`, if it is there.
    touched_at: Option<usize>,
}

#[derive(Default)]
pub(super) struct Segments {
    segments: Slab<Segment>,
    /// The segments that may have changed since the last `tidy`.
    touched: Vec<u32>,
    pub bytes: usize,
    /// The schema of the latest batch, if its rows can be merged with others.
    mergeable: Option<SchemaRef>,
    family: u64,
}

impl Segments {
    /// Begins a segment for a batch that has just been read.
    pub fn open(&mut self, batch: RecordBatch) -> u32 {
        let (schema, latest) = (batch.schema_ref(), self.mergeable.take());
        // Equal schemas can differ in whether a dictionary is ordered, so only identity saves a look.
        let is_known = latest.as_ref().is_some_and(|latest| Arc::ptr_eq(latest, schema));
        if (is_known || select::can_merge(schema)) && select::matches_schema(&batch) {
            self.mergeable = Some(schema.clone());
        }
        self.family += u64::from(latest.is_none() || latest != self.mergeable);
        let segment = Segment {
            batch,
            slots: Vec::new(),
            live: 0,
            bytes: None,
            family: self.family,
            touched_at: None,
        };
        let id = index(self.segments.insert(segment));
        self.touch(id);
        id
    }

    pub fn batch(&self, segment: u32) -> &RecordBatch {
        &self.segments[segment as usize].batch
    }

    /// Rows of one family can go out in one batch.
    #[inline]
    pub fn family(&self, row: RowRef) -> u64 {
        self.segments[row.segment as usize].family
    }

    #[inline]
    pub fn keep(&mut self, row: RowRef, slot: u32) {
        let segment = &mut self.segments[row.segment as usize];
        if segment.slots.is_empty() {
            segment.slots = vec![GONE; segment.batch.num_rows()];
        }
        segment.slots[row.row as usize] = slot;
        segment.live += 1;
    }

    #[inline]
    fn touch(&mut self, id: u32) -> usize {
        *self.segments[id as usize].touched_at.get_or_insert_with(|| {
            self.touched.push(id);
            self.touched.len() - 1
        })
    }

    /// Takes rows of one family out of the buffer, as one batch. Call `tidy` afterwards.
    pub fn remove(&mut self, rows: &[RowRef]) -> Result<RecordBatch, ArrowError> {
        for row in rows {
            self.touch(row.segment);
            let segment = &mut self.segments[row.segment as usize];
            segment.slots[row.row as usize] = GONE;
            segment.live -= 1;
        }
        let first = rows[0].segment;
        if rows.iter().all(|row| row.segment == first) {
            return select::take(
                self.batch(first),
                &rows.iter().map(|row| row.row).collect::<smallvec::SmallVec<[u32; 16]>>(),
            );
        }
        let rows: Vec<_> =
            rows.iter().map(|row| (self.touch(row.segment), row.row as usize)).collect();
        // Touched segments of other families are given a stand-in, which no row refers to.
        let family = self.segments[first as usize].family;
        let batch = |id: &u32| {
            self.batch(if self.segments[*id as usize].family == family { *id } else { first })
        };
        select::interleave(&self.touched.iter().map(batch).collect::<Vec<_>>(), &rows)
    }

    /// One row, which cannot fail.
    pub fn slice(&self, row: RowRef) -> RecordBatch {
        self.batch(row.segment).slice(row.row as usize, 1)
    }

    /// Drops the segments that are empty, and copies the rows out of those that are mostly so.
    /// Each copy halves a segment, so a row is copied twice on average, however long it waits.
    pub fn tidy(&mut self, buffer: &mut Slab<Parked<RowRef>>) {
        for id in self.touched.drain(..) {
            let segment = &mut self.segments[id as usize];
            segment.touched_at = None;
            self.bytes -= segment.bytes.unwrap_or(0);
            if segment.live == 0 {
                self.segments.remove(id as usize);
                continue;
            }
            if segment
                .bytes
                .is_none_or(|bytes| bytes > SMALL_BYTES && segment.live * 2 <= segment.slots.len())
            {
                segment.compact(buffer);
            }
            self.bytes += segment.bytes.unwrap_or(0);
        }
        if self.segments.is_empty() && self.segments.capacity() > 64 {
            self.segments = Slab::new();
        }
    }
}

impl Segment {
    fn compact(&mut self, buffer: &mut Slab<Parked<RowRef>>) {
        let mut rows = Vec::with_capacity(self.live);
        rows.extend((0..).zip(&self.slots).filter(|(_, slot)| **slot != GONE).map(|(row, _)| row));
        // If Arrow cannot copy them, the rows are still right where they are, and are counted there.
        if let Ok(batch) = select::compact(&self.batch, rows) {
            self.batch = batch;
            self.slots.retain(|&slot| slot != GONE);
            self.slots.shrink_to_fit();
            for (row, &slot) in (0..).zip(&self.slots) {
                buffer[slot as usize].record.row = row;
            }
        }
        self.bytes = Some(self.batch.get_array_memory_size());
    }
}
