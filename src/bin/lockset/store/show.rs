//! `check` and `list`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::Result;
use lockset::store::{LockState, StoredHold};
use serde_json::{Value, json};

use super::options::StoreArguments;
use super::status;
use crate::terminal::printable;

const PAGE: u32 = 1000;
const HEADINGS: [&str; 7] = ["NAME", "OWNER", "TOKEN", "KIND", "AGE", "LEFT", "WAITING"];
/// A longer cell pushes the rest of its own row aside, and no other.
const WIDEST_COLUMN: usize = 60;

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 held, 1 not held, 2 bad usage, 69 the store is unavailable.")]
pub struct Check {
    #[command(flatten)]
    store: StoreArguments,

    /// The lock's name
    name: String,

    /// Succeed only if this token holds it
    #[arg(short, long)]
    token: Option<u64>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Check {
    pub async fn run(self) -> Result<u8> {
        let state = self.store.open_existing().await?.check(&self.name).await?;
        let lines = if self.json { vec![self.object(&state)] } else { self.sentences(&state) };
        print(lines)?;
        let is_held = match self.token {
            Some(token) => state.hold.is_some_and(|hold| hold.token == token),
            None => state.hold.is_some() || state.in_transaction,
        };
        Ok(if is_held { status::DONE } else { status::NOT_HELD })
    }

    fn object(&self, state: &LockState) -> String {
        let queue = state.queue.iter();
        let queue = queue.map(|it| json!({"owner": it.owner, "waited_ms": it.waited.as_millis()}));
        json_line(&json!({
            "name": self.name,
            "hold": state.hold.as_ref().map(hold_object),
            "in_transaction": state.in_transaction,
            "queue": queue.collect::<Value>(),
        }))
    }

    fn sentences(&self, state: &LockState) -> Vec<String> {
        let holder = match &state.hold {
            Some(hold) => format!(
                "is held by {:?} with token {}: {}, {} old, {} left",
                hold.owner,
                hold.token,
                kind(hold),
                rounded(hold.age),
                rounded(hold.time_left)
            ),
            None if state.in_transaction => "is held by an open transaction".into(),
            None => "is not held".into(),
        };
        let queue = state.queue.iter();
        let queue = queue.map(|it| format!("  {:?} has waited {}", it.owner, rounded(it.waited)));
        [format!("{:?} {holder}", self.name)].into_iter().chain(queue).collect()
    }
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    store: StoreArguments,

    /// Only locks whose name or owner contains this
    text: Option<String>,

    /// Print a JSON object a line
    #[arg(long)]
    json: bool,
}

impl List {
    pub async fn run(self) -> Result<u8> {
        let store = self.store.open_existing().await?;
        let (text, mut after) = (self.text.unwrap_or_default(), String::new());
        let mut table = Table::default();
        loop {
            let mut holds = store.list(&text, &after, PAGE).await?;
            if self.json {
                print(holds.iter().map(|hold| json_line(&hold_object(hold))))?;
            } else {
                let headings = after.is_empty().then(|| HEADINGS.map(String::from));
                print(table.lines(headings.into_iter().chain(holds.iter().map(row)).collect()))?;
            }
            match holds.pop() {
                Some(last) => after = last.name,
                None => return Ok(status::DONE),
            }
        }
    }
}

type Row = [String; HEADINGS.len()];

/// Its columns widen from page to page, so that a long list is never all in memory.
#[derive(Default)]
struct Table {
    widths: [usize; HEADINGS.len()],
}

impl Table {
    fn lines(&mut self, rows: Vec<Row>) -> Vec<String> {
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().clamp(*width, WIDEST_COLUMN);
            }
        }
        let line = |row: Row| {
            let cells = row.iter().zip(self.widths).map(|(cell, width)| format!("{cell:width$}  "));
            cells.collect::<String>().trim_end().to_owned()
        };
        rows.into_iter().map(line).collect()
    }
}

fn row(hold: &StoredHold) -> Row {
    [
        printable(&hold.name),
        printable(&hold.owner),
        hold.token.to_string(),
        kind(hold).into(),
        rounded(hold.age),
        rounded(hold.time_left),
        hold.waiting.to_string(),
    ]
}

fn hold_object(hold: &StoredHold) -> Value {
    json!({
        "name": hold.name,
        "owner": hold.owner,
        "token": hold.token,
        "kind": kind(hold),
        "age_ms": hold.age.as_millis(),
        "left_ms": hold.time_left.as_millis(),
        "waiting": hold.waiting,
    })
}

fn kind(hold: &StoredHold) -> &'static str {
    if hold.is_fixed { "fixed" } else { "renewed" }
}

/// Whole seconds, as one word.
fn rounded(time: Duration) -> String {
    let seconds = Duration::from_secs(time.as_secs_f64().round() as u64);
    humantime::format_duration(seconds).to_string().replace(' ', "")
}

/// JSON may leave raw some characters that a terminal acts on, so those are escaped too.
pub fn json_line(value: &Value) -> String {
    let escape = |c: char| match printable(c.encode_utf8(&mut [0; 4])) {
        plain if plain.chars().eq([c]) => plain,
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    value.to_string().chars().map(escape).collect()
}

pub fn print(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    lines.into_iter().try_for_each(|line| writeln!(out, "{line}"))?;
    out.flush()
}
