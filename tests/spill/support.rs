//! Numbered events on a few keys, of which one can be stuck.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use lockset::spill::Backlog;
use lockset::stream::{Records, Refusing};
use lockset::{Lock, LockSet, LockStreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

pub const DEAD: u32 = 0;
pub type Set = LockSet<u32>;
type KeyOf = fn(&Event) -> u32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub id: u32,
    pub key: u32,
    pub body: String,
}

/// Every third event is on the [`DEAD`] key, and the rest are on 20 others.
pub fn event(id: u32) -> Event {
    let key = if id.is_multiple_of(3) { DEAD } else { 1 + id % 20 };
    Event { id, key, body: format!("{id:200}") }
}

pub fn events(ids: std::ops::Range<u32>) -> impl Stream<Item = Event> + Send + use<> {
    stream::iter(ids.map(event))
}

pub fn set() -> Set {
    LockSet::new("events")
}

/// A Lock with room for 256 events in memory.
pub fn lock<S: Stream<Item = Event>>(
    input: S,
    set: &Set,
    backlog: &Backlog,
) -> Lock<Records<S, u32, KeyOf>, Refusing> {
    input.lock_by(set, (|event| event.key) as KeyOf).max_waiting(256).spill_to(backlog)
}

/// A section that never ends on the dead key.
pub async fn hang_if_dead(event: Event) -> Event {
    if event.key == DEAD {
        std::future::pending::<()>().await;
    }
    event
}

/// A hang becomes a failure, and so does a lost wake-up, which the time limit's own would hide.
pub async fn soon<F: Future>(future: F) -> F::Output {
    let (limit, start) = (Duration::from_secs(120), std::time::Instant::now());
    let output = timeout(limit, future).await.expect("it hung");
    assert!(start.elapsed() < limit, "it was never woken");
    output
}

pub async fn take<T, E: Debug>(
    outputs: &mut (impl Stream<Item = Result<T, E>> + Unpin),
    count: usize,
) -> Vec<T> {
    let taken: Vec<_> = soon(outputs.take(count).map(Result::unwrap).collect()).await;
    assert_eq!(taken.len(), count);
    taken
}

pub async fn rest<T, E: Debug>(outputs: impl Stream<Item = Result<T, E>>) -> Vec<T> {
    soon(outputs.map(Result::unwrap).collect()).await
}

/// Polls `outputs`, of which none may come, until `is_done`.
pub async fn poll_until<S: Stream + Unpin>(outputs: &mut S, mut is_done: impl FnMut() -> bool) {
    soon(async {
        while !is_done() {
            tokio::select! {
                _ = outputs.next() => panic!("an output came, or the stream ended"),
                () = sleep(Duration::from_millis(5)) => {}
            }
        }
    })
    .await;
}

/// Polls `outputs` for long enough that one which could come would.
pub async fn assert_quiet<S: Stream + Unpin>(outputs: &mut S) {
    let mut polls = 0..40;
    poll_until(outputs, || polls.next().is_none()).await;
}

/// Asserts that these are the events with those ids, whole, with each key's in order.
#[track_caller]
pub fn assert_in_order(seen: &[Event], ids: impl IntoIterator<Item = u32>) {
    fn by_key(events: impl Iterator<Item = Event>) -> BTreeMap<u32, Vec<Event>> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        events.for_each(|event| by_key.entry(event.key).or_default().push(event));
        by_key
    }
    let (seen, wanted) = (by_key(seen.iter().cloned()), by_key(ids.into_iter().map(event)));
    let ids = |of: &BTreeMap<u32, Vec<Event>>| -> Vec<_> {
        of.values().flatten().map(|it| it.id).collect()
    };
    assert_eq!(ids(&seen), ids(&wanted));
    assert!(seen == wanted, "an event has changed");
}

#[track_caller]
pub fn assert_idle(set: &Set) {
    let metrics = set.metrics();
    assert_eq!((metrics.held, metrics.waiting, metrics.spilled, metrics.keys), (0, 0, 0, 0));
}
