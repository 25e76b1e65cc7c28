//! Reads the transaction table of the PKDD'99 Discovery Challenge (Petr Berka and Marta Sochorova).

use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::csv::ReaderBuilder;
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema, UInt64Type};

use crate::bank::Posting;

fn schema() -> Schema {
    let unused = |name| Field::new(name, DataType::Utf8, true);
    let money = |name| Field::new(name, DataType::Decimal128(12, 2), false);
    Schema::new(vec![
        unused("trans_id"),
        Field::new("account_id", DataType::UInt64, false),
        unused("date"),
        Field::new("type", DataType::Utf8, false),
        unused("operation"),
        money("amount"),
        money("balance"),
        unused("k_symbol"),
        unused("bank"),
        unused("account"),
    ])
}

/// Reads the whole file first, so that nothing is posted from one that is torn.
pub fn read(path: &Path) -> Result<Vec<Posting>, Box<dyn Error>> {
    let batches = ReaderBuilder::new(Arc::new(schema()))
        .with_delimiter(b';')
        .with_header(true)
        .with_header_validation(true)
        .build(File::open(path)?)?;

    let mut postings = Vec::new();
    for batch in batches {
        let batch = batch.map_err(|error| {
            format!("{error} (expected a whole Berka transaction table, in UTF-8 with semicolons)")
        })?;
        let accounts = batch["account_id"].as_primitive::<UInt64Type>();
        let kinds = batch["type"].as_string::<i32>();
        let amounts = batch["amount"].as_primitive::<Decimal128Type>();
        let balances = batch["balance"].as_primitive::<Decimal128Type>();
        for row in 0..batch.num_rows() {
            let index = postings.len();
            let sign = match kinds.value(row) {
                "PRIJEM" => 1,
                "VYDAJ" | "VYBER" => -1,
                other => {
                    let known = "PRIJEM, VYDAJ or VYBER";
                    return Err(format!("posting {} is a {other:?}, not {known}", index + 1).into());
                }
            };
            postings.push(Posting {
                index,
                account: accounts.value(row),
                amount: sign * i64::try_from(amounts.value(row))?,
                stated_balance: Some(balances.value(row).try_into()?),
            });
        }
    }
    if postings.is_empty() {
        return Err("the file has no postings".into());
    }
    Ok(postings)
}
