//! `pqsk admin audit init|seal|export|verify`: the sealed log over the audit trail.

use std::fs::File;
use std::io::{BufReader, BufWriter, ErrorKind, IsTerminal, Read, Write, stderr, stdout};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use clap::{Subcommand, ValueEnum};
use encoding_rs_io::DecodeReaderBytes;
use humantime::format_duration;
use pqsk_audit::{Check, Checkpoint, Progress, Report, Sealer};
use pqsk_client::Fingerprint;
use pqsk_rp::Accounts;
use pqsk_rp::store::SqlStore;

use crate::admin::{time, with_store};
use crate::settings::{long_time, short_time};

const MAX_CHECKPOINT_LEN: u64 = 4096;

#[derive(Subcommand)]
pub(in crate::admin) enum Command {
    /// Make a sealing key, seal the events so far, and print the log's fingerprint
    Init {
        /// The folder for the key; keep it out of backups and snapshots
        #[arg(long, value_name = "DIR")]
        key: PathBuf,
        /// What signs the seals
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        scheme: Scheme,
        /// Replace any key in the folder, and then delete the seals of an older log
        #[arg(long)]
        replace: bool,
    },
    /// Seal new events until stopped
    Seal {
        /// The folder that `init` wrote
        #[arg(long, value_name = "DIR")]
        key: PathBuf,
        /// Delete seals that are older than this, and than 30 days [default: keep them all]
        #[arg(long, value_name = "TIME", value_parser = long_time)]
        retention: Option<Duration>,
        /// Seal though the clock has jumped ahead, or the last seal is over a day old
        #[arg(long, value_parser = BoolishValueParser::new())]
        accept_clock: bool,
    },
    /// Write the first key, the seals and the events to standard output
    Export {
        /// Leave out the events, and so all names
        #[arg(long)]
        seals_only: bool,
    },
    /// Check that nothing was changed, added or removed since it was sealed
    Verify(Verify),
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(in crate::admin) enum Scheme {
    /// Hash-based, like a key's identity
    #[default]
    Identity,
    /// MT-ANT, on lattices; its parameters are unreviewed
    Ant,
}

#[derive(clap::Args)]
pub(in crate::admin) struct Verify {
    /// As `init` printed it: SHA256:…
    fingerprint: Fingerprint,
    /// Check this export in place of the database
    #[arg(long, value_name = "EXPORT")]
    file: Option<PathBuf>,
    /// Accept an export that has no events, and so vouches for none
    #[arg(long, requires = "file")]
    seals_only: bool,
    /// Require the newest seal that the last run saw, and on success save the present one here
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// How old the newest seal, and an event that is not yet sealed, may be
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = short_time)]
    max_age: Duration,
    /// Older events and seals may be gone; choose less than the server's --audit-retention
    #[arg(long, value_name = "TIME", default_value = "399d", value_parser = long_time)]
    retention: Duration,
}

pub(in crate::admin) async fn run(command: Command, database: &str) -> Result<()> {
    match command {
        Command::Init {
            key,
            scheme,
            replace,
        } => {
            let scheme = match scheme {
                Scheme::Identity => pqsk_audit::Scheme::Identity,
                Scheme::Ant => pqsk_audit::Scheme::Ant,
            };
            let fingerprint = with_store(SqlStore::open_existing(database), async |store| {
                Accounts::open(store.clone()).await?;
                Ok(pqsk_audit::init(store.clone(), &key, scheme, replace).await?)
            });
            writeln!(stdout(), "{}", Fingerprint::from(fingerprint.await?))?;
            eprintln!(
                "That is the log's fingerprint. Keep it on another machine, and start the sealer."
            );
            Ok(())
        }
        Command::Seal {
            key,
            retention,
            accept_clock,
        } => {
            let _flush_on_exit = crate::serve::start_log();
            with_store(SqlStore::open_existing(database), async |store| {
                Accounts::open(store.clone()).await?;
                let sealer = Sealer::open(store.clone(), &key)?;
                // A service may have nobody reading its output.
                let _ = writeln!(
                    stdout(),
                    "Sealing {}",
                    Fingerprint::from(sealer.fingerprint())
                );
                match sealer
                    .retention(retention)
                    .accept_clock(accept_clock)
                    .run()
                    .await? {}
            })
            .await
        }
        Command::Export { seals_only } => {
            with_store(SqlStore::open_to_read(database), async |store| {
                let out = BufWriter::new(stdout());
                Ok(pqsk_audit::export(store.clone(), !seals_only, out).await?)
            })
            .await
        }
        Command::Verify(args) => verify(args, database).await,
    }
}

