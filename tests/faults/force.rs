use lockset::backon::ConstantBuilder;
use lockset::{Forced, Place, Reason};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_guard_or_a_locked_record_learns_that_its_keys_were_taken() {
    let set = set();
    let guard = set.lock_all(['A', 'B']).await.into_owned();
    let token = guard.token();
    let watcher = tokio::spawn(async move { (guard.lost().await, guard.unlock()).1 });
    let mut pair = lock(&set, names(["B1"]));
    assert_pending(&mut pair);
    tokio::task::yield_now().await;

    assert_eq!(set.force_release(&'A', Some(token)), Forced::Released);
    assert!(!soon(watcher).await.unwrap());
    let locked = next(&mut pair).await;
    assert_eq!(set.force_release(&'B', Some(token)), Forced::NotHeld);
    assert_eq!(set.force_release(&'B', None), Forced::Released);
    assert!(locked.guard().is_lost());
    assert_eq!(set.metrics().forced, 2);
}

#[tokio::test(start_paused = true)]
async fn a_running_section_is_cancelled_before_its_key_is_taken() {
    let (set, log) = (set(), Log::new());
    let mut process = lock(&set, names(["A1", "A2"]))
        .try_process(4, async |name, _| Ok::<_, ()>(log.work(name, 9).await));
    assert_pending(&mut process);
    assert_eq!(set.force_release(&'A', None), Forced::Cancelling);
    assert_eq!(set.check(&'A').holders[0].place, Place::Running);

    let error = next(&mut process).await.unwrap_err();
    assert_eq!(error.reason(), Some(Reason::Forced));
    assert_eq!(next(&mut process).await.unwrap(), "A2");
    assert!(!error.into_record().unwrap().holds_keys());
}

#[tokio::test(start_paused = true)]
async fn a_section_that_could_not_be_handed_back_keeps_its_key() {
    let (set, log) = (set(), Log::new());
    let mut process = lock(&set, names(["A1"])).process(4, |name| log.work(name, 9));
    assert_pending(&mut process);
    assert_eq!(set.force_release(&'A', None), Forced::NotCancellable);
    assert!(set.try_lock('A').is_none());
    assert_eq!(next(&mut process).await, "A1");
}

#[tokio::test(start_paused = true)]
async fn force_ends_a_back_off_at_once() {
    let (set, log) = (set(), Log::new());
    let mut process = lock(&set, names(["A1", "A2"]))
        .try_process(4, async |name, _| if name == "A1" { Err(()) } else { Ok(name) })
        .retry(ConstantBuilder::new().with_delay(secs(60)), |()| true);
    assert_pending(&mut process);
    assert_eq!(set.force_release(&'A', None), Forced::Cancelling);
    assert_eq!(outcomes(process).await, [back("A1", Reason::Forced), Ok("A2")]);
    assert_eq!(log.now(), 0);
}

#[tokio::test(start_paused = true)]
async fn holders_are_listed_with_their_owner_age_and_queue() {
    let set = set();
    let _guard = set.lock('A').owner("audit").lease(secs(60)).await;
    tokio::time::sleep(secs(4)).await;
    let mut pair = lock(&set, names(["B1", "A1", "A2"])).owner("import");
    let _locked = next(&mut pair).await;
    assert_pending(&mut pair);
    tokio::time::sleep(secs(3)).await;

    let holders = set.holders();
    let seen: Vec<_> =
        holders.iter().map(|h| (h.key, h.owner.as_deref(), h.place, h.age, h.waiting)).collect();
    let audit = ('A', Some("audit"), Place::Guard, secs(7), 2);
    assert_eq!(seen, [audit, ('B', Some("import"), Place::Downstream, secs(3), 0)]);
    assert_eq!(holders[0].lease_left, Some(secs(53)));
    assert_eq!(set.check(&'A').holders, holders[..1]);
    assert!(set.check(&'C').holders.is_empty());
}
