//! CSV and its relatives. Every cell is text.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use csv::{ByteRecord, ReaderBuilder};
use csv_nose::{Quote, Sniffer};

use super::{BUFFER_BYTES, Bytes, Sink, peek, too_large, utf8};
use crate::run::record::Place;

/// The sniffer also proposes spaces, slashes and more, which are usually part of the values.
const DELIMITERS: &[u8] = b",;\t|";
const MOST_TITLE_ROWS: usize = 20;

pub fn read(text: Bytes, sink: &mut Sink) -> Result<()> {
    let first_record = if sink.options.no_header { 1 } else { 2 };
    let (sample, text) = peek(text, |head| {
        let lines = head.split_inclusive(|byte| *byte == b'\n');
        lines.filter(|line| line.ends_with(b"\n") && !is_blank(line)).count() >= first_record
    })?;
    if is_blank(&sample) && sample.len() < BUFFER_BYTES {
        return Ok(());
    }
    let (delimiter, width) = sniff(&sample, sink.options.delimiter)?;
    if sink.options.no_header && sink.options.delimiter.is_none() {
        check_unrivalled(&sample, delimiter)?;
    }
    let mut rows = Rows::new(text, delimiter, sink.options.max_record_bytes);
    let mut next = rows.next()?;
    let header = if sink.options.no_header {
        let names: Vec<_> = (1..=rows.row.len()).map(|position| position.to_string()).collect();
        sink.declare(&names)?;
        names
    } else {
        let names = find_header(&mut rows, next, width, sink)?;
        next = rows.next()?;
        names
    };
    let mut json = Vec::new();
    while let Some(place) = next {
        if rows.reader.get_ref().quoting == Quoting::Stray {
            bail!(
                "{place}: text follows a closing quote; quote the whole cell and double its quotes"
            );
        }
        to_json(&header, &rows.row, delimiter, &mut json).context(place)?;
        sink.push(place, &json)?;
        next = rows.next()?;
    }
    Ok(())
}

fn is_blank(text: &[u8]) -> bool {
    text.trim_ascii().is_empty()
}

fn whole_lines(sample: &[u8]) -> &[u8] {
    let end = sample.iter().rposition(|byte| *byte == b'\n').filter(|end| *end > 0);
    end.map_or(sample, |end| &sample[..=end])
}

/// Without a header, no missing name shows that the wrong delimiter was chosen, as in `a;1,5`.
fn check_unrivalled(sample: &[u8], chosen: u8) -> Result<()> {
    let splits_evenly = |delimiter: &&u8| {
        let text = Box::new(io::Cursor::new(whole_lines(sample).to_vec()));
        let mut rows = Rows::new(text, **delimiter, usize::MAX);
        let mut widths = Vec::new();
        while let Ok(Some(_)) = rows.next() {
            // A delimiter inside a quoted cell is no rival.
            let is_cut = |cell: &[u8]| cell.iter().filter(|byte| **byte == b'"').count() % 2 == 1;
            let is_stray = rows.reader.get_ref().quoting == Quoting::Stray;
            widths.push(if is_stray || rows.row.iter().any(is_cut) { 0 } else { rows.row.len() });
        }
        widths.dedup();
        matches!(widths[..], [width] if width > 1)
    };
    if let Some(&rival) = DELIMITERS.iter().filter(|other| **other != chosen).find(splits_evenly) {
        let [chosen, rival] = [chosen, rival].map(char::from);
        bail!("the delimiter could be {chosen:?} or {rival:?}; give it with --delimiter");
    }
    Ok(())
}

/// The delimiter, and the usual number of cells in a row.
fn sniff(sample: &[u8], delimiter: Option<u8>) -> Result<(u8, usize)> {
    let mut sniffer = Sniffer::new();
    if let Some(delimiter) = delimiter {
        sniffer.delimiter(delimiter).quote(Quote::Some(b'"'));
    }
    let found = sniffer.sniff_bytes(whole_lines(sample));
    let found = found.context("the delimiter is unclear; give it with --delimiter")?;
    let is_usable = delimiter.is_some() || DELIMITERS.contains(&found.dialect.delimiter);
    Ok(if is_usable { (found.dialect.delimiter, found.num_fields) } else { (b',', 1) })
}

/// The header is the first row with the columns that the command names. A row of full width
/// is never passed over as a title.
fn find_header(
    rows: &mut Rows,
    mut next: Option<Place>,
    width: usize,
    sink: &mut Sink,
) -> Result<Vec<String>> {
    let mut likeliest = None;
    for titles in 0..=MOST_TITLE_ROWS {
        let Some(place) = next else { break };
        let names = rows.row.iter().map(|cell| Ok(utf8(cell)?.trim().to_owned()));
        let names: Vec<_> = names.collect::<Result<_>>().context(place)?;
        let Err(error) = sink.declare(&names) else {
            if titles > 0 && !sink.options.quiet {
                sink.printer
                    .say(format_args!("the header is on {place}; what is above it is skipped"));
            }
            return Ok(names);
        };
        if names[0].starts_with("{\"") {
            bail!("{place}: this looks like JSON Lines, but other text comes before it");
        }
        let filled = names.iter().filter(|name| !name.is_empty()).count();
        if likeliest.as_ref().is_none_or(|(most, _)| filled > *most) {
            likeliest = Some((
                filled,
                error.context(format!(
                    "with {place} as the header (see --no-header and --delimiter)"
                )),
            ));
        }
        if filled >= width.max(2) {
            break;
        }
        next = rows.next()?;
    }
    likeliest.map_or(Ok(Vec::new()), |(_, error)| Err(error))
}

