//! What a site says about itself, and what it demands of keys.

use std::time::Duration;

use pq_sig::Suite;
use pq_sig::ticket::Issuer;
use serde::{Deserialize, Deserializer, de};

use crate::algorithm::Algorithm;
use crate::attestation::ticket;
use crate::error::ConfigError;
use crate::origin::Origin;
use crate::words::{OnClone, Requirement};
use crate::x509::TrustAnchor;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// The settings of a [`RelyingParty`](crate::RelyingParty).
///
/// They can also be deserialised, in camel case, with `timeout` in milliseconds, suites by name,
/// trust anchors as PEM text and ticket issuers in base64url. Only `origins` is needed, and an unknown member is an error.
///
/// ```
/// use pqsk_rp_core::{Config, RelyingParty, Requirement};
///
/// let mut config = Config::new(["https://login.example.com", "https://shop.example.com:8443"])?;
/// config.rp_id = "example.com".into();
/// config.policy.user_verification = Requirement::Required;
/// let rp = RelyingParty::new(config)?;
/// # Ok::<(), pqsk_rp_core::ConfigError>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Settings")]
#[non_exhaustive]
pub struct Config {
    /// The domain that credentials are bound to. Changing it orphans every one of them.
    pub rp_id: String,
    /// The name that browsers may show for the site.
    pub rp_name: String,
    /// The [origins](Origin) that run ceremonies. Scheme, host and port must all match. Browsers
    /// accept a page outside the RP ID only if the RP ID's `/.well-known/webauthn` lists it.
    pub origins: Vec<String>,
    /// The origins that may show those pages in a frame. None by default.
    pub top_origins: Vec<String>,
    /// How long a ceremony may take. Five minutes by default.
    pub timeout: Duration,
    /// What the site demands of keys.
    pub policy: Policy,
}

/// What a site demands of keys.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// The sd-MSS suites offered at registration, best first. The default leaves out the pure ones,
    /// which lost answers can lock out. Existing credentials keep their suite.
    #[serde(deserialize_with = "suites")]
    pub suites: Vec<Suite>,
    /// Whether to offer the first suite in the ES256 envelope too, which Firefox needs. On by default.
    pub envelope: bool,
    /// Whether only post-quantum keys register and sign in. Off by default; a request can still
    /// demand it of one user.
    pub require_post_quantum: bool,
    /// Whether the key must check a PIN or a fingerprint. Preferred by default, which holds a key
    /// to it once it has. A request can ask for more, and never for less.
    pub user_verification: Requirement,
    /// Whether the key should store the credential, as usernameless sign-in needs. Discouraged by
    /// default, as that takes room on the key and makes Chromium ask for a PIN.
    pub discoverable: Requirement,
    /// What to do on a sign that a key was cloned or rolled back.
    pub on_clone: OnClone,
    /// If there are any, a new credential needs an attestation that leads to one of them.
    #[serde(deserialize_with = "trust_anchors")]
    pub trust_anchors: Vec<TrustAnchor>,
    /// If there are any, a new credential needs a [`Ticket`](crate::Ticket) of one of them, or else
    /// a trust anchor's certificate. Registrations then end in an [`Admission`](crate::Admission).
    #[serde(deserialize_with = "ticket::issuers")]
    pub ticket_issuers: Vec<Issuer>,
}

