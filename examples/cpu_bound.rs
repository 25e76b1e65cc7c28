//! CPU-bound work on every core, with each key in order.
//!
//! Each log is sealed by a chain of hashes, so its blocks must be hashed one after another, while
//! different logs can be hashed at once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::available_parallelism;

use futures::stream;
use lockset::{LockSet, LockStreamExt};

const LOGS: usize = 16;
const BLOCKS: u64 = 400;

struct Block {
    log: usize,
    contents: u64,
}

fn blocks() -> impl Iterator<Item = Block> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..BLOCKS).map(move |contents| Block { log: random.usize(..LOGS), contents })
}

/// Slow on purpose.
fn seal(previous: u64, block: &Block) -> u64 {
    let mut hasher = DefaultHasher::new();
    (0..5_000).for_each(|round| (previous, block.contents, round).hash(&mut hasher));
    hasher.finish()
}

#[tokio::main]
async fn main() {
    let cores = available_parallelism().map_or(1, usize::from);
    let logs = LockSet::<usize>::new("logs");
    let heads = Arc::new([const { AtomicU64::new(0) }; LOGS]);

    // The function runs on Tokio's blocking pool, so it holds up no task.
    let sealed: Vec<(u64, u64)> = stream::iter(blocks())
        .lock_by(&logs, |block| block.log)
        .process_blocking(cores, move |block| {
            // Only the key keeps another thread from coming between this load and the store.
            let head = seal(heads[block.log].load(Relaxed), &block);
            heads[block.log].store(head, Relaxed);
            (block.contents, head)
        })
        .collect()
        .await;

    assert_eq!(sealed.len() as u64, BLOCKS);
    let mut serial = [0; LOGS];
    for block in blocks() {
        serial[block.log] = seal(serial[block.log], &block);
        assert!(sealed.contains(&(block.contents, serial[block.log])), "a chain is broken");
    }
    println!("{BLOCKS} blocks of {LOGS} logs sealed on up to {cores} threads.");
    println!("Every hash is as it would be one at a time.");
}
