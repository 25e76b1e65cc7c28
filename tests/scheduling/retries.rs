//! How many workers retries take, and when they are due.

use futures::{StreamExt, stream};
use lockset::{Reason, Retry};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::Outcome::*;
use crate::support::*;

in_interfaces!([sections]:
    keys_that_always_fail_do_not_starve_healthy_ones,
    a_delay_that_was_asked_for_does_not_lengthen_the_next_back_off,
    a_delay_that_was_asked_for_uses_up_a_try,
    an_ended_lease_is_not_retried_by_default,
    an_ended_lease_can_be_retried_ahead_of_its_queue,
    ended_leases_use_up_the_policy,
    a_force_is_not_retried_as_an_ended_lease
);
in_interfaces!([typed, chunks]:
    retries_take_half_the_workers_while_first_attempts_wait,
    retries_take_every_worker_that_nothing_else_wants,
    a_single_worker_alternates_between_retries_and_first_attempts
);

async fn keys_that_always_fail_do_not_starve_healthy_ones(rig: Rig) {
    // Rows that are ready together share a batch and its fate, so for Arrow they come apart.
    let (gap, healthy_from) = if rig.is("arrow") { (1000, 400_000) } else { (0, 0) };
    let dead = firsts(0..300).map(|record| (record.key * gap, record));
    let healthy = (0..4500).map(|n| (healthy_from + n * 200, record(300 + n, 1)));
    let section = script(|it, _| if it.key < 300 { (5000, Err(Retry::Yes)) } else { (10, Ok(())) });
    let outputs = done(rig.run(timed(dead.chain(healthy)), workers(16), section));
    let finished = outputs.take_until(sleep(ms(healthy_from + 900_000))).count().await;
    assert!(finished >= 4500 * 99 / 100, "{finished} of 4500 finished");
    assert!(rig.starts_of(A1).len() >= 5, "the retries starved: {:?}", rig.starts_of(A1));
}

fn first_keys_fail(keys: u64) -> impl Work {
    script(move |it, _| (100, if it.key < keys { Err(Retry::After(ms(0))) } else { Ok(()) }))
}

async fn retries_take_half_the_workers_while_first_attempts_wait(rig: Rig) {
    let outputs = rig.run(stream::iter(firsts(0..u64::MAX)), workers(8), first_keys_fail(20));
    outputs.take_until(sleep(ms(3000))).count().await;
    let late: Vec<_> = rig.starts().into_iter().filter(|it| (1000..2000).contains(&it.0)).collect();
    let retries = late.iter().filter(|start| start.1.key < 20).count();
    assert_eq!((retries, late.len()), (40, 80));
}

async fn retries_take_every_worker_that_nothing_else_wants(rig: Rig) {
    let input = stream::iter(firsts(0..20)).chain(stream::pending());
    quiet_for(&mut rig.run(input, workers(8), first_keys_fail(20)), 3000).await;
    assert_eq!(rig.starts().iter().filter(|start| (1000..2000).contains(&start.0)).count(), 80);
}

async fn a_single_worker_alternates_between_retries_and_first_attempts(rig: Rig) {
    let outputs = rig.run(stream::iter(firsts(0..u64::MAX)), workers(1), first_keys_fail(2));
    outputs.take_until(sleep(ms(3000))).count().await;
    let is_retry: Vec<_> = rig.starts()[10..20].iter().map(|start| start.1.key < 2).collect();
    assert!(is_retry.windows(2).all(|two| two[0] != two[1]), "{:?}", rig.starts());
}

async fn a_delay_that_was_asked_for_does_not_lengthen_the_next_back_off(rig: Rig) {
    let section = script(|_, attempt| match attempt {
        1..=8 => (0, Err(Retry::After(ms(10)))),
        9 | 10 => (0, Err(Retry::Yes)),
        _ => (0, Ok(())),
    });
    assert_eq!(done(rig.run(spaced([A1]), workers(8), section)).count().await, 1);
    // The policy's arithmetic is in floats, and Tokio rounds a timer up to a millisecond.
    let gaps: Vec<_> = rig.starts_of(A1).windows(2).map(|two| two[1] - two[0]).collect();
    assert!(matches!(gaps[..], [10, 10, 10, 10, 10, 10, 10, 10, 100, 200 | 201]), "{gaps:?}");
}

async fn a_delay_that_was_asked_for_uses_up_a_try(rig: Rig) {
    let section = script(|_, _| (0, Err(Retry::After(ms(10)))));
    let outputs = rig.run(spaced([A1]), Plan { retries: 3, ..workers(8) }, section);
    assert_eq!(rig.outcomes(outputs).await, [(30, Failed(A1, 4))]);
}

fn a1_hangs(times: u32) -> impl Work {
    script(move |it, attempt| (if it == A1 && attempt <= times { HOUR } else { 10 }, Ok(())))
}

fn retrying_leases() -> Plan {
    Plan { lease: Some(1000), retries_ended_leases: true, ..workers(1) }
}

async fn an_ended_lease_is_not_retried_by_default(rig: Rig) {
    let outputs = rig.run(spaced([A1, A2]), Plan { lease: Some(1000), ..workers(8) }, a1_hangs(1));
    let expected = [(1000, Back(A1, Reason::LeaseEnded, 1)), (1010, Done(A2))];
    assert_eq!(rig.outcomes(outputs).await, expected);
}

async fn an_ended_lease_can_be_retried_ahead_of_its_queue(rig: Rig) {
    let outputs = rig.run(spaced([A1, A2, B1]), retrying_leases(), a1_hangs(1));
    assert_eq!(rig.outcomes(outputs).await, [(1010, Done(B1)), (1110, Done(A1)), (1120, Done(A2))]);
    assert_eq!(rig.metrics().expired, 1);
    rig.assert_idle().await;
}

async fn ended_leases_use_up_the_policy(rig: Rig) {
    let mut outputs =
        rig.run(spaced([A1, A2]), Plan { retries: 1, ..retrying_leases() }, a1_hangs(9));
    let returned = next(&mut outputs).await.unwrap_err();
    assert!(returned.handle.holds_keys());
    assert_eq!((rig.now(), settle(Err(returned))), (2100, vec![Back(A1, Reason::LeaseEnded, 2)]));
    assert_eq!(rig.outcomes(outputs).await, [(2110, Done(A2))]);
}

async fn a_force_is_not_retried_as_an_ended_lease(rig: Rig) {
    let mut outputs = rig.run(spaced([A1, A2]), retrying_leases(), a1_hangs(9));
    quiet_for(&mut outputs, 1500).await;
    rig.force(A);
    let expected = [(1500, Back(A1, Reason::Forced, 2)), (1510, Done(A2))];
    assert_eq!(rig.outcomes(outputs).await, expected);
}
