//! What a site says about itself, and what it demands of keys.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use pq_sig::Suite;

use crate::{Algorithm, AttestationCaList, Url};

const MINUTE: Duration = Duration::from_secs(60);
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
    /// How many unfinished ceremonies are kept, 50,000 by default. Past that the oldest give way,
    /// so a flood shortens the time that users have, and does not shut them out. Each replica can
    /// overshoot by a sixteenth.
    pub max_ceremonies: u32,
    /// What the site demands of keys.
    pub policy: Policy,
}

impl Config {
    /// Default settings for a site at these origins. The RP ID is the host of the first.
    pub fn new(origins: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, ConfigError> {
        let origins = origins
            .into_iter()
            .map(|origin| parse_origin(origin.as_ref()));
        let origins = origins.collect::<Result<Vec<_>, _>>()?;
        let rp_id = origins
            .iter()
            .find_map(Url::domain)
            .ok_or(ConfigError::NoOrigin)?
            .to_owned();
        Ok(Self {
            rp_name: rp_id.clone(),
            rp_id,
            origins,
            top_origins: Vec::new(),
            ceremony_timeout: 5 * MINUTE,
            session_lifetime: DAY / 2,
            audit_retention: 400 * DAY,
            audit_sign_ins: false,
            max_ceremonies: 50_000,
            policy: Policy::default(),
        })
    }

    /// Checks the settings, as [`RelyingParty::new`](crate::RelyingParty::new) does.
    pub fn check(&self) -> Result<(), ConfigError> {
        for origin in self.origins.iter().chain(&self.top_origins) {
            parse_origin(origin.as_str())?;
        }
        // One is enough, because WebAuthn's related origins may lie under other domains.
        let under_rp_id = |host: &str| {
            host.strip_suffix(&self.rp_id)
                .is_some_and(|sub| sub.is_empty() || sub.ends_with('.'))
        };
        if self.rp_id.is_empty() || !self.origins.iter().filter_map(Url::domain).any(under_rp_id) {
            return Err(ConfigError::RpId(self.rp_id.clone()));
        }
        let roots = self.policy.attestation_roots.as_ref();
        // Only the public suffix list could tell that `co.uk` is as bad as `com`.
        let is_top_level = !self.rp_id.trim_end_matches('.').contains('.')
            && self.rp_id != "localhost"
            && !self
                .origins
                .iter()
                .filter_map(Url::domain)
                .any(|host| host == self.rp_id);
        let demands = [
            (
                !is_top_level,
                "the RP ID",
                "a domain such as example.com, and not a top-level one",
            ),
            (
                !self.ceremony_timeout.is_zero(),
                "the ceremony timeout",
                "more than zero",
            ),
            (
                self.ceremony_timeout <= DAY,
                "the ceremony timeout",
                "at most a day",
            ),
            (
                !self.session_lifetime.is_zero(),
                "the session lifetime",
                "more than zero",
            ),
            (
                !self.audit_retention.is_zero(),
                "the audit retention",
                "more than zero",
            ),
            (
                self.max_ceremonies > 0,
                "the cap on ceremonies",
                "more than zero",
            ),
            (
                !self.policy.suites.is_empty(),
                "the list of suites",
                "one suite or more",
            ),
            (
                roots.is_none_or(|roots| !roots.is_empty()),
                "the list of roots",
                "one root or more",
            ),
        ];
        match demands.into_iter().find(|(met, ..)| !met) {
            Some((_, setting, expected)) => Err(ConfigError::OutOfRange { setting, expected }),
            None => Ok(()),
        }
    }
}

/// Reads an origin at which WebAuthn can run.
pub(crate) fn parse_origin(text: &str) -> Result<Url, ConfigError> {
    let refuse = |problem| {
        Err(ConfigError::Origin {
            origin: text.to_owned(),
            problem,
        })
    };
    let url = match Url::parse(text) {
        // An Android application's origin is a hash of its signing certificate.
        Ok(url) if url.scheme() == "android" => return Ok(url),
        Ok(url) if matches!(url.scheme(), "https" | "http") => url,
        _ => return refuse("it must look like https://example.com or http://localhost:8080"),
    };
    let Some(host) = url.domain() else {
        return refuse("WebAuthn needs a host name, such as localhost, and not an IP address");
    };
    if host.contains('*') {
        return refuse("it cannot hold a wildcard, so list each origin");
    }
    if url.scheme() == "http" && host != "localhost" && !host.ends_with(".localhost") {
        return refuse("browsers allow WebAuthn over plain http only on localhost");
    }
    if url.as_str().strip_suffix('/') != Some(&url.origin().ascii_serialization()) {
        return refuse("it must have a scheme, a host, perhaps a port, and nothing else");
    }
    Ok(url)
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
    /// If set, a new credential needs an attestation that leads to one of these roots.
    pub attestation_roots: Option<AttestationCaList>,
}

impl Default for Policy {
    fn default() -> Self {
        let others = Suite::ALL
            .iter()
            .copied()
            .filter(|&suite| suite != Suite::DEFAULT);
        Self {
            open_registration: true,
            suites: [Suite::DEFAULT].into_iter().chain(others).collect(),
            envelope: true,
            post_quantum: PostQuantum::Optional,
            user_verification: Requirement::Preferred,
            discoverable: Requirement::Discouraged,
            on_clone: OnClone::Report,
            lazy_commits: false,
            attestation_roots: None,
        }
    }
}

impl Policy {
    /// Adds every certificate in a PEM file to [`attestation_roots`](Self::attestation_roots).
    pub fn trust_roots_pem(&mut self, pem: &str) -> Result<(), ConfigError> {
        const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
        const END: &str = "-----END CERTIFICATE-----";
        if !pem.contains(BEGIN) {
            return Err(ConfigError::NoRoot);
        }
        let mut roots = self.attestation_roots.clone().unwrap_or_default();
        for (index, block) in pem.split(BEGIN).skip(1).enumerate() {
            // The parser takes only the strict form of RFC 7468, which editors and mail do not keep.
            let body: Vec<char> = (block.split(END).next().unwrap_or_default().chars())
                .filter(|c| !c.is_whitespace())
                .collect();
            let lines: Vec<String> = body.chunks(64).map(String::from_iter).collect();
            let strict = format!("{BEGIN}\n{}\n{END}\n", lines.join("\n"));
            let root = AttestationCaList::try_from(strict.as_bytes());
            roots.union(&root.map_err(|_| ConfigError::Root(index + 1))?);
        }
        self.attestation_roots = Some(roots);
        Ok(())
    }

