//! The executor and the consumer, which are the same for every contender.

use std::hint::black_box;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio::task::unconstrained;

use super::audit::{self, Event};
use crate::input::record::Record;

thread_local! {
    static RUNTIME: Runtime =
        Builder::new_current_thread().enable_time().build().expect("a runtime without I/O");
}

/// Tokio's cooperative budget is off: it makes a Tokio mutex yield before it joins the queue,
/// which slows the peers built on one and reorders their records.
pub fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.with(|runtime| runtime.block_on(unconstrained(future)))
}

pub fn time(future: impl Future<Output = ()>) -> Duration {
    block_on(async {
        let start = Instant::now();
        future.await;
        start.elapsed()
    })
}

pub async fn drain<const PAD: usize>(outputs: impl Stream<Item = Record<PAD>>) {
    let mut outputs = pin!(outputs);
    while let Some(record) = outputs.next().await {
        consume(record);
    }
}

#[inline]
pub fn consume<const PAD: usize>(record: Record<PAD>) {
    audit::note(Event::Output, [record.position]);
    black_box(&record);
}
