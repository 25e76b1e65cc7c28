//! Holds that a different record unlocks.

use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt, Locked, Reason};

use crate::support::{Task, assert_idle};

fn reply_by_key(set: &LockSet<u32>, key: u32) {
    assert_eq!(Task::new(stream::iter([key]).unlock_by(set, |key| *key)).run(), [key]);
}

#[test]
fn a_repeated_reply_frees_nothing_and_is_passed_on_and_counted() {
    let set = LockSet::new("keys");
    let mut requests = Task::new(stream::iter([7; 3]).lock_by(&set, |r| *r).map(Locked::detach));
    let [first] = requests.run()[..] else { panic!("one request at a time") };
    let reply = |reply| Task::new(stream::iter([reply]).unlock_by_token(&set, |r| *r)).run();

    assert_eq!(reply(first), [first]);
    let [second] = requests.run()[..] else { panic!("the reply lets one more go") };
    assert_eq!(reply(first), [first]);
    assert_eq!((requests.run(), set.metrics().unmatched), (vec![], 1));

    reply(second);
    let [third] = requests.run()[..] else { panic!("the reply lets one more go") };
    assert!(requests.has_ended);
    drop(requests);
    assert_eq!(set.metrics().held, 1, "a detached hold outlives its Lock");
    reply(third);
    assert_idle(&set);
}

#[test]
fn a_token_frees_all_its_keys_but_only_through_one_of_them() {
    let set = LockSet::new("keys");
    let token = set.lock_all([1, 2]).blocking().detach();
    let other = set.try_lock(3).unwrap().detach();
    assert!(!set.unlock(&3, token) && !set.unlock(&4, token) && !set.unlock(&1, other));
    assert!(set.unlock(&2, token) && set.unlock(&3, other));
    assert_eq!(set.metrics().unmatched, 3);
    assert_idle(&set);
}

#[test]
fn a_token_does_not_free_a_hold_that_is_not_detached() {
    let set = LockSet::new("keys");
    let guard = set.try_lock(1).unwrap();
    assert!(!set.unlock(&1, guard.token()));
    assert!(guard.unlock());
}

#[test]
fn a_key_alone_frees_only_a_detached_exclusive_one_key_hold_without_a_lease() {
    let set = LockSet::new("keys");
    let _attached = set.try_lock(1).unwrap();
    let _ = set.lock(2).shared().blocking().detach();
    let _ = set.lock_all([3, 4]).blocking().detach();
    let _ = set.lock(5).lease(std::time::Duration::from_secs(3_600)).blocking().detach();
    let _ = set.try_lock(6).unwrap().detach();

    (0..=5).for_each(|key| reply_by_key(&set, key));
    assert_eq!((set.metrics().released, set.metrics().unmatched), (0, 6));
    reply_by_key(&set, 6);
    assert_eq!((set.metrics().released, set.metrics().unmatched), (1, 6));
    assert!(set.try_lock(6).is_some());
}

#[test]
fn a_strict_unlock_hands_back_the_repeat() {
    let set = LockSet::new("keys");
    let reply = (7, set.try_lock(7).unwrap().detach());
    let replies = stream::iter([reply, reply]).unlock_by_token(&set, |r| *r).strict();
    let outcomes = replies.map(|r| r.map_err(|e| (e.reason(), e.into_record().unwrap().settle())));
    assert_eq!(Task::new(outcomes).run(), [Ok(reply), Err((Some(Reason::Unmatched), reply))]);
}

#[test]
fn replies_that_never_come_stop_the_input_at_max_held_until_one_does() {
    let set = LockSet::new("keys");
    let mut requests =
        Task::new(stream::iter(0..).lock_by(&set, |r| *r).max_held(3).map(|r| r.detach().0));
    assert_eq!((requests.run(), set.metrics().received), (vec![0, 1, 2], 3));
    reply_by_key(&set, 1);
    assert_eq!(requests.run(), [3]);
}
