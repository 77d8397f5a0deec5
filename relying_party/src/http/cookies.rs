//! Our cookies: their names, and how they are read and set.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::COOKIE;

/// One of our cookies, under the name that it has on HTTPS and on plain HTTP.
pub(super) struct Cookie {
    /// Its prefix makes a browser refuse it from plain HTTP, and `__Host-` from a sibling domain too.
    secure: &'static str,
    plain: &'static str,
    attributes: &'static str,
}

pub(super) const SESSION: Cookie = Cookie {
    secure: "__Host-pqsk_session",
    plain: "pqsk_session",
    attributes: "SameSite=Lax",
};

/// The session again, for a page in another site's frame, where browsers drop the first. They keep
/// this one apart for each framing site, and take it from `localhost` though it must be secure.
pub(super) const FRAMED: Cookie = Cookie {
    secure: "__Host-pqsk_framed",
    plain: "__Host-pqsk_framed",
    attributes: "SameSite=None; Partitioned",
};

/// The token that only the gate accepts, for a whole domain.
pub(super) const GATE: Cookie = Cookie {
    secure: "__Secure-pqsk_gate",
    plain: "pqsk_gate",
    attributes: "SameSite=Lax",
};

impl Cookie {
    /// Its values in a request, which has one for each domain that set it. A `secure` request
    /// cannot have it under the plain name.
    pub(super) fn read<'a>(
        &self,
        headers: &'a HeaderMap,
        secure: bool,
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let names = [Some(self.secure), (!secure).then_some(self.plain)];
        let values = move |name| pairs(headers).filter_map(move |pair| value_of(pair, name));
        let values = names.into_iter().flatten().flat_map(values);
        values.filter_map(|value| str::from_utf8(value).ok())
    }

    /// The `Set-Cookie` line that stores a value for a time, or with `None` removes the cookie.
    pub(super) fn set(&self, value: Option<(&str, Duration)>, secure: bool) -> String {
        let name = if secure { self.secure } else { self.plain };
        let flag = if name == self.secure { "; Secure" } else { "" };
        let (value, lifetime) = value.unwrap_or_default();
        let (seconds, attributes) = (lifetime.as_secs(), self.attributes);
        format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; {attributes}{flag}")
    }
}

/// The request's `Cookie` line without any cookie of ours.
pub(super) fn all_but_ours(headers: &HeaderMap) -> Vec<u8> {
    let is_ours = |pair| {
        let mut names = [SESSION, FRAMED, GATE]
            .into_iter()
            .flat_map(|ours| [ours.secure, ours.plain]);
        names.any(|name| value_of(pair, name).is_some())
    };
    Vec::from_iter(pairs(headers).filter(|pair| !pair.is_empty() && !is_ours(pair)))
        .join(&b"; "[..])
}

/// Works on bytes, since another application's cookie in the same line need not be text.
fn pairs(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(COOKIE).iter();
    lines
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
        .map(<[u8]>::trim_ascii)
}

fn value_of<'a>(pair: &'a [u8], name: &str) -> Option<&'a [u8]> {
    pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}
