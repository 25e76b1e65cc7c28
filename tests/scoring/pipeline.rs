//! Runs a workload through a real pipeline on the paused clock, and takes reports as it goes.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{Attempt, Checkpoint, Error, LockSet, LockStreamExt, Report, Retry};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::traffic::{Fate, Record};
use crate::workload::{Kind, Shape, WINDOW, Workload};

pub const REPORTS_PER_WINDOW: usize = 4;

pub struct Sighting {
    pub at: f64,
    pub report: Report<usize>,
    /// Counted outside the library: the records that have arrived, that have been done, and that
    /// have been given up.
    pub arrived: usize,
    pub done: usize,
    pub given_up: usize,
}

pub struct Run {
    pub sightings: Vec<Sighting>,
    pub half_full_at: Option<f64>,
    pub full_at: Option<f64>,
}

struct World {
    load: Arc<Workload>,
    set: LockSet<usize>,
    start: Instant,
    read: AtomicUsize,
    done: AtomicUsize,
    given_up: AtomicUsize,
    half_full_at: OnceLock<f64>,
    full_at: OnceLock<f64>,
}

impl World {
    async fn until(&self, at: f64) {
        let at = self.start + Duration::from_secs_f64(at);
        if at > Instant::now() {
            sleep_until(at).await;
        }
    }

    fn arrived(&self) -> usize {
        let now = self.start.elapsed().as_secs_f64();
        self.load.records.partition_point(|record| record.at <= now)
    }

    fn source(self: Arc<Self>) -> impl Stream<Item = Result<(u64, Record), ()>> + Send + 'static {
        let records = stream::iter(0..self.load.records.len()).then(move |index| {
            let world = self.clone();
            async move {
                let (load, record) = (&world.load, world.load.records[index]);
                // Counted before the pause, so a mark is reached a record early rather than late.
                let level = world.set.metrics().waiting as usize + 1;
                world.until(record.at).await;
                for (at, mark) in
                    [(&world.half_full_at, load.limit / 2), (&world.full_at, load.limit)]
                {
                    if level >= mark {
                        at.get_or_init(|| record.at);
                    }
                }
                world.read.fetch_add(1, Relaxed);
                let is_torn = load.kind == Kind::InputError && record.at > load.onset;
                if is_torn { Err(()) } else { Ok((index as u64, record)) }
            }
        });
        records.chain(stream::pending())
    }

    async fn work(self: Arc<Self>, record: Record, attempt: u32) -> Result<(), Retry> {
        match record.fate {
            Fate::Hangs => pending().await,
            Fate::FailsAtOnce if attempt == 1 => return Err(Retry::After(Duration::ZERO)),
            Fate::FailsAndIsDropped => return Err(Retry::No),
            _ if record.hold_ms > 0 => sleep(Duration::from_millis(record.hold_ms)).await,
            _ => {}
        }
        if matches!(record.fate, Fate::Fails(count) if attempt <= count) {
            return Err(Retry::Yes);
        }
        self.done.fetch_add(1, Relaxed);
        Ok(())
    }

    fn pipeline(self: Arc<Self>) -> BoxStream<'static, ()> {
        let (load, world) = (self.load.clone(), self.clone());
        let mut lock = (self.clone().source().lock_ok_by(&self.set, |(_, record)| record.key))
            .max_waiting(load.limit)
            .lease(load.lease.map(Duration::from_secs_f64));
        if load.knows_its_lag {
            let (world, runtime) = (self.clone(), Handle::current());
            lock = lock.lag(move || {
                // The watchdog calls this too, from a thread that is not on the paused clock.
                let _clock = runtime.enter();
                Some(world.arrived().saturating_sub(world.read.load(Relaxed)) as u64)
            });
        }
        if let Shape::Pair | Shape::Detached = load.shape {
            let granted = lock.filter_map(|locked| std::future::ready(locked.ok()));
            return match load.shape {
                Shape::Pair => self.pair(granted),
                _ => self.detached(granted),
            };
        }
        let delays = ConstantBuilder::new().with_max_times(load.max_retries);
        let mut process = lock
            .try_process(load.workers, move |(_, record), attempt: Attempt| {
                world.clone().work(record, attempt.number())
            })
            .retry(delays, |retry: &Retry| *retry)
            .checkpoint(&Checkpoint::new(), |(position, _)| *position);
        if let Some(window) = load.ordering_window {
            process = process.in_input_order(window);
        }
        let outputs =
            if load.shape == Shape::Spawned { process.spawned().boxed() } else { process.boxed() };
        let settle = move |error: Error<(u64, Record), (), Retry>| {
            self.given_up.fetch_add(1, Relaxed);
            let record = error.into_record().filter(|it| it.1.fate != Fate::FailsAndIsDropped);
            record.into_iter().for_each(|record| _ = record.settle());
        };
        outputs.map(move |output| output.unwrap_or_else(&settle)).boxed()
    }

    fn pair(
        self: Arc<Self>,
        granted: impl Stream<Item = Granted> + Send + 'static,
    ) -> BoxStream<'static, ()> {
        let workers = self.load.workers;
        let worked = granted.map(move |locked| {
            let work = self.clone().work(locked.1, 1);
            async move { (work.await, locked).1 }
        });
        worked.buffer_unordered(workers).unlock().map(drop).boxed()
    }

    fn detached(
        self: Arc<Self>,
        granted: impl Stream<Item = Granted> + Send + 'static,
    ) -> BoxStream<'static, ()> {
        let (world, has_lease) = (self.clone(), self.load.lease.is_some());
        let replies = granted.map(Granted::detach).map(move |((_, record), token)| {
            let work = world.clone().work(record, 1);
            async move {
                if has_lease && record.fate == Fate::Hangs {
                    return stream::iter(Vec::new());
                }
                _ = work.await;
                stream::iter(match record.fate {
                    Fate::RepliesTwice => vec![(record.key, token); 2],
                    Fate::RepliesWithWrongKey => vec![(!record.key, token)],
                    _ => vec![(record.key, token)],
                })
            }
        });
        let replies = replies.buffer_unordered(self.load.workers).flatten();
        replies.unlock_by_token(&self.set, |reply| *reply).map(drop).boxed()
    }
}

