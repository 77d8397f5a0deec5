//! The flags of `pqsk serve`, and the relying party's settings that they make.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use clap::value_parser;
use pqsk_oidc::SecretFile;
use pqsk_rp::http::{Api, IpNet};
use pqsk_rp::server::Logo;
use pqsk_rp::store::SqlStore;
use pqsk_rp::{Config, OnClone, PostQuantum, Requirement, Suite};

use super::log::Monitoring;
use super::sealer::Audit;
use crate::attest::read_issuer;
use crate::settings::{DEFAULT_DATABASE, long_time, short_time};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to answer plain HTTP; port 0 picks a free one
    #[arg(long, env = "PQSK_LISTEN", value_name = "ADDR:PORT", default_value = "127.0.0.1:8080", value_parser = socket_address)]
    pub(super) listen: SocketAddr,
    /// The site's address as browsers see it; repeat for several [default: http://localhost:PORT]
    #[arg(long, env = "PQSK_ORIGIN", value_name = "URL", value_delimiter = ',')]
    origin: Vec<String>,
    /// sqlite:FILE or postgres://USER@HOST/DATABASE
    #[arg(long, env = "PQSK_DATABASE", value_name = "URL", default_value = DEFAULT_DATABASE, hide_env_values = true)]
    pub(super) database: String,
    /// The domain that credentials belong to, for good [default: the first origin's host]
    #[arg(long, env = "PQSK_RP_ID", value_name = "DOMAIN")]
    rp_id: Option<String>,
    /// The site's name on the page and in browsers' prompts
    #[arg(long, env = "PQSK_RP_NAME", value_name = "TEXT")]
    rp_name: Option<String>,
    /// A picture beside that name: PNG, JPEG, WebP or SVG, of at most 256 KiB
    #[arg(long, env = "PQSK_LOGO", value_name = "FILE")]
    logo: Option<PathBuf>,
    /// A site that may show the page in a frame; repeat for several
    #[arg(
        long,
        env = "PQSK_TOP_ORIGIN",
        value_name = "URL",
        value_delimiter = ','
    )]
    top_origin: Vec<String>,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    pub(super) applications: Applications,
    #[command(flatten)]
    pub(super) limits: Limits,
    #[command(flatten)]
    pub(super) audit: Audit,
    #[command(flatten)]
    pub(super) monitoring: Monitoring,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Policy")]
struct Policy {
    /// Let anyone take a free user name, admin included [default: only on localhost, with no application]
    #[arg(long, env = "PQSK_OPEN_REGISTRATION", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    open_registration: Option<bool>,
    /// Close registration there too; `pqsk admin enrol --new` makes accounts
    #[arg(long, env = "PQSK_CLOSED_REGISTRATION", value_parser = BoolishValueParser::new())]
    closed_registration: bool,
    /// An sd-MSS suite to offer, best first; repeat for several [default: all but the pure ones, sdmss-128 first]
    #[arg(long, env = "PQSK_SUITE", value_name = "NAME", value_delimiter = ',', value_parser = |name: &str| name.trim().parse::<Suite>())]
    suite: Vec<Suite>,
    /// Who must use a post-quantum key: optional, per-account (once it has one) or required
    #[arg(
        long,
        env = "PQSK_POST_QUANTUM",
        value_name = "RULE",
        default_value = "optional"
    )]
    post_quantum: PostQuantum,
    /// Whether to ask for a PIN or a fingerprint: discouraged, preferred or required [default: preferred, and required of new keys unless on localhost with no application]
    #[arg(long, env = "PQSK_USER_VERIFICATION", value_name = "RULE")]
    user_verification: Option<Requirement>,
    /// Whether new keys should work without a user name: discouraged, preferred or required
    #[arg(
        long,
        env = "PQSK_DISCOVERABLE",
        value_name = "RULE",
        default_value = "discouraged"
    )]
    discoverable: Requirement,
    /// What signs of a clone lead to: refuse (a counter that did not rise), report, suspend or suspend-on-new-epoch
    #[arg(
        long,
        env = "PQSK_ON_CLONE",
        value_name = "RULE",
        default_value = "refuse"
    )]
    on_clone: OnClone,
    /// Register only keys whose attestation leads to a certificate in this PEM file
    #[arg(long, env = "PQSK_ATTESTATION_ROOTS", value_name = "FILE")]
    attestation_roots: Option<PathBuf>,
    /// Register only keys with a ticket of this issuer from `pqsk attest init`, or attested under those roots; repeat for several
    #[arg(
        long,
        env = "PQSK_TICKET_ISSUER",
        value_name = "FILE",
        value_delimiter = ','
    )]
    ticket_issuer: Vec<PathBuf>,
    /// Skip the record's update where the protocol allows; this weakens the defence against a rolled-back key
    #[arg(long, env = "PQSK_LAZY_COMMITS", value_parser = BoolishValueParser::new())]
    lazy_commits: bool,
    /// Do not offer sd-MSS inside an ES256 envelope, which Firefox needs
    #[arg(long, env = "PQSK_NO_ENVELOPE", value_parser = BoolishValueParser::new())]
    no_envelope: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Applications")]
