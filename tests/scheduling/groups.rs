//! Tenants take turns before their keys do.

use futures::{FutureExt, StreamExt, stream};
use lockset::{AfterFailure, Quota, Reason, Retry};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::Outcome::*;
use crate::support::*;

in_interfaces!([typed, chunks, pair, store_pair]:
    a_tenant_with_ten_thousand_busy_keys_delays_another_by_one_turn,
    tenants_get_equal_turns_whatever_their_number_of_keys,
    the_keys_of_a_tenant_take_turns,
    a_key_keeps_its_order_across_tenants,
    the_search_for_quiet_tenants_stops_at_the_buffers_limit,
    a_lease_does_not_run_while_its_record_waits_for_a_turn,
    a_tenant_that_waits_for_its_pace_delays_no_other
);
in_interfaces!([typed, chunks]:
    a_tenant_whose_sections_hang_takes_no_more_workers_than_its_cap,
    without_groups_the_cap_covers_every_record,
    a_record_that_backs_off_does_not_count_against_the_cap,
    retries_count_against_the_cap,
    the_retries_of_tenants_take_turns,
    every_way_for_a_section_to_end_makes_room_under_the_cap,
    a_handler_counts_against_the_cap,
    a_drain_finishes_what_waits_for_a_turn_or_hands_it_back_in_order,
    dropping_the_stream_frees_the_keys_that_wait_for_a_turn
);
in_interfaces!([chunks]: a_chunk_is_one_turn);

/// The first key of the second tenant.
const SMALL: u64 = 100_000;
const S1: Record = record(SMALL, 1);

fn tenant(record: Record) -> u64 {
    record.key / SMALL
}

fn fair(count: usize) -> Plan {
    Plan { group: Some(tenant), ..workers(count) }
}

fn capped(limit: usize) -> Plan {
    Plan { max_per_group: Some(limit), ..fair(8) }
}

fn order(rig: &Rig) -> Vec<Record> {
    rig.starts().into_iter().map(|start| start.1).collect()
}

async fn a_tenant_with_ten_thousand_busy_keys_delays_another_by_one_turn(rig: Rig) {
    let large = (0..20_000).map(|n| record(n % 10_000, n / 10_000));
    let late = record(SMALL, 2);
    let input = stream::iter(large.chain([S1])).chain(timed([(1050, late)]));
    let mut outputs = done(rig.run(input, fair(1), takes(100))).boxed();
    while next(&mut outputs).await != late {}
    let starts = (rig.starts_of(S1)[0], rig.starts_of(late)[0]);
    // The pair reads only when it is polled, and a store's answer then takes until the next poll.
    let latest = if rig.is("store_pair") { 1300 } else { 1200 };
    assert!(starts.0 <= 100 && starts.1 <= latest, "{starts:?}");
}

async fn tenants_get_equal_turns_whatever_their_number_of_keys(rig: Rig) {
    let input = firsts(0..1000).chain(firsts(SMALL..SMALL + 100));
    let input = stream::iter(input.chain(firsts(2 * SMALL..2 * SMALL + 20)));
    assert_eq!(done(rig.run(input, fair(3), takes(100))).count().await, 1120);
    let turns = |id| order(&rig)[..60].iter().filter(|record| tenant(**record) == id).count();
    assert_eq!([0, 1, 2].map(turns), [20, 20, 20]);
    assert_eq!(rig.now(), 37_400, "a worker was idle");
    rig.assert_idle().await;
}

async fn the_keys_of_a_tenant_take_turns(rig: Rig) {
    let input = stream::iter([A1, A2, A3, B1, B2, C1]);
    rig.run(input, Plan { chunk: 1, ..fair(1) }, takes(100)).count().await;
    assert_eq!(order(&rig), [A1, B1, C1, A2, B2, A3]);
}

async fn a_key_keeps_its_order_across_tenants(rig: Rig) {
    let input = stream::iter((0..300).map(|n| record(n % 3, n / 3)));
    let plan = Plan { group: Some(|record| record.number % 7), ..workers(2) };
    assert_eq!(done(rig.run(input, plan, takes(10))).count().await, 300);
    for key in 0..3 {
        let numbers = order(&rig).into_iter().filter(|it| it.key == key).map(|it| it.number);
        assert!(numbers.eq(0..100));
    }
    rig.assert_idle().await;
}

async fn the_search_for_quiet_tenants_stops_at_the_buffers_limit(rig: Rig) {
    let plan = Plan { max_waiting: Some(500), ..fair(4) };
    quiet_for(&mut rig.run(stream::iter(firsts(0..SMALL)), plan, takes(HOUR)), 1000).await;
    let read = rig.metrics().received;
    assert!((500..=504).contains(&read), "{read} were read");
}

async fn a_lease_does_not_run_while_its_record_waits_for_a_turn(rig: Rig) {
    let plan = Plan { lease: Some(150), ..fair(1) };
    assert_eq!(done(rig.run(stream::iter(firsts(0..50)), plan, takes(100))).count().await, 50);
    assert_eq!((rig.now(), rig.metrics().expired), (5000, 0));
}

async fn a_tenant_that_waits_for_its_pace_delays_no_other(rig: Rig) {
    let plan = Plan { quota: Some(Quota::per_second(1)), ..fair(1) };
    rig.run(timed([(0, A1), (50, A2), (500, S1)]), plan, takes(10)).count().await;
    assert_eq!(rig.starts(), [(0, A1), (500, S1), (1000, A2)]);
}

