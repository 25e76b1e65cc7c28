//! JSON objects, one after another or in arrays, on any lines.

use std::borrow::Cow;
use std::io::{self, Read};

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::BUFFER_BYTES;
use super::occurrences::Occurrences;
use super::sink::Sink;
use super::text::{BOM, Position, Text};
use crate::run::columns::Columns;
use crate::run::plan::Plan;
use crate::run::record::{Fields, Place};

const NULL: &[u8] = b"null";
const LONE_COMMA: &str = "a comma has nothing after it";
const SAVE_BY_RECORDS: &str = "in pandas, save it with to_json(orient=\"records\", lines=True)";

/// The line on which JSON starts, if the text is JSON. A bracket alone may start a CSV title.
pub fn first_line(text: &mut Text, mut at: Position) -> io::Result<Option<u64>> {
    let (end, mut opening) = (at.offset + BUFFER_BYTES, None);
    while at.offset < end
        && let Some(byte) = text.byte(at.offset)?
    {
        match (opening, byte) {
            _ if byte.is_ascii_whitespace() => {}
            (None, b'{' | b'[') => opening = Some((byte, at.line)),
            (Some((b'{', line)), b'"' | b'\'' | b'}')
            | (Some((b'[', line)), b'{' | b'[' | b']') => {
                return Ok(Some(line));
            }
            _ => break,
        }
        at.pass(byte);
    }
    Ok(None)
}

/// What came last, outside the records.
#[derive(Clone, Copy, PartialEq)]
enum After {
    TopLevel,
    Bracket,
    Element,
    Comma,
}

pub fn read(text: &mut Text, mut at: Position, sink: &mut Sink) -> Result<()> {
    let (mut plan, mut after, mut last_line) = (None, After::TopLevel, 0);
    let mut nulls = Occurrences::default();
    while let Some(byte) = next_mark(text, &mut at)? {
        let line = Place::Line(at.line);
        after = match (after, byte) {
            (After::TopLevel, b'[') => After::Bracket,
            (After::Element, b',') => After::Comma,
            (After::Bracket | After::Element, b']') => After::TopLevel,
            (After::Element, _) => bail!("{line}: expected a comma or the end of the array"),
            (After::Comma, b']') => bail!("{line}: {LONE_COMMA}"),
            (_, b'{') => {
                let is_first = std::mem::replace(&mut last_line, at.line) != at.line;
                let place = if is_first { line } else { Place::InLine(sink.count + 1, at.line) };
                read_record(text, &mut at, place, &mut plan, sink)?;
                after = if after == After::TopLevel { after } else { After::Element };
                continue;
            }
            // Debezium follows each delete with a null, so that Kafka can drop the row's messages.
            (After::TopLevel, b'n') if is_null(text, at.offset)? => {
                at.pass_all(NULL);
                nulls.add(line);
                continue;
            }
            _ => {
                let found = &text.from(at.offset)[..text.from(at.offset).len().min(20)];
                let found = String::from_utf8_lossy(found);
                let found = found.lines().next().unwrap_or_default();
                bail!("{line}: expected a JSON object, but found {found:?}")
            }
        };
        at.pass(byte);
        text.release(at.offset);
        text.preamble.resize(usize::from(after != After::TopLevel), b'[');
    }
    if after != After::TopLevel {
        bail!("line {}: the array is never closed; the input may have been cut short", at.line);
    }
    nulls.note("left out as null", sink);
    Ok(())
}

fn is_null(text: &mut Text, offset: usize) -> io::Result<bool> {
    let next = text.byte(offset + NULL.len())?;
    Ok(text.from(offset).starts_with(NULL) && next.is_none_or(|byte| byte.is_ascii_whitespace()))
}

/// Moves to the next byte that is not white space.
fn next_mark(text: &mut Text, at: &mut Position) -> io::Result<Option<u8>> {
    loop {
        match text.byte(at.offset)? {
            Some(byte) if byte.is_ascii_whitespace() || BOM.contains(&byte) => at.pass(byte),
            other => return Ok(other),
        }
        text.release(at.offset);
    }
}

fn read_record(
    text: &mut Text,
    at: &mut Position,
    place: Place,
    plan: &mut Option<Plan>,
    sink: &mut Sink,
) -> Result<()> {
    let length = measure(text, *at, sink).context(place)?;
    let plan = match plan {
        Some(plan) => plan,
        None => plan.insert(plan_from_first(text, at.offset, length, sink).context(place)?),
    };
    let (json, first_line) = (&text.from(at.offset)[..length], at.line);
    at.pass_all(json);
    let mut json = Cow::from(sink.utf8(json).context(place)?);
    if at.line > first_line {
        // A string cannot hold a raw line end, so no value is changed.
        json = json.split(['\r', '\n']).map(str::trim_ascii).collect();
    }
    sink.push(plan, place, &json)?;
    text.release(at.offset);
    Ok(())
}

