use std::io::Write;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, Decimal128Array, Float64Array, RecordBatch, StringArray, TimestampSecondArray,
};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;

use crate::support::{Scratch, finish, sh};

const ECHO: &str = "-k id -j 1 --worker";
const CSV: &str = "id,name,sum\n007,Zoë,1.50\nNA,\"a \"\"b\"\"\",\n7,O'Neil,1e3\n";
const JSON: &str = r#"{"id":"007","name":"Zoë","sum":"1.50"}
{"id":"NA","name":"a \"b\"","sum":""}
{"id":"7","name":"O'Neil","sum":"1e3"}
"#;

#[track_caller]
fn assert_reads(input: impl AsRef<[u8]>, expected: &str) {
    let scratch = Scratch::with(&input);
    let shown = String::from_utf8_lossy(input.as_ref());
    assert_eq!(scratch.run(&format!("in {ECHO}"), &["cat"]).ok(), expected, "{shown}");
    assert_eq!(scratch.pipe(ECHO, &["cat"]).ok(), expected, "{shown}");
}

fn resaved(text: &str) -> Vec<Vec<u8>> {
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    vec![
        text.into(),
        text.trim_end().into(),
        text.replace('\n', "\r\n").into(),
        format!("\n{}", text.replace('\n', "\n\n \n")).into(),
        format!("\u{feff}{text}").into(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
        zstd::encode_all(text.as_bytes(), 1).unwrap(),
    ]
}

#[test]
fn a_resaved_csv_file_gives_the_same_records() {
    resaved(CSV).iter().for_each(|input| assert_reads(input, JSON));
    for delimiter in [";", "\t", "|"] {
        assert_reads(CSV.replace(',', delimiter), JSON);
    }
    for title in ["Payments\n", "Payments,,\n,,\n", "# made, today\n", "sep=,\n"] {
        assert_reads(format!("{title}{CSV}"), JSON);
    }
    assert_reads(CSV.replace('\n', "\r"), JSON);
    assert_reads(CSV.replace('\n', ",\n"), JSON);
    assert_reads("id\na b\nc/d e\n", "{\"id\":\"a b\"}\n{\"id\":\"c/d e\"}\n");
}

#[test]
fn json_lines_reach_the_job_as_written() {
    let json = format!("{{\"id\":1.50,\"sum\":{},\"more\":[1e400, null]}}\n", "9".repeat(78));
    resaved(&json).iter().for_each(|input| assert_reads(input, &json));
    let out = Scratch::with(json).run("in -k id", &["echo", "{id}", "{sum}", "{more}"]).ok();
    assert_eq!(out, format!("1.50 {} [1e400, null]\n", "9".repeat(78)));
}

#[test]
fn an_input_without_records_succeeds() {
    ["", "\n\n", "id,name\n", "[]", " [\n]\n"].iter().for_each(|input| assert_reads(input, ""));
}

#[test]
fn options_overrule_the_dialect() {
    let out =
        Scratch::with("a,b c\nd,e f\n").run("in -k 1 -j 1 --no-header -d \t", &["echo", "{1}"]);
    assert_eq!(out.ok(), "a,b c\nd,e f\n");
}

#[test]
fn an_ambiguous_start_is_refused() {
    for (input, message) in [
        ("id,id\n1,2\n", "more than one column is named \"id\""),
        ("# note\n{\"id\":1}\n", "looks like JSON"),
    ] {
        Scratch::with(input).run("in -k id", &["true"]).expect(2, message);
    }
}

#[test]
fn parquet_and_arrow_keep_every_value() {
    let sums = Decimal128Array::from(vec![10_i128.pow(37) + 1, -5]).with_precision_and_scale(38, 2);
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(StringArray::from(vec![Some("007"), None])) as ArrayRef),
        ("sum", Arc::new(sums.unwrap())),
        ("x", Arc::new(Float64Array::from(vec![f64::NAN, 0.1]))),
        ("at", Arc::new(TimestampSecondArray::from(vec![0, i64::MAX]).with_timezone("UTC"))),
    ])
    .unwrap();
    let expected = r#"{"id":"007","sum":100000000000000000000000000000000000.01,"x":"NaN","at":"1970-01-01T00:00:00Z"}
{"id":null,"sum":-0.05,"x":0.1,"at":9223372036854775807}
"#;
    let mut parquet = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    parquet.write(&batch).unwrap();
    file.write(&batch).unwrap();
    stream.write(&batch).unwrap();
    for bytes in
        [parquet.into_inner().unwrap(), file.into_inner().unwrap(), stream.into_inner().unwrap()]
    {
        assert_reads(&bytes, expected);
        Scratch::with(&bytes[..bytes.len() - 20]).run("in -k id", &["true"]).expect(2, "in: ");
    }
}

