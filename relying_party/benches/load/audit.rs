//! The sealed audit trail: starting one, and what verifying it costs.

use std::io::read_to_string;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::server::peak_memory;

/// A log, whose key is deleted when this is dropped.
pub struct Log {
    pqsk: PathBuf,
    database: String,
    folder: TempDir,
    fingerprint: String,
}

impl Log {
    pub fn start(pqsk: &Path, database: &str) -> Result<Self> {
        let mut log = Self {
            pqsk: pqsk.into(),
            database: database.into(),
            folder: TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?,
            fingerprint: String::new(),
        };
        let init = log.audit("init").arg("--key").arg(log.key()).output()?;
        ensure!(init.status.success(), "{init:?}");
        log.fingerprint = String::from_utf8(init.stdout)?.trim().into();
        Ok(log)
    }

    pub fn key(&self) -> PathBuf {
        self.folder.path().join("key")
    }

    /// Verifies the log as it is now, and prints the verdict with its time and memory.
    pub fn verify(&self, label: &str) -> Result<()> {
        let (started, mut peak) = (Instant::now(), 0);
        let mut process = self.audit("verify").arg(&self.fingerprint).spawn()?;
        while process.try_wait()?.is_none() {
            peak = peak_memory(process.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(1));
        }
        let (millis, megabytes) = (started.elapsed().as_millis(), peak / 1_000_000);
        let verdict = read_to_string(process.stdout.context("no pipe")?)?;
        ensure!(verdict.starts_with("ok"), "{verdict}");
        print!("{label}: verifying took {millis} ms and {megabytes} MB: {verdict}");
        Ok(())
    }

    fn audit(&self, action: &str) -> Command {
        let mut command = Command::new(&self.pqsk);
        command.args(["admin", "audit", action]);
        command.env_clear().env("PQSK_DATABASE", &self.database);
        command.stdout(Stdio::piped());
        command
    }
}
