//! Two records share a key if the failure of the first holds back the second.

use crate::support::Scratch;

#[track_caller]
fn assert_shares_key(keys: &str, first: &str, second: &str, is_shared: bool) {
    let scratch = Scratch::with(format!("{{{first}}}\n{{{second}}}\n"));
    let outcome = if is_shared { "1 failed, 1 held back" } else { "2 failed" };
    scratch.run(&format!("in {keys}"), &["false"]).expect(1, outcome);
}

#[test]
fn a_key_is_the_text_of_its_value() {
    let same = [
        ("7", "\"7\""),
        ("null", "null"),
        ("null", "\"\""),
        ("0.0", "-0.0"),
        (r#""\u0061""#, "\"a\""),
    ];
    let long = ["1".repeat(77) + "1", "1".repeat(77) + "2"];
    let different = [("\"007\"", "7"), ("7", "7.0"), ("\"NA\"", "null"), (&long[0], &long[1])];
    for (pairs, is_shared) in [(&same[..], true), (&different, false)] {
        for (a, b) in pairs {
            assert_shares_key("-k k", &format!("\"k\":{a}"), &format!("\"k\":{b}"), is_shared);
        }
    }
}

#[test]
fn a_composite_key_needs_every_part_and_separate_keys_any() {
    assert_shares_key("-k a,b", r#""a":"ab","b":"c""#, r#""a":"a","b":"bc""#, false);
    assert_shares_key("-k a,b", r#""a":1,"b":2"#, r#""a":1,"b":3"#, false);
    assert_shares_key("-k a,b", r#""a":1,"b":2"#, r#""b":2,"a":1"#, true);
    assert_shares_key("-k a -k b", r#""a":1,"b":2"#, r#""a":2,"b":3"#, true);
    assert_shares_key("-k \"a,b\",c", r#""a,b":1,"c":2"#, r#""a,b":1,"c":2"#, true);
}

#[test]
fn a_record_that_lacks_a_key_fails_and_holds_back_its_others() {
    let scratch = Scratch::with("{\"a\":1,\"b\":2}\n{\"a\":3}\n{\"a\":4,\"b\":3}\n");
    let ran = scratch.run("in -k a -k b", &["true"]);
    ran.expect(1, "line 2 failed: it has no column \"b\"");
    ran.expect(1, "1 of 3 succeeded, 1 failed, 1 held back");
}

#[cfg(feature = "sql")]
#[test]
fn a_key_can_be_an_expression() {
    assert_shares_key("-k lower(trim(e))", r#""e":" Ada","l":1"#, r#""e":"ADA""#, true);
    assert_shares_key("-k lower(trim(e))", r#""e":"Ada""#, r#""e":"Bob""#, false);
    assert_shares_key("-k id%16", r#""id":1"#, r#""id":"17""#, true);
    assert_shares_key("-k id%16", r#""id":1"#, r#""id":2"#, false);
    assert_shares_key("-k left(a,1),b", r#""a":"xy","b":1"#, r#""a":"xz","b":1"#, true);
}

#[cfg(feature = "sql")]
#[test]
fn a_bad_expression_is_refused_and_a_bad_value_fails_alone() {
    let scratch = Scratch::with("id,n\n1,1\nseven,2\n0,3\n");
    scratch.run("in -k id%16", &["true"]).expect(1, "2 of 3 succeeded, 1 failed");
    scratch.run("in -k 16/id", &["true"]).expect(1, "division by zero");
    scratch.run("in -k lower(Id)", &["true"]).expect(2, "Id");
    scratch.run("in -k id||random()", &["true"]).expect(2, "random");
    scratch.run("in -k 1+1", &["true"]).expect(2, "no column");
}

#[test]
fn a_dotted_name_reaches_into_objects_unless_a_column_has_it() {
    assert_shares_key("-k a.b.c", r#""a":{"b":{"c":1},"x":1}"#, r#""a":{"b":{"c":"1"}}"#, true);
    assert_shares_key("-k a.b.c", r#""a":{"b":{"c":1}}"#, r#""a":{"b":{"c":2}}"#, false);
    assert_shares_key("-k a.b.c", r#""a":{"b.c":1}"#, r#""a.b":{"c":1}"#, true);
    assert_shares_key("-k a.b", r#""a":{"b":1},"a.b":2"#, r#""a":{"b":1},"a.b":3"#, false);
    let scratch = Scratch::with(r#"{"a":{"b":"x"},"c":"text"}"#);
    assert_eq!(scratch.run("in -k a.b", &["echo", "{a.b}"]).ok(), "x\n");
    scratch.run("in -k a.b --worker", &["cat", "{a.b}"]).expect(2, "cannot be filled in");
    scratch.run("in -k a.typo", &["true"]).expect(2, "there is no column \"a.typo\"");
    scratch.run("in -k a", &["echo", "{c.d}"]).expect(2, "there is no column \"c.d\"");
}

#[test]
fn a_null_parent_gives_no_key_and_a_record_needs_one() {
    let keys = "-k before.id -k after.id";
    let insert = |id| format!(r#""before":null,"after":{{"id":{id}}}"#);
    let delete = r#""before":{"id":1},"after":null"#;
    assert_shares_key(keys, &insert(1), &insert(2), false);
    assert_shares_key(keys, &insert(1), delete, true);
    let scratch = Scratch::with(format!("{{{delete}}}\n{{\"before\":null,\"after\":null}}\n"));
    let ran = scratch.run(&format!("in {keys}"), &["echo", "{before.id}-{after.id}"]);
    ran.expect(1, "line 2 failed: it has no key");
    assert_eq!(ran.out, "1-\n");
}

#[test]
fn a_dotted_name_reaches_into_arrow_structs() {
    use std::sync::Arc;

    use arrow_array::{Int32Array, RecordBatch, StructArray};
    use arrow_schema::{DataType, Field};

    let fields = vec![Field::new("id", DataType::Int32, true)];
    let ids = Arc::new(Int32Array::from(vec![0, 7]));
    let after = StructArray::new(fields.into(), vec![ids], Some(vec![false, true].into()));
    let batch = RecordBatch::try_from_iter([("after", Arc::new(after) as _)]).unwrap();
    let mut file = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    file.write(&batch).unwrap();
    let scratch = Scratch::with(file.into_inner().unwrap());
    let ran = scratch.run("in -k after.id", &["echo", "{after.id}"]);
    ran.expect(1, "row 1 failed: it has no key");
    assert_eq!(ran.out, "7\n");
    scratch.run("in -k after.typo", &["true"]).expect(2, "there is no column");
}

#[test]
fn a_change_log_may_omit_its_nulls() {
    let (insert, delete) = (r#""after":{"id":1}"#, r#""before":{"id":1}"#);
    assert_shares_key("-k before.id -k after.id", insert, delete, true);
    assert_shares_key("-k before.id -k after.id", insert, r#""after":{"id":2}"#, false);
    let (delete, insert) = (r#""p":{"old":{"id":1}}"#, r#""p":{"new":{"id":1}}"#);
    assert_shares_key("-k p.old.id -k p.new.id", delete, insert, true);
    let scratch = Scratch::with(r#"{"id":1,"after":{"id":1}}"#);
    scratch.run("in -k befor.id -k after.id", &["true"]).expect(2, "no column \"befor.id\"");
    scratch.run("in -k id", &["echo", "{new.id}"]).expect(2, "no column \"new.id\"");
}
