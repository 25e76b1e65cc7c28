//! Faults that other keyed locks have shipped.

use std::cell::RefCell;

use futures::channel::oneshot;
use futures::{FutureExt, StreamExt, stream};
use lockset::{Key, LockSet, LockStreamExt};

use crate::support::{Desk, INTERFACES, Task, assert_idle, panic_of};

const A: char = 'A';

#[test]
fn sections_that_finish_while_nobody_polls_all_come_out() {
    let set = LockSet::new("keys");
    // More than one word of wake-up bits, and more words than a signal has reasons.
    for count in [3, 200, 5_000] {
        let (mut finish, records): (Vec<_>, Vec<_>) =
            (0..count).map(|_| oneshot::channel::<usize>()).unzip();
        let records = stream::iter(records).enumerate();
        let mut task = Task::new(records.lock_by(&set, |r| r.0).process(count, |r| r.1));
        assert_eq!(task.run(), []);
        finish.remove(0).send(0).unwrap();
        assert_eq!(task.next(), Some(Ok(0)));

        finish.into_iter().zip(1..).for_each(|(finish, n)| finish.send(n).unwrap());
        let mut rest: Vec<_> = task.run().into_iter().flatten().collect();
        rest.sort_unstable();
        assert!(rest.into_iter().eq(1..count) && task.has_ended);
        assert_idle(&set);
    }
}

#[test]
fn grants_made_while_nobody_polls_all_come_out() {
    for interface in INTERFACES {
        let set = LockSet::new("keys");
        let mut guards: Vec<_> = (0..4).map(|key| set.try_lock(key).unwrap()).collect();
        let mut desk = Desk::new(interface, &set);
        (0..4).for_each(|key| desk.offer(key, [key]));
        assert!(desk.inside().is_empty());
        guards.pop();
        assert_eq!(desk.inside(), [3], "{interface:?}");
        guards.clear();
        assert_eq!(desk.inside(), [0, 1, 2, 3], "{interface:?}");
    }
}

#[test]
fn a_long_queue_of_instant_sections_runs_in_order_without_recursion() {
    const COUNT: usize = 100_000;
    let set = LockSet::new("keys");
    let lock = || stream::iter(0..COUNT).lock_by(&set, |_| A).max_waiting(COUNT);
    let guards = stream::iter(0..COUNT).map(|n| set.lock(A).map(move |_guard| n));
    for mut task in [
        Task::new(lock().unlock()),
        Task::new(lock().process(8, |n| async move { n })),
        Task::new(guards.buffer_unordered(COUNT)),
    ] {
        let first = set.try_lock(A).unwrap();
        assert_eq!((task.run(), set.metrics().waiting), (vec![], COUNT as u64));
        drop(first);
        assert!(task.run().into_iter().eq(0..COUNT) && task.has_ended);
        assert_idle(&set);
    }
}

#[test]
fn a_record_that_arrives_with_the_unlock_goes_behind_the_waiter() {
    for interface in INTERFACES {
        let set = LockSet::new("keys");
        let mut desk = Desk::new(interface, &set);
        desk.offer(1, [A]);
        desk.offer(2, [A]);
        assert_eq!(desk.inside(), [1]);
        desk.finish(1);
        desk.offer(3, [A]);
        assert!(set.try_lock(A).is_none());
        assert_eq!(desk.inside(), [2], "{interface:?}");
        desk.finish(2);
        assert_eq!(desk.inside(), [3], "{interface:?}");
    }
}

#[test]
fn a_free_key_that_a_record_is_queued_for_cannot_be_taken() {
    for interface in INTERFACES {
        let set = LockSet::new("keys");
        let mut desk = Desk::new(interface, &set);
        desk.offer(1, [A]);
        desk.offer(2, [A, 'B']);
        desk.offer(3, ['B']);
        assert_eq!(desk.inside(), [1], "{interface:?}");
        assert!(set.try_lock('B').is_none());
        desk.finish(1);
        assert_eq!(desk.inside(), [2], "{interface:?}");
    }
}

#[test]
fn a_grant_that_is_dropped_unpolled_passes_the_key_on() {
    for (interface, has_third) in INTERFACES.into_iter().flat_map(|i| [(i, true), (i, false)]) {
        let set = LockSet::new("keys");
        let first = set.try_lock(A).unwrap();
        let (mut second, mut third) = (Desk::new(interface, &set), Desk::new(interface, &set));
        second.offer(2, [A]);
        assert!(second.inside().is_empty());
        if has_third {
            third.offer(3, [A]);
        }
        assert!(third.inside().is_empty());

        drop(first);
        drop(second);
        assert_eq!(set.metrics().cancelled, 1, "{interface:?}");
        if has_third {
            assert_eq!(third.inside(), [3], "{interface:?}");
            third.finish(3);
        }
        assert!(third.inside().is_empty());
        assert_idle(&set);
    }
}

