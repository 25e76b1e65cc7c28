//! Deadlines pass on any executor, and when a set or a stream moves from one to another.

use std::future::{pending, ready};
use std::time::Duration;

use futures::channel::oneshot;
use futures::{FutureExt, StreamExt, stream};
use lockset::{Attempt, Reason};
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;

use crate::interfaces::*;
use crate::support::secs;

const BRIEF: Duration = Duration::from_millis(20);

in_interfaces!(all:
    a_wait_limit_is_kept_on_a_set_that_has_moved,
    a_wait_that_began_before_a_move_times_out
);
in_interfaces!(holds:
    a_holder_learns_of_its_loss_without_tokios_timers,
    a_lease_that_began_before_a_move_ends,
    a_move_does_not_end_a_lease_early
);
in_interfaces!(sections:
    a_section_that_began_before_a_move_is_cancelled_by_its_lease,
    a_back_off_that_began_before_a_move_ends
);
in_interfaces!(locks: a_drain_that_began_before_a_move_ends);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Paused,
    Real,
    WithoutTimers,
    WithoutTokio,
}

const KINDS: [Kind; 4] = [Kind::Paused, Kind::Real, Kind::WithoutTimers, Kind::WithoutTokio];

struct Executor(Option<Runtime>);

impl Executor {
    fn new(kind: Kind) -> Self {
        Self(match kind {
            Kind::Paused => {
                // Its clock is put far ahead of the others.
                let runtime = paused_runtime();
                runtime.block_on(async { tokio::time::sleep(secs(3600)).await });
                Some(runtime)
            }
            Kind::Real => Some(real_runtime()),
            Kind::WithoutTimers => Some(Builder::new_current_thread().build().unwrap()),
            Kind::WithoutTokio => None,
        })
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        match &self.0 {
            Some(runtime) => runtime.block_on(future),
            None => futures::executor::block_on(future),
        }
    }
}

/// Runs `before` on each kind of executor and then `after` on each, with a new set every time. The
/// first executor is either dropped in between, or left standing with nobody to drive it.
fn across_each_move<T: 'static>(
    rig: Rig,
    before: impl AsyncFn(&Rig) -> T + Send + 'static,
    after: impl AsyncFn(&Rig, T) + Send + 'static,
) {
    without_hanging(move || {
        for (from, to) in KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))) {
            for is_kept in [false, true] {
                println!("from {from:?} (kept: {is_kept}) to {to:?}");
                let first = Executor::new(from);
                let rig = first.block_on(async { Rig::new(rig.interface) });
                let carried = first.block_on(before(&rig));
                let _first = is_kept.then_some(first);
                Executor::new(to).block_on(after(&rig, carried));
            }
        }
    });
}

/// Polls a stream once. On a slow machine that may give its item, which is then put back.
fn started<T: Send + 'static>(mut outcomes: Outcomes<T>) -> Outcomes<T> {
    stream::iter(poll_once(&mut outcomes)).chain(outcomes).boxed()
}

fn brief_wait() -> Options {
    Options { max_wait: Some(BRIEF), ..<_>::default() }
}

fn lease(duration: Duration) -> Options {
    Options { lease: Some(duration), ..<_>::default() }
}

fn a_wait_limit_is_kept_on_a_set_that_has_moved(rig: Rig) {
    async fn time_out(rig: &Rig) {
        let (_stuck, start) = (rig.hold(7, &Options::default()), Instant::now());
        let outcome = rig.tokens(stream::iter([7]), &brief_wait()).next().await;
        assert_eq!(outcome, Some(Err(Reason::TimedOut)));
        assert!(start.elapsed() >= BRIEF, "it gave up after {:?}", start.elapsed());
    }
    across_each_move(rig, time_out, async |rig, ()| time_out(rig).await);
}

fn a_wait_that_began_before_a_move_times_out(rig: Rig) {
    across_each_move(
        rig,
        async |rig| {
            let stuck = rig.hold(7, &Options::default());
            (stuck, started(rig.tokens(stream::iter([7]), &brief_wait())))
        },
        async |_, (_stuck, mut waiting)| {
            assert_eq!(waiting.next().await, Some(Err(Reason::TimedOut)));
        },
    );
}

fn a_holder_learns_of_its_loss_without_tokios_timers(rig: Rig) {
    without_hanging(move || {
        for kind in [Kind::WithoutTimers, Kind::WithoutTokio] {
            Executor::new(kind).block_on(async {
                let hold = hold_briefly(&rig).await;
                hold.lost().await;
                assert!(hold.is_lost());
            });
        }
    });
}

/// A hold with a brief lease. A slow machine can use that up before the hold has been handed out.
async fn hold_briefly(rig: &Rig) -> Box<dyn Hold> {
    loop {
        if let Some(Ok(hold)) = rig.holds(stream::iter([7]), &lease(BRIEF)).next().await {
            return hold;
        }
    }
}

fn a_lease_that_began_before_a_move_ends(rig: Rig) {
    across_each_move(rig, hold_briefly, async |rig, hold| {
        hold.lost().await;
        assert!(rig.hold(7, &Options::default()).token() > hold.token());
    });
}

fn a_move_does_not_end_a_lease_early(rig: Rig) {
    across_each_move(
        rig,
        async |rig| rig.hold(7, &lease(secs(600))),
        async |rig, hold| {
            let outcome = rig.tokens(stream::iter([7]), &brief_wait()).next().await;
            assert_eq!((outcome, hold.is_lost()), (Some(Err(Reason::TimedOut)), false));
        },
    );
}

fn a_section_that_began_before_a_move_is_cancelled_by_its_lease(rig: Rig) {
    let hang = |_| pending::<Result<(), ()>>();
    across_each_move(
        rig,
        async move |rig| started(rig.sections(stream::iter([7]), &lease(BRIEF), hang)),
        async |_, mut hung| assert_eq!(hung.next().await, Some(Err(Reason::LeaseEnded))),
    );
}

fn a_back_off_that_began_before_a_move_ends(rig: Rig) {
    let options = Options { back_off: BRIEF, ..<_>::default() };
    let fail_twice = |attempt: Attempt| ready(if attempt.number() < 3 { Err(()) } else { Ok(()) });
    across_each_move(
        rig,
        async move |rig| started(rig.sections(stream::iter([7]), &options, fail_twice)),
        async |_, mut retrying| assert_eq!(retrying.next().await, Some(Ok(()))),
    );
}

fn a_drain_that_began_before_a_move_ends(rig: Rig) {
    across_each_move(
        rig,
        async |rig| {
            let (stuck, (stop, stopped)) = (rig.hold(7, &Options::default()), oneshot::channel());
            let signal = stopped.map(Result::unwrap).boxed().shared();
            let options = Options { drain: Some((signal, BRIEF)), ..<_>::default() };
            let waiting = started(rig.tokens(stream::iter([7]).chain(stream::pending()), &options));
            stop.send(()).unwrap();
            (stuck, started(waiting))
        },
        async |_, (_stuck, draining)| {
            assert_eq!(draining.collect::<Vec<_>>().await, [Err(Reason::Drained)]);
        },
    );
}
