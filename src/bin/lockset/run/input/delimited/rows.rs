//! Splitting CSV text into rows.
//!
//! The `csv` crate will not do: it keeps the spaces around a cell, sees no quote after them, accepts
//! text after a closing quote, and does not tell of blank lines.

use anyhow::{Context, Result};

use crate::run::input::sink::Sink;
use crate::run::input::text::{BOM, Position, Text};
use crate::run::record::{Place, show};

const UNCLOSED: &str = "a quote is never closed; the input may have been cut short";
const STRAY: &str = "text follows a closing quote; quote the whole cell and double its quotes";

/// A row that is not blank.
#[derive(Clone, Default)]
pub struct Row {
    /// The cells, one after another, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    pub line: u64,
    /// Its offsets in the text.
    pub start: usize,
    pub end: usize,
    /// How many of its cells are not blank.
    pub filled: usize,
    pub fault: Option<&'static str>,
    pub has_line_end: bool,
    pub follows_blank: bool,
    /// Whether it fills more cells than any row above it.
    pub is_widest: bool,
}

impl Row {
    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }

    pub fn first(&self) -> &[u8] {
        self.cells().next().unwrap_or_default()
    }

    pub fn fills(&self, position: usize) -> bool {
        let start = position.checked_sub(1).and_then(|before| self.ends.get(before));
        self.ends.get(position).is_some_and(|end| end > start.unwrap_or(&0))
    }

    /// Whether it stands out from the rows above it, as a header does.
    pub fn may_start_table(&self) -> bool {
        self.follows_blank || self.is_widest
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn place(&self) -> Place {
        Place::Line(self.line)
    }

    pub fn texts(&self) -> Vec<String> {
        self.cells().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect()
    }

    /// Its line and its first cells, for a message.
    pub fn describe(&self) -> String {
        let texts: Vec<_> = self.texts().into_iter().filter(|text| !text.is_empty()).collect();
        format!("{} ({})", self.place(), show(&texts, 6))
    }
}

/// Whether a cell is a number, a date or the like, as the name of a column seldom is.
pub fn is_number(cell: &[u8]) -> bool {
    cell.iter().any(u8::is_ascii_digit)
        && cell.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic())
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    RowStart,
    CellStart,
    Unquoted,
    Quoted,
    /// After a quote in a quoted cell, which closes it unless another follows.
    Quote,
    Closed,
}

/// One way to split the text. It resumes in the middle of a row, so a long row is read only once.
pub struct Rows {
    pub delimiter: u8,
    at: Position,
    state: State,
    row: Row,
    follows_blank: bool,
    most_filled: usize,
}

impl Rows {
    pub fn new(delimiter: u8, at: Position) -> Self {
        let (state, row) = (State::RowStart, Row::default());
        Self { delimiter, at, state, row, follows_blank: false, most_filled: 0 }
    }

    pub fn is_between_rows(&self) -> bool {
        self.state == State::RowStart
    }

    /// The offset of the first row that has not been given.
    fn offset(&self) -> usize {
        if self.state == State::RowStart { self.at.offset } else { self.row.start }
    }

    /// Waits for the next row, and says whether there is one. The text before it is released
    /// unless `keeps_text`.
    pub fn read(
        &mut self,
        text: &mut Text,
        row: &mut Row,
        keeps_text: bool,
        sink: &Sink,
    ) -> Result<bool> {
        while !self.read_at_hand(text, row) {
            if text.has_ended {
                return Ok(false);
            } else if !keeps_text {
                text.release(self.offset());
            }
            let place = if self.state == State::RowStart { self.at.line } else { self.row.line };
            sink.check_size(self.at.offset - self.offset()).context(Place::Line(place))?;
            text.fill().context(Place::Line(place))?;
        }
        Ok(true)
    }

    /// Gives the next row if all of it has been read from the input.
    pub fn read_at_hand(&mut self, text: &Text, row: &mut Row) -> bool {
        while self.split(text) {
            self.state = State::RowStart;
            let filled = self.row.cells().filter(|cell| !cell.trim_ascii().is_empty()).count();
            let is_blank = filled == 0 && self.row.fault.is_none();
            self.row.follows_blank = std::mem::replace(&mut self.follows_blank, is_blank);
            if !is_blank {
                (self.row.filled, self.row.is_widest) = (filled, filled > self.most_filled);
                self.most_filled = self.most_filled.max(filled);
                self.row.end = self.at.offset;
                std::mem::swap(row, &mut self.row);
                return true;
            }
        }
        false
    }

    /// Says whether it came to the end of a row.
    fn split(&mut self, text: &Text) -> bool {
        if self.state == State::RowStart && !self.start_row(text) {
            return false;
        }
        for &byte in text.from(self.at.offset) {
            self.at.pass(byte);
            if self.take(byte) {
                self.row.has_line_end = true;
                return true;
            }
        }
        if text.has_ended {
            if self.state == State::Quoted {
                self.row.fault.get_or_insert(UNCLOSED);
            }
            self.end_cell();
            self.row.has_line_end = false;
        }
        text.has_ended
    }

    fn start_row(&mut self, text: &Text) -> bool {
        loop {
            let is_after_return = self.at.is_in_line_end(b'\n');
            match text.from(self.at.offset) {
                [] => return false,
                [b'\n', ..] if is_after_return => self.at.pass(b'\n'),
                // Python on Windows ends rows with CR CR LF, which is one line end.
                [b'\r', b'\n', ..] if is_after_return => self.at.offset += 1,
                [b'\r'] if is_after_return && !text.has_ended => return false,
                start if start.starts_with(BOM) => self.at.pass_all(BOM),
                start if BOM.starts_with(start) && !text.has_ended => return false,
                _ => break,
            }
        }
        self.row.bytes.clear();
        self.row.ends.clear();
        (self.row.line, self.row.start, self.row.fault) = (self.at.line, self.at.offset, None);
        self.state = State::CellStart;
        true
    }

    /// Says whether the byte ends the row.
    fn take(&mut self, byte: u8) -> bool {
        self.state = match (self.state, byte) {
            (State::Quoted, b'"') => State::Quote,
            (State::Quoted, _) | (State::Quote, b'"') => {
                self.row.bytes.push(byte);
                State::Quoted
            }
            _ if byte == self.delimiter || matches!(byte, b'\r' | b'\n') => {
                self.end_cell();
                return byte != self.delimiter;
            }
            (State::CellStart, b' ' | b'\t') => State::CellStart,
            (State::CellStart, b'"') => State::Quoted,
            (State::Quote | State::Closed, b' ' | b'\t') => State::Closed,
            (state, _) => {
                if matches!(state, State::Quote | State::Closed) {
                    self.row.fault = Some(STRAY);
                }
                self.row.bytes.push(byte);
                State::Unquoted
            }
        };
        false
    }

    fn end_cell(&mut self) {
        // An unquoted cell starts with something else, so this stays inside it.
        while self.state == State::Unquoted && matches!(self.row.bytes.last(), Some(b' ' | b'\t')) {
            self.row.bytes.pop();
        }
        self.row.ends.push(self.row.bytes.len());
        self.state = State::CellStart;
    }
}
