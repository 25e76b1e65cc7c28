use std::future::pending;
use std::sync::{Arc, Mutex};

use lockset::Reason;

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn places_taken_before_spawn_keep_their_order() {
    let (set, order) = (set(), Arc::new(Mutex::new(Vec::new())));
    let places: Vec<_> = (0..500).map(|n| (n, set.lock('A').enqueue())).collect();
    let tasks = places.into_iter().rev().map(|(n, place)| {
        let order = order.clone();
        tokio::spawn(async move {
            let _guard = place.await;
            order.lock().unwrap().push(n);
        })
    });
    futures::future::try_join_all(tasks).await.unwrap();
    assert!(order.lock().unwrap().iter().copied().eq(0..500));
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn an_owned_guard_holds_its_key_in_another_task() {
    let (set, log) = (set(), Log::new());
    let guard = set.lock('A').await.into_owned();
    tokio::spawn(async move {
        tokio::time::sleep(secs(3)).await;
        drop(guard);
    });
    let _next = soon(set.lock('A')).await;
    assert_eq!(log.now(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_future_that_overruns_is_dropped_before_its_key_moves_on() {
    struct Witness<'a>(&'a Set, &'a Log);
    impl Drop for Witness<'_> {
        fn drop(&mut self) {
            self.1.note(if self.0.try_lock('A').is_none() { "held" } else { "free" });
        }
    }
    let (set, log) = (set(), Log::new());
    let hung = set.lock('A').lease(secs(5)).run(async {
        let _witness = Witness(&set, &log);
        pending::<()>().await;
    });
    assert_eq!(soon(hung).await, Err(Reason::LeaseEnded));
    assert_eq!(log.entries(), [(5, "held")]);
    assert_eq!(set.lock('A').lease(secs(5)).run(log.work("A2", 4)).await, Ok("A2"));
    assert_idle(&set);
}
