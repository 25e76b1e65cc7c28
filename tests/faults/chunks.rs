use futures::{StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{Checkpoint, LockSet, LockStreamExt, Reason};
use tokio::time::sleep;

use crate::support::*;

async fn slowly<T>(chunk: T) -> T {
    sleep(secs(10)).await;
    chunk
}

#[tokio::test(start_paused = true)]
async fn a_chunk_takes_what_is_waiting_in_order_up_to_the_limit_and_never_waits_to_fill() {
    let (set, log) = (set(), Log::new());
    let input = timed([(0, "A1"), (1, "A2"), (2, "A3"), (3, "A4"), (4, "A5")]);
    let process = lock(&set, input.chain(stream::pending())).in_chunks(3).process(4, slowly);
    let chunks: Vec<_> = soon(process.take(3).map(|chunk| (log.now(), chunk)).collect()).await;
    assert_eq!(chunks, [(10, vec!["A1"]), (20, vec!["A2", "A3", "A4"]), (30, vec!["A5"])]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn chunks_fill_when_there_are_no_more_workers_than_keys() {
    for keys in [1, 2, 4] {
        let process = stream::iter(0..4_000)
            .lock_by(&LockSet::new("test"), |n| n % keys)
            .in_chunks(100)
            .process(keys.min(2), slowly);
        let chunks = soon(process.count()).await;
        // At worst the keys share the 100 records that are read ahead.
        assert!(chunks <= 40 * keys, "{keys} keys took {chunks} chunks");
    }
}

#[tokio::test(start_paused = true)]
async fn a_chunk_never_passes_a_reader_or_a_record_with_several_keys() {
    let input = names(["A1", "A2", "AB3", "A4", "A5", "a6", "A7"]);
    let process = lock(&set(), input).in_chunks(9).process(9, slowly);
    let chunks: Vec<_> = soon(process.map(|chunk| chunk.join(" ")).collect()).await;
    assert_eq!(chunks, ["A1 A2", "AB3", "A4 A5", "a6", "A7"]);
}

#[tokio::test(start_paused = true)]
async fn a_chunk_never_passes_a_record_of_another_lock() {
    let set = set();
    let first = set.lock('A').await;
    let input = timed([(0, "A1"), (0, "A2"), (1, "A4")]);
    let mut process = lock(&set, input).in_chunks(9).process(4, slowly);
    let mut other = lock(&set, names(["A3"]));
    assert_pending(&mut process);
    assert_pending(&mut other);
    sleep(secs(1)).await;
    assert_pending(&mut process);
    drop(first);
    assert_eq!(next(&mut process).await, ["A1", "A2"]);
    assert_eq!(next(&mut other).await.unlock(), "A3");
    assert_eq!(next(&mut process).await, ["A4"]);
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_does_not_starve_the_others() {
    let set = set();
    let guard = set.lock_all(['A', 'B']).await;
    let input = stream::repeat("A").take(500).chain(names(["B1"])).chain(stream::repeat("A"));
    let mut process = lock(&set, input).max_waiting(600).in_chunks(10).process(1, slowly);
    assert_pending(&mut process);
    drop(guard);
    let first: Vec<_> = soon(process.take(2).collect()).await;
    assert!(first.contains(&vec!["B1"]) && first.contains(&vec!["A"; 10]));
}

#[tokio::test(start_paused = true)]
async fn a_chunk_is_retried_and_handed_back_as_a_whole() {
    let (set, seen) = (set(), std::cell::RefCell::new(Vec::new()));
    let mut process = lock(&set, timed([(0, "A1"), (0, "A2"), (1, "A3")]))
        .lease(secs(5))
        .in_chunks(9)
        .try_process(4, async |chunk, attempt| {
            seen.borrow_mut().push(chunk.join(" "));
            match (chunk.len(), attempt.number()) {
                (1, _) => Ok(chunk),
                (_, 1) => Err(()),
                _ => Ok(slowly(chunk).await),
            }
        })
        .retry(ConstantBuilder::new().with_delay(secs(30)), |()| true);
    let error = next(&mut process).await.unwrap_err();
    assert_pending(&mut process);
    assert_eq!(settle(error), (vec!["A1", "A2"], Some(Reason::LeaseEnded)));
    assert_eq!(outcomes(process).await, [Ok(vec!["A3"])]);
    assert_eq!(seen.take(), ["A1 A2", "A1 A2", "A3"]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_and_ordered_outputs_follow_the_records_inside_chunks() {
    let checkpoint = Checkpoint::new();
    let process = lock(&set(), names(["A1", "B2", "A3", "C4", "B5"]))
        .in_chunks(9)
        .process(4, async |chunk| {
            sleep(secs(if chunk[0] == "A1" { 9 } else { 1 })).await;
            chunk.join(" ")
        })
        .in_input_order(9)
        .checkpoint(&checkpoint, |name| name[1..].parse().unwrap());
    let seen: Vec<_> = soon(process.map(|chunk| (chunk, checkpoint.position())).collect()).await;
    let expected = [("A1 A3", 1), ("B2 B5", 3), ("C4", 5)];
    assert_eq!(seen, expected.map(|(chunk, position)| (chunk.to_string(), Some(position))));
}