/// A column with no name goes by its position, and is left out where it is empty.
fn to_json(header: &[String], row: &ByteRecord, delimiter: u8, json: &mut Vec<u8>) -> Result<()> {
    let named = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    if row.len() < named || !row.iter().skip(header.len()).all(is_blank) {
        let (found, expected, delimiter) = (row.len(), header.len(), char::from(delimiter));
        bail!("expected {expected} cells but found {found}, with {delimiter:?} as the --delimiter");
    }
    json.clear();
    json.push(b'{');
    for (position, (name, cell)) in (1..).zip(header.iter().zip(row)) {
        if name.is_empty() && cell.is_empty() {
            continue;
        }
        if json.len() > 1 {
            json.push(b',');
        }
        match name.as_str() {
            "" => serde_json::to_writer(&mut *json, &format!("{position}"))?,
            name => serde_json::to_writer(&mut *json, name)?,
        }
        json.push(b':');
        serde_json::to_writer(&mut *json, utf8(cell)?)?;
    }
    json.push(b'}');
    Ok(())
}

struct Rows {
    reader: csv::Reader<Lines>,
    row: ByteRecord,
}

impl Rows {
    fn new(text: Bytes, delimiter: u8, limit: usize) -> Self {
        // With a last line feed, only an open quote can take a row to the end of the input.
        let text =
            BufReader::with_capacity(BUFFER_BYTES, Box::new(text.chain(&b"\n"[..])) as Bytes);
        let lines = Lines {
            text,
            delimiter,
            limit,
            line: 1,
            last: 0,
            start: None,
            taken: 0,
            quoting: Quoting::CellStart,
            has_ended: false,
        };
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        Self { reader: builder.from_reader(lines), row: ByteRecord::new() }
    }

    /// Reads the next row that is not blank, and says where it starts.
    fn next(&mut self) -> Result<Option<Place>> {
        loop {
            self.reader.get_mut().quoting = Quoting::CellStart;
            let found = self.reader.read_byte_record(&mut self.row);
            let lines = self.reader.get_mut();
            let place = Place::Line(lines.start.take().unwrap_or(lines.line));
            lines.taken = 0;
            if !found.context(place)? {
                return Ok(None);
            } else if lines.has_ended {
                bail!("{place}: a quote is never closed; the input may have been cut short");
            } else if !self.row.iter().all(is_blank) {
                return Ok(Some(place));
            }
        }
    }
}

/// Finds text after a closing quote. The parser accepts that, and so would drop the quotes from a
/// value, or take all the rows between two stray quotes as one cell.
#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    CellStart,
    Unquoted,
    Open,
    Closed,
    Stray,
}

impl Quoting {
    fn after(self, byte: u8, delimiter: u8) -> Self {
        match (self, byte) {
            (Self::Open, b'"') => Self::Closed,
            (Self::Open | Self::Stray, _) => self,
            (Self::CellStart | Self::Closed, b'"') => Self::Open,
            _ if byte == delimiter || matches!(byte, b'\r' | b'\n') => Self::CellStart,
            (Self::Closed, _) => Self::Stray,
            (Self::CellStart | Self::Unquoted, _) => Self::Unquoted,
        }
    }
}

/// Feeds the parser a line at a time, which gives each row's place and size as it is read.
struct Lines {
    text: BufReader<Bytes>,
    delimiter: u8,
    limit: usize,
    line: u64,
    last: u8,
    /// The first line of the row that is being read, and its bytes so far.
    start: Option<u64>,
    taken: usize,
    quoting: Quoting,
    has_ended: bool,
}

impl Read for Lines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.taken > self.limit {
            return Err(too_large(self.limit));
        }
        let ready = self.text.fill_buf()?;
        let end = ready.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
        let length = end.map_or(ready.len(), |end| end + 1).min(buffer.len());
        buffer[..length].copy_from_slice(&ready[..length]);
        self.text.consume(length);
        let Some(&last) = buffer[..length].last() else {
            self.has_ended = true;
            return Ok(0);
        };
        for &byte in &buffer[..length] {
            self.quoting = self.quoting.after(byte, self.delimiter);
        }
        if end != Some(0) {
            self.start.get_or_insert(self.line);
        }
        if self.start.is_some() {
            self.taken += length;
        }
        let ends_crlf = length == 1 && self.last == b'\r';
        self.line += u64::from(last == b'\r' || last == b'\n' && !ends_crlf);
        self.last = last;
        Ok(length)
    }
}
