//! A record, whatever format it came in.
//!
//! Every format is first turned into a JSON line, and keys and arguments are taken from that line
//! alone. The file of unfinished records holds the same lines, so it gives the same jobs.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::budget::OVERHEAD;

/// What change logs call a row as it was, and as it is.
const ROW_IMAGES: [(&str, &str); 2] = [("before", "after"), ("old", "new")];

/// The texts of a key's parts.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub Arc<[String]>);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|part| quote(part)).collect::<Vec<_>>().join(","))
    }
}

fn quote(text: &str) -> String {
    const LONGEST: usize = 80;
    let shown: String = text.chars().take(LONGEST).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// The first few texts, for a message.
pub fn show(texts: &[String], most: usize) -> String {
    let shown: Vec<_> = texts.iter().take(most).map(|text| quote(text)).collect();
    shown.join(", ") + if texts.len() > most { ", ..." } else { "" }
}

/// Where a record starts in its input.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Place {
    Line(u64),
    /// The number of a record, and the line that it shares with others.
    InLine(u64, u64),
    Row(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::InLine(record, line) => write!(f, "record {record} (line {line})"),
            Self::Row(row) => write!(f, "row {row}"),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// Counts from 1, in input order.
    pub number: u64,
    pub place: Place,
    /// A JSON object and a line feed.
    pub line: String,
    pub keys: Vec<Key>,
    /// The job's arguments, or why the record cannot run.
    pub arguments: Result<Vec<String>, String>,
}

impl Record {
    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let texts = self.keys.iter().flat_map(|key| &*key.0).chain(self.arguments.iter().flatten());
        OVERHEAD + self.line.len() + texts.map(String::len).sum::<usize>()
    }
}

/// The members of a JSON object, as they were written.
pub struct Fields<'a>(Vec<(Text<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Fields<'a> {
    pub fn parse(json: &'a str) -> Result<Self> {
        serde_json::from_str(json).context("this is not a valid JSON object")
    }

    /// Each name, with its value as JSON.
    pub fn members(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(name, value)| (&*name.0, value.get()))
    }

    pub fn names(&self) -> Vec<String> {
        self.members().map(|(name, _)| name.into()).collect()
    }

    /// A string's contents, nothing for a null, and any other value as it was written. `column`
    /// may be a path such as `after.id`, which gives `None` if it leads through a null.
    pub fn text(&self, column: &str) -> Result<Option<Cow<'a, str>>> {
        Ok(Some(match self.find(column)? {
            Found::Nothing => bail!("it has no column {column:?}"),
            Found::NullParent => return Ok(None),
            Found::Json("null") => Cow::Borrowed(""),
            Found::Json(json) if json.starts_with('"') => serde_json::from_str::<Text>(json)?.0,
            Found::Json(json) => Cow::Borrowed(json),
        }))
    }

    /// The longest name wins, so a column with a dot in its name comes before a path.
    fn find(&self, path: &str) -> Result<Found<'a>> {
        if let Some(json) = self.member(path)? {
            return Ok(Found::Json(json));
        }
        for (dot, _) in path.rmatch_indices('.') {
            let found = match self.member(&path[..dot])? {
                Some("null") => Found::NullParent,
                Some(json) if json.starts_with('{') => Self::parse(json)?.find(&path[dot + 1..])?,
                None if self.omits_image(&path[..dot]) => Found::NullParent,
                _ => Found::Nothing,
            };
            if !matches!(found, Found::Nothing) {
                return Ok(found);
            }
        }
        Ok(Found::Nothing)
    }

    /// Whether this is a change log's entry that has the other image of its row. Many logs omit
    /// the null one. Any other parent that is absent may be a misspelling, which would lock nothing.
    fn omits_image(&self, absent: &str) -> bool {
        let mut pairs = ROW_IMAGES.into_iter().flat_map(|(one, two)| [(one, two), (two, one)]);
        pairs.any(|(one, other)| one == absent && self.members().any(|(name, _)| name == other))
    }

    fn member(&self, name: &str) -> Result<Option<&'a str>> {
        let mut values = self.members().filter(|(other, _)| *other == name).map(|(_, json)| json);
        let first = values.next();
        if values.next().is_some() {
            bail!("it has more than one column {name:?}");
        }
        Ok(first)
    }
}

enum Found<'a> {
    Json(&'a str),
    NullParent,
    Nothing,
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
