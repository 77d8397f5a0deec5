//! What a site says about itself, and what it demands of keys.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use pqsk_rp_core::{Algorithm, ConfigError, Origin, PostQuantum, TrustAnchor};
use url::Url;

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
    guards_applications: bool,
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
        let mut config = Self {
            rp_id: defaults.rp_id,
            rp_name: defaults.rp_name,
            origins,
            top_origins: Vec::new(),
            guards_applications: false,
            ceremony_timeout: defaults.timeout,
            session_lifetime: DAY / 2,
            audit_retention: 400 * DAY,
            audit_sign_ins: false,
            max_ceremonies: 50_000,
            policy: Policy::default(),
        };
        let is_trial = config.is_trial();
        (
            config.policy.open_registration,
            config.policy.verify_new_keys,
        ) = (is_trial, !is_trial);
        Ok(config)
    }

    /// Says that applications stand behind the site, which ends a [trial](Self::is_trial) and its
    /// defaults. Loosen the policy after this call, if at all.
    pub fn guard_applications(&mut self) {
        if self.is_trial() {
            (self.policy.open_registration, self.policy.verify_new_keys) = (false, true);
        }
        self.guards_applications = true;
    }

    /// Whether this is a trial server: it has only `localhost` origins, and guards no application.
    /// Only then do the defaults let anyone register, and with any key.
    pub fn is_trial(&self) -> bool {
        let is_local = |host: &str| host.rsplit('.').next() == Some("localhost");
        !self.guards_applications
            && (self.origins.iter()).all(|url| url.host_str().is_some_and(is_local))
    }

    /// Checks the settings, as [`RelyingParty::new`](crate::RelyingParty::new) does.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.core().map(drop)
    }

    /// Checks the settings, and gives the core its share of them.
    pub(crate) fn core(&self) -> Result<pqsk_rp_core::RelyingParty, ConfigError> {
        for (is_zero, setting) in [
            (self.session_lifetime.is_zero(), "the session lifetime"),
            (self.audit_retention.is_zero(), "the audit retention"),
            (self.max_ceremonies == 0, "the cap on ceremonies"),
        ] {
            if is_zero {
                let expected = "more than zero";
                return Err(ConfigError::OutOfRange { setting, expected });
            }
        }
        let mut core = pqsk_rp_core::Config::new(&self.origins)?;
        core.rp_id.clone_from(&self.rp_id);
        core.rp_name.clone_from(&self.rp_name);
        core.top_origins = self.top_origins.iter().map(Url::to_string).collect();
        core.timeout = self.ceremony_timeout;
        core.policy = self.policy.for_core()?;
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

/// What a site demands of keys: [the core's policy](pqsk_rp_core::Policy), whose fields are reached
/// through this one, and the rules that need accounts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Policy {
    core: pqsk_rp_core::Policy,
    /// Whether anyone may take a free user name, `admin` included. Off but for a
    /// [trial](Config::is_trial): make accounts with [`Accounts::create`](crate::Accounts::create).
    pub open_registration: bool,
    /// Whether registration closes while the store has an OpenID Connect client, which can be added
    /// at any time. Off by default. `pqsk serve` turns it on, but for `--open-registration`.
    pub clients_close_registration: bool,
    /// Whether a new key must check a PIN or a fingerprint, where `user_verification` only prefers
    /// that. On but for a trial. Keys that are already registered are not affected.
    pub verify_new_keys: bool,
    /// Who must use a post-quantum key. The core's `require_post_quantum` makes that everybody.
    pub post_quantum: PostQuantum,
    /// Whether to skip writing the record while the key has shallow leaves left in the stored
    /// window. Each skip counts as a lost response, is missing from the key's history, and leaves a
    /// rollback across it unnoticed. Off by default.
    pub lazy_commits: bool,
    /// If set, a new credential needs an attestation that leads to one of these certificates, or
    /// to one of the core's `trust_anchors`.
    pub attestation_roots: Option<Vec<TrustAnchor>>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            core: pqsk_rp_core::Policy::default(),
            open_registration: false,
            clients_close_registration: false,
            verify_new_keys: true,
            post_quantum: PostQuantum::Optional,
            lazy_commits: false,
            attestation_roots: None,
        }
    }
}

impl Policy {
    /// Adds every certificate in a PEM file to [`attestation_roots`](Self::attestation_roots).
    pub fn trust_roots_pem(&mut self, pem: &str) -> Result<(), ConfigError> {
        let roots = TrustAnchor::from_pem(pem)?;
        self.attestation_roots.get_or_insert_default().extend(roots);
        Ok(())
    }

    /// Whether an account that has, or has never, had a post-quantum key must use one.
    pub(crate) fn demands_post_quantum(&self, account_has_had_one: bool) -> bool {
        self.require_post_quantum || self.post_quantum.applies(account_has_had_one)
    }

    /// Whether `algorithm` will do for such an account.
    pub(crate) fn accepts(&self, algorithm: Algorithm, account_has_had_one: bool) -> bool {
        algorithm.is_post_quantum() || !self.demands_post_quantum(account_has_had_one)
    }

    fn for_core(&self) -> Result<pqsk_rp_core::Policy, ConfigError> {
        if self.attestation_roots.as_ref().is_some_and(Vec::is_empty) {
            let (setting, expected) = ("the list of roots", "one root or more");
            return Err(ConfigError::OutOfRange { setting, expected });
        }
        let mut core = self.core.clone();
        core.require_post_quantum = self.demands_post_quantum(false);
        let roots = self.attestation_roots.iter().flatten();
        core.trust_anchors.extend(roots.cloned());
        Ok(core)
    }
}

impl Deref for Policy {
    type Target = pqsk_rp_core::Policy;

    fn deref(&self) -> &Self::Target {
        &self.core
    }
}

impl DerefMut for Policy {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.core
    }
}