pub(super) struct Applications {
    /// An application behind the gate, which the page may return users to; repeat for several
    #[arg(
        long,
        env = "PQSK_GATE_ORIGIN",
        value_name = "URL",
        value_delimiter = ','
    )]
    gate_origin: Vec<String>,
    /// Give this domain a cookie that only the gate accepts, for applications on other hosts
    #[arg(long, env = "PQSK_GATE_DOMAIN", value_name = "DOMAIN")]
    pub(super) gate_domain: Option<String>,
    /// Open /api/backend to whoever sends the token in this file
    #[arg(long, env = "PQSK_BACKEND_TOKEN_FILE", value_name = "FILE")]
    backend_token_file: Option<PathBuf>,
    /// One line of random text that seals OpenID Connect's keys; give all replicas the same [default: for SQLite, DATABASE.secret, made when needed]
    #[arg(long, env = "PQSK_SECRET_FILE", value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(super) struct Limits {
    /// Requests a minute from one client; 0 turns the limit off
    #[arg(long, env = "PQSK_RATE_LIMIT", value_name = "PER_MINUTE", default_value_t = Api::DEFAULT_RATE_LIMIT)]
    pub(super) rate_limit: u32,
    /// The address or network of a proxy whose X-Forwarded-For names the client; repeat for several
    #[arg(long, env = "PQSK_TRUSTED_PROXY", value_name = "CIDR", value_delimiter = ',', value_parser = network)]
    pub(super) trusted_proxy: Vec<IpNet>,
    /// How long a ceremony may take
    #[arg(long, env = "PQSK_CEREMONY_TIMEOUT", value_name = "TIME", default_value = "5m", value_parser = short_time)]
    ceremony_timeout: Duration,
    /// How long a sign-in lasts
    #[arg(long, env = "PQSK_SESSION_LIFETIME", value_name = "TIME", default_value = "12h", value_parser = short_time)]
    session_lifetime: Duration,
    /// How long the audit trail keeps an event
    #[arg(long, env = "PQSK_AUDIT_RETENTION", value_name = "TIME", default_value = "400d", value_parser = long_time)]
    audit_retention: Duration,
    /// Unfinished registrations to keep; past that the oldest give way
    #[arg(long, env = "PQSK_MAX_CEREMONIES", value_name = "COUNT", default_value_t = 50_000, value_parser = value_parser!(u32).range(1..))]
    max_ceremonies: u32,
}

