//! Choosing the header and the delimiter.
//!
//! The text is split at each possible delimiter, and the header is the one row that then has the
//! columns that the command names. Where two rows or two delimiters fit, the user must choose.

use std::io::ErrorKind;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use anyhow::{Context, Error, Result, anyhow, bail};

use super::rows::{Row, Rows, is_number};
use super::strays;
use crate::run::columns::{Columns, is_same_name};
use crate::run::input::sink::Sink;
use crate::run::input::text::{Position, Text};
use crate::run::plan::Plan;
use crate::run::template::Misplaced;

pub const DELIMITERS: &[u8] = b",;\t|";
/// How many rows from the top are considered.
const MOST_ROWS: usize = 200;
/// How far a file is searched for a second header, once it has given one.
const MOST_BYTES: usize = 1 << 20;
/// How long a pipe that has given rows, but no header, is waited for.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a pipe that has given a header is read for another, before any record runs.
const SETTLING: Duration = Duration::from_millis(500);

pub struct Header {
    pub delimiter: u8,
    /// With `--no-header`, the first record.
    pub row: Row,
    /// Each column's name, which no other has.
    pub names: Vec<String>,
    /// Whether each column has a name in the file, and does not just go by its position.
    pub is_named: Vec<bool>,
    pub plan: Plan,
}

/// The first rows, as one delimiter splits them.
struct Sample {
    splitter: Rows,
    rows: Vec<Row>,
}

/// Gives `None` if the text has no rows.
pub fn choose(text: &mut Text, start: Position, sink: &Sink) -> Result<Option<Header>> {
    let reading = &sink.options.reading;
    let delimiters = reading.delimiter.as_ref().map_or(DELIMITERS, std::slice::from_ref);
    let sample = |&delimiter| Sample { splitter: Rows::new(delimiter, start), rows: Vec::new() };
    let mut samples: Vec<_> = delimiters.iter().map(sample).collect();
    let is_first_row = reading.no_header || reading.skip_lines.is_some();
    let eligible = if is_first_row { 1 } else { MOST_ROWS };
    let (mut headers, mut row) = (Vec::new(), Row::default());
    loop {
        for Sample { splitter, rows } in &mut samples {
            while rows.len() < MOST_ROWS && splitter.read_at_hand(text, &mut row) {
                if rows.len() < eligible && may_be_header(&row, sink) {
                    headers.extend(Header::new(&row, splitter.delimiter, sink).ok());
                }
                rows.push(row.clone());
            }
        }
        let wanted = if headers.is_empty() { eligible } else { MOST_ROWS };
        let is_exhausted = samples.iter().all(|sample| sample.rows.len() >= wanted);
        let length = text.from(start.offset).len();
        let has_enough = !headers.is_empty() && length > MOST_BYTES;
        if has_enough || is_exhausted || text.has_ended {
            break;
        }
        let most_rows = samples.iter().map(|sample| sample.rows.len()).max();
        match (most_rows, sink.check_size(length)) {
            (Some(0), Err(error)) => return Err(error.context(format!("line {}", start.line))),
            (_, Err(_)) => break,
            (Some(2..), _) if !headers.is_empty() => sink.source.cut_in(SETTLING),
            (Some(2..), _) => sink.source.cut_in(PATIENCE),
            // With no header, the first row is a record, which must not wait for the second.
            _ if reading.no_header && !headers.is_empty() => sink.source.cut_in(SETTLING),
            _ => {}
        }
        let has_rows = most_rows > Some(1) || !headers.is_empty();
        match text.fill() {
            Err(error) if error.kind() == ErrorKind::TimedOut && has_rows => break,
            filled => drop(filled?),
        }
    }
    if headers.is_empty() {
        return explain_absence(&samples, eligible, sink).map(|()| None);
    }
    sink.source.keep_reading();
    if reading.no_header && samples.len() > 1 {
        keep_even_splits(&mut headers, &samples)?;
    }
    let header = only_one(headers)?;
    if let Some(header) = &header {
        header
            .row
            .cells()
            .try_for_each(|cell| sink.utf8(cell).map(drop))
            .context(header.row.place())?;
        let sample = samples.iter().find(|sample| sample.splitter.delimiter == header.delimiter);
        let rows = sample.map_or(&[][..], |sample| &sample.rows);
        let (above, rest) = rows.split_at(rows.partition_point(|row| row.line < header.row.line));
        if !reading.no_header {
            header.check_neighbours(above.last(), rest.get(1..).unwrap_or_default(), sink)?;
        }
        if !above.is_empty() {
            let place = header.row.place();
            sink.note(format_args!("the header is on {place}; what is above it is skipped"));
        }
    }
    Ok(header)
}

