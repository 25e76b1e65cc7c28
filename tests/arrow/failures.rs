//! Leases, wait limits, force, retries, checkpoints and drains, on a paused clock.

use std::cell::RefCell;

use arrow_array::RecordBatch;
use futures::{StreamExt, stream};
use lockset::arrow::BatchStreamExt;
use lockset::backon::ConstantBuilder;
use lockset::{Checkpoint, Error, Forced, Reason};
use tokio::time::{Instant, sleep};

use crate::support::*;

/// A section that hangs on the batch with row 0.
async fn hang_on_first(batch: RecordBatch) -> Vec<i64> {
    if ids(&batch).contains(&0) {
        std::future::pending::<()>().await;
    }
    ids(&batch)
}

#[tokio::test(start_paused = true)]
async fn a_row_past_its_wait_limit_is_handed_back_and_the_next_runs() {
    let set = int_set();
    let late = stream::once(sleep(seconds(6))).map(|()| Item::Ok(rows(2, &[A])));
    let input = source([rows(0, &[A, A])]).chain(late);
    let mut lock = input.lock_batches(bind(&set)).max_wait(seconds(5));
    let (first, start) = (granted(&mut lock), Instant::now());
    assert_eq!(refusal(lock.next().await.unwrap()), (Reason::TimedOut, vec![1]));
    assert_eq!((start.elapsed().as_secs(), set.metrics().buffered_bytes), (5, 0));
    sleep(seconds(2)).await;
    assert_waits(&mut lock);
    drop(first);
    assert_eq!(ids(&granted(&mut lock)), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_times_out_leaves_both_its_queues() {
    let set = int_set();
    let _holder = granted(&mut lock(&set, &[&[A]]));
    let both = bind(&set).and(set.bind(&rows(0, &[]).schema(), &["id"]).unwrap()).unwrap();
    let mut transfer = source([rows(B, &[A])]).lock_batches(both).max_wait(seconds(5));
    let mut behind = lock(&set, &[&[B]]);
    assert_waits(&mut transfer);
    assert_waits(&mut behind);
    assert_eq!(refusal(transfer.next().await.unwrap()), (Reason::TimedOut, vec![B]));
    assert_eq!(remaining_ids(behind), [[0]]);
}

#[test]
fn a_full_buffer_refuses_only_the_rows_that_would_wait() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, A, A, B, A]]).max_waiting(1).refuse_when_full();
    let first = granted(&mut lock);
    assert_eq!(ids(&first), [0, 3]);
    assert_eq!(refusal(next(&mut lock)), (Reason::BufferFull, vec![2, 4]));
    drop(first);
    assert_eq!(remaining_ids(lock), [[1]]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_late_unlock_frees_nothing_and_is_counted() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, A, A]]).lease(seconds(5));
    let (first, start) = (granted(&mut lock), Instant::now());
    first.lost().await;
    assert_eq!(start.elapsed().as_secs(), 5);
    let second = granted(&mut lock);
    drop(first);
    assert_waits(&mut lock);
    assert_eq!((set.metrics().late, set.metrics().expired, second.is_lost()), (1, 1, false));
}

#[tokio::test(start_paused = true)]
async fn a_lease_starts_at_the_grant_and_can_be_renewed() {
    let set = int_set();
    let holder = granted(&mut lock(&set, &[&[A]]));
    let mut leased = lock(&set, &[&[A]]).lease(seconds(5));
    assert_waits(&mut leased);
    sleep(seconds(20)).await;
    let token = holder.tokens().value(0);
    drop(holder);
    let batch = granted(&mut leased);
    assert!(batch.tokens().value(0) > token);
    for _ in 0..2 {
        sleep(seconds(4)).await;
        batch.renew().unwrap();
    }
    sleep(seconds(6)).await;
    assert!(batch.is_lost() && batch.renew().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_row_whose_lease_ends_inside_the_lock_is_handed_back() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, A]]).lease(seconds(5));
    drop(granted(&mut lock));
    sleep(seconds(6)).await;
    assert_eq!(refusal(next(&mut lock)), (Reason::LeaseEnded, vec![1]));
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_lease_ends_comes_back_once_and_holding_its_keys() {
    for chunk in [1, 2] {
        let set = int_set();
        let lock = lock(&set, &[&[A, B, A, A]]).in_chunks(chunk).lease(seconds(5));
        let mut outputs = lock.process(4, hang_on_first);
        let hung = outputs.next().await.unwrap();
        sleep(seconds(60)).await;
        assert_waits(&mut outputs);
        let (back, rest) = if chunk == 1 { (vec![0, 1], 2) } else { (vec![0, 2, 1], 3) };
        assert_eq!(refusal(hung), (Reason::LeaseEnded, back));
        assert!(finish(outputs).into_iter().flat_map(Result::unwrap).eq(rest..4));
        assert_idle(&set);
    }
}

