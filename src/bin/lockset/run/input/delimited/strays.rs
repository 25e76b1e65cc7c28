//! Rows inside a table that are no records: units, headings and remarks.
//!
//! Nothing marks them, and a record can look the same. So they are refused, and never left out.

use anyhow::{Result, bail};

use super::header::Header;
use super::rows::{Row, is_number};
use crate::run::columns::is_same_name;

/// What programs write in place of a number that they do not have.
const NULLS: [&str; 11] = ["-", "--", ".", "?", "NA", "N/A", "#N/A", "NaN", "null", "none", "\\N"];

/// How a row starts, from the most like a record to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Start {
    Empty,
    /// A number, a date, or an identifier such as `A7`.
    Code,
    Word,
    /// Several words, or a mark such as `#`.
    Prose,
}

impl Start {
    fn of(row: &Row) -> Self {
        let cell = row.first();
        if cell.is_empty() {
            Self::Empty
        } else if is_number(cell) {
            Self::Code
        } else if cell.contains(&b' ') || cell[0].is_ascii_punctuation() {
            Self::Prose
        } else if cell.iter().any(u8::is_ascii_digit) {
            Self::Code
        } else {
            Self::Word
        }
    }
}

/// What the records so far have in common.
pub struct Likeness {
    /// Whether every record fills each column.
    is_always_filled: Vec<bool>,
    /// The positions of the columns that the command names.
    needed: Vec<usize>,
    /// The most like prose that a record has started, once there is one.
    start: Option<Start>,
    /// Whether a blank row has come between two records.
    has_gaps: bool,
}

impl Likeness {
    pub fn new(header: &Header) -> Self {
        let position = |name| header.names.iter().position(|column| column == name);
        Self {
            is_always_filled: vec![true; header.names.len()],
            needed: header.plan.columns().filter_map(position).collect(),
            start: None,
            has_gaps: false,
        }
    }

    pub fn add(&mut self, record: &Row) {
        for (position, is_filled) in self.is_always_filled.iter_mut().enumerate() {
            *is_filled &= record.fills(position);
        }
        self.has_gaps |= record.follows_blank && self.start.is_some();
        self.start = self.start.max(Some(Start::of(record)));
    }

    pub fn always_fills(&self, position: usize) -> bool {
        self.is_always_filled.get(position) == Some(&true)
    }

    /// Whether the row leaves a column empty that every record fills.
    pub fn has_odd_gap(&self, row: &Row) -> bool {
        (0..self.is_always_filled.len()).any(|at| self.always_fills(at) && !row.fills(at))
    }

    /// Whether a narrow row after a blank one is too like the records to be left out.
    pub fn admits(&self, row: &Row) -> bool {
        let can_run = self.needed.iter().all(|at| row.fills(*at));
        (row.filled > 1 || row.len() > 1 && can_run && !self.has_odd_gap(row))
            && Some(Start::of(row)) <= self.start
            && (!self.has_odd_gap(row)
                || can_run && (self.has_gaps || self.start == Some(Start::Code)))
    }

    /// Whether a row with too few cells starts so unlike the records that it must not be padded.
    pub fn is_remark(&self, short: &Row) -> bool {
        let (start, stands_out) = (Start::of(short), short.len() == 1 || short.follows_blank);
        match self.start {
            Some(Start::Code) => start > Start::Code && (start == Start::Prose || short.len() > 1),
            Some(Start::Prose) => false,
            Some(Start::Empty | Start::Word) | None => start == Start::Prose && stands_out,
        }
    }
}

/// Refuses units, or a line of dashes, between the header and the first record.
pub fn check_first(row: &Row, below: &Row, header: &Header) -> Result<()> {
    let is_dashes = |cell: &[u8]| cell.iter().all(|byte| b"-=+ ".contains(byte));
    if row.cells().all(is_dashes) && row.first().len() > 1 || labels(row, below) {
        bail!(
            "{} looks like units or more of the header; \
             remove it, or give --skip-lines {} if it is a record",
            row.describe(),
            header.row.line - 1,
        );
    }
    Ok(())
}

/// Refuses the start of another table, even one without the command's columns.
pub fn check_later(row: &Row, below: &Row, header: &Header) -> Result<()> {
    if row.may_start_table() && labels(row, below) {
        bail!(
            "{} looks like the header of another table, or a heading, and the command's columns \
             are in {}; give each table a file",
            row.describe(),
            header.row.describe(),
        );
    }
    Ok(())
}

/// Whether the row has only words, and the row below has numbers under two of them or under all.
fn labels(row: &Row, below: &Row) -> bool {
    let is_label = |cell: &[u8]| {
        !cell.is_empty()
            && !cell.iter().any(u8::is_ascii_digit)
            && !NULLS.iter().any(|null| is_same_name(cell, null))
    };
    let pairs = row.cells().zip(below.cells());
    let labelled = pairs.filter(|(cell, under)| is_label(cell) && is_number(under)).count();
    labelled >= row.filled.clamp(1, 2) && !row.cells().any(is_number)
}
