//! Locks on one set that feed each other, in the less usual shapes.

use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::{Error, LockSet, LockStreamExt};
use tokio::time::{Instant, sleep, timeout};

async fn slow<T>(record: T) -> T {
    sleep(Duration::from_millis(10)).await;
    record
}

async fn in_time<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(36_000), future).await.expect("it hung")
}

#[tokio::test(start_paused = true)]
async fn an_error_of_the_first_stage_keeps_its_place_in_the_second() {
    let set = LockSet::new("keys");
    let outputs = stream::iter(1..=4)
        .lock_by(&set, |_| 'A')
        .process(8, |n| slow(if n == 2 { Err(n) } else { Ok(n) }))
        .lock_ok_by(&set, |_| 'A')
        .process(8, slow);
    assert_eq!(in_time(outputs.collect::<Vec<_>>()).await, [Ok(1), Err(2), Ok(3), Ok(4)]);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_holds_a_key_passes_the_records_that_wait_for_it() {
    let set = LockSet::new("keys");
    let outputs = stream::iter(1..=3)
        .lock_by(&set, |_| 'A')
        .try_process(8, |n, _| slow(if n == 2 { Err(()) } else { Ok(n) }))
        .lock_ok_by(&set, |_| 'A')
        .process(8, slow)
        .map(|outcome| {
            outcome.map_err(|error: Error<_, _, _>| error.into_record().unwrap().settle())
        });
    assert_eq!(in_time(outputs.collect::<Vec<_>>()).await, [Err(2), Ok(1), Ok(3)]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_of_the_second_stage_finishes_its_records_without_waiting_out_the_grace() {
    let (set, began) = (LockSet::new("keys"), Instant::now());
    let outputs = stream::iter(1..=4)
        .lock_by(&set, |_| 'A')
        .process(8, slow)
        .lock_by(&set, |_| 'A')
        .drain_on(sleep(Duration::from_millis(15)), Duration::from_secs(30))
        .process(8, slow)
        .map(Result::unwrap);
    assert_eq!(outputs.collect::<Vec<_>>().await, [1]);
    assert_eq!(began.elapsed(), Duration::from_millis(50));
}

#[tokio::test(start_paused = true)]
async fn three_stages_on_one_set_finish() {
    let set = LockSet::new("keys");
    let outputs = stream::iter(0..200)
        .lock_by(&set, |n| n % 2)
        .process(8, slow)
        .lock_by(&set, |n| n + 100)
        .process(8, slow)
        .lock_by(&set, |n| n % 2)
        .max_waiting(1)
        .process(8, slow);
    assert_eq!(in_time(outputs.count()).await, 200);
}

#[tokio::test(start_paused = true)]
async fn two_stages_with_a_lock_on_another_set_between_them_finish() {
    let (set, other) = (LockSet::new("keys"), LockSet::new("other"));
    let outputs = stream::iter(0..20_000)
        .lock_by(&set, |n| n % 100)
        .process(256, slow)
        .lock_by(&other, |n| n % 100)
        .process(256, slow)
        .lock_by(&set, |n| n % 100)
        .process(256, slow)
        .in_input_order(1024);
    assert_eq!(in_time(outputs.count()).await, 20_000);
}

#[tokio::test(start_paused = true)]
async fn a_stage_that_is_merged_with_a_ready_stream_finishes() {
    let set = LockSet::new("keys");
    let first = stream::iter(0..20).lock_by(&set, |_| 'A').process(8, slow);
    let outputs = stream::select(first, stream::iter(0..5000))
        .lock_by(&set, |_| 'A')
        .max_waiting(10)
        .process(8, slow);
    assert_eq!(in_time(outputs.count()).await, 5020);
}
