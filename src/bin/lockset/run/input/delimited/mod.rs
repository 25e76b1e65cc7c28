//! CSV and its relatives. Every cell is text.

mod footer;
mod header;
mod rows;
mod strays;

use anyhow::{Context, Error, Result, anyhow, bail};

use self::footer::{Footer, is_total};
use self::header::{DELIMITERS, Header};
use self::rows::{Row, Rows, is_number};
use self::strays::Likeness;
use super::occurrences::Occurrences;
use super::sink::Sink;
use super::text::{Position, Text};

pub fn read(text: &mut Text, start: Position, sink: &mut Sink) -> Result<()> {
    let Some(header) = header::choose(text, start, sink)? else { return Ok(()) };
    let has_header = !sink.options.reading.no_header;
    let (mut rows, mut row) = (Rows::new(header.delimiter, start), Row::default());
    if has_header {
        while row.end < header.row.end && rows.read_at_hand(text, &mut row) {}
        text.preamble = text.from(row.start)[..row.end - row.start].into();
        text.release(row.end);
    }
    let mut table = Table::new(&header);
    let mut footer = Footer::new(table.width);
    let mut repeats = Occurrences::default();
    while rows.read(text, &mut row, !footer.held.is_empty(), sink)? {
        if has_header && header.is_repeated_by(&row) {
            table.check_above_repeat(&row, &footer)?;
            repeats.add(row.place());
        } else if !footer.hold(&row, table.last.as_ref(), &table.likeness)? {
            table.push_all(&mut footer.held, text, sink)?;
            table.push(&mut row, text, sink)?;
        }
    }
    table.check_footer(&footer)?;
    if let Some(lines) = footer.describe() {
        sink.warn(format_args!("left out as a footer: {lines}"));
    }
    repeats.note("left out as a repeat of the header", sink);
    table.padded.note("padded with empty cells", sink);
    Ok(())
}

/// Turns rows into records.
struct Table<'a> {
    header: &'a Header,
    /// How many cells a row needs to reach the last named column.
    width: usize,
    /// The start of each column's member, such as `"id":`.
    labels: Vec<String>,
    json: Vec<u8>,
    last: Option<Row>,
    likeness: Likeness,
    padded: Occurrences,
}

impl<'a> Table<'a> {
    fn new(header: &'a Header) -> Self {
        let label = |name: &String| format!("{}:", serde_json::Value::from(name.as_str()));
        Self {
            header,
            width: header
                .is_named
                .iter()
                .rposition(|is_named| *is_named)
                .map_or(0, |last| last + 1),
            labels: header.names.iter().map(label).collect(),
            json: Vec::new(),
            last: None,
            likeness: Likeness::new(header),
            padded: Occurrences::default(),
        }
    }

    /// Where files were joined, the footer of one and the title of the next come above a repeat.
    fn check_above_repeat(&self, repeat: &Row, footer: &Footer) -> Result<()> {
        let is_title = |row: &&Row| self.header.row.line > 1 && row.filled < repeat.filled;
        if let Some(row) = footer.held.first().or(self.last.as_ref().filter(is_title)) {
            bail!(
                "{} may be a footer or a title, as the header comes again on {}; \
                 run each file by itself, or remove what is between their records",
                row.describe(),
                repeat.place(),
            );
        }
        Ok(())
    }

    /// At the end of the input, refuses held rows that could as well be records.
    fn check_footer(&self, footer: &Footer) -> Result<()> {
        if let Some(row) = footer.held.first().filter(|row| !row.follows_blank) {
            let advice = "if it is a footer, remove it or put a blank line above it";
            let fault = match row.len() {
                1 => self.wrong_width(row),
                _ => anyhow!("this looks like a row of totals"),
            };
            bail!("{}: {fault}; {advice}", row.place());
        }
        let is_record = |row: &&Row| self.likeness.admits(row) && !self.is_total(row);
        if let Some(row) = footer.held.iter().find(is_record) {
            bail!(
                "{}: this could be a record or a footer; remove the blank row above it if it is \
                 a record, or else remove the footer",
                row.place()
            );
        }
        Ok(())
    }

