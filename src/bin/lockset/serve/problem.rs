//! Why a request failed. It is a page by itself, or a part of the form that was refused.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lockset::store::types::TypeError;
use lockset::store::{LockState, StoreError};

use super::view::render;
use crate::store::secrets::hide;

#[derive(Template)]
#[template(path = "problem.html")]
pub struct Problem {
    pub status: StatusCode,
    pub message: String,
    /// The database failed after it was asked for a change, which it may have made.
    pub is_in_doubt: bool,
    pub in_use: Option<InUse>,
}

/// A type that cannot be changed, and the first of the locks that are in the way.
pub struct InUse {
    pub id: String,
    pub locks: Vec<(String, LockState)>,
    pub has_more: bool,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), is_in_doubt: false, in_use: None }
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
        Self::new(status, hide(error))
    }
}

impl From<TypeError> for Problem {
    fn from(error: TypeError) -> Self {
        let status = match error {
            TypeError::Store(error) => return error.into(),
            TypeError::Unknown(_) => StatusCode::NOT_FOUND,
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, render(&self)).into_response()
    }
}
