//! CSV files as banks and spreadsheets save them.

use std::io::Write;

use serde_json::json;

use crate::support::{Scratch, finish, parse, sh};

/// Each record's `id` and `n`, which are the same from a file and from a pipe.
#[track_caller]
pub fn read(input: &str, options: &str) -> String {
    let (scratch, command) = (Scratch::with(input), ["printf", "%s=%s;", "{id}", "{n}"]);
    let out = scratch.run(&format!("in -k id -j 1{options}"), &command).ok();
    assert_eq!(scratch.pipe(&format!("-k id -j 1{options}"), &command).ok(), out);
    out
}

#[track_caller]
pub fn assert_refused(input: &str, options: &str, message: &str) {
    let ran = Scratch::with(input).run(&format!("in -k id{options}"), &["cat"]);
    ran.expect(2, message);
    assert_eq!(ran.out, "");
}

#[test]
fn spaces_around_a_cell_are_dropped_unless_they_are_quoted() {
    assert_eq!(read("id, n\n a , b c\t\n", ""), "a=b c;");
    assert_eq!(read("id, \"n\"\n\" a \", \"1, 2\"\t\n", ""), " a =1, 2;");
    assert_eq!(read("x\tid\tn\n\t a\t\n", ""), "a=;");
    let transfers = Scratch::with("from, to\na, b\nb, c\n");
    transfers.run("in -k from -k to", &["false"]).expect(1, "1 failed, 1 held back");
}

#[test]
fn the_header_is_the_row_with_the_columns_that_the_command_names() {
    let notes: String = (1..=150).map(|n| format!("note {n}\n")).collect();
    for title in ["Booked, newest first\n", "Bank;Example\n", "a;b;c;d\n", "\"A\" bank\n", &notes] {
        assert_eq!(read(&format!("{title}id;n\na;1,5\n"), ""), "a=1,5;", "{title}");
    }
    // The summary has the key, but not the argument.
    assert_eq!(read("owner;id\nShop;7\n\nid;n\na;1\n", ""), "a=1;");
    assert_eq!(read("ID,N\na,1\n", ""), "a=1;");
    assert_eq!(read("ID,id,n\na,b,1\n", ""), "b=1;");
    assert_refused("x,n\n\"{\"\"a\"\":1}\",2\n", "", "the columns are \"x\", \"n\"");
    assert_refused("ID,Id\na,b\n", "", "there is no column \"id\"");
    assert_refused("Report\nkey,n\nid,2\n", "", "the columns are \"key\", \"n\"");
}

#[test]
fn two_possible_headers_are_refused_and_skip_lines_chooses() {
    for (summary, line) in [
        ("owner;id;\nShop;7;\n", 3),
        ("owner;id;\nShop;7;\n;;\n", 4),
        ("owner;id;sum\nShop;7;12\n", 3),
        ("owner,id\nShop,7\n", 3),
        ("id\n", 2),
    ] {
        let input = format!("{summary}day;n;id\n1.1.2026;5;a\n");
        let scratch = Scratch::with(&input);
        for ran in [scratch.run("in -k id", &["cat"]), scratch.pipe("-k id", &["cat"])] {
            ran.expect(2, "the header could be line 1 (");
            ran.expect(2, &format!("or line {line} (\"day\", \"n\", \"id\")"));
            assert_eq!(ran.out, "");
        }
        assert_eq!(read(&input, &format!(" --skip-lines {}", line - 1)), "a=5;");
    }
    let wide = format!("owner,id\n{}day,id\n", format!("{},7\n", "x".repeat(1_000)).repeat(100));
    assert_refused(&wide, "", "or line 102");
    assert_refused("a,id,b;id;c\n", "", "the delimiter could be ',' or ';'");
    assert_eq!(read("id,n,x\nn,id,y\n", " --skip-lines 0"), "n=id;");
    assert_eq!(read("id,n,sum\nn,id,5\n", ""), "n=id;");
}

#[test]
fn a_second_table_is_refused_however_far_down_and_a_repeated_header_is_no_record() {
    let rows = "a,1\n".repeat(30_000);
    assert_refused(&format!("id,n\n{rows}\nday,id\n1,b\n"), "", "line 30003 (\"day\", \"id\")");
    assert_refused(&format!("id,n\n{rows}n,id\n1,b\n"), "", "line 30002 (\"n\", \"id\")");
    assert_eq!(read("\u{feff}id,n\na,1\n\u{feff}id,n\nb,2\n", ""), "a=1;b=2;");
}

#[test]
fn a_short_row_is_padded_unless_it_is_torn() {
    assert_eq!(read("id,x,n\na,1,x\nb,2\nc\nd,3\n", ""), "a=x;b=;c=;d=;");
    assert_refused("id,x,n\na,1,x\nb,2", "", "line 3: expected 3 cells but found 2");
    assert_refused("id,x,n\na,1,x\nEnd of report\n", "", "line 3: expected 3 cells but found 1");
    assert_refused("id,n\na;1\nb;2\n", "", "line 2: expected 2 cells but found 1");
}

#[test]
fn a_footer_is_left_out_and_reported_even_when_quiet() {
    for (footer, said) in [
        ("\nDownloaded on 2 January\n", "line 4 (\"Downloaded on 2 January\")"),
        ("\nBalance,5", "line 4 (\"Balance\", \"5\")"),
        (",,\nBalance,5,\n,,\n\"No\" advice,,\n,,\n", "lines 4 to 6"),
    ] {
        let scratch = Scratch::with(format!("id,x,n\n7,x,1\n{footer}"));
        let command = ["echo", "{id}"];
        for ran in [scratch.run("in -k id -q", &command), scratch.pipe("-k id -q", &command)] {
            ran.expect(0, &format!("left out as a footer: {said}"));
            assert_eq!((ran.out.as_str(), ran.err.lines().count()), ("7\n", 1));
        }
    }
}

