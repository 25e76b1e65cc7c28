//! One Lock with a backlog, over stuck keys, a slow or failing disk, drains, kills and restarts.
//!
//! The backlog is the real one on a real file, but its worker takes a step only when told to. A
//! temporary backlog resumes from a snapshot, and a lasting one from its file.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures::channel::{mpsc, oneshot};
use futures::stream::LocalBoxStream;
use futures::{StreamExt, TryStreamExt};
use lockset::internals::ManualDisk;
use lockset::{Checkpoint, Error, LockSet, LockStreamExt, Reason, Snapshot};
use serde::{Deserialize, Serialize};

const KEYS: u8 = 6;
const STEPS: usize = 1_500;

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    id: usize,
    /// Each key, and whether it is only read.
    keys: Vec<(u8, bool)>,
}

impl Record {
    fn conflicts_with(&self, other: &Self) -> bool {
        let conflict = |a: &(u8, bool), b: &(u8, bool)| a.0 == b.0 && !(a.1 && b.1);
        self.keys.iter().any(|ours| other.keys.iter().any(|theirs| conflict(ours, theirs)))
    }
}

struct Plan {
    /// The file of a lasting backlog.
    path: Option<PathBuf>,
    has_several_keys: bool,
    max_waiting: usize,
    workers: usize,
    chunk: usize,
    is_in_batches: bool,
    is_ordered: bool,
    has_groups: bool,
}

enum Output {
    Finished(Vec<Record>),
    Drained(Vec<Record>),
    Outage,
}

/// The records of a section, and the way to end it.
type Sections = Rc<RefCell<Vec<(Vec<Record>, oneshot::Sender<()>)>>>;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// One life of the process. The disk is dropped first, so that it hears nothing of the end.
struct Life {
    disk: ManualDisk,
    outputs: LocalBoxStream<'static, Output>,
    set: LockSet<u8>,
    input: mpsc::UnboundedSender<Record>,
    drain: Option<oneshot::Sender<()>>,
    checkpoint: Checkpoint,
    woken: Arc<Woken>,
    started: Sections,
    running: Vec<(Vec<Record>, oneshot::Sender<()>)>,
    /// The records whose sections have ended, and whose outputs have not come.
    ended: BTreeSet<usize>,
    /// The id after that of the last record that the Lock has taken from its input.
    read: Rc<Cell<usize>>,
    last_drained: Option<usize>,
    is_failing: bool,
}

impl Life {
    fn start(plan: &Plan, snapshot: Option<Snapshot>, unread: &[Record], read: usize) -> Self {
        let (backlog, disk) = ManualDisk::new(plan.path.as_deref()).unwrap();
        let (set, started, read) =
            (LockSet::new("keys"), Sections::default(), Rc::new(Cell::new(read)));
        let ((input, records), (drain, drained)) = (mpsc::unbounded(), oneshot::channel());
        unread.iter().for_each(|record| input.unbounded_send(record.clone()).unwrap());
        let (sections, cursor) = (started.clone(), read.clone());
        let mut lock = records
            .inspect(move |record: &Record| cursor.set(record.id + 1))
            .lock_all_by(&set, |record| Vec::from_iter(record.keys.iter().map(|key| key.0)))
            .shared_if(|record, key| !record.keys.contains(&(*key, false)))
            .max_waiting(plan.max_waiting)
            .spill_to(&backlog)
            .drain_on(drained, Duration::ZERO);
        if plan.has_groups {
            lock = lock.fair_by(|record| record.id % 2);
        }
        let lock = if plan.is_in_batches {
            lock.in_batches(plan.chunk)
        } else {
            lock.in_chunks(plan.chunk)
        };
        let mut outputs = lock.process(plan.workers, move |records| {
            let (end, ended) = oneshot::channel();
            sections.borrow_mut().push((records.clone(), end));
            async move { ended.await.map(|()| records).expect("no section is let go of") }
        });
        let checkpoint = snapshot.map_or_else(Checkpoint::for_unique_positions, Checkpoint::resume);
        if plan.path.is_none() {
            outputs = outputs.checkpoint(&checkpoint, |record| record.id as u64);
        }
        if plan.is_ordered {
            outputs = outputs.in_input_order(500);
        }
        let outputs = outputs.map_ok(Output::Finished).map(|output| match output {
            Ok(output) => output,
            Err(Error::Lock { reason: Reason::Drained, record }) => {
                Output::Drained(record.into_inner())
            }
            Err(Error::Backlog(_)) => Output::Outage,
            Err(other) => panic!("{other}"),
        });
        Self {
            disk,
            outputs: outputs.boxed_local(),
            set,
            input,
            drain: Some(drain),
            checkpoint,
            woken: Arc::new(Woken(true.into())),
            started,
            running: Vec::new(),
            ended: BTreeSet::new(),
            read,
            last_drained: None,
            is_failing: false,
        }
    }
}

