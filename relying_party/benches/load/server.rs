//! A `pqsk serve` process, and what Linux says that it uses.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use crate::ORIGIN;

/// A server that is stopped when this is dropped.
pub struct Server {
    process: Child,
    pub address: SocketAddr,
}

impl Server {
    /// Starts a server with `flags`, and with no rate limit.
    pub fn start(pqsk: &Path, database: &str, flags: &[OsString]) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let mut process = Command::new(pqsk)
            .args([
                "serve",
                "--listen",
                "127.0.0.1:0",
                "--origin",
                ORIGIN,
                "--rate-limit",
                "0",
            ])
            .args(flags)
            .env_clear()
            .env("PQSK_DATABASE", database)
            .stdout(Stdio::piped())
            .stderr(log.reopen()?)
            .spawn()?;
        let line = process
            .stdout
            .as_mut()
            .and_then(|out| BufReader::new(out).lines().next()?.ok());
        let address = |line: String| {
            line.strip_prefix("Listening on ")?
                .split_once(". ")?
                .0
                .parse()
                .ok()
        };
        let Some(address) = line.and_then(address) else {
            stop(&mut process);
            bail!(
                "the server did not start: {}",
                std::fs::read_to_string(log)?
            );
        };
        Ok(Self { process, address })
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        cpu_time(self.process.id())
    }

    pub fn peak_memory(&self) -> Result<u64> {
        peak_memory(self.process.id())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        stop(&mut self.process);
    }
}

fn stop(process: &mut Child) {
    // These fail only if it has already gone.
    let _ = process.kill();
    let _ = process.wait();
}

/// The most bytes of a process that were ever resident.
pub fn peak_memory(pid: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))
        .context("no VmHWM in the process's status")?;
    Ok(peak.trim().parse::<u64>()? * 1024)
}

/// The time of this machine's PostgreSQL processes so far.
pub fn postgres_cpu_time() -> Result<Duration> {
    let is_postgres = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "postgres\n")
    };
    let pids = std::fs::read_dir("/proc")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    // One that ends meanwhile is counted in its parent next time.
    Ok(pids
        .filter(is_postgres)
        .filter_map(|pid| cpu_time(pid).ok())
        .sum())
}

/// The user and system time so far of a process, and of its children that have ended.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat
        .rsplit_once(") ")
        .context("no name in the process's stat")?;
    let ticks = after_name
        .split(' ')
        .skip(11)
        .take(4)
        .map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}
