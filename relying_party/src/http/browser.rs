//! What a browser must be protected from: forged requests, and the theft or planting of its cookie.

use std::net::IpAddr;
use std::time::Duration;

use axum::http::header::{HOST, ORIGIN, SET_COOKIE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::AppendHeaders;

use super::Refusal;
use super::cookies::{FRAMED, GATE, SESSION};
use crate::{Config, Token};

pub(super) type SetCookies = AppendHeaders<Vec<(HeaderName, String)>>;

pub(super) struct Site {
    /// As browsers spell them in `Origin`.
    origins: Vec<String>,
    https: bool,
    /// Whether other sites may show the pages in a frame.
    framed: bool,
    session_lifetime: Duration,
}

impl Site {
    pub(super) fn new(config: &Config) -> Self {
        // An Android app's origin has no host, and is never sent in a header. An extension's is.
        let origins = config.origins.iter().filter(|url| url.has_host());
        Self {
            origins: origins
                .map(|url| url.as_str().trim_end_matches('/').to_owned())
                .collect(),
            framed: !config.top_origins.is_empty(),
            https: config.origins.iter().any(|url| url.scheme() == "https"),
            session_lifetime: config.session_lifetime,
        }
    }

    /// Refuses a request that another site caused. No token is needed, because a page can neither forge nor remove
    /// these headers. A request with neither is not from a browser, and carries no cookie but its sender's own.
    pub(super) fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let ours = match (headers.get(ORIGIN), headers.get("sec-fetch-site")) {
            // A referrer policy hides the origin of a site's own forms. A sandboxed frame, or a
            // redirect through another site, is "null" too, and is never `same-origin`.
            (Some(origin), site) if origin == "null" => {
                site.is_some_and(|site| site == "same-origin")
            }
            (Some(origin), _) => self.origins.iter().any(|ours| origin == ours),
            (None, Some(site)) => site == "same-origin" || site == "none",
            (None, None) => true,
        };
        if ours {
            return Ok(());
        }
        let message = format!(
            "This server takes requests only from {}.",
            self.origins.join(" and ")
        );
        Err(Refusal::new(StatusCode::FORBIDDEN, "cross_site", message))
    }

    /// The session's token, if the request carries one.
    pub(super) fn token<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let secure = self.is_secure(headers);
        let framed = || FRAMED.read(headers, secure).next().filter(|_| self.framed);
        SESSION.read(headers, secure).next().or_else(framed)
    }

    /// The tokens that only the gate accepts. Each costs a lookup, so only the first few count.
    pub(super) fn gate_tokens<'a>(&self, headers: &'a HeaderMap) -> Vec<&'a str> {
        Vec::from_iter(GATE.read(headers, self.is_secure(headers)).take(4))
    }

    /// The headers that store a session in a browser, or with `None` remove it.
    pub(super) fn set_cookies(
        &self,
        headers: &HeaderMap,
        token: Option<&Token>,
        gate_domain: Option<&str>,
    ) -> SetCookies {
        let (secure, lifetime) = (self.is_secure(headers), self.session_lifetime);
        let session = token.map(|token| (token.as_str(), lifetime));
        let framed = self.framed.then(|| FRAMED.set(session, secure));
        let gate = gate_domain.map(|domain| {
            let token = token.map(Token::for_gate);
            let line = GATE.set(
                token.as_ref().map(|token| (token.as_str(), lifetime)),
                secure,
            );
            format!("{line}; Domain={domain}")
        });
        let lines = [Some(SESSION.set(session, secure)), framed, gate];
        AppendHeaders(
            lines
                .into_iter()
                .flatten()
                .map(|line| (SET_COOKIE, line))
                .collect(),
        )
    }

    /// TLS ends at a proxy, so the connection says nothing. Only a client that talks straight to loopback, and is no
    /// browser, gets a plain cookie from an HTTPS site: it would never send a secure one back.
    fn is_secure(&self, headers: &HeaderMap) -> bool {
        if let Some(origin) = headers
            .get(ORIGIN)
            .filter(|&origin| self.origins.iter().any(|ours| origin == ours))
            .filter(|origin| origin.as_bytes().starts_with(b"http"))
        {
            return origin.as_bytes().starts_with(b"https:");
        }
        let all_https = || {
            self.origins
                .iter()
                .all(|origin| !origin.starts_with("http:"))
        };
        let relayed = headers.contains_key("x-forwarded-for")
            || (headers.contains_key("sec-fetch-site") && all_https());
        self.https && (relayed || !addresses_loopback(headers))
    }
}

fn addresses_loopback(headers: &HeaderMap) -> bool {
    let Some(authority) = headers
        .get(HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok())
    else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}
