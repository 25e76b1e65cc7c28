use futures::{FutureExt, StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::{LockStreamExt, Reason};
use tokio::time::sleep;

use crate::support::*;

/// A1 and A2, and then a source without end that must not be read once the drain has begun.
fn endless() -> impl futures::Stream<Item = Name> {
    timed([(0, "A1"), (0, "A2"), (2, "B1")]).chain(stream::repeat("B"))
}

#[tokio::test(start_paused = true)]
async fn process_stops_reading_and_finishes_or_hands_back_what_is_inside() {
    let drained = |name| back(name, Reason::Drained);
    let cases = [
        (60, [Ok("A1"), Ok("A2")], 20),
        (14, [Ok("A1"), drained("A2")], 15),
        (0, [drained("A1"), drained("A2")], 1),
    ];
    for (grace, expected, ends_at) in cases {
        let (set, log) = (set(), Log::new());
        let process = lock(&set, endless())
            .drain_on(sleep(secs(1)), secs(grace))
            .process(4, |name| log.work(name, 10));
        assert_eq!((outcomes(process).await, log.now()), (expected.to_vec(), ends_at));
        assert_idle(&set);
    }
}

#[tokio::test(start_paused = true)]
async fn the_pair_stops_reading_and_finishes_or_hands_back_what_is_inside() {
    let cases = [(60, [Ok("A1"), Ok("A2")]), (5, [back("A2", Reason::Drained), Ok("A1")])];
    for (grace, expected) in cases {
        let set = set();
        let pair = lock(&set, endless())
            .drain_on(sleep(secs(1)), secs(grace))
            .map(|item| sleep(secs(10 * u64::from(item.is_ok()))).map(|()| item));
        assert_eq!(outcomes(pair.buffer_unordered(4).unlock()).await, expected);
        assert_idle(&set);
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_retried_and_running_records_come_back_in_input_order() {
    let (set, log) = (set(), Log::new());
    let _stuck = set.lock('A').await;
    let input = ["A1", "B1", "C1", "BC2", "A2", "D1"];
    let process = lock(&set, names(input))
        .drain_on(sleep(secs(1)), secs(5))
        .try_process(4, async |name, _| match name {
            "C1" if log.now() == 0 => Err(()),
            _ => Ok(log.work(name, 60).await),
        })
        .retry(ConstantBuilder::new().with_delay(secs(4)), |()| true);
    assert_eq!(outcomes(process).await, input.map(|name| back(name, Reason::Drained)));
    assert_eq!((log.now(), set.metrics().held, set.metrics().waiting), (6, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_always_ready_does_not_hide_the_signal() {
    let set = set();
    let signal = tokio::spawn(async {});
    let process =
        lock(&set, stream::repeat("A")).drain_on(signal, secs(5)).process(4, async |_| ());
    let outputs = outcomes(process).await;
    assert_eq!(outputs, vec![Ok(()); set.metrics().received as usize]);
}
