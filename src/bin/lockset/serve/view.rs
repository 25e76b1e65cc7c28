//! What the pages share: rendering, times, notices and the page for a problem.

use std::time::Duration;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use lockset::store::StoreError;
use lockset::store::types::TypeError;

use crate::store::secrets::hide;

pub type Answer = Result<Response, Problem>;

pub fn render(page: &impl Template) -> Response {
    page.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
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

/// What a form did. An address carries only this word, so that a link cannot put text on the page.
pub fn notice(done: &str) -> Option<&'static str> {
    Some(match done {
        "released" => "The hold was released.",
        "ended" => "That hold had already ended. Nothing was released.",
        "saved" => "The type was saved. It applies from the next lock.",
        "deleted" => "The type was deleted. It can be recovered.",
        "recovered" => "The type was recovered.",
        "purged" => "The type was purged.",
        "copied" => "The types that this tenant lacked were copied.",
        "complete" => "This tenant already has all of those types.",
        _ => return None,
    })
}

#[derive(Template)]
#[template(path = "problem.html")]
pub struct Problem {
    pub status: StatusCode,
    pub message: String,
}

impl Problem {
    pub fn no_such_page() -> Self {
        Self { status: StatusCode::NOT_FOUND, message: "there is no such page".into() }
    }

    pub fn is_outage(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let status = match error {
            StoreError::Invalid(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { status, message: hide(error) }
    }
}

impl From<TypeError> for Problem {
    fn from(error: TypeError) -> Self {
        let status = match error {
            TypeError::Store(error) => return error.into(),
            TypeError::Unknown(_) => StatusCode::NOT_FOUND,
            _ => StatusCode::CONFLICT,
        };
        Self { status, message: error.to_string() }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, render(&self)).into_response()
    }
}
