//! Variables that change while a Lock runs.

use arrow_array::{Int32Array, Int64Array, StringArray, StringViewArray};
use futures::FutureExt;
use futures::channel::mpsc;
use lockset::arrow::{BatchKey, BatchLockSet, BatchStreamExt, KeyError, KeyExpressions, Variable};

use crate::support::*;
use crate::{people, shown};

fn sharded(count: i64) -> (BatchLockSet, Variable, BatchKey) {
    let set = int_set();
    let shards = [Variable::new("shards", Int64Array::new_scalar(count)).unwrap()];
    let key = set.bind_sql_with(&rows(0, &[]).schema(), &["key % @shards"], &shards).unwrap();
    let [shards] = shards;
    (set, shards, key)
}

fn holders_and_waiters(set: &BatchLockSet, shard: i64) -> (usize, u64) {
    let state = set.check(&key(set, shard));
    (state.holders.len(), state.waiting)
}

#[test]
fn held_and_waiting_rows_keep_the_key_that_they_arrived_with() {
    let (set, shards, key) = sharded(10);
    let (input, batches) = mpsc::unbounded::<Item>();
    let mut lock = batches.lock_batches(key);
    input.unbounded_send(Ok(rows(0, &[13, 13]))).unwrap();
    let first = granted(&mut lock);

    shards.set(Int64Array::new_scalar(4)).unwrap();
    input.unbounded_send(Ok(rows(2, &[13]))).unwrap();
    let after_change = granted(&mut lock);
    assert_eq!(ids(&after_change), [2]);
    assert_eq!([3, 1].map(|shard| holders_and_waiters(&set, shard)), [(1, 1), (1, 0)]);

    drop(first);
    let waited = granted(&mut lock);
    assert_eq!(ids(&waited), [1]);
    assert_eq!([3, 1].map(|shard| holders_and_waiters(&set, shard)), [(1, 0), (1, 0)]);
    drop((waited, after_change));
    assert_idle(&set);
}

#[test]
fn a_variable_follows_a_stream_until_an_item_is_refused() {
    let shards = Variable::new("shards", ints([10])).unwrap();
    let variables = [Variable::new("unused", ints([0])).unwrap(), shards.clone()];
    let shard = KeyExpressions::compile(&people().schema(), &["id % @shards"], &variables).unwrap();
    let (updates, stream) = mpsc::unbounded();
    let mut following = Box::pin(shards.follow(stream));
    assert_eq!(shown(&shard, &people()), ["7", "5"]);

    for (count, expected) in [(0, ["!", "!"]), (4, ["1", "3"])] {
        updates.unbounded_send(ints([count])).unwrap();
        assert!(following.as_mut().now_or_never().is_none());
        assert_eq!(shown(&shard, &people()), expected);
    }
    updates.unbounded_send(ints([1, 2])).unwrap();
    assert!(matches!(following.now_or_never(), Some(Err(KeyError::RowCount { found: 2, .. }))));
    assert_eq!(shown(&shard, &people()), ["1", "3"]);
}

#[test]
fn a_variable_keeps_its_type() {
    let (_, shards, _) = sharded(10);
    let error = shards.set(Int32Array::new_scalar(4)).unwrap_err();
    assert_eq!(error.to_string(), r#""@shards" must stay Int64, but is Int32"#);
}

#[test]
fn a_variable_can_stand_wherever_a_constant_can() {
    let text = [Variable::new("Text", StringArray::new_scalar("")).unwrap()];
    for (expression, value, expected) in [
        ("@Text", "all", ["all", "all"]),
        ("CASE WHEN email IN ('a', @Text) THEN 0 ELSE id END", "bo@host", ["17", "0"]),
        ("CASE @Text WHEN 'a' THEN 1 WHEN 'b' THEN 2 END", "b", ["2", "2"]),
        ("coalesce(nullif(@Text, ''), email)", "x", ["x", "x"]),
        ("date_trunc(@Text, to_timestamp(id * 86400))::DATE", "year", ["1970-01-01"; 2]),
    ] {
        let compiled = KeyExpressions::compile(&people().schema(), &[expression], &text).unwrap();
        text[0].set(StringViewArray::new_scalar(value)).unwrap();
        assert_eq!(shown(&compiled, &people()), expected, "{expression}");
    }
}

#[test]
fn an_unknown_or_repeated_variable_is_refused() {
    let (_, shards, _) = sharded(10);
    let error = |variables: &[Variable]| {
        KeyExpressions::compile(&people().schema(), &["@n"], variables).unwrap_err().to_string()
    };
    let twice = [shards.clone(), shards];
    assert!(error(&twice[..1]).ends_with(r#"no variable "n"; the variables are ["shards"]"#));
    assert_eq!(error(&twice), r#"more than one variable is named "shards""#);
}
#[test]
fn a_token_frees_its_own_hold_after_the_variable_has_changed() {
    let (set, shards, key) = sharded(10);
    let mut lock = source([rows(0, &[13, 1])]).lock_batches(key);
    let reply = granted(&mut lock).detach("token").unwrap().slice(0, 1);

    // 13 then falls in shard 1, which the other row holds.
    shards.set(Int64Array::new_scalar(4)).unwrap();
    let key = set.bind_sql_with(&reply.schema(), &["key % @shards"], &[shards]).unwrap();
    let replies = source([reply.clone(), reply]);
    let mut unlock = replies.unlock_batches_by_token(key, "token").unwrap().strict();
    granted(&mut unlock);
    assert_eq!(refusal(next(&mut unlock)).0, lockset::Reason::Unmatched);
    assert_eq!([3, 1].map(|shard| holders_and_waiters(&set, shard)), [(0, 0), (1, 0)]);
}
