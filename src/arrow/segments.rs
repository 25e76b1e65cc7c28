//! Where waiting rows are kept: in compact copies, so that a few of them pin no large batch.
//!
//! A copy is laid out by each row's place in its queue: all the seconds, then all the thirds. When
//! a batch is unlocked whole, the rows that this releases are then adjacent, and leave as a slice.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};

use super::select;
use crate::stream::buffer::Slot;
use crate::table::{HoldId, Pool, Shrink, WaiterId, Waiting};

/// A segment this small is not worth copying again.
const SMALL_BYTES: usize = 8 << 10;
/// Marks a row that is not, or is no more, in the buffer.
const GONE: u32 = u32::MAX;

/// The rows that an empty buffer keeps room for, since it is empty between any two batches.
const RESERVE: usize = 1 << 15;

/// What stands in a slot: where a waiting row is.
#[derive(Clone, Copy)]
struct Row {
    segment: u32,
    row: u32,
    waiter: WaiterId,
}

/// Rows that Arrow cannot put in one batch, each in a slice of its own, and why.
type Unjoinable = (Vec<RecordBatch>, ArrowError);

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

pub(super) struct Segments {
    rows: Pool<Row>,
    /// The segment of the batch that has just been read.
    latest: u32,
    segments: Pool<Segment>,
    /// The segments that may have changed since the last `tidy`.
    touched: Vec<u32>,
    pub bytes: usize,
    /// The schema of the latest batch, if its rows can be merged with others.
    mergeable: Option<SchemaRef>,
    family: u64,
    is_mixed: bool,
    /// For each row of the batch that has just been read, how many are ahead of it in its queue.
    depths: Vec<u32>,
    /// Room to work in.
    taken: Vec<Row>,
    unsorted: Vec<(Slot, HoldId)>,
}

/// Puts rows, with their slots and holds, in the order of their segment if that makes them a slice.
fn sort_if_adjacent(
    rows: &mut [Row],
    slots: &mut [Slot],
    holds: &mut [HoldId],
    unsorted: &mut Vec<(Slot, HoldId)>,
) {
    let [Row { segment, .. }, _, ..] = *rows else { return };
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
    unsorted.clear();
    unsorted.extend(slots.iter().copied().zip(holds.iter().copied()));
    for ((row, &(slot, hold)), sorted) in rows.iter_mut().zip(&*unsorted).zip(first..) {
        let target = (std::mem::replace(&mut row.row, sorted) - first) as usize;
        (slots[target], holds[target]) = (slot, hold);
    }
}

/// The rows, by a counting sort on their depth. Places far down a queue are not told apart.
fn by_depth(rows: &[u32], depths: &[u32]) -> Vec<u32> {
    let bucket = |row: u32| (depths[row as usize] as usize).min(rows.len());
    let mut starts = vec![0_u32; rows.iter().map(|&row| bucket(row)).max().unwrap_or(0) + 1];
    rows.iter().for_each(|&row| starts[bucket(row)] += 1);
    starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut sorted = vec![0; rows.len()];
    for &row in rows {
        let start = &mut starts[bucket(row)];
        sorted[*start as usize] = row;
        *start += 1;
    }
    sorted
}

impl Segments {
    pub fn new() -> Self {
        Self {
            rows: Pool::with_reserve(RESERVE),
            latest: 0,
            segments: Pool::default(),
            touched: Vec::new(),
            bytes: 0,
            mergeable: None,
            family: 0,
            is_mixed: false,
            depths: Vec::new(),
            taken: Vec::new(),
            unsorted: Vec::new(),
        }
    }

