//! Reading the input: how far, when to stop, and when to let others run.

use std::cell::Cell;
use std::future::ready;

use futures::channel::oneshot;
use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt};

use crate::support::{Task, assert_idle};

#[test]
fn an_input_error_comes_out_behind_a_record_that_is_waiting() {
    let set = LockSet::new("keys");
    let input = || stream::iter([Ok(1), Ok(2), Err("torn"), Ok(3)]);
    for mut task in [
        Task::new(input().lock_ok_by(&set, |n| *n).unlock()),
        Task::new(input().lock_ok_by(&set, |n| *n).process(8, ready)),
        Task::new(input().lock_all_ok_by(&set, |n| [*n, n + 10]).unlock()),
        Task::new(input().lock_all_ok_by(&set, |n| [*n, n + 10]).process(8, ready)),
    ] {
        let guard = set.try_lock(1).unwrap();
        assert_eq!(task.run(), [Ok(2)]);
        drop(guard);
        assert_eq!(task.run(), [Ok(1), Err("torn"), Ok(3)]);
        assert!(task.has_ended);
    }
}

#[test]
fn an_input_error_comes_out_behind_the_output_of_a_running_section() {
    let set = LockSet::new("keys");
    let (finish, finished) = oneshot::channel();
    let input = stream::iter([Ok(finished), Err("torn")]);
    let mut task = Task::new(input.lock_ok_by(&set, |_| 1).process(8, |finished| finished));
    assert_eq!(task.run(), []);
    finish.send(5).unwrap();
    assert_eq!(task.run(), [Ok(Ok(5)), Err("torn")]);
}

#[test]
fn the_pair_takes_no_free_key_that_downstream_has_not_asked_for() {
    let set = LockSet::new("keys");
    let mut task = Task::new(stream::iter([1, 1, 2, 3, 4]).lock_by(&set, |n| *n));
    let first = task.next().unwrap();
    assert_eq!(set.metrics().received, 1);
    let second = task.next().unwrap();
    assert_eq!((*second, set.metrics().received), (2, 3));
    drop(first);
    assert_eq!((task.next().map(|n| *n), set.metrics().received), (Some(1), 3));
    assert!(set.try_lock(3).is_some());
}

#[test]
fn process_frees_a_key_before_it_yields_the_output() {
    let set = LockSet::new("keys");
    for concurrency in [1, 2, 64] {
        let lock = stream::iter(0..100).lock_by(&set, |n| *n);
        let outputs = lock.process(concurrency, ready).map(|n| set.try_lock(n).is_some());
        assert_eq!(Task::new(outputs).run(), [true; 100]);
    }
}

#[test]
fn a_waiting_record_takes_no_worker() {
    let set = LockSet::new("keys");
    let _stuck = set.try_lock(1).unwrap();
    let input = stream::repeat(1).take(1_000).chain(stream::iter([2]));
    assert_eq!(Task::new(input.lock_by(&set, |n| *n).process(1, ready)).run(), [2]);
}

#[test]
fn a_full_lock_stops_reading_goes_on_emitting_and_loses_nothing() {
    let set = LockSet::new("keys");
    let read = Cell::new(0);
    let lock = || {
        let input = stream::iter([1, 2, 1, 1, 3]).inspect(|_| read.set(read.get() + 1));
        input.lock_by(&set, |n| *n).max_waiting(3)
    };
    for mut task in [Task::new(lock().unlock()), Task::new(lock().process(8, ready))] {
        read.set(0);
        let (one, two) = (set.try_lock(1).unwrap(), set.try_lock(2).unwrap());
        assert_eq!((task.run(), read.get()), (vec![], 3));
        drop(two);
        assert_eq!((task.run(), read.get()), (vec![2], 4));
        drop(one);
        let mut rest = task.run();
        rest.sort_unstable();
        assert_eq!((rest, task.has_ended), (vec![1, 1, 1, 3], true));
    }
}