impl Args {
    pub(super) fn config(&self, port: u16) -> Result<Config> {
        let local = format!("http://localhost:{port}");
        let mut origins = Vec::from_iter(entries(&self.origin));
        if origins.is_empty() {
            origins.push(&local);
        }
        let mut config = Config::new(origins)?;
        config.rp_id = self.rp_id.clone().unwrap_or(config.rp_id);
        config.rp_name = self.rp_name.clone().unwrap_or(config.rp_name);
        for origin in entries(&self.top_origin) {
            config.top_origins.extend(Config::new([origin])?.origins);
        }
        let gate = &self.applications;
        if gate.gate_origins().next().is_some() || gate.gate_domain.is_some() {
            config.guard_applications();
        }
        config.ceremony_timeout = self.limits.ceremony_timeout;
        config.session_lifetime = self.limits.session_lifetime;
        config.audit_retention = self.limits.audit_retention;
        config.audit_sign_ins = self.audit.audit_sign_ins;
        config.max_ceremonies = self.limits.max_ceremonies;

        let (policy, flags) = (&mut config.policy, &self.policy);
        if !flags.suite.is_empty() {
            policy.suites.clone_from(&flags.suite);
        }
        ensure!(
            !(flags.open_registration == Some(true) && flags.closed_registration),
            "--open-registration and --closed-registration contradict each other"
        );
        policy.open_registration = flags.open_registration.unwrap_or(policy.open_registration);
        policy.open_registration &= !flags.closed_registration;
        policy.clients_close_registration = flags.open_registration != Some(true);
        policy.post_quantum = flags.post_quantum;
        if let Some(rule) = flags.user_verification {
            (policy.user_verification, policy.verify_new_keys) = (rule, false);
        }
        policy.discoverable = flags.discoverable;
        policy.on_clone = flags.on_clone;
        policy.lazy_commits = flags.lazy_commits;
        policy.envelope = !flags.no_envelope;
        if let Some(path) = &flags.attestation_roots {
            let context = || format!("cannot read attestation roots from {}", path.display());
            let pem = read_text(path).with_context(context)?;
            policy.trust_roots_pem(&pem).with_context(context)?;
        }
        for path in &flags.ticket_issuer {
            policy.ticket_issuers.push(read_issuer(path)?);
        }
        config.check()?;
        Ok(config)
    }

    pub(super) fn logo(&self) -> Result<Option<Logo>> {
        let read = |path| -> Result<Logo> {
            let (mut image, enough) = (Vec::new(), Logo::MAX_BYTES as u64 + 1);
            File::open(path)?.take(enough).read_to_end(&mut image)?;
            Ok(Logo::new(image)?)
        };
        let logo = (self.logo.as_ref())
            .map(|path| read(path).with_context(|| format!("cannot use {}", path.display())));
        logo.transpose()
    }
}

impl Applications {
    pub(super) fn gate_origins(&self) -> impl Iterator<Item = &str> {
        entries(&self.gate_origin)
    }

    pub(super) fn secret_file(&self, database: &str) -> Result<SecretFile> {
        Ok(match (&self.secret_file, SqlStore::file_of(database)) {
            (Some(path), _) => SecretFile::given(path)?,
            (None, Some(database)) => SecretFile::own(database.with_added_extension("secret")),
            (None, None) => SecretFile::default(),
        })
    }

    pub(super) fn backend_token(&self) -> Result<Option<String>> {
        let Some(path) = &self.backend_token_file else {
            return Ok(None);
        };
        let text = read_text(path)
            .with_context(|| format!("cannot read the backend's token from {}", path.display()))?;
        Ok(Some(text.trim().to_owned()))
    }
}

fn read_text(path: &Path) -> std::io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.into())
}

/// The entries of a list that may have spaces and a comma too many.
fn entries(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter()
        .map(|entry| entry.trim())
        .filter(|entry| !entry.is_empty())
}

pub(super) fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().replacen("localhost:", "127.0.0.1:", 1);
    text.parse()
        .map_err(|_| "expected an address and a port, such as 127.0.0.1:8080 or [::]:8080")
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "expected an address or a network, such as 127.0.0.1 or 10.0.0.0/8")
}
