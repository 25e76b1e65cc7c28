use futures::stream;
use lockset::backon::ConstantBuilder;
use lockset::{LockSet, LockStreamExt, Reason};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_slow_record_holds_back_outputs_and_input_but_not_keys() {
    let set = LockSet::new("test");
    let slow = set.lock(0).await;
    let mut process =
        stream::iter(0..100).lock_by(&set, |n| *n).process(4, async |n| n).in_input_order(10);
    assert_pending(&mut process);
    assert_eq!((set.metrics().received, set.metrics().held), (1 + 10, 1));
    drop(slow);
    assert_eq!(soon(process.collect::<Vec<_>>()).await, (0..100).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_outcome_takes_its_turn() {
    for window in [1, 3, usize::MAX] {
        let (set, log) = (set(), Log::new());
        let _stuck = set.lock('D').await;
        let process = lock(&set, names(["A1", "B1", "C1", "D1", "B2", "E1"]))
            .lease(secs(5))
            .max_wait(secs(60))
            .try_process(4, async |name, attempt| match (name, attempt.number()) {
                ("A1", 1) | ("B1", _) => Err(()),
                ("C1", _) => Ok(log.work(name, 9).await),
                _ => Ok(name),
            })
            .retry(ConstantBuilder::new().with_delay(secs(7)), |()| true)
            .in_input_order(window);
        let (hung, refused) = (back("C1", Reason::LeaseEnded), back("D1", Reason::TimedOut));
        let expected = [Ok("A1"), Err(("B1", None)), hung, refused, Ok("B2"), Ok("E1")];
        assert_eq!(outcomes(process).await, expected);
    }
}
