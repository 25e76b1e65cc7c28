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