impl Config {
    /// Default settings for a site at these origins. The RP ID is the host of the first page's
    /// origin. If there are only extensions and applications, set it yourself.
    pub fn new(origins: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ConfigError> {
        let origins = parse_all(origins)?;
        if origins.is_empty() {
            return Err(ConfigError::NoOrigin);
        }
        let rp_id = origins.iter().find_map(Origin::host).unwrap_or_default();
        Ok(Self {
            rp_id: rp_id.to_owned(),
            rp_name: rp_id.to_owned(),
            origins: origins.iter().map(Origin::to_string).collect(),
            top_origins: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            policy: Policy::default(),
        })
    }

    /// Checks all but the syntax of the origins, which are given as they were parsed.
    pub(crate) fn check(&self, origins: &[Origin]) -> Result<(), ConfigError> {
        if origins.is_empty() {
            return Err(ConfigError::NoOrigin);
        }
        let hosts: Vec<&str> = origins.iter().filter_map(Origin::host).collect();
        let as_origin = format!("https://{}", self.rp_id).parse::<Origin>();
        let is_domain = as_origin.is_ok_and(|origin| origin.host() == Some(&self.rp_id));
        let is_under = |host: &&str| {
            host.strip_suffix(&self.rp_id)
                .is_some_and(|sub| sub.is_empty() || sub.ends_with('.'))
        };
        // One host is enough, because WebAuthn's related origins may lie under other domains.
        if !hosts.is_empty() && (!is_domain || !hosts.iter().any(is_under)) {
            return Err(ConfigError::RpId(self.rp_id.clone()));
        }
        // Only the public suffix list could tell that `co.uk` is as bad as `com`.
        let is_top_level = !self.rp_id.trim_end_matches('.').contains('.')
            && self.rp_id != "localhost"
            && !hosts.contains(&self.rp_id.as_str());
        let (setting, expected) = if !is_domain {
            (
                "the RP ID",
                "given as a domain in lower case, since no origin is a web page's",
            )
        } else if is_top_level {
            (
                "the RP ID",
                "a domain such as example.com, and not a top-level one",
            )
        } else if self.timeout.is_zero() {
            ("the ceremony timeout", "more than zero")
        } else if self.timeout > MAX_TIMEOUT {
            ("the ceremony timeout", "at most a day")
        } else if self.policy.suites.is_empty() {
            ("the list of suites", "one suite or more")
        } else {
            return ticket::check_issuers(self);
        };
        Err(ConfigError::OutOfRange { setting, expected })
    }
}

impl Default for Policy {
    fn default() -> Self {
        let others = Suite::ALL
            .iter()
            .copied()
            .filter(|&suite| suite != Suite::DEFAULT && suite.params().has_backup());
        Self {
            suites: [Suite::DEFAULT].into_iter().chain(others).collect(),
            envelope: true,
            require_post_quantum: false,
            user_verification: Requirement::Preferred,
            discoverable: Requirement::Discouraged,
            on_clone: OnClone::Refuse,
            trust_anchors: Vec::new(),
            ticket_issuers: Vec::new(),
        }
    }
}

impl Policy {
    pub(crate) fn first_suite(&self) -> Suite {
        self.suites.first().copied().unwrap_or(Suite::DEFAULT)
    }
}

pub(crate) fn parse_all(
    origins: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Vec<Origin>, ConfigError> {
    origins
        .into_iter()
        .map(|origin| origin.as_ref().parse())
        .collect()
}

/// A [`Config`] as it is written, before its defaults are worked out.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Settings {
    origins: Vec<String>,
    rp_id: Option<String>,
    rp_name: Option<String>,
    top_origins: Option<Vec<String>>,
    timeout: Option<u64>,
    policy: Option<Policy>,
}

impl TryFrom<Settings> for Config {
    type Error = ConfigError;

    fn try_from(settings: Settings) -> Result<Self, ConfigError> {
        let defaults = Self::new(settings.origins)?;
        let rp_id = settings.rp_id.unwrap_or(defaults.rp_id);
        Ok(Self {
            rp_name: settings.rp_name.unwrap_or_else(|| rp_id.clone()),
            rp_id,
            origins: defaults.origins,
            top_origins: settings.top_origins.unwrap_or_default(),
            timeout: settings
                .timeout
                .map_or(DEFAULT_TIMEOUT, Duration::from_millis),
            policy: settings.policy.unwrap_or_default(),
        })
    }
}

fn suites<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Suite>, D::Error> {
    let suite = |algorithm| match algorithm {
        Algorithm::SdMss(suite) => Ok(suite),
        other => Err(de::Error::custom(format_args!(
            "{other} is not an sd-MSS suite"
        ))),
    };
    Vec::deserialize(from)?.into_iter().map(suite).collect()
}

fn trust_anchors<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<TrustAnchor>, D::Error> {
    let mut anchors = Vec::new();
    for pem in Vec::<String>::deserialize(from)? {
        anchors.extend(TrustAnchor::from_pem(&pem).map_err(de::Error::custom)?);
    }
    Ok(anchors)
}
