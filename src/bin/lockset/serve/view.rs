//! What the pages share: rendering, times, and the form that has only a button.

use std::time::Duration;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};

use super::problem::Problem;
use crate::terminal::printable;

pub type Answer = Result<Response, Problem>;

pub fn render(page: &impl Template) -> Response {
    page.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

/// A form, with the status of the problem that it shows.
pub fn render_form(page: &impl Template, problem: Option<&Problem>) -> Response {
    (problem.map_or(StatusCode::OK, |problem| problem.status), render(page)).into_response()
}

/// A time in its two largest units.
pub fn brief(time: &Duration) -> String {
    match time.as_secs() {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m {}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h {}m", s / 3600, s / 60 % 60),
        s => format!("{}d {}h", s / 86_400, s / 3600 % 24),
    }
}

#[derive(Template)]
#[template(path = "confirm.html")]
pub struct ConfirmPage<'a> {
    pub tenant: &'a str,
    /// Such as "Purge" and "purged".
    pub verb: &'a str,
    pub past: &'a str,
    pub subject: &'a str,
    pub consequence: &'a str,
    pub action: String,
    pub cancel: String,
    pub problem: Option<&'a Problem>,
}
