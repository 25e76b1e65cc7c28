//! Records finish whatever the consumer is doing.

use std::sync::{Arc, Barrier};

use futures::{StreamExt, stream};
use lockset::{Checkpoint, LockSet, LockStreamExt, Place, Spawned, Verdict};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn records_finish_while_nobody_polls_and_count_as_finished_when_they_are_taken() {
    struct Service {
        posted: Spawned<u64>,
    }
    let (set, checkpoint) = (LockSet::new("keys"), Checkpoint::new());
    let posted = stream::iter(1..=100_u64)
        .lock_by(&set, |n| n % 3)
        .process(8, async |n| (sleep(millis(10)).await, n).1)
        .checkpoint(&checkpoint, |n| *n)
        .in_input_order(128)
        .spawned();
    let service = Service { posted };
    sleep(millis(1000)).await;
    assert_eq!((set.metrics().released, checkpoint.position()), (100, None));
    assert_eq!(service.posted.collect::<Vec<_>>().await, Vec::from_iter(1..=100));
    assert_eq!(checkpoint.position(), Some(100));
}

#[tokio::test(start_paused = true)]
async fn the_input_stops_when_nobody_takes_the_outputs_and_no_key_stays_held() {
    let (set, read) = (LockSet::new("keys"), Count::default());
    let counted = read.clone();
    let mut outputs = stream::repeat_with(move || counted.add())
        .lock_by(&set, |n| n % 16)
        .max_waiting(100)
        .process(8, |_| sleep(millis(1)))
        .spawned();
    sleep(millis(60_000)).await;
    assert!((1024..=1024 + 100 + 16).contains(&read.get()), "{}", read.get());
    assert_idle(&set);
    assert_eq!(in_time(outputs.by_ref().take(5000).count()).await, 5000);
}

