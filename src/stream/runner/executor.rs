//! What the tasks of [`Tasks`](super::Tasks) are spawned on.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::Thread;

use futures::future::BoxFuture;
use tokio::runtime::Handle;

pub(crate) struct Executor {
    pub spawn: Box<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>,
    /// How many tasks can usefully be looking for a section at once.
    pub threads: usize,
    /// How many may have a section. Any further sections wait in the queue.
    pub max_tasks: usize,
    /// Whether its tasks share threads. If not, an idle task ends, to give its thread back.
    pub shares_threads: bool,
}

impl Executor {
    pub fn tasks(runtime: Handle) -> Self {
        let threads = runtime.metrics().num_workers();
        Self {
            spawn: Box::new(move |task| drop(runtime.spawn(task))),
            threads,
            max_tasks: usize::MAX,
            shares_threads: true,
        }
    }

    pub fn blocking_threads(runtime: Handle, max_tasks: usize) -> Self {
        let spawn = Box::new(move |task| drop(runtime.spawn_blocking(|| run_on_this_thread(task))));
        Self { spawn, threads: 2, max_tasks, shares_threads: false }
    }
}

/// The `block_on` of Tokio or of `futures` would forbid a section to call that function itself.
fn run_on_this_thread(mut task: BoxFuture<'static, ()>) {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    while task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        std::thread::park();
    }
}
