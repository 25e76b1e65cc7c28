//! A grant that is lost before its owner has seen it is never handed out as held.

use std::future::ready;

use futures::{FutureExt, StreamExt, stream};
use lockset::{Attempt, Forced, Reason};
use tokio::time::sleep;

use crate::interfaces::{Options, Outcomes, Rig, paused_runtime, poll_once};
use crate::support::*;

in_interfaces!(holds: a_grant_whose_lease_ends_unseen_is_refused);
in_interfaces!(all: a_grant_that_is_forced_unseen_is_refused);
in_interfaces!(sections:
    a_lease_does_not_run_before_the_section_has_started,
    a_retry_that_is_due_does_not_start_once_its_key_is_forced
);

/// A stream whose one record has been granted key 7 since it was last polled.
fn granted_unseen(rig: &Rig, options: &Options) -> Outcomes<u64> {
    let first = rig.hold(7, &Options::default());
    let mut tokens = rig.tokens(stream::iter([7]), options);
    assert_pending(&mut tokens);
    drop(first);
    assert_eq!((rig.metrics().held, rig.metrics().waiting), (1, 0));
    tokens
}

fn a_grant_whose_lease_ends_unseen_is_refused(rig: Rig) {
    paused_runtime().block_on(async {
        let mut tokens = granted_unseen(&rig, &Options { lease: Some(secs(5)), ..<_>::default() });
        sleep(secs(6)).await;
        assert_eq!(next(&mut tokens).await, Err(Reason::LeaseEnded));
        assert_eq!(rig.metrics().held, 0);
    });
}

fn a_grant_that_is_forced_unseen_is_refused(rig: Rig) {
    paused_runtime().block_on(async {
        let mut tokens = granted_unseen(&rig, &Options::default());
        assert_eq!(rig.force(7), Forced::Released);
        let successor = rig.hold(7, &Options::default());
        assert_eq!(next(&mut tokens).await, Err(Reason::Forced));
        assert!(!successor.is_lost());
    });
}

fn a_lease_does_not_run_before_the_section_has_started(rig: Rig) {
    paused_runtime().block_on(async {
        let mut tokens = granted_unseen(&rig, &Options { lease: Some(secs(5)), ..<_>::default() });
        sleep(secs(6)).await;
        assert_eq!(rig.metrics().held, 1);
        assert!(next(&mut tokens).await.is_ok());
    });
}

fn a_retry_that_is_due_does_not_start_once_its_key_is_forced(rig: Rig) {
    paused_runtime().block_on(async {
        let section = |attempt: Attempt| {
            assert_eq!(attempt.number(), 1, "it started without its key");
            ready(Err::<(), _>(()))
        };
        let options = Options { back_off: secs(5), ..<_>::default() };
        let mut outcomes = rig.sections(stream::iter([7]), &options, section);
        assert_eq!(poll_once(&mut outcomes), None);
        sleep(secs(6)).await;
        assert_eq!(rig.force(7), Forced::Cancelling);
        assert_eq!(next(&mut outcomes).await, Err(Reason::Forced));
    });
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_be_refused_asks_again_when_its_lease_ends_unseen() {
    let set = set();
    for request in [set.lock('A'), set.lock('A').shared(), set.lock_all(['A', 'B'])] {
        let late = request.lease(secs(5)).enqueue();
        sleep(secs(6)).await;
        let between = set.try_lock('A').unwrap().token();
        let guard = soon(late).await;
        assert!(!guard.is_lost() && guard.token() > between);
        // The new grant has a whole lease.
        sleep(secs(4)).await;
        assert!(guard.unlock());
    }
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_be_refused_waits_for_whoever_took_its_key_by_force() {
    let set = set();
    let mut late = set.lock('A').enqueue();
    assert_eq!(set.force_release(&'A', None), Forced::Released);
    let successor = set.try_lock('A').unwrap();
    assert!((&mut late).now_or_never().is_none());
    drop(successor);
    assert!(soon(late).await.unlock());
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_guards_section_does_not_start_on_a_grant_that_was_forced_unseen() {
    let set = set();
    let first = set.lock('A').await;
    let mut run = Box::pin(set.lock('A').run(ready("it ran")));
    assert!((&mut run).now_or_never().is_none());
    drop(first);
    assert_ne!(set.force_release(&'A', None), Forced::NotHeld);
    assert_eq!(soon(run).await, Err(Reason::Forced));
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_record_inside_a_lock_without_an_error_port_keeps_its_key_against_force() {
    let set = set();
    let is_held = || set.try_lock('A').is_none();
    let lock = || lock(&set, names(["A1"]));
    let streams = [
        lock().map(|locked| !locked.guard().is_lost()).boxed_local(),
        lock().process(1, |_| ready(is_held())).boxed_local(),
        lock().in_chunks(4).process(1, |_| ready(is_held())).boxed_local(),
    ];
    for mut was_held in streams {
        let first = set.lock('A').await;
        assert_pending(&mut was_held);
        drop(first);
        let forced = set.force_release(&'A', None);
        assert!(next(&mut was_held).await, "it came out without its key");
        assert_eq!(forced, Forced::NotCancellable);
    }
    assert_idle(&set);
}
