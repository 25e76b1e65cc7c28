//! What an expression can say, and what is refused at bind.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, StructArray};
use arrow_schema::DataType;
use lockset::arrow::{BatchStreamExt, ExpressionError, KeyError};

use crate::support::*;
use crate::{compile, people, refused, texts, values};

#[test]
fn rows_whose_expressions_are_equal_wait_for_each_other() {
    let emails = texts(["ada@host", "bo@host", " ADA@host "]);
    let batch = table([("id", ints(0..3)), ("email", emails)]);
    let set = set_of(DataType::Utf8, false);
    let key = set.bind_sql(&batch.schema(), &["lower(trim(email))"]).unwrap();
    assert_eq!(remaining_ids(source([batch]).lock_batches(key)), [vec![0, 1], vec![2]]);
    assert_idle(&set);
}

#[test]
fn an_unlock_finds_its_key_by_an_expression_of_its_own() {
    let set = int_set();
    let mut lock = lock(&set, &[&[A, B]]);
    granted(&mut lock).detach("token").unwrap();

    let reply = table([("reference", texts(["order-2"]))]);
    let key = set.bind_sql(&reply.schema(), &["split_part(reference, '-', 2)::BIGINT"]).unwrap();
    granted(&mut source([reply]).unlock_batches_by(key).strict());
    let holders = |value| set.check(&crate::support::key(&set, value)).holders.len();
    assert_eq!((holders(A), holders(B)), (1, 0));
}

#[test]
fn operators_functions_and_special_forms_give_their_values() {
    for (text, expected) in [
        ("id % 16", ["1", "3"]),
        ("(-id + 1) * 2 >> 1", ["-16", "-34"]),
        ("id / 2.0", ["8.5", "17.5"]),
        ("'all'", ["all", "all"]),
        ("LOWER(Trim(email))", ["ada@example.org", "bo@host"]),
        ("trim(BOTH 'bt' FROM email)", [" Ada@Example.org ", "o@hos"]),
        ("substring(email FROM 2 FOR 3)", ["Ada", "o@h"]),
        ("substr(email, position('@' IN email) + 1, 4)", ["Exam", "host"]),
        ("id || ':' || left(email, 2)", ["17: A", "35:bo"]),
        ("lpad(CAST(id AS TEXT), 4, '0')", ["0017", "0035"]),
        ("regexp_replace(email, '^.*@(\\w+).*$', '\\1')", ["Example", "host"]),
        ("encode(left(email, 1), 'hex')", ["20", "62"]),
        ("coalesce(nullif(id, 17), 0)", ["0", "35"]),
        ("ifnull(TRY_CAST(email AS INT), id)", ["17", "35"]),
        ("nvl2(nullif(id, 17), 'a', 'b')", ["b", "a"]),
        ("CASE WHEN id BETWEEN 1 AND 20 THEN 'low' ELSE 'high' END", ["low", "high"]),
        ("id IN (1, 17) AND email ILIKE '%ada%'", ["true", "false"]),
        ("email ~ '^b'", ["false", "true"]),
        ("9223372036854775807 + id < 0", ["true", "true"]),
        ("greatest(id, 20)", ["20", "35"]),
        ("floor(id / 10.0)", ["1.0", "3.0"]),
        ("arrow_cast(id, 'UInt8')", ["17", "35"]),
        ("extract(minute FROM to_timestamp(id * 60))", ["17", "35"]),
        ("date_trunc('month', to_timestamp(id * 86400))::DATE", ["1970-01-01", "1970-02-01"]),
    ] {
        assert_eq!(values(&people(), text), expected, "{text}");
    }
}

#[test]
fn a_column_is_named_as_it_is_spelled() {
    let bare =
        "AccountId accountid user date select values current_date interval case not null größe";
    for name in bare.split(' ') {
        let batch = table([("ACCOUNTID", ints([1])), (name, ints([7]))]);
        assert_eq!(values(&batch, name), ["7"], "{name}");
        assert_eq!(values(&batch, &format!("1 + abs({name})")), ["8"], "{name}");
    }
    for name in ["case:id", "a.b", "two words", "@timestamp", "say \"hi\""] {
        let quoted = format!("\"{}\" + 1", name.replace('"', "\"\""));
        assert_eq!(values(&table([(name, ints([7]))]), &quoted), ["8"], "{name}");
    }
}

