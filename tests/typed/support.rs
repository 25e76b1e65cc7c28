//! A task that is polled by hand, and one face for the three ways to hold a key.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc as std_mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::stream::LocalBoxStream;
use futures::{Stream, StreamExt};
use lockset::{Key, LockSet, LockStreamExt, OwnedGuard};

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// Polls a stream only when an executor would, so a lost wake-up leaves it stuck.
pub struct Task<'a, T> {
    stream: LocalBoxStream<'a, T>,
    woken: Arc<Flag>,
    pub has_ended: bool,
}

impl<'a, T> Task<'a, T> {
    pub fn new(stream: impl Stream<Item = T> + 'a) -> Self {
        Self { stream: stream.boxed_local(), woken: Arc::new(Flag(true.into())), has_ended: false }
    }

    pub fn is_due(&self) -> bool {
        !self.has_ended && self.woken.0.load(Ordering::SeqCst)
    }

    /// Polls once if it is due. Each poll has a new waker, since only the latest counts.
    pub fn step(&mut self) -> Option<T> {
        if !self.is_due() {
            return None;
        }
        self.woken = Arc::new(Flag(false.into()));
        let waker = Waker::from(self.woken.clone());
        let Poll::Ready(item) = self.stream.poll_next_unpin(&mut Context::from_waker(&waker))
        else {
            return None;
        };
        self.has_ended = item.is_none();
        waker.wake();
        item
    }

    /// The next item, unless the stream ends or sleeps first.
    pub fn next(&mut self) -> Option<T> {
        while self.is_due() {
            if let Some(item) = self.step() {
                return Some(item);
            }
        }
        None
    }

    /// Every item until the stream ends or sleeps.
    pub fn run(&mut self) -> Vec<T> {
        std::iter::from_fn(|| self.next()).collect()
    }

    /// Makes it due without a wake-up, as after a panic that was caught.
    pub fn nudge(&mut self) {
        self.woken.0.store(true, Ordering::SeqCst);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interface {
    Pair,
    Process,
    Guards,
}

pub const INTERFACES: [Interface; 3] = [Interface::Pair, Interface::Process, Interface::Guards];

/// Keeps a record inside its critical section until it is dropped.
type Pass = Box<dyn std::any::Any>;

/// Takes numbered records through an interface, and keeps each inside until it is told to finish.
pub struct Desk<K: Key> {
    offer: Box<dyn Fn(u32, Vec<K>)>,
    task: Task<'static, ()>,
    inside: Rc<RefCell<BTreeMap<u32, Pass>>>,
}

impl<K: Key + Clone> Desk<K> {
    pub fn new(interface: Interface, set: &LockSet<K>) -> Self {
        let (input, records) = mpsc::unbounded::<(u32, Vec<K>)>();
        let inside = Rc::<RefCell<BTreeMap<u32, Pass>>>::default();
        let admit = {
            let inside = inside.clone();
            move |id, pass| assert!(inside.borrow_mut().insert(id, pass).is_none())
        };
        let task = match interface {
            Interface::Pair => Task::new(
                records.lock_all_by(set, |r| r.1.clone()).map(move |r| admit(r.0, Box::new(r))),
            ),
            Interface::Process => {
                Task::new(records.lock_all_by(set, |r| r.1.clone()).process(64, move |r| {
                    let (pass, finished) = oneshot::channel::<()>();
                    admit(r.0, Box::new(pass));
                    async {
                        finished.await.unwrap_err();
                    }
                }))
            }
            Interface::Guards => {
                let set = set.clone();
                let requests = records.map(move |(id, keys)| {
                    let request = set.lock_all(keys).enqueue();
                    async move { (id, request.await) }
                });
                let admit = move |(id, guard): (u32, OwnedGuard<K>)| admit(id, Box::new(guard));
                Task::new(requests.buffer_unordered(usize::MAX).map(admit))
            }
        };
        let offer = Box::new(move |id, keys| input.unbounded_send((id, keys)).unwrap());
        Self { offer, task, inside }
    }

    /// Puts a record on the input, and polls nothing.
    pub fn offer(&self, id: u32, keys: impl IntoIterator<Item = K>) {
        (self.offer)(id, keys.into_iter().collect());
    }

    /// Ends a record's section, and polls nothing.
    pub fn finish(&self, id: u32) {
        let pass = self.inside.borrow_mut().remove(&id);
        drop(pass.expect("the record is inside"));
    }

    /// Polls until there is nothing to do, and says which records are inside.
    pub fn inside(&mut self) -> Vec<u32> {
        self.task.run();
        self.inside.borrow().keys().copied().collect()
    }
}

#[track_caller]
pub fn assert_idle<K: Key>(set: &LockSet<K>) {
    let metrics = set.metrics();
    assert_eq!((metrics.held, metrics.waiting, metrics.keys), (0, 0, 0), "{metrics:?}");
    assert_eq!(metrics.received, metrics.released + metrics.refused + metrics.cancelled);
}

/// The message that `action` panics with.
#[track_caller]
pub fn panic_of<T>(action: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(action)).err().expect("it panics");
    let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
    text.or_else(|| panic.downcast_ref::<String>().cloned()).expect("the panic has a message")
}

/// Turns a deadlock into a failure.
pub fn without_hanging(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = std_mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let _running = running;
        test();
    });
    assert_ne!(ended.recv_timeout(Duration::from_secs(60)), Err(RecvTimeoutError::Timeout));
    thread.join().unwrap_or_else(|panic| resume_unwind(panic));
}