#[test]
fn a_padded_footer_may_start_with_a_date() {
    assert_eq!(read("day,id,x,y,n\n1.1.26,a,x,y,1\n,,,,\n2.1.26,,,,9\n", ""), "a=1;");
}

#[test]
fn a_last_row_of_totals_does_not_run() {
    assert_refused(
        "id,x,n\na,x,1\nGrand Total,,1\n",
        "",
        "line 3: this looks like a row of totals",
    );
    assert_refused("id,x,n\na,x,1\nPayments total,,$1\n", "", "a row of totals");
    assert_eq!(read("id,x,n\na,x,1\n\nTOTAL:,,1\n", ""), "a=1;");
    assert_eq!(read("id,x,n\na,,1\nTotal,,2\nTotal,x,3\n", ""), "a=1;Total=2;Total=3;");
}

#[test]
fn a_footer_that_could_be_the_header_is_left_out_once_the_header_is_given() {
    let input = "id,x,n\na,x,1\n\nid,n\n";
    assert_refused(input, "", "choose with --skip-lines 0 or --skip-lines 3");
    assert_eq!(read(input, " --skip-lines 0"), "a=1;");
}

#[test]
fn records_after_a_blank_row_are_no_footer() {
    assert_eq!(read("id,x,n\na,x,1\n\nb\nc,x,3\n", ""), "a=1;b=;c=3;");
    assert_eq!(read("id,x,n\na,x,1\n\nb,x,\n", ""), "a=1;b=;");
    assert_eq!(read("id,n\n1,x\n\n2,\n", ""), "1=x;2=;");
    assert_eq!(read("id,n,x,y\n\na,1,,\n", ""), "a=1;");
    assert_eq!(read("id,x,n\r\r\na,x,1\r\r\nb,x\r\r\n", ""), "a=1;b=;");
    let table = format!("id,x,n\na,x,1\n\n{}", "b,2\n".repeat(101));
    assert_refused(&table, "", "line 4: more than 100 short rows");
}

#[test]
fn columns_with_one_name_are_numbered() {
    let scratch = Scratch::with("id,sum,sum,sum_2,,5\na,1,2,3,4,5\n");
    let out = scratch.run("in -k id", &["cat"]).ok();
    let expected = json!({"id":"a", "sum_1":"1", "sum_3":"2", "sum_2":"3", "5_1":"4", "5":"5"});
    assert_eq!(parse(&out), [expected]);
    let scratch = Scratch::with("sum,sum\n1,2\n");
    assert_eq!(scratch.run("in -k sum_1", &["echo", "{sum_2}"]).ok(), "2\n");
    scratch.run("in -k sum", &["true"]).expect(2, "\"sum_1\", \"sum_2\"");
}

#[test]
fn the_saved_file_runs_under_the_same_encoding_and_skipped_lines() {
    let scratch = Scratch::with(b"title\nid,n\nCaf\xe9,1\nb,2\n");
    let command = sh("echo $1; [ -e fixed ]", &["{id}"]);
    let options = "-k id -j 1 --encoding windows-1252 --skip-lines 1";
    let ran = scratch.run(&format!("in {options}"), &command);
    assert_eq!((ran.status, ran.out.as_str()), (1, "Café\nb\n"));
    scratch.write("fixed", "");
    assert_eq!(scratch.run(&format!("{} {options}", ran.saved()), &command).ok(), ran.out);
    assert_refused("{\"id\":1}\n{\"id\":2}\n", " --skip-lines 1", "would skip records");
}

#[test]
fn a_pipe_that_stays_open_without_the_column_is_refused() {
    let scratch = Scratch::with("");
    let mut child = scratch.start("-k id", &["cat"]);
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"key,n\na,1\n").unwrap();
    finish(child).expect(2, "there is no column \"id\"");
}

#[cfg(feature = "test-extras")]
#[test]
fn any_cells_that_the_csv_crate_writes_are_read_back() {
    let mut random = fastrand::Rng::with_seed(16);
    let pieces = ["a", "é", "1", ",", ";", "\t", "|", "\"", "\n", "\r", "\r\n", "x y", "\\"];
    for delimiter in *b",;\t|" {
        for terminator in [csv::Terminator::CRLF, csv::Terminator::Any(b'\n')] {
            let mut builder = csv::WriterBuilder::new();
            let builder = builder.delimiter(delimiter).terminator(terminator);
            let mut writer = builder.from_writer(Vec::new());
            writer.write_record(["id", "x", "y"]).unwrap();
            let mut expected = Vec::new();
            // Enough to cross the end of a buffer.
            for _ in 0..6_000 {
                let [x, y] = [(); 2].map(|()| {
                    let cell = (0..random.usize(..5)).map(|_| pieces[random.usize(..pieces.len())]);
                    cell.collect::<String>().trim_matches('\t').to_owned()
                });
                writer.write_record(["7", &x, &y]).unwrap();
                expected.push(json!({"id": "7", "x": x, "y": y}));
            }
            let scratch = Scratch::with(writer.into_inner().unwrap());
            let ran = scratch.run("in -k id --failed out", &["./absent"]);
            assert!(parse(&scratch.read("out")) == expected, "{}", ran.err);
        }
    }
}
