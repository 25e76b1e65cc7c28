//! How a record gives its keys and its arguments.

use anyhow::{Result, anyhow, bail};

use super::Options;
use super::columns::Columns;
#[cfg(feature = "sql")]
use super::expression::Expression;
use super::record::{Fields, Key};
use super::template::{Misplaced, Template};

enum Part {
    Column(String),
    #[cfg(feature = "sql")]
    Expression(Expression),
}

pub struct Plan {
    keys: Vec<Vec<Part>>,
    /// Workers get no arguments from records.
    template: Option<Template>,
}

impl Plan {
    /// Checks the keys and the command against the input's columns.
    pub fn new(options: &Options, columns: &Columns) -> Result<Self> {
        let keys = keys(options, columns)?;
        if options.worker {
            for word in &options.command[1..] {
                let value = match word.split_once('=') {
                    Some((option, value)) if option.starts_with('-') => value,
                    _ => word,
                };
                if let Some(name) = value.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'))
                    && columns.find(name)?.is_some()
                {
                    bail!(Misplaced(format!(
                        "a --worker serves many records, so {value} cannot be filled in"
                    )));
                }
            }
            return Ok(Self { keys, template: None });
        }
        Ok(Self { keys, template: Some(Template::new(&options.command, columns)?) })
    }

    pub fn has_keys(options: &Options, columns: &Columns) -> bool {
        keys(options, columns).is_ok()
    }

    /// The columns that the keys and the arguments use.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        let in_keys = self.keys.iter().flatten().flat_map(Part::columns);
        in_keys.chain(self.template.iter().flat_map(Template::columns))
    }

    /// A record that cannot run still has what keys it can give, so that it holds those back.
    pub fn apply(&self, fields: &Fields) -> (Vec<Key>, Result<Vec<String>>) {
        let mut keys = Vec::with_capacity(self.keys.len());
        let mut arguments = self.template.as_ref().map_or(Ok(Vec::new()), |t| t.fill(fields));
        for parts in &self.keys {
            let texts = parts.iter().map(|part| part.text(fields)).collect::<Result<Option<_>>>();
            match texts.map(|texts| texts.map(Key)) {
                Ok(Some(key)) if !keys.contains(&key) => keys.push(key),
                Ok(_) => {}
                Err(error) => arguments = Err(error),
            }
        }
        if keys.is_empty() && arguments.is_ok() {
            arguments = Err(anyhow!("it has no key, since each is inside an object that is null"));
        }
        (keys, arguments)
    }
}

fn keys(options: &Options, columns: &Columns) -> Result<Vec<Vec<Part>>> {
    let key = |text: &String| {
        let parts = if columns.has(text) { vec![text.as_str()] } else { split(text) };
        parts.into_iter().map(|part| Part::new(part, columns)).collect()
    };
    options.keys.iter().map(key).collect()
}

impl Part {
    fn new(text: &str, columns: &Columns) -> Result<Self> {
        let name = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
        if let Some(column) = columns.find(name)? {
            return Ok(Self::Column(column));
        }
        #[cfg(feature = "sql")]
        if !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.')) {
            return Expression::new(text, columns).map(Self::Expression);
        }
        #[cfg(not(feature = "sql"))]
        if text.contains(['(', '%']) {
            bail!("{}; an expression needs a build with `sql`", columns.missing(name));
        }
        Err(columns.missing(name))
    }

    fn columns(&self) -> Vec<&str> {
        match self {
            Self::Column(name) => vec![name],
            #[cfg(feature = "sql")]
            Self::Expression(expression) => expression.columns().collect(),
        }
    }

    /// Gives `None` for a value inside an object that is null.
    fn text(&self, fields: &Fields) -> Result<Option<String>> {
        let text = match self {
            Self::Column(name) => fields.text(name)?,
            #[cfg(feature = "sql")]
            Self::Expression(expression) => Some(expression.text(fields)?.into()),
        };
        // A floating-point column has two zeros, which are one value.
        Ok(text.map(|text| if text == "-0.0" { "0.0".into() } else { text.into_owned() }))
    }
}

/// Splits at the commas that are outside quotes and brackets.
fn split(text: &str) -> Vec<&str> {
    let (mut depth, mut quote) = (0_isize, None);
    let is_separator = |c| {
        match (quote, c) {
            (Some(open), _) if open == c => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    text.split(is_separator).map(str::trim).collect()
}
