//! Errors and CORS for the routes that programs call.

use axum::Json;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    CONTENT_TYPE, WWW_AUTHENTICATE,
};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::error::Fault;

/// What the server says of any address that it does not have.
pub(super) const NOT_FOUND: (StatusCode, [(HeaderName, &str); 1], &str) = (
    StatusCode::NOT_FOUND,
    [(CONTENT_TYPE, "application/json")],
    r#"{"error":"not_found","message":"There is nothing at this address."}"#,
);

pub(super) fn status_of(error: &str) -> StatusCode {
    match error {
        "invalid_client" | "invalid_token" => StatusCode::UNAUTHORIZED,
        "access_denied" => StatusCode::FORBIDDEN,
        "temporarily_unavailable" => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    }
}

/// RFC 6749, section 5.2, and RFC 6750, section 3.
impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let (error, description) = self.report();
        let challenge = match error {
            "invalid_client" => Some([(WWW_AUTHENTICATE, r#"Basic realm="pqsk""#)]),
            "invalid_token" => Some([(WWW_AUTHENTICATE, r#"Bearer error="invalid_token""#)]),
            _ => None,
        };
        let body = json!({ "error": error, "error_description": description });
        (status_of(error), challenge, Json(body)).into_response()
    }
}

/// These routes read no cookie, so any page may call them.
pub(super) async fn allow_any_origin(response: Response) -> impl IntoResponse {
    let headers = [
        (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (ACCESS_CONTROL_EXPOSE_HEADERS, "www-authenticate"),
    ];
    (headers, response)
}

pub(super) async fn preflight() -> impl IntoResponse {
    // The wildcard does not cover this one header.
    let headers = [(ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *")];
    (StatusCode::NO_CONTENT, headers)
}
