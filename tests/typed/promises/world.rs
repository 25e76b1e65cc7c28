//! Builds the Locks, and drives them as an executor and their users would.

use std::any::Any;
use std::cell::RefCell;
use std::future::ready;
use std::rc::Rc;

use futures::channel::{mpsc, oneshot};
use futures::{StreamExt, TryStreamExt};
use lockset::{Error, LockSet, LockStreamExt, Locked, OwnedGuard};

use super::history::{Fate, History};
use super::{Op, Options, Request};
use crate::support::{Interface, Task, assert_idle};

type Shared<T> = Rc<RefCell<T>>;
type Numbered = (usize, Request);
/// An error from the input carries the number of records that had reached the set before it.
type InputError = usize;

enum Out {
    Holding(usize, OwnedGuard<u8>),
    Output(usize),
    Refused(usize),
    InputError(InputError),
}

/// A record's time in its critical section.
struct Stay {
    history: Shared<History>,
    id: usize,
    fate: Fate,
}

impl Stay {
    fn begin(history: &Shared<History>, id: usize) -> Self {
        history.borrow_mut().enter(id);
        Self { history: history.clone(), id, fate: Fate::Dropped }
    }

    fn finish(mut self) {
        self.fate = Fate::Finished;
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.history.borrow_mut().leave(self.id, self.fate);
        }
    }
}

struct Running {
    /// Its number in the history, which no other Lock has had.
    id: usize,
    options: Options,
    input: mpsc::UnboundedSender<Result<Request, ()>>,
    task: Task<'static, Out>,
    /// Records and errors that were offered and have not come out.
    owed: usize,
}

pub struct World {
    set: LockSet<u8>,
    history: Shared<History>,
    locks: Vec<Running>,
    started: usize,
    /// Dropping one ends a section.
    passes: Shared<Vec<Box<dyn Any>>>,
}

fn keys(request: &Request) -> Vec<u8> {
    request.claims.iter().map(|claim| claim.0).collect()
}

fn is_shared(request: &Request, key: u8) -> bool {
    request.claims.iter().all(|claim| claim.0 != key || claim.1)
}

fn holding(locked: Locked<Numbered, u8>) -> Out {
    let ((id, _), guard) = locked.into_parts();
    Out::Holding(id, guard)
}

fn or_refusal(item: Result<Out, Error<Numbered, InputError>>) -> Out {
    item.unwrap_or_else(|error| match error {
        Error::Input(error) => Out::InputError(error),
        other => Out::Refused(other.into_record().unwrap().settle().0),
    })
}

impl World {
    pub fn new(locks: &[Options]) -> Self {
        let (history, passes) = Default::default();
        let mut world =
            Self { set: LockSet::new("keys"), history, locks: vec![], started: 0, passes };
        world.locks = locks.iter().map(|options| world.start(*options)).collect();
        world
    }

    fn start(&mut self, options: Options) -> Running {
        let id = self.started;
        self.started += 1;
        let (input, requests) = mpsc::unbounded::<Result<Request, ()>>();
        let history = self.history.clone();
        let records = requests.map(move |request| {
            let mut history = history.borrow_mut();
            if options.interface != Interface::Guards {
                assert!(history.count(id, Fate::Inside) < options.max_held, "read past max_held");
                let has_room = history.count(id, Fate::Buffered) < options.max_waiting;
                assert!(has_room || options.per_key.is_some(), "read past max_waiting");
            }
            let request = request.map_err(|()| history.records.len())?;
            Ok((history.arrive(Some(id), request.clone()), request))
        });
        let task = match options.interface {
            Interface::Guards => self.guards(records, options),
            _ => self.lock(records, options),
        };
        Running { id, options, input, task, owed: 0 }
    }

