//! The input side of a Lock on Arrow batches.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Context;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::ArrowError;
use futures::TryStream;

use super::row_key::RowKey;
use super::segments::{RowRef, Segments, sort_if_adjacent};
use super::{BatchKey, KeyError, LockedBatch, select};
use crate::stream::desk::{Desk, Parked};
use crate::stream::feed::{Feed, Job, Pairable};
use crate::stream::gate::Gate;
use crate::stream::tracking::{Origin, Origins, Ticket};
use crate::table::{Answer, Claim, HoldId, Table};
use crate::{Error, Reason};

const DEFAULT_MAX_BUFFERED_BYTES: usize = 256 << 20;

pub(super) type Position = Box<dyn FnMut(&RecordBatch, usize) -> u64 + Send>;

/// Feeds a [`Lock`](crate::Lock) with the rows of the batches of `S`.
pub struct Batches<S: TryStream> {
    pub(super) gate: Gate<RowKey, RowRef>,
    input: Pin<Box<S>>,
    input_error: Option<S::Error>,
    key: BatchKey,
    pub(super) position: Option<Position>,
    pub(super) chunk_limit: usize,
    segments: Segments,
    arrival: Option<Arrival>,
    claims: Vec<Claim<RowKey>>,
    /// Room to work in, kept between batches.
    rows: Vec<RowRef>,
    /// How many of the port's unclaimed grants, from the first, have been sorted.
    sorted_grants: usize,
    jobs: VecDeque<Job<RecordBatch, Vec<HoldId>>>,
    refusals: VecDeque<(RecordBatch, Result<Reason, KeyError>, Ticket)>,
}

/// The batch that has been read since the last exchange.
struct Arrival {
    segment: u32,
    rows: u32,
    rejected: Option<BooleanBuffer>,
    /// Of each row, if the Lock tracks them.
    origins: Vec<Origin>,
    /// The rows that were granted at once, and never enter the buffer, with their holds.
    granted: Vec<u32>,
    holds: Vec<HoldId>,
}

fn ticket(origins: &[Origin], rows: impl IntoIterator<Item = usize>) -> Ticket {
    (!origins.is_empty())
        .then(|| Box::new(Origins(rows.into_iter().map(|row| origins[row]).collect())))
}

impl<S: TryStream<Ok = RecordBatch>> Batches<S> {
    #[track_caller]
    pub(super) fn new(input: S, key: BatchKey) -> Self {
        let mut gate = Gate::new(&key.set.keys);
        gate.bytes.limit = DEFAULT_MAX_BUFFERED_BYTES;
        Self {
            gate,
            input: Box::pin(input),
            input_error: None,
            key,
            position: None,
            chunk_limit: 1,
            segments: Segments::default(),
            arrival: None,
            claims: Vec::new(),
            rows: Vec::new(),
            sorted_grants: 0,
            jobs: VecDeque::new(),
            refusals: VecDeque::new(),
        }
    }

    #[cfg(feature = "_store")]
    pub(crate) fn key_schema(&self) -> arrow_schema::SchemaRef {
        self.key.set.schema.clone()
    }

    /// Whether outputs are in input order. An output comes at its first row's turn, so its rows
    /// must then be consecutive, or they would pass those in between.
    fn is_ordered(&self) -> bool {
        self.gate.desk.tracking.as_ref().is_some_and(|tracking| tracking.window_ends_at.is_some())
    }

    fn arrive(&mut self, batch: RecordBatch) -> Arrival {
        let rows = batch.num_rows();
        let rejects = self.key.compute(&batch, &mut self.claims);
        let origins = self.gate.desk.tracking.as_mut().map_or_else(Vec::new, |tracking| {
            (0..rows)
                .map(|row| tracking.arrive(self.position.as_mut().map_or(0, |at| at(&batch, row))))
                .collect()
        });
        let rejected =
            rejects.iter().map(|(rows, _)| rows.clone()).reduce(|all, more| &all | &more);
        let split = if self.is_ordered() { select::runs } else { select::pieces };
        for (rows, error) in rejects {
            for (piece, rows) in split(&batch, &rows) {
                self.refusals.push_back((piece, Err(error.clone()), ticket(&origins, rows)));
            }
        }
        let segment = self.segments.open(batch);
        Arrival {
            segment,
            rows: rows as u32,
            rejected,
            origins,
            granted: Vec::new(),
            holds: Vec::new(),
        }
    }

    /// Makes a job of the first `length` grants that are ready.
    fn gather(&mut self, length: usize) {
        let desk = &mut self.gate.desk;
        let origins = desk.origins(desk.ready.range(..length).map(|grant| grant.slot));
        let mut rows = std::mem::take(&mut self.rows);
        let mut holds = Vec::with_capacity(length);
        rows.clear();
        for grant in desk.ready.drain(..length) {
            rows.push(desk.buffer.remove(grant.slot).record);
            holds.push(grant.hold);
        }
        // Rows with different keys can go in any order, unless their origins go with them.
        if self.chunk_limit == 1 && origins.is_empty() {
            sort_if_adjacent(&mut rows, &mut holds);
        }
        match self.segments.remove(&rows) {
            Ok(work) => {
                self.jobs.push_back(Job { work, holds, ticket: ticket(&origins, 0..length) })
            }
            Err(error) => self.give_up(&rows, &origins, holds, error),
        }
        self.rows = rows;
        self.segments.tidy(&mut self.gate.desk.buffer);
    }

