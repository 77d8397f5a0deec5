//! What a handler takes from a request: its body, bounded in size and time, and its path.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::Refusal;

/// A CTAPHID message is at most 7,609 bytes, so this leaves room for a platform's certificate chain.
const MAX_BYTES: usize = 64 * 1024;
/// Once parsed, an object takes some 600 bytes and any other value up to 100, however short their text.
const MAX_OBJECTS: usize = 64;
const MAX_VALUES: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(10);

/// The request, once all of its body has come.
pub(super) async fn buffer(request: Request) -> Result<Request, Refusal> {
    let (parts, body) = request.into_parts();
    Ok(Request::from_parts(parts, receive(body).await?.into()))
}

async fn receive(body: Body) -> Result<Bytes, Refusal> {
    let too_large = || {
        let message = format!("A request's body must be at most {MAX_BYTES} bytes.");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    };
    let announced = body.size_hint().lower();
    if announced > MAX_BYTES as u64 {
        return Err(too_large());
    }
    let collect = async {
        // Each chunk is copied and let go. Keeping even one byte of it would keep its whole buffer.
        let (mut chunks, mut bytes) = (
            body.into_data_stream(),
            Vec::with_capacity(announced as usize),
        );
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| {
                Refusal::bad_request(
                    "The request's body is cut short, or its chunks are malformed.",
                )
            })?;
            let len = bytes.len() + chunk.len();
            if len > MAX_BYTES {
                return Err(too_large());
            }
            if len > bytes.capacity() {
                bytes.reserve_exact(len.next_power_of_two() - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    };
    let Ok(received) = timeout(PATIENCE, collect).await else {
        let message = format!(
            "The request's body did not arrive within {} s.",
            PATIENCE.as_secs()
        );
        return Err(Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "timeout",
            message,
        ));
    };
    received
}

/// Like [`Json`], but it refuses in our shape, and takes the byte order mark that Windows tools send.
pub(super) struct Object<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Object<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        if !declares_json(request.headers()) {
            let message = "Send the body with Content-Type: application/json.";
            return Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "not_json",
                message,
            ));
        }
        let bytes = receive(request.into_body()).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        // Serde would also fill a struct from an array.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(Refusal::bad_request(
                "The body must be a JSON object in UTF-8.",
            ));
        }
        check_shape(text)?;
        match Json::from_bytes(text) {
            Ok(Json(value)) => Ok(Self(value)),
            Err(rejection) => Err(Refusal::bad_request(rejection.body_text())),
        }
    }
}

/// The one variable part of a route's path. Like [`Path`], but it refuses in our shape.
pub(super) struct Segment(pub(super) String);

impl<S: Send + Sync> FromRequestParts<S> for Segment {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(segment)) => Ok(Self(segment)),
            Err(rejection) => Err(Refusal::bad_request(rejection.body_text())),
        }
    }
}

/// Refuses JSON that would take many times its size in memory. Its syntax is the parser's to judge.
fn check_shape(json: &[u8]) -> Result<(), Refusal> {
    let (mut objects, mut values, mut in_string) = (0, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{', false) => objects += 1,
            (b'[' | b',', false) => values += 1,
            _ => {}
        }
    }
    if objects > MAX_OBJECTS || objects + values > MAX_VALUES {
        return Err(Refusal::bad_request(format!(
            "The body may hold at most {MAX_OBJECTS} objects, and {MAX_VALUES} values in all."
        )));
    }
    Ok(())
}

fn declares_json(headers: &HeaderMap) -> bool {
    let declared = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok()?.split(';').next());
    declared.is_some_and(|essence| essence.trim().eq_ignore_ascii_case("application/json"))
}