#[tokio::test(start_paused = true)]
async fn two_pipelines_on_one_set_can_be_zipped() {
    let set = LockSet::new("keys");
    let pipeline = |millis_each| {
        let lock = stream::iter(0..5000).lock_by(&set, |n| n % 100);
        lock.process(256, move |_| sleep(millis(millis_each))).spawned()
    };
    assert_eq!(in_time(pipeline(1).zip(pipeline(3)).count()).await, 5000);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn the_stall_of_a_zip_of_inline_pipelines_names_spawned() {
    let set = LockSet::new("keys");
    let pipeline =
        || stream::iter(0..1000).lock_by(&set, |n| n % 100).process(256, |_| sleep(millis(1)));
    let mut zipped = Box::pin(pipeline().zip(pipeline()).count());
    assert!(tokio::time::timeout(millis(600_000), &mut zipped).await.is_err());
    let report = set.report();
    assert!(
        matches!(&report.verdict, Verdict::Stalled { holder, .. } if holder.place == Place::Unpolled)
    );
    assert!(report.to_string().contains("`spawned`"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn the_consumer_can_use_the_pool_of_the_sections() {
    let (set, pool) = (LockSet::new("keys"), Arc::new(Semaphore::new(10)));
    let query = async |pool: Arc<Semaphore>| {
        let _connection = pool.acquire().await;
        sleep(millis(5)).await;
    };
    let of_sections = pool.clone();
    let lock = stream::iter(0..2000).lock_by(&set, |n| n % 100);
    let outputs = lock.process(64, move |_| query(of_sections.clone())).spawned();
    assert_eq!(in_time(outputs.then(|()| query(pool.clone())).count()).await, 2000);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_read_past_an_error_of_the_input_until_the_consumer_polls_on() {
    let (set, read) = (LockSet::new("keys"), Count::default());
    let counted = read.clone();
    let mut outputs = stream::iter([Ok(1), Ok(1), Err("torn"), Ok(2)])
        .inspect(move |_| _ = counted.add())
        .lock_ok_by(&set, |n| *n)
        .process(8, async |n| n)
        .spawned();
    assert_eq!(outputs.by_ref().take(3).collect::<Vec<_>>().await, [Ok(1), Ok(1), Err("torn")]);
    sleep(millis(1000)).await;
    assert_eq!(read.get(), 3);
    assert_eq!(outputs.collect::<Vec<_>>().await, [Ok(2)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_threads_two_sections_that_never_await_run_at_once() {
    let (set, both) = (LockSet::new("keys"), Arc::new(Barrier::new(2)));
    let lock = || stream::iter([1, 2]).lock_by(&set, |n| *n);
    let meet = move |_| _ = both.wait();
    assert_eq!(in_time(lock().process_blocking(2, meet.clone()).count()).await, 2);
    let section = move |n| {
        let meet = meet.clone();
        async move { meet(n) }
    };
    assert_eq!(in_time(lock().process(2, section).spawned().count()).await, 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_threads_a_long_section_after_many_short_ones_holds_up_no_section_and_no_output() {
    const SHORT: u32 = 2_000;
    for _ in 0..10 {
        let (set, others) = (LockSet::new("keys"), Count::default());
        // The last short record has both keys, so it frees the two after it at once.
        let keys = |&n: &u32| if n < SHORT { vec![0, 1] } else { vec![n - SHORT] };
        let seen = others.clone();
        let section = move |n| {
            let others = seen.clone();
            async move {
                block_until(|| n != SHORT || others.get() > SHORT as usize);
            }
        };
        let outputs = stream::iter(0..SHORT + 2).lock_all_by(&set, keys).process(2, section);
        let consumer = outputs.spawned().map(move |()| others.add()).count();
        assert_eq!(tokio::spawn(consumer).await.unwrap(), SHORT as usize + 2);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_threads_a_long_section_holds_up_no_record_that_a_short_one_has_sent() {
    const SHORT: u32 = 2_000;
    for _ in 0..10 {
        let (sender, input) = futures::channel::mpsc::unbounded();
        (0..=SHORT).for_each(|n| sender.unbounded_send(n).unwrap());
        let has_run = Count::default();
        let section = move |n| {
            let (sender, has_run) = (sender.clone(), has_run.clone());
            async move {
                if n == SHORT - 1 {
                    sender.unbounded_send(SHORT + 1).unwrap();
                } else if n == SHORT {
                    block_until(|| has_run.get() > 0);
                } else if n > SHORT {
                    has_run.add();
                }
            }
        };
        let lock = input.lock_by(&LockSet::new("keys"), |n| *n > SHORT);
        let outputs = lock.process(2, section).spawned().take(SHORT as usize + 2);
        assert_eq!(outputs.count().await, SHORT as usize + 2);
    }
}

#[tokio::test]
async fn a_section_that_keeps_yielding_after_many_short_ones_holds_up_no_other() {
    const SHORT: u32 = 2_000;
    let (has_run, polls) = (Count::default(), Count::default());
    let keys = |&n: &u32| if n < SHORT { vec![0, 1] } else { vec![n - SHORT] };
    let counted = polls.clone();
    let section = move |n| {
        let (has_run, polls) = (has_run.clone(), counted.clone());
        std::future::poll_fn(move |cx| {
            if n == SHORT && has_run.get() == 0 && polls.add() < 100_000 {
                cx.waker().wake_by_ref();
                return std::task::Poll::Pending;
            }
            std::task::Poll::Ready(n > SHORT && has_run.add() == 0)
        })
    };
    let lock = stream::iter(0..SHORT + 2).lock_all_by(&LockSet::new("keys"), keys);
    assert_eq!(lock.process(2, section).spawned().count().await, SHORT as usize + 2);
    assert!(polls.get() < 10_000, "the other waited for {} polls", polls.get());
}

#[tokio::test]
async fn on_threads_no_more_calls_run_than_were_allowed() {
    let (set, inside) = (LockSet::new("keys"), Count::default());
    let lock = stream::iter(0..200).lock_by(&set, |n| *n);
    let others = lock.process_blocking(3, move |_| inside.enter(millis(1)).others);
    assert_eq!(in_time(others.collect::<Vec<_>>()).await.into_iter().max(), Some(2));
}

#[cfg(feature = "arrow")]
#[tokio::test(start_paused = true)]
async fn batches_finish_while_nobody_polls() {
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    let rows = arrow_array::record_batch!(("account", Int64, [7, 7, 8, 7])).unwrap();
    let set = BatchLockSet::try_new("accounts", rows.schema()).unwrap();
    let key = set.bind(&rows.schema(), &["account"]).unwrap();
    let input = stream::iter([Ok::<_, arrow_schema::ArrowError>(rows)]);
    let sizes = input.lock_batches(key).process(4, async |batch| batch.num_rows()).spawned();
    sleep(millis(1)).await;
    assert_eq!(set.metrics().released, 4);
    assert_eq!(sizes.map(Result::unwrap).collect::<Vec<_>>().await, [2, 1, 1]);
}