    /// Hands back granted rows that Arrow cannot put in one batch, each in a slice of its own.
    #[cold]
    fn give_up(
        &mut self,
        rows: &[RowRef],
        origins: &[Origin],
        holds: Vec<HoldId>,
        error: ArrowError,
    ) {
        self.gate.finished.extend(holds);
        let error = KeyError::from(error);
        for (position, &row) in rows.iter().enumerate() {
            self.refusals.push_back((
                self.segments.slice(row),
                Err(error.clone()),
                ticket(origins, [position]),
            ));
        }
    }

    /// Makes one batch of the first rows that the table has refused for one reason.
    fn gather_refused(&mut self) {
        let desk = &mut self.gate.desk;
        let Some(&(_, reason)) = desk.refused.front() else { return };
        // A drain sorts these in among the cancelled sections, so each must be one run of the input.
        let length = 1
            + (desk.refused.iter().zip(desk.refused.iter().skip(1)))
                .take_while(|(last, next)| {
                    next.1 == reason && follows(desk, &self.segments, last.0, next.0, true)
                })
                .count();
        let origins = desk.origins(desk.refused.range(..length).map(|&(slot, _)| slot));
        let rows: Vec<_> =
            desk.refused.drain(..length).map(|(slot, _)| desk.buffer.remove(slot).record).collect();
        match self.segments.remove(&rows) {
            Ok(batch) => self.refusals.push_back((batch, Ok(reason), ticket(&origins, 0..length))),
            Err(_) => {
                self.refusals.extend(rows.iter().enumerate().map(|(at, &row)| {
                    (self.segments.slice(row), Ok(reason), ticket(&origins, [at]))
                }))
            }
        }
        self.tidy();
    }

    fn tidy(&mut self) {
        self.segments.tidy(&mut self.gate.desk.buffer);
        if self.gate.bytes.used != self.segments.bytes || !self.gate.finished.is_empty() {
            self.gate.bytes.used = self.segments.bytes;
            let bytes = self.gate.bytes;
            self.gate.visit(|table, desk| table.set_bytes(desk.port, bytes));
        }
    }
}

/// Whether the row in slot `next` can go in the same batch as the one in `last`, after it.
#[inline]
fn follows(desk: &Desk<RowRef>, segments: &Segments, last: u32, next: u32, in_runs: bool) -> bool {
    let family = |slot: u32| segments.family(desk.buffer[slot].record);
    family(last) == family(next)
        && desk.tracking.as_ref().filter(|_| in_runs).is_none_or(|tracking| {
            tracking.origin(last).sequence + 1 == tracking.origin(next).sequence
        })
}

impl Arrival {
    /// Asks for every row's keys. With `direct`, rows that are granted skip the buffer.
    fn request(
        &mut self,
        table: &mut Table<RowKey>,
        desk: &mut Desk<RowRef>,
        segments: &mut Segments,
        claims: &mut Vec<Claim<RowKey>>,
        direct: bool,
    ) {
        let keys_per_row = claims.len() / self.rows as usize;
        let mut claims = claims.drain(..);
        if direct {
            self.granted.reserve(self.rows as usize);
            self.holds.reserve(self.rows as usize);
        }
        for row in 0..self.rows {
            if self.rejected.as_ref().is_some_and(|rejected| rejected.value(row as usize)) {
                claims.nth(keys_per_row - 1);
                continue;
            }
            let slot = desk.buffer.next_id();
            match table.request_next(desk.port, slot, &mut claims, keys_per_row) {
                Answer::Granted(hold) if direct => {
                    self.granted.push(row);
                    self.holds.push(hold);
                }
                answer => {
                    let record = RowRef { segment: self.segment, row };
                    desk.buffer.insert(Parked { record, waiter: None });
                    let depth = if let Answer::Waiting(waiter) = answer {
                        table.depth_at(waiter)
                    } else {
                        0
                    };
                    segments.keep(record, slot, depth);
                    if let Some(tracking) = &mut desk.tracking {
                        tracking.store(slot, self.origins[row as usize]);
                    }
                    desk.file(table, slot, answer, 0);
                }
            }
        }
    }
}

