//! One face for every interface, so that a test is written once and runs in each.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, stream};
use lockset::backon::ExponentialBuilder;
use lockset::internals::{Partition, lock_input};
use lockset::stream::{Buffer, CanFail, Cancelling, Input, Keys, Mode, Records, Section};
use lockset::{AfterFailure, Attempt, Checkpoint, Forced, Lock, LockSet, LockStreamExt};
use lockset::{Metrics, Process, Quota, Retry};
use tokio::time::{Instant, sleep};

use crate::fakes::{Message, Messages, Store};
use crate::support::*;

/// Makes a module of each `async fn(Rig)`, with a test for each of these interfaces. `sections` is
/// all those of `process`, `singles` leaves out chunks, and `typed` leaves out Arrow.
macro_rules! in_interfaces {
    ($interfaces:tt: $($test:ident),*) => {
        $(mod $test { in_interfaces!(@all $test $interfaces); })*
    };
    (@all $test:ident [$($interface:ident),*]) => { $(in_interfaces!(@one $test $interface);)* };
    (@one $test:ident sections) => { in_interfaces!(@all $test [singles, chunks]); };
    (@one $test:ident singles) => { in_interfaces!(@all $test [typed, arrow, spawned_arrow]); };
    (@one $test:ident typed) => { in_interfaces!(@all $test [process, spawned, store, partition]); };
    (@one $test:ident pairs) => { in_interfaces!(@all $test [pair, store_pair, arrow_pair]); };
    (@one $test:ident $name:ident) => {
        #[tokio::test(start_paused = true)]
        async fn $name() {
            if let Some(rig) = crate::rig::Rig::new(stringify!($name)) {
                crate::support::soon(super::$test(rig)).await;
            }
        }
    };
}

pub type Items = BoxStream<'static, Item>;
pub type Callback<T, U> = Box<dyn FnMut(T) -> BoxFuture<'static, U> + Send>;

pub fn callback<T, F: Future<Output: 'static> + Send + 'static>(
    mut function: impl FnMut(T) -> F + Send + 'static,
) -> Callback<T, F::Output> {
    Box::new(move |argument| function(argument).boxed())
}

/// The method that is called on the operator. What it gives is then made a stream again.
pub enum Consumer {
    Next,
    Collect,
    ForEach(Callback<Item, ()>),
}

/// The options of a Lock and its `process`.
pub struct Plan {
    pub workers: usize,
    pub chunk: usize,
    #[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only Arrow has batches"))]
    pub batch: usize,
    pub lease: Option<u64>,
    pub max_waiting: Option<usize>,
    /// The limit, and the size of each record.
    pub max_bytes: Option<(usize, usize)>,
    /// When the drain begins, and its grace.
    pub drain: Option<(u64, u64)>,
    pub quota: Option<Quota>,
    pub quota_by: Option<fn(Record) -> Option<Quota>>,
    pub group: Option<fn(Record) -> u64>,
    pub max_per_group: Option<usize>,
    pub window: Option<usize>,
    /// The first is after 100 ms, and the delays double up to a minute.
    pub retries: usize,
    pub retries_ended_leases: bool,
    pub has_checkpoint: bool,
    pub handler: Option<Callback<Returned, AfterFailure>>,
    pub consumer: Consumer,
}

pub fn workers(workers: usize) -> Plan {
    Plan {
        workers,
        chunk: 4,
        batch: 256,
        lease: None,
        max_waiting: None,
        max_bytes: None,
        drain: None,
        quota: None,
        quota_by: None,
        group: None,
        max_per_group: None,
        window: None,
        retries: usize::MAX,
        retries_ended_leases: false,
        has_checkpoint: false,
        handler: None,
        consumer: Consumer::Next,
    }
}

impl Plan {
    fn lock<B: Buffer, M: Mode>(&self, lock: Lock<B, M>) -> Lock<B, Cancelling> {
        let mut lock = lock.lease(self.lease.map(ms));
        if let Some(limit) = self.max_waiting {
            lock = lock.max_waiting(limit);
        }
        if let Some((at, grace)) = self.drain {
            lock = lock.drain_on(sleep(ms(at)), ms(grace));
        }
        if let Some(quota) = self.quota {
            lock = lock.rate_per_key(quota);
        }
        lock
    }

