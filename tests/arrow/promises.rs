//! The promises, over random keys, limits, batch boundaries, poll orders and drops.
//!
//! One or two Locks share a set. Each is polled only if it has been woken or has just given an item,
//! so a lost wake-up leaves rows behind. A model of the queues sees each row as its Lock reads it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringViewArray};
use futures::channel::oneshot;
use futures::stream::LocalBoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lockset::Error;
use lockset::arrow::{BatchLockSet, BatchStreamExt, LockedBatch};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{FileFailurePersistence, RngSeed};

use crate::support::{Flag, assert_idle, ids, int_set, ints, table};

/// A row's two keys. It is handed back if the first is null.
type Row = (Option<i64>, i64);

#[derive(Clone, Debug)]
struct Plan {
    /// The batches. `None` is an input error.
    input: Vec<Option<Vec<Row>>>,
    has_two_keys: bool,
    max_waiting: usize,
    max_held: usize,
    max_bytes: Option<usize>,
    max_per_key: Option<usize>,
    chunk: Option<usize>,
    /// `None` for the pair.
    concurrency: Option<usize>,
    window: Option<usize>,
}

#[derive(Clone, Debug)]
enum Step {
    Poll(usize),
    Finish(usize),
    UnlockRows(usize, u8),
    DropLock(usize),
}

fn plan() -> impl Strategy<Value = Plan> {
    let row = (option::weighted(0.95, 0..5i64), 0..5i64);
    let input = vec(option::weighted(0.93, vec(row, 0..9)), 0..8);
    let limits = (1..20usize, 1..20usize, option::weighted(0.2, 1..3000usize));
    let options = (option::weighted(0.2, 1..4usize), option::of(1..5usize));
    let process = (option::weighted(0.6, 1..4usize), option::of(1..30usize));
    (input, any::<bool>(), limits, options, process).prop_map(
        |(input, has_two_keys, limits, (max_per_key, chunk), (concurrency, window))| Plan {
            input,
            has_two_keys,
            max_waiting: limits.0,
            max_held: limits.1,
            max_bytes: limits.2,
            max_per_key,
            chunk,
            concurrency,
            window: concurrency.and(window),
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        40 => (0..2usize).prop_map(Step::Poll),
        20 => (0..8usize).prop_map(Step::Finish),
        10 => (0..8usize, any::<u8>()).prop_map(|(at, mask)| Step::UnlockRows(at, mask)),
        1 => (0..2usize).prop_map(Step::DropLock),
    ]
}

/// Row ids are unique across the Locks.
const IDS_PER_LOCK: i64 = 1000;

fn owner(id: i64) -> usize {
    (id / IDS_PER_LOCK) as usize
}

/// Long enough to be stored outside its view.
fn payload(id: i64) -> String {
    format!("the payload of row number {id}")
}

fn checked_ids(batch: &RecordBatch) -> Vec<i64> {
    let (ids, payloads) = (ids(batch), batch["payload"].as_string_view());
    assert!(!ids.is_empty(), "an empty batch came out");
    assert!(ids.iter().zip(payloads).all(|(&id, text)| text == Some(&payload(id))));
    ids
}

enum Work {
    Locked(LockedBatch),
    Section(Vec<i64>, oneshot::Sender<()>),
}

#[derive(Default)]
struct Model {
    keys: BTreeMap<i64, BTreeSet<i64>>,
    /// When each row was read, among the rows of all Locks.
    arrival: BTreeMap<i64, usize>,
    /// For each key, the arrival of the last row that was granted it.
    last_granted: BTreeMap<i64, usize>,
    running: BTreeSet<i64>,
    /// Rows that were read, and have not come out of their stream.
    inside: BTreeSet<i64>,
    work: Vec<Work>,
}

impl Model {
    fn grant(&mut self, batch: &RecordBatch, chunk: Option<usize>) -> Vec<i64> {
        let ids = checked_ids(batch);
        let mut runs = BTreeMap::<i64, usize>::new();
        for id in &ids {
            for &key in &self.keys[id] {
                let is_held = self.running.iter().any(|other| self.keys[other].contains(&key));
                assert!(!is_held, "row {id} was granted a key that is held");
                let before = self.last_granted.insert(key, self.arrival[id]);
                assert!(before < Some(self.arrival[id]), "row {id} was overtaken");
                let run = runs.entry(key).or_default();
                *run += 1;
                assert!(*run <= chunk.unwrap_or(1), "a batch has too many rows of one key");
                assert!(*run == 1 || self.keys[id].len() == 1, "a two-key row joined a chunk");
            }
        }
        self.running.extend(&ids);
        ids
    }

    fn finish(&mut self, at: usize) {
        let ids = match self.work.remove(at % self.work.len()) {
            Work::Locked(batch) => ids(&batch),
            Work::Section(ids, done) => {
                // The section is gone if its Lock was dropped.
                let _ = done.send(());
                ids
            }
        };
        self.running.retain(|id| !ids.contains(id));
    }

    fn unlock_rows(&mut self, at: usize, mask: u8) {
        let at = at % self.work.len();
        let Work::Locked(batch) = &mut self.work[at] else { return };
        let mask: BooleanArray =
            (0..batch.num_rows()).map(|row| Some(mask >> (row % 8) & 1 == 1)).collect();
        let freed = ids(&batch.unlock_rows(&mask).unwrap());
        self.running.retain(|id| !freed.contains(id));
    }
}

type Output = Result<Vec<i64>, Error<RecordBatch, &'static str>>;

struct Runner {
    number: usize,
    plan: Plan,
    stream: Option<LocalBoxStream<'static, Output>>,
    woken: Arc<Flag>,
    is_due: bool,
    was_dropped: bool,
    outputs: Vec<Vec<i64>>,
    input_errors: usize,
}

fn input(number: usize, plan: &Plan, model: &mut Model) -> Vec<Result<RecordBatch, &'static str>> {
    let mut next_id = number as i64 * IDS_PER_LOCK;
    let batch = |rows: &Option<Vec<Row>>| {
        let rows = rows.as_ref().ok_or("torn")?;
        let ids = next_id..next_id + rows.len() as i64;
        next_id = ids.end;
        for (id, &(from, to)) in ids.clone().zip(rows) {
            let keys = from.map(|from| [from, if plan.has_two_keys { to } else { from }]);
            model.keys.insert(id, keys.into_iter().flatten().collect());
        }
        Ok(batch_of(ids, rows))
    };
    plan.input.iter().map(batch).collect()
}