/// The length of the object that starts here, which is then all in memory.
fn measure(text: &mut Text, at: Position, sink: &Sink) -> Result<usize> {
    let mut at_hand = Deserializer::from_slice(text.from(at.offset)).into_iter::<IgnoredAny>();
    if let Some(Ok(_)) = at_hand.next() {
        let length = at_hand.byte_offset();
        return sink.check_size(length).map(|()| length);
    }
    // The object is faulty, or has not all come. This parser is slower, but waits for more.
    let most = sink.options.max_record_bytes as u64;
    let mut reader = text.reader(at.offset).take(most);
    let parsed = Deserializer::from_reader(&mut reader).into_iter::<IgnoredAny>().next();
    let length = most - reader.limit();
    match parsed {
        Some(Err(error)) if error.is_eof() && length == most => Err(sink.too_large()),
        Some(Err(error)) => Err(explain(error, text.from(at.offset), length as usize, at.line)),
        _ => Ok(length as usize),
    }
}

/// The parser has read `length` bytes of `json`, of which the last was wrong.
fn explain(error: serde_json::Error, json: &[u8], length: usize, first_line: u64) -> Error {
    let (before, found) = json.split_at(length.saturating_sub(1));
    if error.is_io() {
        io::Error::from(error).into()
    } else if error.is_eof() {
        anyhow!("the object is never closed; the input may have been cut short")
    } else if let Some(word) = ["NaN", "Infinity"].iter().find(|w| found.starts_with(w.as_bytes()))
    {
        anyhow!("{word} is not JSON, though Python writes it; save it as null or as a string")
    } else if before.trim_ascii_end().ends_with(b",") && matches!(found, [b'}' | b']', ..]) {
        anyhow!(LONE_COMMA)
    } else {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let line = first_line + error.line().saturating_sub(1) as u64;
        anyhow!("this is not valid JSON: {cause} at line {line} column {}", error.column())
    }
}

/// Checks the command against the first record, and that the record is not a whole table.
fn plan_from_first(text: &mut Text, start: usize, length: usize, sink: &Sink) -> Result<Plan> {
    let json = sink.utf8(&text.from(start)[..length])?.to_owned();
    let (fields, columns) = (Fields::parse(&json)?, Columns::of_record(&json)?);
    let plan = Plan::new(sink.options, &columns).map_err(|error| {
        let holds_objects = |json: &str| {
            json.strip_prefix('[').is_some_and(|list| list.trim_ascii_start().starts_with('{'))
        };
        match fields.members().find(|(_, json)| holds_objects(json)) {
            Some((name, _)) => {
                let member = Value::from(name);
                anyhow!("{error:#}; if the records are in {member}, pipe in: jq -c '.[{member}][]'")
            }
            None if is_table(&fields) || columns.names == ["columns", "index", "data"] => {
                anyhow!("{error:#}; this may be a whole table: {SAVE_BY_RECORDS}")
            }
            None => error,
        }
    })?;
    if plan.columns().all(|name| columns.has(name)) && is_table(&fields) {
        let mut end = start + length;
        while text.byte(end)?.is_some_and(|byte| byte.is_ascii_whitespace()) {
            end += 1;
        }
        if text.byte(end)?.is_none() {
            bail!("this is a table saved by columns, not a record; {SAVE_BY_RECORDS}");
        }
    }
    Ok(plan)
}

/// Whether every member has a value for each of the same rows, by label or in a list.
fn is_table(fields: &Fields) -> bool {
    let labels = |json: &str| match json.as_bytes().first()? {
        b'{' => Some(Fields::parse(json).ok()?.names()),
        b'[' => {
            let rows = serde_json::from_str::<Vec<IgnoredAny>>(json).ok()?.len();
            Some((0..rows).map(|row| row.to_string()).collect())
        }
        _ => None,
    };
    let mut columns = fields.members().map(|(_, json)| labels(json));
    let Some(Some(first)) = columns.next() else { return false };
    let is_numbered = first.iter().all(|label| label.parse::<u64>().is_ok());
    (is_numbered || fields.members().count() > 1) && columns.all(|c| c.as_ref() == Some(&first))
}
