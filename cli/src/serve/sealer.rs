//! The audit trail's sealer inside `pqsk serve`. Whatever becomes of it, sign-ins go on.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use pqsk_audit::{Error, Sealer};
use pqsk_rp::store::SqlStore;

const RETRY: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Audit trail")]
pub(super) struct Audit {
    /// Seal the audit trail with the key that `pqsk admin audit init` made in this folder
    #[arg(long, env = "PQSK_AUDIT_KEY", value_name = "DIR")]
    audit_key: Option<PathBuf>,
    /// Record each sign-in as an event too
    #[arg(long, env = "PQSK_AUDIT_SIGN_INS", value_parser = BoolishValueParser::new())]
    pub(super) audit_sign_ins: bool,
    /// Seal though the clock has jumped ahead, or the last seal is over a day old
    #[arg(long, env = "PQSK_ACCEPT_CLOCK", value_parser = BoolishValueParser::new())]
    accept_clock: bool,
}

impl Audit {
    /// Starts the sealer on a thread of its own, since it waits for its disk. Only a folder without
    /// a key, which is a slip in the settings, stops the server's start.
    pub(super) fn start(&self, store: SqlStore, retention: Duration) -> Result<()> {
        let (Some(folder), accept_clock) = (self.audit_key.clone(), self.accept_clock) else {
            return Ok(());
        };
        let open = move || Sealer::open(store.clone(), &folder);
        let mut sealer = match open() {
            Err(error @ Error::NoKey(_)) => return Err(error.into()),
            sealer => sealer,
        };
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new()
            .name("sealer".into())
            .spawn(move || {
                loop {
                    let Err(error) = sealer.and_then(|sealer| {
                        let sealer = sealer.retention(Some(retention)).accept_clock(accept_clock);
                        runtime.block_on(sealer.run())
                    });
                    let error: &dyn std::error::Error = &error;
                    tracing::error!(error, "this server is not sealing the audit trail");
                    std::thread::sleep(RETRY);
                    sealer = open();
                }
            })?;
        Ok(())
    }
}
