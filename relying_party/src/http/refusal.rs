//! Every way in which a request fails, in one shape.

use std::error::Error as _;
use std::iter::successors;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::routes::Outcome;
use crate::{Challenge, Error};

/// The answer `{error, message}` with its status. A handler that returns this can use `?` on an [`Error`].
#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    #[serde(skip)]
    retry_after: Option<Duration>,
    #[serde(rename = "error")]
    code: &'static str,
    message: String,
    #[serde(flatten)]
    second_touch: Option<Box<Challenge>>,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let retry_after =
            (status == StatusCode::SERVICE_UNAVAILABLE).then_some(Duration::from_secs(5));
        Self {
            status,
            retry_after,
            code,
            message: message.into(),
            second_touch: None,
        }
    }

    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub(crate) fn method_not_allowed() -> Self {
        Self::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            "This address does not take that method.",
        )
    }

    pub(super) fn rate_limited(wait: Duration) -> Self {
        let wait = Duration::from_secs(wait.as_secs() + 1);
        let message = format!("Too many requests. Try again in {} s.", wait.as_secs());
        Self {
            retry_after: Some(wait),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", message)
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status =
            StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if status.is_server_error() {
            let causes: Vec<_> = successors(error.source(), |&cause| cause.source())
                .map(ToString::to_string)
                .collect();
            tracing::error!(
                error = error.code(),
                cause = causes.join(": "),
                "cannot serve a request"
            );
        }
        let refusal = Self::new(status, error.code(), error.to_string());
        match error {
            Error::Retry(challenge) => Self {
                second_touch: Some(challenge),
                ..refusal
            },
            _ => refusal,
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry_after = self.retry_after.map(|wait| [(RETRY_AFTER, wait.as_secs())]);
        let mut response = (self.status, retry_after, Json(&self)).into_response();
        response
            .extensions_mut()
            .insert(Outcome::Refused(self.code));
        response
    }
}
