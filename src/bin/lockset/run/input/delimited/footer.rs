//! Telling a footer from records.
//!
//! A footer is the narrow rows that follow a blank row and end the input. Until the input has
//! ended or a full row has come, such rows are held.

use anyhow::{Result, bail};

use super::rows::{Row, is_number};
use crate::run::columns::is_same_name;

/// More narrow rows than this are a table, and too much to leave out.
const MOST_ROWS: usize = 100;

pub struct Footer {
    /// How many cells a row needs to reach the last named column.
    width: usize,
    pub held: Vec<Row>,
}

impl Footer {
    pub fn new(width: usize) -> Self {
        Self { width, held: Vec::new() }
    }

    /// Whether the row may be part of a footer, given the last record above it.
    pub fn fits(&self, row: &Row, above: Option<&Row>) -> Result<bool> {
        let is_open = self.held.first().is_some_and(|first| first.follows_blank);
        if !row.follows_blank && !is_open {
            return Ok(false);
        } else if self.held.len() < MOST_ROWS {
            return Ok(self.is_narrow(row, above));
        }
        if self.held.iter().chain([row]).all(|row| row.len() < self.width) {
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
        if is_total(row, above) {
            return true;
        } else if is_short {
            return row.len() == 1 || row.len() < above.len();
        }
        let starts_with_word = !row.first().is_empty() && !is_number(row.first());
        row.filled < above.filled
            && (2 * row.filled < self.width
                || starts_with_word && (2 * row.filled == self.width || is_number(above.first())))
    }

    /// Whether a row might be no record, were it the last. With no blank row above it, that is
    /// for the user to say.
    pub fn is_doubtful(&self, row: &Row, above: Option<&Row>) -> bool {
        let has_no_words =
            || !row.first().iter().any(|b| !b.is_ascii() || b.is_ascii_alphanumeric());
        row.len() == 1 && (self.width > 2 || self.width == 2 && has_no_words())
            || above.is_some_and(|above| is_total(row, above))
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

/// The row that a spreadsheet puts under a table: its label, some numbers, and gaps.
fn is_total(row: &Row, above: &Row) -> bool {
    let label = row.first().strip_suffix(b":").unwrap_or(row.first());
    let last_word = label.rsplit(|byte| *byte == b' ').next().unwrap_or(label);
    row.filled < above.filled
        && ["total", "totals"].iter().any(|word| is_same_name(last_word, word))
        && row.cells().skip(1).any(is_number)
}
