//! Telling a footer from records.
//!
//! A footer is the narrow rows that follow a blank row and end the input. Until the input has
//! ended or a full row has come, such rows are held.

use anyhow::{Result, bail};

use super::rows::{Row, is_number};
use super::strays::Likeness;
use crate::run::columns::is_same_name;

/// More narrow rows than this are a table, and too much to leave out.
const MOST_ROWS: usize = 100;
const TOTALS: [&str; 3] = ["total", "totals", "subtotal"];

pub struct Footer {
    /// How many cells a row needs to reach the last named column.
    width: usize,
    pub held: Vec<Row>,
}

impl Footer {
    pub fn new(width: usize) -> Self {
        Self { width, held: Vec::new() }
    }

    /// Holds the row if it may be part of a footer, given the last record above it.
    pub fn hold(&mut self, row: &Row, above: Option<&Row>, records: &Likeness) -> Result<bool> {
        let is_doubtful = self.is_lone(row) || above.is_some_and(|it| is_total(row, it, records));
        let follows_blank = self.held.iter().chain([row]).any(|row| row.follows_blank);
        if self.held.len() < MOST_ROWS {
            // A doubtful row with no blank row above it is an error if it proves to be the last.
            let is_held = is_doubtful || follows_blank && self.is_narrow(row, above);
            self.held.extend(is_held.then(|| row.clone()));
            return Ok(is_held);
        }
        if self.held[0].follows_blank
            && self.held.iter().chain([row]).all(|row| row.len() < self.width)
        {
            bail!(
                "{}: more than {MOST_ROWS} short rows follow a blank one; \
                 remove them if they are another table, or the blank row if they are records",
                self.held[0].place()
            );
        }
        Ok(false)
    }

    /// A row that is only padded to the full width must be plainly unlike the record above it.
    fn is_narrow(&self, row: &Row, above: Option<&Row>) -> bool {
        let is_short = row.len() < self.width;
        let Some(above) = above else { return row.filled == 1 && (is_short || self.width > 2) };
        if is_short {
            return row.len() == 1 || row.len() < above.len();
        }
        let starts_with_word = !row.first().is_empty() && !is_number(row.first());
        row.filled < above.filled
            && (2 * row.filled < self.width
                || starts_with_word && (2 * row.filled == self.width || is_number(above.first())))
    }

    /// Whether the row is one cell that is unlikely to be a record.
    fn is_lone(&self, row: &Row) -> bool {
        let has_no_words =
            || !row.first().iter().any(|b| !b.is_ascii() || b.is_ascii_alphanumeric());
        row.len() == 1 && (self.width > 2 || self.width == 2 && has_no_words())
    }

    /// Says which lines are held.
    pub fn describe(&self) -> Option<String> {
        Some(match &self.held[..] {
            [] => return None,
            [only] => only.describe(),
            [first, .., last] => {
                format!("lines {} to {}, from {}", first.line, last.line, first.describe())
            }
        })
    }
}

/// The row that a spreadsheet puts under a table: some numbers, after a label or a gap.
pub fn is_total(row: &Row, above: &Row, records: &Likeness) -> bool {
    let mut cells = row.cells().filter(|cell| !cell.is_empty());
    let label = cells.next().unwrap_or_default();
    let last_word = label.strip_suffix(b":").unwrap_or(label).rsplit(|byte| *byte == b' ').next();
    if last_word.is_some_and(|last| TOTALS.iter().any(|it| is_same_name(last, it))) {
        let numbers = cells.filter(|cell| is_number(cell)).count();
        return numbers > 0 && (row.filled < above.filled || numbers + 1 == row.filled);
    }
    let lacks_start = !row.fills(0) && records.always_fills(0);
    lacks_start && row.filled + 1 < above.filled && is_number(label) && cells.all(is_number)
}