    fn lock_records<I: Input<Record: Job>, F: Keys<I::Record, u64>, M: Mode>(
        &self,
        mut lock: Lock<Records<I, u64, F>, M>,
    ) -> Lock<Records<I, u64, F>, Cancelling> {
        if let Some((limit, size)) = self.max_bytes {
            lock = lock.max_buffered_bytes(limit, move |_| size);
        }
        if let Some(quota) = self.quota_by {
            lock = lock.rate_per_key_by(move |job| quota(job.records()[0]));
        }
        if let Some(group) = self.group {
            lock = lock.fair_by(move |job| group(job.records()[0]));
        }
        self.lock(lock)
    }
}

/// A set, the interface through which it is used, and a log of the sections that have started.
#[derive(Clone)]
pub struct Rig {
    interface: &'static str,
    set: LockSet<u64>,
    #[cfg(feature = "arrow")]
    rows: Option<crate::rows::Set>,
    pub store: Store,
    partition: Partition,
    checkpoint: Checkpoint,
    began: Instant,
    starts: Arc<Mutex<Vec<(u64, Record)>>>,
}

/// Returns what a method of the Arrow set gives, if that is the one in use.
macro_rules! if_arrow {
    ($rig:ident.$($call:tt)*) => {
        #[cfg(feature = "arrow")]
        if let Some(rows) = &$rig.rows {
            return rows.$($call)*;
        }
    };
}

impl Rig {
    /// `None` if the interface's feature is off.
    pub fn new(interface: &'static str) -> Option<Self> {
        (cfg!(feature = "arrow") || !interface.contains("arrow")).then(|| Self {
            interface,
            set: LockSet::new("test").allow_local_holds(),
            #[cfg(feature = "arrow")]
            rows: interface.contains("arrow").then(crate::rows::Set::new),
            store: Store::default(),
            partition: Partition::with_unique_positions(),
            checkpoint: Checkpoint::for_unique_positions(),
            began: Instant::now(),
            starts: Arc::default(),
        })
    }

    /// Whether this word is in the name of the interface.
    pub fn is(&self, word: &str) -> bool {
        self.interface.contains(word)
    }

    /// Runs `work` on each record, chunk or batch. The pair runs it in `buffer_unordered`.
    pub fn run(&self, input: impl Source, plan: Plan, work: impl Work) -> Items {
        let rig = self.clone();
        let section = callback(move |(records, attempt): (Vec<Record>, u32)| {
            rig.starts.lock().unwrap().extend(records.iter().map(|record| (rig.now(), *record)));
            work(&records, attempt).map(|ending| ending.map(|()| records))
        });
        self.build(input.boxed(), plan, section)
    }

    fn build(
        &self,
        input: BoxStream<'static, Record>,
        plan: Plan,
        mut section: Callback<(Vec<Record>, u32), Result<Vec<Record>, Retry>>,
    ) -> Items {
        macro_rules! pair {
            ($lock:expr) => {{
                let run = move |locked| match locked {
                    Ok(locked) => {
                        let work = section((Job::records(std::ops::Deref::deref(&locked)), 1));
                        work.map(move |output| (drop(locked), Ok(output.unwrap())).1).boxed()
                    }
                    Err(error) => std::future::ready(Err(Returned::from(error))).boxed(),
                };
                $lock.map(run).buffer_unordered(plan.workers).boxed()
            }};
        }
        macro_rules! process {
            ($lock:expr) => {
                $lock.try_process(plan.workers, move |job, attempt: Attempt| {
                    section((job.records(), attempt.number()))
                })
            };
        }
        macro_rules! grouped {
            ($lock:expr) => {
                match (process!($lock), plan.max_per_group) {
                    (process, Some(limit)) => process.max_running_per_group(limit),
                    (process, None) => process,
                }
            };
        }
        let mut positions = 0..;
        let mut position = move || positions.next().unwrap();
        macro_rules! followed {
            ($process:expr, $position:expr) => {{
                let mut process = $process;
                if plan.has_checkpoint {
                    process = process.checkpoint(&self.checkpoint, $position);
                }
                self.finish(process, plan)
            }};
        }
        #[cfg(feature = "arrow")]
        if let Some(rows) = &self.rows {
            let lock = plan.lock(rows.lock(input, plan.batch));
            if self.is("pair") {
                return pair!(lock);
            }
            return followed!(process!(lock), move |_, _| position());
        }
        if self.is("partition") {
            let messages = Messages::new(input, self.partition.clone());
            let lock = lock_input(messages, &self.set, |it: &Message| vec![it.record.key]);
            return self.finish(grouped!(plan.lock_records(lock)), plan);
        }
        let mut lock = plan.lock_records(input.lock_by(&self.set, |record| record.key));
        if self.is("store") {
            lock = lock.with_second_grant(self.store.clone());
        }
        if self.is("pair") {
            pair!(lock)
        } else if self.is("chunks") {
            followed!(grouped!(lock.in_chunks(plan.chunk)), move |_| position())
        } else {
            followed!(grouped!(lock), move |_| position())
        }
    }

