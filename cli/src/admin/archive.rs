//! `pqsk admin backup` and `pqsk admin restore`.

use std::future::poll_fn;
use std::io::Write;
use std::path::Path;
use std::task::Poll;

use anyhow::{Result, bail};
use pqsk_rp::store::SqlStore;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use tokio::signal::unix::signal;

use super::with_store;

pub(super) async fn backup(database: &str, file: &Path, out: &mut impl Write) -> Result<()> {
    // Once this is handled, passing the limit on a file's size is an error like a full disk.
    let _too_large = signal(SIGXFSZ.into())?;
    let opening = SqlStore::open_to_read(database);
    let saving = with_store(opening, async |store| Ok(store.backup(file).await?));
    let entries = unless_stopped(saving).await?;
    let file = file.display();
    Ok(writeln!(out, "Saved {entries} entries in {file}.")?)
}

pub(super) async fn restore(database: &str, file: &Path, out: &mut impl Write) -> Result<()> {
    let restored = SqlStore::restore(database, file).await?;
    if let Some(damaged) = restored.set_aside {
        let damaged = damaged.display();
        writeln!(
            out,
            "The database was damaged or missing. What was left is in {damaged} and any -wal file beside it."
        )?;
    }
    writeln!(
        out,
        "Restored {}, and ended all sessions, enrolment links and ceremonies.",
        file.display()
    )?;
    match restored.carried_over {
        Some(count) => writeln!(out, "Later removals and limits that still hold: {count}.")?,
        None => eprintln!(
            "The database was new, another site's or not all readable. So what was removed, \
             suspended or spent since the archive was made may be back: remove it again."
        ),
    }
    if restored.ended_log {
        eprintln!(
            "The sealed log has ended. Export it, and run `pqsk admin audit init --replace`."
        );
    }
    Ok(())
}

/// Drops `work` at a signal that would have ended the process, so that it can tidy up.
async fn unless_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // A handler would undo `nohup`.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    let mut signals = Vec::new();
    for number in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        if number != SIGHUP || ignored.unwrap_or(0) & 1 == 0 {
            signals.push(signal(number.into())?);
        }
    }
    let stop = poll_fn(|context| {
        let mut polled = signals.iter_mut().map(|signal| signal.poll_recv(context));
        polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
    });
    tokio::select! {
        result = work => result,
        _ = stop => bail!("stopped by a signal"),
    }
}
