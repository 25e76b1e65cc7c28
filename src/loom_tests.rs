//! Every interleaving of the hand-over and cancellation races. Loom reports a lost wake-up as a
//! deadlock, and two holders at once as a race on the cell that they write.

use std::future::{poll_fn, ready};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, stream};
use loom::cell::UnsafeCell;
use loom::future::{AtomicWaker, block_on};
use loom::sync::atomic::{AtomicBool, Ordering};
use loom::thread::{Builder, JoinHandle};

use crate::stream::runner::Executor;
use crate::{Forced, LockSet, LockStreamExt, Reason, Spawned};

const PREEMPTIONS: usize = 3;
/// A spawned Lock has three threads or more, and far more steps.
const PREEMPTIONS_WITH_TASKS: usize = 1;
/// Loom's default stack is too small for a debug build.
const STACK_SIZE: usize = 1 << 16;

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(STACK_SIZE).spawn(work).unwrap()
}

/// Explores `test`, which must leave its set empty.
fn explore(test: fn(&LockSet<u8>)) {
    explore_with(PREEMPTIONS, test);
}

fn explore_with(preemptions: usize, test: fn(&LockSet<u8>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 10_000;
    model.check(move || {
        let run = spawn(move || {
            let set = LockSet::new("keys");
            test(&set);
            let metrics = set.metrics();
            assert_eq!((metrics.held, metrics.waiting, metrics.keys), (0, 0, 0));
            assert_eq!(metrics.received, metrics.released + metrics.cancelled);
        });
        run.join().unwrap();
    });
}

/// Runs `there` on another thread while `here` runs on this one.
fn race<T>(there: impl FnOnce() + Send + 'static, here: impl FnOnce() -> T) -> T {
    let thread = spawn(there);
    let output = here();
    thread.join().unwrap();
    output
}

/// Takes a key, and returns the step that frees it.
fn hold(set: &LockSet<u8>, key: u8) -> impl FnOnce() + Send + use<> {
    let guard = set.try_lock(key).unwrap().into_owned();
    move || drop(guard)
}

/// Polls a stream into its queue, with a waker that a later poll has to replace.
fn queued<S: Stream + Unpin>(mut stream: S) -> S {
    assert!(stream.poll_next_unpin(&mut Context::from_waker(Waker::noop())).is_pending());
    stream
}

/// What a key protects.
#[derive(Clone, Default)]
struct Resource(Rc<UnsafeCell<()>>);

impl Resource {
    fn write(&self) {
        self.0.with_mut(|_| ());
    }
}

#[test]
fn guards_on_keys_in_opposite_orders_exclude_each_other_and_finish() {
    explore(|set| {
        let resource = Resource::default();
        let write = |keys: [u8; 2]| {
            let (set, resource) = (set.clone(), resource.clone());
            move || {
                let _guard = block_on(set.lock_all(keys));
                resource.write();
            }
        };
        // The resource is not `Send`, and only this `spawn` allows that.
        let thread = loom::thread::spawn(write([1, 2]));
        write([2, 1])();
        thread.join().unwrap();
    });
}

#[test]
fn an_unlock_reaches_a_guard_that_is_just_arriving() {
    explore(|set| race(hold(set, 1), || assert!(block_on(set.lock(1)).unlock())));
}

#[test]
fn try_lock_never_takes_a_key_that_is_being_handed_over() {
    explore(|set| {
        let (unlock, _waiter) = (hold(set, 1), set.lock(1).enqueue());
        race(unlock, || assert!(set.try_lock(1).is_none()));
    });
}

/// The first waiter is dropped while the key is being handed to it.
fn cancel_during_hand_over<W: Send + 'static>(set: &LockSet<u8>, wait: impl FnOnce() -> W) {
    let (unlock, first, second) = (hold(set, 1), wait(), set.lock(1).enqueue());
    race(unlock, || race(move || drop(first), || assert!(block_on(second).unlock())));
    assert_eq!(set.metrics().cancelled, 1);
}

#[test]
fn a_guard_cancelled_during_the_hand_over_passes_the_key_on() {
    explore(|set| cancel_during_hand_over(set, || set.lock_all([1, 2]).enqueue()));
}

#[test]
fn a_pair_dropped_during_the_hand_over_passes_the_key_on() {
    explore(|set| cancel_during_hand_over(set, || queued(stream::iter([1]).lock_by(set, |n| *n))));
}

#[test]
fn a_process_dropped_during_the_hand_over_passes_the_key_on() {
    explore(|set| {
        let lock = stream::iter([1]).lock_by(set, |n| *n);
        cancel_during_hand_over(set, || queued(lock.process(1, ready)));
    });
}

#[test]
fn an_unlock_wakes_the_pair_and_its_records_keep_their_order() {
    explore(|set| {
        let unlock = hold(set, 1);
        let pair = queued(stream::iter([10, 11]).lock_by(set, |_| 1).unlock());
        assert_eq!(race(unlock, || block_on(pair.collect::<Vec<_>>())), [10, 11]);
    });
}

