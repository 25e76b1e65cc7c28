//! The timestamps that Spark, Hive and Impala write to Parquet.

use std::sync::Arc;

use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::Scratch;

#[test]
fn every_date_keeps_its_year_and_its_nanoseconds() {
    // The Julian day, and the nanoseconds since midnight.
    let times: [(u32, u64, &str); 5] = [
        (5_373_484, 86_399_999_999_999, "9999-12-31T23:59:59.999999999"),
        (1_721_426, 0, "0001-01-01T00:00:00"),
        (2_440_588, 1, "1970-01-01T00:00:00.000000001"),
        (2_440_587, 500_000_000, "1969-12-31T00:00:00.500"),
        (2_440_588, 1_000_020_000, "1970-01-01T00:00:01.000020"),
    ];
    let values = times.map(|(day, at, _)| Int96::from(vec![at as u32, (at >> 32) as u32, day]));
    let schema = "message m { required int96 at;
        required group all (LIST) { repeated group list { optional int96 element; } } }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    // Each list is the time and a null.
    let (defined, repeated) = ([2, 1].repeat(5), [0, 1].repeat(5));
    for levels in [None, Some((&defined[..], &repeated[..]))] {
        let mut column = group.next_column().unwrap().unwrap();
        let (defined, repeated) = levels.unzip();
        column.typed::<Int96Type>().write_batch(&values, defined, repeated).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let out = Scratch::with(file.into_inner().unwrap()).run("in -k at -j 1", &["cat"]).ok();
    let lines = times.map(|(.., at)| format!("{{\"at\":\"{at}\",\"all\":[\"{at}\",null]}}\n"));
    assert_eq!(out, lines.concat());
}
