//! The gate: what a reverse proxy asks before it lets a request through to an application.

use std::sync::{Arc, Once};

use axum::Router;
use axum::extract::State;
use axum::http::header::{COOKIE, LOCATION, REFRESH};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use super::{Api, Refusal, cookies, guard};
use crate::{Config, ConfigError, CoreError, Error, Session, Url};

/// All that is not visible ASCII is escaped in a name, and so is the sign that escapes.
const ESCAPED_IN_NAMES: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// A longer address is not returned to, as proxies limit the size of an answer's headers.
const MAX_RETURN_BYTES: usize = 3000;

/// The applications behind the gate.
#[derive(Default)]
pub(super) struct Guarded {
    origins: Vec<Url>,
    /// The domain of the gate's own cookie, if it has one.
    pub(super) domain: Option<String>,
}

impl Api {
    /// Names the origins of the applications behind the gate, which users may be returned to.
    ///
    /// The session's cookie reaches only the host that set it. For applications on other hosts, give
    /// a `domain` above them all. A second cookie then goes to it, which only the gate accepts.
    pub fn guard(
        mut self,
        origins: impl IntoIterator<Item = impl AsRef<str>>,
        domain: Option<&str>,
    ) -> Result<Self, ConfigError> {
        let ours = &self.rp.config().origins;
        let domain = domain.map(|domain| domain.trim().trim_start_matches('.').to_lowercase());
        let in_domain = |url: &Url| {
            let prefix = (url.domain().zip(domain.as_deref()))
                .and_then(|(host, domain)| host.strip_suffix(domain));
            prefix.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
        };
        if domain
            .as_ref()
            .is_some_and(|domain| !domain.contains('.') || !ours.first().is_some_and(in_domain))
        {
            return Err(ConfigError::OutOfRange {
                setting: "the gate's domain",
                expected: "a domain such as example.com that holds the first origin's host",
            });
        }
        let mut guarded = Vec::new();
        for origin in origins {
            let origin = origin.as_ref().trim();
            let url = Config::new([origin])?.origins.remove(0);
            let shares_a_cookie = |own: &Url| {
                (own.host() == url.host() || in_domain(own) && in_domain(&url))
                    && own.scheme() == url.scheme()
            };
            if !ours.iter().any(shares_a_cookie) {
                return Err(ConfigError::Origin {
                    origin: origin.to_owned(),
                    problem: "no cookie would reach it, as it needs the sign-in page's scheme, and \
                              either its host or one under the gate's domain",
                });
            }
            guarded.push(url);
        }
        if !guarded.is_empty() {
            self.warn_if_open();
        }
        self.guarded = Arc::new(Guarded {
            origins: guarded,
            domain,
        });
        Ok(self)
    }

    /// `GET /api/auth`, and `GET /api/auth/post-quantum`, which also demands a post-quantum sign-in.
    ///
    /// They write nothing, and are outside the rate limit and the same-site check: each request to a
    /// guarded application passes them, and so does a link to it from another site.
    pub fn gate_router<S>(&self) -> Router<S> {
        let gate = |post_quantum| {
            get(async move |State(api): State<Api>, headers: HeaderMap| {
                api.answer_proxy(&headers, post_quantum).await
            })
        };
        Router::new()
            .route("/api/auth", gate(false))
            .route("/api/auth/post-quantum", gate(true))
            .route_layer(from_fn(guard::deadline))
            .route_layer(map_response(guard::no_store))
            .method_not_allowed_fallback(async || Refusal::method_not_allowed())
            .with_state(self.clone())
    }

    /// The origins that the page may send a user back to.
    pub(crate) fn return_origins(&self) -> Vec<String> {
        let urls = self.rp.config().origins.iter().chain(&self.guarded.origins);
        let web = urls.map(Url::origin).filter(|origin| origin.is_tuple());
        web.map(|origin| origin.ascii_serialization()).collect()
    }

