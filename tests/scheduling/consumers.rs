//! What the consumer of the outputs can and cannot hold up.

use std::sync::{Arc, Mutex};

use futures::{FutureExt, StreamExt, stream};
use lockset::{AfterFailure, LockSet, LockStreamExt, Reason};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::rig::*;
use crate::support::Outcome::*;
use crate::support::*;

in_interfaces!([sections]:
    a_slow_loop_body_does_not_spend_the_sections_leases,
    a_slow_loop_body_does_not_save_a_section_that_hangs,
    collect_ends_and_hands_back_what_waits_behind_a_failure,
    collect_ends_after_an_ended_lease,
    the_body_of_for_each_can_share_a_pool_with_the_sections,
    a_handler_can_share_a_pool_with_the_sections,
    sections_go_on_during_the_body_of_for_each
);
in_interfaces!([spawned, spawned_arrow]: a_loop_body_can_share_a_pool_with_spawned_sections);

async fn a_slow_loop_body_does_not_spend_the_sections_leases(rig: Rig) {
    let section = |_: &[Record], _| {
        async {
            for _ in 0..3 {
                sleep(ms(16)).await;
            }
            Ok(())
        }
        .boxed()
    };
    let plan = Plan { lease: Some(1000), batch: 1, ..workers(64) };
    let outputs = rig.run(spaced(firsts(0..200)), plan, section);
    let outcomes = rig.outcomes(outputs.then(|item| sleep(ms(600)).map(|()| item))).await;
    let cancelled = outcomes.iter().filter(|(_, outcome)| !matches!(outcome, Done(_))).count();
    assert_eq!((cancelled, outcomes.len(), rig.metrics().expired), (0, 200, 0));
}

async fn a_slow_loop_body_does_not_save_a_section_that_hangs(rig: Rig) {
    let section = script(|record, _| (if record == A1 { HOUR } else { 10 }, Ok(())));
    let input = timed((0..20).map(|key| (key * 500, record(key, 1))));
    let outputs = rig.run(input, Plan { lease: Some(1000), ..workers(2) }, section);
    let outcomes = rig.outcomes(outputs.then(|item| sleep(ms(600)).map(|()| item))).await;
    let ended: Vec<_> = outcomes.into_iter().filter(|it| !matches!(it.1, Done(_))).collect();
    assert!(matches!(ended[..], [(..=3000, Back(A1, Reason::LeaseEnded, 1))]), "{ended:?}");
}

async fn collected(rig: &Rig, plan: Plan, work: impl Work) -> Vec<Outcome> {
    let plan = Plan { consumer: Consumer::Collect, has_checkpoint: true, ..plan };
    let items: Vec<_> = rig.run(spaced([A1, A2, B1, A3]), plan, work).collect().await;
    assert_eq!(rig.starts(), [(0, A1), (2, B1)]);
    assert_eq!(rig.finished(), None);
    rig.assert_idle().await;
    let outcomes = items.into_iter().flat_map(settle).filter(|it| *it != Done(B1)).collect();
    assert_eq!(rig.finished(), Some(3));
    outcomes
}

async fn collect_ends_and_hands_back_what_waits_behind_a_failure(rig: Rig) {
    let expected = [Failed(A1, 1), Back(A2, Reason::HeldBack, 0), Back(A3, Reason::HeldBack, 0)];
    assert_eq!(collected(&rig, workers(8), fails_on(A1)).await, expected);
}

async fn collect_ends_after_an_ended_lease(rig: Rig) {
    let section = script(|record, _| (if record == A1 { HOUR } else { 10 }, Ok(())));
    let outcomes = collected(&rig, Plan { lease: Some(1000), ..workers(8) }, section).await;
    assert_eq!(outcomes[0], Back(A1, Reason::LeaseEnded, 1));
    assert_eq!(outcomes[1..], [A2, A3].map(|record| Back(record, Reason::HeldBack, 0)));
}

/// Ten connections, and the outcomes that have been written through them.
#[derive(Clone)]
struct Pool(Arc<Semaphore>, Arc<Mutex<Vec<Outcome>>>);

impl Pool {
    fn new() -> Self {
        Self(Arc::new(Semaphore::new(10)), Arc::default())
    }

    async fn query(self) {
        let _connection = self.0.acquire().await.unwrap();
        sleep(ms(50)).await;
    }

    async fn write(self, item: Item) {
        self.clone().query().await;
        self.1.lock().unwrap().extend(settle(item));
    }

    /// Runs 200 sections that use the pool and then fail.
    fn run(&self, rig: &Rig, plan: Plan) -> Items {
        let pool = self.clone();
        let section = move |_: &[Record], _| pool.clone().query().map(|()| FAIL).boxed();
        rig.run(spaced(firsts(0..200)), plan, section)
    }

    fn assert_all_written(&self, outcome: fn(Record) -> Outcome) {
        let written = self.1.lock().unwrap();
        assert_eq!(written.len(), 200);
        assert!(firsts(0..200).all(|record| written.contains(&outcome(record))));
    }
}

