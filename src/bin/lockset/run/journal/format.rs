//! The journal's text, version 1. Every later release reads it.
//!
//! ```text
//! lockset-journal 1 KEYS CHECKSUM
//! snapshot RECORDS DIGEST SUCCEEDED SNAPSHOT CHECKSUM
//! done RECORDS DIGEST NUMBER... CHECKSUM
//! ```
//!
//! `KEYS` is a JSON array, and `RECORDS` and `DIGEST` are a [`Prefix`]. A checksum is the XXH64 of the
//! rest of its line. A snapshot stands for all the entries above it.

use std::fmt::{self, Write};

use anyhow::{Result, bail};
use lockset::{Snapshot, SnapshotError};
use twox_hash::XxHash64;

const NAME: &str = "lockset-journal ";
const VERSION: u32 = 1;

/// The first records of an input, by which it is known again even if it has grown.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    pub records: u64,
    digest: u64,
}

impl Prefix {
    pub fn push(&mut self, json: &str) {
        self.records += 1;
        self.digest = XxHash64::oneshot(self.digest, json.as_bytes());
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:016x}", self.records, self.digest)
    }
}

pub enum Entry {
    /// The records with these numbers have succeeded.
    Done(Vec<u64>),
    /// It covers every record that has succeeded, of which there are this many.
    Snapshot(u64, Snapshot),
}

impl Entry {
    pub fn to_line(&self, read: Prefix) -> String {
        with_checksum(match self {
            Self::Done(numbers) => numbers.iter().fold(format!("done {read}"), |mut text, n| {
                let _ = write!(text, " {n}");
                text
            }),
            Self::Snapshot(count, snapshot) => format!("snapshot {read} {count} {snapshot}"),
        })
    }

    /// Gives `None` if the line is torn or damaged.
    pub fn parse(line: &str) -> Result<Option<(Prefix, Self)>, SnapshotError> {
        let Some((kind, read, rest)) = checked(line).and_then(split) else { return Ok(None) };
        let entry = match (kind, rest.split_once(' ')) {
            ("done", _) => {
                rest.split(' ').map(|n| n.parse().ok()).collect::<Option<_>>().map(Self::Done)
            }
            ("snapshot", Some((count, text))) => {
                let snapshot = text.parse()?;
                count.parse().ok().map(|count| Self::Snapshot(count, snapshot))
            }
            _ => None,
        };
        Ok(entry.map(|entry| (read, entry)))
    }
}

fn split(text: &str) -> Option<(&str, Prefix, &str)> {
    let mut words = text.splitn(4, ' ');
    let (kind, records) = (words.next()?, words.next()?.parse().ok()?);
    let digest = u64::from_str_radix(words.next()?, 16).ok()?;
    Some((kind, Prefix { records, digest }, words.next()?))
}

pub fn header(keys: &[String]) -> String {
    with_checksum(format!("{NAME}{VERSION} {}", serde_json::Value::from(keys)))
}

/// The keys, or `None` if the file ends before its header does.
pub fn parse_header(line: &str) -> Result<Option<Vec<String>>> {
    let (line, is_torn) = (line.trim_start_matches('\u{feff}'), !line.contains(['\r', '\n']));
    let Some(rest) = line.strip_prefix(NAME) else {
        return if NAME.starts_with(line) { Ok(None) } else { bail!("it is not a journal") };
    };
    if rest.split(' ').next().and_then(|word| word.parse().ok()) > Some(VERSION) {
        bail!("a later release of lockset wrote it");
    }
    let keys = checked(line).and_then(|text| text.splitn(3, ' ').nth(2));
    match keys.and_then(|keys| serde_json::from_str(keys).ok()) {
        None if !is_torn => bail!("its first line is damaged"),
        keys => Ok(keys),
    }
}

fn with_checksum(mut text: String) -> String {
    let checksum = XxHash64::oneshot(0, text.as_bytes());
    let _ = writeln!(text, " {checksum:016x}");
    text
}

fn checked(line: &str) -> Option<&str> {
    let (text, checksum) = line.trim().rsplit_once(' ')?;
    let expected = XxHash64::oneshot(0, text.as_bytes());
    (checksum.len() == 16 && u64::from_str_radix(checksum, 16) == Ok(expected)).then_some(text)
}
