//! A pipeline over a log, which runs until it can go no further and is then killed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};

use futures::{FutureExt, StreamExt, future, stream};
use lockset::{Checkpoint, Error, LockSet, LockStreamExt, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Finishes,
    Hangs,
    /// It fails, and is dropped without being settled.
    IsDropped,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub id: usize,
    pub position: u64,
    /// Each key, and whether it is only read.
    pub keys: Vec<(u32, bool)>,
    pub fate: Fate,
}

impl Record {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let conflict = |a: &(u32, bool), b: &(u32, bool)| a.0 == b.0 && !(a.1 && b.1);
        self.keys.iter().any(|ours| other.keys.iter().any(|theirs| conflict(ours, theirs)))
    }
}

/// Records at positions from 1 on, with one key each. The first on each `stuck` key hangs.
pub fn log(count: usize, key: impl Fn(usize) -> u32, stuck: &[u32]) -> Vec<Record> {
    let record = |id| {
        let fate = if stuck.contains(&key(id)) { Fate::Hangs } else { Fate::Finishes };
        Record { id, position: id as u64 + 1, keys: vec![(key(id), false)], fate }
    };
    (0..count).map(record).collect()
}

pub fn healed(log: &[Record]) -> Vec<Record> {
    log.iter().map(|record| Record { fate: Fate::Finishes, ..record.clone() }).collect()
}

pub struct Run {
    /// The ids of the records that started, in order.
    pub started: Vec<usize>,
    pub finished: BTreeSet<usize>,
    pub is_mismatched: bool,
    /// Through its text, from before the pipeline was dropped and from after.
    pub snapshot: Snapshot,
    pub snapshot_after_drop: Snapshot,
}

/// Refusals, beyond `per_key` waiting records, are dropped.
pub fn run(log: &[Record], checkpoint: Checkpoint, per_key: Option<usize>) -> Run {
    let (set, started) = (LockSet::<u32>::new("log"), RefCell::new(Vec::new()));
    let (mut finished, mut is_mismatched) = (BTreeSet::new(), false);
    let mut outputs = stream::iter(log.to_vec())
        .lock_all_by(&set, |record| record.keys.iter().map(|key| key.0).collect::<Vec<_>>())
        .shared_if(|record, key| !record.keys.contains(&(*key, false)))
        .max_waiting(usize::MAX)
        .max_waiting_per_key(per_key)
        .try_process(1024, |record, _| {
            started.borrow_mut().push(record.id);
            match record.fate {
                Fate::Finishes => future::ok(record.id).left_future(),
                Fate::IsDropped => future::err(()).left_future(),
                Fate::Hangs => future::pending().right_future(),
            }
        })
        .checkpoint(&checkpoint, |record| record.position);
    let mut all = outputs.by_ref().for_each(|output| {
        is_mismatched |= matches!(output, Err(Error::SnapshotMismatch));
        finished.extend(output.ok());
        future::ready(())
    });
    poll_until_stalled(&mut all);
    let stored = || checkpoint.snapshot().to_string().parse().unwrap();
    let snapshot = stored();
    drop(outputs);
    Run {
        started: started.take(),
        finished,
        is_mismatched,
        snapshot,
        snapshot_after_drop: stored(),
    }
}

/// Polls `future` until it ends or has not asked to be polled again.
fn poll_until_stalled(future: &mut (impl Future + Unpin)) {
    struct Woken(AtomicBool);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }
    let woken = Arc::new(Woken(AtomicBool::new(true)));
    let waker = Waker::from(woken.clone());
    while woken.0.swap(false, Relaxed)
        && future.poll_unpin(&mut Context::from_waker(&waker)).is_pending()
    {}
}

pub fn first_run(log: &[Record]) -> Run {
    run(log, Checkpoint::for_unique_positions(), None)
}

pub fn resume(log: &[Record], snapshot: &Snapshot) -> Run {
    run(log, Checkpoint::resume(snapshot.clone()), None)
}
