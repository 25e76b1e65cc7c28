//! The columns of an input, and which of them a name in the command means.

use anyhow::{Error, Result, anyhow, bail};

use super::record::{Fields, show};

pub struct Columns {
    pub names: Vec<String>,
    /// A record that shows what is nested in the columns. CSV has none.
    example: Option<String>,
}

impl Columns {
    pub fn flat(names: impl Iterator<Item = String>) -> Self {
        Self { names: names.collect(), example: None }
    }

    pub fn of_record(json: &str) -> Result<Self> {
        Ok(Self { names: Fields::parse(json)?.names(), example: Some(json.into()) })
    }

    /// Whether a column has just this name.
    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|column| column == name)
    }

    /// The name by which a record gives the value: a column's, a path into one, or else that of
    /// the only column that differs in case alone.
    pub fn find(&self, name: &str) -> Result<Option<String>> {
        if self.names.iter().filter(|column| *column == name).count() > 1 {
            bail!("more than one column is named {name:?}");
        }
        let has_path = |json: &String| Fields::parse(json).is_ok_and(|f| f.text(name).is_ok());
        if self.has(name) || self.example.as_ref().is_some_and(has_path) {
            return Ok(Some(name.into()));
        }
        let mut alike = self.names.iter().filter(|column| is_same_name(column.as_bytes(), name));
        Ok(alike.next().filter(|_| alike.next().is_none()).cloned())
    }

    pub fn missing(&self, name: &str) -> Error {
        const MOST: usize = 50;
        let is_numbered = |column: &&String| {
            let stem = column.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok());
            stem.is_some_and(|(stem, _)| stem == name)
        };
        let numbered: Vec<_> = self.names.iter().filter(is_numbered).cloned().collect();
        if numbered.len() > 1 {
            let choices = show(&numbered, MOST);
            return anyhow!("more than one column is named {name:?}; choose from {choices}");
        }
        let names = self.siblings(name).unwrap_or_else(|| self.names.clone());
        anyhow!("there is no column {name:?}; the columns are {}", show(&names, MOST))
    }

    /// The paths that there are beside this one, if its parent is an object.
    fn siblings(&self, path: &str) -> Option<Vec<String>> {
        let (parent, _) = path.rsplit_once('.')?;
        let object = Fields::parse(self.example.as_ref()?).ok()?.text(parent).ok()??;
        let names = Fields::parse(&object).ok()?.names();
        Some(names.iter().map(|name| format!("{parent}.{name}")).collect())
    }
}

/// Compares without regard to case.
pub fn is_same_name(written: &[u8], name: &str) -> bool {
    let in_lower_case = |written: &str| written.to_lowercase() == name.to_lowercase();
    written.eq_ignore_ascii_case(name.as_bytes())
        || !name.is_ascii()
            && !written.is_ascii()
            && str::from_utf8(written).is_ok_and(in_lower_case)
}
