//! The origins at which WebAuthn can run.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use http::Uri;

use crate::error::ConfigError;

/// An Android application's origin is this and a hash of its signing certificate.
const ANDROID: &str = "android:";
const EXTENSION_SCHEMES: [&str; 3] = ["chrome-extension", "moz-extension", "safari-web-extension"];

/// The origin of a page, a browser extension or an Android application, as clients write it.
///
/// ```
/// use pqsk_rp_core::Origin;
///
/// let origin: Origin = "HTTPS://Example.com:443/".parse()?;
/// assert_eq!((origin.to_string().as_str(), origin.host()), ("https://example.com", Some("example.com")));
/// # Ok::<(), pqsk_rp_core::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    text: String,
    host: Option<String>,
}

impl Origin {
    /// The host, if this is the origin of a page.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    fn read(text: &str) -> Result<Self, &'static str> {
        const SHAPE: &str = "it must look like https://example.com or http://localhost:8080";
        const EXCESS: &str = "it must have a scheme, a host, perhaps a port, and nothing else";
        if text.starts_with(ANDROID) {
            return Ok(Self {
                text: text.to_owned(),
                host: None,
            });
        }
        if !text.is_ascii() {
            return Err("its host must be in ASCII, as browsers send it (xn--…)");
        }
        let text = text.to_ascii_lowercase();
        let uri: Uri = text.parse().map_err(|_| SHAPE)?;
        let (scheme, host) = uri.scheme_str().zip(uri.host()).ok_or(SHAPE)?;
        let default_port = match scheme {
            "https" => Some(443),
            "http" => Some(80),
            _ if EXTENSION_SCHEMES.contains(&scheme) => None,
            _ => return Err(SHAPE),
        };
        if host.is_empty() {
            return Err(SHAPE);
        }
        if host.starts_with('[') || host.parse::<Ipv4Addr>().is_ok() {
            return Err("WebAuthn needs a host name, such as localhost, and not an IP address");
        }
        if host.contains('*') {
            return Err("it cannot hold a wildcard, so list each origin");
        }
        if scheme == "http" && host != "localhost" && !host.ends_with(".localhost") {
            return Err("browsers allow WebAuthn over plain http only on localhost");
        }
        let bare = format!("{scheme}://{host}");
        let whole = uri
            .port_u16()
            .map_or(bare.clone(), |port| format!("{bare}:{port}"));
        if text.strip_suffix('/').unwrap_or(&text) != whole {
            return Err(EXCESS);
        }
        Ok(Self {
            text: if uri.port_u16() == default_port {
                bare
            } else {
                whole
            },
            host: default_port.map(|_| host.to_owned()),
        })
    }
}

impl FromStr for Origin {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::read(text.trim()).map_err(|problem| ConfigError::Origin {
            origin: text.to_owned(),
            problem,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
