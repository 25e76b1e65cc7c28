//! The job of the guard rows: lock a key and drop the guard, on one thread or several.

use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::audit::{self, Event};
use crate::harness::executor::block_on;

pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {}

impl Key for u64 {}
impl Key for String {}

pub trait KeyedMutex<K>: Sync {
    fn create() -> Self;

    /// Borrows the key, so that each contender clones it only as often as it must.
    fn acquire<'a>(&'a self, key: &'a K) -> impl Future<Output = impl Sized>;
}

pub struct GuardJob<K> {
    pub keys: Vec<K>,
    pub threads: usize,
}

/// The threads take alternate keys. The time runs from the first start to the last end.
pub fn lock_and_drop<K: Key, M: KeyedMutex<K>>(job: &GuardJob<K>) -> Duration {
    let mutex = M::create();
    let share = async |first: usize| {
        let start = Instant::now();
        for (position, key) in job.keys.iter().enumerate().skip(first).step_by(job.threads) {
            let _guard = mutex.acquire(key).await;
            audit::note_empty_section([position as u64]);
            audit::note(Event::Output, [position as u64]);
        }
        (start, Instant::now())
    };
    let span = |(start, end): (Instant, Instant), other: (Instant, Instant)| {
        (start.min(other.0), end.max(other.1))
    };
    let (start, end) = in_parallel(job.threads, share).into_iter().reduce(span).expect("a thread");
    end - start
}

/// Starts the threads together, each on a core of its own. Left to the operating system, runs
/// this short often share a core, take turns and never contend.
fn in_parallel<T: Send>(threads: usize, task: impl AsyncFn(usize) -> T + Sync) -> Vec<T> {
    if threads == 1 {
        return vec![block_on(task(0))];
    }
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let arrived = AtomicUsize::new(0);
    let run = |index: usize| {
        if let Some(&core) = cores.get(index) {
            core_affinity::set_for_current(core);
        }
        block_on(async {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < threads {
                thread::yield_now();
            }
            task(index).await
        })
    };
    thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
        handles.into_iter().map(|handle| handle.join().expect("no panic")).collect()
    })
}
