use futures::{StreamExt, stream};
use lockset::{LockStreamExt, Reason, Verdict};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_record_past_its_wait_limit_is_handed_back_and_the_next_runs() {
    let input = || timed([(0, "A1"), (0, "A2"), (8, "A3")]);
    let expected = [back("A2", Reason::TimedOut), Ok("A1"), Ok("A3")];

    let (set, log) = (set(), Log::new());
    let process = lock(&set, input()).max_wait(secs(5)).process(4, |name| log.work(name, 10));
    assert_eq!(outcomes(process).await, expected);
    assert_eq!(log.entries(), [(0, "A1"), (10, "A3")]);

    let pair = lock(&set, input()).max_wait(secs(5)).map(|item| async {
        let locked = item?;
        sleep(secs(10)).await;
        Ok(locked)
    });
    assert_eq!(outcomes(pair.buffer_unordered(4).unlock()).await, expected);
    assert_eq!(set.metrics().refused, 2);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_guard_past_its_wait_limit_is_refused_and_the_next_runs() {
    let (set, log) = (set(), Log::new());
    let first = set.lock('A').await;
    let (second, third) = (set.lock('A').max_wait(secs(5)).enqueue(), set.lock('A').enqueue());
    assert_eq!((soon(second).await.unwrap_err(), log.now()), (Reason::TimedOut, 5));
    drop(first);
    assert!(soon(third).await.unlock());
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_refused_record_with_several_keys_leaves_all_its_queues() {
    let (set, log) = (set(), Log::new());
    let _stuck = set.lock('A').await;
    let mut pair = lock(&set, names(["AB1"])).max_wait(secs(5));
    assert_pending(&mut pair);
    let mut process = lock(&set, names(["AC1"])).max_wait(secs(5)).process(1, |_| async {});
    assert_pending(&mut process);
    let guard = set.lock_all(['A', 'D']).max_wait(secs(5)).enqueue();

    let _others = soon(set.lock_all(['B', 'C', 'D'])).await;
    assert_eq!(log.now(), 5);
    assert_eq!(outcomes(pair.unlock()).await, [back("AB1", Reason::TimedOut)]);
    assert_eq!(outcomes(process).await, [back("AC1", Reason::TimedOut)]);
    assert_eq!(guard.await.unwrap_err(), Reason::TimedOut);
}

fn flood() -> impl futures::Stream<Item = Name> {
    stream::repeat("A").take(1_000).chain(names(["B1"]))
}

/// Checks that `count` records come back for `reason`, and that B1 then runs.
async fn assert_b_runs<E: std::fmt::Debug>(
    mut stream: impl futures::Stream<Item = Result<Name, lockset::Error<Name, E>>> + Unpin,
    reason: Reason,
    count: usize,
) {
    let mut items = Vec::new();
    for _ in 0..=count {
        items.push(next(&mut stream).await.map_err(settle));
    }
    assert_pending(&mut stream);
    assert!(items.contains(&Ok("B1")));
    assert_eq!(items.iter().filter(|item| **item == back("A", reason)).count(), count);
}

#[tokio::test(start_paused = true)]
async fn with_refusal_a_stuck_key_does_not_stop_the_others() {
    let set = set();
    let _stuck = set.lock('A').await;
    let per_key = || lock(&set, flood()).max_waiting(100).max_waiting_per_key(10);
    assert_b_runs(per_key().unlock(), Reason::KeyFull, 990).await;
    assert_b_runs(per_key().process(8, async |name| name), Reason::KeyFull, 990).await;
    let in_all = || lock(&set, flood()).max_waiting(100).refuse_when_full();
    assert_b_runs(in_all().unlock(), Reason::BufferFull, 900).await;
    assert_b_runs(in_all().process(8, async |name| name), Reason::BufferFull, 900).await;
    assert_eq!(set.metrics().peak_waiting, 100);
}

#[tokio::test(start_paused = true)]
async fn without_refusal_the_report_names_the_stuck_key() {
    let set = set();
    let _stuck = set.lock('A').await;
    let pair = lock(&set, flood()).max_waiting(100).unlock().boxed_local();
    let process = lock(&set, flood()).max_waiting(100).process(8, async |name| name).boxed_local();
    for mut stream in [pair, process] {
        assert_pending(&mut stream);
        sleep(secs(30)).await;
        let report = set.report();
        assert!(matches!(&report.verdict, Verdict::Stalled { holder, .. } if holder.key == 'A'));
        assert_eq!((report.deepest[0].key, report.deepest[0].waiting), ('A', 100));
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_is_refused_only_if_it_would_wait_in_a_queue_that_is_too_long() {
    let set = set();
    let _stuck = set.lock_all(['A', 'B']).await;
    let _waiting = [set.lock('A').enqueue(), set.lock('A').enqueue()];
    assert_eq!(set.lock('A').max_waiting_per_key(2).await.unwrap_err(), Reason::KeyFull);
    assert_eq!(set.lock('B').max_waiting(2).await.unwrap_err(), Reason::BufferFull);
    assert!(set.lock('C').max_waiting(2).max_waiting_per_key(2).await.is_ok());
    let _within_limits = set.lock('B').max_waiting(3).max_waiting_per_key(2).enqueue();
    assert_eq!((set.metrics().waiting, set.metrics().refused), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn errors_of_the_input_the_lock_and_the_section_arrive_as_one_enum() {
    let set = set();
    let _stuck = set.lock('A').await;
    let process = stream::iter([Ok('A'), Ok('B'), Err("torn line")])
        .lock_ok_by(&set, |key| *key)
        .max_wait(secs(5))
        .try_process(4, async |_, _| Err::<(), _>("no route"));
    let messages: Vec<_> = soon(process.map(|item| item.unwrap_err().to_string()).collect()).await;
    let expected = [
        "a section failed: no route",
        "a record was handed back: the wait limit passed",
        "the input failed: torn line",
    ];
    assert_eq!(messages, expected);
}
