//! Reads the transaction table of the PKDD'99 Discovery Challenge (Petr Berka and Marta Sochorova).

use std::error::Error;
use std::path::Path;

use crate::bank::Posting;

const HEADER: &str = "trans_id;account_id;date;type;operation;amount;balance;k_symbol;bank;account";
const EXPECTED: &str = "expected a whole Berka transaction table, in UTF-8 with semicolons";

/// Reads the whole file first, so that nothing is posted from one that is torn.
pub fn read(path: &Path) -> Result<Vec<Posting>, Box<dyn Error>> {
    let text =
        String::from_utf8(std::fs::read(path)?).map_err(|error| format!("{error} ({EXPECTED})"))?;
    let lines = text.trim_start_matches('\u{feff}').lines();
    let mut rows = lines.zip(1..).filter(|(line, _)| !line.is_empty());
    if rows.next().is_some_and(|(header, _)| header.replace('"', "") != HEADER) {
        return Err(format!("the header is not {HEADER} ({EXPECTED})").into());
    }

    let mut postings = Vec::new();
    for (line, number) in rows {
        let posting = parse(postings.len(), line);
        postings.push(posting.map_err(|error| format!("line {number}: {error} ({EXPECTED})"))?);
    }
    if postings.is_empty() {
        return Err("the file has no postings".into());
    }
    Ok(postings)
}

fn parse(index: usize, line: &str) -> Result<Posting, String> {
    let mut quoted = false;
    let ends_field = |character| {
        quoted ^= character == '"';
        character == ';' && !quoted
    };
    let fields: Vec<_> = line.split(ends_field).map(|field| field.trim_matches('"')).collect();
    let [_, account, _, kind, _, amount, balance, _, _, _] = fields[..] else {
        return Err(format!("{} fields, not 10", fields.len()));
    };
    let sign = match kind {
        "PRIJEM" => 1,
        "VYDAJ" | "VYBER" => -1,
        other => return Err(format!("the type is {other:?}, not PRIJEM, VYDAJ or VYBER")),
    };
    let money = |text| cents(text).ok_or_else(|| format!("{text:?} is not an amount of money"));
    Ok(Posting {
        index,
        account: account.parse().map_err(|_| format!("{account:?} is not an account"))?,
        amount: sign * money(amount)?,
        stated_balance: Some(money(balance)?),
    })
}

/// At most ten digits before the point, so that sums are far from overflow, and two after it.
fn cents(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > 2 || !whole.ends_with(|last: char| last.is_ascii_digit()) {
        return None;
    }
    let cents: i64 = format!("{whole}{fraction:0<2}").parse().ok()?;
    (cents.unsigned_abs() < 10_u64.pow(12)).then_some(cents)
}
