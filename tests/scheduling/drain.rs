//! What a drain leaves, and what it says of each record.

use futures::channel::mpsc;
use futures::{StreamExt, stream};
use lockset::Reason::Drained;
use lockset::{LockStreamExt, Retry};

use crate::rig::*;
use crate::support::Outcome::*;
use crate::support::*;

in_interfaces!([sections, pairs]:
    a_lent_channel_keeps_what_a_drain_did_not_read,
    taking_the_input_back_ends_the_stream,
    a_record_that_never_ran_is_drained_with_no_attempts
);
in_interfaces!([sections]:
    a_record_that_is_cut_at_the_deadline_says_how_many_attempts_began,
    a_back_off_that_would_outlast_the_drain_ends_as_that_begins,
    a_back_off_that_begins_too_late_ends_at_once,
    a_back_off_that_ends_within_the_grace_is_waited_for
);

async fn a_lent_channel_keeps_what_a_drain_did_not_read(rig: Rig) {
    let (sender, receiver) = mpsc::unbounded();
    firsts(0..600).for_each(|record| sender.unbounded_send(record).unwrap());
    let (input, lender) = receiver.lend();
    let plan = Plan { drain: Some((1050, HOUR)), batch: 1, ..workers(1) };
    let mut records: Vec<_> = done(rig.run(input, plan, takes(100))).collect().await;
    assert_eq!(records.len() as u64, rig.metrics().received);
    // A Lock reads ahead to fill a chunk, or a round at its store.
    let ahead = if rig.is("store_pair") { 63 } else { 3 };
    assert!((11..=11 + ahead).contains(&records.len()), "{records:?} were read");

    let mut receiver = lender.take_back();
    receiver.close();
    records.extend(receiver.collect::<Vec<_>>().await);
    assert_eq!(records, Vec::from_iter(firsts(0..600)));
}

async fn taking_the_input_back_ends_the_stream(rig: Rig) {
    let (input, lender) = stream::iter([A1]).chain(stream::pending()).lend();
    let outputs = rig.run(input, workers(8), takes(10));
    let take_back = async {
        tokio::time::sleep(ms(500)).await;
        drop(lender.take_back());
    };
    // On a task of its own, the stream needs a wake-up of its own.
    let (count, ()) = tokio::join!(tokio::spawn(done(outputs).count()), take_back);
    assert_eq!((count.unwrap(), rig.now()), (1, 500));
}

fn draining() -> Plan {
    Plan { drain: Some((1000, 5000)), ..workers(8) }
}

async fn a_record_that_never_ran_is_drained_with_no_attempts(rig: Rig) {
    let _held = rig.hold(0..1).await;
    let outcomes = rig.outcomes(rig.run(spaced([A1, A2]), draining(), takes(10))).await;
    assert_eq!(outcomes, [(6000, Back(A1, Drained, 0)), (6000, Back(A2, Drained, 0))]);
}

async fn a_record_that_is_cut_at_the_deadline_says_how_many_attempts_began(rig: Rig) {
    let section = script(|record, attempt| match (record, attempt) {
        (B1, 1 | 2) => (10, Err(Retry::Yes)),
        _ => (HOUR, Ok(())),
    });
    let outcomes = rig.outcomes(rig.run(spaced([A1, B1, A2]), draining(), section)).await;
    let expected = [Back(A1, Drained, 1), Back(B1, Drained, 3), Back(A2, Drained, 0)];
    assert_eq!(outcomes, expected.map(|outcome| (6000, outcome)));
    rig.assert_idle().await;
}

/// The first attempt at `A1` fails after `length`, and asks for `delay`.
async fn backing_off(rig: &Rig, length: u64, delay: u64) -> Vec<(u64, Outcome)> {
    let section = script(move |record, attempt| match (record, attempt) {
        (A1, 1) => (length, Err(Retry::After(ms(delay)))),
        _ => (10, Ok(())),
    });
    let outcomes = rig.outcomes(rig.run(spaced([A1, A2]), draining(), section)).await;
    assert_eq!(outcomes.last().unwrap().0, rig.now(), "the stream outlasted its records");
    rig.assert_idle().await;
    outcomes
}

async fn a_back_off_that_would_outlast_the_drain_ends_as_that_begins(rig: Rig) {
    let expected = [(1000, Back(A1, Drained, 1)), (1000, Back(A2, Drained, 0))];
    assert_eq!(backing_off(&rig, 10, 6000).await, expected);
}

async fn a_back_off_that_begins_too_late_ends_at_once(rig: Rig) {
    let expected = [(2000, Back(A1, Drained, 1)), (2000, Back(A2, Drained, 0))];
    assert_eq!(backing_off(&rig, 2000, 4001).await, expected);
}

async fn a_back_off_that_ends_within_the_grace_is_waited_for(rig: Rig) {
    assert_eq!(backing_off(&rig, 10, 5000).await, [(5020, Done(A1)), (5030, Done(A2))]);
}