async fn a_tenant_whose_sections_hang_takes_no_more_workers_than_its_cap(rig: Rig) {
    let input =
        stream::iter(firsts(0..100)).chain(timed(firsts(SMALL..SMALL + 6).map(|it| (50, it))));
    let section = script(|record, _| (if tenant(record) == 0 { HOUR } else { 100 }, Ok(())));
    done(rig.run(input, capped(3), section)).take(6).count().await;
    let times: Vec<_> = rig.starts().into_iter().map(|(at, it)| (at, tenant(it))).collect();
    assert_eq!(times, [[(0, 0); 3], [(50, 1); 3], [(150, 1); 3]].concat());
}

async fn without_groups_the_cap_covers_every_record(rig: Rig) {
    let plan = Plan { max_per_group: Some(2), ..workers(8) };
    rig.run(stream::iter([A1, B1, S1]), plan, takes(100)).count().await;
    assert_eq!(rig.starts(), [(0, A1), (0, B1), (100, S1)]);
}

fn a1_fails_once(others: u64) -> impl Work {
    script(move |record, attempt| match (record, attempt) {
        (A1, 1) => (10, Err(Retry::Yes)),
        _ => (others, Ok(())),
    })
}

async fn a_record_that_backs_off_does_not_count_against_the_cap(rig: Rig) {
    rig.run(spaced([A1, A2, B1]), capped(1), a1_fails_once(10)).count().await;
    assert_eq!(rig.starts(), [(0, A1), (10, B1), (110, A1), (120, A2)]);
}

async fn retries_count_against_the_cap(rig: Rig) {
    let input = timed([(0, A1), (1, B1), (600, C1)]);
    rig.run(input, capped(1), a1_fails_once(500)).count().await;
    assert_eq!(rig.starts(), [(0, A1), (10, B1), (510, A1), (1010, C1)]);
}

async fn the_retries_of_tenants_take_turns(rig: Rig) {
    let input = stream::iter(firsts(0..200)).chain(timed([(10_000, S1)]));
    let section = script(|record, attempt| {
        (10, if record == S1 && attempt == 5 { Ok(()) } else { Err(Retry::After(ms(0))) })
    });
    let mut outputs = rig.run(input, fair(1), section);
    assert_eq!(next(&mut outputs).await.unwrap(), [S1]);
    assert!(rig.now() <= 10_150, "its attempts began at {:?}", rig.starts_of(S1));
}

async fn every_way_for_a_section_to_end_makes_room_under_the_cap(rig: Rig) {
    let section = script(|record, _| match record {
        A1 | B1 => (HOUR, Ok(())),
        C1 => (10, FAIL),
        _ => (10, Ok(())),
    });
    let plan = Plan { lease: Some(1000), ..capped(1) };
    let mut outputs = rig.run(spaced(firsts(0..4)), plan, section);
    quiet_for(&mut outputs, 500).await;
    rig.force(A);
    let expected = [
        (500, Back(A1, Reason::Forced, 1)),
        (1500, Back(B1, Reason::LeaseEnded, 1)),
        (1510, Failed(C1, 1)),
        (1520, Done(record(3, 1))),
    ];
    assert_eq!(rig.outcomes(outputs).await, expected);
    rig.assert_idle().await;
}

async fn a_handler_counts_against_the_cap(rig: Rig) {
    let handler = Some(callback(|_| sleep(ms(500)).map(|()| AfterFailure::Settled)));
    let input = timed([(0, A1), (1, B1), (100, S1)]);
    rig.run(input, Plan { handler, ..capped(1) }, fails_on(A1)).count().await;
    assert_eq!(rig.starts(), [(0, A1), (100, S1), (510, B1)]);
}

async fn a_drain_finishes_what_waits_for_a_turn_or_hands_it_back_in_order(rig: Rig) {
    let input = stream::iter(firsts(0..6).chain([S1])).chain(stream::pending());
    let plan = Plan { drain: Some((50, 200)), ..capped(1) };
    let mut outcomes = rig.outcomes(rig.run(input, plan, takes(100))).await;
    let drained = firsts(2..6).map(|it| (250, Back(it, Reason::Drained, (it == C1).into())));
    assert_eq!(outcomes.split_off(3), Vec::from_iter(drained));
    let finished = [(100, Done(A1)), (100, Done(S1)), (200, Done(B1))];
    assert!(finished.iter().all(|it| outcomes.contains(it)), "{outcomes:?}");
    rig.assert_idle().await;
}

async fn dropping_the_stream_frees_the_keys_that_wait_for_a_turn(rig: Rig) {
    let mut outputs = rig.run(stream::iter(firsts(0..100)), capped(2), takes(HOUR));
    quiet_for(&mut outputs, 10).await;
    assert_eq!(rig.metrics().held, 100);
    drop(outputs);
    rig.assert_idle().await;
    assert_eq!((rig.metrics().cancelled, rig.starts().len()), (100, 2));
}

async fn a_chunk_is_one_turn(rig: Rig) {
    let large = (0..12).map(|n| record(n % 3, n / 3));
    let input = stream::iter(large.chain((0..8).map(|n| record(SMALL, n))));
    let chunks = rig.run(input, fair(1), takes(100)).map(Result::unwrap);
    let turns: Vec<_> = chunks.map(|chunk| (chunk[0].key, chunk.len())).collect().await;
    assert_eq!(turns, [(0, 4), (SMALL, 4), (1, 4), (SMALL, 4), (2, 4)]);
}
