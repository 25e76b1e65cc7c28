//! Hash partitions: one serial worker for each slot, and no output stream.

use std::time::Duration;

use ahash::RandomState;
use tokio::sync::mpsc;
use tokio::task::unconstrained;

use crate::harness::executor::{consume, time};
use crate::input::record::{Record, records};
use crate::input::section::{PendingOnce, RoundTrip, Section};
use crate::input::shapes::Shape;

/// Fixed, so that every run has the same partitions.
const HASHER: RandomState = RandomState::with_seeds(1, 2, 3, 4);

pub fn partition(key: u64, partitions: usize) -> usize {
    ((u128::from(HASHER.hash_one(key)) * partitions as u128) >> 64) as usize
}

/// Splits the whole input first. It is the cheapest way to keep order, but not a stream.
pub fn presplit<const PAD: usize>(shape: &Shape) -> Duration {
    time(async {
        let mut parts = vec![Vec::<Record<PAD>>::new(); shape.concurrency];
        for record in records(shape) {
            parts[partition(record.key(), shape.concurrency)].push(record);
        }
        let workers = parts.into_iter().map(|part| async {
            for record in part {
                PendingOnce::carry(record.position, ()).await;
                consume(record);
            }
        });
        futures_buffered::join_all(workers).await;
    })
}

/// Feeds a task for each partition through a Tokio channel of this depth.
pub fn on_channels<const PAD: usize>(shape: &Shape, depth: usize) -> Duration {
    time(async {
        let spawn_worker = |_| {
            let (sender, mut receiver) = mpsc::channel::<Record<PAD>>(depth);
            let worker = tokio::spawn(unconstrained(async move {
                while let Some(record) = receiver.recv().await {
                    RoundTrip::carry(record.position, ()).await;
                    consume(record);
                }
            }));
            (sender, worker)
        };
        let (senders, workers): (Vec<_>, Vec<_>) = (0..shape.concurrency).map(spawn_worker).unzip();
        for record in records(shape) {
            let sender = &senders[partition(record.key(), shape.concurrency)];
            sender.send(record).await.expect("the worker outlives its sender");
        }
        drop(senders);
        for worker in workers {
            worker.await.expect("the worker does not panic");
        }
    })
}
