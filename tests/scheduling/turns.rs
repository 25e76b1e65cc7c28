//! Ready keys take turns, and so does the input.

use futures::{StreamExt, stream};

use crate::rig::*;
use crate::support::*;

in_interfaces!([sections, pairs]:
    a_quiet_key_waits_one_turn_of_the_others_whatever_their_backlog,
    keys_with_a_backlog_advance_together
);
in_interfaces!([typed, chunks, pair, store_pair]: an_endless_input_does_not_starve_a_released_record);

async fn a_quiet_key_waits_one_turn_of_the_others_whatever_their_backlog(rig: Rig) {
    let (quiet, arrival) = (record(100, 1), 1050);
    let backlog = (0..30_000).map(|n| record(n % 100, n / 100));
    let input = stream::iter(backlog).chain(timed([(arrival, quiet)]));
    let held = rig.hold(0..100).await;
    let mut outputs = done(rig.run(input, workers(8), takes(100))).boxed();
    quiet_for(&mut outputs, 10).await;
    assert_eq!(rig.metrics().waiting, 30_000);
    drop(held);

    while next(&mut outputs).await != quiet {}
    let took = rig.now() - arrival;
    assert!(took <= 1400, "it took {took} ms");
}

async fn keys_with_a_backlog_advance_together(rig: Rig) {
    let backlog = (0..20 * 40).map(|n| record(n / 40, n % 40));
    let held = rig.hold(0..20).await;
    let mut outputs = done(rig.run(stream::iter(backlog), workers(4), takes(100))).boxed();
    quiet_for(&mut outputs, 10).await;
    drop(held);
    assert_eq!(outputs.count().await, 800);

    let turn = if rig.is("chunks") { 4 } else { 1 };
    let mut started = [0; 20];
    for (at, record) in rig.starts() {
        assert_eq!(record.number, started[record.key as usize]);
        started[record.key as usize] += 1;
        let lead = started.iter().max().unwrap() - started.iter().min().unwrap();
        assert!(lead <= 2 * turn, "at {at} ms the keys had started {started:?}");
    }
}

async fn an_endless_input_does_not_starve_a_released_record(rig: Rig) {
    let input = stream::iter([A1].into_iter().chain(firsts(1..u64::MAX)));
    let held = rig.hold(0..1).await;
    let mut outputs = done(rig.run(input, workers(4), takes(100))).boxed();
    while rig.now() < 1000 {
        next(&mut outputs).await;
    }
    drop(held);
    while next(&mut outputs).await != A1 && rig.now() < 10_000 {}
    assert!(matches!(rig.starts_of(A1)[..], [1000..=1100]), "{:?}", rig.starts_of(A1));
}