    pub(crate) fn first_suite(&self) -> Suite {
        self.suites.first().copied().unwrap_or(Suite::DEFAULT)
    }

    /// Whether `algorithm` will do for an account that has, or has not, had a post-quantum key.
    pub(crate) fn accepts(&self, algorithm: Algorithm, account_is_post_quantum: bool) -> bool {
        algorithm.is_post_quantum()
            || match self.post_quantum {
                PostQuantum::Optional => true,
                PostQuantum::PerAccount => !account_is_post_quantum,
                PostQuantum::Required => false,
            }
    }
}

/// Defines a setting that is one of a few words, with its `Display` and `FromStr`.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl FromStr for $name {
            type Err = ConfigError;

            fn from_str(text: &str) -> Result<Self, ConfigError> {
                match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(ConfigError::Choice { given: text.to_owned(), choices: &[$($word),+] }),
                }
            }
        }
    };
}

choice! {
    /// Who must use a post-quantum key. It governs registration, sign-in and open sessions alike.
    PostQuantum {
        /// Nobody: any key will do.
        Optional = "optional",
        /// Every account that has ever had one. Removing that key does not lift the demand, so
        /// nobody can downgrade the account.
        PerAccount = "per-account",
        /// Everybody.
        Required = "required",
    }
}

choice! {
    /// How much a site wants something of a key, in WebAuthn's words.
    Requirement {
        /// Better without it.
        Discouraged = "discouraged",
        /// Wanted, if the key can.
        Preferred = "preferred",
        /// The ceremony fails without it.
        Required = "required",
    }
}

choice! {
    /// What to do when a valid signature suggests that its key was cloned or rolled back.
    ///
    /// The signs are a new sd-MSS epoch for any reason but lost state, and an ordinary key's
    /// counter failing to rise. A suspended credential stays so until
    /// [`Accounts::unsuspend`](crate::Accounts::unsuspend).
    OnClone {
        /// Accept the sign-in, and say so in the result and the audit trail.
        Report = "report",
        /// Suspend the credential.
        Suspend = "suspend",
        /// Suspend it on lost state too. A thief can claim that reason, but so does an honest key
        /// that has evicted a credential's record to make room.
        SuspendOnNewEpoch = "suspend-on-new-epoch",
    }
}

/// A setting that cannot work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// No web origin was given.
    #[error("at least one origin is needed, such as https://example.com")]
    NoOrigin,
    /// WebAuthn cannot run at this origin.
    #[error("{origin:?} is not a usable origin: {problem}")]
    Origin {
        /// The origin as it was given.
        origin: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// No origin lies under this RP ID.
    #[error("the RP ID {0:?} must be the host of an origin, or a domain above it, in lower case")]
    RpId(String),
    /// A setting is too small or too large.
    #[error("{setting} must be {expected}")]
    OutOfRange {
        /// Which setting.
        setting: &'static str,
        /// What it may be.
        expected: &'static str,
    },
    /// A word is not one of the choices.
    #[error("{given:?} is not one of {}", choices.join(", "))]
    Choice {
        /// The word as it was given.
        given: String,
        /// The words that are understood.
        choices: &'static [&'static str],
    },
    /// The attestation roots hold no certificate.
    #[error("the attestation roots must be PEM text, but have no line -----BEGIN CERTIFICATE-----")]
    NoRoot,
    /// This attestation root, counting from 1, cannot be read.
    #[error("attestation root number {0} is not a valid X.509 certificate")]
    Root(usize),
}
