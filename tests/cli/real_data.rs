use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde_json::Value;

use crate::support::{Ran, Scratch, parse};

fn data(name: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data")).join(name)
}

fn files(directory: &str, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(data(directory)).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
    assert!(!paths.is_empty());
    paths
}

fn echo(path: &Path, options: &str) -> Ran {
    Scratch::with(fs::read(path).unwrap()).run(&format!("in --worker {options}"), &["cat"])
}

/// Every record in input order, with one of the last columns as the key.
fn records(path: &Path) -> Vec<Value> {
    let refusal = echo(path, "-k absent").err;
    let columns =
        refusal.split_once("columns are ").expect(&refusal).1.lines().next().unwrap().split(", ");
    let key = columns.filter(|name| name.starts_with('"')).last().unwrap().replace(' ', "~");
    let scratch = Scratch::with(fs::read(path).unwrap());
    // With no program to run, every record is saved in order.
    scratch.run(&format!("in -k {key} --failed out"), &["./absent"]);
    parse(&scratch.read("out"))
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_bank_balance_follows_from_the_order_of_the_answers() {
    let rows = parse(&echo(&data("berka/trans.prefix.chained.asc"), "-k account_id -j 8").ok());
    let mut balances = HashMap::<_, f64>::new();
    for row in &rows {
        let number = |name: &str| text(&row[name]).parse::<f64>().unwrap();
        let balance = balances.entry(text(&row["account_id"])).or_default();
        *balance += if row["type"] == "PRIJEM" { number("amount") } else { -number("amount") };
        assert!((*balance - number("balance")).abs() < 0.71, "{row}");
    }
    assert_eq!((rows.len(), balances.len()), (46_997, 1_229));
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_torn_file_is_reported_at_its_last_line() {
    let path = data("berka/trans.truncated.asc");
    let lines = fs::read_to_string(&path).unwrap().lines().count();
    let ran = echo(&path, "-k account_id");
    ran.expect(2, &format!("line {lines}: a quote is never closed"));
    assert_eq!(ran.out, "");
}

#[test]
#[ignore = "needs ../shared/data"]
fn logs_and_ledgers_keep_each_keys_order() {
    for (file, options, keys, counts) in [
        ("eventlogs/sepsis.csv", "", &["case_id"][..], (15_214, 1_050)),
        ("transfers/soc-sign-bitcoinotc.csv", " --no-header", &["1", "2"], (35_592, 5_881)),
        (
            "transfers/eth_2023_token_transfers.jsonl",
            "",
            &["from_address", "to_address"],
            (291, 319),
        ),
        (
            "transfers/eth_2017_transactions.csv.gz",
            "",
            &["from_address", "to_address"],
            (19_999, 10_905 + 1), // The empty recipient is a key.
        ),
    ] {
        let options = format!("-k {}{options}", keys.join(" -k "));
        let by_key = |lines: &str| {
            let mut by_key = HashMap::<_, Vec<String>>::new();
            for (row, line) in parse(lines).iter().zip(lines.lines()) {
                keys.iter()
                    .for_each(|key| by_key.entry(text(&row[key])).or_default().push(line.into()));
            }
            by_key
        };
        let scratch = Scratch::with(fs::read(data(file)).unwrap());
        scratch.run(&format!("in {options} --failed in-order"), &["./absent"]);
        let answers = echo(&data(file), &format!("{options} -j 8")).ok();
        let found = by_key(&answers);
        assert_eq!((answers.lines().count(), found.len()), counts, "{file}");
        assert!(found == by_key(&scratch.read("in-order")), "{file}");
        if file.ends_with(".jsonl") {
            assert!(found == by_key(&scratch.read("in")));
        }
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn csv_spectrum_gives_its_expected_json() {
    for path in files("formats/csv-spectrum/csvs", ".csv") {
        let name = path.file_stem().unwrap().display();
        let expected = File::open(data(&format!("formats/csv-spectrum/json/{name}.json"))).unwrap();
        assert_eq!(records(&path), serde_json::from_reader::<_, Vec<Value>>(expected).unwrap());
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn parquet_files_give_every_row_and_their_expected_values() {
    use parquet::file::reader::{FileReader, SerializedFileReader};

    for path in files("formats/parquet", ".parquet") {
        let reader = SerializedFileReader::new(File::open(&path).unwrap()).unwrap();
        let rows: i64 = reader.metadata().row_groups().iter().map(|group| group.num_rows()).sum();
        assert_eq!(records(&path).len() as i64, rows, "{path:?}");
    }
    for expected in files("formats/parquet", "_expect.csv") {
        let path = PathBuf::from(expected.to_str().unwrap().replace("_expect.csv", ".parquet"));
        let reader = SerializedFileReader::new(File::open(&path).unwrap()).unwrap();
        let columns = reader.metadata().file_metadata().schema_descr().columns();
        let cells = |row: &Value| columns.iter().map(|c| text(&row[c.name()])).collect();
        let found: Vec<csv::StringRecord> = records(&path).iter().map(cells).collect();
        let expected = csv::Reader::from_path(expected).unwrap().into_records().map(Result::unwrap);
        assert_eq!(found, expected.collect::<Vec<_>>(), "{path:?}");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn arrow_files_and_streams_give_their_expected_values() {
    let mut compared = 0;
    let directories = ["2.0.0-compression", "4.0.0-shareddict", "cpp-21.0.0"];
    for path in
        directories.iter().flat_map(|name| files(&format!("formats/arrow/{name}"), ".stream"))
    {
        let rows = records(&path);
        assert_eq!(rows, records(&path.with_extension("arrow_file")), "{path:?}");
        let json = GzDecoder::new(File::open(path.with_extension("json.gz")).unwrap());
        let expected: Value = serde_json::from_reader(json).unwrap();
        let mut rest = rows.as_slice();
        for batch in expected["batches"].as_array().unwrap() {
            let rows = rest.split_off(..batch["count"].as_u64().unwrap() as usize).unwrap();
            for (at, field) in expected["schema"]["fields"].as_array().unwrap().iter().enumerate() {
                compared += compare_column(field, &batch["columns"][at], rows);
            }
        }
        assert!(rest.is_empty(), "{path:?}");
    }
    assert_eq!(compared, 1_456);
}

/// Compares a column of numbers, text or bytes, and says how many values that was.
fn compare_column(field: &Value, column: &Value, rows: &[Value]) -> usize {
    let (name, kind) = (text(&field["name"]), text(&field["type"]["name"]));
    // One file has two columns named `ints`, which a `Value` cannot hold.
    if !field["dictionary"].is_null() || name == "ints" {
        return 0;
    }
    for (at, row) in rows.iter().enumerate() {
        let (found, expected) = (text(&row[&name]), text(&column["DATA"][at]));
        assert!(column["VALIDITY"][at] != 0 || row[&name].is_null(), "{name}");
        match kind.as_str() {
            _ if column["VALIDITY"][at] == 0 => {}
            "int" | "bool" | "utf8" | "largeutf8" => assert_eq!(found, expected, "{name}"),
            "binary" | "largebinary" | "fixedsizebinary" => {
                assert_eq!(found.to_uppercase(), expected)
            }
            "floatingpoint" => assert_eq!(found.parse::<f64>(), expected.parse(), "{name}"),
            _ => return 0,
        }
    }
    rows.len()
}

#[test]
#[ignore = "needs ../shared/files"]
fn files_as_people_save_them_give_their_records_or_name_the_cause() {
    for (file, options, records, message) in [
        ("int96.parquet", "account", 2, ""),
        ("summary-block.csv", "Currency", 0, "or line 3"),
        ("summary-block.csv", "Currency --skip-lines 2", 2, "\"EUR\" (2 records)"),
        ("space-after-comma.csv", "from -k to", 2, "\"b\" (2 records)"),
        ("by-columns.json", "account", 0, "orient=\"records\""),
        ("windows-1252.csv", "account", 0, "line 3: the text is not UTF-8; give its --encoding"),
        ("windows-1252.csv", "account --encoding windows-1252", 3, ""),
        ("short-row.csv", "account", 3, ""),
        ("footer.csv", "account -q", 1, "Downloaded on 2 January"),
        ("comma-in-title.csv", "Payee", 2, ""),
        ("wide-title.csv", "Payee", 1, ""),
        ("many-titles.csv", "Payee", 30, ""),
        ("tab-after-quote.csv", "account", 1, ""),
        ("header-case.csv", "account", 1, ""),
        ("nested.jsonl", "after.id", 2, "\"1\" (2 records)"),
        ("array.json", "account", 2, ""),
        ("pretty.json", "account", 2, ""),
        ("nan.jsonl", "account", 0, "NaN"),
        ("packed.csv.zst", "account", 1, ""),
        ("packed.csv.bz2", "account", 0, "bzip2"),
        ("packed.csv.xz", "account", 0, "xz"),
    ] {
        let ran = echo(&data(&format!("../files/{file}")), &format!("-k {options}"));
        ran.expect(if records == 0 { 2 } else { 0 }, message);
        assert_eq!(ran.out.lines().count(), records, "{file}");
    }
}
