//! The list of lock types. Each of its forms has a module.

mod change;
pub mod copy;
pub mod deletion;
pub mod edit;
pub mod levels;

use askama::Template;
use axum::Extension;
use axum::extract::State;
use lockset::store::Store;
use lockset::store::types::LockType;
use serde::Deserialize;

use super::backend::Backend;
use super::extract::Parameters;
use super::submissions::{Notice, PendingNotice};
use super::view::{Answer, render};
use crate::terminal::printable;
use crate::types::{state, wait_limit};

const LIST: &str = "/types";

#[derive(Deserialize)]
pub struct Target {
    id: String,
}

impl Parameters for Target {
    const NEEDS: &str = "the id of a lock type";
}

#[derive(Template)]
#[template(path = "types.html")]
struct ListPage<'a> {
    tenant: &'a str,
    notice: Notice,
    levels: Vec<String>,
    types: Vec<LockType>,
}

pub async fn list(
    State(backend): State<Backend>,
    Extension(notice): Extension<PendingNotice>,
) -> Answer {
    let page = async move |store: &Store| {
        let (levels, types) = (store.types().levels().await?, store.types().list().await?);
        Ok(render(&ListPage { tenant: store.tenant(), notice: notice.take(), levels, types }))
    };
    backend.with(page).await
}

/// Such as "tenant › company › site".
fn hierarchy(levels: &[String]) -> String {
    levels.iter().fold(LockType::TENANT.into(), |above, level| format!("{above} › {level}"))
}
