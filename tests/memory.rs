//! What a set and its Locks allocate, measured by a counting allocator.

#[macro_use]
#[path = "faults/interfaces.rs"]
mod interfaces;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::{poll_fn, ready};
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::stream::LocalBoxStream;
use futures::{StreamExt, stream};
use interfaces::{Interface, Options, Outcomes, Rig, poll_once};
use lockset::{LockSet, LockStreamExt, Metrics};

thread_local! {
    // Counted for each thread, so that the tests can run side by side.
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged, and the counters allocate nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Its key comes first.
type Record = [u64; 4];

#[derive(Clone, Copy, Debug)]
enum Form {
    Pair,
    Process,
}

const FORMS: [Form; 2] = [Form::Pair, Form::Process];
const KIB: isize = 1024;
const HOUR: Duration = Duration::from_secs(3600);

/// An input that gives `key(n)` for each `n` below `limit`, which can be raised later.
fn pipeline<'a>(
    form: Form,
    set: &LockSet<u64>,
    limit: &'a Cell<u64>,
    key: fn(u64) -> u64,
) -> LocalBoxStream<'a, Record> {
    let mut next = 0;
    let input = stream::poll_fn(move |_| {
        if next == limit.get() {
            return Poll::Pending;
        }
        next += 1;
        Poll::Ready(Some([key(next - 1), 0, 0, 0]))
    });
    let lock = input.lock_by(set, |record: &Record| record[0]).max_waiting(usize::MAX);
    match form {
        Form::Pair => lock.unlock().boxed_local(),
        Form::Process => lock.process(64, pending_once).boxed_local(),
    }
}

fn pending_once(record: Record) -> impl Future<Output = Record> {
    let mut is_first = true;
    poll_fn(move |cx| {
        if std::mem::take(&mut is_first) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(record)
    })
}

/// Polls until the stream is pending and the set has this many records waiting and released.
fn run_until(stream: &mut LocalBoxStream<'_, Record>, set: &LockSet<u64>, counts: (u64, u64)) {
    let mut cx = Context::from_waker(futures::task::noop_waker_ref());
    let mut poll = || while let Poll::Ready(Some(_)) = stream.poll_next_unpin(&mut cx) {};
    let is_reached = (0..100_000).any(|_| {
        poll();
        (set.metrics().waiting, set.metrics().released) == counts
    });
    assert!(is_reached, "{:?}", set.metrics());
    // The first poll may only have used up the operator's turn.
    poll();
    poll();
}

/// The buffers double as a `Vec` does, so they are measured when they are just full.
#[test]
fn a_waiting_one_key_record_costs_at_most_32_bytes_beyond_itself() {
    const STEP: u64 = 1 << 17;
    /// For the samples behind the percentiles, whose number grows with the logarithm of the queue.
    const SAMPLES: isize = 16 * KIB;
    for form in FORMS {
        let (set, limit) = (LockSet::new("keys"), Cell::new(0));
        let _stuck = set.try_lock(0).unwrap();
        let mut stream = pipeline(form, &set, &limit, |_| 0);
        let [before, after] = [STEP, 2 * STEP].map(|waiting| {
            limit.set(waiting);
            run_until(&mut stream, &set, (waiting, 0));
            LIVE_BYTES.get()
        });
        let extra = after - before - STEP as isize * size_of::<Record>() as isize;
        println!("{form:?}: {:.3} bytes a waiting record", extra as f64 / STEP as f64);
        assert!((1..=32 * STEP as isize + SAMPLES).contains(&extra), "{form:?}: {extra}");
    }
}

#[test]
fn an_idle_set_returns_its_memory_while_its_lock_is_open_and_after() {
    const KEYS: u64 = 50_000;
    for form in FORMS {
        let start = LIVE_BYTES.get();
        let (set, limit) = (LockSet::new("keys"), Cell::new(2 * KEYS));
        let guards: Vec<_> = (0..KEYS).map(|key| set.try_lock(key).unwrap()).collect();
        let mut stream = pipeline(form, &set, &limit, |n| n % KEYS);
        run_until(&mut stream, &set, (2 * KEYS, 0));
        let busy = LIVE_BYTES.get() - start;

        drop(guards);
        run_until(&mut stream, &set, (0, 3 * KEYS));
        let idle = LIVE_BYTES.get() - start;
        drop(stream);
        let closed = LIVE_BYTES.get() - start;
        println!("{form:?}: {busy} bytes busy, {idle} idle, {closed} without the Lock");
        assert!(busy > 8_000 * KIB && idle < 128 * KIB && closed < idle);
    }
}