#[test]
fn force_takes_one_key_of_a_locked_batch() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, B, A, B]]).owner("poster");
    let first = granted(&mut lock);
    let state = set.check(&key(&set, A));
    assert_eq!((state.waiting, state.holders[0].owner.as_deref()), (1, Some("poster")));
    let held: Vec<_> = set.holders().into_iter().map(|holder| holder.key).collect();
    assert_eq!(held, [key(&set, A), key(&set, B)]);

    assert_eq!(set.force_release(&held[0], Some(state.holders[0].token)), Forced::Released);
    assert!(first.is_lost());
    assert_eq!(ids(&granted(&mut lock)), [2]);
    assert_waits(&mut lock);
}

#[test]
fn force_cancels_a_section_before_its_key_moves_on() {
    let set = int_set();
    let mut outputs = lock(&set, &[&[A, B, B]]).process(4, hang_on_first);
    let mut other = lock(&set, &[&[A]]);
    assert_waits(&mut outputs);
    set.force_release(&key(&set, A), None);
    assert_waits(&mut other);
    let cancelled = next(&mut outputs);
    assert_eq!(remaining_ids(other), [[0]]);
    assert_waits(&mut outputs);
    assert_eq!(refusal(cancelled), (Reason::Forced, vec![0, 1]));
    assert_eq!(granted(&mut outputs), [2]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_its_keys_and_gives_up_its_worker() {
    let (attempts, start) = (RefCell::new(Vec::new()), Instant::now());
    let outputs = lock(&int_set(), &[&[A], &[A, B]])
        .try_process(1, |batch, attempt| {
            let id = ids(&batch)[0];
            attempts.borrow_mut().push((id, start.elapsed().as_secs()));
            async move { if (id, attempt.number()) == (0, 1) { Err("busy") } else { Ok(()) } }
        })
        .retry(ConstantBuilder::default().with_delay(seconds(3)), |_| true);
    assert!(outputs.all(async |output| output.is_ok()).await);
    assert_eq!(attempts.into_inner(), [(0, 0), (2, 0), (0, 3), (1, 3)]);
}

#[test]
fn a_failed_batch_holds_its_keys_and_the_checkpoint_until_it_is_settled() {
    let (set, checkpoint) = (int_set(), Checkpoint::new());
    let mut outputs = lock(&set, &[&[C], &[A, B], &[A, C]])
        .try_process(
            1,
            async |batch, _| if ids(&batch) == [1, 2] { Err("bad") } else { Ok(ids(&batch)) },
        )
        .checkpoint(&checkpoint, |batch, row| 10 * (ids(batch)[row] as u64 + 1));
    assert_eq!(granted(&mut outputs), [0]);
    let Err(Error::Section { error: "bad", record }) = next(&mut outputs) else { panic!() };
    assert_eq!(granted(&mut outputs), [4]);
    assert_waits(&mut outputs);
    assert_eq!((record.holds_keys(), checkpoint.position()), (true, Some(10)));
    assert_eq!(ids(&record.settle()), [1, 2]);
    assert_eq!(checkpoint.position(), Some(30));
    assert_eq!(finish(outputs).len(), 1);
    assert_eq!(checkpoint.position(), Some(50));
}

#[test]
fn a_row_without_a_key_holds_the_checkpoint_until_it_is_settled() {
    let checkpoint = Checkpoint::for_unique_positions();
    let input = [rows(0, &[A]), table([("id", ints([1]))]), rows(2, &[A])];
    let outputs = lock_on(&int_set(), input)
        .process(4, async |_| ())
        .checkpoint(&checkpoint, |batch, row| ids(batch)[row] as u64);
    let back = finish(outputs).into_iter().find(Result::is_err).unwrap();
    assert_eq!(checkpoint.position(), Some(0));
    assert_eq!((keyless(back).1, checkpoint.position()), (vec![1], Some(2)));
}

fn endless() -> impl futures::Stream<Item = Item> {
    stream::iter((0..).step_by(3).map(|first| Ok(rows(first, &[A, A, B]))))
}

#[tokio::test(start_paused = true)]
async fn a_drain_stops_reading_and_finishes_what_is_inside() {
    let set = int_set();
    let outputs = (endless().lock_batches(bind(&set)).max_waiting(1))
        .drain_on(sleep(seconds(1)), seconds(30))
        .process(4, async |batch| {
            sleep(seconds(2)).await;
            ids(&batch)
        });
    assert_eq!(outputs.map(Result::unwrap).collect::<Vec<_>>().await, [vec![0, 2], vec![1]]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_drain_hands_back_running_and_waiting_rows_with_each_key_in_order() {
    let set = int_set();
    let outputs = (endless().lock_batches(bind(&set)).max_waiting(4))
        .drain_on(sleep(seconds(1)), seconds(5))
        .process(4, hang_on_first);
    let back: Vec<_> = outputs.map(refusal).collect().await;
    assert_eq!(back, [vec![0, 2], vec![1], vec![3, 4, 5]].map(|ids| (Reason::Drained, ids)));
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn the_pair_hands_back_its_waiting_rows_in_input_order_at_the_deadline() {
    let set = int_set();
    let mut lock =
        endless().lock_batches(bind(&set)).max_waiting(4).drain_on(sleep(seconds(1)), seconds(5));
    let held = granted(&mut lock);
    let back: Vec<_> = lock.flat_map(|item| stream::iter(refusal(item).1)).collect().await;
    assert_eq!(back, [1, 3, 4, 5]);
    assert!(!held.is_lost());
}