#[test]
fn an_unlock_wakes_a_pair_that_is_at_max_held() {
    explore(|set| {
        let mut pair = stream::iter([1, 2]).lock_by(set, |n| *n).max_held(1);
        let first = block_on(pair.next());
        assert_eq!(race(move || drop(first), || *block_on(pair.next()).unwrap()), 2);
    });
}

#[test]
fn an_unlock_wakes_process_and_its_records_keep_their_order() {
    explore(|set| {
        let process = stream::iter([10, 11]).lock_by(set, |_| 1).process(2, ready);
        assert_eq!(race(hold(set, 1), || block_on(process.collect::<Vec<_>>())), [10, 11]);
    });
}

/// Ends a section from another thread.
#[derive(Default)]
struct Event {
    has_happened: AtomicBool,
    waker: AtomicWaker,
}

impl Event {
    fn fire(&self) {
        self.has_happened.store(true, Ordering::Release);
        self.waker.wake();
    }

    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.waker.register_by_ref(cx.waker());
        if self.has_happened.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }
}

#[test]
fn sections_woken_from_another_thread_all_finish() {
    explore(|set| {
        let events = Arc::new([Event::default(), Event::default()]);
        let section = |n: u8| {
            let event = &events[usize::from(n)];
            poll_fn(|cx| event.poll(cx))
        };
        let process = queued(stream::iter([0, 1]).lock_by(set, |n| *n).process(2, section));
        let events = events.clone();
        let fire = move || events.iter().for_each(Event::fire);
        assert_eq!(race(fire, || block_on(process.count())), 2);
    });
}

fn spawn_task(task: BoxFuture<'static, ()>) {
    spawn(|| block_on(task));
}

fn threads() -> Executor {
    Executor { spawn: Box::new(spawn_task), threads: 1, max_tasks: 1, shares_threads: true }
}

/// Runs the operator on the consumer's thread. With a thread more, loom would take minutes.
fn beside(operator: BoxFuture<'static, ()>, consumer: impl Future<Output = ()>) {
    block_on(futures::future::join(consumer, operator));
}

#[test]
fn a_consumer_on_another_thread_hears_of_an_error_and_of_the_end() {
    explore_with(PREEMPTIONS_WITH_TASKS, |set| {
        let lock = stream::iter([Err::<u8, _>("torn")]).lock_ok_by(set, |n| *n);
        let (outputs, operator) = lock.process(1, ready).with_executor(threads());
        let items = race(|| block_on(operator), || block_on(outputs.collect::<Vec<_>>()));
        assert_eq!(items, [Err("torn")]);
    });
}

#[test]
fn spawned_sections_all_finish_in_their_order() {
    explore_with(PREEMPTIONS_WITH_TASKS, |set| {
        let process = stream::iter([10, 11]).lock_by(set, |_| 1).process(1, ready);
        let (outputs, operator) = process.with_executor(threads());
        beside(operator, async { assert_eq!(outputs.collect::<Vec<_>>().await, [10, 11]) });
    });
}

/// A section that never ends. The flag is set for as long as it is alive.
fn endless(is_alive: Arc<AtomicBool>) -> impl Future<Output = ()> + Send {
    struct Alive(Arc<AtomicBool>);

    impl Drop for Alive {
        fn drop(&mut self) {
            self.0.store(false, Ordering::Relaxed);
        }
    }
    is_alive.store(true, Ordering::Relaxed);
    let alive = Alive(is_alive);
    poll_fn(move |_| (&alive, Poll::Pending).1)
}

type Outputs = Spawned<Result<(), crate::Error<u8>>>;

/// A Lock with one endless section, and a check that its key moves on only after that. The check
/// is ready once the section has been made.
fn with_an_endless_section(
    set: &LockSet<u8>,
) -> (Outputs, BoxFuture<'static, ()>, impl Future<Output = impl Future<Output = ()>>) {
    let (is_alive, made) = (Arc::new(AtomicBool::new(false)), Arc::new(Event::default()));
    let (flag, event) = (is_alive.clone(), made.clone());
    let section = move |_| (endless(flag.clone()), event.fire()).0;
    let lock = stream::iter([1]).lock_by(set, |n| *n).with_error_port();
    let (outputs, operator) = lock.process(1, section).with_executor(threads());
    let check = poll_fn(move |cx| made.poll(cx)).map(|()| {
        set.lock(1).enqueue().map(move |_guard| assert!(!is_alive.load(Ordering::Relaxed)))
    });
    (outputs, operator, check)
}

#[test]
fn the_key_of_a_dropped_stream_moves_on_after_its_section() {
    explore_with(PREEMPTIONS_WITH_TASKS, |set| {
        let (outputs, operator, check) = with_an_endless_section(set);
        spawn_task(operator);
        let check = block_on(check);
        drop(outputs);
        block_on(check);
    });
}

#[test]
fn a_forced_key_moves_on_after_its_spawned_section() {
    explore_with(PREEMPTIONS_WITH_TASKS, |set| {
        let (mut outputs, operator, check) = with_an_endless_section(set);
        beside(operator, async move {
            let check = check.await;
            assert_eq!(set.force_release(&1, None), Forced::Cancelling);
            check.await;
            assert_eq!(outputs.next().await.unwrap().unwrap_err().reason(), Some(Reason::Forced));
        });
    });
}
