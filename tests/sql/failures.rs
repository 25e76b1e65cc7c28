//! Rows on which an expression fails.

use std::sync::Arc;

use arrow_array::{DictionaryArray, Int32Array, Int64Array};
use arrow_cast::cast;
use arrow_schema::DataType;
use lockset::Error;
use lockset::arrow::{BatchStreamExt, KeyError, KeyExpressions};

use crate::support::*;
use crate::{compile, people, shown, texts, values};

const SHARE: &str = "100 / CAST(parts AS BIGINT)";

#[test]
fn failed_rows_are_handed_back_by_cause_and_the_rest_go_on() {
    let batch = table([("id", ints(0..6)), ("parts", texts(["1", "x", "0", "2", "y", "1"]))]);
    let set = int_set();
    let key = set.bind_sql(&batch.schema(), &[SHARE]).unwrap();
    let (passed, failed): (Vec<_>, Vec<_>) =
        finish(source([batch]).lock_batches(key).unlock_batches())
            .into_iter()
            .partition(Result::is_ok);

    let passed: Vec<_> = passed.into_iter().map(|batch| ids(&batch.unwrap())).collect();
    assert_eq!(passed, [vec![0, 3], vec![5]]);
    let because = |cause| format!("the expression {SHARE:?} failed: {cause}");
    assert_eq!(
        failed.into_iter().map(keyless).collect::<Vec<_>>(),
        [
            (because("a value could not be converted"), vec![1, 4]),
            (because("division by zero"), vec![2])
        ]
    );
    assert_idle(&set);
}

#[test]
fn an_unlock_hands_back_a_failed_row_and_frees_the_others() {
    let set = int_set();
    let mut lock = lock(&set, &[&[50]]);
    granted(&mut lock).detach("token").unwrap();
    let replies = table([("id", ints(0..2)), ("parts", texts(["x", "2"]))]);
    let key = set.bind_sql(&replies.schema(), &[SHARE]).unwrap();
    let mut unlock = source([replies]).unlock_batches_by(key);
    assert_eq!(ids(&granted(&mut unlock)), [1]);
    assert_eq!(keyless(next(&mut unlock)).1, [0]);
    assert_idle(&set);
}

#[test]
fn only_the_detail_of_an_error_shows_a_value() {
    let batch = table([("parts", texts(["s3cret"]))]);
    let key = int_set().bind_sql(&batch.schema(), &[SHARE]).unwrap();
    let stream = futures::stream::iter([Ok::<_, std::fmt::Error>(batch)]);
    let failure = next(&mut stream.lock_batches(key)).unwrap_err();

    let first: &dyn std::error::Error = &failure;
    for error in std::iter::successors(Some(first), |error| error.source()) {
        let logged = format!("{error} {error:?} {error:#?}");
        assert!(logged.contains(SHARE) && !logged.contains("s3cret"), "{logged}");
    }
    let Error::Key { error, .. } = failure else { panic!("{failure}") };
    let KeyError::Row(error) = *error else { panic!("{error}") };
    assert!(error.detail().contains("s3cret"));
}

#[test]
fn exactly_the_bad_rows_fail_however_they_are_spread() {
    let mut random = fastrand::Rng::with_seed(6);
    let expressions = compile(&table([("parts", texts([""]))]), SHARE).unwrap();
    for _ in 0..200 {
        let percent_bad = [0, 3, 50, 100][random.usize(..4)];
        let parts: Vec<_> = (0..random.usize(1..70))
            .map(|_| match random.u8(..100) < percent_bad {
                true => ["x", "0"][random.usize(..2)].to_owned(),
                false => random.u8(1..).to_string(),
            })
            .collect();
        let share = |parts: &String| 100i64.checked_div(parts.parse().ok()?);
        let expected: Vec<_> = (parts.iter().skip(1).map(share))
            .map(|share| share.map_or("!".to_owned(), |share| share.to_string()))
            .collect();
        let batch = table([("parts", texts(&parts))]).slice(1, parts.len() - 1);
        assert_eq!(shown(&expressions, &batch), expected);
    }
}

#[test]
fn a_large_batch_in_which_each_row_fails_differently_comes_back_as_one() {
    let parts = texts((0..10_000).map(|row| format!("x{row}")));
    let batch = table([("id", ints(0..10_000)), ("parts", parts)]);
    let key = int_set().bind_sql(&batch.schema(), &[SHARE]).unwrap();
    let items = finish(source([batch]).lock_batches(key));
    assert_eq!(items.into_iter().map(|item| keyless(item).1.len()).collect::<Vec<_>>(), [10_000]);
}

#[test]
fn a_row_is_listed_once_with_its_first_expression_that_failed() {
    let batch = table([("a", ints([1, 0, 1])), ("b", ints([0, 0, 1]))]);
    let both = KeyExpressions::compile(&batch.schema(), &["1 / a", "1 / b"], &[]).unwrap();
    let failures = both.evaluate(&batch).unwrap().failures;
    let failures: Vec<_> = failures.iter().map(|(row, error)| (*row, error.expression())).collect();
    assert_eq!(failures, [(0, "1 / b"), (1, "1 / a")]);
}

#[test]
fn a_bad_value_of_a_dictionary_fails_only_its_own_rows() {
    let parts = DictionaryArray::new(Int32Array::from(vec![0, 1, 0]), texts(["4", "x", "unused"]));
    assert_eq!(values(&table([("parts", Arc::new(parts))]), SHARE), ["25", "!", "25"]);
}

#[test]
fn a_branch_that_is_not_taken_cannot_fail() {
    let batch = table([("n", ints([0, 5]))]);
    assert_eq!(values(&batch, "CASE WHEN n = 0 THEN -1 ELSE 10 / n END"), ["-1", "2"]);
}

#[test]
fn a_failed_row_does_not_become_the_null_key() {
    let n = Int64Array::from(vec![Some(0), None]);
    let batch = table([("id", ints(0..2)), ("n", Arc::new(n))]);
    for (is_nullable, expected) in [(true, vec![vec![0]]), (false, vec![vec![0], vec![1]])] {
        let key = set_of(DataType::Int64, is_nullable).bind_sql(&batch.schema(), &["1 / n"]);
        let items = finish(source([batch.clone()]).lock_batches(key.unwrap()));
        let failed = items.into_iter().filter(Result::is_err).map(|item| keyless(item).1);
        assert_eq!(failed.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn later_batches_may_move_or_encode_a_column_but_not_retype_it() {
    let expressions = compile(&people(), "upper(email)").unwrap();
    let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    for data_type in [DataType::LargeUtf8, DataType::Utf8View, dictionary] {
        let batch = table([("email", cast(&texts(["a"]), &data_type).unwrap())]);
        assert_eq!(shown(&expressions, &batch), ["A"]);
    }
    let error = |name| expressions.evaluate(&table([(name, ints([1]))])).unwrap_err();
    assert_eq!(error("email").to_string(), r#""email" must stay Utf8, but is Int64"#);
    assert!(matches!(error("mail"), KeyError::NoSuchColumn { .. }));
}