/// A row with a number in it, in the middle of a table, is a record even if a value in it happens
/// to be the name of a column.
fn may_be_header(row: &Row, sink: &Sink) -> bool {
    sink.options.reading.no_header
        || row.fault.is_none()
            && !is_json(row)
            && (row.may_start_table() || !row.cells().any(is_number))
}

fn is_json(row: &Row) -> bool {
    row.first().starts_with(b"{\"") || row.first().starts_with(b"[{") || row.first() == b"{"
}

fn only_one(mut headers: Vec<Header>) -> Result<Option<Header>> {
    // A row in one piece is no rival to the same row in several.
    let split: AHashSet<_> =
        headers.iter().filter(|h| h.row.len() > 1).map(|h| h.row.line).collect();
    headers.retain(|header| header.row.len() > 1 || !split.contains(&header.row.line));
    headers.sort_by_key(|header| header.row.line);
    let mut headers = headers.into_iter();
    let Some(first) = headers.next() else { return Ok(None) };
    for other in headers {
        if other.row.line != first.row.line && !first.is_repeated_by(&other.row) {
            let [one, two] = [&first.row, &other.row];
            bail!(
                "the header could be {} or {}; choose with --skip-lines {} or --skip-lines {}",
                one.describe(),
                two.describe(),
                one.line - 1,
                two.line - 1,
            );
        } else if other.row.line == first.row.line && other.row.len() > 1 {
            let [one, two] = [first.delimiter, other.delimiter].map(char::from);
            bail!("the delimiter could be {one:?} or {two:?}; give it with --delimiter");
        }
    }
    Ok(Some(first))
}

/// Without a header, no missing name shows that a delimiter is wrong, as in `a;1,5`. A delimiter
/// is right if it splits every row alike and cuts no quoted cell.
fn keep_even_splits(headers: &mut Vec<Header>, samples: &[Sample]) -> Result<()> {
    let rows = |header: &Header| {
        let delimiter = header.delimiter;
        samples.iter().filter(move |s| s.splitter.delimiter == delimiter).flat_map(|s| &s.rows)
    };
    let is_cut = |cell: &[u8]| cell.iter().filter(|byte| **byte == b'"').count() % 2 == 1;
    let is_uncut = |row: &Row| row.fault.is_none() && !row.cells().any(is_cut);
    let is_even = |h: &Header| rows(h).all(|row| row.len() == h.row.len() && is_uncut(row));
    let is_usual = |h: &Header| 2 * rows(h).filter(|row| row.len() > 1).count() > rows(h).count();
    let is_whole = |h: &Header| h.delimiter == DELIMITERS[0] && h.row.len() == 1;
    // In order: rows that are all alike, then short rows among them, then a single column.
    let tests: [&dyn Fn(&Header) -> bool; 4] = [
        &|header| header.row.len() > 1 && is_even(header),
        &|header| header.row.len() > 1 && is_usual(header) && is_uncut(&header.row),
        &is_whole,
        &is_usual,
    ];
    let test = tests.iter().find(|test| headers.iter().any(test));
    let test = test.context("the delimiter is unclear; give it with --delimiter")?;
    headers.retain(test);
    Ok(())
}

/// Says what is wrong with the likeliest header. It is no fault if there are no rows at all.
fn explain_absence(samples: &[Sample], eligible: usize, sink: &Sink) -> Result<()> {
    if samples.iter().any(|sample| sample.rows.is_empty() && sample.splitter.is_between_rows()) {
        return Ok(());
    }
    let rows = || samples.iter().flat_map(|sample| sample.rows.iter().take(eligible));
    let rank = |row: &&Row| {
        let has_keys = Plan::has_keys(sink.options, &columns(&name_columns(row, sink)));
        (row.fault.is_none(), has_keys, row.filled, std::cmp::Reverse(row.line))
    };
    let candidates = rows().filter(|row| row.is_widest || may_be_header(row, sink));
    let Some(row) = candidates.rev().max_by_key(rank) else { return Ok(()) };
    if let Some(json) = rows().find(|row| is_json(row) && row.len() == 1 && row.fault.is_none()) {
        let (place, above) = (json.place(), json.line - 1);
        bail!("{place}: this looks like JSON after other text; give --skip-lines {above}");
    }
    row.cells().try_for_each(|cell| sink.utf8(cell).map(drop)).context(row.place())?;
    let fault = row.fault.map(Error::msg).or_else(|| Header::new(row, b',', sink).err());
    let fault = fault.unwrap_or_else(|| anyhow!("it looks like a record"));
    if fault.is::<Misplaced>() {
        return Err(fault);
    }
    let role = if sink.options.reading.no_header { "first record" } else { "header" };
    Err(fault.context(format!(
        "with {} as the {role} (see --skip-lines, --no-header and --delimiter)",
        row.place()
    )))
}

