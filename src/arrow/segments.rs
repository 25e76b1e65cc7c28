//! Where waiting rows are kept: in compact copies, so that a few of them pin no large batch.
//!
//! A copy is laid out by each row's place in its queue: all the seconds, then all the thirds. When
//! a batch is unlocked whole, the rows that this releases are then adjacent, and leave as a slice.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};

use super::select;
use crate::stream::desk::Parked;
use crate::table::Pool;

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
    segments: Pool<Segment>,
    /// The segments that may have changed since the last `tidy`.
    touched: Vec<u32>,
    pub bytes: usize,
    /// The schema of the latest batch, if its rows can be merged with others.
    mergeable: Option<SchemaRef>,
    family: u64,
    is_mixed: bool,
    /// The rows that wait from the batch that has just been read, each with its place in its queue.
    arrivals: Vec<(u32, u32)>,
}

/// Puts rows, and what goes with each, in the order of their segment if that makes them a slice.
pub(super) fn sort_if_adjacent<T: Copy>(rows: &mut [RowRef], companions: &mut Vec<T>) {
    let [RowRef { segment, .. }, _, ..] = *rows else { return };
    let (mut first, mut last) = (u32::MAX, 0);
    for row in &*rows {
        if row.segment != segment {
            return;
        }
        (first, last) = (first.min(row.row), last.max(row.row));
    }
    if (last - first) as usize + 1 != rows.len() {
        return;
    }
    let mut sorted = companions.clone();
    for ((row, adjacent), &companion) in rows.iter_mut().zip(first..).zip(&*companions) {
        sorted[(std::mem::replace(&mut row.row, adjacent) - first) as usize] = companion;
    }
    *companions = sorted;
}

/// The rows, by a counting sort on their depth. Places far down a queue are not told apart.
fn by_depth(arrivals: &[(u32, u32)]) -> Vec<u32> {
    let bucket = |depth: u32| (depth as usize).min(arrivals.len());
    let mut starts =
        vec![0_u32; arrivals.iter().map(|&(_, depth)| bucket(depth)).max().unwrap_or(0) + 1];
    arrivals.iter().for_each(|&(_, depth)| starts[bucket(depth)] += 1);
    starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut rows = vec![0; arrivals.len()];
    for &(row, depth) in arrivals {
        let start = &mut starts[bucket(depth)];
        rows[*start as usize] = row;
        *start += 1;
    }
    rows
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
        let is_new_family = latest.is_none() || latest != self.mergeable;
        self.family += u64::from(is_new_family);
        self.is_mixed = !self.segments.is_empty() && (self.is_mixed || is_new_family);
        self.arrivals.clear();
        let segment = Segment {
            batch,
            slots: Vec::new(),
            live: 0,
            bytes: None,
            family: self.family,
            touched_at: None,
        };
        let id = self.segments.insert(segment);
        self.touch(id);
        id
    }

    pub fn batch(&self, segment: u32) -> &RecordBatch {
        &self.segments[segment].batch
    }

    /// Rows of one family can go out in one batch.
    #[inline]
    pub fn family(&self, row: RowRef) -> u64 {
        self.segments[row.segment].family
    }

    /// Whether there may be rows of more than one family.
    pub fn is_mixed(&self) -> bool {
        self.is_mixed
    }

    /// Keeps a row of the batch that has just been read, which stands at `depth` in its queue.
    #[inline]
    pub fn keep(&mut self, row: RowRef, slot: u32, depth: u32) {
        self.arrivals.push((row.row, depth));
        let segment = &mut self.segments[row.segment];
        if segment.slots.is_empty() {
            segment.slots = vec![GONE; segment.batch.num_rows()];
        }
        segment.slots[row.row as usize] = slot;
        segment.live += 1;
    }

    #[inline]
    fn touch(&mut self, id: u32) -> usize {
        *self.segments[id].touched_at.get_or_insert_with(|| {
            self.touched.push(id);
            self.touched.len() - 1
        })
    }

    /// Takes rows of one family out of the buffer, as one batch. Call `tidy` afterwards.
    pub fn remove(&mut self, rows: &[RowRef]) -> Result<RecordBatch, ArrowError> {
        for run in rows.chunk_by(|row, next| row.segment == next.segment) {
            self.touch(run[0].segment);
            let segment = &mut self.segments[run[0].segment];
            run.iter().for_each(|row| segment.slots[row.row as usize] = GONE);
            segment.live -= run.len();
        }
        let first = rows[0].segment;
        if rows.iter().all(|row| row.segment == first) {
            return select::take(self.batch(first), rows.iter().map(|row| row.row));
        }
        let rows: Vec<_> =
            rows.iter().map(|row| (self.touch(row.segment), row.row as usize)).collect();
        // Touched segments of other families are given a stand-in, which no row refers to.
        let family = self.segments[first].family;
        let batch =
            |id: &u32| self.batch(if self.segments[*id].family == family { *id } else { first });
        select::interleave(&self.touched.iter().map(batch).collect::<Vec<_>>(), &rows)
    }

    /// One row, which cannot fail.
    pub fn slice(&self, row: RowRef) -> RecordBatch {
        self.batch(row.segment).slice(row.row as usize, 1)
    }

    /// Drops the segments that are empty, and copies the rows out of those that are mostly so.
    /// Each copy halves a segment, so a row is copied twice on average, however long it waits.
    pub fn tidy(&mut self, buffer: &mut Pool<Parked<RowRef>>) {
        for id in self.touched.drain(..) {
            let segment = &mut self.segments[id];
            segment.touched_at = None;
            self.bytes -= segment.bytes.unwrap_or(0);
            if segment.live == 0 {
                self.segments.remove(id);
                continue;
            }
            let is_waiting = |row: &u32| segment.slots[*row as usize] != GONE;
            match segment.bytes {
                None => {
                    self.arrivals.retain(|(row, _)| is_waiting(row));
                    segment.compact(by_depth(&self.arrivals), buffer);
                }
                Some(bytes) if bytes > SMALL_BYTES && segment.live * 2 <= segment.slots.len() => {
                    segment.compact(
                        (0..segment.slots.len() as u32).filter(is_waiting).collect(),
                        buffer,
                    );
                }
                Some(_) => {}
            }
            self.bytes += segment.bytes.unwrap_or(0);
        }
        if self.segments.is_empty() && self.segments.end() > 64 {
            self.segments = Pool::default();
        }
    }
}

impl Segment {
    fn compact(&mut self, rows: Vec<u32>, buffer: &mut Pool<Parked<RowRef>>) {
        let slots = rows.iter().map(|&row| self.slots[row as usize]).collect();
        // If Arrow cannot copy them, the rows are still right where they are, and are counted there.
        if let Ok(batch) = select::compact(&self.batch, rows) {
            (self.batch, self.slots) = (batch, slots);
            for (row, &slot) in (0..).zip(&self.slots) {
                buffer[slot].record.row = row;
            }
        }
        self.bytes = Some(self.batch.get_array_memory_size());
    }
}
