//! A caller that catches a panic, and keeps the stream, loses only the record that caused it.

use std::panic::{AssertUnwindSafe, resume_unwind};

use futures::{FutureExt, Stream, StreamExt, stream};
use lockset::LockStreamExt;
use lockset::backon::ConstantBuilder;

use crate::support::*;

fn quiet_panic() -> ! {
    resume_unwind(Box::new(()))
}

/// The outputs of a stream that panics once and has no errors.
async fn survivors<T, E: std::fmt::Debug>(
    mut stream: impl Stream<Item = Result<T, E>> + Unpin,
) -> Vec<T> {
    let (mut outputs, mut panics) = (Vec::new(), 0);
    while let Some(item) = soon(AssertUnwindSafe(stream.next()).catch_unwind()).await.transpose() {
        item.map_or_else(|_| panics += 1, |item| outputs.push(item.unwrap()));
    }
    assert_eq!(panics, 1);
    outputs
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_panics_frees_its_key() {
    struct Record(u8);
    impl Clone for Record {
        fn clone(&self) -> Self {
            if self.0 == 1 { quiet_panic() } else { Self(self.0) }
        }
    }
    let set = set();
    let process = stream::iter([1, 2].map(Record))
        .lock_by(&set, |_| 'A')
        .try_process(4, async |record, _| Ok::<_, ()>(record.0))
        .in_input_order(4);
    assert_eq!(survivors(process).await, [2]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_retry_rule_that_panics_does_not_block_ordered_outputs() {
    let set = set();
    let process = lock(&set, names(["A1", "A2", "B1"]))
        .try_process(4, async |name, _| if name == "A1" { Err(()) } else { Ok(name) })
        .retry(ConstantBuilder::new(), |()| -> bool { quiet_panic() })
        .in_input_order(4);
    assert_eq!(survivors(process).await, ["A2", "B1"]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn chunks_that_a_panic_kept_from_starting_come_back_from_a_drain() {
    let (set, (stop, stopped)) = (set(), futures::channel::oneshot::channel());
    let mut process = lock(&set, names(["A1", "B1"]))
        .drain_on(stopped, secs(0))
        .in_chunks(4)
        .process(4, async |chunk| {
            if chunk == ["A1"] { quiet_panic() } else { std::future::pending::<()>().await }
        });
    assert!(AssertUnwindSafe(process.next()).catch_unwind().await.is_err());
    stop.send(()).unwrap();
    assert_eq!(outcomes(process).await, [back(vec!["B1"], lockset::Reason::Drained)]);
    assert_idle(&set);
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_begins_as_a_section_panics_is_heard() {
    let set = set();
    let (drain, signal) = futures::channel::oneshot::channel::<()>();
    let mut outputs = stream::iter(['A'])
        .chain(stream::pending())
        .lock_by(&set, |key| *key)
        .drain_on(signal, secs(1))
        .process(1, |_| async {
            tokio::time::sleep(secs(1)).await;
            quiet_panic();
        });
    assert!(futures::poll!(outputs.next()).is_pending());
    tokio::time::sleep(secs(2)).await;
    drain.send(()).unwrap();
    assert!(AssertUnwindSafe(outputs.next()).catch_unwind().await.is_err());
    let end = tokio::time::timeout(secs(60), outputs.next()).await;
    assert!(end.expect("the drain was never heard").is_none());
}

#[tokio::test(start_paused = true)]
async fn the_input_is_read_on_after_a_section_panics_during_a_body() {
    let (set, seen) = (set(), std::cell::RefCell::new(Vec::new()));
    let section = async |key| {
        if key == 'B' {
            tokio::time::sleep(secs(1)).await;
            quiet_panic();
        }
        key
    };
    let late = stream::once(tokio::time::sleep(secs(5))).map(|()| 'C');
    let input = stream::iter(['A', 'B']).chain(late);
    let mut all = input.lock_by(&set, |key| *key).process(2, section).for_each(async |key| {
        tokio::time::sleep(secs(2)).await;
        seen.borrow_mut().push(key);
    });
    assert!(AssertUnwindSafe(&mut all).catch_unwind().await.is_err());
    tokio::time::sleep(secs(2)).await;
    soon(all).await;
    assert_eq!(seen.take(), ['A', 'C']);
}
