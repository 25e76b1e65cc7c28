//! Keys on which nothing runs after a failure, until the caller resumes them.

use futures::channel::mpsc::{self, UnboundedSender};
use futures::{FutureExt, StreamExt, stream};
use lockset::Reason::HeldBack;
use lockset::{LockSet, LockStreamExt, Quota};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::Outcome::*;
use crate::support::*;

in_interfaces!([sections]:
    later_records_come_back_unrun_and_in_order_until_the_key_is_resumed,
    a_key_is_held_back_from_its_own_lock_only,
    a_key_is_held_back_only_while_its_lock_lasts,
    a_record_without_keys_holds_nothing_back,
    records_that_are_held_back_do_not_wait_for_their_pace,
    a_long_queue_comes_back_in_order
);
in_interfaces!([typed, chunks]: a_key_is_held_back_among_groups);

/// Sends `A1`, which fails, and then `later`. It returns once key A is held back.
async fn after_a_failure(
    rig: &Rig,
    plan: Plan,
    later: &[Record],
) -> (UnboundedSender<Record>, Items) {
    let (sender, receiver) = mpsc::unbounded();
    let mut outputs = rig.run(receiver, plan, fails_on(A1));
    sender.unbounded_send(A1).unwrap();
    let mut failed = next(&mut outputs).await.unwrap_err();
    later.iter().for_each(|record| sender.unbounded_send(*record).unwrap());
    quiet_for(&mut outputs, 90).await;
    assert!(failed.handle.holds_keys() && rig.held_back().is_empty());
    failed.handle.hold_back();
    assert!(!failed.handle.holds_keys());
    assert_eq!((settle(Err(failed)), rig.held_back()), (vec![Failed(A1, 1)], vec![A]));
    (sender, outputs)
}