type Granted = lockset::Locked<(u64, Record), usize>;

#[tokio::main(flavor = "current_thread", start_paused = true)]
pub async fn run(load: Arc<Workload>) -> Run {
    let world = Arc::new(World {
        load: load.clone(),
        set: LockSet::new("scored"),
        start: Instant::now(),
        read: AtomicUsize::new(0),
        done: AtomicUsize::new(0),
        given_up: AtomicUsize::new(0),
        half_full_at: OnceLock::new(),
        full_at: OnceLock::new(),
    });
    let consumer = world.clone();
    tokio::spawn(async move {
        let (mut outputs, load) = (consumer.clone().pipeline(), &consumer.load);
        let stops_at = if load.kind == Kind::ConsumerStops { load.onset } else { 1e6 };
        outputs.by_ref().take_until(consumer.until(stops_at)).count().await;
        pending::<()>().await;
    });
    let mut sightings = Vec::new();
    let times = (1..).map(|tick| f64::from(tick) * WINDOW / REPORTS_PER_WINDOW as f64);
    for at in times.take_while(|at| *at <= load.ends_at) {
        world.until(at).await;
        let (done, given_up) = (world.done.load(Relaxed), world.given_up.load(Relaxed));
        sightings.push(Sighting {
            at,
            report: world.set.report(),
            arrived: world.arrived(),
            done,
            given_up,
        });
        if world.full_at.get().is_some() && at > load.judged_at {
            break;
        }
    }
    Run {
        sightings,
        half_full_at: world.half_full_at.get().copied(),
        full_at: world.full_at.get().copied(),
    }
}