    fn guards(
        &self,
        records: impl futures::Stream<Item = Result<Numbered, InputError>> + 'static,
        options: Options,
    ) -> Task<'static, Out> {
        let set = self.set.clone();
        let requests = records.filter_map(|record| ready(record.ok())).map(move |(id, request)| {
            let place = set
                .lock_all(keys(&request))
                .shared_if(|key| is_shared(&request, *key))
                .max_waiting_per_key(options.per_key.unwrap_or(usize::MAX))
                .enqueue();
            async move { place.await.map_or(Out::Refused(id), |guard| Out::Holding(id, guard)) }
        });
        Task::new(requests.buffer_unordered(usize::MAX))
    }

    fn lock(
        &self,
        records: impl futures::Stream<Item = Result<Numbered, InputError>> + 'static,
        options: Options,
    ) -> Task<'static, Out> {
        let lock = records
            .lock_all_ok_by(&self.set, |record| keys(&record.1))
            .shared_if(|record, key| is_shared(&record.1, *key))
            .max_waiting(options.max_waiting)
            .max_held(options.max_held);
        let (history, passes) = (self.history.clone(), self.passes.clone());
        let section = move |(id, request): Numbered| {
            let stay = Stay::begin(&history, id);
            let (pass, finished) = oneshot::channel::<()>();
            if !request.is_instant {
                passes.borrow_mut().push(Box::new(pass));
            }
            async move {
                finished.await.unwrap_err();
                stay.finish();
                Out::Output(id)
            }
        };
        let or_error = |item: Result<Out, InputError>| item.unwrap_or_else(Out::InputError);
        let workers = options.concurrency;
        match (options.interface, options.per_key) {
            (Interface::Pair, None) => Task::new(lock.map_ok(holding).map(or_error)),
            (_, None) => Task::new(lock.process(workers, section).map(or_error)),
            (interface, Some(limit)) => {
                let lock = lock.refuse_when_full().max_waiting_per_key(limit);
                match interface {
                    Interface::Pair => Task::new(lock.map_ok(holding).map(or_refusal)),
                    _ => Task::new(lock.process(workers, section).map(or_refusal)),
                }
            }
        }
    }

    pub fn step(&mut self, op: Op) {
        match op {
            Op::Offer(lock, request) => self.offer(lock, Ok(request)),
            Op::OfferError(lock) if self.locks[lock].options.interface == Interface::Guards => {}
            Op::OfferError(lock) => self.offer(lock, Err(())),
            Op::Poll(lock) => self.poll(lock),
            Op::Settle => self.settle(),
            Op::Finish(pick) => {
                let mut passes = self.passes.borrow_mut();
                let count = passes.len();
                drop((count > 0).then(|| passes.remove(pick % count)));
            }
            Op::TryLock(key) => {
                if let Some(guard) = self.set.try_lock(key) {
                    let request = Request { claims: vec![(key, false)], is_instant: false };
                    let id = self.history.borrow_mut().arrive(None, request);
                    self.hold(id, guard.into_owned());
                }
            }
            Op::Drop(lock) => {
                let id = self.locks[lock].id;
                self.locks[lock] = self.start(self.locks[lock].options);
                for record in &mut self.history.borrow_mut().records {
                    if record.lock == Some(id) && record.fate == Fate::Buffered {
                        record.fate = Fate::Dropped;
                    }
                }
            }
        }
        let m = self.set.metrics();
        assert_eq!(m.received, self.history.borrow().records.len() as u64);
        assert_eq!(m.received, m.waiting + m.granted + m.refused + m.cancelled);
        assert_eq!(m.granted, m.held + m.released);
    }

    fn offer(&mut self, lock: usize, item: Result<Request, ()>) {
        self.locks[lock].owed += 1;
        self.locks[lock].input.unbounded_send(item).unwrap();
    }

    fn hold(&self, id: usize, guard: OwnedGuard<u8>) {
        let mut stay = Stay::begin(&self.history, id);
        stay.fate = Fate::Finished;
        self.history.borrow_mut().records[id].token = Some(guard.token());
        if !self.history.borrow().records[id].request.is_instant {
            self.passes.borrow_mut().push(Box::new((stay, guard)));
        }
    }

    fn poll(&mut self, lock: usize) {
        let lock = &mut self.locks[lock];
        let out = lock.task.step();
        if lock.options.interface == Interface::Process {
            assert!(self.history.borrow().count(lock.id, Fate::Inside) <= lock.options.concurrency);
        }
        lock.owed -= usize::from(out.is_some());
        let id = match out {
            None => return,
            Some(Out::InputError(before)) => {
                let history = self.history.borrow();
                let mut earlier = history.records[..before].iter();
                assert!(earlier.all(|record| record.lock != Some(lock.id) || record.has_come_out));
                return;
            }
            Some(Out::Holding(id, guard)) => {
                self.hold(id, guard);
                id
            }
            Some(Out::Output(id)) => id,
            Some(Out::Refused(id)) => {
                assert!(lock.options.per_key.is_some(), "refused without being asked to");
                self.history.borrow_mut().change(id, Fate::Buffered, Fate::Refused);
                id
            }
        };
        assert!(!std::mem::replace(&mut self.history.borrow_mut().records[id].has_come_out, true));
    }

    /// Afterwards, a record that could run and does not has missed a wake-up.
    fn settle(&mut self) {
        while let Some(lock) = self.locks.iter().position(|lock| lock.task.is_due()) {
            self.poll(lock);
        }
        let history = self.history.borrow();
        for lock in &self.locks {
            let has_no_worker = lock.options.interface == Interface::Process
                && history.count(lock.id, Fate::Inside) == lock.options.concurrency;
            for (id, record) in history.records.iter().enumerate() {
                if record.lock == Some(lock.id) && record.fate == Fate::Buffered {
                    assert!(has_no_worker || history.is_blocked(id), "stuck: {record:?}");
                }
            }
        }
        history.assert_recount(self.set.metrics());
    }

    pub fn wind_down(mut self) {
        self.locks.iter().for_each(|lock| lock.input.close_channel());
        self.settle();
        while !self.passes.borrow().is_empty() {
            self.step(Op::Finish(0));
            self.settle();
        }
        self.history.borrow().assert_serial();
        for lock in &self.locks {
            assert_eq!((lock.owed, lock.task.has_ended), (0, true), "{:?}", lock.options);
        }
        assert_idle(&self.set);
    }
}