struct World {
    rng: Rng,
    plan: Plan,
    life: Option<Life>,
    log: Vec<Record>,
    /// The records that have to run: those that have not finished, or whose finishing a kill has lost.
    unfinished: BTreeSet<usize>,
    /// What a restart would find: the unfinished records below an id, and the snapshot if there is one.
    saved: (BTreeSet<usize>, usize, Option<Snapshot>),
    drained: BTreeSet<usize>,
    stuck: [bool; KEYS as usize],
    seen: BTreeSet<&'static str>,
}

impl World {
    fn new(seed: u64, path: PathBuf) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = Plan {
            path: rng.bool().then_some(path),
            has_several_keys: rng.bool(),
            max_waiting: [1, 4, 40, 100][rng.usize(..4)],
            workers: rng.usize(1..10),
            chunk: [1, 1, 5][rng.usize(..3)],
            is_in_batches: rng.u8(..3) == 0,
            is_ordered: rng.u8(..5) == 0,
            has_groups: rng.u8(..5) == 0,
        };
        let life = Some(Life::start(&plan, None, &[], 0));
        let (log, unfinished, saved, drained, stuck, seen) = Default::default();
        Self { rng, plan, life, log, unfinished, saved, drained, stuck, seen }
    }

    fn life(&mut self) -> &mut Life {
        self.life.as_mut().unwrap()
    }

    fn step(&mut self) {
        match self.rng.u32(..1_000) {
            0..150 => (0..self.rng.u8(1..5)).for_each(|_| self.offer()),
            150..450 => _ = self.poll(),
            450..800 => _ = self.end_a_section(),
            // The end of a drain asks for a flush, which any step then makes.
            800..930 if self.life().drain.is_some() => self.life().disk.step(false),
            800..955 => self.flush(),
            955..965 => self.check_that_no_free_key_waits(),
            965..985 => self.stuck[self.rng.usize(..usize::from(KEYS))] = self.rng.u8(..3) == 0,
            985..995 => {
                let is_failing = self.rng.u8(..3) == 0;
                self.set_failing(is_failing);
            }
            995..997 => self.life().drain = None,
            _ => self.restart("kill"),
        }
    }

    fn set_failing(&mut self, is_failing: bool) {
        self.life().is_failing = is_failing;
        self.life().disk.set_failing(is_failing);
    }

    fn offer(&mut self) {
        let is_plain = !self.plan.has_several_keys || self.rng.u8(..8) > 0;
        let count = if is_plain { 1 } else { self.rng.usize(..3) };
        let keys = (0..count).map(|_| (self.rng.u8(..KEYS), !is_plain && self.rng.bool()));
        let record = Record { keys: keys.collect(), id: self.log.len() };
        self.unfinished.insert(record.id);
        self.log.push(record.clone());
        self.life().input.unbounded_send(record).unwrap();
    }

    fn flush(&mut self) {
        self.life().disk.step(true);
        if self.plan.path.is_none() || !self.life().is_failing {
            self.save();
        }
    }

    fn save(&mut self) {
        let Life { read, checkpoint, .. } = self.life();
        let (read, snapshot) = (read.get(), checkpoint.snapshot());
        // A restart reads again what an earlier life had got past.
        let read = read.max(self.saved.1);
        self.saved = (self.unfinished.range(..read).copied().collect(), read, Some(snapshot));
    }

    fn restart(&mut self, why: &'static str) {
        let life = self.life.take().unwrap();
        if life.set.metrics().spilled > 0 {
            self.seen.insert(why);
        }
        let (read, (saved, saved_read, snapshot)) = (life.read.get(), self.saved.clone());
        drop(life);
        // What was read from a channel and not stored has gone, and a log has it all.
        let from = if self.plan.path.is_some() { read } else { saved_read };
        self.unfinished = saved.into_iter().chain(from..self.log.len()).collect();
        self.drained.clear();
        let after = snapshot.as_ref().and_then(Snapshot::position).map_or(0, |at| at as usize + 1);
        let from = if self.plan.path.is_some() { read } else { after };
        self.life = Some(Life::start(&self.plan, snapshot, &self.log[from..], from));
    }

    /// Polls the Lock if it has been woken, and says whether it had.
    fn poll(&mut self) -> bool {
        let life = self.life();
        if !life.woken.0.swap(false, Ordering::Relaxed) {
            return false;
        }
        let waker = Waker::from(life.woken.clone());
        let polled = life.outputs.poll_next_unpin(&mut Context::from_waker(&waker));
        life.woken.0.fetch_or(polled.is_ready(), Ordering::Relaxed);
        life.running.retain(|(_, end)| !end.is_canceled());
        for section in life.started.take() {
            self.check_start(&section.0);
            self.life().running.push(section);
        }
        let metrics = self.life().set.metrics();
        let most = 2 * self.plan.max_waiting + usize::from(KEYS);
        assert!(metrics.waiting - metrics.spilled <= most as u64, "{metrics}");
        match polled {
            Poll::Ready(Some(output)) => self.check_output(output),
            Poll::Ready(None) => self.check_end(),
            Poll::Pending => {}
        }
        true
    }

    fn check_start(&mut self, records: &[Record]) {
        let life = self.life.as_ref().unwrap();
        for (nth, record) in records.iter().enumerate() {
            if !self.unfinished.contains(&record.id) {
                assert!(self.plan.path.is_none(), "{} ran again", record.id);
                self.seen.insert("repeat after a snapshot");
            }
            let mut running = life.running.iter().flat_map(|(records, _)| records);
            assert!(!running.any(|other| other.conflicts_with(record)), "{} overlaps", record.id);
            let is_done = |id: &usize| {
                life.ended.contains(id) || records[..nth].iter().any(|it| it.id == *id)
            };
            let earlier = self.unfinished.range(..record.id).filter(|id| !is_done(id));
            let passed = earlier.copied().find(|&id| self.log[id].conflicts_with(record));
            assert_eq!(passed, None, "{} has passed it", record.id);
        }
    }

    fn check_output(&mut self, output: Output) {
        match output {
            Output::Finished(records) => {
                for Record { id, .. } in records {
                    assert!(self.life().ended.remove(&id));
                    self.unfinished.remove(&id);
                }
            }
            Output::Drained(records) => {
                assert!(self.plan.path.is_none(), "a lasting backlog keeps what a drain leaves");
                let first = records.iter().map(|record| record.id).min();
                let last = std::mem::replace(&mut self.life().last_drained, first);
                assert!(last < first, "{first:?} came back after {last:?}");
                records.iter().for_each(|record| assert!(self.drained.insert(record.id)));
            }
            Output::Outage => _ = self.seen.insert("outage"),
        }
    }

    fn check_end(&mut self) {
        let life = self.life.as_ref().unwrap();
        let metrics = life.set.metrics();
        assert!(life.drain.is_none() && metrics.waiting + metrics.held == 0);
        if self.plan.path.is_none() {
            assert!(self.unfinished.range(..life.read.get()).all(|id| self.drained.contains(id)));
        }
        self.seen.extend((metrics.refused > 100).then_some("drain"));
        self.save();
        self.restart("drain");
    }

    fn end_a_section(&mut self) -> bool {
        let (life, stuck) = (self.life.as_mut().unwrap(), self.stuck);
        let can_end = |records: &[Record]| {
            records.iter().flat_map(|it| &it.keys).all(|key| !stuck[usize::from(key.0)])
        };
        let sections = (0..life.running.len()).filter(|&at| can_end(&life.running[at].0));
        let Some(at) = self.rng.choice(Vec::from_iter(sections)) else { return false };
        let (records, end) = life.running.swap_remove(at);
        if end.send(()).is_ok() {
            life.ended.extend(records.iter().map(|record| record.id));
        }
        true
    }

    /// Goes on, with a disk that works, until only a section can make anything happen.
    fn settle(&mut self) {
        self.set_failing(false);
        loop {
            while self.poll() {}
            if !self.life().disk.has_work() {
                return;
            }
            self.flush();
        }
    }

    fn check_that_no_free_key_waits(&mut self) {
        self.settle();
        let (life, plan) = (self.life.as_ref().unwrap(), &self.plan);
        if plan.has_several_keys || plan.is_ordered || life.running.len() == plan.workers {
            return;
        }
        let busy: Vec<_> =
            life.running.iter().flat_map(|it| &it.0).map(|record| record.keys[0]).collect();
        let idle = self.unfinished.iter().find(|&&id| !busy.contains(&self.log[id].keys[0]));
        assert_eq!(idle, None, "its key is free");
        self.seen.extend((life.set.metrics().spilled > 50).then_some("others went on"));
    }

    fn run(mut self) -> BTreeSet<&'static str> {
        (0..STEPS).for_each(|_| self.step());
        self.stuck = Default::default();
        self.settle();
        while self.end_a_section() {
            self.settle();
        }
        assert_eq!(self.unfinished, BTreeSet::new(), "these never ran");
        let metrics = self.life().set.metrics();
        assert_eq!((metrics.keys, metrics.spilled, metrics.spilled_bytes), (0, 0, 0));
        self.seen
    }
}

#[test]
fn a_backlog_keeps_order_and_loses_nothing_over_failures_and_restarts() {
    let steps = crate::setting("LOCKSET_STEPS").unwrap_or(crate::QUICK_STEPS);
    let seeds =
        crate::setting("LOCKSET_SEED").map_or(0..steps / STEPS as u64, |seed| seed..seed + 1);
    let (directory, is_whole_round) = (tempfile::tempdir().unwrap(), seeds.end > seeds.start + 1);
    let mut seen = BTreeSet::new();
    for seed in seeds {
        let path = directory.path().join(seed.to_string());
        seen.extend(crate::on_virtual_clock(seed, "backlog", || async {
            World::new(seed, path.clone()).run()
        }));
        _ = std::fs::remove_file(path);
    }
    for event in ["kill", "drain", "outage", "others went on"].iter().filter(|_| is_whole_round) {
        assert!(seen.contains(event), "the round never saw {event:?}");
    }
}