#[test]
fn cancelled_guards_and_answered_requests_return_their_memory() {
    const COUNT: u64 = 20_000;
    let start = LIVE_BYTES.get();
    let set = LockSet::new("keys");
    let tokens: Vec<_> =
        (0..COUNT).map(|key| set.lock_all([key, key + COUNT]).blocking().detach()).collect();
    let waiters: Vec<_> = (0..COUNT).map(|key| set.lock(key).enqueue()).collect();
    let busy = LIVE_BYTES.get() - start;
    assert!((0..).zip(tokens).all(|(key, token)| set.unlock(&key, token)));
    drop(waiters);
    let idle = LIVE_BYTES.get() - start;
    println!("guards: {busy} bytes busy, {idle} idle");
    assert!(busy > 2_000 * KIB && idle < 128 * KIB);
}

/// The metrics allocate now and then as time passes, so the bound is not 0.
fn assert_no_allocation_for_each_record(name: &str, mut run: impl FnMut(u64)) {
    const RECORDS: u64 = 50_000;
    run(RECORDS);
    let before = ALLOCATIONS.get();
    run(RECORDS);
    let allocations = (ALLOCATIONS.get() - before) as u64;
    println!("{name}: {allocations} allocations for {RECORDS} records");
    assert!(allocations < RECORDS / 500, "{name}: {allocations}");
}

#[test]
fn a_steady_stream_allocates_nothing_for_a_record() {
    let keys: [fn(u64) -> u64; 2] = [|n| n, |n| n / 3];
    for (form, key) in FORMS.into_iter().flat_map(|form| keys.map(|key| (form, key))) {
        let (set, limit) = (LockSet::new("keys"), Cell::new(0));
        let mut stream = pipeline(form, &set, &limit, key);
        assert_no_allocation_for_each_record(&format!("{form:?}"), |records| {
            limit.set(limit.get() + records);
            run_until(&mut stream, &set, (0, limit.get()));
        });
    }
}

#[test]
fn guards_that_stay_do_not_make_a_set_resize_in_every_round() {
    let set = LockSet::new("keys");
    let _guards: Vec<_> = (0..100).map(|key| set.try_lock(u64::MAX - key)).collect();
    let mut outputs = stream::iter(0..).lock_by(&set, |n| *n).process(500, ready);
    assert_no_allocation_for_each_record("beside guards", |records| {
        futures::executor::block_on(outputs.by_ref().take(records as usize).count());
    });
}

#[test]
fn a_guard_on_a_free_key_allocates_nothing() {
    let set = LockSet::new("keys");
    assert_no_allocation_for_each_record("guards", |records| {
        (0..records).for_each(|key| drop(set.lock(key).blocking()));
    });
}

/// The size of a burst, and which of its keys outlives it: the first, or the one at its peak.
const BURST: i64 = 100_000;
const SURVIVORS: [i64; 2] = [0, BURST - 1];

in_interfaces!(holds:
    a_burst_of_holds_is_returned_though_one_is_kept,
    a_burst_of_leases_is_returned_though_one_is_kept
);
in_interfaces!(locks: a_burst_of_waiting_records_is_returned_though_one_still_waits);
in_interfaces!(sections: a_burst_of_back_offs_is_returned_though_one_goes_on);

#[track_caller]
fn assert_under_a_tenth(start: isize, peak: isize) {
    let (peak, left) = (peak - start, LIVE_BYTES.get() - start);
    println!("{left} bytes are left of {peak}: {:.1}%", 100.0 * left as f64 / peak as f64);
    assert!(left < peak / 10, "{left} bytes are left of {peak}");
}

#[test]
#[ignore = "takes seconds in a debug build"]
fn a_million_guards_are_returned_though_one_is_kept() {
    const KEYS: u64 = 1_000_000;
    for survivor in [0, KEYS - 1] {
        let (start, set) = (LIVE_BYTES.get(), LockSet::new("keys"));
        let mut guards: Vec<_> = (0..KEYS).map(|key| set.try_lock(key).unwrap()).collect();
        let peak = LIVE_BYTES.get() - size_of_val(&guards[..]) as isize;
        let _kept = guards.swap_remove(survivor as usize);
        drop(guards);
        (KEYS..KEYS + 1_000).for_each(|key| drop(set.try_lock(key)));
        assert_under_a_tenth(start, peak);
    }
}

/// A Lock, or a source of guards, that stays open while it is given keys.
struct Open<T> {
    input: UnboundedSender<i64>,
    outcomes: Outcomes<T>,
}

impl<T> Open<T> {
    fn new(outcomes: impl FnOnce(UnboundedReceiver<i64>) -> Outcomes<T>) -> Self {
        let (input, keys) = unbounded();
        Self { input, outcomes: outcomes(keys) }
    }

    fn offer(&self, keys: impl IntoIterator<Item = i64>) {
        keys.into_iter().for_each(|key| self.input.unbounded_send(key).unwrap());
    }