impl Header {
    fn new(row: &Row, delimiter: u8, sink: &Sink) -> Result<Self> {
        let named = name_columns(row, sink);
        let plan = Plan::new(sink.options, &columns(&named))?;
        let (names, is_named) = named.into_iter().unzip();
        Ok(Self { delimiter, row: row.clone(), names, is_named, plan })
    }

    /// Whether the row is this header again, as in files that were joined. With one column, it
    /// could as well be a record.
    pub fn is_repeated_by(&self, row: &Row) -> bool {
        self.row.filled > 1 && self.row.cells().eq(row.cells())
    }

    /// Refuses a header that the rows around it put in doubt, before even a pipe runs any of them.
    fn check_neighbours(&self, above: Option<&Row>, below: &[Row], sink: &Sink) -> Result<()> {
        let is_in_table = above.is_some_and(|above| above.len() == self.row.len());
        let heads_numbers = below.first().is_some_and(|first| first.cells().any(is_number));
        if is_in_table && self.row.filled > 1 && !self.row.may_start_table() && !heads_numbers {
            bail!(
                "{} could be the header or a record, and no row above it has the command's \
                 columns; check their names, or give --skip-lines {}",
                self.row.describe(),
                self.row.line - 1,
            );
        }
        if let ([first, second, ..], None) = (below, sink.options.reading.skip_lines)
            && !first.follows_blank
            && !self.is_repeated_by(first)
        {
            strays::check_first(first, second, self)?;
        }
        // A narrower row may yet prove to be a footer.
        let is_rival = |row: &Row| row.filled >= self.row.filled && !self.is_repeated_by(row);
        let mut pairs = below.windows(2).skip(1).filter(|pair| is_rival(&pair[0]));
        pairs.try_for_each(|pair| strays::check_later(&pair[0], &pair[1], self))
    }

    /// Refuses a row, however far down, that is plainly the header of another table.
    pub fn check_unrivalled(&self, row: &Row) -> Result<()> {
        let has = |name: &str| row.cells().any(|cell| is_same_name(cell, name));
        let is_reordered = || self.row.filled > 1 && self.names.iter().all(|name| has(name));
        if !row.cells().any(is_number)
            && (row.may_start_table() && self.plan.columns().all(has) || is_reordered())
        {
            let (one, two, above) = (self.row.describe(), row.describe(), row.line - 1);
            bail!(
                "the header could be {one} or {two}; \
                 give each table a file, or run the second with --skip-lines {above}"
            );
        }
        Ok(())
    }
}

fn columns(named: &[(String, bool)]) -> Columns {
    Columns::flat(named.iter().filter(|(_, is_named)| *is_named).map(|(name, _)| name.clone()))
}

/// A column with no name goes by its position. Those with one name are numbered, since a job that
/// reads a JSON object would see only one of them.
fn name_columns(row: &Row, sink: &Sink) -> Vec<(String, bool)> {
    if sink.options.reading.no_header {
        return (1..=row.len()).map(|position| (position.to_string(), true)).collect();
    }
    let written = row.texts();
    let mut uses = AHashMap::<&str, usize>::new();
    written.iter().for_each(|name| *uses.entry(name).or_default() += 1);
    let mut numbers = AHashMap::<String, usize>::new();
    let name = |(position, name): (usize, &String)| {
        let is_named = !name.is_empty();
        let mut unique = if is_named { name.clone() } else { position.to_string() };
        if uses.get(&*unique).is_some_and(|uses| *uses > usize::from(is_named)) {
            let stem = unique.clone();
            let number = numbers.entry(stem.clone()).or_default();
            while uses.contains_key(&*unique) {
                *number += 1;
                unique = format!("{stem}_{number}");
            }
        }
        (unique, is_named)
    };
    (1..).zip(&written).map(name).collect()
}
