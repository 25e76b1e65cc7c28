//! Wakers, destructors and callbacks run outside the set's mutex, so they may use the set.

use std::future::ready;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use futures::{FutureExt, StreamExt, stream};
use lockset::{Key, LockSet, LockStreamExt};

use crate::support::{Desk, INTERFACES, Task, assert_idle, without_hanging};

/// Takes the set's mutex when it is dropped, hashed or woken.
#[derive(Clone)]
struct Meddler(Arc<dyn Fn() + Send + Sync>);

impl Meddler {
    /// Also gives the number of times that it has done so.
    fn of<K: Key>(set: &LockSet<K>) -> (Self, Arc<AtomicUsize>) {
        let (set, visits) = (set.clone(), Arc::new(AtomicUsize::new(0)));
        let count = visits.clone();
        let visit = move || {
            set.metrics();
            count.fetch_add(1, Ordering::SeqCst);
        };
        (Self(Arc::new(visit)), visits)
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        self.0();
    }
}

impl Wake for Meddler {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

impl Hash for Meddler {
    fn hash<H: Hasher>(&self, _: &mut H) {
        self.0();
    }
}

impl PartialEq for Meddler {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Meddler {}

#[test]
fn a_waker_may_use_the_set_when_it_is_woken_replaced_or_dropped() {
    without_hanging(|| {
        let set = LockSet::new("keys");
        let lock = || stream::iter([1]).lock_by(&set, |n| *n);
        for is_granted in [true, false] {
            for mut waiter in [
                lock().map(drop).boxed(),
                lock().process(1, |_| ready(())).boxed(),
                set.lock(1).map(drop).into_stream().boxed(),
            ] {
                let mut holder = set.try_lock(1);
                let counts = [(); 2].map(|()| {
                    let (meddler, visits) = Meddler::of(&set);
                    let waker = Waker::from(Arc::new(meddler));
                    assert!(waiter.poll_next_unpin(&mut Context::from_waker(&waker)).is_pending());
                    visits
                });
                drop(holder.take_if(|_| is_granted));
                drop(waiter);
                let visits = counts.map(|visits| visits.load(Ordering::SeqCst));
                assert_eq!(visits, [1, 1 + usize::from(is_granted)]);
            }
        }
        assert_idle(&set);
    });
}

#[test]
fn a_key_may_use_the_set_when_it_is_hashed_or_dropped() {
    without_hanging(|| {
        for interface in INTERFACES {
            let set = LockSet::new("keys");
            let (meddler, _) = Meddler::of(&set);
            let key = |n: u32| (n, meddler.clone());
            let mut desk = Desk::new(interface, &set);
            for (id, keys) in [(1, &[1][..]), (2, &[1, 1, 2]), (3, &[1]), (4, &[2, 3])] {
                desk.offer(id, keys.iter().copied().map(key));
            }
            assert_eq!(desk.inside(), [1]);
            assert!(set.try_lock(key(1)).is_none());
            assert!(set.lock(key(1)).now_or_never().is_none());
            assert!(set.lock_all([key(1), key(9)]).max_waiting_per_key(1).blocking().is_err());
            assert!(set.unlock(&key(8), set.try_lock(key(8)).unwrap().detach()));
            desk.finish(1);
            assert_eq!(desk.inside(), [2]);
            drop(desk);
            assert_idle(&set);
            assert_eq!(Arc::strong_count(&meddler.0), 1, "every key has been dropped");
        }
    });
}

#[test]
fn records_outputs_and_callbacks_may_use_the_set() {
    without_hanging(|| {
        let set = LockSet::new("keys");
        let (meddler, _) = Meddler::of(&set);
        let lock = || {
            let records = stream::iter([1, 2, 2, 2, 1].map(|key| (key, meddler.clone())));
            let visit = meddler.clone();
            let key = |record: &(u32, Meddler)| record.clone().0;
            records.lock_by(&set, key).shared_if(move |_, _| {
                visit.0();
                false
            })
        };
        for mut task in [Task::new(lock().unlock()), Task::new(lock().process(8, ready))] {
            let _stuck = set.try_lock(1).unwrap();
            assert_eq!(task.next().map(|record| record.0), Some(2));
            drop(task);
        }
        assert_idle(&set);
        assert_eq!(Arc::strong_count(&meddler.0), 1, "every record has been dropped");
    });
}

#[test]
fn a_dropped_process_cancels_its_sections_before_their_keys_move_on() {
    struct Witness<'a>(&'a LockSet<u32>, &'a AtomicUsize);
    impl Drop for Witness<'_> {
        fn drop(&mut self) {
            self.1.fetch_add(usize::from(self.0.try_lock(1).is_none()), Ordering::SeqCst);
        }
    }
    let (set, saw_it_held) = (LockSet::new("keys"), AtomicUsize::new(0));
    let section = || async {
        let _witness = Witness(&set, &saw_it_held);
        std::future::pending::<()>().await;
    };
    let process = stream::iter([1, 1]).lock_by(&set, |n| *n).process(8, |_| section());
    assert_eq!(Task::new(process).run(), []);
    assert_eq!(set.metrics().cancelled, 2);
    assert_eq!(set.lock(1).run(section()).now_or_never(), None);
    assert_eq!(saw_it_held.load(Ordering::SeqCst), 2);
    assert_idle(&set);
}
