//! Reads an address or a form, and refuses one that is incomplete in an operator's words.

use axum::extract::{Form, FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::problem::Problem;

/// What an address's query holds.
pub trait Parameters: DeserializeOwned {
    /// Ends the sentence "This address needs".
    const NEEDS: &str;
}

pub struct Address<T>(pub T);

impl<T: Parameters, S: Sync> FromRequestParts<S> for Address<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri).map(|Query(it)| Self(it)).map_err(|_| {
            Problem::new(StatusCode::BAD_REQUEST, format!("this address needs {}", T::NEEDS))
        })
    }
}

pub struct Posted<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Posted<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        Form::from_request(request, state).await.map(|Form(it)| Self(it)).map_err(|_| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                "the form lacks some of its fields: open it again",
            )
        })
    }
}
