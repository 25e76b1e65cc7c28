//! One set across threads, tasks and executors.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::executor::block_on;
use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt};

use crate::support::{assert_idle, without_hanging};

const ACCOUNTS: usize = 4;
const RECORDS: usize = 2_000;

/// Loses an update unless each account has one writer at a time.
#[derive(Default)]
struct Ledger([AtomicU64; ACCOUNTS]);

impl Ledger {
    async fn add_one(&self, account: usize) {
        let balance = self.0[account].load(Ordering::Relaxed);
        tokio::task::yield_now().await;
        self.0[account].store(balance + 1, Ordering::Relaxed);
    }

    fn total(&self) -> usize {
        self.0.iter().map(|balance| balance.load(Ordering::Relaxed) as usize).sum()
    }
}

/// Five updates for each of `RECORDS`, shared among four ways to lock with different record types.
async fn post(way: usize, set: &LockSet<usize>, ledger: &Ledger) {
    let numbers = stream::iter(0..RECORDS);
    let mut order: Vec<usize> = match way {
        0 => {
            let lock = numbers.lock_by(set, |n| n % ACCOUNTS);
            lock.process(16, |n| async move {
                ledger.add_one(n % ACCOUNTS).await;
                n
            })
            .collect()
            .await
        }
        1 => {
            let lock = numbers.map(|n| (n.to_string(), n)).lock_by(set, |r| r.1 % ACCOUNTS);
            let posted = lock.max_waiting(8).map(|r| async move {
                ledger.add_one(r.1 % ACCOUNTS).await;
                r
            });
            posted.buffer_unordered(16).unlock().map(|r| r.1).collect().await
        }
        2 => {
            let transfers = numbers.map(|n| (n, [n % ACCOUNTS, n / 3 % ACCOUNTS]));
            let posted =
                transfers.lock_all_by(set, |t| t.1).process(16, |(n, [from, to])| async move {
                    ledger.add_one(from).await;
                    ledger.add_one(to).await;
                    n
                });
            posted.collect().await
        }
        _ => {
            let posted = numbers.then(|n| async move {
                let _guard = set.lock(n % ACCOUNTS).await;
                ledger.add_one(n % ACCOUNTS).await;
                n
            });
            posted.collect().await
        }
    };
    order.sort_by_key(|n| n % ACCOUNTS);
    assert!(order.is_sorted_by_key(|n| (n % ACCOUNTS, *n)), "each account keeps its order");
}

#[test]
fn locks_on_plain_threads_with_the_futures_executor_lose_no_update() {
    without_hanging(|| {
        let (set, ledger) = (&LockSet::new("accounts"), &Ledger::default());
        std::thread::scope(|scope| {
            for way in 0..4 {
                scope.spawn(move || block_on(post(way, set, ledger)));
            }
        });
        assert_eq!(ledger.total(), 5 * RECORDS);
        assert_idle(set);
    });
}

#[test]
fn locks_in_spawned_tasks_with_borrowed_captures_lose_no_update() {
    without_hanging(|| {
        let (set, ledger) = (LockSet::new("accounts"), Arc::new(Ledger::default()));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let tasks = (0..4).map(|way| {
            let (set, ledger) = (set.clone(), ledger.clone());
            runtime.spawn(async move { post(way, &set, &ledger).await })
        });
        runtime.block_on(futures::future::try_join_all(tasks)).unwrap();
        assert_eq!(ledger.total(), 5 * RECORDS);
        assert_idle(&set);
    });
}

#[tokio::test]
async fn a_spawned_task_can_borrow_its_locals_in_the_key_function_and_the_section() {
    let task = tokio::spawn(async {
        let set = LockSet::<String>::new("names");
        let names = &["a".to_string(), "bb".to_string(), "a".to_string()];
        let lengths: Vec<Result<usize, ()>> = stream::iter(0..names.len())
            .map(Ok)
            .lock_ok_by(&set, |n| names[*n].clone())
            .process(4, |n| async move { names[n].len() })
            .collect()
            .await;
        lengths.into_iter().flatten().sum::<usize>()
    });
    assert_eq!(task.await.unwrap(), 4);
}

#[tokio::test]
async fn sections_that_spend_tokios_budget_all_finish() {
    let set = LockSet::new("keys");
    let outputs = stream::iter(0..500).lock_by(&set, |n| n % 300).process(256, |_| async {
        for _ in 0..20 {
            tokio::task::coop::consume_budget().await;
        }
    });
    assert_eq!(outputs.count().await, 500);
}

/// A shared name would make these calls ambiguous.
#[test]
fn the_methods_can_be_called_beside_those_of_the_other_stream_traits() {
    #[allow(unused_imports)]
    use {futures::TryStreamExt as _, tokio_stream::StreamExt as _};

    let set = LockSet::new("keys");
    let results = || stream::iter([Ok::<u32, ()>(1)]);
    let all = results()
        .lock_ok_by(&set, |_| 1)
        .unlock()
        .lock_all_ok_by(&set, |_| [2])
        .named("second")
        .owner("test")
        .max_waiting(1)
        .max_held(1)
        .process(1, ready)
        .lock_by(&set, |_| 3)
        .unlock()
        .lock_all_by(&set, |_| [4])
        .unlock()
        .unlock_by(&set, |_| 5)
        .unlock_by_token(&set, |_| (6, 1));
    assert_eq!(block_on(all.try_collect::<Vec<_>>()), Ok(vec![1]));
}
