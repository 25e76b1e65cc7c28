//! The set's clock, and sleeps that work on any executor.
//!
//! Time is the system's, and timers run on a thread of the crate's own, so they need nothing of the
//! caller's runtime and outlive it. The exception is a Tokio runtime whose clock has been paused, as
//! in a test: its time and its timers are used for as long as calls come from it.

use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Id};
use tokio::time::Instant;

use crate::metrics::nanos;
use crate::table::Nanos;

/// Far enough to mean never, and near enough for the clock's arithmetic.
const LONGEST_SLEEP: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// Whether the calling thread's Tokio clock differs from the system's.
fn is_virtual() -> bool {
    let (before, tokio) = (std::time::Instant::now(), Instant::now().into_std());
    tokio < before || tokio > std::time::Instant::now()
}

/// The time since the set was made. It never jumps when the set moves between runtimes.
pub(super) struct Clock {
    /// The runtime of the last caller, if it had one.
    runtime: Option<Handle>,
    /// A reading of that runtime's clock, and the set's time then.
    origin: (Instant, Nanos),
}

impl Clock {
    pub fn new() -> Self {
        Self { runtime: Handle::try_current().ok(), origin: (Instant::now(), 0) }
    }

    /// The time by the caller's clock, and whether that is another clock than the last caller's.
    #[inline]
    pub fn read(&mut self) -> (Nanos, bool) {
        let caller = Handle::try_current().ok();
        let is_same = caller.as_ref().map(Handle::id) == self.runtime.as_ref().map(Handle::id);
        let has_changed = !is_same && self.follow(caller);
        (self.since_origin(Instant::now()), has_changed)
    }

    /// The time by the last caller's clock, for the crate's own threads and tasks.
    pub fn read_in_background(&self) -> Nanos {
        self.since_origin(on_clock_of(&self.runtime, Instant::now).unwrap_or_else(system_now))
    }

    /// Goes over to the clock of `runtime`, and says whether that is another clock.
    #[cold]
    pub fn follow(&mut self, runtime: Option<Handle>) -> bool {
        let has_changed = self.virtual_runtime().is_some()
            || on_clock_of(&runtime, is_virtual).is_some_and(|is_virtual| is_virtual);
        if has_changed {
            let now = on_clock_of(&runtime, Instant::now).unwrap_or_else(system_now);
            self.origin = (now, self.read_in_background());
        }
        self.runtime = runtime;
        has_changed
    }

    fn virtual_runtime(&self) -> Option<&Handle> {
        self.runtime.as_ref().filter(|_| on_clock_of(&self.runtime, is_virtual) == Some(true))
    }

    /// The runtime whose timers go by this clock.
    pub fn timer_runtime(&self) -> Handle {
        self.virtual_runtime().unwrap_or_else(|| own_runtime()).clone()
    }

    fn since_origin(&self, now: Instant) -> Nanos {
        self.origin.1.saturating_add(nanos(now.saturating_duration_since(self.origin.0)))
    }
}

fn system_now() -> Instant {
    std::time::Instant::now().into()
}

fn on_clock_of<T>(runtime: &Option<Handle>, read: impl FnOnce() -> T) -> Option<T> {
    // A thread whose locals are being destroyed cannot enter a runtime.
    let is_exiting = Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed());
    let _entered = runtime.as_ref().filter(|_| !is_exiting)?.enter();
    Some(read())
}

fn own_runtime() -> &'static Handle {
    static OWN: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_time().build();
        let runtime = runtime.expect("a runtime without I/O builds");
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("lockset-timer".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))
            .expect("the timer thread starts");
        handle
    });
    &OWN
}

/// Calls `work` on the crate's own thread, after a `delay` by the system's clock.
pub(crate) fn call_after(delay: Duration, work: impl FnOnce() + Send + 'static) {
    own_runtime().spawn(async move {
        tokio::time::sleep(delay).await;
        work();
    });
}

/// The future from [`sleep`].
pub(crate) struct Sleep {
    runtime: Id,
    timer: Pin<Box<tokio::time::Sleep>>,
    /// The time that was left when it was last polled.
    left: Duration,
}

/// A sleep that works on any executor, and goes on if it is moved to another.
pub(crate) fn sleep(duration: Duration) -> Sleep {
    let runtime = Clock::new().timer_runtime();
    let _entered = runtime.enter();
    let left = duration.min(LONGEST_SLEEP);
    Sleep { runtime: runtime.id(), timer: Box::pin(tokio::time::sleep(left)), left }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if Clock::new().timer_runtime().id() != self.runtime {
            *self = sleep(self.left);
        }
        self.left = self.timer.deadline().saturating_duration_since(Instant::now());
        if self.left.is_zero() {
            return Poll::Ready(());
        }
        // A deadline has to pass even if other work has spent the task's budget.
        pin!(tokio::task::unconstrained(&mut self.timer)).poll(cx)
    }
}
