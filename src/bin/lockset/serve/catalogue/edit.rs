//! The form that adds or edits a type.

use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use lockset::store::types::{LockType, LockTypes, TypeEdit, TypeError};
use lockset::store::{Store, StoreError};
use serde::Deserialize;

use super::Target;
use super::change::{self, Change, Refusal};
use crate::serve::backend::Backend;
use crate::serve::extract::{Address, Posted};
use crate::serve::problem::Problem;
use crate::serve::submissions::{Doubt, Notice};
use crate::serve::view::{Answer, render_form};
use crate::terminal::printable;
use crate::types::{new_type, parse_wait_limit, wait_limit};

#[derive(Deserialize)]
pub struct Fields {
    #[serde(skip)]
    is_new: bool,
    id: String,
    description: String,
    wait: String,
    /// A built-in type's form has none.
    level: Option<String>,
    /// What the form began with, which tells the operator's edits from those of others.
    was_description: String,
    was_wait: String,
    was_level: String,
    /// The hierarchy with spaces between, so that the form can come back in an outage.
    levels: String,
}

#[derive(Template)]
#[template(path = "type.html")]
struct FormPage<'a> {
    tenant: &'a str,
    fields: &'a Fields,
    problem: Option<&'a Problem>,
}

impl Fields {
    fn of(lock_type: LockType, is_new: bool, levels: &[String]) -> Self {
        let wait = wait_limit(&lock_type);
        let LockType { id, description, level, is_built_in, .. } = lock_type;
        Self {
            is_new,
            id,
            description: description.clone(),
            wait: wait.clone(),
            level: (!is_built_in).then(|| level.clone()),
            was_description: description,
            was_wait: wait,
            was_level: level,
            levels: levels.join(" "),
        }
    }

    /// The chosen level is among them even if it has left the hierarchy.
    fn choices(&self) -> Vec<&str> {
        let mut choices = vec![LockType::TENANT];
        choices.extend(self.levels.split_whitespace());
        choices.extend(self.level.as_deref().filter(|level| !choices.contains(level)));
        choices
    }

    fn wait_limit(&self) -> Result<Option<Duration>, TypeError> {
        Ok(parse_wait_limit(&self.wait)
            .map_err(|error| StoreError::Invalid(format!("{error:#}")))?)
    }

    fn edit(&self) -> Result<TypeEdit, TypeError> {
        Ok(TypeEdit {
            description: Some(self.description.clone()),
            wait_limit: Some(self.wait_limit()?),
            level: self.level.clone(),
        })
    }

    /// Takes the stored value of each field that the operator has left alone. It refuses, once, a
    /// field that both the operator and someone else have changed.
    fn merge(&mut self, stored: &LockType) -> Result<(), Refusal> {
        // One time can be written in several ways.
        if self.wait_limit()? == stored.wait_limit {
            self.was_wait = wait_limit(stored);
        }
        let mut conflicts = Vec::new();
        for (label, typed, was, now) in [
            (
                "description",
                Some(&mut self.description),
                &mut self.was_description,
                &stored.description,
            ),
            ("wait limit", Some(&mut self.wait), &mut self.was_wait, &wait_limit(stored)),
            ("level", self.level.as_mut(), &mut self.was_level, &stored.level),
        ] {
            match typed {
                Some(typed) if typed == was => typed.clone_from(now),
                Some(typed) if was != now && typed != now => {
                    conflicts.push(format!("its {label} to “{now}”"))
                }
                _ => {}
            }
            was.clone_from(now);
        }
        if conflicts.is_empty() { Ok(()) } else { Err(Refusal::Conflict(conflicts.join(" and "))) }
    }

    /// Returns whether the catalogue has changed, as does [`save`](Self::save).
    async fn add(&self, types: &LockTypes) -> Result<bool, Refusal> {
        let new = new_type(self.id.clone(), self.edit()?);
        match types.add(new.clone()).await {
            Err(TypeError::Exists(id)) if types.get(&id).await? == new => Ok(false),
            added => Ok(added.map(|()| true)?),
        }
    }

    async fn save(&mut self, types: &LockTypes) -> Result<bool, Refusal> {
        let stored = types.get(&self.id).await?;
        self.merge(&stored)?;
        let differs = self.description != stored.description
            || self.wait_limit()? != stored.wait_limit
            || self.level.as_ref().is_some_and(|level| *level != stored.level);
        types.edit(&self.id, self.edit()?).await?;
        Ok(differs)
    }
}

impl Change for Fields {
    async fn apply(&mut self, types: &LockTypes) -> Result<Notice, Refusal> {
        self.levels = types.levels().await?.join(" ");
        let has_changed =
            if self.is_new { self.add(types).await? } else { self.save(types).await? };
        let id = &self.id;
        Ok(vec![match (has_changed, self.is_new) {
            (false, true) => format!("The type “{id}” already has these values."),
            (false, false) => format!("The type “{id}” stays as it is: you gave it no new value."),
            (true, true) => format!("Added the type “{id}”."),
            (true, false) => format!("Saved the type “{id}”. It applies from the next lock."),
        }])
    }

    fn form(&self, tenant: &str, problem: Option<&Problem>) -> Response {
        render_form(&FormPage { tenant, fields: self, problem }, problem)
    }
}

pub async fn blank(State(backend): State<Backend>) -> Answer {
    let page = async |store: &Store| {
        let (blank, levels) = (LockType::new("", LockType::TENANT), store.types().levels().await?);
        Ok(Fields::of(blank, true, &levels).form(store.tenant(), None))
    };
    backend.with(page).await
}

pub async fn show(
    State(backend): State<Backend>,
    Address(Target { id }): Address<Target>,
) -> Answer {
    let page = async move |store: &Store| {
        let (stored, levels) = (store.types().get(&id).await?, store.types().levels().await?);
        Ok(Fields::of(stored, false, &levels).form(store.tenant(), None))
    };
    backend.with(page).await
}

pub async fn submit_new(
    State(backend): State<Backend>,
    Extension(doubt): Extension<Doubt>,
    Posted(fields): Posted<Fields>,
) -> Response {
    change::submit(backend, doubt, Fields { is_new: true, id: fields.id.trim().into(), ..fields })
        .await
}

pub async fn submit(
    State(backend): State<Backend>,
    Extension(doubt): Extension<Doubt>,
    Posted(fields): Posted<Fields>,
) -> Response {
    change::submit(backend, doubt, fields).await
}
