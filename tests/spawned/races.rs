//! Many records on real threads, with every option that can race with a section.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{AfterFailure, LockSet, LockStreamExt};

use crate::support::*;

const KEYS: usize = 12;

/// For each key, its sections and the last record that one of them was given.
#[derive(Clone, Default)]
struct Ledger(Arc<[(Count, AtomicU64); KEYS]>);

impl Ledger {
    fn enter(&self, record: u64) -> impl Send + use<> {
        keys(&record).map(|key| {
            let (sections, last) = &self.0[key];
            let inside = sections.enter(Duration::ZERO);
            assert_eq!(inside.others, 0, "two sections of key {key}");
            assert!(last.swap(record, Ordering::SeqCst) <= record, "key {key} is out of order");
            inside
        })
    }
}

/// Two different keys.
fn keys(record: &u64) -> [usize; 2] {
    let mixed = (record.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
    [mixed % KEYS, (mixed + 1 + mixed / KEYS % (KEYS - 1)) % KEYS]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_threads_each_record_comes_out_once_through_retries_leases_handlers_and_force() {
    const RECORDS: u64 = 10_000;
    for is_blocking in [false, true] {
        let (set, ledger, handled) = (LockSet::new("keys"), Ledger::default(), Ledger::default());
        let is_over = Arc::new(AtomicBool::new(false));
        let (forced, has_ended) = (set.clone(), is_over.clone());
        let force = std::thread::spawn(move || {
            for key in (0..KEYS).cycle().take_while(|_| !has_ended.load(Ordering::SeqCst)) {
                forced.force_release(&key, None);
                std::thread::sleep(Duration::from_micros(300));
            }
        });
        let process = stream::iter(0..RECORDS)
            .lock_all_by(&set, keys)
            .fair_by(|record| record % 3)
            .lease(millis(5))
            .try_process(8, move |record, attempt| {
                let ledger = ledger.clone();
                async move {
                    let _inside = ledger.enter(record);
                    match (record % 500, attempt.number()) {
                        (0, 1) => std::future::pending().await,
                        (1..50, 1..4) => return Err(()),
                        (50..250, _) => tokio::task::yield_now().await,
                        _ => {}
                    }
                    Ok(record)
                }
            })
            .retry(ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(1), |()| true)
            .on_failure(move |error| {
                let inside = handled.enter(*error.into_record().unwrap());
                async move { (tokio::task::yield_now().await, inside, AfterFailure::TryAgain).2 }
            });
        let outputs = if is_blocking { process.spawned_blocking() } else { process.spawned() };
        let records =
            outputs.map(|it| it.unwrap_or_else(|error| error.into_record().unwrap().settle()));
        let mut records: Vec<_> = in_time(records.collect()).await;
        is_over.store(true, Ordering::SeqCst);
        force.join().unwrap();
        records.sort_unstable();
        assert!(records.into_iter().eq(0..RECORDS));
        assert_idle(&set);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_threads_a_stream_that_is_dropped_at_any_point_overlaps_none_of_its_successors() {
    let (set, ledger) = (LockSet::new("keys"), Ledger::default());
    for round in 0..300 {
        let ledger = ledger.clone();
        let section = move |_| {
            let ledger = ledger.clone();
            async move { (ledger.enter(0), tokio::task::yield_now().await).1 }
        };
        let outputs = stream::repeat(0).lock_all_by(&set, keys).max_waiting(8).process(4, section);
        assert_eq!(in_time(outputs.spawned().take(round % 7).count()).await, round % 7);
    }
    until(|| set.metrics().keys == 0).await;
}
