//! What a site says about itself, and what it demands of keys.

use std::time::Duration;

use pq_sig::Suite;
use pqsk_rp_core::{Origin, TicketIssuer, TrustAnchor};
use serde_json::json;

use crate::{
    Algorithm, AttestationCaList, ConfigError, OnClone, PostQuantum, Requirement, Url, text,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The settings of a [`RelyingParty`](crate::RelyingParty).
///
/// ```
/// use pqsk_rp::{Config, PostQuantum, Requirement};
///
/// let mut config = Config::new(["https://login.example.com", "https://shop.example.com:8443"])?;
/// config.rp_id = "example.com".into();
/// config.policy.post_quantum = PostQuantum::PerAccount;
/// config.policy.user_verification = Requirement::Required;
/// config.check()?;
/// # Ok::<(), pqsk_rp::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The domain that credentials are bound to. Changing it orphans every one of them.
    pub rp_id: String,
    /// The name that browsers may show for the site.
    pub rp_name: String,
    /// The origins of the pages that run ceremonies. Scheme, host and port must all match.
    /// Browsers accept one outside the RP ID only if the RP ID's `/.well-known/webauthn` lists it.
    /// A browser extension's is `chrome-extension://ID`, and an Android application's is
    /// `android:apk-key-hash:HASH`.
    pub origins: Vec<Url>,
    /// The origins that may show those pages in a frame. None by default.
    pub top_origins: Vec<Url>,
    /// How long a ceremony may take. Five minutes by default.
    pub ceremony_timeout: Duration,
    /// How long a session lasts. Twelve hours by default.
    pub session_lifetime: Duration,
    /// How long the audit trail keeps an event. 400 days by default.
    pub audit_retention: Duration,
    /// Whether each sign-in is an event in the audit trail too. Off by default.
    pub audit_sign_ins: bool,
    /// How many unfinished registrations are kept, 50,000 by default. Past that the oldest give way,
    /// so a flood shortens the time that users have, and does not shut them out. Each replica can
    /// overshoot by a sixteenth. It also remembers at least this many refused sign-ins.
    pub max_ceremonies: u32,
    /// What the site demands of keys.
    pub policy: Policy,
}

impl Config {
    /// Default settings for a site at these origins. The RP ID is the host of the first page's
    /// origin. If there are only extensions and applications, set it yourself.
    pub fn new(origins: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ConfigError> {
        let origins = origins
            .into_iter()
            .map(|origin| parse_origin(origin.as_ref()));
        let origins = origins.collect::<Result<Vec<_>, _>>()?;
        let defaults = pqsk_rp_core::Config::new(&origins)?;
        Ok(Self {
            rp_id: defaults.rp_id,
            rp_name: defaults.rp_name,
            origins,
            top_origins: Vec::new(),
            ceremony_timeout: defaults.timeout,
            session_lifetime: DAY / 2,
            audit_retention: 400 * DAY,
            audit_sign_ins: false,
            max_ceremonies: 50_000,
            policy: Policy::default(),
        })
    }

    /// Checks the settings, as [`RelyingParty::new`](crate::RelyingParty::new) does.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.core().map(drop)
    }

    /// Checks the settings, and gives the core its share of them.
    pub(crate) fn core(&self) -> Result<pqsk_rp_core::RelyingParty, ConfigError> {
        let roots = self.policy.attestation_roots.as_ref();
        let demands = [
            (
                self.session_lifetime.is_zero(),
                "the session lifetime",
                "more than zero",
            ),
            (
                self.audit_retention.is_zero(),
                "the audit retention",
                "more than zero",
            ),
            (
                self.max_ceremonies == 0,
                "the cap on ceremonies",
                "more than zero",
            ),
            (
                roots.is_some_and(AttestationCaList::is_empty),
                "the list of roots",
                "one root or more",
            ),
        ];
        if let Some((_, setting, expected)) = demands.into_iter().find(|(unmet, ..)| *unmet) {
            return Err(ConfigError::OutOfRange { setting, expected });
        }
        let mut core = pqsk_rp_core::Config::new(&self.origins)?;
        core.rp_id.clone_from(&self.rp_id);
        core.rp_name.clone_from(&self.rp_name);
        core.top_origins = self.top_origins.iter().map(Url::to_string).collect();
        core.timeout = self.ceremony_timeout;
        core.policy = self.policy.core()?;
        pqsk_rp_core::RelyingParty::new(core)
    }
}