fn batch_of(ids: std::ops::Range<i64>, rows: &[Row]) -> RecordBatch {
    let payloads: ArrayRef = Arc::new(StringViewArray::from_iter_values(ids.clone().map(payload)));
    table([
        ("id", ints(ids)),
        ("from", Arc::new(rows.iter().map(|row| row.0).collect::<Int64Array>())),
        ("to", ints(rows.iter().map(|row| row.1))),
        ("payload", payloads),
    ])
}

impl Runner {
    fn new(number: usize, plan: Plan, set: &BatchLockSet, model: &Rc<RefCell<Model>>) -> Self {
        let schema = batch_of(0..0, &[]).schema();
        let mut key = set.bind(&schema, &["from"]).unwrap();
        if plan.has_two_keys {
            key = key.and(set.bind(&schema, &["to"]).unwrap()).unwrap();
        }
        let batches = input(number, &plan, &mut model.borrow_mut());
        let (reader, model, chunk) = (model.clone(), model.clone(), plan.chunk);
        let mut lock = stream::iter(batches)
            .inspect_ok(move |batch| {
                let model = &mut *reader.borrow_mut();
                for id in ids(batch) {
                    model.arrival.insert(id, model.arrival.len());
                    model.inside.insert(id);
                }
            })
            .lock_batches(key)
            .named(number.to_string())
            .max_waiting(plan.max_waiting)
            .max_held(plan.max_held)
            .max_buffered_bytes(plan.max_bytes.unwrap_or(usize::MAX));
        if let Some(limit) = plan.max_per_key {
            lock = lock.max_waiting_per_key(limit);
        }
        if let Some(limit) = chunk {
            lock = lock.in_chunks(limit);
        }
        let stream = match plan.concurrency {
            None => lock
                .map_ok(move |batch| {
                    let ids = model.borrow_mut().grant(&batch, chunk);
                    model.borrow_mut().work.push(Work::Locked(batch));
                    ids
                })
                .boxed_local(),
            Some(concurrency) => {
                let process = lock.process(concurrency, move |batch| {
                    let model = &mut *model.borrow_mut();
                    let ids = model.grant(&batch, chunk);
                    let (done, finished) = oneshot::channel();
                    model.work.push(Work::Section(ids.clone(), done));
                    async move { finished.await.map(|()| ids).unwrap() }
                });
                match plan.window {
                    None => process.boxed_local(),
                    Some(window) => process.in_input_order(window).boxed_local(),
                }
            }
        };
        Self {
            number,
            plan,
            stream: Some(stream),
            woken: Arc::default(),
            is_due: true,
            was_dropped: false,
            outputs: Vec::new(),
            input_errors: 0,
        }
    }

