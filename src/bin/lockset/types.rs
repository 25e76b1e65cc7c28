//! `lockset types`: the catalogue of lock types.

use std::time::Duration;

use anyhow::{Context, Result};
use lockset::store::types::{LockType, LockTypes, TypeEdit, TypeError};
use serde_json::json;

use crate::duration::parse_duration;
use crate::store::options::StoreArguments;
use crate::store::show::{json_line, print};
use crate::store::status;
use crate::terminal::printable;

const NO_LIMIT: &str = "none";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the types, deleted ones too
    List {
        #[command(flatten)]
        store: StoreArguments,
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Add a type
    Add(Fields),
    /// Change a type
    Edit(Fields),
    /// Refuse further locks of a type, until it is recovered
    Delete(Target),
    /// Bring back a deleted type
    Recover(Target),
    /// Remove a deleted type for good
    Purge(Target),
    /// Make a built-in type that the application no longer declares an ordinary one
    Retire(Target),
    /// Copy types that this tenant lacks from another, and print their ids
    Copy {
        #[command(flatten)]
        store: StoreArguments,
        /// The tenant to copy from
        #[arg(long, value_name = "TENANT")]
        from: String,
        /// The types to copy [default: all that are not deleted]
        ids: Vec<String>,
    },
    /// Print the hierarchy, or set it
    Levels {
        #[command(flatten)]
        store: StoreArguments,
        /// The new levels from the top down, such as: company site yard
        levels: Vec<String>,
    },
    /// Print the name of a type's lock, for exec, lock, check and unlock
    Name {
        #[command(flatten)]
        target: Target,
        /// The caller's position, once for each level down to the type's
        #[arg(long, value_name = "LEVEL=VALUE", value_parser = parse_place)]
        at: Vec<(String, String)>,
        /// What the lock is for within that position, such as an invoice
        #[arg(long, value_name = "TEXT")]
        qualifier: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    store: StoreArguments,
    /// The type's id
    id: String,
}

#[derive(clap::Args)]
pub struct Fields {
    #[command(flatten)]
    target: Target,
    /// What the lock is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// How long a request waits: a time such as 30s, 0 or none. A new type has none
    #[arg(short, long, value_name = "TIME")]
    wait: Option<String>,
    /// The level at which it is unique. A new type is unique in the whole "tenant"
    #[arg(long, value_name = "LEVEL")]
    level: Option<String>,
}

impl Fields {
    fn into_parts(self) -> Result<(Target, TypeEdit)> {
        let Self { target, description, wait, level } = self;
        let wait_limit = wait.as_deref().map(parse_wait_limit).transpose()?;
        Ok((target, TypeEdit { description, wait_limit, level }))
    }
}

impl Command {
    pub async fn run(self) -> Result<std::process::ExitCode> {
        // A store's failure has an exit status of its own.
        let lines = self.lines().await.map_err(|error| match error.downcast() {
            Ok(TypeError::Store(error)) => error.into(),
            Ok(error) => error.into(),
            Err(error) => error,
        });
        let printed = lines.and_then(|lines| Ok(print(lines)?));
        printed.map(|()| status::DONE).or_else(status::of_error).map(Into::into)
    }

    async fn lines(self) -> Result<Vec<String>> {
        match self {
            Self::List { store, json } => {
                let types = open(&store).await?.list().await?;
                return Ok(if json { types.iter().map(object).collect() } else { table(&types) });
            }
            Self::Add(fields) => {
                let (Target { store, id }, edit) = fields.into_parts()?;
                store.open().await?.types().add(new_type(id, edit)).await?;
            }
            Self::Edit(fields) => {
                let (Target { store, id }, edit) = fields.into_parts()?;
                anyhow::ensure!(
                    edit != TypeEdit::default(),
                    "give --description, --wait or --level to change"
                );
                open(&store).await?.edit(&id, edit).await?;
            }
            Self::Delete(Target { store, id }) => open(&store).await?.delete(&id).await?,
            Self::Recover(Target { store, id }) => open(&store).await?.recover(&id).await?,
            Self::Purge(Target { store, id }) => open(&store).await?.purge(&id).await?,
            Self::Retire(Target { store, id }) => open(&store).await?.retire(&id).await?,
            Self::Copy { store, from, ids } => {
                return Ok(open(&store).await?.copy_from(&from, &borrowed(&ids)).await?);
            }
            Self::Levels { store, levels } if levels.is_empty() => {
                return Ok(open(&store).await?.levels().await?);
            }
            Self::Levels { store, levels } => {
                store.open().await?.types().set_levels(&borrowed(&levels)).await?;
            }
            Self::Name { target: Target { store, id }, at, qualifier } => {
                let position: Vec<_> = at.iter().map(|(level, at)| (&**level, &**at)).collect();
                let name = open(&store).await?.name(&id, &position, qualifier.as_deref()).await?;
                // A script needs the exact name.
                let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
                return Ok(vec![if is_terminal { printable(&name) } else { name }]);
            }
        }
        Ok(Vec::new())
    }
}

async fn open(store: &StoreArguments) -> Result<LockTypes> {
    Ok(store.open_existing().await?.types())
}

pub fn borrowed(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}

fn parse_place(text: &str) -> Result<(String, String)> {
    let (level, value) = text.split_once('=').context("it must be LEVEL=VALUE")?;
    Ok((level.into(), value.into()))
}

pub fn new_type(id: String, fields: TypeEdit) -> LockType {
    LockType::new(id, fields.level.unwrap_or_else(|| LockType::TENANT.into()))
        .description(fields.description.unwrap_or_default())
        .wait_limit(fields.wait_limit.flatten())
}

pub fn parse_wait_limit(text: &str) -> Result<Option<Duration>> {
    match text.trim() {
        NO_LIMIT => Ok(None),
        time => parse_duration(time)
            .map(Some)
            .context("a wait limit is a time such as 30s or 5m, 0 not to wait, or none"),
    }
}

/// As [`parse_wait_limit`] reads it.
pub fn wait_limit(lock_type: &LockType) -> String {
    let shown = |limit| humantime::format_duration(limit).to_string().replace(' ', "");
    lock_type.wait_limit.map_or(NO_LIMIT.into(), shown)
}

pub fn state(lock_type: &LockType) -> &'static str {
    match lock_type {
        LockType { is_built_in: true, .. } => "built-in",
        LockType { is_deleted: true, .. } => "deleted",
        _ => "ordinary",
    }
}

fn object(lock_type: &LockType) -> String {
    json_line(&json!({
        "id": lock_type.id,
        "description": lock_type.description,
        "wait_ms": lock_type.wait_limit.map(|limit| limit.as_millis()),
        "level": lock_type.level,
        "state": state(lock_type),
    }))
}

fn table(types: &[LockType]) -> Vec<String> {
    let headings = ["ID", "LEVEL", "WAIT", "STATE", "DESCRIPTION"].map(String::from);
    let row = |it: &LockType| {
        [&*it.id, &it.level, &wait_limit(it), state(it), &it.description].map(printable)
    };
    let rows: Vec<_> = [headings].into_iter().chain(types.iter().map(row)).collect();
    // All but the last column are ASCII.
    let [a, b, c, d] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).fold(0, usize::max));
    let line = |[id, level, wait, state, description]: [String; 5]| {
        format!("{id:a$}  {level:b$}  {wait:c$}  {state:d$}  {description}").trim_end().to_owned()
    };
    rows.into_iter().map(line).collect()
}