/// Reads an origin as people type it, with its host in any script.
fn parse_origin(text: &str) -> Result<Url, ConfigError> {
    let refuse = |problem| ConfigError::Origin {
        origin: text.to_owned(),
        problem,
    };
    let ascii = Url::parse(text).map_or_else(|_| text.to_owned(), String::from);
    match ascii.parse::<Origin>() {
        Ok(origin) => {
            Url::parse(&origin.to_string()).map_err(|_| refuse("its host is not a valid name"))
        }
        Err(ConfigError::Origin { problem, .. }) => Err(refuse(problem)),
        Err(error) => Err(error),
    }
}

/// What a site demands of keys.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Policy {
    /// Whether anyone may take a free user name. On by default. Turn it off on a site that has
    /// users of its own, and make accounts with [`Accounts::create`](crate::Accounts::create).
    pub open_registration: bool,
    /// The sd-MSS suites offered at registration, best first: all of them by default. A site that
    /// distrusts the backup tier lists only the pure ones. Existing credentials keep their suite.
    pub suites: Vec<Suite>,
    /// Whether to offer the first suite in the ES256 envelope too, which Firefox needs. On by default.
    pub envelope: bool,
    /// Who must use a post-quantum key.
    pub post_quantum: PostQuantum,
    /// Whether the key must check a PIN or a fingerprint. Preferred by default.
    pub user_verification: Requirement,
    /// Whether the key should store the credential, as usernameless sign-in needs. Discouraged by
    /// default, as that takes room on the key and makes Chromium ask for a PIN.
    pub discoverable: Requirement,
    /// What to do on a sign that a key was cloned or rolled back.
    pub on_clone: OnClone,
    /// Whether to skip writing the record while the key has shallow leaves left in the stored
    /// window. Each skip counts as a lost response, is missing from the key's history, and leaves a
    /// rollback across it unnoticed. Off by default.
    pub lazy_commits: bool,
    /// If set, a new credential needs an attestation that leads to one of these certificates: a
    /// root, an intermediate, or the attestation certificate itself.
    pub attestation_roots: Option<AttestationCaList>,
    /// If there are any, a new credential needs an unspent ticket of one of these issuers, or else
    /// an attestation under the roots. See `docs/attestation.md`.
    pub ticket_issuers: Vec<TicketIssuer>,
}

impl Default for Policy {
    fn default() -> Self {
        let core = pqsk_rp_core::Policy::default();
        Self {
            open_registration: true,
            suites: core.suites,
            envelope: core.envelope,
            post_quantum: PostQuantum::Optional,
            user_verification: core.user_verification,
            discoverable: core.discoverable,
            on_clone: core.on_clone,
            lazy_commits: false,
            attestation_roots: None,
            ticket_issuers: Vec::new(),
        }
    }
}

impl Policy {
    /// Adds every certificate in a PEM file to [`attestation_roots`](Self::attestation_roots).
    pub fn trust_roots_pem(&mut self, pem: &str) -> Result<(), ConfigError> {
        let mut roots = self.attestation_roots.clone().unwrap_or_default();
        for (number, anchor) in (1..).zip(TrustAnchor::from_pem(pem)?) {
            // Deserialising is webauthn-rs's only way from DER to a root for every model.
            let root = json!({"ca": text::b64(anchor.der()), "aaguids": {}, "blanket_allow": true});
            let root = serde_json::from_value(root).map_err(|_| ConfigError::Root(number))?;
            roots.insert(root).map_err(|_| ConfigError::Root(number))?;
        }
        self.attestation_roots = Some(roots);
        Ok(())
    }

    /// Whether `algorithm` will do for an account that has, or has not, had a post-quantum key.
    pub(crate) fn accepts(&self, algorithm: Algorithm, account_is_post_quantum: bool) -> bool {
        algorithm.is_post_quantum() || !self.post_quantum.applies(account_is_post_quantum)
    }

    fn core(&self) -> Result<pqsk_rp_core::Policy, ConfigError> {
        let mut core = pqsk_rp_core::Policy::default();
        core.suites.clone_from(&self.suites);
        core.envelope = self.envelope;
        core.require_post_quantum = self.post_quantum == PostQuantum::Required;
        core.user_verification = self.user_verification;
        core.discoverable = self.discoverable;
        core.on_clone = self.on_clone;
        core.ticket_issuers.clone_from(&self.ticket_issuers);
        let roots = self
            .attestation_roots
            .iter()
            .flat_map(|roots| roots.cas().values());
        for (number, root) in (1..).zip(roots) {
            let der = json!(root)["ca"].as_str().and_then(text::from_b64);
            let anchor = TrustAnchor::from_der(&der.ok_or(ConfigError::Root(number))?)?;
            core.trust_anchors.push(match root.blanket_allow() {
                true => anchor,
                false => {
                    anchor.for_models(root.aaguids().keys().map(|aaguid| aaguid.into_bytes()))?
                }
            });
        }
        Ok(core)
    }
}
