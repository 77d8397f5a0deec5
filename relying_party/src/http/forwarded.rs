//! The request that a proxy asks the gate about, as the proxy's headers describe it.

use axum::http::header::{ACCEPT, ORIGIN, SEC_WEBSOCKET_KEY};
use axum::http::{HeaderMap, Method};
use percent_encoding::percent_decode_str;

use crate::Url;

/// What an example's proxy sets or blanks, after `Remote-`.
const OVERWRITTEN: [&str; 6] = ["user", "user-id", "algorithm", "name", "email", "groups"];

pub(super) struct Forwarded<'a> {
    pub(super) method: &'a Method,
    pub(super) headers: &'a HeaderMap,
}

impl Forwarded<'_> {
    /// The scheme and host that the visitor asked for, if the proxy names a host.
    pub(super) fn origin(&self) -> Option<String> {
        let scheme = self.first("x-forwarded-proto").unwrap_or("http");
        Some(format!("{scheme}://{}", self.first("x-forwarded-host")?))
    }

    /// The path and query that the visitor asked for.
    pub(super) fn target(&self) -> Option<&str> {
        self.get("x-forwarded-uri")
    }

    /// Whether the visitor may have asked for `origin`. Proxies often leave out the port, and one
    /// behind another names the scheme of its own connection.
    pub(super) fn may_be_for(&self, origin: &Url) -> bool {
        let scheme = self.first("x-forwarded-proto").unwrap_or("http");
        let host = self.first("x-forwarded-host").unwrap_or_default();
        let (Some(name), Some(port)) = (origin.host_str(), origin.port_or_known_default()) else {
            return false;
        };
        matches!(scheme, "http" | "https" | "ws" | "wss")
            && [name, &format!("{name}:{port}")].contains(&host.to_lowercase().as_str())
    }

    /// Whether a person would see the sign-in page. A script could do nothing with it.
    pub(super) fn is_navigation(&self) -> bool {
        match self.get("sec-fetch-mode") {
            Some(mode) => mode == "navigate",
            None => {
                let accepted = self.get(ACCEPT.as_str()).unwrap_or_default();
                !self.is_websocket() && !accepted.starts_with("application/json")
            }
        }
    }

    /// The origin of another site's page that makes this request, unless the request only reads.
    pub(super) fn foreign_writer(&self) -> Option<&str> {
        let method = (self.get("x-forwarded-method")).unwrap_or(self.method.as_str());
        if matches!(method, "GET" | "HEAD" | "OPTIONS") && !self.is_websocket() {
            return None;
        }
        let origin = self.get(ORIGIN.as_str())?;
        let is_own = match self.get("sec-fetch-site") {
            Some(site) => matches!(site, "same-origin" | "none"),
            // Chromium does not send that header with a WebSocket.
            None => {
                self.origin().is_none() || Url::parse(origin).is_ok_and(|o| self.may_be_for(&o))
            }
        };
        (!is_own).then_some(origin)
    }

    /// Whether the client has sent a `Remote-*` header that would reach the application.
    pub(super) fn has_stray_identity(&self) -> bool {
        let names = self.headers.keys();
        let mut claims = names.filter_map(|name| name.as_str().strip_prefix("remote-"));
        claims.any(|claim| !OVERWRITTEN.contains(&claim))
    }

    /// Whether any application could read the path as `prefix`, or as one below it.
    ///
    /// Applications differ in whether they fold case, decode twice, take `\` for `/`, and drop
    /// `;parameters` or a `.suffix`, so this does all of that. They differ most over `..` and a
    /// leading `//`, so a path with either is under every prefix, as is one that cannot be read.
    pub(super) fn may_be_under(&self, prefix: &str) -> bool {
        let Some(target) = self.target() else {
            return true;
        };
        let path = fold(target.split_once('?').map_or(target, |(path, _)| path));
        if !path.starts_with('/') || path.starts_with("//") || segments(&path).any(|s| s == "..") {
            return true;
        }
        let continues_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
        let mut asked = segments(&path);
        segments(&fold(prefix)).all(|wanted| {
            let rest = asked
                .next()
                .and_then(|segment| segment.strip_prefix(wanted));
            rest.is_some_and(|rest| !rest.starts_with(continues_name))
        })
    }

    fn is_websocket(&self) -> bool {
        self.headers.contains_key(SEC_WEBSOCKET_KEY)
    }

    /// Each proxy in a chain may append its own value.
    fn first(&self, name: &str) -> Option<&str> {
        self.get(name)?.split(',').next().map(str::trim)
    }

    fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }
}

fn fold(path: &str) -> String {
    let once = percent_decode_str(path).decode_utf8_lossy();
    let twice = percent_decode_str(&once).decode_utf8_lossy();
    twice.to_uppercase().to_lowercase().replace('\\', "/")
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    let names = path.split('/').filter_map(|part| part.split(';').next());
    names
        .map(str::trim)
        .filter(|&name| !matches!(name, "" | "."))
}
