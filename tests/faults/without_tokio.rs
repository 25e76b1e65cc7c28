//! These run on the real clock, so they check what happens and not when.

use std::future::pending;
use std::time::Duration;

use futures::StreamExt;
use futures::executor::block_on;
use lockset::Reason;
use lockset::backon::ConstantBuilder;

use crate::support::*;

const BRIEF: Duration = Duration::from_millis(10);

#[test]
fn a_lease_ends_for_a_thread_that_is_blocked_on_its_key() {
    let set = set();
    let first = set.lock('A').lease(BRIEF).blocking();
    let second =
        std::thread::scope(|scope| scope.spawn(|| set.lock('A').blocking()).join()).unwrap();
    assert!(second.token() > first.token() && !first.unlock());
    assert_eq!(set.lock('A').max_wait(BRIEF).blocking().unwrap_err(), Reason::TimedOut);
}

#[test]
fn blocking_guards_exclude_each_other() {
    let (set, total) = (set(), std::sync::Mutex::new(0));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..200 {
                    let _guard = set.lock('A').blocking();
                    let read = *total.lock().unwrap();
                    std::thread::yield_now();
                    *total.lock().unwrap() = read + 1;
                }
            });
        }
    });
    assert_eq!(total.into_inner().unwrap(), 800);
}

#[test]
fn a_lease_ends_in_the_pair() {
    let set = set();
    let _guard = set.lock('A').lease(BRIEF).blocking();
    let locked = block_on(lock(&set, names(["A1"])).lease(BRIEF * 50).next()).unwrap().unwrap();
    block_on(locked.guard().lost());
    assert_idle(&set);
}

#[test]
fn retries_leases_and_drains_work_in_process() {
    let set = set();
    let mut process = lock(&set, names(["A1"]))
        .lease(BRIEF)
        .try_process(1, async |_, attempt| match attempt.number() {
            1 | 2 => Err::<(), _>(()),
            _ => pending().await,
        })
        .retry(ConstantBuilder::new().with_delay(BRIEF), |()| true);
    let error = block_on(process.next()).unwrap().unwrap_err();
    assert_eq!(error.reason(), Some(Reason::LeaseEnded));

    let (stop, stopped) = futures::channel::oneshot::channel();
    let mut waiting = lock(&set, names(["A2"])).drain_on(stopped, BRIEF).process(1, async |_| ());
    assert_pending(&mut waiting);
    stop.send(()).unwrap();
    let drained = block_on(waiting.next()).unwrap().map_err(settle);
    assert_eq!(drained, back("A2", Reason::Drained));
}
