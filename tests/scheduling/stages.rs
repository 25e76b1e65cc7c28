//! Two Locks on one set, of which the first feeds the second.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt};
use tokio::time::sleep;

use crate::rig::*;
use crate::support::*;

in_interfaces!([process, chunks, arrow, spawned, spawned_arrow, store, pairs]:
    two_stages_finish_though_the_second_fills,
    two_stages_read_a_bounded_way_ahead_of_a_stuck_key
);
in_interfaces!([process, chunks, arrow, spawned, spawned_arrow, store]:
    two_stages_finish_though_the_window_of_the_second_fills
);

in_interfaces!([process, chunks, arrow, spawned, store]:
    three_stages_finish_though_the_last_is_full_and_the_middle_is_empty,
    two_stages_finish_with_a_lock_on_another_set_between_them,
    a_drain_of_the_second_stage_lets_the_first_finish_what_it_has
);

/// Records on 100 keys in turn, and how many have been read.
fn counted(records: u64) -> (impl Source, Arc<AtomicU64>) {
    let read = Arc::new(AtomicU64::new(0));
    let counter = read.clone();
    let input = stream::iter(0..records).map(move |n| {
        counter.fetch_add(1, Ordering::Relaxed);
        record(n % 100, n / 100)
    });
    (input, read)
}

/// Checks that every record comes out in its key's order, and returns the most that were inside.
async fn most_inside(outputs: impl Source, read: &AtomicU64, records: u64) -> u64 {
    let (mut outputs, mut numbers, mut most) = (outputs.boxed(), [0; 100], 0);
    for finished in 0..records {
        let Record { key, number } = next(&mut outputs).await;
        assert_eq!(number, numbers[key as usize]);
        numbers[key as usize] += 1;
        most = most.max(read.load(Ordering::Relaxed) - finished);
    }
    assert_eq!(soon(outputs.next()).await, None);
    most
}

#[tokio::test(start_paused = true)]
async fn two_stages_finish_with_more_records_than_the_default_buffer() {
    let (set, (input, read)) = (LockSet::new("test"), counted(66_000));
    let section = |record| async move {
        sleep(ms(1)).await;
        record
    };
    let first = input.lock_by(&set, |record| record.key).process(256, section);
    let second = first.lock_by(&set, |record| record.key).process(256, section);
    most_inside(second, &read, 66_000).await;
    assert_eq!((set.metrics().released, set.metrics().keys), (132_000, 0));
}

fn small() -> Plan {
    Plan { max_waiting: Some(200), batch: 50, ..workers(256) }
}

/// Two buffers and sets of workers, and the outputs that wait behind a spawned Lock.
fn bound(rig: &Rig) -> u64 {
    if rig.is("spawned") { 2500 } else { 1500 }
}

async fn two_stages_finish_though_the_second_fills(rig: Rig) {
    let (input, read) = counted(6000);
    let second = rig.run(done(rig.run(input, small(), takes(1))), small(), takes(3));
    let most = most_inside(done(second), &read, 6000).await;
    // A spawned Lock keeps 1,024 outputs, however many rows each has.
    assert!(most <= bound(&rig) || rig.is("spawned_arrow"), "{most} records were inside");
    rig.assert_idle().await;
}

async fn two_stages_finish_though_the_window_of_the_second_fills(rig: Rig) {
    let (input, read) = counted(2000);
    let first = done(rig.run(input, workers(256), takes(1)));
    let second = rig.run(first, Plan { window: Some(1024), ..workers(256) }, takes(1));
    most_inside(done(second), &read, 2000).await;
    rig.assert_idle().await;
}

async fn two_stages_read_a_bounded_way_ahead_of_a_stuck_key(rig: Rig) {
    let (input, read) = counted(1_000_000);
    let section = script(|record, _| (if record.number < 3 { 1 } else { HOUR }, Ok(())));
    let second = rig.run(done(rig.run(input, small(), takes(1))), small(), section);
    let finished = done(second).take_until(sleep(ms(60_000))).count().await as u64;
    let inside = read.load(Ordering::Relaxed) - finished;
    assert!(finished >= 100 && inside <= bound(&rig), "{finished} finished, {inside} are inside");
}

async fn three_stages_finish_though_the_last_is_full_and_the_middle_is_empty(rig: Rig) {
    let (input, read) = counted(600);
    let first = done(rig.run(input, workers(256), takes(10)));
    let second = done(rig.run(first, workers(256), takes(1)));
    let third = rig.run(second, Plan { max_waiting: Some(1), ..workers(256) }, takes(1));
    most_inside(done(third), &read, 600).await;
    rig.assert_idle().await;
}

async fn two_stages_finish_with_a_lock_on_another_set_between_them(rig: Rig) {
    let (input, read) = counted(8000);
    let first = done(rig.run(input, workers(256), takes(1)));
    let between = first.lock_by(&LockSet::new("other"), |record| record.key).unlock();
    let last = rig.run(between, Plan { window: Some(1024), ..workers(256) }, takes(1));
    most_inside(done(last), &read, 8000).await;
    rig.assert_idle().await;
}

async fn a_drain_of_the_second_stage_lets_the_first_finish_what_it_has(rig: Rig) {
    let first = done(rig.run(spaced([A1, A2, A3]), Plan { chunk: 1, ..workers(8) }, takes(100)));
    let second = rig.run(first, Plan { drain: Some((150, HOUR)), ..workers(8) }, takes(10));
    assert_eq!(rig.outcomes(second).await[0], (310, Outcome::Done(A1)));
    assert!(rig.now() <= 330, "it ended at {} ms", rig.now());
}