#[test]
fn the_default_limit_stops_an_endless_input_on_a_stuck_key_and_no_other_lock() {
    let set = LockSet::new("keys");
    let _stuck = set.try_lock(1).unwrap();
    let mut pair = Task::new(stream::repeat(1).lock_by(&set, |n| *n).unlock());
    let mut process = Task::new(stream::repeat(1).lock_by(&set, |n| *n).process(8, ready));
    assert_eq!((pair.run(), process.run()), (vec![], vec![]));
    assert_eq!(set.metrics().waiting, 2 * 65_536);
    assert_eq!(Task::new(stream::iter([1, 2]).lock_by(&set, |n| *n).unlock()).run(), [2]);
}

#[test]
fn max_held_limits_the_sections_of_process() {
    let set = LockSet::new("keys");
    let lock = stream::iter(0..100).lock_by(&set, |n| *n).max_held(3);
    assert_eq!(Task::new(lock.process(64, ready)).run().len(), 100);
    assert_eq!(set.metrics().peak_held, 3);
}

#[test]
fn an_always_ready_source_does_not_starve_a_released_record() {
    let set = LockSet::new("keys");
    let lock = || stream::iter(0..).lock_by(&set, |n| *n);
    for mut task in [Task::new(lock().unlock()), Task::new(lock().process(4, ready))] {
        let guard = set.try_lock(0).unwrap();
        assert_eq!(task.next(), Some(1));
        drop(guard);
        assert!((0..12).any(|_| task.next() == Some(0)));
    }
}

#[test]
fn an_always_ready_source_lets_the_executor_run_other_tasks() {
    const RECORDS: u64 = 20_000;
    // On key 0 every record waits, and on the others none does.
    for step in [0, 1] {
        let set = LockSet::new("keys");
        let _stuck = set.try_lock(0).unwrap();
        let lock = || stream::iter(1..=RECORDS).lock_by(&set, move |n| n * step);
        for mut task in [Task::new(lock().unlock()), Task::new(lock().process(4, ready))] {
            let before = set.metrics().received;
            while task.step().is_some() {}
            assert!(set.metrics().received - before < RECORDS / 4, "it gives up the thread");
            assert!(task.is_due(), "and asks for it back");
        }
    }
}

#[test]
fn nested_locks_on_one_set_finish_with_the_smallest_limits() {
    let set = LockSet::new("keys");
    let outer = || stream::iter(0..200).lock_by(&set, |n| ("account", n % 7)).max_waiting(1);
    let inner = || outer().lock_by(&set, |n| ("branch", **n % 3)).max_waiting(1).max_held(1);
    let within = |n| {
        let lock = stream::iter([n]).lock_by(&set, |n| ("branch", n % 3)).max_waiting(1);
        lock.process(1, ready).fold(0, |_, n| ready(n))
    };
    for mut task in [
        Task::new(inner().unlock().unlock()),
        Task::new(inner().process(4, ready).unlock()),
        Task::new(outer().process(4, within)),
    ] {
        let guard = set.try_lock(("branch", 0)).unwrap();
        let mut outputs = task.run();
        drop(guard);
        outputs.extend(task.run());
        outputs.sort_by_key(|n| n % 7);
        assert_eq!(outputs.len(), 200);
        assert!(outputs.is_sorted_by_key(|n| (n % 7, *n)));
        assert_idle(&set);
    }
}

#[test]
fn a_filtered_record_frees_its_key() {
    let set = LockSet::new("keys");
    let evens = stream::iter(0..6).lock_by(&set, |_| 1).filter(|n| ready(**n % 2 == 0)).unlock();
    assert_eq!(Task::new(evens).run(), [0, 2, 4]);
    assert_idle(&set);
}

#[test]
fn a_mapped_or_split_record_keeps_its_hold() {
    let set = LockSet::new("keys");
    let locked = Task::new(stream::iter([7]).lock_by(&set, |n| *n)).next().unwrap();
    let token = locked.token();
    let (text, guard) = locked.map(|n| n.to_string()).into_parts();
    assert_eq!((text.as_str(), guard.token()), ("7", token));
    assert!(set.try_lock(7).is_none());
    drop(guard);
    assert_idle(&set);
}
