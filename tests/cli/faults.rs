//! A fault in the input never leaves half a run behind.

use std::fs::File;
use std::io::{Seek, Write};

use crate::support::{Ran, Scratch, finish, sh};

/// The file with what a pipe gave from the fault on.
#[track_caller]
fn rest(ran: &Ran) -> &str {
    ran.err.split_once(" is saved in ").expect(&ran.err).1.split([';', '\n']).next().unwrap()
}

#[test]
fn a_file_with_a_fault_runs_no_job_and_a_pipe_runs_those_before_it() {
    let long = "x".repeat(100_000);
    let cases: [(Vec<u8>, &str); 11] = [
        (b"id,n\r\n1,2\r\n\r\n3,\"cut\r\nshort".into(), "line 4: a quote is never closed"),
        (b"id,n\n1,\"a\nb\"\n3".into(), "line 4: expected 2 cells but found 1"),
        (b"id,n\n1,2\n3,4,5\n".into(), "line 3: expected 2 cells but found 3"),
        (b"id,n\n1,2\n3,Zo\xeb\n".into(), "line 3: the text is not UTF-8; give its --encoding"),
        (format!("id,n\n1,2\n3,\"{long}").into(), "line 3: the record is larger"),
        (b"id,n\n1,5\" disk\n2,\"Al\n3,b\n4,5\" disk\n".into(), "line 3: text follows a closing"),
        (b"id,n\n1,2\n2,\"Weird Al\" Y\n".into(), "line 3: text follows a closing quote"),
        (b"{\"id\":1}\n\n{\"id\":".into(), "line 3: the object is never closed"),
        (b"{\"id\":1}\n[1]\n".into(), "expected a JSON object"),
        (b"{\"id\":1}\n{\"id\":\"\xeb\"}\n".into(), "line 2: the text is not UTF-8"),
        (format!("{{\"id\":1}}\n{{\"id\":\"{long}").into(), "line 2: the record is larger"),
    ];
    for (input, message) in cases {
        let scratch = Scratch::with(input);
        let ran = scratch.run("in -k id --max-record-bytes 1000", &["echo", "{id}"]);
        ran.expect(2, message);
        ran.expect(2, "no job was run");
        assert_eq!(ran.out, "");
        let ran = scratch.pipe("-k id --max-record-bytes 1000", &["echo", "{id}"]);
        ran.expect(2, message);
        ran.expect(2, "the input was cut short after record 1: 1 succeeded");
        assert!(ran.out == "1\n" && !ran.err.contains("1 of 1"), "{ran:?}");
    }
}

#[test]
fn the_rest_of_a_pipe_is_saved_and_finishes_the_run_once_mended() {
    let many = "c,4\n".repeat(50_000);
    for (input, saved) in [
        (format!("Title\nid,n\na,1\nb,2,!\n{many}"), format!("id,n\nb,2,!\n{many}")),
        ("{\"id\":\"a\"}\n{\"id\":!}\n{\"id\":3}\n".into(), "{\"id\":!}\n{\"id\":3}\n".into()),
        ("[{\"id\":\"a\"},{\"id\":!},{\"id\":3}]".into(), "[{\"id\":!},{\"id\":3}]".into()),
    ] {
        let scratch = Scratch::with(input);
        let ran = scratch.pipe("-k id", &["echo", "{id}"]);
        ran.expect(2, "the rest of the input is saved in");
        assert!(ran.out == "a\n" && scratch.read(rest(&ran)) == saved, "{ran:?}");
    }
    let scratch = Scratch::with(b"id\na\nCaf\xe9\nb\n");
    let ran = scratch.pipe("-k id", &["echo", "{id}"]);
    let again = format!("{} -k id -j 1 --encoding latin1", rest(&ran));
    assert_eq!(ran.out.clone() + &scratch.run(&again, &["echo", "{id}"]).ok(), "a\nCafé\nb\n");
}

#[test]
fn a_pipe_that_stays_open_after_a_fault_is_not_waited_for() {
    let scratch = Scratch::with("");
    let mut child = scratch.start("-k id", &["true"]);
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"id\na\nb,!\nc\n").unwrap();
    let ran = finish(child);
    ran.expect(2, "the input was not read to its end");
    assert_eq!(scratch.read(rest(&ran)), "id\nb,!\nc\n");
}

#[test]
fn the_rest_of_an_arrow_stream_is_saved_as_json_lines() {
    let long = "x".repeat(100);
    let ids = std::sync::Arc::new(arrow_array::StringArray::from(vec!["a", &long, "c"]));
    let batch = arrow_array::RecordBatch::try_from_iter([("id", ids as _)]).unwrap();
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    let scratch = Scratch::with(writer.into_inner().unwrap());
    let ran = scratch.pipe("-k id --max-record-bytes 50", &["echo", "{id}"]);
    ran.expect(2, "row 2: the record is larger");
    assert_eq!(ran.out, "a\n");
    assert_eq!(scratch.read(rest(&ran)), format!("{{\"id\":\"{long}\"}}\n{{\"id\":\"c\"}}\n"));
}

#[test]
fn a_compressed_file_that_is_cut_short_runs_no_job() {
    let rows: String = (0..50_000).map(|n| format!("{n}\n")).collect();
    let packed = zstd::encode_all(format!("id\n{rows}").as_bytes(), 1).unwrap();
    let ran = Scratch::with(&packed[..packed.len() - 9]).run("in -k id --worker", &["cat"]);
    ran.expect(2, "damaged or cut short");
    assert_eq!(ran.out, "");
}

#[test]
fn a_file_on_standard_input_is_checked_from_where_it_stands() {
    let run = |rows| {
        let scratch = Scratch::with(format!("id\nread before\nid\n{rows}"));
        let mut file = File::open(scratch.path("in")).unwrap();
        file.seek_relative("id\nread before\n".len() as i64).unwrap();
        finish(scratch.start_on(file.into(), "-k id", &["echo", "{id}"]))
    };
    assert_eq!(run("a\n").ok(), "a\n");
    run("a\nb,!\n").expect(2, "no job was run");
}

#[test]
fn a_file_that_shrinks_after_its_check_is_not_taken_as_whole() {
    let scratch = Scratch::with(format!("id\n{}", "a\n".repeat(300_000)));
    let ran = scratch.run("in -k id", &sh(": > in; false", &[]));
    ran.expect(2, "it has changed since it was checked, when it had 300000 records");
    ran.expect(2, "the input was cut short");
}
