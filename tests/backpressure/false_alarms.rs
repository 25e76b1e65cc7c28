//! Healthy runs that resemble trouble, and must have no finding but routine ones.

use futures::{Stream, StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{Checkpoint, LockSet, LockStreamExt};
use tokio::time::sleep;

use crate::support::{arriving, ms, secs, watch};

async fn assert_quiet(seconds: u64, set: &LockSet<u64>, pipeline: impl Stream) {
    let mut pipeline = Box::pin(pipeline);
    for second in 0..seconds {
        let report = watch(1, set, &mut pipeline).await;
        assert!(report.findings.iter().all(|it| it.is_routine), "at {second} s, {report}");
    }
}

#[tokio::test(start_paused = true)]
async fn grants_that_wait_long_for_a_worker_are_no_stall() {
    let set = LockSet::<u64>::new("set");
    let lock = stream::iter(0..20_000).lock_by(&set, |n| n % 2_000).fair_by(|n| n % 3);
    assert_quiet(120, &set, lock.process(4, |_| sleep(ms(100)))).await;

    let set = LockSet::<u64>::new("set");
    let sorted = stream::iter(0..100_000).lock_by(&set, |n| n / 50);
    let worked = sorted.map(async |locked| (sleep(ms(100)).await, locked).1);
    assert_quiet(120, &set, worked.buffer_unordered(8).unlock()).await;
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_slow_to_open_or_to_read_is_not_taken_for_a_live_source() {
    let set = LockSet::<u64>::new("set");
    let opened = stream::once(sleep(secs(11))).flat_map(|()| stream::iter(0..));
    let lock = opened.lock_by(&set, |n| n % 2).max_waiting(100);
    assert_quiet(60, &set, lock.process(8, |_| sleep(ms(100)))).await;

    let set = LockSet::<u64>::new("set").with_window(ms(500));
    let block = async |n: u64| (sleep(ms(1)).await, stream::iter(n * 12..(n + 1) * 12)).1;
    let lock = stream::iter(0..).then(block).flatten().lock_by(&set, |n| *n);
    assert_quiet(120, &set, lock.process(1, |_| sleep(ms(10)))).await;
}

#[tokio::test(start_paused = true)]
async fn touching_max_held_is_no_blockage() {
    let set = LockSet::<u64>::new("set");
    let bursts = arriving(secs(1)).flat_map(|n| stream::iter(n * 20..(n + 1) * 20));
    let lock = bursts.lock_by(&set, |n| *n).max_held(8);
    let mut pipeline = lock.process(64, |_| sleep(ms(200)));
    crate::support::run_for(ms(100), &mut pipeline).await;
    assert_quiet(30, &set, pipeline).await;
}

#[tokio::test(start_paused = true)]
async fn one_chunk_that_fails_once_is_one_failure() {
    let set = LockSet::<u64>::new("set");
    let bursts = arriving(secs(2)).flat_map(|n| stream::repeat(n).take(100));
    let chunks =
        bursts.lock_by(&set, |n| *n).in_chunks(100).try_process(8, |chunk, attempt| async move {
            if chunk[0] == 5 && attempt.number() == 1 { Err(()) } else { Ok(()) }
        });
    assert_quiet(30, &set, chunks.retry(ConstantBuilder::new(), |_| true)).await;
    assert_eq!(set.metrics().failed, 100);
}

#[tokio::test(start_paused = true)]
async fn many_records_at_one_position_do_not_make_a_checkpoint_stuck() {
    let set = LockSet::<u64>::new("set");
    let process = stream::iter(0..).lock_by(&set, |n| *n).process(4, |_| sleep(ms(100)));
    assert_quiet(60, &set, process.checkpoint(&Checkpoint::new(), |n| n / 1_000)).await;
}