#[test]
fn two_possible_delimiters_are_refused_where_no_header_decides() {
    let run = |input, more| {
        Scratch::with(input).run(&format!("in -k 1 -j 1 --no-header{more}"), &["echo", "{1}"])
    };
    run("a;1,5\na;2,5\n", "").expect(2, "the delimiter could be");
    assert_eq!(run("a;1,5\na;2,5\n", " -d ;").ok(), "a\na\n");
    assert_eq!(run("a,\"x;y\"\na,\"x;z\"\n", "").ok(), "a\na\n");
    assert_eq!(run("a;1,5\na;2\n", "").ok(), "a\na\n");
}

#[test]
fn text_in_another_encoding_is_read_as_the_option_says() {
    let run = |input: &[u8], label| {
        Scratch::with(input).run(&format!("in -k id --encoding {label}"), &["echo", "{id}"])
    };
    assert_eq!(run(b"id\nCaf\xe9 \x80\n", "windows-1252").ok(), "Café €\n");
    assert_eq!(run(b"{\"id\":\"Caf\xe9\"}", "latin1").ok(), "Café\n");
    assert_eq!(run(b"id|n\n\x83\x7c|1\n", "shift_jis").ok(), "ポ\n");
    assert_eq!(run(b"i\0d\0\n\0a\0", "utf-16le").ok(), "a\n");
    assert_eq!(run("\u{feff}id\né\n".as_bytes(), "latin1").ok(), "é\n");
    run(b"id\na\n\x83\n", "shift_jis").expect(2, "line 3: the text is not Shift_JIS");
    run(b"id\na\n\xe9\n", "utf-8").expect(2, "line 3: the text is not UTF-8");
    run(b"id\n", "klingon").expect(2, "such as windows-1252");
    for input in [&b"Empf\xe4nger,id\na,b\n"[..], b"\xe4d\na\n", b"i\0d\0\n\0a\0\n\0"] {
        Scratch::with(input).run("in -k id", &["true"]).expect(2, "--encoding");
    }
}

#[test]
fn a_binary_file_is_named_and_not_blamed_on_its_encoding() {
    let mut random = fastrand::Rng::with_seed(16);
    let noise: Vec<_> = (0..300).map(|_| random.u8(..)).collect();
    for (start, name) in [
        (&b"BZh91AY&SY"[..], "bzip2"),
        (b"\xfd7zXZ\0", "xz"),
        (b"\x04\x22\x4d\x18", "LZ4"),
        (b"\xd0\xcf\x11\xe0", "workbook"),
        (b"%PDF-1.7\n", "PDF"),
        (b"", "binary"),
    ] {
        let ran = Scratch::with([start, &noise].concat()).run("in -k id", &["true"]);
        ran.expect(2, name);
        assert!(!ran.err.contains("--encoding"), "{ran:?}");
    }
}

#[test]
fn text_that_comes_a_byte_at_a_time_gives_the_same_records() {
    let csv =
        format!("\u{feff}Title\r\r\n{}\r\nThe end", CSV.replace(',', " ; ").replace('\n', "\r\n"));
    let array = format!("[\n{}]", JSON.trim_end().replace('\n', ",\n").replace("\",", "\",\n  "));
    for input in [csv, array] {
        let scratch = Scratch::with("");
        let mut child = scratch.start(ECHO, &["cat"]);
        let mut stdin = child.stdin.take().unwrap();
        for byte in input.bytes() {
            stdin.write_all(&[byte]).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        drop(stdin);
        assert_eq!(finish(child).ok(), JSON);
    }
}

/// The wait for a second header is cut off while the decoders are in the middle of their data.
#[test]
fn a_pipe_that_pauses_after_its_first_rows_loses_nothing() {
    let rows: String = (0..50).map(|n| format!("{n}\n")).collect();
    let text = format!("id\n{rows}");
    let (first, second) = text.as_bytes().split_at(40);
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
    for encoder in [&mut gzip as &mut dyn Write, &mut zstd] {
        encoder.write_all(first).and_then(|()| encoder.flush()).unwrap();
        encoder.write_all(second).unwrap();
    }
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [gzip.finish().unwrap(), zstd.finish().unwrap(), utf16] {
        let scratch = Scratch::with("");
        let mut child = scratch.start("-k id -j 1", &sh("echo $1; touch ran", &["{id}"]));
        let (head, tail) = bytes.split_at(bytes.len() - 21);
        child.stdin.as_mut().unwrap().write_all(head).unwrap();
        scratch.wait_for("ran");
        child.stdin.as_mut().unwrap().write_all(tail).unwrap();
        assert_eq!(finish(child).ok(), rows);
    }
}