/// Claims every posted grant that fits in one batch, and returns how many rows that is. With
/// `in_runs`, the rows that lead its chunks are consecutive in the input.
fn claim_batch(
    table: &mut Table<RowKey>,
    desk: &mut Desk<RowRef>,
    segments: &Segments,
    chunk_limit: usize,
    in_runs: bool,
) -> usize {
    let start = desk.ready.len();
    if chunk_limit == 1 && !in_runs && !segments.is_mixed() {
        desk.claim_posted(table, usize::MAX);
    }
    let mut last_lead = None;
    while let Some(next) = table.port(desk.port).next_slot()
        && last_lead.is_none_or(|last| follows(desk, segments, last, next, in_runs))
    {
        let Some(lead) = desk.claim_next(table) else { continue };
        last_lead = Some(lead.slot);
        for _ in 1..chunk_limit {
            let Some(grant) = table
                .extend_chunk(lead.hold, |slot| follows(desk, segments, lead.slot, slot, false))
            else {
                break;
            };
            desk.ready.push_back(grant);
        }
    }
    desk.ready.len() - start
}

impl<S: TryStream<Ok = RecordBatch>> Feed for Batches<S> {
    type Key = RowKey;
    type Parked = RowRef;
    type Work = RecordBatch;
    type Holds = Vec<HoldId>;
    type InputError = S::Error;

    fn gate(&mut self) -> &mut Gate<RowKey, RowRef> {
        &mut self.gate
    }

    /// Reads one batch whole, however little room there is: otherwise a large one would hang the Lock.
    fn read(&mut self, cx: &mut Context<'_>, jobs: usize) -> bool {
        // However many rows have been released, they make about one job.
        if self.gate.room_to_read(jobs.min(1)) == 0 {
            return false;
        }
        let Some(batch) =
            self.gate.accept(self.input.as_mut().try_poll_next(cx), &mut self.input_error)
        else {
            return false;
        };
        self.gate.burn(batch.num_rows() / 8);
        self.arrival = (batch.num_rows() > 0).then(|| self.arrive(batch));
        true
    }

    fn exchange(&mut self, jobs: usize) {
        let is_ordered = self.is_ordered();
        let is_direct = !is_ordered && self.chunk_limit == 1 && !self.gate.is_remote();
        let mut arrival = self.arrival.take();
        let mut lengths = smallvec::SmallVec::<[usize; 4]>::new();
        self.gate.visit(|table, desk| {
            let mut room = jobs;
            if let Some(arrival) = &mut arrival {
                arrival.request(table, desk, &mut self.segments, &mut self.claims, is_direct);
                room -= usize::from(!arrival.holds.is_empty());
            }
            // Rows that can share a batch are brought together, once for each lot of grants.
            if room > 0 && self.sorted_grants == 0 && (is_ordered || self.segments.is_mixed()) {
                self.sorted_grants = table.sort_grants(desk.port, |slot| {
                    let sequence =
                        desk.tracking.as_ref().map(|tracking| tracking.origin(slot).sequence);
                    (self.segments.family(desk.buffer[slot].record), sequence)
                });
            }
            let batches = std::iter::repeat_with(|| {
                claim_batch(table, desk, &self.segments, self.chunk_limit, is_ordered)
            });
            lengths.extend(batches.take(room).take_while(|&length| length > 0));
        });
        if let Some(Arrival { segment, origins, granted, holds, .. }) =
            arrival.filter(|arrival| !arrival.holds.is_empty())
        {
            let ticket = ticket(&origins, granted.iter().map(|&row| row as usize));
            match select::take(self.segments.batch(segment), granted.iter().copied()) {
                Ok(work) => self.jobs.push_back(Job { work, holds, ticket }),
                Err(error) => {
                    let rows: Vec<_> = granted.iter().map(|&row| RowRef { segment, row }).collect();
                    self.give_up(
                        &rows,
                        ticket.as_ref().map_or(&[], |origins| &origins.0),
                        holds,
                        error,
                    );
                }
            }
        }
        self.sorted_grants =
            self.sorted_grants.saturating_sub(lengths.iter().sum()).min(self.gate.backlog);
        lengths.into_iter().for_each(|length| self.gather(length));
        self.tidy();
    }

    fn next_job(&mut self) -> Option<Job<RecordBatch, Vec<HoldId>>> {
        self.jobs.pop_front()
    }

    fn next_refusal<E>(&mut self) -> Option<(Error<RecordBatch, S::Error, E>, Ticket)> {
        if self.refusals.is_empty() {
            self.gather_refused();
        }
        let (rows, cause, ticket) = self.refusals.pop_front()?;
        let error = match cause {
            Ok(reason) => Error::refused(reason, rows),
            Err(error) => Error::keyless(error, rows),
        };
        Some((error, ticket))
    }

    fn take_input_error(&mut self) -> Option<S::Error> {
        self.input_error.take()
    }
}

impl<S: TryStream<Ok = RecordBatch>> Pairable for Batches<S> {
    type Locked = LockedBatch;

    fn lock(&self, job: Job<RecordBatch, Vec<HoldId>>) -> LockedBatch {
        let tokens = self.gate.remote_tokens(&job.holds);
        LockedBatch::new(job.work, self.gate.set.clone(), job.holds, tokens)
    }
}
