//! The tasks of the simulation: Locks of every kind, and requests for guards.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures::channel::oneshot;
use futures::stream::{self, LocalBoxStream};
use futures::{FutureExt, Stream, StreamExt};
use lockset::backon::ConstantBuilder;
use lockset::{Checkpoint, Error, LockSet, LockStreamExt, Locked, OwnedGuard, Reason};

use crate::model::{Id, Record, Shared, Terms};
use crate::section::{Ending, Section};

/// An item of any of the actors' streams.
pub enum Item {
    Granted(Id, OwnedGuard<u8>),
    Output(Vec<Id>),
    HandedBack(Returned),
    /// With the number of records that had arrived before it.
    InputError(Id),
}

pub struct Returned {
    pub ids: Vec<Id>,
    pub reason: Option<Reason>,
    pub holds_keys: bool,
    pub settle: Box<dyn FnOnce()>,
}

pub struct Woken(pub AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// An actor's input, and the account of what it has read.
#[derive(Default)]
pub struct Source {
    pub available: usize,
    pub fails_next: bool,
    pub is_closed: bool,
    pub waker: Option<Waker>,
    pub saw_end: bool,
    pub has_error_inside: bool,
    pub is_draining: bool,
    /// Every record that was read.
    pub read: Vec<Id>,
    pub positions: BTreeSet<u64>,
    /// Those that have not come out.
    pub inside: BTreeSet<Id>,
    /// The positions of those that have neither given an output nor been settled.
    pub unfinished: BTreeMap<Id, u64>,
}

impl Source {
    pub fn expected_checkpoint(&self) -> Option<u64> {
        let open = self.positions.last().filter(|_| !self.saw_end);
        let lowest = self.unfinished.values().next().or(open).map_or(u64::MAX, |lowest| *lowest);
        self.positions.range(..lowest).next_back().copied()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub concurrency: usize,
    pub chunk: usize,
    pub window: Option<usize>,
    /// The most records that can be inside, where that is known.
    pub inside: Option<usize>,
}

pub struct Actor {
    pub stream: LocalBoxStream<'static, Item>,
    pub woken: Arc<Woken>,
    pub source: Rc<RefCell<Source>>,
    pub limits: Limits,
    pub is_guard: bool,
    pub drain: Option<oneshot::Sender<()>>,
    pub checkpoint: Option<Checkpoint>,
}

fn millis(random: &mut Rng) -> Duration {
    Duration::from_millis(random.u64(..60))
}

fn random_terms(random: &mut Rng) -> Terms {
    Terms {
        lease: random.bool().then(|| millis(random)),
        max_wait: (random.u8(..3) == 0).then(|| millis(random)),
        max_waiting_per_key: (random.u8(..4) == 0).then(|| random.usize(1..6)),
        refuses_when_full: random.u8(..4) == 0,
    }
}

fn input(
    model: Shared,
    source: Rc<RefCell<Source>>,
    terms: Terms,
    limits: Limits,
) -> impl Stream<Item = Result<Record, Id>> {
    stream::poll_fn(move |cx| {
        let (source, model) = (&mut *source.borrow_mut(), &mut *model.borrow_mut());
        assert!(!source.saw_end && !source.has_error_inside, "read past an end or an error");
        assert!(!source.is_draining, "read during a drain");
        if std::mem::take(&mut source.fails_next) {
            source.has_error_inside = true;
            return Poll::Ready(Some(Err(model.arrivals)));
        }
        if source.available == 0 {
            (source.waker, source.saw_end) = (Some(cx.waker().clone()), source.is_closed);
            return if source.is_closed { Poll::Ready(None) } else { Poll::Pending };
        }
        source.available -= 1;
        let position = source.positions.last().unwrap_or(&0) + model.random.u64(..3);
        let record = model.arrive(terms, position);
        source.read.push(record.id);
        source.positions.insert(position);
        source.inside.insert(record.id);
        source.unfinished.insert(record.id, position);
        let oldest = source.read.binary_search(source.inside.first().unwrap()).unwrap();
        assert!(limits.window.is_none_or(|window| source.read.len() - oldest <= window), "window");
        assert!(limits.inside.is_none_or(|limit| source.inside.len() <= limit), "max_waiting");
        Poll::Ready(Some(Ok(record)))
    })
}

fn granted(locked: Locked<Record, u8>) -> Item {
    let (record, guard) = locked.into_parts();
    Item::Granted(record.id, guard)
}

fn failed<T: 'static, S: Debug>(error: Error<T, Id, S>, ids: fn(&T) -> Vec<Id>) -> Item {
    if let Error::Input(arrivals) = error {
        return Item::InputError(arrivals);
    }
    let (reason, record) = (error.reason(), error.into_record().unwrap());
    let (ids, holds_keys) = (ids(&record), record.holds_keys());
    let settle = Box::new(|| drop(record.settle()));
    Item::HandedBack(Returned { ids, reason, holds_keys, settle })
}

/// Applies an option if there is a value for it.
fn maybe<T, V>(subject: T, value: Option<V>, option: impl FnOnce(T, V) -> T) -> T {
    match value {
        Some(value) => option(subject, value),
        None => subject,
    }
}

impl Actor {
    fn new(stream: LocalBoxStream<'static, Item>, source: Rc<RefCell<Source>>) -> Self {
        let (woken, limits) = (Arc::new(Woken(true.into())), Limits::default());
        Self { stream, woken, source, limits, is_guard: true, drain: None, checkpoint: None }
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(Ordering::SeqCst)
    }

    pub fn guard(set: &LockSet<u8>, model: &Shared, random: &mut Rng) -> Self {
        let terms = if random.bool() { random_terms(random) } else { Terms::default() };
        let record = model.borrow_mut().arrive(terms, 0);
        let id = record.id;
        let request = set.lock_all(record.keys()).shared_if(|key| record.only_reads(*key));
        let request = maybe(request, terms.lease, |request, lease| request.lease(lease));
        let answer = if terms.max_wait.is_some() || terms.refuses_when_full {
            let request = request.max_waiting(if terms.refuses_when_full { 2 } else { usize::MAX });
            let request = maybe(request, terms.max_wait, |request, limit| request.max_wait(limit));
            let per_key = terms.max_waiting_per_key;
            maybe(request, per_key, |request, n| request.max_waiting_per_key(n)).enqueue().boxed()
        } else {
            request.enqueue().map(Ok).boxed()
        };
        let item = answer.map(move |answer| match answer {
            Ok(guard) => Item::Granted(id, guard),
            Err(reason) => Item::HandedBack(Returned {
                ids: vec![id],
                reason: Some(reason),
                holds_keys: false,
                settle: Box::new(|| ()),
            }),
        });
        let source = Source { inside: [id].into(), saw_end: true, ..Source::default() };
        Self::new(item.into_stream().boxed_local(), Rc::new(source.into()))
    }

    pub fn lock(set: &LockSet<u8>, model: &Shared, number: usize, random: &mut Rng) -> Self {
        let (is_pair, is_plain) = (random.u8(..3) == 0, random.u8(..4) == 0);
        let is_chunked = !is_pair && !is_plain && random.bool();
        let terms = if is_plain { Terms::default() } else { random_terms(random) };
        let max_waiting = random.usize(1..16);
        let limits = Limits {
            concurrency: random.usize(1..6),
            chunk: if is_chunked { random.usize(1..6) } else { 1 },
            window: (!is_pair && random.u8(..3) == 0).then(|| random.usize(1..16)),
            inside: (is_pair && !terms.refuses_when_full).then_some(max_waiting),
        };
        let source = Rc::new(RefCell::new(Source::default()));
        let lock = input(model.clone(), source.clone(), terms, limits)
            .lock_all_ok_by(set, Record::keys)
            .shared_if(|record, key| record.only_reads(*key))
            .max_waiting(max_waiting)
            .max_held(random.usize(1..16));

        let (model, checkpoint) = (model.clone(), Checkpoint::new());
        let section =
            move |records: &[Record], attempt| Section::start(&model, number, records, attempt);
        let policy = ConstantBuilder::new().with_delay(millis(random)).with_max_times(2);
        // The three kinds of `process` differ in type, and the bounds on its options have no name.
        macro_rules! tracked {
            ($process:expr) => {
                maybe($process, limits.window, |process, window| process.in_input_order(window))
                    .checkpoint(&checkpoint, |record| record.position)
            };
        }
        let (drain, signal) = oneshot::channel();
        let stream = if is_plain && is_pair {
            lock.map(|item| item.map_or_else(Item::InputError, granted)).boxed_local()
        } else if is_plain {
            tracked!(lock.process(limits.concurrency, move |record| section(&[record], None)))
                .map(|item| item.map_or_else(Item::InputError, |ids| Item::Output(ids.unwrap())))
                .boxed_local()
        } else {
            let lock = lock.drain_on(signal, millis(random));
            let lock = maybe(lock, terms.lease, |lock, lease| lock.lease(lease));
            let lock = maybe(lock, terms.max_wait, |lock, limit| lock.max_wait(limit));
            let lock =
                maybe(lock, terms.max_waiting_per_key, |lock, n| lock.max_waiting_per_key(n));
            let lock = if terms.refuses_when_full { lock.refuse_when_full() } else { lock };
            let one = |record: &Record| vec![record.id];
            let all = |records: &Vec<Record>| records.iter().map(|record| record.id).collect();
            let is_passing = |ending: &Ending| *ending == Ending::PassingFault;
            if is_pair {
                lock.map(move |item| item.map_or_else(|e| failed(e, one), granted)).boxed_local()
            } else if is_chunked {
                let section = move |records: Vec<_>, attempt| section(&records, Some(attempt));
                tracked!(lock.in_chunks(limits.chunk).try_process(limits.concurrency, section))
                    .retry(policy, is_passing)
                    .map(move |item| item.map_or_else(|e| failed(e, all), Item::Output))
                    .boxed_local()
            } else {
                let section = move |record, attempt| section(&[record], Some(attempt));
                tracked!(lock.try_process(limits.concurrency, section))
                    .retry(policy, is_passing)
                    .map(move |item| item.map_or_else(|e| failed(e, one), Item::Output))
                    .boxed_local()
            }
        };
        let (drain, checkpoint) = ((!is_plain).then_some(drain), (!is_pair).then_some(checkpoint));
        Self { limits, is_guard: false, drain, checkpoint, ..Self::new(stream, source) }
    }
}
