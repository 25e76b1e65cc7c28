use futures::{StreamExt, stream};
use lockset::{Checkpoint, LockSet, LockStreamExt};
use tokio::time::sleep;

use crate::support::*;

/// Runs records of (position, seconds), and gives the checkpoint after each output.
async fn progress(checkpoint: Checkpoint, records: &[(u64, u64)]) -> Vec<Option<u64>> {
    let process = stream::iter(records.iter().copied())
        .chain(stream::pending())
        .lock_by(&LockSet::new("test"), |record| *record)
        .process(8, |record| sleep(secs(record.1)))
        .checkpoint(&checkpoint, |record| record.0);
    soon(process.take(records.len()).map(|()| checkpoint.position()).collect()).await
}

#[tokio::test(start_paused = true)]
async fn positions_may_skip() {
    let records = [(10, 2), (15, 4), (16, 1), (40, 3)];
    let seen = progress(Checkpoint::for_unique_positions(), &records).await;
    assert_eq!(seen, [None, Some(10), Some(10), Some(40)]);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_position_is_reached_when_all_its_records_are_known_to_have_finished() {
    let seen = progress(Checkpoint::new(), &[(0, 1), (0, 3), (7, 2), (7, 4), (9, 5)]).await;
    assert_eq!(seen, [None, None, Some(0), Some(7), Some(7)]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_handed_back_is_unfinished_until_it_is_settled() {
    for settles in [true, false] {
        let (set, checkpoint) = (LockSet::new("test"), Checkpoint::new());
        let _stuck = set.lock(4).await;
        let process = stream::iter(1..=5)
            .lock_by(&set, |n| *n)
            .max_wait(secs(5))
            .try_process(8, async |n, _| if n == 2 { Err(()) } else { Ok(()) })
            .checkpoint(&checkpoint, |n| *n);
        let mut errors: Vec<_> = soon(process.filter_map(async |item| item.err()).collect()).await;
        let (refused, failed) = (errors.pop().unwrap(), errors.pop().unwrap());
        assert_eq!(checkpoint.position(), Some(1));
        settle(failed);
        assert_eq!(checkpoint.position(), Some(3));
        let refused = refused.into_record().unwrap();
        assert_eq!(if settles { refused.settle() } else { refused.into_inner() }, 4);
        assert_eq!(checkpoint.position(), Some(if settles { 5 } else { 3 }));
    }
}

#[tokio::test(start_paused = true)]
async fn outputs_that_were_never_yielded_are_not_finished() {
    let checkpoint = Checkpoint::for_unique_positions();
    let mut process = stream::iter(1..=5)
        .lock_by(&LockSet::new("test"), |n| *n)
        .process(8, async |n| n)
        .checkpoint(&checkpoint, |n| *n);
    assert_eq!(next(&mut process).await, 1);
    drop(process);
    assert_eq!(checkpoint.position(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_drain_stops_short_of_what_it_hands_back_and_of_a_position_that_it_may_have_split() {
    for (last_takes, expected) in [(1, 2), (60, 1)] {
        let checkpoint = Checkpoint::new();
        let process = stream::iter([(1, 1), (2, last_takes), (3, 1)])
            .chain(stream::pending())
            .lock_by(&LockSet::new("test"), |record| record.0)
            .drain_on(sleep(secs(2)), secs(5))
            .process(8, |record| sleep(secs(record.1)))
            .checkpoint(&checkpoint, |record| record.0);
        assert_eq!(soon(process.count()).await, 3);
        assert_eq!(checkpoint.position(), Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn one_stuck_record_holds_the_checkpoint_and_not_the_input() {
    let (set, checkpoint) = (LockSet::new("test"), Checkpoint::new());
    let stuck = set.lock(5).await;
    let mut process = stream::iter(0..50_000)
        .lock_by(&set, |n| *n)
        .process(8, async |_| ())
        .checkpoint(&checkpoint, |n| *n);
    assert_eq!(soon(process.by_ref().take(49_999).count()).await, 49_999);
    assert_eq!(checkpoint.position(), Some(4));
    drop(stuck);
    assert_eq!(soon(process.count()).await, 1);
    assert_eq!(checkpoint.position(), Some(49_999));
}
