//! The two-thread runtime of the `spawned` rows, and their two loads: flat out, and paced.

use std::marker::PhantomData;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use futures::{Stream, stream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

use crate::input::record::{NARROW, Record, records};
use crate::input::section::Section;
use crate::input::shapes::Shape;

pub const THREADS: usize = 2;
/// Sections at once, and so also the number of hash partitions.
pub const SECTIONS: usize = 96;
pub const PACED_RECORDS: usize = 5_000;
/// With 20 µs sections, two fifths of what one core can do.
const PACE: Duration = Duration::from_micros(50);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(THREADS).enable_time().build();
    runtime.expect("a runtime without I/O")
});
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
/// When each section of a paced run started, by position.
static STARTS: [AtomicU64; PACED_RECORDS] = [const { AtomicU64::new(0) }; PACED_RECORDS];

pub trait Source: Stream<Item = Record<NARROW>> + Send + Unpin + 'static {}

impl<T: Stream<Item = Record<NARROW>> + Send + Unpin + 'static> Source for T {}

/// A contender that runs a section for each record, and consumes the outputs in this future.
pub trait Pipeline {
    fn run<S: Section>(input: impl Source) -> impl Future<Output = ()> + Send + 'static;
}

/// The time that an input takes when all of it is ready.
pub fn flat_out<P: Pipeline, S: Section>(shape: &Shape) -> Duration {
    let keys = shape.keys().to_vec().into_iter();
    let input = stream::iter(keys.zip(0..).map(|(keys, position)| Record::new(keys, position)));
    // A task, since the consumer would have a third thread to itself under `block_on`.
    let consumer = RUNTIME.spawn(async {
        let start = Instant::now();
        P::run::<S>(input).await;
        start.elapsed()
    });
    RUNTIME.block_on(consumer).expect("the contender does not panic")
}

/// The 99th percentile of the time from a record's arrival to the start of its section.
///
/// Records arrive from this thread on an unbounded channel, so a contender that reads late does not
/// put off their arrival.
pub fn paced<P: Pipeline, S: Section>(shape: &Shape) -> Duration {
    let input: Vec<_> = records::<NARROW>(shape).collect();
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let consumer =
        RUNTIME.spawn(P::run::<Stamped<S>>(stream::poll_fn(move |cx| receiver.poll_recv(cx))));
    let mut due = Instant::now() + Duration::from_millis(2);
    let arrive = |record| {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        due += PACE;
        let arrival = now();
        assert!(sender.send(record).is_ok(), "the contender reads to the end");
        arrival
    };
    let arrivals: Vec<_> = input.into_iter().map(arrive).collect();
    drop(sender);
    RUNTIME.block_on(consumer).expect("the contender does not panic");

    let mut waits: Vec<_> = arrivals
        .iter()
        .zip(&STARTS)
        .map(|(arrival, start)| start.load(Relaxed) - arrival)
        .collect();
    waits.sort_unstable();
    Duration::from_nanos(waits[waits.len() * 99 / 100])
}

fn now() -> u64 {
    EPOCH.elapsed().as_nanos() as u64
}

/// A section that notes when it starts.
struct Stamped<S>(PhantomData<S>);

impl<S: Section> Section for Stamped<S> {
    fn work(position: u64) -> impl Future<Output = ()> + Send {
        STARTS[position as usize].store(now(), Relaxed);
        S::work(position)
    }
}
