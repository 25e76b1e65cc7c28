//! Rows of a CSV file that are no records, and records that could be taken for such rows.

use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use crate::delimited::{assert_refused, read};
use crate::support::{Scratch, finish};

#[test]
fn a_row_of_totals_does_not_run_wherever_its_label_is() {
    for (table, total) in [
        ("day,id,n\n1.1.26,a,1\n", ",Total,1\n"),
        ("day,id,n\n1.1.26,a,1\n", ",,1\n"),
        ("id,n\na,1\n", "Total,1\n"),
        ("id,x,n\na,x,1\n", "Total,,1\n\nPrinted today\n"),
        ("id,x,n\na,x,1\n", "Total,,1\nPrinted today\n"),
    ] {
        let input = format!("{table}{total}");
        assert_refused(&input, "", "line 3: this looks like a row of totals");
        assert_eq!(Scratch::with(input).pipe("-k id", &["echo", "{id}"]).out, "a\n");
        assert_eq!(read(&format!("{table}\n{total}"), ""), "a=1;");
    }
    assert_eq!(read("day,id,n\n1.1.26,a,1\n2.1.26,Total,2\n", ""), "a=1;Total=2;");
    assert_eq!(read("id,n\na,1\n,2\n", ""), "a=1;=2;");
}

#[test]
fn a_subtotal_does_not_run() {
    for subtotal in ["a Total,,1\n", "Subtotal,,1\n\n", ",Total:,1\n"] {
        let input = format!("x,id,n\nx,a,1\n{subtotal}x,b,2\n");
        assert_refused(&input, "", "line 3: this looks like a subtotal");
    }
}

#[test]
fn a_footer_that_is_like_the_records_is_refused() {
    for (input, line) in [
        ("id,n,x,y\na,1,,\nb,2,x,y\n\nc,3,,\n", 5),
        ("id,n,x\na,1\nb,2,x\n\nc,3\n", 5),
        ("id,n,x,y,z\n1,1,x,y,z\n\n2,2,,,\n", 4),
        ("id,n,x\n17,1,x\n\nA7,2,\n", 4),
        ("id,n,x\na,1,x\n\nb,2,x\n\nc,3\n", 6),
        ("id,n\na,\nb,2\n\nc,\n", 5),
    ] {
        assert_refused(input, "", &format!("line {line}: this could be a record or a footer"));
    }
    assert_eq!(read("id,n,x\n1,1\n2,2,x\n\nBalance,3\n", ""), "1=1;2=2;");
}

#[test]
fn a_remark_is_not_padded_into_a_record() {
    for (input, line) in [
        ("id,n,x\n# exported today\na,1,x\n", 2),
        ("id,n,x\na,1,x\nPage 2 of 3\nb,2,x\n", 3),
        ("id,n,x\n1.1.26,1,x\nBalance,5\n", 3),
        ("id,n,x\na,1,x\n\nClosing balance,5\nPrinted on,1.1.26,Bob\n", 4),
    ] {
        assert_refused(input, "", &format!("line {line}: this short row looks like a remark"));
    }
    assert_eq!(read("id,n,x\nAnn,1,x\nBob Lee,2\nCy Ng\nDi,3,x\n", "").matches(';').count(), 4);
    assert_eq!(read("x,id,n\n,a,1\nfee,b\n", ""), "a=1;b=;");
}

#[test]
fn the_titles_and_footers_of_joined_files_do_not_run() {
    for file in ["Owner,Ann\nid,n,x\na,1,x\n", "Bank,,\nid,n,x\na,1,x\n", "id,n,x\na,1,x\n\nEnd\n"]
    {
        assert_eq!(read(file, ""), "a=1;");
        assert_refused(&file.repeat(2), "", "run each file by itself");
    }
    assert_eq!(read("Bank\nid,n\na,1\n\nid,n\nb,2\n", ""), "a=1;b=2;");
}

#[test]
fn units_or_a_rule_under_the_header_do_not_run() {
    for units in [",EUR,", "text,EUR,kg", "--,-----,---", "---+---+---", ",[EUR],", ",$,%"] {
        let scratch = Scratch::with(format!("id,n,x\n{units}\na,1,2\n"));
        for ran in [scratch.run("in -k id", &["cat"]), scratch.pipe("-k id", &["cat"])] {
            ran.expect(2, "looks like units or more of the header");
            assert_eq!(ran.out, "");
        }
    }
    assert_eq!(read("id,n,x\na,NA,n/a\nb,1,2\n", ""), "a=NA;b=1;");
    assert_eq!(read("id,n,x\na,due,x\nb,1,x\n", ""), "a=due;b=1;");
    assert_eq!(read("id,n,x\na,due,due\nb,1,2\n", " --skip-lines 0"), "a=due;b=1;");
}

#[test]
fn a_summary_is_not_the_table_though_only_it_has_the_key() {
    let table = "day,sum,payee\n1.1.26,5,x\n";
    for summary in ["id,12345,\nOwner,Ann,\n,,\n", "owner,id,\nAnn,7,\n", "a,id,b\nAnn,7,x\n\n"] {
        assert_refused(&format!("{summary}{table}"), "", "looks like the header of another table");
    }
    let long = format!("id,n,x\n{}\n{table}", "a,1,x\n".repeat(300));
    assert_refused(&long, "", "line 303 (\"day\"");
}

#[test]
fn a_record_is_not_the_header_because_a_value_is_the_name_of_the_key() {
    let input = "name,document\nAnn,passport\nBob,ID\nCy,licence\n";
    assert_refused(input, "", "line 3 (\"Bob\", \"ID\") could be the header or a record");
    assert_eq!(read("Bank,Example\nid,n\na,b\n", " --skip-lines 1"), "a=b;");
}

#[test]
fn a_summary_does_not_run_from_a_pipe_that_gives_a_line_at_a_time() {
    let scratch = Scratch::with("");
    let mut child = scratch.start("-k id", &["cat"]);
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"owner,id\nShop,7\n").unwrap();
    sleep(Duration::from_millis(100));
    stdin.write_all(b"\nday,n,id\n1.1.26,5,a\n").unwrap();
    drop(stdin);
    let ran = finish(child);
    ran.expect(2, "the header could be line 1");
    assert_eq!(ran.out, "");
}

#[test]
fn skipping_every_line_is_an_error() {
    assert_refused("id,n\na,1\n", " --skip-lines 2", "--skip-lines 2 leaves no header");
    assert_eq!(read("", " --skip-lines 2"), "");
}