    /// Polls until the set's metrics are as wanted, and returns what came out.
    fn run_until(&mut self, rig: &Rig, is_reached: impl Fn(Metrics) -> bool) -> Vec<T> {
        let mut outputs = Vec::new();
        for _ in 0..100_000 {
            outputs.extend(std::iter::from_fn(|| poll_once(&mut self.outcomes)).flatten());
            if is_reached(rig.metrics()) {
                return outputs;
            }
        }
        panic!("{:?}", rig.metrics());
    }

    /// Passes a few records through, one at a time.
    fn run_light_traffic(&mut self, rig: &Rig) {
        for key in BURST..BURST + 1_000 {
            let granted = rig.metrics().granted;
            self.offer([key]);
            self.run_until(rig, |metrics| metrics.granted > granted);
        }
    }
}

fn a_burst_of_holds_is_returned_though_one_is_kept(rig: Rig) {
    assert_holds_are_returned(rig.interface, &Options::default());
}

fn a_burst_of_leases_is_returned_though_one_is_kept(rig: Rig) {
    assert_holds_are_returned(rig.interface, &Options { lease: Some(HOUR), ..<_>::default() });
}

fn assert_holds_are_returned(interface: Interface, options: &Options) {
    for survivor in SURVIVORS {
        let (start, rig) = (LIVE_BYTES.get(), Rig::new(interface));
        let mut open = Open::new(|keys| rig.holds(keys, options));
        let mut hold = |keys: Range<i64>| {
            open.offer(keys.clone());
            open.run_until(&rig, |metrics| metrics.held == keys.end as u64)
        };
        let before = hold(0..survivor);
        let kept = hold(survivor..survivor + 1);
        let after = hold(survivor + 1..BURST);
        let peak = LIVE_BYTES.get();
        drop((before, after));
        open.run_light_traffic(&rig);
        assert_under_a_tenth(start, peak);
        assert!(!kept[0].is_lost());
    }
}

fn a_burst_of_waiting_records_is_returned_though_one_still_waits(rig: Rig) {
    const BUSY: Range<i64> = 0..1_000;
    const STUCK: i64 = -1;
    let options = Options { max_wait: Some(HOUR), max_waiting: Some(usize::MAX), ..<_>::default() };
    for survivor in SURVIVORS {
        let (start, rig) = (LIVE_BYTES.get(), Rig::new(rig.interface));
        let _stuck = rig.hold(STUCK, &Options::default());
        let busy: Vec<_> = BUSY.map(|key| rig.hold(key, &Options::default())).collect();
        let mut open = Open::new(|keys| rig.tokens(keys, &options));
        open.offer((0..BURST).map(|n| if n == survivor { STUCK } else { n % BUSY.end }));
        open.run_until(&rig, |metrics| metrics.waiting == BURST as u64);
        let peak = LIVE_BYTES.get();
        drop(busy);
        open.run_until(&rig, |metrics| (metrics.waiting, metrics.held) == (1, 1));
        open.run_light_traffic(&rig);
        assert_under_a_tenth(start, peak);
    }
}

fn a_burst_of_back_offs_is_returned_though_one_goes_on(rig: Rig) {
    let (start, options) = (LIVE_BYTES.get(), Options { back_off: HOUR, ..<_>::default() });
    let mut open = Open::new(|keys| rig.sections(keys, &options, |_| ready(Err::<(), _>(()))));
    // The last key comes alone, so that it is in no batch with the others.
    for keys in [0..BURST - 1, BURST - 1..BURST] {
        open.offer(keys.clone());
        open.run_until(&rig, |metrics| metrics.held == keys.end as u64);
    }
    let peak = LIVE_BYTES.get();
    (0..BURST - 1).for_each(|key| _ = rig.force(key));
    open.run_until(&rig, |metrics| metrics.held == 1);
    (BURST..BURST + 1_000).for_each(|key| drop(rig.hold(key, &Options::default())));
    assert_under_a_tenth(start, peak);
}

#[test]
fn splitting_batches_leaves_nothing_behind() {
    let set = LockSet::new("keys");
    let apply = |batch: Vec<u64>, _| {
        ready(if batch.iter().any(|n| n % 64 == 0) { Err(()) } else { Ok(()) })
    };
    let lock = stream::iter(0..).lock_by(&set, |n| *n).max_held(256).in_batches(64);
    let mut outputs = lock.try_process(2, apply).split_on_failure();
    let mut live_after = |items| {
        futures::executor::block_on(outputs.by_ref().take(items).count());
        LIVE_BYTES.get()
    };
    let (warm, later) = (live_after(2_000), live_after(20_000));
    assert!(later - warm < 256 * KIB, "it has grown by {} bytes", later - warm);
}
