//! The lock types, and their forms.

use askama::Template;
use axum::extract::{Form, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use lockset::store::types::{LockType, LockTypes, TypeEdit, TypeError};
use lockset::store::{Store, StoreError};
use serde::Deserialize;

use super::backend::Backend;
use super::view::{Answer, Problem, notice, render};
use crate::terminal::printable;
use crate::types::{new_type, parse_wait_limit, state, wait_limit};

#[derive(Deserialize)]
pub struct Done {
    #[serde(default)]
    done: String,
}

#[derive(Deserialize)]
pub struct Target {
    id: String,
}

#[derive(Deserialize)]
pub struct Source {
    from: String,
}

#[derive(Deserialize)]
pub struct Fields {
    id: String,
    description: String,
    wait: String,
    /// A built-in type's form has none.
    level: Option<String>,
}

impl Fields {
    fn of(lock_type: LockType) -> Self {
        let wait = wait_limit(&lock_type);
        let LockType { id, description, level, is_built_in, .. } = lock_type;
        Self { id, description, wait, level: (!is_built_in).then_some(level) }
    }

    fn edit(&self) -> Result<TypeEdit, StoreError> {
        let limit = parse_wait_limit(&self.wait);
        Ok(TypeEdit {
            description: Some(self.description.clone()),
            wait_limit: Some(limit.map_err(|error| StoreError::Invalid(format!("{error:#}")))?),
            level: self.level.clone(),
        })
    }
}

#[derive(Template)]
#[template(path = "types.html")]
struct ListPage<'a> {
    tenant: &'a str,
    notice: Option<&'a str>,
    levels: Vec<String>,
    types: Vec<LockType>,
}

#[derive(Template)]
#[template(path = "type.html")]
struct FormPage<'a> {
    tenant: &'a str,
    is_new: bool,
    fields: Fields,
    levels: Vec<String>,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "purge.html")]
struct PurgePage<'a> {
    tenant: &'a str,
    id: String,
}

pub async fn list(State(backend): State<Backend>, Query(Done { done }): Query<Done>) -> Answer {
    let page = async move |store: &Store| {
        let (levels, types) = (store.types().levels().await?, store.types().list().await?);
        Ok(render(&ListPage { tenant: store.tenant(), notice: notice(&done), levels, types }))
    };
    backend.with(page).await
}

pub async fn blank(State(backend): State<Backend>) -> Answer {
    let fields = Fields::of(LockType::new("", LockType::TENANT));
    backend.with(async move |store| form(store, true, fields, None).await).await
}

pub async fn show(State(backend): State<Backend>, Query(Target { id }): Query<Target>) -> Answer {
    let page = async move |store: &Store| {
        form(store, false, Fields::of(store.types().get(&id).await?), None).await
    };
    backend.with(page).await
}

pub async fn add(State(backend): State<Backend>, Form(fields): Form<Fields>) -> Answer {
    backend.with(async move |store| save(store, true, fields).await).await
}

pub async fn edit(State(backend): State<Backend>, Form(fields): Form<Fields>) -> Answer {
    backend.with(async move |store| save(store, false, fields).await).await
}

/// A form that is refused comes back as it was filled in.
async fn save(store: &Store, is_new: bool, fields: Fields) -> Answer {
    let saved = match fields.edit() {
        Ok(edit) if is_new => store.types().add(new_type(fields.id.clone(), edit)).await,
        Ok(edit) => store.types().edit(&fields.id, edit).await,
        Err(error) => Err(error.into()),
    };
    match saved.map_err(Problem::from) {
        Ok(()) => Ok(back_to_list("saved")),
        Err(problem) if problem.is_outage() => Err(problem),
        Err(problem) => form(store, is_new, fields, Some(problem)).await,
    }
}

async fn form(store: &Store, is_new: bool, fields: Fields, problem: Option<Problem>) -> Answer {
    let levels = [vec![LockType::TENANT.into()], store.types().levels().await?].concat();
    let (status, error) = problem.map(|problem| (problem.status, problem.message)).unzip();
    let page = FormPage { tenant: store.tenant(), is_new, fields, levels, error };
    Ok((status.unwrap_or(StatusCode::OK), render(&page)).into_response())
}

pub async fn delete(State(backend): State<Backend>, Form(Target { id }): Form<Target>) -> Answer {
    change(backend, async move |types| types.delete(&id).await.map(|()| "deleted")).await
}

pub async fn recover(State(backend): State<Backend>, Form(Target { id }): Form<Target>) -> Answer {
    change(backend, async move |types| types.recover(&id).await.map(|()| "recovered")).await
}

pub async fn confirm_purge(State(backend): State<Backend>, Query(target): Query<Target>) -> Answer {
    let page = async move |store: &Store| {
        let id = store.types().get(&target.id).await?.id;
        Ok(render(&PurgePage { tenant: store.tenant(), id }))
    };
    backend.with(page).await
}

pub async fn purge(State(backend): State<Backend>, Form(Target { id }): Form<Target>) -> Answer {
    change(backend, async move |types| types.purge(&id).await.map(|()| "purged")).await
}

pub async fn copy(State(backend): State<Backend>, Form(Source { from }): Form<Source>) -> Answer {
    let done = |copied: Vec<_>| if copied.is_empty() { "complete" } else { "copied" };
    change(backend, async move |types| types.copy_from(&from, &[]).await.map(done)).await
}

async fn change(
    backend: Backend,
    change: impl AsyncFnOnce(LockTypes) -> Result<&'static str, TypeError>,
) -> Answer {
    backend.with(async move |store| Ok(back_to_list(change(store.types()).await?))).await
}

fn back_to_list(done: &str) -> Response {
    Redirect::to(&format!("/types?done={done}")).into_response()
}
