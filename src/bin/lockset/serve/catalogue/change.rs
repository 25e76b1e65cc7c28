//! How any form changes the catalogue, and what is known when that fails.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lockset::store::types::{LockTypes, TypeError};
use lockset::store::{Store, StoreError};

use crate::serve::backend::Backend;
use crate::serve::problem::{InUse, Problem};
use crate::serve::submissions::{Done, Doubt, Notice};

const LOCKS_IN_THE_WAY: usize = 5;

pub trait Change: Send {
    /// Reads what it needs, and makes one change. It runs again if another came in between.
    fn apply(&mut self, types: &LockTypes) -> impl Future<Output = Result<Notice, Refusal>> + Send;

    /// The form as it stands. This must not need the database.
    fn form(&self, tenant: &str, problem: Option<&Problem>) -> Response;
}

pub enum Refusal {
    Types(TypeError),
    /// What someone else has changed since the form was opened, such as "its level to “site”".
    Conflict(String),
}

impl From<TypeError> for Refusal {
    fn from(error: TypeError) -> Self {
        Self::Types(error)
    }
}

pub async fn submit(backend: Backend, doubt: Doubt, mut change: impl Change) -> Response {
    match backend.with(async |store| make(store, &mut change).await).await {
        Ok(notice) => Done { return_to: super::LIST.into(), notice }.into_response(),
        Err(problem) => change.form(backend.tenant(), Some(&doubt.carry_over(problem))),
    }
}

async fn make(store: &Store, change: &mut impl Change) -> Result<Notice, Problem> {
    let types = store.types();
    loop {
        let revision = types.revision().await?;
        let error = match change.apply(&types.at_revision(revision)).await {
            Ok(notice) => return Ok(notice),
            Err(Refusal::Types(TypeError::Changed)) => continue,
            Err(Refusal::Types(error)) => error,
            Err(Refusal::Conflict(what)) => {
                let message = format!(
                    "since this form was opened, someone has changed {what}. Save again to replace that"
                );
                return Err(Problem::new(StatusCode::CONFLICT, message));
            }
        };
        let mut problem = Problem::from(error.clone());
        problem.is_in_doubt = problem.is_outage() && types.revision().await != Ok(revision);
        if let TypeError::InUse(id) = error {
            problem.in_use = Some(in_use(store, id).await?);
        }
        return Err(problem);
    }
}

async fn in_use(store: &Store, id: String) -> Result<InUse, StoreError> {
    let prefix = format!("{id}/");
    let mut locks = store.search("", false, &prefix, LOCKS_IN_THE_WAY as u32 + 1).await?.locks;
    locks.retain(|(name, _)| name.starts_with(&prefix));
    let has_more = locks.len() > LOCKS_IN_THE_WAY;
    locks.truncate(LOCKS_IN_THE_WAY);
    Ok(InUse { id, locks, has_more })
}
