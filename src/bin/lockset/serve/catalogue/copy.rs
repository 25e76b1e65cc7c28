//! The form that copies another tenant's types.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use lockset::store::types::{CopyReport, LockTypes};
use serde::Deserialize;

use super::change::{self, Change, Refusal};
use super::hierarchy;
use crate::serve::backend::Backend;
use crate::serve::extract::Posted;
use crate::serve::problem::Problem;
use crate::serve::submissions::{Doubt, Notice};
use crate::serve::view::render_form;
use crate::terminal::printable;

#[derive(Default, Deserialize)]
pub struct Source {
    from: String,
}

#[derive(Template)]
#[template(path = "copy.html")]
struct FormPage<'a> {
    tenant: &'a str,
    from: &'a str,
    problem: Option<&'a Problem>,
}

impl Change for Source {
    async fn apply(&mut self, types: &LockTypes) -> Result<Notice, Refusal> {
        Ok(describe(&self.from, &types.copy_with_report(&self.from, &[]).await?))
    }

    fn form(&self, tenant: &str, problem: Option<&Problem>) -> Response {
        render_form(&FormPage { tenant, from: &self.from, problem }, problem)
    }
}

fn describe(from: &str, report: &CopyReport) -> Notice {
    let listed = |what: &str, ids: &[String]| {
        (!ids.is_empty()).then(|| format!("{what}: {}.", ids.join(", ")))
    };
    let (here, there) = (hierarchy(&report.levels), hierarchy(&report.source_levels));
    let sentences = [
        listed(&format!("Copied from “{from}”"), &report.copied)
            .or_else(|| Some(format!("No type was copied from “{from}”."))),
        listed("Passed over, as ids that this tenant already has", &report.existing),
        listed("Passed over, as they are deleted here", &report.deleted_here),
        listed("Passed over, as they are deleted there", &report.deleted_there),
        report.has_new_levels.then(|| format!("The hierarchy is now {here}.")),
        listed("These have another scope here", &report.rescoped)
            .map(|ids| format!("{ids} The hierarchy here is {here}, and there {there}.")),
    ];
    sentences.into_iter().flatten().collect()
}

pub async fn blank(State(backend): State<Backend>) -> Response {
    Source::default().form(backend.tenant(), None)
}

pub async fn submit(
    State(backend): State<Backend>,
    Extension(doubt): Extension<Doubt>,
    Posted(source): Posted<Source>,
) -> Response {
    change::submit(backend, doubt, source).await
}
