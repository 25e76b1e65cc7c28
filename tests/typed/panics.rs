//! A panic in the user's code reaches the caller, and leaves the set usable.

use std::future::ready;
use std::hash::{Hash, Hasher};

use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt};

use crate::support::{Desk, INTERFACES, Task, assert_idle, panic_of};

/// All hash alike, so that any two are compared.
#[derive(Clone, Copy, Debug)]
enum Touchy {
    Sound(u32),
    InHash,
    InEq,
}

impl Hash for Touchy {
    fn hash<H: Hasher>(&self, _: &mut H) {
        assert!(!matches!(self, Self::InHash), "touchy");
    }
}

impl PartialEq for Touchy {
    fn eq(&self, other: &Self) -> bool {
        let (Self::Sound(this), Self::Sound(other)) = (self, other) else { panic!("touchy") };
        this == other
    }
}

impl Eq for Touchy {}

#[test]
fn a_hash_or_eq_that_panics_leaves_no_key_behind_and_the_queue_in_order() {
    let (held, free) = (Touchy::Sound(1), Touchy::Sound(2));
    for interface in INTERFACES {
        for bad in [Touchy::InHash, Touchy::InEq] {
            for keys in [vec![bad], vec![free, held, bad]] {
                let set = LockSet::new("keys");
                let mut others = Desk::new(interface, &set);
                (1..=2).for_each(|id| others.offer(id, [held]));
                assert_eq!(others.inside(), [1]);

                let mut victim = Desk::new(interface, &set);
                victim.offer(3, keys);
                assert_eq!(panic_of(|| victim.inside()), "touchy");
                assert_eq!(panic_of(|| set.try_lock(bad)), "touchy");
                assert_eq!(panic_of(|| set.lock(bad).blocking()), "touchy");
                assert_eq!(panic_of(|| set.unlock(&bad, 1)), "touchy");
                assert_eq!(set.metrics().keys, 1, "{interface:?}, {bad:?}");
                drop(victim);

                others.finish(1);
                assert_eq!(others.inside(), [2]);
                drop(others);
                assert_idle(&set);
            }
        }
    }
}

#[test]
fn a_key_function_that_panics_costs_only_its_own_record() {
    let set = LockSet::new("keys");
    let keys = |&n: &u32| (0..2).map(move |i| if (n, i) == (2, 1) { panic!("no key") } else { i });
    let lock = || stream::iter(1..=3).lock_all_by(&set, keys);
    for mut task in [Task::new(lock().unlock()), Task::new(lock().process(8, ready))] {
        let guard = set.try_lock(0).unwrap();
        assert_eq!(panic_of(|| task.run()), "no key");
        drop(guard);
        task.nudge();
        assert_eq!((task.run(), task.has_ended), (vec![1, 3], true));
        assert_idle(&set);
    }
}

#[test]
fn a_section_that_panics_frees_its_key_and_the_rest_go_on() {
    let set = LockSet::new("keys");
    let work = |n: u32| if n == 1 { panic!("bad record") } else { n };
    let lock = || stream::iter(1..=3).lock_by(&set, |n| *n == 1);
    for mut task in [
        Task::new(lock().map(|locked| locked.map(work)).unlock()),
        Task::new(lock().process(8, |n| async move { work(n) })),
        Task::new(lock().process(8, |n| ready(work(n)))),
    ] {
        assert_eq!(panic_of(|| task.run()), "bad record");
        assert!(set.try_lock(true).is_some(), "even though the stream is kept");
        task.nudge();
        assert_eq!((task.run(), task.has_ended), (vec![2, 3], true));
        assert_idle(&set);
    }
}

#[test]
fn a_panic_under_a_guard_passes_the_key_on() {
    let set = LockSet::new("keys");
    let guard = set.try_lock(1).unwrap();
    let mut next = Task::new(stream::once(set.lock(1)).map(drop));
    assert_eq!(next.run(), []);
    panic_of(|| {
        let _guard = guard;
        panic!("bad record");
    });
    assert_eq!(next.run(), [()]);
    assert_idle(&set);
}

#[test]
#[should_panic = "polled again after a key's `Eq` panicked"]
fn a_lock_in_which_an_eq_panicked_says_so_instead_of_hanging() {
    let set = LockSet::new("keys");
    let keys = stream::iter([Touchy::Sound(1), Touchy::InEq, Touchy::Sound(2)]);
    let mut task = Task::new(keys.lock_by(&set, |key| *key).process(8, ready));
    panic_of(|| _ = task.next());
    task.nudge();
    task.run();
}
