//! The input side of a Lock on typed records.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::{Stream, TryStream};

use super::desk::{Desk, Parked};
use super::feed::{Feed, Job, Pairable};
use super::gate::Gate;
use super::share::{Recall, Share};
use super::tracking::Ticket;
use super::{Error, Locked};
use crate::table::{Access, Answer, Claim, HoldId, Table};
use crate::{Key, LockSet};

/// An input whose items are all records.
pub struct Items<S>(pub(super) Pin<Box<S>>);

/// An input of `Result`s.
pub struct Results<S>(pub(super) Pin<Box<S>>);

pub trait Input {
    type Record;
    type Error;
    const HAS_SHARES: bool = false;

    fn poll_record(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Self::Record, Self::Error>>>;

    /// The record's share, and its position in that.
    #[inline]
    fn place_of(_: &Self::Record) -> Option<(&Share, u64)> {
        None
    }

    #[inline]
    fn next_recall(&mut self) -> Option<Recall> {
        None
    }
}

/// An input without shares, which does not need to learn when its records finish.
#[diagnostic::on_unimplemented(
    message = "a Kafka consumer keeps its own checkpoints, and needs `process` or `try_process`"
)]
pub trait Undivided: Input {}

impl<S: Stream> Undivided for Items<S> {}
impl<S: TryStream> Undivided for Results<S> {}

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
pub struct OneKey<F>(pub(crate) F);

/// A function that gives all of a record's keys.
pub struct AllKeys<F>(pub(crate) F);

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
    pub(crate) fn new(input: I, set: &LockSet<K>, keys: F) -> Self {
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

impl<I: Input, K: Key, F: Keys<I::Record, K>> Records<I, K, F> {
    /// Reads one record, and stages its claims.
    #[inline(always)]
    fn read_record(&mut self, cx: &mut Context<'_>) -> Option<I::Record> {
        let record = self.gate.accept(self.input.poll_record(cx), &mut self.input_error)?;
        self.keys.for_each(&record, |key| {
            let is_shared =
                self.is_shared.as_mut().is_some_and(|is_shared| is_shared(&record, &key));
            self.staged
                .claims
                .push(Claim { access: Access::shared_if(is_shared), ..self.gate.set.claim(key) });
        });
        if let Some(tracking) = &mut self.gate.desk.tracking {
            let origin = match I::place_of(&record) {
                Some((share, position)) => tracking.arrive_in(share, position),
                None => tracking.arrive(self.position.as_mut().map_or(0, |at| at(&record))),
            };
            tracking.store(self.gate.desk.buffer.next_id(), origin);
        }
        Some(record)
    }

    #[inline(always)]
    fn park(&mut self, record: I::Record) -> u32 {
        self.gate.desk.buffer.insert(Parked { record, waiter: None })
    }
}

impl<I: Input, K: Key, F: Keys<I::Record, K>> Feed for Records<I, K, F> {
    type Key = K;
    type Parked = I::Record;
    type Work = I::Record;
    type Holds = [HoldId; 1];
    type InputError = I::Error;
    const HAS_SHARES: bool = I::HAS_SHARES;

    #[inline]
    fn gate(&mut self) -> &mut Gate<K, I::Record> {
        &mut self.gate
    }

    #[inline]
    fn read(&mut self, cx: &mut Context<'_>, jobs: usize) -> bool {
        // A key function that panicked may have left some of its claims.
        self.staged.claims.truncate(self.staged.records.last().map_or(0, |&(_, end)| end));
        for _ in 0..self.gate.room_to_read(jobs) {
            let Some(record) = self.read_record(cx) else { break };
            let slot = self.park(record);
            self.staged.records.push((slot, self.staged.claims.len()));
        }
        self.gate.burn(self.staged.records.len());
        !self.staged.records.is_empty()
    }

    #[inline]
    fn exchange(&mut self, jobs: usize) {
        let room = if self.gate.is_remote() { 0 } else { jobs };
        self.gate.visit(|table, desk| {
            // A busy key's next record bounds the whole run, so it goes before new ones.
            desk.claim_posted(table, jobs);
            if !self.staged.records.is_empty() {
                self.staged.request(table, desk, room);
            }
        });
    }

    #[inline(always)]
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

    #[inline]
    fn next_recall(&mut self) -> Option<Recall> {
        self.input.next_recall()
    }
}

impl<I: Undivided, K: Key, F: Keys<I::Record, K>> Pairable for Records<I, K, F> {
    type Locked = Locked<I::Record, K>;

    /// A record that is granted at once never enters the buffer. It goes before any that has been
    /// released meanwhile, so that no free key is left with a record that nobody has asked for.
    #[inline(always)]
    fn read_job(&mut self, cx: &mut Context<'_>) -> Option<Option<Job<I::Record, [HoldId; 1]>>> {
        if self.gate.is_remote() {
            return self.read(cx, 1).then(|| self.exchange_job());
        }
        if self.gate.room_to_read(1) == 0 {
            return None;
        }
        self.staged.claims.clear();
        let record = self.read_record(cx)?;
        // Declared before the visit, so that a panic drops the record after it.
        let (mut record, mut granted) = (Some(record), None);
        self.gate.visit(|table, desk| {
            let (slot, claims) = (desk.buffer.next_id(), &mut self.staged.claims);
            let answer = match claims.pop() {
                Some(only) if claims.is_empty() => table.request(desk.port, slot, only),
                last => table.request_all(desk.port, slot, claims.drain(..).chain(last)),
            };
            if let Answer::Granted(hold) = answer {
                granted = Some(hold);
            } else if let Some(record) = record.take() {
                desk.buffer.insert(Parked { record, waiter: None });
                desk.file(table, slot, answer, 0);
            }
        });
        Some(record.zip(granted).map(|(work, hold)| Job { work, holds: [hold], ticket: None }))
    }

    #[inline]
    fn lock(&self, job: Job<I::Record, [HoldId; 1]>) -> Self::Locked {
        Locked::new(job.work, self.gate.set.clone(), job.holds[0], self.gate.token(&job.holds))
    }
}

/// A feed of typed records, singly or in chunks.
pub trait TypedFeed: Feed {
    type Record;
    type Input;

    fn input(&mut self) -> &mut Self::Input;

    fn set_position(&mut self, position: Position<Self::Record>);
}

impl<I: Input, K: Key, F: Keys<I::Record, K>> TypedFeed for Records<I, K, F> {
    type Record = I::Record;
    type Input = I;

    fn input(&mut self) -> &mut I {
        &mut self.input
    }

    fn set_position(&mut self, position: Position<I::Record>) {
        self.position = Some(position);
    }
}
