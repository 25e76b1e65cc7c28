//! A job's arguments, with `{column}` in them.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail};

use super::columns::Columns;
use super::record::Fields;

const SHELLS: [&str; 8] = ["sh", "ash", "bash", "dash", "fish", "ksh", "tcsh", "zsh"];

enum Piece {
    Text(String),
    Column(String),
}

/// A column in a place where it cannot be filled in. No other choice of header would mend that.
#[derive(Debug)]
pub struct Misplaced(pub String);

impl fmt::Display for Misplaced {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub struct Template(Vec<Vec<Piece>>);

impl Template {
    /// `command` starts with the program, which is never filled in.
    pub fn new(command: &[String], columns: &Columns) -> Result<Self> {
        let arguments: Vec<_> =
            command[1..].iter().map(|text| parse(text, columns)).collect::<Result<_>>()?;
        let scripts = (0..command.len()).filter_map(|at| shell_script(command, at));
        if let Some(column) = scripts.flat_map(|script| named(&arguments[script - 1])).next() {
            bail!(Misplaced(format!(
                "{{{column}}} is inside a shell script, which would run the value as code; \
                 pass it as an argument: sh -c '... \"$1\"' sh {{{column}}}"
            )));
        }
        Ok(Self(arguments))
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|pieces| named(pieces))
    }

    pub fn fill(&self, fields: &Fields) -> Result<Vec<String>> {
        let fill = |pieces: &Vec<Piece>| {
            let texts = pieces.iter().map(|piece| match piece {
                Piece::Text(text) => Ok(text.into()),
                Piece::Column(column) => fields.text(column).map(Option::unwrap_or_default),
            });
            texts.collect::<Result<String>>()
        };
        self.0.iter().map(fill).collect()
    }
}

fn named(pieces: &[Piece]) -> impl Iterator<Item = &str> {
    pieces.iter().filter_map(|piece| match piece {
        Piece::Column(column) => Some(column.as_str()),
        Piece::Text(_) => None,
    })
}

/// The index of the script, if the word at `shell` starts a command such as `bash -e -c SCRIPT`.
/// A shell's options end at its first operand, so in `bash file.sh -c x` the `-c` is the file's.
fn shell_script(command: &[String], shell: usize) -> Option<usize> {
    SHELLS.iter().find(|name| Path::new(&command[shell]).ends_with(name))?;
    let (mut at, mut has_dash_c) = (shell + 1, false);
    loop {
        match command.get(at)?.as_str() {
            word if word.starts_with("--command=") => return Some(at),
            "--command" => has_dash_c = true,
            "--rcfile" | "--init-file" | "--emulate" => at += 1,
            word if word.starts_with("--") => {}
            word if word.starts_with(['-', '+']) => {
                has_dash_c |= word.contains('c');
                // Each takes a value, as in `-eo pipefail`.
                at += word.matches(['o', 'O']).count();
            }
            _ => return has_dash_c.then_some(at),
        }
        at += 1;
    }
}

/// Words with one mark between them, as in `to address` or `case:id`.
fn is_like_a_name(text: &str) -> bool {
    let mut words = text.strip_prefix('@').unwrap_or(text).split([' ', '-', '.', ':', '/']);
    words.all(|word| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_'))
}

/// Braces that hold no name stay, so that JSON, `awk` and `jq` arguments need no escapes.
fn parse(mut rest: &str, columns: &Columns) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some((head, after)) = rest.split_once('}') {
        let (before, name) = head.rsplit_once('{').unwrap_or((head, ""));
        let column = columns.find(name);
        let is_column = !matches!(column, Ok(None));
        rest = after;
        if name.is_empty() || before.ends_with('$') || !(is_column || is_like_a_name(name)) {
            pieces.push(Piece::Text(format!("{head}}}")));
        } else if before.ends_with('{') && after.starts_with('}') {
            pieces.push(Piece::Text(format!("{before}{name}")));
        } else if let Some(column) = column? {
            pieces.extend([Piece::Text(before.into()), Piece::Column(column)]);
        } else {
            bail!("{}; for the text {{{name}}}, write {{{{{name}}}}}", columns.missing(name));
        }
    }
    pieces.push(Piece::Text(rest.into()));
    Ok(pieces)
}
