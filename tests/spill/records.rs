//! Records that do not encode, or no longer decode.

use std::path::Path;

use futures::{StreamExt, stream};
use lockset::spill::Backlog;
use lockset::{Error, HandedBack, LockStreamExt, Reason};
use serde::{Deserialize, Serialize};
use tempfile::tempdir;

use crate::support::*;

/// An event whose id may have been written as text, which `Event` cannot read.
#[derive(Clone, Serialize, Deserialize)]
struct Old {
    id: Id,
    key: u32,
    body: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Id {
    Number(u32),
    Text(String),
}

/// Stores an event for each key, with the ids 0, 1 and so on. A negative key's does not decode.
async fn store(path: &Path, keys: &[i32]) {
    let set = set();
    let _guard = set.lock_all(0..10).await;
    let old = (0..).zip(keys).map(|(id, key)| Old {
        id: if *key < 0 { Id::Text(format!("secret {id}")) } else { Id::Number(id) },
        key: key.unsigned_abs(),
        body: String::new(),
    });
    let mut lock =
        stream::iter(old).lock_by(&set, |old| old.key).spill_to(&Backlog::open(path).unwrap());
    poll_until(&mut lock, || set.metrics().waiting == keys.len() as u64).await;
}

fn on(key: u32, id: u32) -> Event {
    Event { id, key, body: String::new() }
}

async fn undecodable<T, U, S>(outputs: &mut S) -> (String, HandedBack<Vec<u8>>)
where
    S: futures::Stream<Item = Result<U, Error<T>>> + Unpin,
{
    match soon(outputs.next()).await {
        Some(Err(Error::Undecodable { error, bytes })) => (error, bytes),
        _ => panic!("a record that does not decode was due"),
    }
}

#[tokio::test]
async fn one_that_no_longer_decodes_comes_in_its_turn_with_its_bytes_and_holds_its_key() {
    let directory = tempdir().unwrap();
    let (path, set) = (directory.path().join("backlog"), set());
    store(&path, &[1, -1, 1, 2]).await;
    let guard = set.try_lock(1).unwrap();
    let input = stream::iter([on(1, 4), on(2, 5)]);
    let mut outputs =
        lock(input, &set, &Backlog::open(&path).unwrap()).process(8, |it| async move { it.id });
    assert_eq!(take(&mut outputs, 2).await, [3, 5]);
    drop(guard);
    assert_eq!(take(&mut outputs, 1).await, [0]);
    let (error, bytes) = undecodable(&mut outputs).await;
    assert_eq!(error, "a value has the wrong type");
    assert!(bytes.windows(8).any(|it| it == b"secret 1"));
    assert_quiet(&mut outputs).await;
    assert_eq!(set.check(&1).holders.len(), 1);
    bytes.settle();
    assert_eq!(rest(outputs).await, [2, 4]);
    assert_idle(&set);
    assert_eq!(crate::lasting::next_start(&path, 0..0).await, []);
}

#[tokio::test]
async fn one_whose_key_is_not_known_yet_takes_it_from_the_first_record_that_has_it() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    store(&path, &[-1, -2, -3]).await;
    // The one that is dropped and the one that is held back come again.
    for keys in [3, 2] {
        let set = set();
        let (more, input) = futures::channel::mpsc::unbounded();
        let mut outputs =
            lock(input, &set, &Backlog::open(&path).unwrap()).process(8, |it| async move { it.id });
        let mut errors = Vec::new();
        for _ in 0..keys {
            errors.push(undecodable(&mut outputs).await.1);
        }
        errors[1].hold_back();
        [on(1, 4), on(2, 5), on(4, 6)].into_iter().for_each(|it| more.unbounded_send(it).unwrap());
        let mut two = soon(outputs.by_ref().take(2).collect::<Vec<_>>()).await;
        two.sort_by_key(Result::is_err);
        let refused = two.pop().unwrap().unwrap_err();
        assert_eq!((two.pop().unwrap().unwrap(), refused.reason()), (6, Some(Reason::HeldBack)));
        refused.into_record().unwrap().settle();
        assert_quiet(&mut outputs).await;
        errors.drain(2..).for_each(|third| drop(third.settle()));
        drop((errors, more));
        assert_eq!(rest(outputs).await, [4]);
        assert_idle(&set);
    }
}

#[tokio::test]
async fn a_field_can_be_added_with_a_default() {
    #[derive(Serialize, Deserialize)]
    struct New {
        #[serde(default)]
        tenant: u8,
        key: u32,
        id: u32,
    }
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    store(&path, &[1, 1]).await;
    let lock = stream::empty::<New>()
        .lock_by(&set(), |new| new.key)
        .spill_to(&Backlog::open(&path).unwrap());
    assert_eq!(
        rest(lock.process(8, |new| async move { (new.tenant, new.id) })).await,
        [(0, 0), (0, 1)]
    );
}

/// Ids that end in 3 do not encode, those that end in 5 panic in that, and 777 does not decode.
struct Awkward(u32);

impl Serialize for Awkward {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 10 {
            3 => Err(serde::ser::Error::custom("it has a socket")),
            5 => std::panic::resume_unwind(Box::new(())),
            _ => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Awkward {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = Some(u32::deserialize(deserializer)?).filter(|id| *id != 777);
        id.map(Self).ok_or_else(|| serde::de::Error::custom("unlucky"))
    }
}

#[tokio::test]
async fn one_that_does_not_encode_keeps_its_place_in_memory() {
    let directory = tempdir().unwrap();
    for backlog in [Backlog::temporary(), Backlog::open(directory.path().join("backlog"))] {
        let set = set();
        let guard = set.try_lock(DEAD).unwrap();
        let lock = stream::iter((0..1_000).map(Awkward)).lock_by(&set, |_| DEAD).max_waiting(256);
        let outputs = lock.spill_to(&backlog.unwrap()).process(8, |it| async move { it.0 });
        let mut outputs = outputs.in_input_order(10_000);
        poll_until(&mut outputs, || set.metrics().waiting == 1_000).await;
        drop(guard);
        assert_eq!(take(&mut outputs, 777).await, Vec::from_iter(0..777));
        let (error, bytes) = undecodable(&mut outputs).await;
        assert_quiet(&mut outputs).await;
        assert_eq!((&*error, &bytes.settle()[..]), ("unlucky", &[0xcd, 3, 9][..]));
        assert_eq!(rest(outputs).await, Vec::from_iter(778..1_000));
        assert_idle(&set);
    }
}

#[cfg(feature = "test-extras")]
#[tokio::test]
async fn any_json_value_comes_back_as_it_was() {
    let value =
        |id| serde_json::json!({"id": id, "big": u64::MAX, "items": [1.5, null, {"é": "\0"}]});
    let set = set();
    let guard = set.try_lock(DEAD).unwrap();
    let lock = stream::iter((0..100).map(value)).lock_by(&set, |_| DEAD).max_waiting(1);
    let mut outputs = lock.spill_to(&Backlog::temporary().unwrap()).process(8, std::future::ready);
    poll_until(&mut outputs, || set.metrics().spilled == 100).await;
    drop(guard);
    assert_eq!(rest(outputs).await, Vec::from_iter((0..100).map(value)));
}
