//! How a record gives its keys and its arguments.

use anyhow::{Error, Result, anyhow, bail};

use super::Options;
#[cfg(feature = "sql")]
use super::expression::Expression;
use super::record::{Fields, Key};
use super::template::Template;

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
    pub fn new(options: &Options, columns: &[String]) -> Result<Self> {
        let key = |text: &String| {
            let parts = if columns.contains(text) { vec![text.as_str()] } else { split(text) };
            parts.into_iter().map(|part| Part::new(part, columns)).collect()
        };
        let keys = options.keys.iter().map(key).collect::<Result<_>>()?;
        if options.worker {
            let is_named = |column: &&String| {
                let place = format!("{{{column}}}");
                options.command[1..].iter().any(|word| match word.split_once('=') {
                    Some((option, value)) if option.starts_with('-') => value == place,
                    _ => *word == place,
                })
            };
            if let Some(column) = columns.iter().find(is_named) {
                bail!("a --worker serves many records, so {{{column}}} cannot be filled in");
            }
            return Ok(Self { keys, template: None });
        }
        let template = Template::new(&options.command, columns)?;
        template.columns().try_for_each(|column| check_unique(column, columns))?;
        Ok(Self { keys, template: Some(template) })
    }

    /// A record that cannot run still has what keys it can give, so that it holds those back.
    pub fn apply(&self, fields: &Fields) -> (Vec<Key>, Result<Vec<String>>) {
        let mut keys = Vec::with_capacity(self.keys.len());
        let mut arguments = self.template.as_ref().map_or(Ok(Vec::new()), |t| t.fill(fields));
        for parts in &self.keys {
            match parts.iter().map(|part| part.text(fields)).collect::<Result<_>>().map(Key) {
                Ok(key) if keys.contains(&key) => {}
                Ok(key) => keys.push(key),
                Err(error) => arguments = Err(error),
            }
        }
        (keys, arguments)
    }
}

impl Part {
    fn new(text: &str, columns: &[String]) -> Result<Self> {
        let name = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
        if columns.iter().any(|column| column == name) {
            check_unique(name, columns)?;
            return Ok(Self::Column(name.into()));
        }
        #[cfg(feature = "sql")]
        if !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            return Expression::new(text, columns).map(Self::Expression);
        }
        #[cfg(not(feature = "sql"))]
        if text.contains(['(', '%']) {
            bail!("{}; an expression needs a build with `sql`", no_such_column(name, columns));
        }
        Err(no_such_column(name, columns))
    }

    fn text(&self, fields: &Fields) -> Result<String> {
        let text = match self {
            Self::Column(name) => fields.text(name)?,
            #[cfg(feature = "sql")]
            Self::Expression(expression) => expression.text(fields)?.into(),
        };
        // A floating-point column has two zeros, which are one value.
        Ok(if text == "-0.0" { "0.0".into() } else { text.into_owned() })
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

fn check_unique(name: &str, columns: &[String]) -> Result<()> {
    if columns.iter().filter(|column| *column == name).count() > 1 {
        bail!("more than one column is named {name:?}");
    }
    Ok(())
}

pub fn no_such_column(name: &str, columns: &[String]) -> Error {
    const MOST: usize = 50;
    let shown: Vec<_> =
        columns.iter().take(MOST).map(|c| format!("{:?}", Key([c.clone()].into()))).collect();
    let more = if columns.len() > MOST { ", ..." } else { "" };
    anyhow!("there is no column {name:?}; the columns are {}{more}", shown.join(", "))
}
