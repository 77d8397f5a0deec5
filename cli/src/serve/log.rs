//! The server's log, and what it says at the start.

use std::io::{self, BufWriter, IsTerminal, Stderr, Write, stderr};
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use clap::{CommandFactory, ValueEnum};
use humantime::format_duration;
use pqsk_rp::Config;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use super::args::{Limits, socket_address};
use crate::{Cli, settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Monitoring")]
pub(super) struct Monitoring {
    /// Serve /metrics for Prometheus here
    #[arg(long, env = "PQSK_METRICS_LISTEN", value_name = "ADDR:PORT", value_parser = socket_address)]
    pub(super) metrics_listen: Option<SocketAddr>,
    /// The form of the log on standard error [default: text on a terminal, otherwise json]
    #[arg(
        long,
        env = "PQSK_LOG_FORMAT",
        value_name = "FORMAT",
        ignore_case = true
    )]
    log_format: Option<LogFormat>,
    /// off, error, warn, info or debug
    #[arg(
        long,
        env = "PQSK_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// The same log with the default settings, for the sealer as a service of its own.
pub(crate) fn start_plain() -> WorkerGuard {
    start(&Monitoring {
        metrics_listen: None,
        log_format: None,
        log_level: LevelFilter::INFO,
    })
}

/// Rests after each batch of lines. A busy server's lines then gather in the queue, where each would
/// otherwise wake a thread and make a system call.
struct Batches(BufWriter<Stderr>);

/// A pipe keeps a write of this size whole, whoever else writes to it.
const PIPE_BUF: usize = 4096;

impl Write for Batches {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0
            .flush()
            .map(|()| thread::sleep(Duration::from_millis(5)))
    }
}

/// Lines wait in a bounded queue, so a stalled reader of the log costs lines and not sign-ins.
pub(super) fn start(flags: &Monitoring) -> WorkerGuard {
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(8192)
        .finish(Batches(BufWriter::with_capacity(PIPE_BUF, stderr())));
    let terminal = stderr().is_terminal();
    let lines = fmt::layer().with_writer(queue);
    let lines = match flags.log_format.unwrap_or(if terminal {
        LogFormat::Text
    } else {
        LogFormat::Json
    }) {
        LogFormat::Text if terminal => lines.boxed(),
        LogFormat::Text => lines.with_ansi(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Dependencies stay silent at every level, as some of them log whole credentials.
    let ours = Targets::new().with_target("pqsk", flags.log_level);
    tracing_subscriber::registry().with(lines).with(ours).init();
    guard
}

/// A misspelt variable would otherwise leave its setting at the default, in silence.
pub(super) fn unknown_variables() {
    for (variable, did_you_mean) in settings::unknown_variables(&Cli::command()) {
        tracing::warn!(
            variable,
            did_you_mean,
            "this variable is not a setting, and is ignored"
        );
    }
}

pub(super) fn policy(config: &Config, limits: &Limits) {
    fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
        Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
    }
    let policy = &config.policy;
    tracing::info!(
        registration = if policy.open_registration { "open" } else { "closed" },
        post_quantum = %policy.post_quantum,
        user_verification = %policy.user_verification,
        verify_new_keys = policy.verify_new_keys,
        discoverable = %policy.discoverable,
        on_clone = %policy.on_clone,
        suites = list(policy.suites.iter().map(|suite| suite.name())),
        envelope = policy.envelope,
        lazy_commits = policy.lazy_commits,
        attestation_required = policy.attestation_roots.is_some() || !policy.ticket_issuers.is_empty(),
        ticket_issuers = list(&policy.ticket_issuers),
        origins = list(&config.origins),
        ceremony_timeout = %format_duration(config.ceremony_timeout),
        session_lifetime = %format_duration(config.session_lifetime),
        audit_retention = %format_duration(config.audit_retention),
        rate_limit = limits.rate_limit,
        trusted_proxies = list(&limits.trusted_proxy),
        "policy in force"
    );
}
