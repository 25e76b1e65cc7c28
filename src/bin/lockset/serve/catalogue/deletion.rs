//! Deleting, recovering and purging a type.

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use lockset::store::Store;
use lockset::store::types::{LockTypes, TypeError};

use super::change::{self, Change, Refusal};
use super::{LIST, Target};
use crate::serve::backend::Backend;
use crate::serve::extract::Address;
use crate::serve::place::encode;
use crate::serve::problem::Problem;
use crate::serve::submissions::Notice;
use crate::serve::view::{Answer, ConfirmPage, render_form};

#[derive(Clone, Copy)]
pub enum Action {
    Delete,
    Recover,
    Purge,
}

impl Action {
    pub fn route(self) -> MethodRouter<Backend> {
        let request = move |Address(Target { id })| Request { action: self, id };
        get(move |State(backend), target| confirm(backend, request(target))).post(
            move |State(backend), Extension(doubt), target| {
                change::submit(backend, doubt, request(target))
            },
        )
    }

    /// The verb, its past participle and what it leads to.
    fn words(self) -> [&'static str; 3] {
        match self {
            Self::Delete => ["Delete", "Deleted", "It grants no locks until it is recovered."],
            Self::Recover => ["Recover", "Recovered", "It grants locks again."],
            Self::Purge => ["Purge", "Purged", "A purged type cannot be recovered."],
        }
    }
}

struct Request {
    action: Action,
    id: String,
}

impl Change for Request {
    async fn apply(&mut self, types: &LockTypes) -> Result<Notice, Refusal> {
        let (id, [_, past, consequence]) = (&self.id, self.action.words());
        let outcome = match self.action {
            Action::Delete => types.delete(id).await,
            Action::Recover => types.recover(id).await,
            Action::Purge => types.purge(id).await,
        };
        Ok(vec![match (self.action, outcome) {
            (_, Ok(())) => format!("{past} the type “{id}”. {consequence}"),
            (Action::Delete, Err(TypeError::Deleted(_)))
            | (Action::Recover, Err(TypeError::NotDeleted(_)))
            | (Action::Purge, Err(TypeError::Unknown(_))) => {
                format!("The type “{id}” had already been {}.", past.to_lowercase())
            }
            (_, Err(error)) => return Err(error.into()),
        }])
    }

    fn form(&self, tenant: &str, problem: Option<&Problem>) -> Response {
        let [verb, past, consequence] = self.action.words();
        let page = ConfirmPage {
            tenant,
            verb,
            past: &past.to_lowercase(),
            subject: &self.id,
            consequence,
            action: format!("{LIST}/{}?id={}", verb.to_lowercase(), encode(&self.id)),
            cancel: LIST.into(),
            problem,
        };
        render_form(&page, problem)
    }
}

async fn confirm(backend: Backend, request: Request) -> Answer {
    let page = async move |store: &Store| {
        store.types().get(&request.id).await?;
        Ok(request.form(store.tenant(), None))
    };
    backend.with(page).await
}