    fn finish<B, S>(&self, process: Process<B, S, Cancelling>, plan: Plan) -> Items
    where
        B: Buffer<Work: Job + Clone, InputError: Send> + Send + 'static,
        S: Section<B::Work, Output = Vec<Record>, Error = Retry> + CanFail + Send + 'static,
        S::Future: Future<Output: Send> + Send,
        Process<B, S, Cancelling>: Send,
    {
        let policy = ExponentialBuilder::new().with_min_delay(ms(100)).with_max_times(plan.retries);
        let mut process = process.retry(policy, |retry| *retry);
        if plan.retries_ended_leases {
            process = process.retry_ended_leases();
        }
        if let Some(window) = plan.window {
            process = process.in_input_order(window);
        }
        fn erase<E: Into<Returned>>(
            items: impl Stream<Item = Result<Vec<Record>, E>> + Send + 'static,
        ) -> Items {
            items.map(|item| item.map_err(Into::into)).boxed()
        }
        macro_rules! consume {
            ($operator:expr) => {
                match plan.consumer {
                    Consumer::Next => erase($operator),
                    Consumer::Collect => {
                        erase($operator.collect::<Vec<_>>().map(stream::iter).flatten_stream())
                    }
                    Consumer::ForEach(mut body) => {
                        let all = $operator.for_each(move |item| body(item.map_err(Into::into)));
                        all.map(|()| stream::empty()).flatten_stream().boxed()
                    }
                }
            };
        }
        match (plan.handler, self.is("spawned")) {
            (None, false) => consume!(process),
            (None, true) => consume!(process.spawned()),
            (Some(mut handler), is_spawned) => {
                let process = process.on_failure(move |error| handler(error.into()));
                if is_spawned { erase(process.spawned()) } else { erase(process) }
            }
        }
    }

    pub fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    /// When each attempt at each record began.
    pub fn starts(&self) -> Vec<(u64, Record)> {
        self.starts.lock().unwrap().clone()
    }

    pub fn starts_of(&self, record: Record) -> Vec<u64> {
        self.starts().into_iter().filter(|start| start.1 == record).map(|start| start.0).collect()
    }

    /// Runs a stream to its end, settling each error as it comes.
    pub async fn outcomes(&self, items: impl Stream<Item = Item>) -> Vec<(u64, Outcome)> {
        let outcomes = items.flat_map(|item| stream::iter(settle(item)));
        outcomes.map(|outcome| (self.now(), outcome)).collect().await
    }

    /// The checkpoint or the offset to commit, where the first record is at 0.
    pub fn finished(&self) -> Option<u64> {
        if self.is("partition") { self.partition.finished() } else { self.checkpoint.position() }
    }

    /// Holds keys that are free, until what it returns is dropped.
    pub async fn hold(&self, keys: std::ops::Range<u64>) -> Box<dyn Send> {
        if_arrow!(self.hold(keys).await);
        Box::new(self.set.lock_all(keys).await.into_owned())
    }

    pub fn force(&self, key: u64) -> Forced {
        if_arrow!(self.set.force_release(&crate::rows::key(key), None));
        self.set.force_release(&key, None)
    }

    pub fn resume(&self, key: u64) -> bool {
        if_arrow!(self.set.resume(&crate::rows::key(key)));
        self.set.resume(&key)
    }

    pub fn held_back(&self) -> Vec<u64> {
        if_arrow!(self.held_back());
        self.set.held_back()
    }

    pub fn metrics(&self) -> Metrics {
        if_arrow!(self.set.metrics());
        self.set.metrics()
    }

    /// Lets a spawned Lock's tasks end first.
    pub async fn assert_idle(&self) {
        sleep(ms(1)).await;
        let Metrics { held, waiting, keys, .. } = self.metrics();
        assert_eq!((held, waiting, keys, self.store.held()), (0, 0, 0, 0));
    }
}
