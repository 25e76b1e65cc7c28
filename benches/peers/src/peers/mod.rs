//! Everything that lockset is compared with.

pub mod arrow_rows;
pub mod mutexes;
pub mod partitions;
pub mod prio_graph;
pub mod scheduler;
pub mod single_owner;
#[cfg(feature = "solana")]
pub mod solana;
pub mod spawned;

use std::time::Duration;

use futures::stream;
use futures_buffered::BufferedStreamExt;

use crate::harness::executor::{drain, time};
use crate::input::record::records;
use crate::input::section::Section;
use crate::input::shapes::Shape;

/// The sections alone, with neither exclusion nor order.
pub fn no_lock<S: Section, const PAD: usize>(shape: &Shape) -> Duration {
    time(async {
        let sections = records::<PAD>(shape).map(|record| S::carry(record.position, record));
        drain(stream::iter(sections).buffered_unordered(shape.concurrency)).await;
    })
}
