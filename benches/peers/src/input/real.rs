//! Reads the keys of public data sets, in file order. The README credits them.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use ahash::AHashMap;
use flate2::read::GzDecoder;

use super::shapes::Keys;

pub const BERKA_ACCOUNTS: Source = Source {
    file: "berka/trans.prefix.chained.asc",
    delimiter: b';',
    has_header: true,
    columns: [1, 1],
};
pub const ETHEREUM_TRANSFERS: Source = Source {
    file: "transfers/eth_2017_transactions.csv.gz",
    delimiter: b',',
    has_header: true,
    columns: [5, 6],
};
pub const ETHEREUM_SENDERS: Source = Source { columns: [5, 5], ..ETHEREUM_TRANSFERS };
pub const BITCOIN_OTC_RATINGS: Source = Source {
    file: "transfers/soc-sign-bitcoinotc.csv",
    delimiter: b',',
    has_header: false,
    columns: [0, 1],
};

pub struct Source {
    pub file: &'static str,
    delimiter: u8,
    has_header: bool,
    columns: [usize; 2],
}

/// Keys numbered by first appearance, and how the file spells each.
#[derive(Default)]
pub struct Trace {
    pub keys: Vec<Keys>,
    pub spellings: Vec<String>,
}

impl Source {
    pub fn read(&self, path: &Path) -> Result<Trace, Box<dyn Error>> {
        let mut bytes: Box<dyn Read> = Box::new(File::open(path)?);
        if self.file.ends_with(".gz") {
            bytes = Box::new(GzDecoder::new(bytes));
        }
        let reader = csv::ReaderBuilder::new()
            .delimiter(self.delimiter)
            .has_headers(self.has_header)
            .from_reader(bytes);

        let mut trace = Trace::default();
        let mut numbers = AHashMap::new();
        for row in reader.into_records() {
            let row = row?;
            let [Some(from), Some(to)] = self.columns.map(|column| row.get(column)) else {
                return Err("too few columns".into());
            };
            // A transaction that creates a contract has no recipient, and so one key.
            let to = if to.is_empty() { from } else { to };
            trace.keys.push([from, to].map(|spelling| {
                *numbers.entry(spelling.to_owned()).or_insert_with(|| {
                    trace.spellings.push(spelling.to_owned());
                    trace.spellings.len() as u64 - 1
                })
            }));
        }
        if trace.keys.is_empty() {
            return Err("no rows".into());
        }
        Ok(trace)
    }
}
