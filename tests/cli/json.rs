//! JSON in its several layouts.

use std::io::Write;

use crate::support::{Scratch, finish};

#[test]
fn arrays_and_objects_in_any_layout_give_a_line_each() {
    for input in [
        r#"[{"id":"} ["},{"id":[1.50]}]"#,
        r#"{"id":"} ["}{"id":[1.50]}"#,
        "[\r\n  {\r\n    \"id\":\"} [\"\r\n  },\r\n  {\"id\":[\r\n 1.50\r\n]}\r\n]\r\n",
        "{\n  \"id\":\"} [\"\n}\n{\n\t\"id\":[1.50]\n}",
        "[]\n[{\"id\":\"} [\"}]\n[{\"id\":[1.50]}]",
        "{\"id\":\"} [\"}\r\u{feff}{\"id\":[1.50]}\r",
    ] {
        let scratch = Scratch::with(input);
        for ran in [scratch.run("in -k id -j 1", &["cat"]), scratch.pipe("-k id -j 1", &["cat"])] {
            assert_eq!(ran.ok(), "{\"id\":\"} [\"}\n{\"id\":[1.50]}\n", "{input}");
        }
    }
}

#[test]
fn an_array_is_streamed_and_only_its_records_are_limited_in_size() {
    let records: Vec<_> = (0..20_000).map(|n| format!("{{\"id\":1,\"n\":-{n}.5e1}}")).collect();
    let scratch = Scratch::with(format!("[{}]", records.join(",")));
    let ran = scratch.run("in -k id --max-record-bytes 100 --failed out", &["./absent"]);
    assert!(scratch.read("out") == records.join("\n") + "\n", "{}", ran.err);

    let mut child = scratch.start("-k id", &["touch", "{id}"]);
    child.stdin.as_mut().unwrap().write_all(b"[{\"id\":\"started\"}").unwrap();
    scratch.wait_for("started");
    finish(child).expect(2, "the array is never closed");
}

#[test]
fn a_failure_in_an_array_on_one_line_names_its_record() {
    let ran = Scratch::with(r#"[{"id":1},{"id":2}]"#).run("in -k id", &["test", "{id}", "=", "1"]);
    ran.expect(1, "record 2 (line 1) failed");
}

#[test]
fn what_is_not_json_records_is_named() {
    for (input, message) in [
        (r#"{"id":{"0":"a","1":"b"},"n":{"0":1,"1":2}}"#, "orient=\"records\""),
        (r#"{"id":{"x":"a","y":"b"},"n":{"x":1,"y":2}}"#, "orient=\"records\""),
        (r#"{"id":{"0":"a"}}"#, "orient=\"records\""),
        (r#"{"id":["a","b"],"n":[1,2]}"#, "orient=\"records\""),
        (r#"{"0":{"id":"a"},"1":{"id":"b"}}"#, "orient=\"records\""),
        (r#"{"count":1,"data":[{"id":1}]}"#, "if the records are in \"data\""),
        ("{\"id\":1}\n{\"id\": NaN}\n", "line 2: NaN is not JSON"),
        ("{\"id\": -Infinity}\n", "Infinity is not JSON"),
        ("{\"id\":1,}\n", "a comma has nothing after it"),
        ("[{\"id\":1},]\n", "a comma has nothing after it"),
        ("[{\"id\":1}\n{\"id\":2}]\n", "line 2: expected a comma"),
        ("{\n\"id\":1\n\"n\":2}\n", "at line 3 column 1"),
        ("[[1,2]]", "expected a JSON object"),
    ] {
        let ran = Scratch::with(input).run("in -k id", &["cat"]);
        ran.expect(2, message);
        assert_eq!(ran.out, "");
    }
}

#[test]
fn records_that_only_resemble_a_table_by_columns_run() {
    let line = "{\"a\":{\"id\":1},\"b\":{\"id\":2}}\n";
    assert_eq!(Scratch::with(line).run("in -k a.id", &["cat"]).ok(), line);
    assert_eq!(Scratch::with(line.repeat(2)).run("in -k a", &["cat"]).ok(), line.repeat(2));
}

#[test]
fn the_tombstones_of_a_change_log_are_skipped() {
    let scratch = Scratch::with("{\"id\":1}\nnull\n{\"id\":2}\nnull");
    let ran = scratch.run("in -k id -j 1", &["echo", "{id}"]);
    ran.expect(0, "left out as null: 2 rows, from line 2");
    assert_eq!(ran.out, "1\n2\n");
    Scratch::with("{\"id\":1}\nnullify\n").run("in -k id", &["cat"]).expect(2, "expected a JSON");
}