#[test]
fn a_keyword_keeps_its_meaning_beside_a_column_of_its_name() {
    let batch = table([("case", ints([1])), ("date", texts(["2024-01-02"])), ("left", ints([4]))]);
    let text = "case when date > date '2024-01-01' then left(date, left) end";
    assert_eq!(values(&batch, text), ["2024"]);
}

#[test]
fn a_field_of_a_struct_can_be_a_key_but_the_struct_cannot() {
    let payer: ArrayRef = Arc::new(StructArray::from(people()));
    let batch = table([("Payer", payer)]);
    assert_eq!(values(&batch, "Payer.id + 1"), ["18", "36"]);
    let whole = compile(&batch, "Payer");
    assert!(matches!(whole, Err(KeyError::Expression { error: ExpressionError::Nested, .. })));
}

#[test]
fn an_unknown_column_gets_a_list_of_the_columns() {
    for (text, name) in
        [("lower(Email)", "Email"), ("user", "user"), ("abs(value)", "value"), ("t.id", "t")]
    {
        assert_eq!(
            compile(&people(), text).unwrap_err().to_string(),
            format!(r#"there is no column "{name}"; the columns are ["id", "email"]"#)
        );
    }
}

#[test]
fn a_repeated_column_name_is_refused_only_if_it_is_used() {
    let batch = table([("a", ints([1])), ("a", ints([2])), ("b", ints([3]))]);
    assert_eq!(values(&batch, "b"), ["3"]);
    assert!(matches!(compile(&batch, "a + b"), Err(KeyError::DuplicateColumn { .. })));
}

#[test]
fn the_count_and_types_are_checked_against_the_set() {
    let schema = table([("n", Arc::new(Int32Array::from(vec![1])))]).schema();
    let set = set_of(DataType::Int32, false);
    assert_eq!(
        set.bind_sql(&schema, &["n % 16"]).unwrap_err().to_string(),
        r#"key field "key" is Int32, but its column is Int64"#
    );
    set.bind_sql(&schema, &["CAST(n % 16 AS INT)"]).unwrap();
    let two = set.bind_sql(&schema, &["n", "n"]);
    assert!(matches!(two, Err(KeyError::ColumnCount { expected: 1, found: 2 })));
    for text in ["email * true", "lower(id, id)", "id + $1"] {
        assert!(matches!(refused(text), ExpressionError::Invalid(_)), "{text}");
    }
}

#[test]
fn what_can_give_two_answers_for_a_row_is_refused() {
    for (text, name) in [
        ("id + RANDOM()", "random"),
        ("CASE WHEN false THEN now() END", "now"),
        ("uuid()", "uuid"),
        ("current_date", "current_date"),
        ("CURRENT_TIMESTAMP", "current_timestamp"),
        ("today()", "today"),
    ] {
        assert_eq!(refused(text), ExpressionError::Volatile(name.to_owned()));
    }
}

#[test]
fn what_reads_other_rows_is_refused_by_name() {
    for text in ["(SELECT 1)", "id IN (SELECT id FROM t)", "EXISTS (SELECT 1)"] {
        assert_eq!(refused(text), ExpressionError::Subquery, "{text}");
    }
    assert_eq!(refused("1 + SUM(id)"), ExpressionError::Aggregate("sum".into()));
    assert_eq!(refused("count(*)"), ExpressionError::Aggregate("count".into()));
    assert_eq!(refused("abs(id) FILTER (WHERE true)"), ExpressionError::Aggregate("abs".into()));
    assert_eq!(refused("row_number() OVER ()"), ExpressionError::Window("row_number".into()));
    assert_eq!(refused("lowr(email)"), ExpressionError::NoSuchFunction("lowr".into()));
}

#[test]
fn text_that_is_not_one_expression_is_refused() {
    for text in ["", " ", "id email", "id AS key", "id, email", "id;", "id)", "id +", "'open"] {
        assert!(matches!(refused(text), ExpressionError::Syntax(_)), "{text}");
    }
    assert_eq!(
        compile(&people(), "id email").unwrap_err().to_string(),
        "the expression \"id email\" cannot be a key: \
         Expected: the end of the expression, found: email at Line: 1, Column: 4"
    );
}
