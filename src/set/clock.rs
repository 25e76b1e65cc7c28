//! The set's clock, and the task that ends leases and waits on time.

use std::future::poll_fn;
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Id};
use tokio::time::{Instant, Sleep};

use super::signal::{Listener, Signal};
use super::{LockSet, Shared};
use crate::metrics::nanos;
use crate::table::Nanos;

/// Tokio refuses a deadline that is too far off, so a timer sleeps this long at most.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 3600);

/// Tokio's clock, so that it stops and jumps with a paused runtime's.
pub(super) struct Clock {
    origin: Instant,
    /// Lends its clock to threads outside any runtime, such as the watchdog.
    first_runtime: OnceLock<Handle>,
}

impl Clock {
    pub fn new() -> Self {
        Self { origin: Instant::now(), first_runtime: OnceLock::new() }
    }

    pub fn now(&self) -> Nanos {
        let _entered = match Handle::try_current() {
            Ok(runtime) => {
                self.first_runtime.get_or_init(|| runtime);
                None
            }
            Err(error) => {
                self.first_runtime.get().filter(|_| error.is_missing_context()).map(Handle::enter)
            }
        };
        nanos(Instant::now().saturating_duration_since(self.origin))
    }
}

/// The caller's runtime or, on another executor or a plain thread, one of the crate's own.
fn timer_runtime() -> Handle {
    static OWN: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .build()
            .expect("a runtime without I/O builds");
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("lockset-timer".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))
            .expect("the timer thread starts");
        handle
    });
    Handle::try_current().unwrap_or_else(|_| OWN.clone())
}

/// A sleep that works on any executor.
pub(crate) fn sleep(duration: Duration) -> std::pin::Pin<Box<Sleep>> {
    let runtime = timer_runtime();
    let _entered = runtime.enter();
    Box::pin(tokio::time::sleep(duration))
}

/// The timer tasks of a set: one in each runtime that has asked for a deadline.
#[derive(Default)]
pub(super) struct Timers(pub Vec<(Id, Arc<Signal>)>);

impl Drop for Timers {
    fn drop(&mut self) {
        self.0.iter().for_each(|(_, signal)| signal.raise(super::MAIL));
    }
}

impl<K: Send + 'static> LockSet<K> {
    /// Makes sure that deadlines pass on time even if nobody uses the set.
    pub(crate) fn start_timer(&self) {
        let runtime = timer_runtime();
        let id = runtime.id();
        if self.visit().state().timers.0.iter().any(|(running, _)| *running == id) {
            return;
        }
        // Made here so that a runtime without a timer panics in the caller, not in a lost task.
        let sleep = sleep(LONGEST_SLEEP);
        let listener = Listener::default();
        self.visit().state().timers.0.push((id, listener.signal.clone()));
        let mut timer = Timer { set: Arc::downgrade(&self.shared), listener, sleep };
        runtime.spawn(poll_fn(move |cx| timer.poll(cx)));
    }
}

struct Timer<K> {
    set: Weak<Shared<K>>,
    listener: Listener,
    sleep: std::pin::Pin<Box<Sleep>>,
}

impl<K> Timer<K> {
    fn poll(&mut self, cx: &mut std::task::Context<'_>) -> Poll<()> {
        loop {
            self.listener.take();
            let Some(set) = self.set.upgrade() else { return Poll::Ready(()) };
            let mut table = set.visit_now();
            let left =
                table.set_alarm().map(|at| Duration::from_nanos(at.saturating_sub(table.now())));
            drop(table);
            // With no deadline there is no sleep either, which a paused clock would jump to.
            let is_due = left.is_some_and(|left| {
                self.sleep.as_mut().reset(Instant::now() + left.min(LONGEST_SLEEP));
                self.sleep.as_mut().poll(cx).is_ready()
            });
            if !is_due && self.listener.sleep(cx.waker()) {
                return Poll::Pending;
            }
        }
    }
}

impl<K> Drop for Timer<K> {
    fn drop(&mut self) {
        if let Some(set) = self.set.upgrade() {
            set.visit()
                .state()
                .timers
                .0
                .retain(|(_, signal)| !Arc::ptr_eq(signal, &self.listener.signal));
        }
    }
}