    async fn answer_proxy(
        &self,
        headers: &HeaderMap,
        post_quantum: bool,
    ) -> Result<Response, Refusal> {
        self.warn_if_open();
        let refusal = match self.visitor(headers).await {
            Ok(session) if session.algorithm.is_post_quantum() || !post_quantum => {
                return Ok(admit(session, headers));
            }
            Ok(session) => {
                let error = CoreError::PostQuantumRequired(session.algorithm);
                Refusal::new(StatusCode::UNAUTHORIZED, error.code(), error.to_string())
            }
            Err(error @ Error::NotSignedIn) => error.into(),
            Err(error) => return Err(error.into()),
        };
        // nginx turns `Location` into a redirect. Other proxies pass the answer on as it is, and
        // the browser then follows `Refresh`.
        let onwards = self.sign_in_page(headers, post_quantum);
        let onwards = onwards.map(|url| [(REFRESH, format!("0; url={url}")), (LOCATION, url)]);
        Ok((onwards, refusal).into_response())
    }

    /// The session behind either cookie.
    async fn visitor(&self, headers: &HeaderMap) -> Result<Session, Error> {
        if let Some(token) = self.site.token(headers) {
            match self.rp.session(token).await {
                Err(Error::NotSignedIn) => {}
                outcome => return outcome,
            }
        }
        for token in self.site.gate_tokens(headers) {
            match self.rp.sessions.for_gate(token).await {
                Err(Error::NotSignedIn) => {}
                outcome => return outcome,
            }
        }
        Err(Error::NotSignedIn)
    }

    /// Where to sign in, with the way back if the proxy says where the visitor was going.
    fn sign_in_page(&self, headers: &HeaderMap, post_quantum: bool) -> Option<String> {
        let wanted = forwarded_url(headers);
        // An application on the page's own origin has moved the page to an address that we do not know.
        let pages = self.rp.config().origins.iter().filter(|page| {
            page.origin().is_tuple()
                && wanted
                    .as_ref()
                    .is_none_or(|url| url.origin() != page.origin())
        });
        let on_same_host =
            |page: &&Url| wanted.as_ref().is_some_and(|url| url.host() == page.host());
        let page = pages.clone().find(on_same_host).or(pages.clone().next())?;

        let back = wanted
            .filter(|url| {
                self.return_origins()
                    .contains(&url.origin().ascii_serialization())
            })
            .map(|url| {
                format!(
                    "return={}",
                    percent_encode(url.as_str().as_bytes(), NON_ALPHANUMERIC)
                )
            })
            .filter(|back| back.len() <= MAX_RETURN_BYTES);
        let demand = post_quantum.then(|| "post-quantum=1".to_owned());
        let query = Vec::from_iter(demand.into_iter().chain(back)).join("&");
        Some(format!("{page}?{query}").trim_end_matches('?').to_owned())
    }

    fn warn_if_open(&self) {
        static WARNING: Once = Once::new();
        if self.rp.config().policy.open_registration {
            WARNING.call_once(|| {
                tracing::warn!(
                    "registration is open, so anyone can take a name such as admin and pass the \
                     gate: close it with --closed-registration"
                );
            });
        }
    }
}

/// Says who the visitor is, and which of their cookies the application may have.
fn admit(session: Session, headers: &HeaderMap) -> Response {
    let name = percent_encode(session.username.as_bytes(), ESCAPED_IN_NAMES);
    let identity = [
        ("remote-user", name.to_string()),
        ("remote-user-id", session.user_id),
        ("remote-algorithm", session.algorithm.name().to_owned()),
    ];
    let theirs = HeaderValue::from_bytes(&cookies::all_but_ours(headers)).ok();
    let theirs = theirs.filter(|line| !line.is_empty());
    (identity, theirs.map(|line| [(COOKIE, line)]), ()).into_response()
}

/// The address that the visitor asked the proxy for. Anyone can claim one, so it is only a wish.
fn forwarded_url(headers: &HeaderMap) -> Option<Url> {
    let [scheme, host, path] = ["x-forwarded-proto", "x-forwarded-host", "x-forwarded-uri"]
        .map(|name| str::from_utf8(headers.get(name)?.as_bytes()).ok());
    Url::parse(&format!("{}://{}{}", scheme?, host?, path.unwrap_or("/"))).ok()
}
