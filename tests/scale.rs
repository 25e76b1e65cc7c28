//! How the time taken grows with the size of a set, and with the number of threads on it.
//!
//! Each test compares two times, or allows several times what it needs, and takes the best of a few
//! tries. To see the figures: `cargo test --release --test scale -- --ignored --nocapture`.

#[macro_use]
#[path = "faults/interfaces.rs"]
mod interfaces;

use std::collections::HashSet;
use std::future::ready;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on_stream;
use futures::{StreamExt, stream};
use interfaces::{Options, Rig, poll_once};
use lockset::{Forced, LockSet, LockStreamExt, Reason};

const TRIES: usize = 5;

in_interfaces!(#[ignore = "measures time"] sections: forcing_records_that_back_off_is_linear);
in_interfaces!(#[ignore = "measures time"] locks: a_report_is_linear_in_the_named_locks);
in_interfaces!(#[ignore = "measures time"] all:
    threads_that_sleep_under_their_own_keys_form_no_convoy,
    a_report_is_prompt_while_many_threads_lock_flat_out
);

/// Keeps the other tests from using the cores meanwhile.
fn alone() -> MutexGuard<'static, ()> {
    static CORES: Mutex<()> = Mutex::new(());
    CORES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Ten times the size takes ten times as long if the work is linear, and a hundred if quadratic.
#[track_caller]
fn assert_linear(size: i64, measure: impl Fn(i64) -> Duration) {
    let _alone = alone();
    let is_linear = (0..TRIES).any(|_| {
        // Ten small runs are interrupted as often as a large one, which the best of them is not.
        let small = (0..10).map(|_| measure(size / 10)).sum::<Duration>() / 10;
        let large = measure(size);
        println!("{small:.1?}, then {large:.1?}: {:.1} times", large.div_duration_f64(small));
        large < 35 * small
    });
    assert!(is_linear);
}

fn forcing_records_that_back_off_is_linear(rig: Rig) {
    assert_linear(20_000, |size| {
        let rig = Rig::new(rig.interface);
        let options = Options { back_off: Duration::from_secs(3600), ..<_>::default() };
        let mut outcomes =
            rig.sections(stream::iter(0..size), &options, |_| ready(Err::<(), _>(())));
        // The polls after the last grant let the last attempts fail.
        let mut spare_polls = 0..10;
        while rig.metrics().held < size as u64 || spare_polls.next().is_some() {
            assert_eq!(poll_once(&mut outcomes), None);
        }
        time(|| {
            // The Lock hears of each apart, so it cannot serve them all with one scan.
            for key in 0..size {
                rig.force(key);
                assert!(matches!(poll_once(&mut outcomes), None | Some(Err(Reason::Forced))));
            }
            assert!(block_on_stream(outcomes).all(|outcome| outcome == Err(Reason::Forced)));
            assert_eq!(rig.metrics().held, 0);
        })
    });
}

/// Ends readers of key 7 by token, from the middle outwards, so that a scan from either end is slow.
fn time_to_end(mut tokens: Vec<u64>, end: impl Fn(u64) -> bool) -> Duration {
    let middle = tokens[tokens.len() / 2];
    tokens.sort_by_key(|token| token.abs_diff(middle));
    time(|| assert!(tokens.into_iter().all(end)))
}

#[test]
#[ignore = "measures time"]
fn forcing_reading_guards_by_token_is_linear() {
    assert_linear(40_000, |size| {
        let set = LockSet::new("keys");
        let readers: Vec<_> = (0..size).map(|_| set.lock(7).shared().blocking()).collect();
        let tokens = readers.iter().map(|reader| reader.token()).collect();
        time_to_end(tokens, |token| set.force_release(&7, Some(token)) == Forced::Released)
    });
}

#[test]
#[ignore = "measures time"]
fn forcing_readers_in_the_pair_by_token_is_linear() {
    assert_linear(40_000, |size| {
        let set = LockSet::new("keys");
        let lock = stream::iter(0..size).lock_by(&set, |_| 7).shared_if(|_, _| true);
        let readers: Vec<_> = block_on_stream(lock).collect();
        let tokens = readers.iter().map(|reader| reader.token()).collect();
        time_to_end(tokens, |token| set.force_release(&7, Some(token)) == Forced::Released)
    });
}

#[test]
#[ignore = "measures time"]
fn forcing_reading_sections_by_token_is_linear() {
    assert_linear(40_000, |size| {
        let (set, tokens) = (LockSet::new("keys"), Mutex::new(Vec::new()));
        let lock = stream::iter(0..size).lock_by(&set, |_| 7).shared_if(|_, _| true);
        let mut outcomes = lock.try_process(size as usize, |_, attempt| {
            tokens.lock().unwrap().push(attempt.token());
            std::future::pending::<Result<(), ()>>()
        });
        while tokens.lock().unwrap().len() < size as usize {
            assert!(poll_once(&mut outcomes).is_none());
        }
        let tokens = tokens.lock().unwrap().clone();
        time_to_end(tokens, |token| set.force_release(&7, Some(token)) == Forced::Cancelling)
            + time(|| assert_eq!(block_on_stream(outcomes).count(), size as usize))
    });
}

#[test]
#[ignore = "measures time"]
fn unlocking_detached_readers_by_token_is_linear() {
    assert_linear(40_000, |size| {
        let set = LockSet::new("keys");
        let tokens = (0..size).map(|_| set.lock(7).shared().blocking().detach()).collect();
        time_to_end(tokens, |token| set.unlock(&7, token))
    });
}

fn a_report_is_linear_in_the_named_locks(rig: Rig) {
    assert_linear(10_000, |size| {
        let rig = Rig::new(rig.interface);
        let open = |key: i64| {
            let options = Options { name: format!("lock {key}"), ..<_>::default() };
            let mut tokens = rig.tokens(stream::iter([key]).chain(stream::pending()), &options);
            while poll_once(&mut tokens).is_none() {}
            tokens
        };
        let _locks: Vec<_> = (0..size).map(open).collect();
        time(|| assert!(rig.report() >= size as usize))
    });
}

/// Runs `measure` while each of many threads repeats the call that `caller` makes for its number.
/// `measure` can read how many calls have been made.
fn beside_threads<C: FnMut(), T>(
    threads: usize,
    caller: impl Fn(i64) -> C + Sync,
    measure: impl FnOnce(&AtomicU64) -> T,
) -> T {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (start, stop, calls) = (Barrier::new(threads + 1), AtomicBool::new(false), 0.into());
    let repeat = |number| {
        let mut call = caller(number);
        start.wait();
        while !stop.load(Relaxed) {
            call();
            AtomicU64::fetch_add(&calls, 1, Relaxed);
        }
    };
    thread::scope(|scope| {
        (0..threads as i64).for_each(|number| _ = scope.spawn(move || repeat(number)));
        let _stop = StopOnDrop(&stop);
        start.wait();
        thread::sleep(Duration::from_millis(200));
        measure(&calls)
    })
}

/// A call that does `work` under `key`. Its input gives one record for each call.
fn locking(rig: &Rig, key: i64, work: fn()) -> impl FnMut() + use<> {
    let (input, keys) = futures::channel::mpsc::unbounded();
    let mut outputs = block_on_stream(rig.plain(keys, work));
    move || {
        input.unbounded_send(key).unwrap();
        outputs.next().unwrap();
    }
}

/// Checks that 512 threads make at least 0.8 as many calls a second with `ours` as with `theirs`.
#[track_caller]
fn assert_keeps_up<A: FnMut(), B: FnMut()>(
    ours: impl Fn(i64) -> A + Sync,
    theirs: impl Fn(i64) -> B + Sync,
) {
    fn calls_a_second(calls: &AtomicU64) -> f64 {
        let before = calls.load(Relaxed);
        let elapsed = time(|| thread::sleep(Duration::from_millis(500)));
        (calls.load(Relaxed) - before) as f64 / elapsed.as_secs_f64()
    }
    let _alone = alone();
    let keeps_up = (0..TRIES).any(|_| {
        let theirs = beside_threads(512, &theirs, calls_a_second);
        let ours = beside_threads(512, &ours, calls_a_second);
        println!("{ours:.0} calls a second, against {theirs:.0}: {:.2}", ours / theirs);
        ours >= 0.8 * theirs
    });
    assert!(keeps_up);
}

/// It is longer in a debug build, whose calls would fill two cores even without a convoy.
fn nap() {
    thread::sleep(Duration::from_millis(if cfg!(debug_assertions) { 8 } else { 2 }));
}

#[test]
#[ignore = "measures time"]
fn guards_on_sleeping_threads_keep_up_with_a_mutex_around_a_hash_set() {
    let (set, held) = (&LockSet::new("keys"), &Mutex::new(HashSet::new()));
    let with_a_guard = |key| {
        move || {
            let _guard = set.lock(key).blocking();
            nap();
        }
    };
    let by_hand = |key| {
        move || {
            assert!(held.lock().unwrap().insert(key));
            nap();
            held.lock().unwrap().remove(&key);
        }
    };
    assert_keeps_up(with_a_guard, by_hand);
}

/// With a set for each thread the work is the same, so any difference is the cost of sharing.
fn threads_that_sleep_under_their_own_keys_form_no_convoy(rig: Rig) {
    let apart = |key| locking(&Rig::new(rig.interface), key, nap);
    assert_keeps_up(|key| locking(&rig, key, nap), apart);
}

/// Checks that ten reports in a row take under half a second each, while 64 threads make calls.
#[track_caller]
fn assert_prompt<C: FnMut()>(caller: impl Fn(i64) -> C + Sync, report: impl Fn()) {
    let time_a_report = |()| {
        // Without a pause, the later reports would share a time slice that no other thread gets.
        thread::sleep(Duration::from_millis(50));
        time(&report)
    };
    let _alone = alone();
    let is_prompt = (0..TRIES).any(|_| {
        let mut times = beside_threads(64, &caller, |_| [(); 10].map(time_a_report));
        times.sort();
        let [.., median, _, _, _, worst] = times;
        println!("{median:.1?} in the middle, {worst:.1?} at worst");
        worst < Duration::from_millis(500)
    });
    assert!(is_prompt);
}

fn a_report_is_prompt_while_many_threads_lock_flat_out(rig: Rig) {
    let _holds: Vec<_> = (1_000..2_000).map(|key| rig.hold(key, &Options::default())).collect();
    assert_prompt(|key| locking(&rig, key, || ()), || _ = rig.report());
}

/// With nothing between their calls, the threads leave the set's mutex free for the shortest time.
#[test]
#[ignore = "measures time"]
fn a_report_is_prompt_while_many_threads_do_nothing_but_take_guards() {
    let set = &LockSet::new("keys");
    let _holds: Vec<_> = (1_000..2_000).map(|key| set.try_lock(key)).collect();
    let flat_out = |key| move || (0..100).for_each(|_| drop(set.lock(key).blocking()));
    assert_prompt(flat_out, || assert!(set.report().metrics.held >= 1_000));
}