    /// Begins a segment for a batch that has just been read.
    pub fn open(&mut self, batch: RecordBatch) {
        let (schema, latest) = (batch.schema_ref(), self.mergeable.take());
        // Equal schemas can differ in whether a dictionary is ordered, so only identity saves a look.
        let is_known = latest.as_ref().is_some_and(|latest| Arc::ptr_eq(latest, schema));
        if (is_known || select::can_merge(schema)) && select::matches_schema(&batch) {
            self.mergeable = Some(schema.clone());
        }
        let is_new_family = latest.is_none() || latest != self.mergeable;
        self.family += u64::from(is_new_family);
        self.is_mixed = !self.segments.is_empty() && (self.is_mixed || is_new_family);
        let segment = Segment {
            batch,
            slots: Vec::new(),
            live: 0,
            bytes: None,
            family: self.family,
            touched_at: None,
        };
        self.latest = self.segments.insert(segment);
        self.touch(self.latest);
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn slots(&self) -> impl Iterator<Item = (Slot, WaiterId)> {
        self.rows.iter().map(|(slot, row)| (slot, row.waiter))
    }

    fn batch(&self, segment: u32) -> &RecordBatch {
        &self.segments[segment].batch
    }

    /// Rows of one family can go out in one batch.
    #[inline]
    pub fn family(&self, slot: Slot) -> u64 {
        self.segments[self.rows[slot].segment].family
    }

    /// Whether there may be rows of more than one family.
    pub fn is_mixed(&self) -> bool {
        self.is_mixed
    }

    /// Gives a slot to a row of the batch that has just been read.
    #[inline]
    pub fn keep(&mut self, row: u32) -> Slot {
        let slot = self.rows.insert(Row { segment: self.latest, row, waiter: WaiterId::NONE });
        let segment = &mut self.segments[self.latest];
        if segment.slots.is_empty() {
            segment.slots = vec![GONE; segment.batch.num_rows()];
            self.depths.clear();
            self.depths.resize(segment.slots.len(), 0);
        }
        segment.slots[row as usize] = slot;
        segment.live += 1;
        slot
    }

    #[inline]
    pub fn note_waiting(&mut self, slot: Slot, waiting: Waiting) {
        let row = &mut self.rows[slot];
        row.waiter = waiting.waiter;
        if row.segment == self.latest
            && let Some(depth) = self.depths.get_mut(row.row as usize)
        {
            *depth = waiting.depth + 1;
        }
    }

    #[inline]
    fn touch(&mut self, id: u32) -> usize {
        *self.segments[id].touched_at.get_or_insert_with(|| {
            self.touched.push(id);
            self.touched.len() - 1
        })
    }

    /// A batch of one row, which shares no memory with any other.
    pub fn copy(&self, slot: Slot) -> Result<RecordBatch, ArrowError> {
        let Row { segment, row, .. } = self.rows[slot];
        select::compact(self.batch(segment), vec![row])
    }

    /// These rows of the batch that has just been read, none of which has a slot.
    pub fn take_just_read(
        &self,
        rows: impl ExactSizeIterator<Item = u32> + Clone,
    ) -> Result<RecordBatch, Unjoinable> {
        let batch = self.batch(self.latest);
        select::take(batch, rows.clone())
            .map_err(|error| (rows.map(|row| batch.slice(row as usize, 1)).collect(), error))
    }

    /// Takes rows of one family out of their slots, as one batch. With `holds`, it may reorder them.
    pub fn take(
        &mut self,
        slots: &mut [Slot],
        holds: Option<&mut [HoldId]>,
    ) -> Result<RecordBatch, Unjoinable> {
        let mut rows = std::mem::take(&mut self.taken);
        rows.clear();
        rows.extend(slots.iter().map(|&slot| self.rows.remove(slot)));
        if let Some(holds) = holds {
            sort_if_adjacent(&mut rows, slots, holds, &mut self.unsorted);
        }
        let taken = self.join(&rows).map_err(|error| {
            let slice = |row: &Row| self.batch(row.segment).slice(row.row as usize, 1);
            (rows.iter().map(slice).collect(), error)
        });
        self.taken = rows;
        taken
    }

    fn join(&mut self, rows: &[Row]) -> Result<RecordBatch, ArrowError> {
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

    /// Drops the segments that are empty, and copies the rows out of those that are mostly so.
    /// Each copy is of a quarter at most, so the copies add up to a third more than the first.
    pub fn tidy(&mut self) {
        for id in self.touched.drain(..) {
            let segment = &mut self.segments[id];
            segment.touched_at = None;
            self.bytes -= segment.bytes.unwrap_or(0);
            if segment.live == 0 {
                self.segments.remove(id);
                continue;
            }
            match segment.bytes {
                None => {
                    segment.compact(by_depth(&segment.live_rows(), &self.depths), &mut self.rows)
                }
                Some(bytes) if bytes > SMALL_BYTES && segment.live * 4 <= segment.slots.len() => {
                    segment.compact(segment.live_rows(), &mut self.rows);
                }
                Some(_) => {}
            }
            self.bytes += segment.bytes.unwrap_or(0);
        }
        if self.segments.is_empty() {
            self.taken.clear();
            self.taken.shrink_if_sparse();
            self.unsorted.clear();
            self.unsorted.shrink_if_sparse();
        }
    }
}

impl Segment {
    /// Which rows wait is as good as random, so this does without a branch.
    fn live_rows(&self) -> Vec<u32> {
        let (mut rows, mut count) = (vec![0; self.live + 1], 0);
        for (row, &slot) in (0..).zip(&self.slots) {
            rows[count] = row;
            count += usize::from(slot != GONE);
        }
        rows.truncate(count);
        rows
    }

    fn compact(&mut self, rows: Vec<u32>, buffer: &mut Pool<Row>) {
        let slots = rows.iter().map(|&row| self.slots[row as usize]).collect();
        // If Arrow cannot copy them, the rows are still right where they are, and are counted there.
        if let Ok(batch) = select::compact(&self.batch, rows) {
            (self.batch, self.slots) = (batch, slots);
            for (row, &slot) in (0..).zip(&self.slots) {
                buffer[slot].row = row;
            }
        }
        self.bytes = Some(self.batch.get_array_memory_size());
    }
}