/// What comes out within 100 ms.
async fn soon_out(rig: &Rig, outputs: &mut Items) -> Vec<Outcome> {
    let outcomes = rig.outcomes(outputs.take_until(sleep(ms(100)))).await;
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

fn unrun(record: Record) -> Outcome {
    Back(record, HeldBack, 0)
}

async fn later_records_come_back_unrun_and_in_order_until_the_key_is_resumed(rig: Rig) {
    let (sender, mut outputs) = after_a_failure(&rig, workers(8), &[A2, A3]).await;
    assert_eq!(soon_out(&rig, &mut outputs).await, [A2, A3].map(unrun));
    sleep(ms(HOUR)).await;
    [A4, B1].into_iter().for_each(|record| sender.unbounded_send(record).unwrap());
    assert_eq!(soon_out(&rig, &mut outputs).await, [unrun(A4), Done(B1)]);
    assert_eq!((rig.starts().len(), rig.metrics().held, rig.store.held()), (2, 0, 0));

    assert_eq!([B1.key, A, A].map(|key| rig.resume(key)), [false, true, false]);
    assert!(rig.held_back().is_empty());
    [A2, A3, A4].into_iter().for_each(|record| sender.unbounded_send(record).unwrap());
    assert_eq!(soon_out(&rig, &mut outputs).await, [A2, A3, A4].map(Done));
    rig.assert_idle().await;
}

async fn a_key_is_held_back_from_its_own_lock_only(rig: Rig) {
    let _first = after_a_failure(&rig, workers(8), &[]).await;
    assert_eq!(rig.outcomes(rig.run(spaced([A2]), workers(8), takes(10))).await, [(110, Done(A2))]);
    drop(rig.hold(0..1).await);
    assert_eq!(rig.held_back(), [A]);
}

async fn a_key_is_held_back_only_while_its_lock_lasts(rig: Rig) {
    drop(after_a_failure(&rig, workers(8), &[A2]).await);
    rig.assert_idle().await;
    assert_eq!((rig.held_back(), rig.resume(A), rig.starts().len()), (vec![], false, 1));
}

async fn a_record_without_keys_holds_nothing_back(rig: Rig) {
    let (sender, mut outputs) = after_a_failure(&rig, workers(8), &[A2]).await;
    let mut returned = next(&mut outputs).await.unwrap_err();
    rig.resume(A);
    returned.handle.hold_back();
    sender.unbounded_send(A3).unwrap();
    assert_eq!(soon_out(&rig, &mut outputs).await, [Done(A3)]);
}

async fn records_that_are_held_back_do_not_wait_for_their_pace(rig: Rig) {
    let plan = Plan { quota: Some(Quota::per_minute(1)), ..workers(8) };
    let (_sender, mut outputs) = after_a_failure(&rig, plan, &[A2, A3]).await;
    assert_eq!(soon_out(&rig, &mut outputs).await, [A2, A3].map(unrun));
}

async fn a_long_queue_comes_back_in_order(rig: Rig) {
    let later: Vec<_> = (2..3000).map(|number| record(A, number)).collect();
    let plan = Plan { max_waiting: Some(1000), ..workers(8) };
    let (_sender, mut outputs) = after_a_failure(&rig, plan, &later).await;
    assert!(soon_out(&rig, &mut outputs).await.into_iter().eq(later.into_iter().map(unrun)));
}

async fn a_key_is_held_back_among_groups(rig: Rig) {
    let plan = Plan { group: Some(|it| it.number % 2), max_per_group: Some(1), ..workers(8) };
    let (sender, mut outputs) = after_a_failure(&rig, plan, &[A2, A3, A4]).await;
    assert_eq!(soon_out(&rig, &mut outputs).await, [A2, A3, A4].map(unrun));
    [B1, B2].into_iter().for_each(|record| sender.unbounded_send(record).unwrap());
    assert_eq!(soon_out(&rig, &mut outputs).await, [B1, B2].map(Done));
}

/// Each letter of a name is a key, which is only read if it is in lower case. The first record
/// fails and is held back. Gives the records that came back unrun, and the keys that are held back.
async fn after_the_first_fails(names: &[&'static str]) -> (Vec<&'static str>, String) {
    let set = LockSet::new("test");
    let keys = |name: &&str| {
        name.to_uppercase().chars().filter(char::is_ascii_alphabetic).collect::<Vec<_>>()
    };
    let mut outputs = stream::iter(names.to_vec())
        .chain(stream::pending())
        .lock_all_by(&set, keys)
        .shared_if(|name, key| !name.contains(*key))
        .try_process(1, |name, _| {
            sleep(ms(10)).map(move |()| if name == names[0] { Err(()) } else { Ok(()) })
        })
        .on_failure(|_| async { lockset::AfterFailure::HoldBack });
    let mut back = Vec::new();
    for _ in names {
        if let Err(error) = next(&mut outputs).await {
            assert_eq!(error.reason(), Some(HeldBack));
            back.push(error.into_record().unwrap().settle());
        }
    }
    assert_eq!(back.remove(0), names[0]);
    let mut keys = set.held_back();
    keys.sort_unstable();
    assert!(keys.iter().all(|key| set.resume(key)));
    assert_eq!(set.metrics().keys, 0);
    (back, String::from_iter(keys))
}

#[tokio::test(start_paused = true)]
async fn every_key_of_a_record_is_held_back() {
    let outcome = after_the_first_fails(&["AB1", "A2", "C1", "B2"]).await;
    assert_eq!(outcome, (vec!["A2", "B2"], "AB".into()));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_held_back_holds_back_its_other_keys() {
    let outcome = after_the_first_fails(&["A1", "B1", "AB2", "BC3", "C4", "D1"]).await;
    assert_eq!(outcome, (vec!["AB2", "BC3", "C4"], "ABC".into()));
}

#[tokio::test(start_paused = true)]
async fn a_writer_holds_back_readers() {
    let outcome = after_the_first_fails(&["A1", "a2", "a3", "A4"]).await;
    assert_eq!(outcome, (vec!["a2", "a3", "A4"], "A".into()));
}

#[tokio::test(start_paused = true)]
async fn a_reader_holds_back_the_next_writer_and_what_follows_but_no_reader_before_it() {
    let outcome = after_the_first_fails(&["a1", "a2", "A3", "a4"]).await;
    assert_eq!(outcome, (vec!["A3", "a4"], "A".into()));
}

#[tokio::test(start_paused = true)]
async fn resuming_one_key_of_a_record_leaves_its_others_held_back() {
    let set = LockSet::new("test");
    let mut outputs = stream::iter(["AB", "A", "B"])
        .lock_all_by(&set, |name| name.chars())
        .try_process(8, |name, _| async move { if name == "AB" { Err(()) } else { Ok(name) } });
    next(&mut outputs).await.unwrap_err().into_record().unwrap().hold_back();
    assert!(set.resume(&'A'));
    assert_eq!(set.held_back(), ['B']);
    let rest: Vec<_> = soon(outputs.map(|item| item.map_err(|it| it.reason())).collect()).await;
    assert!(rest.len() == 2 && rest.contains(&Ok("A")) && rest.contains(&Err(Some(HeldBack))));
}
