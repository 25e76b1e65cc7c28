//! Failures that are dealt with inside the operator.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures::{FutureExt, StreamExt};
use lockset::AfterFailure::{self, HoldBack, Settled, TryAgain};
use lockset::{Reason, Retry};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::Outcome::*;
use crate::support::*;

in_interfaces!([sections]:
    the_keys_are_held_during_the_handler_while_other_sections_go_on,
    the_handler_keeps_its_worker,
    the_handler_runs_once_the_retries_are_used_up,
    trying_again_goes_ahead_of_the_queue,
    holding_back_returns_the_record_and_those_behind_it,
    the_handler_gets_an_ended_lease_and_has_none_itself,
    an_attempt_after_the_handler_has_a_new_lease,
    the_checkpoint_passes_a_failure_only_once_the_handler_has_settled_it,
    the_checkpoint_stays_before_a_record_that_is_held_back,
    ordered_outputs_wait_for_the_handler_and_skip_what_it_settles,
    ordered_outputs_have_what_is_held_back_in_its_place,
    a_force_cancels_the_handler,
    a_forced_section_does_not_reach_the_handler,
    a_drain_waits_for_the_handler,
    a_drains_deadline_cancels_the_handler,
    dropping_the_stream_cancels_the_handler,
    a_panic_in_the_handler_reaches_the_caller_and_stops_the_checkpoint
);
in_interfaces!([chunks]: the_handler_gets_a_whole_chunk);
in_interfaces!([arrow, spawned_arrow]: the_handler_gets_a_whole_batch);

/// What the handler was given, and when.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<(u64, Outcome)>>>);

impl Calls {
    fn all(&self) -> Vec<(u64, Outcome)> {
        self.0.lock().unwrap().clone()
    }