    fn is_total(&self, row: &Row) -> bool {
        self.last.as_ref().is_some_and(|above| is_total(row, above, &self.likeness))
    }

    /// A payee may be called Total, so this takes a label, only numbers, and a gap.
    fn is_subtotal(&self, row: &Row) -> bool {
        self.likeness.has_odd_gap(row)
            && self.is_total(row)
            && row.cells().filter(|cell| is_number(cell)).count() + 1 == row.filled
    }

    fn push_all(&mut self, rows: &mut Vec<Row>, text: &mut Text, sink: &mut Sink) -> Result<()> {
        rows.drain(..).try_for_each(|mut row| self.push(&mut row, text, sink))
    }

    /// Takes the row, and leaves an old one in its place, whose memory can be used again.
    fn push(&mut self, row: &mut Row, text: &mut Text, sink: &mut Sink) -> Result<()> {
        if !sink.options.reading.no_header {
            self.header.check_unrivalled(row)?;
            if let Some(above) = self.last.as_ref().filter(|it| it.follows_blank || sink.count > 1)
            {
                strays::check_later(above, row, self.header)?;
            }
        }
        let place = row.place();
        self.check(row, sink).and_then(|()| self.write(row, sink)).context(place)?;
        sink.push(&self.header.plan, place, sink.utf8(&self.json)?)?;
        if row.len() < self.width {
            self.padded.add(place);
        }
        self.likeness.add(row);
        text.release(row.end);
        std::mem::swap(self.last.get_or_insert_default(), row);
        Ok(())
    }

    fn check(&self, row: &Row, sink: &Sink) -> Result<()> {
        sink.check_size(row.end - row.start - usize::from(row.has_line_end))?;
        let has_more =
            row.cells().skip(self.labels.len()).any(|cell| !cell.trim_ascii().is_empty());
        let splits_at = |other: &u8| row.first().split(|byte| byte == other).count() == self.width;
        let mut others = DELIMITERS.iter().filter(|other| **other != self.header.delimiter);
        if let Some(fault) = row.fault {
            bail!(fault)
        } else if has_more || row.len() == 1 && self.width > 1 && others.any(splits_at) {
            Err(self.wrong_width(row))
        } else if row.len() < self.width && !row.has_line_end {
            bail!("{}; the input may have been cut short", self.wrong_width(row))
        } else if self.is_subtotal(row) {
            bail!(
                "this looks like a subtotal; remove it, or fill its empty cells if it is a record"
            )
        } else if row.len() < self.width && self.likeness.is_remark(row) {
            bail!(
                "this short row looks like a remark; remove it, or fill it out to {} cells if it \
                 is a record",
                self.width
            )
        } else {
            Ok(())
        }
    }

    fn wrong_width(&self, row: &Row) -> Error {
        let (expected, delimiter) = (self.labels.len(), char::from(self.header.delimiter));
        anyhow!(
            "expected {expected} cells but found {}, with {delimiter:?} as the --delimiter",
            row.len()
        )
    }

    /// A column with no name is left out where it is empty.
    fn write(&mut self, row: &Row, sink: &Sink) -> Result<()> {
        self.json.clear();
        self.json.push(b'{');
        let cells = row.cells().chain(std::iter::repeat(&[][..]));
        for ((label, is_named), cell) in self.labels.iter().zip(&self.header.is_named).zip(cells) {
            if *is_named || !cell.is_empty() {
                if self.json.len() > 1 {
                    self.json.push(b',');
                }
                self.json.extend(label.as_bytes());
                serde_json::to_writer(&mut self.json, sink.utf8(cell)?)?;
            }
        }
        self.json.push(b'}');
        Ok(())
    }
}
