//! The gate: what a reverse proxy asks before it lets a request through to an application.

use std::sync::{Arc, Once};

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD,
    COOKIE, LOCATION, ORIGIN, REFRESH,
};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, options};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use serde::Deserialize;

use super::forwarded::Forwarded;
use super::limit::Throttle;
use super::{Api, Refusal, cookies, guard};
use crate::{Config, ConfigError, CoreError, Error, Session, Url};

/// All that is not visible ASCII is escaped in a name, and so is the sign that escapes.
const ESCAPED_IN_NAMES: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// Applications show a full name as it comes, and compare groups, so those keep their spaces.
const ESCAPED_IN_TEXT: &AsciiSet = &CONTROLS.add(b'%');
/// Only what a query would misread is escaped in the way back, so that a long link still fits.
const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED_IN_NAMES.add(b'&').add(b'+').add(b'#');
/// nginx takes 8 KiB in a request's first line, and the sign-in page's address must fit there.
const MAX_RETURN_BYTES: usize = 7600;

/// The applications behind the gate.
#[derive(Default)]
pub(super) struct Guarded {
    origins: Vec<Url>,
    /// The domain of the gate's own cookie, if it has one.
    pub(super) domain: Option<String>,
}

/// What a location asks of a visitor beyond a session, as lists with commas. It is in the route's
/// path, where a misspelling admits nobody and no visitor can add to it.
#[derive(Deserialize)]
struct Demand {
    /// The visitor must be in one of these.
    groups: Option<String>,
    /// If given, only these paths need a group.
    within: Option<String>,
    /// These need a post-quantum sign-in.
    paths: Option<String>,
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
        if !guarded.is_empty() || domain.is_some() {
            self.rp = Arc::unwrap_or_clone(self.rp).guarding()?.into();
            self.warn_if_open();
        }
        self.guarded = Arc::new(Guarded {
            origins: guarded,
            domain,
        });
        Ok(self)
    }

    /// `/api/auth`; `/api/auth/post-quantum`, which also demands a post-quantum sign-in;
    /// `/api/auth/post-quantum-under/PATHS`, which demands one for some paths; the same three
    /// after `/api/auth/group/NAMES[/under/PATHS]`, which also demands one of those groups;
    /// and `/api/auth/preflight`.
    ///
    /// They write nothing, and are outside the rate limit, as each request to a guarded application
    /// passes them. `docs/gate.md` has their answers.
    pub fn gate_router<S>(&self) -> Router<S> {
        let check = |everywhere: bool| {
            any(
                async move |State(api): State<Api>, Path(mut demand): Path<Demand>, request| {
                    demand.paths = demand.paths.or(everywhere.then(|| "/".into()));
                    let answer = guard::in_time(api.answer_proxy(request, demand)).await;
                    guard::no_store(answer.into_response()).await
                },
            )
        };
        let mut router = Router::new();
        for group in ["", "/group/{groups}", "/group/{groups}/under/{within}"] {
            let base = format!("/api/auth{group}");
            router = router
                .route(&base, check(false))
                .route(&format!("{base}/post-quantum"), check(true))
                .route(
                    &format!("{base}/post-quantum-under/{{*paths}}"),
                    check(false),
                );
        }
        router
            .route(
                "/api/auth/preflight",
                options(preflight).route_layer(map_response(guard::no_store)),
            )
            .method_not_allowed_fallback(async || Refusal::method_not_allowed())
            .with_state(self.clone())
    }

    /// The origins of the applications behind the gate.
    #[cfg(feature = "server")]
    pub(crate) fn applications(&self) -> impl Iterator<Item = String> {
        let origins = self.guarded.origins.iter();
        origins.map(|url| url.origin().ascii_serialization())
    }

    /// The origins that the page may send a user back to, and whose pages may write to an application.
    pub(crate) fn return_origins(&self) -> impl Iterator<Item = String> {
        let urls = self.web_origins();
        urls.map(|url| url.origin().ascii_serialization())
    }

    fn web_origins(&self) -> impl Iterator<Item = &Url> {
        let urls = self.guarded.origins.iter().chain(&self.rp.config().origins);
        urls.filter(|url| url.origin().is_tuple())
    }

    async fn answer_proxy(&self, request: Request, demand: Demand) -> Result<Response, Refusal> {
        self.warn_if_open();
        let (request, _) = request.into_parts();
        let (method, headers) = (&request.method, &request.headers);
        let asked = Forwarded { method, headers };
        // Some proxies pass the visitor's own query on, so no option may admit more.
        let has_option = |name| {
            (request.uri.query()).is_some_and(|query| query.split('&').any(|option| option == name))
        };
        let is_under = |list: &str| list.split(',').any(|path| asked.may_be_under(path));
        let post_quantum = demand.paths.as_deref().is_some_and(is_under);
        let groups =
            (demand.groups.as_deref()).filter(|_| demand.within.as_deref().is_none_or(is_under));
        let is_allowed = |session: &Session| {
            groups.is_none_or(|list| list.split(',').any(|group| session.in_group(group.trim())))
        };

        let refusal = match self.visitor(headers).await {
            Ok(session) if !is_allowed(&session) => return Ok(self.forbid(&asked)),
            Ok(session) if session.is_post_quantum() || !post_quantum => {
                self.check_forgery(&asked, has_option("refuse-remote"))?;
                return Ok(admit(session, headers));
            }
            Ok(session) => {
                let error = CoreError::PostQuantumRequired(session.algorithm);
                Refusal::new(StatusCode::UNAUTHORIZED, error.code(), error.to_string())
            }
            Err(error @ Error::NotSignedIn) => error.into(),
            Err(error) => return Err(error.into()),
        };
        let Some(page) = self.sign_in_page(&asked, post_quantum) else {
            return Err(refusal);
        };
        // nginx takes only 401 for an answer, and makes the redirect itself. Other proxies pass the
        // answer on, and a browser keeps a link's fragment through a redirect but not a `Refresh`.
        let refresh = asked
            .is_navigation()
            .then(|| [(REFRESH, format!("0; url={page}"))]);
        let status = match refresh {
            Some(_) if has_option("redirect") => StatusCode::FOUND,
            _ => StatusCode::UNAUTHORIZED,
        };
        Ok((status, refresh, [(LOCATION, page)], refusal).into_response())
    }

    /// Tells a visitor that their account is in none of a location's groups. Signing in again would
    /// change nothing, so this leads nowhere by itself.
    fn forbid(&self, asked: &Forwarded) -> Response {
        let page = self.sign_in_page(asked, false);
        let page = page.as_deref().and_then(|page| page.split('?').next());
        let message = format!(
            "You are signed in, but your account is not allowed here. Ask the site's \
             operator for access{}",
            page.map_or(".".into(), |page| format!(
                ", or sign out at {page}sign-out"
            ))
        );
        // nginx passes on no body of the gate's, but can answer with a header's value.
        let header = [("pqsk-refusal", message.clone())];
        match asked.is_navigation() {
            true => (StatusCode::FORBIDDEN, header, message).into_response(),
            false => (
                header,
                Refusal::new(StatusCode::FORBIDDEN, "not_in_group", message),
            )
                .into_response(),
        }
    }

    /// Browsers send the cookies with a request from any host in the same site, guarded or not.
    fn check_forgery(&self, asked: &Forwarded, refuse_remote: bool) -> Result<(), Refusal> {
        let (code, message) = match asked.foreign_writer() {
            Some(origin) if !self.return_origins().any(|ours| ours == origin) => {
                static WARNING: Throttle = Throttle::new();
                if WARNING.is_due() {
                    tracing::warn!(
                        ?origin,
                        "the gate refused a request from another origin's page: if that is yours, name it with --gate-origin"
                    );
                }
                (
                    "cross_site",
                    "This application takes no such request from that page.",
                )
            }
            _ if refuse_remote && asked.has_stray_identity() => {
                ("bad_request", "Only the gate may set a Remote-* header.")
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(StatusCode::FORBIDDEN, code, message))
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
    fn sign_in_page(&self, asked: &Forwarded, post_quantum: bool) -> Option<String> {
        let wanted = self.wanted_url(asked);
        let (origin, host) = wanted
            .as_ref()
            .map(|url| (url.origin(), url.host()))
            .unzip();
        // An application on the page's own origin has moved the page to an address that we do not know.
        let pages = (self.rp.config().origins.iter())
            .filter(|page| page.origin().is_tuple() && Some(page.origin()) != origin);
        let on_same_host = pages.clone().find(|page| Some(page.host()) == host);
        let page = on_same_host.or(pages.clone().next())?;

        let back = wanted.as_ref().map(|url| {
            let back = percent_encode(url.as_str().as_bytes(), ESCAPED_IN_QUERY).to_string();
            // The page takes an address that begins with its scheme for one that is not encoded.
            match back.replacen(':', "%3A", 1) {
                back if back.len() <= MAX_RETURN_BYTES => format!("return={back}"),
                _ => format!("shortened=1&return={}/", url.origin().ascii_serialization()),
            }
        });
        let demand = post_quantum.then(|| "post-quantum=1".to_owned());
        let query = Vec::from_iter(demand.into_iter().chain(back)).join("&");
        Some(match query.is_empty() {
            true => page.to_string(),
            false => format!("{page}?{query}"),
        })
    }

    /// The address that the visitor asked for, on one of our origins. Anyone can claim one.
    fn wanted_url(&self, asked: &Forwarded) -> Option<Url> {
        let named = asked.origin();
        let exact = named.as_deref().and_then(|origin| Url::parse(origin).ok());
        let origin = (self
            .web_origins()
            .find(|&ours| Some(ours) == exact.as_ref()))
        .or_else(|| self.web_origins().find(|ours| asked.may_be_for(ours)));
        static WARNING: Throttle = Throttle::new();
        if (origin.is_none() || asked.target().is_none()) && WARNING.is_due() {
            tracing::warn!(
                forwarded = named.map(|origin| origin.escape_debug().to_string()),
                "a visitor loses the way back: the proxy must send X-Forwarded-Uri, and an \
                 X-Forwarded-Proto and X-Forwarded-Host that name a --gate-origin"
            );
        }
        let path = asked.target().unwrap_or("/").strip_prefix('/')?;
        Url::parse(&format!("{}{path}", origin?)).ok()
    }

    fn warn_if_open(&self) {
        static WARNING: Once = Once::new();
        if self.rp.config().policy.open_registration {
            WARNING.call_once(|| {
                tracing::warn!(
                    "registration is open, so anyone can take a name such as admin and pass the \
                     gate: name the application with --gate-origin, and leave out --open-registration"
                );
            });
        }
    }
}

/// Says who the visitor is, and which of their cookies the application may have.
fn admit(session: Session, headers: &HeaderMap) -> Response {
    let name = percent_encode(session.username.as_bytes(), ESCAPED_IN_NAMES);
    let text = |text: &str| percent_encode(text.as_bytes(), ESCAPED_IN_TEXT).to_string();
    // An empty header is sent too, so that a proxy which copies it overwrites the client's.
    let identity = [
        ("remote-email", text(&session.email.unwrap_or_default())),
        (
            "remote-name",
            text(&session.display_name.unwrap_or_default()),
        ),
        ("remote-groups", text(&session.groups.join(","))),
        ("remote-user", name.to_string()),
        ("remote-user-id", session.user_id),
        ("remote-algorithm", session.algorithm.name().to_owned()),
    ];
    let theirs = HeaderValue::from_bytes(&cookies::all_but_ours(headers)).ok();
    let theirs = theirs.filter(|line| !line.is_empty());
    let mut response = ().into_response();
    // With room for what the server adds, so that the table is built once.
    response.headers_mut().reserve(16);
    (identity, theirs.map(|line| [(COOKIE, line)]), response).into_response()
}

/// Answers a CORS preflight in the application's place. A preflight has no cookie, so passing it on
/// would let strangers reach an application that answers every method alike.
async fn preflight(State(api): State<Api>, asked: HeaderMap) -> (StatusCode, HeaderMap) {
    let mut granted = HeaderMap::new();
    if (asked.get(ORIGIN)).is_some_and(|origin| api.return_origins().any(|ours| *origin == ours)) {
        let echoes = [
            (ACCESS_CONTROL_ALLOW_ORIGIN, ORIGIN),
            (ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_REQUEST_METHOD),
            (ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS),
        ];
        let echo = |(grant, wish)| Some((grant, asked.get(wish)?.clone()));
        granted.extend(echoes.into_iter().filter_map(echo));
        granted.insert(
            ACCESS_CONTROL_ALLOW_CREDENTIALS,
            HeaderValue::from_static("true"),
        );
    }
    (StatusCode::NO_CONTENT, granted)
}