    /// Whether the future of a call has yet to be dropped, with the stream that made it gone.
    fn is_running(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

/// A plan with a checkpoint, and a handler that answers after `length`.
fn handling(rig: &Rig, length: u64, answer: AfterFailure) -> (Plan, Calls) {
    let (rig, calls) = (rig.clone(), Calls::default());
    let log = calls.clone();
    let handler = callback(move |returned: Returned| {
        let log = log.clone();
        log.0.lock().unwrap().extend(returned.outcomes.iter().map(|it| (rig.now(), *it)));
        // Neither dropping the handler's clone nor settling it may free the keys.
        returned.handle.settle();
        sleep(ms(length)).map(move |()| (drop(log), answer).1)
    });
    (Plan { handler: Some(handler), has_checkpoint: true, ..workers(8) }, calls)
}

async fn the_keys_are_held_during_the_handler_while_other_sections_go_on(rig: Rig) {
    let (plan, calls) = handling(&rig, 500, Settled);
    let outputs = rig.run(timed([(0, A1), (1, A2), (100, B1)]), plan, fails_on(A1));
    assert_eq!(rig.outcomes(outputs).await, [(110, Done(B1)), (520, Done(A2))]);
    assert_eq!(calls.all(), [(10, Failed(A1, 1))]);
    rig.assert_idle().await;
}

async fn the_handler_keeps_its_worker(rig: Rig) {
    let plan = Plan { workers: 1, ..handling(&rig, 500, Settled).0 };
    let outputs = rig.run(spaced([A1, B1]), plan, fails_on(A1));
    assert_eq!(rig.outcomes(outputs).await, [(520, Done(B1))]);
}

async fn the_handler_runs_once_the_retries_are_used_up(rig: Rig) {
    let (plan, calls) = handling(&rig, 5, Settled);
    let section = script(|_, _| (10, Err(Retry::After(ms(100)))));
    assert_eq!(rig.run(spaced([A1]), Plan { retries: 2, ..plan }, section).count().await, 0);
    assert_eq!((calls.all(), rig.now()), (vec![(230, Failed(A1, 3))], 235));
}

async fn trying_again_goes_ahead_of_the_queue(rig: Rig) {
    let (plan, calls) = handling(&rig, 500, TryAgain);
    let section = script(|it, attempt| (10, if it == A1 && attempt < 3 { FAIL } else { Ok(()) }));
    let outcomes = rig.outcomes(rig.run(spaced([A1, A2]), plan, section)).await;
    assert_eq!(outcomes, [(1030, Done(A1)), (1040, Done(A2))]);
    assert_eq!(calls.all(), [(10, Failed(A1, 1)), (520, Failed(A1, 2))]);
    assert_eq!(rig.finished(), Some(1));
}

async fn holding_back_returns_the_record_and_those_behind_it(rig: Rig) {
    let (plan, calls) = handling(&rig, 500, HoldBack);
    let input = timed([(0, A1), (1, A2), (2, A3), (600, B1), (700, A4)]);
    let expected = [
        (510, Back(A1, Reason::HeldBack, 1)),
        (510, Back(A2, Reason::HeldBack, 0)),
        (510, Back(A3, Reason::HeldBack, 0)),
        (610, Done(B1)),
        (700, Back(A4, Reason::HeldBack, 0)),
    ];
    assert_eq!(rig.outcomes(rig.run(input, plan, fails_on(A1))).await, expected);
    assert_eq!((calls.all().len(), rig.starts()), (1, vec![(0, A1), (600, B1)]));
    rig.assert_idle().await;
}

async fn the_handler_gets_an_ended_lease_and_has_none_itself(rig: Rig) {
    let (plan, calls) = handling(&rig, 5000, Settled);
    let section = script(|record, _| (if record == A1 { HOUR } else { 10 }, Ok(())));
    let outputs = rig.run(spaced([A1, A2]), Plan { lease: Some(1000), ..plan }, section);
    assert_eq!(rig.outcomes(outputs).await, [(6010, Done(A2))]);
    assert_eq!(calls.all(), [(1000, Back(A1, Reason::LeaseEnded, 1))]);
}

async fn an_attempt_after_the_handler_has_a_new_lease(rig: Rig) {
    let (plan, calls) = handling(&rig, 5000, TryAgain);
    let section = script(|_, attempt| match attempt {
        1 => (10, FAIL),
        2 => (HOUR, Ok(())),
        _ => (900, Ok(())),
    });
    let outputs = rig.run(spaced([A1]), Plan { lease: Some(1000), ..plan }, section);
    assert_eq!(rig.outcomes(outputs).await, [(11_910, Done(A1))]);
    assert_eq!(calls.all(), [(10, Failed(A1, 1)), (6010, Back(A1, Reason::LeaseEnded, 2))]);
}

async fn the_checkpoint_passes_a_failure_only_once_the_handler_has_settled_it(rig: Rig) {
    let input = spaced([B1, A1, C1]).chain(futures::stream::pending());
    let mut outputs = rig.run(input, handling(&rig, 500, Settled).0, fails_on(A1));
    outputs.by_ref().take(2).count().await;
    quiet_for(&mut outputs, 490).await;
    assert_eq!(rig.finished(), Some(0));
    quiet_for(&mut outputs, 20).await;
    assert_eq!(rig.finished(), Some(2));
}

async fn the_checkpoint_stays_before_a_record_that_is_held_back(rig: Rig) {
    let outputs = rig.run(spaced([B1, A1, A2, C1]), handling(&rig, 500, HoldBack).0, fails_on(A1));
    let mut returned: Vec<_> = outputs.filter_map(async |item| item.err()).collect().await;
    assert_eq!((returned.len(), rig.finished()), (2, Some(0)));
    returned.remove(0).handle.settle();
    assert_eq!(rig.finished(), Some(1));
    drop(returned);
    assert_eq!(rig.finished(), Some(1));
}

async fn ordered_outputs_wait_for_the_handler_and_skip_what_it_settles(rig: Rig) {
    let plan = Plan { window: Some(3), ..handling(&rig, 500, Settled).0 };
    let outcomes = rig.outcomes(rig.run(spaced([A1, B1, A2, C1]), plan, fails_on(A1))).await;
    assert_eq!(outcomes, [(510, Done(B1)), (520, Done(A2)), (520, Done(C1))]);
    assert_eq!(rig.finished(), Some(3));
}

async fn ordered_outputs_have_what_is_held_back_in_its_place(rig: Rig) {
    let plan = Plan { window: Some(16), ..handling(&rig, 500, HoldBack).0 };
    let outcomes = rig.outcomes(rig.run(spaced([A1, B1, A2, C1]), plan, fails_on(A1))).await;
    let back = |record, attempts| Back(record, Reason::HeldBack, attempts);
    assert_eq!(outcomes, [back(A1, 1), Done(B1), back(A2, 0), Done(C1)].map(|it| (510, it)));
}

async fn a_force_cancels_the_handler(rig: Rig) {
    let (plan, calls) = handling(&rig, HOUR, Settled);
    let mut outputs = rig.run(spaced([A1, A2]), plan, fails_on(A1));
    quiet_for(&mut outputs, 100).await;
    rig.force(A);
    let expected = [(100, Back(A1, Reason::Forced, 1)), (110, Done(A2))];
    assert_eq!(rig.outcomes(outputs).await, expected);
    rig.assert_idle().await;
    assert!(!calls.is_running());
}

async fn a_forced_section_does_not_reach_the_handler(rig: Rig) {
    let (plan, calls) = handling(&rig, 5, Settled);
    let mut outputs = rig.run(spaced([A1]), plan, takes(HOUR));
    quiet_for(&mut outputs, 100).await;
    rig.force(A);
    assert_eq!(rig.outcomes(outputs).await, [(100, Back(A1, Reason::Forced, 1))]);
    assert_eq!(calls.all(), []);
}

async fn a_drain_waits_for_the_handler(rig: Rig) {
    let plan = Plan { drain: Some((100, 1000)), ..handling(&rig, 500, Settled).0 };
    let outputs = rig.run(timed([(0, A1), (1, A2), (200, B1)]), plan, fails_on(A1));
    assert_eq!(rig.outcomes(outputs).await, [(520, Done(A2))]);
    assert_eq!(rig.finished(), Some(1));
}

async fn a_drains_deadline_cancels_the_handler(rig: Rig) {
    let plan = Plan { drain: Some((100, 1000)), ..handling(&rig, HOUR, Settled).0 };
    let items: Vec<_> = rig.run(spaced([A1, A2]), plan, fails_on(A1)).collect().await;
    assert_eq!((rig.now(), rig.finished()), (1100, None));
    let outcomes: Vec<_> = items.into_iter().flat_map(settle).collect();
    assert_eq!(outcomes, [Back(A1, Reason::Drained, 1), Back(A2, Reason::Drained, 0)]);
    rig.assert_idle().await;
}

async fn dropping_the_stream_cancels_the_handler(rig: Rig) {
    let (plan, calls) = handling(&rig, HOUR, Settled);
    quiet_for(&mut rig.run(spaced([A1, A2]), plan, fails_on(A1)), 100).await;
    rig.assert_idle().await;
    assert_eq!((calls.is_running(), rig.finished(), rig.starts()), (false, None, vec![(0, A1)]));
}

async fn a_panic_in_the_handler_reaches_the_caller_and_stops_the_checkpoint(rig: Rig) {
    // One handler panics as it is called, and the other in its future.
    let handler = callback(|returned: Returned| {
        if returned.outcomes == [Failed(B1, 1)] {
            std::panic::resume_unwind(Box::new(B1));
        }
        sleep(ms(500)).map(|()| std::panic::resume_unwind(Box::new(A1)))
    });
    let plan = Plan { handler: Some(handler), has_checkpoint: true, ..workers(8) };
    let section = script(|record, _| (10, if record.number == 1 { FAIL } else { Ok(()) }));
    let mut outputs = rig.run(spaced([A1, B1, A2]), plan, section);
    for (at, record) in [(11, B1), (510, A1)] {
        let panic = AssertUnwindSafe(outputs.next()).catch_unwind().await.unwrap_err();
        assert_eq!((rig.now(), panic.downcast_ref()), (at, Some(&record)));
    }
    assert_eq!(rig.outcomes(outputs).await, [(520, Done(A2))]);
    assert_eq!(rig.finished(), None);
    rig.assert_idle().await;
}

async fn the_handler_gets_a_whole_chunk(rig: Rig) {
    let (plan, calls) = handling(&rig, 500, Settled);
    let input = timed([(0, A1), (0, A2), (0, A3), (100, A4)]);
    assert_eq!(rig.outcomes(rig.run(input, plan, fails_on(A1))).await, [(520, Done(A4))]);
    assert_eq!(calls.all(), [A1, A2, A3].map(|record| (10, Failed(record, 1))));
    assert_eq!(rig.finished(), Some(3));
}

async fn the_handler_gets_a_whole_batch(rig: Rig) {
    let (plan, calls) = handling(&rig, 500, HoldBack);
    let input = timed([(0, A1), (0, B1), (100, B2), (600, C1)]);
    let outcomes = rig.outcomes(rig.run(input, plan, fails_on(A1))).await;
    let back = |record, attempts| (510, Back(record, Reason::HeldBack, attempts));
    assert_eq!(outcomes, [back(A1, 1), back(B1, 1), back(B2, 0), (610, Done(C1))]);
    assert_eq!(calls.all(), [A1, B1].map(|record| (10, Failed(record, 1))));
}
