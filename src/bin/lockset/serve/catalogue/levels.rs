//! The form that edits the hierarchy.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use lockset::store::Store;
use lockset::store::types::{LockType, LockTypes};
use serde::Deserialize;

use super::change::{self, Change, Refusal};
use super::hierarchy;
use crate::serve::backend::Backend;
use crate::serve::extract::Posted;
use crate::serve::problem::Problem;
use crate::serve::submissions::{Doubt, Notice};
use crate::serve::view::{Answer, render_form};
use crate::terminal::printable;
use crate::types::borrowed;

#[derive(Deserialize)]
pub struct Fields {
    levels: String,
    /// What the form began with.
    was: String,
}

#[derive(Template)]
#[template(path = "levels.html")]
struct FormPage<'a> {
    tenant: &'a str,
    fields: &'a Fields,
    problem: Option<&'a Problem>,
}

/// It also reads a hierarchy as the page shows it.
fn parse(text: &str) -> Vec<String> {
    let words = text.split([',', '>', '›']).flat_map(str::split_whitespace);
    words.skip_while(|&word| word == LockType::TENANT).map(String::from).collect()
}

/// The levels from the top down to the type's own.
fn scope<'a>(levels: &'a [String], lock_type: &LockType) -> Option<&'a [String]> {
    levels.iter().position(|level| *level == lock_type.level).map(|depth| &levels[..=depth])
}

impl Change for Fields {
    async fn apply(&mut self, types: &LockTypes) -> Result<Notice, Refusal> {
        let (old, new) = (types.levels().await?, parse(&self.levels));
        if old == new {
            return Ok(vec![format!("The hierarchy is already {}.", hierarchy(&new))]);
        }
        if parse(&std::mem::replace(&mut self.was, old.join(" "))) != old {
            return Err(Refusal::Conflict(format!("the hierarchy to {}", hierarchy(&old))));
        }
        let rescoped =
            types.list().await?.into_iter().filter(|it| scope(&old, it) != scope(&new, it));
        let rescoped: Vec<_> = rescoped.map(|it| it.id).collect();
        types.set_levels(&borrowed(&new)).await?;
        let mut notice = vec![format!("The hierarchy is now {}.", hierarchy(&new))];
        if !rescoped.is_empty() {
            notice.push(format!("That changed the scope of {}.", rescoped.join(", ")));
        }
        Ok(notice)
    }

    fn form(&self, tenant: &str, problem: Option<&Problem>) -> Response {
        render_form(&FormPage { tenant, fields: self, problem }, problem)
    }
}

pub async fn show(State(backend): State<Backend>) -> Answer {
    let page = async |store: &Store| {
        let levels = store.types().levels().await?.join(" ");
        Ok(Fields { was: levels.clone(), levels }.form(store.tenant(), None))
    };
    backend.with(page).await
}

pub async fn submit(
    State(backend): State<Backend>,
    Extension(doubt): Extension<Doubt>,
    Posted(fields): Posted<Fields>,
) -> Response {
    change::submit(backend, doubt, fields).await
}
