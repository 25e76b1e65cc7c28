//! A record, whatever format it came in.
//!
//! Every format is first turned into a JSON line, and keys and arguments are taken from that line
//! alone. The file of unfinished records holds the same lines, so it gives the same jobs.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::budget::Charge;

/// The texts of a key's parts.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub Arc<[String]>);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST: usize = 80;
        for (index, part) in self.0.iter().enumerate() {
            let shown: String = part.chars().take(LONGEST).collect();
            let cut = if shown.len() < part.len() { "..." } else { "" };
            write!(f, "{}{shown:?}{cut}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

/// Where a record starts in its input.
#[derive(Clone, Copy)]
pub enum Place {
    Line(u64),
    Row(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Row(row) => write!(f, "row {row}"),
        }
    }
}

pub struct Record {
    /// Counts from 1, in input order.
    pub number: u64,
    pub place: Place,
    /// A JSON object and a line feed.
    pub line: String,
    pub keys: Vec<Key>,
    /// The job's arguments, or why the record cannot run.
    pub arguments: Result<Vec<String>>,
    pub _memory: Charge,
}

/// The members of a JSON object, as they were written.
pub struct Fields<'a>(Vec<(Text<'a>, &'a RawValue)>);

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Fields<'a> {
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|(name, _)| name.0.to_string()).collect()
    }

    /// A string's contents, nothing for a null, and any other value as it was written.
    pub fn text(&self, column: &str) -> Result<Cow<'a, str>> {
        let mut values = self.0.iter().filter(|(name, _)| name.0 == column);
        let Some((_, value)) = values.next() else { bail!("it has no column {column:?}") };
        if values.next().is_some() {
            bail!("it has more than one column {column:?}");
        }
        Ok(match value.get() {
            "null" => Cow::Borrowed(""),
            string if string.starts_with('"') => serde_json::from_str::<Text>(string)?.0,
            other => Cow::Borrowed(other),
        })
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