async fn the_body_of_for_each_can_share_a_pool_with_the_sections(rig: Rig) {
    let pool = Pool::new();
    let writer = pool.clone();
    let consumer = Consumer::ForEach(callback(move |item| writer.clone().write(item)));
    pool.run(&rig, Plan { consumer, ..workers(64) }).count().await;
    pool.assert_all_written(|record| Failed(record, 1));
}

async fn a_handler_can_share_a_pool_with_the_sections(rig: Rig) {
    let pool = Pool::new();
    let writer = pool.clone();
    let write = move |it| writer.clone().write(Err(it)).map(|()| AfterFailure::Settled);
    let outputs = pool.run(&rig, Plan { handler: Some(callback(write)), ..workers(64) });
    assert_eq!(outputs.count().await, 0);
    pool.assert_all_written(|record| Failed(record, 1));
}

async fn a_loop_body_can_share_a_pool_with_spawned_sections(rig: Rig) {
    let pool = Pool::new();
    let mut outputs = pool.run(&rig, workers(64));
    while let Some(item) = outputs.next().await {
        pool.clone().write(item).await;
    }
    pool.assert_all_written(|record| Failed(record, 1));
}

async fn sections_go_on_during_the_body_of_for_each(rig: Rig) {
    let section = script(|record, attempt| match (record, attempt) {
        (A2, 1) => (10, Err(lockset::Retry::Yes)),
        _ => (10, Ok(())),
    });
    let consumer = Consumer::ForEach(callback(|_| sleep(ms(1000))));
    let plan = Plan { consumer, chunk: 1, ..workers(8) };
    rig.run(spaced([A1, A2, A3]), plan, section).count().await;
    assert_eq!(rig.starts(), [(0, A1), (10, A2), (120, A2), (130, A3)]);
    assert_eq!(rig.now(), 3010);
}

#[tokio::test(start_paused = true)]
async fn the_body_of_for_each_can_lock_a_key_that_sections_are_using() {
    let (set, began, seen) = (&LockSet::new("test"), Instant::now(), &Mutex::new(Vec::new()));
    let outputs = stream::iter([A1, A2, A3]).lock_by(set, |record| record.key);
    let all = outputs.process(8, |record| sleep(ms(10)).map(move |()| record)).for_each(
        |record| async move {
            let _guard = set.lock(record.key).await;
            seen.lock().unwrap().push((began.elapsed().as_millis(), record));
        },
    );
    soon(all).await;
    assert_eq!(*seen.lock().unwrap(), [(30, A1), (30, A2), (30, A3)]);
}

#[tokio::test(start_paused = true)]
async fn for_each_does_not_read_without_limit_during_its_body() {
    let set = LockSet::new("test");
    let lock = stream::iter(firsts(0..1_000_000)).lock_by(&set, |record| record.key);
    let all = lock.process(8, |_| sleep(ms(1))).for_each(|()| sleep(ms(HOUR)));
    assert!(tokio::time::timeout(ms(10_000), all).await.is_err());
    assert!(set.metrics().received <= 16, "{:?}", set.metrics());
    assert_eq!(set.metrics().keys, 0);
}

#[tokio::test(start_paused = true)]
async fn the_body_of_try_for_each_can_share_a_pool_with_the_sections() {
    let (set, pool) = (LockSet::new("test"), Pool::new());
    let all = stream::iter(firsts(0..200))
        .lock_by(&set, |record| record.key)
        .try_process(64, |record, _| pool.clone().query().map(move |()| Ok::<_, ()>(record)))
        .try_for_each(|record| pool.clone().write(Ok(vec![record])).map(Ok));
    soon(all).await.unwrap();
    pool.assert_all_written(Done);
}

#[tokio::test(start_paused = true)]
async fn try_for_each_ends_at_a_failed_section_and_runs_nothing_behind_it() {
    let (set, mut ran, mut seen) = (LockSet::new("test"), Vec::new(), Vec::new());
    let all = stream::iter([A1, A2, A3])
        .lock_by(&set, |record| record.key)
        .try_process(8, |record, _| {
            ran.push(record);
            sleep(ms(10)).map(move |()| if record == A2 { Err(()) } else { Ok(record) })
        })
        .try_for_each(|record| {
            seen.push(record);
            sleep(ms(1000)).map(Ok)
        });
    let error = soon(all).await.unwrap_err();
    assert_eq!(settle(Err(error.into())), [Failed(A2, 1)]);
    assert_eq!((ran, seen, set.metrics().keys), (vec![A1, A2], vec![A1], 0));
}

#[tokio::test(start_paused = true)]
async fn try_for_each_ends_at_an_error_of_its_body_and_frees_every_key() {
    let (set, began) = (LockSet::new("test"), Instant::now());
    let all = stream::iter([A1, B1, B2].map(Ok))
        .lock_ok_by(&set, |record| record.key)
        .process(8, |record| sleep(ms(if record == A1 { 10 } else { HOUR })))
        .try_for_each(|()| sleep(ms(5)).map(|()| Err("full")));
    assert_eq!(soon(all).await, Err("full"));
    assert_eq!((began.elapsed(), set.metrics().keys, set.metrics().cancelled), (ms(15), 0, 2));
}