async fn verify(args: Verify, database: &str) -> Result<()> {
    let mut check = Check::new(args.fingerprint.into());
    (check.max_age, check.retention) = (args.max_age, args.retention);
    check.seals_only = args.seals_only;
    if let Some(path) = &args.checkpoint {
        let context = || format!("cannot read {}", path.display());
        check.checkpoint = read_checkpoint(path).with_context(context)?;
    }
    let mut screen = Screen::new();
    let observe = |progress| screen.show(progress);
    let report = match &args.file {
        Some(path) => {
            let file =
                File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            let file = BufReader::new(DecodeReaderBytes::new(file));
            pqsk_audit::verify_export(file, &check, observe).map_err(anyhow::Error::from)
        }
        None => {
            with_store(SqlStore::open_to_read(database), async |store| {
                Ok(pqsk_audit::verify(store.clone(), &check, observe).await?)
            })
            .await
        }
    };
    screen.clear();
    let Report {
        checkpoint,
        sealed_events,
        unsealed_events,
        ..
    } = report?;
    if let Some(path) = &args.checkpoint {
        let context = || format!("the log is sound, but cannot write {}", path.display());
        write_checkpoint(path, checkpoint).with_context(context)?;
    }
    let (number, date) = (checkpoint.number, time(checkpoint.seconds));
    let events = match sealed_events {
        Some(sealed) => {
            format!("Events that match their seals: {sealed}. Not yet sealed: {unsealed_events}.")
        }
        None => "No event was checked, as this export has only seals.".into(),
    };
    Ok(writeln!(
        stdout(),
        "ok: the log is sound up to seal {number} of {date}. {events}"
    )?)
}

fn read_checkpoint(path: &Path) -> Result<Option<Checkpoint>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let text = std::io::read_to_string(DecodeReaderBytes::new(file.take(MAX_CHECKPOINT_LEN)))?;
    Ok(Some(Checkpoint::from_json(&text)?))
}

fn write_checkpoint(path: &Path, checkpoint: Checkpoint) -> Result<()> {
    Ok(pqsk_durable::replace(
        path,
        checkpoint.to_json().as_bytes(),
    )?)
}

/// A line of progress on a terminal, under the events that were sealed late. Nothing that goes
/// wrong in printing them may change the verdict.
struct Screen {
    /// When the line was last drawn, if standard error is a terminal.
    drawn: Option<Instant>,
}

impl Screen {
    fn new() -> Self {
        let drawn = stderr().is_terminal().then(Instant::now);
        let screen = Self { drawn };
        screen.draw("Verifying");
        screen
    }

    fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Read { seals, events }
                if self
                    .drawn
                    .is_some_and(|at| at.elapsed() > Duration::from_millis(100)) =>
            {
                self.drawn = Some(Instant::now());
                self.draw(&format!("Verifying: {seals} seals, {events} events"));
            }
            Progress::Late { event, seal, delay } => {
                self.clear();
                let delay = format_duration(Duration::from_secs(delay));
                let _ = writeln!(
                    stdout(),
                    "late: event {event} was sealed after {delay}, in seal {seal}"
                );
            }
            _ => {}
        }
    }

    fn clear(&self) {
        self.draw("");
    }

    fn draw(&self, line: &str) {
        if self.drawn.is_some() {
            let _ = write!(stderr(), "\r{line}\x1b[K");
        }
    }
}
