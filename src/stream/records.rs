//! The input side of a Lock on typed records.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::{Stream, TryStream};

use super::feed::{Feed, Job, Pairable};
use super::gate::{Desk, Gate, Parked};
use super::tracking::Ticket;
use super::{Error, Locked};
use crate::table::{Claim, HoldId, Table, index};
use crate::{Key, LockSet};

/// An input whose items are all records.
pub struct Items<S>(pub(super) Pin<Box<S>>);

/// An input of `Result`s.
pub struct Results<S>(pub(super) Pin<Box<S>>);

pub trait Input {
    type Record;
    type Error;

    fn poll_record(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Self::Record, Self::Error>>>;
}

impl<S: Stream> Input for Items<S> {
    type Record = S::Item;
    type Error = Infallible;

    #[inline]
    fn poll_record(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<S::Item, Infallible>>> {
        self.0.as_mut().poll_next(cx).map(|item| item.map(Ok))
    }
}

impl<S: TryStream> Input for Results<S> {
    type Record = S::Ok;
    type Error = S::Error;

    #[inline]
    fn poll_record(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<S::Ok, S::Error>>> {
        self.0.as_mut().try_poll_next(cx)
    }
}

/// A function that gives a record's key.
pub struct OneKey<F>(pub(super) F);

/// A function that gives all of a record's keys.
pub struct AllKeys<F>(pub(super) F);

pub trait Keys<T, K> {
    fn for_each(&mut self, record: &T, take: impl FnMut(K));
}

impl<T, K, F: FnMut(&T) -> K> Keys<T, K> for OneKey<F> {
    #[inline]
    fn for_each(&mut self, record: &T, mut take: impl FnMut(K)) {
        take(self.0(record));
    }
}

impl<T, K, I: IntoIterator<Item = K>, F: FnMut(&T) -> I> Keys<T, K> for AllKeys<F> {
    #[inline]
    fn for_each(&mut self, record: &T, take: impl FnMut(K)) {
        self.0(record).into_iter().for_each(take);
    }
}

type IsShared<T, K> = Box<dyn FnMut(&T, &K) -> bool + Send>;
pub(super) type Position<T> = Box<dyn FnMut(&T) -> u64 + Send>;

/// Feeds a [`Lock`](crate::Lock) with the records of input `I`, keyed by `F`.
pub struct Records<I: Input, K, F> {
    pub(super) gate: Gate<K, I::Record>,
    input: I,
    input_error: Option<I::Error>,
    keys: F,
    pub(super) is_shared: Option<IsShared<I::Record, K>>,
    pub(super) position: Option<Position<I::Record>>,
    staged: Staged<K>,
}

/// What has been read since the last exchange.
struct Staged<K> {
    claims: Vec<Claim<K>>,
    /// Each record's slot, and where its claims end.
    records: Vec<(u32, usize)>,
}

impl<K: Key> Staged<K> {
    #[inline]
    fn request<T>(&mut self, table: &mut Table<K>, desk: &mut Desk<T>, room: usize) {
        let mut claims = self.claims.drain(..);
        let mut start = 0;
        for (slot, end) in self.records.drain(..) {
            let count = end - std::mem::replace(&mut start, end);
            let answer = table.request_next(desk.port, slot, &mut claims, count);
            desk.file(table, slot, answer, room);
        }
    }
}

impl<I: Input, K: Key, F> Records<I, K, F> {
    #[track_caller]
    pub(super) fn new(input: I, set: &LockSet<K>, keys: F) -> Self {
        let staged = Staged { claims: Vec::new(), records: Vec::new() };
        Self {
            gate: Gate::new(set),
            input,
            input_error: None,
            keys,
            is_shared: None,
            position: None,
            staged,
        }
    }

    /// An exchange that claims nothing by itself, and leaves that to `claim`.
    pub(super) fn exchange_then(
        &mut self,
        claim: impl FnOnce(&mut Table<K>, &mut Desk<I::Record>),
    ) {
        self.gate.visit(|table, desk| {
            self.staged.request(table, desk, 0);
            claim(table, desk);
        });
    }
}

impl<I: Input, K: Key, F: Keys<I::Record, K>> Feed for Records<I, K, F> {
    type Key = K;
    type Parked = I::Record;
    type Work = I::Record;
    type Holds = [HoldId; 1];
    type InputError = I::Error;

    #[inline]
    fn gate(&mut self) -> &mut Gate<K, I::Record> {
        &mut self.gate
    }

    #[inline]
    fn read(&mut self, cx: &mut Context<'_>, jobs: usize) -> bool {
        let Self { gate, staged, .. } = self;
        // A key function that panicked may have left some of its claims.
        staged.claims.truncate(staged.records.last().map_or(0, |&(_, end)| end));
        for _ in 0..gate.room_to_read(jobs) {
            let Some(record) = gate.accept(self.input.poll_record(cx), &mut self.input_error)
            else {
                break;
            };
            self.keys.for_each(&record, |key| {
                let shared =
                    self.is_shared.as_mut().is_some_and(|is_shared| is_shared(&record, &key));
                staged.claims.push(Claim { shared, ..gate.set.claim(key) });
            });
            let slot = index(gate.desk.buffer.vacant_key());
            if let Some(tracking) = &mut gate.desk.tracking {
                let origin =
                    tracking.arrive(self.position.as_mut().map_or(0, |position| position(&record)));
                tracking.store(slot, origin);
            }
            gate.desk.buffer.insert(Parked { record, waiter: None });
            staged.records.push((slot, staged.claims.len()));
        }
        gate.burn(staged.records.len());
        !staged.records.is_empty()
    }

    #[inline]
    fn exchange(&mut self, jobs: usize) {
        // A busy key's next record bounds the whole run, so `process` starts it first. The pair
        // must not leave a key that it has just taken with a record that nobody has asked for.
        let released_first = self.gate.is_process();
        self.gate.visit(|table, desk| {
            if released_first {
                desk.claim_posted(table, jobs);
            }
            self.staged.request(table, desk, jobs);
            desk.claim_posted(table, jobs);
        });
    }

    #[inline]
    fn next_job(&mut self) -> Option<Job<I::Record, [HoldId; 1]>> {
        let desk = &mut self.gate.desk;
        let grant = desk.ready.pop_front()?;
        Some(Job {
            ticket: desk.ticket([grant.slot]),
            work: desk.take(grant.slot),
            holds: [grant.hold],
        })
    }

    #[inline]
    fn next_refusal<S>(&mut self) -> Option<(Error<I::Record, I::Error, S>, Ticket)> {
        let (record, reason, ticket) = self.gate.desk.next_refused()?;
        Some((Error::refused(reason, record), ticket))
    }

    fn take_input_error(&mut self) -> Option<I::Error> {
        self.input_error.take()
    }
}

impl<I: Input, K: Key, F: Keys<I::Record, K>> Pairable for Records<I, K, F> {
    type Locked = Locked<I::Record, K>;

    #[inline]
    fn lock(&self, job: Job<I::Record, [HoldId; 1]>) -> Self::Locked {
        Locked::new(job.work, self.gate.set.clone(), job.holds[0])
    }
}

/// A feed of typed records, singly or in chunks.
pub trait TypedFeed: Feed {
    type Record;

    fn set_position(&mut self, position: Position<Self::Record>);
}

impl<I: Input, K: Key, F: Keys<I::Record, K>> TypedFeed for Records<I, K, F> {
    type Record = I::Record;

    fn set_position(&mut self, position: Position<I::Record>) {
        self.position = Some(position);
    }
}
