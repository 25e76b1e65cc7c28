//! The two usual ways to keep each key's order on every core.

use std::sync::Arc;

use dashmap::DashMap;
use futures::future::Either;
use futures::{FutureExt, StreamExt};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::task::unconstrained;

use super::partitions::partition;
use crate::harness::executor::consume;
use crate::harness::threads::{Pipeline, SECTIONS, Source};
use crate::input::record::{NARROW, Record};
use crate::input::section::{Section, carry};

/// Records between the input and the consumer, with a task each.
const IN_FLIGHT: usize = 1024;
/// Outputs of the partitions that may wait for the consumer, as many as lockset allows.
const UNTAKEN: usize = 1024;
/// Together, the partitions buffer as many records as lockset does.
const DEPTH: usize = 65_536 / SECTIONS;
/// Records taken from a channel at once.
const BATCH: usize = 256;

/// A task for each record, with a `DashMap` of Tokio mutexes that forgets free keys.
pub struct TaskPerRecord;

impl Pipeline for TaskPerRecord {
    async fn run<S: Section>(input: impl Source) {
        // The semaphore bounds the channel too, as the consumer gives the permits back.
        let room = Arc::new(Semaphore::new(IN_FLIGHT));
        let (sender, mut outputs) = mpsc::unbounded_channel();
        tokio::spawn(spawn_each::<S>(input, room.clone(), sender));
        let mut batch = Vec::with_capacity(BATCH);
        while outputs.recv_many(&mut batch, BATCH).await > 0 {
            room.add_permits(batch.len());
            batch.drain(..).for_each(consume);
        }
    }
}

async fn spawn_each<S: Section>(
    mut input: impl Source,
    room: Arc<Semaphore>,
    outputs: mpsc::UnboundedSender<Record<NARROW>>,
) {
    let locks = DashMap::<u64, Arc<Mutex<()>>, ahash::RandomState>::default();
    let shared = Arc::new((locks, outputs));
    while let Some(record) = input.next().await {
        room.acquire().await.expect("the semaphore stays open").forget();
        let key = record.key();
        let mutex = Arc::clone(&shared.0.entry(key).or_default());
        // Tasks start in any order, so the record joins the mutex's queue here, by a first poll that
        // the cooperative budget must not skip. Only a busy key pays for the box.
        let turn = mutex.clone().try_lock_owned().map_or_else(
            |_| {
                let mut waiting = Box::pin(mutex.lock_owned());
                match unconstrained(&mut waiting).now_or_never() {
                    Some(guard) => Either::Left(std::future::ready(guard)),
                    None => Either::Right(waiting),
                }
            },
            |guard| Either::Left(std::future::ready(guard)),
        );
        let shared = shared.clone();
        tokio::spawn(async move {
            let (locks, outputs) = &*shared;
            let guard = turn.await;
            carry::<S, _>(record.position, ()).await;
            // Sent under the key, or the next record's output could pass it.
            assert!(outputs.send(record).is_ok(), "the consumer reads to the end");
            drop(guard);
            locks.remove_if(&key, |_, mutex| Arc::strong_count(mutex) == 1);
        });
    }
}

/// A long-lived task for each hash partition, between Tokio channels that are read in batches.
pub struct Partitions;

impl Pipeline for Partitions {
    async fn run<S: Section>(mut input: impl Source) {
        let (sender, mut outputs) = mpsc::channel(UNTAKEN);
        let partitions: Vec<_> = std::iter::repeat_n(sender, SECTIONS).map(worker::<S>).collect();
        tokio::spawn(async move {
            while let Some(record) = input.next().await {
                let sent = partitions[partition(record.key(), SECTIONS)].send(record).await;
                assert!(sent.is_ok(), "the worker outlives its sender");
            }
        });
        let mut batch = Vec::with_capacity(BATCH);
        while outputs.recv_many(&mut batch, BATCH).await > 0 {
            batch.drain(..).for_each(consume);
        }
    }
}

fn worker<S: Section>(outputs: mpsc::Sender<Record<NARROW>>) -> mpsc::Sender<Record<NARROW>> {
    let (sender, mut input) = mpsc::channel::<Record<NARROW>>(DEPTH);
    tokio::spawn(async move {
        let mut batch = Vec::new();
        while input.recv_many(&mut batch, BATCH).await > 0 {
            for record in batch.drain(..) {
                carry::<S, _>(record.position, ()).await;
                assert!(outputs.send(record).await.is_ok(), "the consumer reads to the end");
            }
        }
    });
    sender
}
