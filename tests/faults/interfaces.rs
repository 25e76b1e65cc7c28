//! One face for every way to hold a key, so that a test is written once and runs in each.

#![allow(dead_code, reason = "each test binary that includes this uses a part of it")]

use std::future::ready;
use std::panic::resume_unwind;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use futures::future::{BoxFuture, Shared};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
#[cfg(feature = "arrow")]
use lockset::arrow::{BatchLockSet, BatchStreamExt, Batches, LockedBatch};
use lockset::backon::ConstantBuilder;
use lockset::stream::{Buffer, Cancelling, Mode};
use lockset::{Attempt, Error, Forced, Lock, LockSet, LockStreamExt, Metrics, OwnedGuard, Reason};
use tokio::runtime::{Builder, Runtime};

/// Makes a module of each `fn(Rig)`, with a test for each interface of the group. `holds` give
/// their caller a hold, `sections` run its function, and `locks` are all but the guards.
macro_rules! in_interfaces {
    ($(#[$attribute:meta])? $group:ident: $test:ident $(, $rest:ident)*) => {
        mod $test {
            in_interfaces!(@$group [$($attribute)?] $test);
        }
        in_interfaces!($(#[$attribute])? $group: $($rest),*);
    };
    ($(#[$attribute:meta])? $group:ident:) => {};
    (@all $($test:tt)*) => {
        in_interfaces!(@holds $($test)*);
        in_interfaces!(@sections $($test)*);
    };
    (@locks $($test:tt)*) => {
        in_interfaces!(@pairs $($test)*);
        in_interfaces!(@sections $($test)*);
    };
    (@holds $($test:tt)*) => {
        in_interfaces!(@one guards Guards $($test)*);
        in_interfaces!(@pairs $($test)*);
    };
    (@pairs $($test:tt)*) => {
        in_interfaces!(@one pair Pair $($test)*);
        #[cfg(feature = "arrow")]
        in_interfaces!(@one arrow_pair ArrowPair $($test)*);
    };
    (@sections $($test:tt)*) => {
        in_interfaces!(@one process Process $($test)*);
        in_interfaces!(@one chunks Chunks $($test)*);
        #[cfg(feature = "arrow")]
        in_interfaces!(@one arrow_process ArrowProcess $($test)*);
    };
    (@one $name:ident $interface:ident [$($attribute:meta)?] $test:ident) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            use crate::interfaces::{Interface, Rig};
            super::$test(Rig::new(Interface::$interface));
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interface {
    Guards,
    Pair,
    Process,
    Chunks,
    #[cfg(feature = "arrow")]
    ArrowPair,
    #[cfg(feature = "arrow")]
    ArrowProcess,
}

#[derive(Clone, Default)]
pub struct Options {
    pub name: String,
    pub lease: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub max_waiting: Option<usize>,
    /// The signal, and the grace.
    pub drain: Option<(Shared<BoxFuture<'static, ()>>, Duration)>,
    /// The delay before each retry, of which there is no limit.
    pub back_off: Duration,
}

impl Options {
    fn apply<B: Buffer, M: Mode>(&self, lock: Lock<B, M>) -> Lock<B, Cancelling> {
        let mut lock = lock.named(self.name.clone()).lease(self.lease).max_wait(self.max_wait);
        if let Some(limit) = self.max_waiting {
            lock = lock.max_waiting(limit);
        }
        if let Some((signal, grace)) = self.drain.clone() {
            lock = lock.drain_on(signal, grace);
        }
        lock
    }
}

pub trait Hold: Send {
    fn token(&self) -> u64;
    fn is_lost(&self) -> bool;
    fn lost(&self) -> BoxFuture<'_, ()>;
}

impl Hold for OwnedGuard<i64> {
    fn token(&self) -> u64 {
        self.token()
    }

    fn is_lost(&self) -> bool {
        self.is_lost()
    }

    fn lost(&self) -> BoxFuture<'_, ()> {
        self.lost().boxed()
    }
}

#[cfg(feature = "arrow")]
impl Hold for LockedBatch {
    fn token(&self) -> u64 {
        self.tokens().value(0)
    }

    fn is_lost(&self) -> bool {
        self.is_lost()
    }

    fn lost(&self) -> BoxFuture<'_, ()> {
        self.lost().boxed()
    }
}

/// An input whose records are their own keys.
pub trait Keys: Stream<Item = i64> + Send + 'static {}

impl<S: Stream<Item = i64> + Send + 'static> Keys for S {}

pub type Outcomes<T> = BoxStream<'static, Result<T, Reason>>;

/// A set, and the interface through which it is used.
#[derive(Clone)]
pub struct Rig {
    pub interface: Interface,
    set: Set,
}

#[derive(Clone)]
enum Set {
    Typed(LockSet<i64>),
    #[cfg(feature = "arrow")]
    Arrow(BatchLockSet),
}

impl Rig {
    pub fn new(interface: Interface) -> Self {
        let set = match interface {
            #[cfg(feature = "arrow")]
            Interface::ArrowPair | Interface::ArrowProcess => {
                Set::Arrow(BatchLockSet::try_new("test", rows(Vec::new()).schema()).unwrap())
            }
            _ => Set::Typed(LockSet::new("test")),
        };
        Self { interface, set }
    }

    pub fn runs_sections(&self) -> bool {
        match self.interface {
            Interface::Process | Interface::Chunks => true,
            #[cfg(feature = "arrow")]
            Interface::ArrowProcess => true,
            _ => false,
        }
    }

    /// The holds on these keys, from guards or else from the pair.
    pub fn holds(&self, keys: impl Keys, options: &Options) -> Outcomes<Box<dyn Hold>> {
        fn erase(hold: impl Hold + 'static) -> Box<dyn Hold> {
            Box::new(hold)
        }
        match &self.set {
            Set::Typed(set) if self.interface == Interface::Guards => {
                let (set, Options { lease, max_wait, .. }) = (set.clone(), options.clone());
                let lock = move |set: LockSet<i64>, key| async move {
                    Ok(erase(set.lock(key).lease(lease).max_wait(max_wait).await?.into_owned()))
                };
                keys.then(move |key| lock(set.clone(), key)).boxed()
            }
            Set::Typed(set) => {
                let lock = options.apply(keys.lock_by(set, |key| *key));
                lock.map_ok(|locked| erase(locked.into_parts().1)).map_err(reason).boxed()
            }
            #[cfg(feature = "arrow")]
            Set::Arrow(set) => {
                options.apply(lock_rows(set, keys)).map_ok(erase).map_err(reason).boxed()
            }
        }
    }

    /// Runs `section` on these keys, and retries it whenever it fails.
    pub fn sections<T: Send + 'static, F: Future<Output = Result<T, ()>> + Send + 'static>(
        &self,
        keys: impl Keys,
        options: &Options,
        mut section: impl FnMut(Attempt) -> F + Send + 'static,
    ) -> Outcomes<T> {
        let policy = ConstantBuilder::new().with_delay(options.back_off).without_max_times();
        macro_rules! run {
            ($lock:expr) => {{
                let process = $lock.try_process(8, move |_, attempt| section(attempt));
                process.retry(policy, |()| true).map_err(reason).boxed()
            }};
        }
        match &self.set {
            Set::Typed(set) => {
                let lock = options.apply(keys.lock_by(set, |key| *key));
                match self.interface {
                    Interface::Chunks => run!(lock.in_chunks(4)),
                    _ => run!(lock),
                }
            }
            #[cfg(feature = "arrow")]
            Set::Arrow(set) => run!(options.apply(lock_rows(set, keys))),
        }
    }

    /// Takes and frees each key, and gives the token of each hold, chunk or batch.
    pub fn tokens(&self, keys: impl Keys, options: &Options) -> Outcomes<u64> {
        if self.runs_sections() {
            self.sections(keys, options, |attempt| ready(Ok(attempt.token())))
        } else {
            self.holds(keys, options).map_ok(|hold| hold.token()).boxed()
        }
    }

    /// Calls `work` under each hold, chunk or batch, with no option set.
    pub fn plain(&self, keys: impl Keys, work: fn()) -> BoxStream<'static, ()> {
        let section = move || async move { work() };
        match (self.set.clone(), self.interface) {
            (Set::Typed(set), Interface::Guards) => {
                let run = move |set: LockSet<i64>, key| async move {
                    let _guard = set.lock(key).await;
                    work();
                };
                keys.then(move |key| run(set.clone(), key)).boxed()
            }
            (Set::Typed(set), interface) => {
                let lock = keys.lock_by(&set, |key| *key);
                match interface {
                    Interface::Pair => lock.map(move |_locked| work()).boxed(),
                    Interface::Chunks => lock.in_chunks(4).process(8, move |_| section()).boxed(),
                    _ => lock.process(8, move |_| section()).boxed(),
                }
            }
            #[cfg(feature = "arrow")]
            (Set::Arrow(set), Interface::ArrowPair) => {
                lock_rows(&set, keys).map_ok(move |_locked| work()).map(Result::unwrap).boxed()
            }
            #[cfg(feature = "arrow")]
            (Set::Arrow(set), _) => {
                lock_rows(&set, keys).process(8, move |_| section()).map(Result::unwrap).boxed()
            }
        }
    }

    /// Holds a key that is free.
    pub fn hold(&self, key: i64, options: &Options) -> Box<dyn Hold> {
        let mut holds = self.holds(stream::iter([key]), options);
        poll_once(&mut holds).expect("the key is free").unwrap()
    }

    pub fn force(&self, key: i64) -> Forced {
        match &self.set {
            Set::Typed(set) => set.force_release(&key, None),
            #[cfg(feature = "arrow")]
            Set::Arrow(set) => {
                set.force_release(&set.key(rows(vec![key]).columns()).unwrap(), None)
            }
        }
    }

    pub fn metrics(&self) -> Metrics {
        match &self.set {
            Set::Typed(set) => set.metrics(),
            #[cfg(feature = "arrow")]
            Set::Arrow(set) => set.metrics(),
        }
    }

    /// Makes a report, and says how many Locks it covers.
    pub fn report(&self) -> usize {
        match &self.set {
            Set::Typed(set) => set.report().locks.len(),
            #[cfg(feature = "arrow")]
            Set::Arrow(set) => set.report().locks.len(),
        }
    }
}

fn reason<T, I, S>(error: Error<T, I, S>) -> Reason {
    error.reason().expect("only the Lock hands records back")
}

#[cfg(feature = "arrow")]
fn rows(keys: Vec<i64>) -> arrow_array::RecordBatch {
    let column = std::sync::Arc::new(arrow_array::Int64Array::from(keys));
    arrow_array::RecordBatch::try_from_iter([("key", column as _)]).unwrap()
}

#[cfg(feature = "arrow")]
type Rows = BoxStream<'static, Result<arrow_array::RecordBatch, ()>>;

#[cfg(feature = "arrow")]
fn lock_rows(set: &BatchLockSet, keys: impl Keys) -> Lock<Batches<Rows>, Cancelling> {
    let batches = keys.ready_chunks(256).map(|keys| Ok(rows(keys))).boxed();
    batches.lock_batches(set.bind(set.key_schema(), &["key"]).unwrap())
}

/// The next item, if one poll gives it. Tokio's budget does not count.
pub fn poll_once<S: Stream + Unpin>(stream: &mut S) -> Option<S::Item> {
    tokio::task::unconstrained(stream.next()).now_or_never().flatten()
}

pub fn real_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

pub fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Turns a hang into a failure, whichever clock or executor the test uses.
pub fn without_hanging(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = channel::<()>();
    let thread = std::thread::spawn(move || {
        let _running = running;
        test();
    });
    let outcome = ended.recv_timeout(Duration::from_secs(30));
    assert_ne!(outcome, Err(RecvTimeoutError::Timeout), "it hung");
    thread.join().unwrap_or_else(|panic| resume_unwind(panic));
}
