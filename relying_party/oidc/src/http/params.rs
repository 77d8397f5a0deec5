//! A request's parameters, as RFC 6749 reads them in section 3.1.

use std::collections::BTreeMap;

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use url::form_urlencoded::{Serializer, parse};

use crate::error::Fault;

/// Room for an ID token with an ML-DSA signature and many groups.
const MAX_BYTES: usize = 16 * 1024;
const TOO_LONG: Fault = Fault::request("The parameters must take at most 16 KiB.");

/// The form of a POST, or else the query. An empty parameter counts as missing.
#[derive(Clone)]
pub(super) struct Params(BTreeMap<String, String>);

impl Params {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn with(mut self, name: &str, value: String) -> Self {
        self.0.insert(name.to_owned(), value);
        self
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub(super) fn encode(&self) -> String {
        Serializer::new(String::new())
            .extend_pairs(&self.0)
            .finish()
    }

    fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        if bytes.len() > MAX_BYTES {
            return Err(TOO_LONG);
        }
        let mut params = BTreeMap::new();
        for (name, value) in parse(bytes).filter(|(_, value)| !value.is_empty()) {
            // RFC 8707 lets this one repeat, and it is not read here.
            if name != "resource" && params.insert(name.into(), value.into()).is_some() {
                return Err(Fault::request("A parameter was sent twice."));
            }
        }
        Ok(Self(params))
    }
}

impl<S: Sync> FromRequest<S> for Params {
    type Rejection = Fault;

    async fn from_request(request: Request, _: &S) -> Result<Self, Fault> {
        if request.method() != Method::POST {
            return Self::parse(request.uri().query().unwrap_or_default().as_bytes());
        }
        let media_type = request.headers().get(CONTENT_TYPE);
        let media_type = media_type.and_then(|value| value.to_str().ok()?.split(';').next());
        let is_form = media_type.is_some_and(|name| {
            name.trim()
                .eq_ignore_ascii_case("application/x-www-form-urlencoded")
        });
        match to_bytes(request.into_body(), MAX_BYTES).await {
            Ok(body) if is_form || body.is_empty() => Self::parse(&body),
            Ok(_) => Err(Fault::request(
                "The body must be application/x-www-form-urlencoded.",
            )),
            Err(_) => Err(TOO_LONG),
        }
    }
}