#[test]
fn a_million_keys_with_cancelled_waiters_leave_no_entry() {
    const KEYS: u32 = 1_000_000;
    let set = LockSet::new("keys");
    let share = |part| stream::iter((part..KEYS).step_by(3));
    let guards = share(0).then(|key| set.lock(key).map(drop));
    let pair = share(1).lock_by(&set, |key| *key).map(drop);
    let process = share(2).lock_by(&set, |key| *key).process(64, |_| async {});
    let mut task = Task::new(guards.chain(pair).chain(process).chunks(1_000).enumerate());

    let mut cancelled = 0;
    while let Some((round, _)) = task.next() {
        let key = KEYS + round as u32;
        let holder = set.try_lock(key).unwrap();
        let mut waiter = Desk::new(INTERFACES[round % 3], &set);
        waiter.offer(0, [key]);
        assert!(waiter.inside().is_empty());
        drop(holder);
        cancelled += 1;
    }
    let metrics = set.metrics();
    assert_eq!((metrics.released, metrics.cancelled), (u64::from(KEYS) + cancelled, cancelled));
    assert_idle(&set);
}

#[test]
fn a_limit_of_zero_panics_at_the_call_and_is_named() {
    let set = LockSet::new("keys");
    let lock = || stream::iter([A]).lock_by(&set, |key| *key);
    let try_section = |_, _| async { Ok::<(), ()>(()) };
    for (message, name) in [
        (panic_of(|| lock().process(0, |_| async {})), "concurrency"),
        (panic_of(|| lock().try_process(0, try_section)), "concurrency"),
        (panic_of(|| lock().max_waiting(0)), "max_waiting"),
        (panic_of(|| lock().max_held(0)), "max_held"),
        (panic_of(|| lock().max_waiting_per_key(0)), "max_waiting_per_key"),
        (panic_of(|| lock().in_chunks(0)), "in_chunks"),
        (panic_of(|| set.lock(A).max_waiting(0)), "max_waiting"),
        (panic_of(|| set.lock(A).max_waiting_per_key(0)), "max_waiting_per_key"),
    ] {
        assert_eq!(message, format!("`{name}` must be at least 1"));
    }
    assert_idle(&set);
}

fn assert_inside<K: Key + Clone>(records: &[&[K]], expected: &[u32]) {
    for interface in INTERFACES {
        let mut desk = Desk::new(interface, &LockSet::new("keys"));
        records.iter().zip(1..).for_each(|(keys, id)| desk.offer(id, keys.to_vec()));
        assert_eq!(desk.inside(), expected, "{interface:?}");
    }
}

#[test]
fn keys_conflict_by_value_and_keep_their_field_boundaries() {
    assert_inside(&[&[b"ab".to_vec()], &[b"ab".to_vec()]], &[1]);
    assert_inside(&[&[("ab", "c")], &[("a", "bc")]], &[1, 2]);
    assert_inside(&[&[None], &[None], &[Some('B')]], &[1, 3]);
}

#[test]
fn a_repeated_key_counts_once_and_no_keys_need_no_wait() {
    assert_inside(&[&[A, A], &[A], &[], &[]], &[1, 3, 4]);
    assert_inside(&[&[A, 'B', A, 'B'], &['B']], &[1]);
}

#[test]
fn a_self_transfer_that_had_to_wait_runs_and_frees_its_key() {
    for interface in INTERFACES {
        let set = LockSet::new("keys");
        let mut desk = Desk::new(interface, &set);
        (1..=2).for_each(|id| desk.offer(id, [A, A]));
        for id in 1..=2 {
            assert_eq!(desk.inside(), [id], "{interface:?}");
            desk.finish(id);
        }
        assert!(desk.inside().is_empty());
        assert_idle(&set);
    }
}

#[test]
fn the_gauges_and_peaks_count_records_and_not_keys() {
    for interface in INTERFACES {
        let set = LockSet::new("keys");
        let levels = || {
            let m = set.metrics();
            [m.received, m.granted, m.held, m.waiting, m.keys, m.peak_held, m.peak_waiting]
        };
        let mut desk = Desk::new(interface, &set);
        for (id, keys) in [(1, "AB"), (2, "BC"), (3, "A"), (4, "D")] {
            desk.offer(id, keys.chars());
        }
        assert_eq!((desk.inside(), levels()), (vec![1, 4], [4, 2, 2, 2, 4, 2, 2]));
        desk.finish(1);
        assert_eq!((desk.inside(), levels()), (vec![2, 3, 4], [4, 4, 3, 0, 4, 3, 2]));
        drop(desk);
        assert_idle(&set);
    }
}

#[test]
fn tokens_rise_with_every_grant_in_every_interface_and_across_idle_times() {
    let set = LockSet::new("keys");
    let tokens = RefCell::new(Vec::new());
    let note = |token| tokens.borrow_mut().push(token);
    for _ in 0..3 {
        // Enough at once that the set gives its memory back afterwards.
        let guards: Vec<_> = (0..1_000).map(|key| set.try_lock(key).unwrap()).collect();
        guards.into_iter().for_each(|guard| note(guard.token()));
        let lock = || stream::iter([1, 1, 1]).lock_by(&set, |key| *key);
        Task::new(lock().map(|locked| note(locked.token()))).run();
        Task::new(lock().try_process(4, |_, attempt| {
            note(attempt.token());
            async { Ok::<(), ()>(()) }
        }))
        .run();
        note(set.lock_all([1, 2]).blocking().token());
    }
    assert_eq!(tokens.borrow().len(), 3 * 1_007);
    assert!(tokens.borrow().is_sorted_by(|a, b| a < b));
}
