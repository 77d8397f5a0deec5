//! The addresses that a browser may be sent back to.

use url::{Host, Url};

use crate::{Error, Result};

const MAX_BYTES: usize = 1024;

/// Checks an address that is to be registered. It stays as it was typed, as that is what must match.
pub(crate) fn check(text: &str) -> Result<String> {
    let text = text.trim();
    let problem = match Url::parse(text) {
        _ if text.len() > MAX_BYTES => "is longer than 1,024 bytes",
        _ if text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') => {
            "has a space, a backslash or a control character"
        }
        _ if text.contains('*') => "has a *, and addresses must match exactly",
        Ok(url) if url.fragment().is_some() => "has a fragment",
        Ok(url) if !url.username().is_empty() || url.password().is_some() => "has a user name",
        Ok(url) if url.scheme() == "http" && !is_local(&url) => {
            "would send codes in the clear: only localhost may use http"
        }
        Ok(url) if url.is_special() && url.scheme().starts_with("http") && text.contains("://") => {
            return Ok(text.to_owned());
        }
        // RFC 8252, section 7.1. Without the slash, `example.com:3000` would pass for such a scheme.
        Ok(url) if url.scheme().contains('.') && !url.cannot_be_a_base() => {
            return Ok(text.to_owned());
        }
        _ => "must begin with https://, or with an app's own scheme such as com.example.app:/",
    };
    let shown = text.chars().take(200).collect();
    Err(Error::InvalidAddress(shown, problem))
}

/// The address `asked`, if it is one of `registered`. A native app, which is a `public` client,
/// cannot know its port in advance: on a loopback address without a port, it may choose any.
pub(crate) fn find(registered: &[String], asked: &str, public: bool) -> Option<Url> {
    let url = Url::parse(asked).ok()?;
    let may_vary = public && url.scheme() == "http" && is_local(&url);
    let portless =
        (url.host_str().zip(url.port()).filter(|_| may_vary)).and_then(|(host, port)| {
            let rest = asked.strip_prefix(&format!("http://{host}:{port}"))?;
            Some(format!("http://{host}{rest}"))
        });
    let matches = |ours: &String| ours == asked || Some(ours) == portless.as_ref();
    registered.iter().any(matches).then_some(url)
}

/// The front page of the site that `address` is on. An app's scheme has none.
pub(crate) fn front_page(address: &str) -> Option<String> {
    let origin = Url::parse(address).ok()?.origin();
    (origin.is_tuple()).then(|| origin.ascii_serialization() + "/")
}

fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