    /// Polls the Lock if an executor would, and says whether it did.
    fn poll(&mut self, model: &RefCell<Model>) -> bool {
        let Some(stream) = &mut self.stream else { return false };
        if !(self.woken.take() || self.is_due) {
            return false;
        }
        let waker = Waker::from(self.woken.clone());
        let polled = stream.poll_next_unpin(&mut Context::from_waker(&waker));
        self.is_due = polled.is_ready();
        let inside = &mut model.borrow_mut().inside;
        let ids = match polled {
            Poll::Pending => return true,
            Poll::Ready(Some(Ok(ids))) => ids,
            Poll::Ready(Some(Err(Error::Input(_))) | None) => {
                assert!(inside.iter().all(|&id| owner(id) != self.number), "rows were left inside");
                match polled {
                    Poll::Ready(None) => self.stream = None,
                    _ => self.input_errors += 1,
                }
                return true;
            }
            Poll::Ready(Some(Err(error))) => {
                assert!(error.reason().is_none() || self.plan.max_per_key.is_some());
                checked_ids(&error.into_record().unwrap())
            }
        };
        assert!(ids.iter().all(|id| inside.remove(id)), "a row came out twice");
        self.outputs.push(ids);
        true
    }

    fn drop_lock(&mut self, model: &mut Model) {
        self.was_dropped |= self.stream.take().is_some();
        if self.plan.concurrency.is_some() {
            model.running.retain(|&id| owner(id) != self.number);
        }
    }

    fn check_limits(&self, set: &BatchLockSet) {
        let largest = self.plan.input.iter().flatten().map(Vec::len).max().unwrap_or(0);
        let name = self.number.to_string();
        for lock in set.report().locks.iter().filter(|lock| lock.name == name) {
            assert!((lock.metrics.peak_waiting as usize) < self.plan.max_waiting + largest);
        }
    }

    fn check_outputs(&self, model: &Model) {
        let all = self.outputs.concat();
        if !self.was_dropped {
            assert!(self.stream.is_none(), "the Lock is stuck");
            assert_eq!(all.len(), self.plan.input.iter().flatten().map(Vec::len).sum::<usize>());
            assert_eq!(self.input_errors, self.plan.input.iter().filter(|b| b.is_none()).count());
        }
        if self.plan.window.is_some() {
            assert!(self.outputs.iter().map(|ids| ids.iter().min()).is_sorted());
            assert!(self.plan.chunk.is_some() || all.is_sorted(), "not in input order: {all:?}");
        }
        // Only a refusal may pass the earlier rows of its key.
        if self.plan.max_per_key.is_none() {
            for key in 0..5 {
                let of_key = all.iter().filter(|id| model.keys[id].contains(&key));
                assert!(of_key.is_sorted(), "key {key} came out of order: {:?}", self.outputs);
            }
        }
    }
}

fn run(plans: Vec<Plan>, steps: Vec<Step>) {
    let (set, model) = (int_set(), Rc::new(RefCell::new(Model::default())));
    let mut runners: Vec<_> = plans
        .into_iter()
        .enumerate()
        .map(|(at, plan)| Runner::new(at, plan, &set, &model))
        .collect();
    let count = runners.len();
    for step in steps {
        let has_work = !model.borrow().work.is_empty();
        match step {
            Step::Poll(at) => drop(runners[at % count].poll(&model)),
            Step::Finish(at) if has_work => model.borrow_mut().finish(at),
            Step::UnlockRows(at, mask) if has_work => model.borrow_mut().unlock_rows(at, mask),
            Step::DropLock(at) => runners[at % count].drop_lock(&mut model.borrow_mut()),
            _ => {}
        }
        let (m, model) = (set.metrics(), model.borrow());
        let keyed = model.arrival.keys().filter(|id| !model.keys[id].is_empty()).count();
        assert_eq!(m.received, keyed as u64);
        assert_eq!(m.received, m.waiting + m.granted + m.refused + m.cancelled);
        assert_eq!(m.granted, m.held + m.released);
        assert!(m.held >= model.running.len() as u64);
    }
    loop {
        while runners.iter_mut().any(|runner| runner.poll(&model)) {}
        if model.borrow().work.is_empty() {
            break;
        }
        model.borrow_mut().finish(0);
    }
    for runner in &runners {
        runner.check_outputs(&model.borrow());
        runner.check_limits(&set);
    }
    assert_idle(&set);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(60),
        failure_persistence: Some(Box::new(FileFailurePersistence::Direct(
            concat!(env!("CARGO_MANIFEST_DIR"), "/proptest-regressions/arrow.txt"),
        ))),
        ..ProptestConfig::default()
    })]

    #[test]
    fn one_lock_keeps_every_promise(plan in plan(), steps in vec(step(), 0..80)) {
        run(vec![plan], steps);
    }

    #[test]
    fn two_locks_on_one_set_keep_every_promise(plans in vec(plan(), 2), steps in vec(step(), 0..120)) {
        run(plans, steps);
    }
}
