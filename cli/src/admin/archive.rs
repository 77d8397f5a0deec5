//! `pqsk admin backup` and `pqsk admin restore`.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use pqsk_rp::store::SqlStore;

pub(super) async fn backup(store: &SqlStore, file: &Path, out: &mut impl Write) -> Result<()> {
    let entries = store.backup(file).await?;
    Ok(writeln!(
        out,
        "Saved {entries} entries in {}.",
        file.display()
    )?)
}

pub(super) async fn restore(database: &str, file: &Path, out: &mut impl Write) -> Result<()> {
    if let Some(damaged) = SqlStore::restore(database, file).await? {
        writeln!(
            out,
            "The database was damaged, and is kept as {}.",
            damaged.display()
        )?;
    }
    writeln!(
        out,
        "Restored {}, and ended all sessions, enrolment links and ceremonies.",
        file.display()
    )?;
    eprintln!(
        "Keys and accounts that were removed or suspended since the archive was made are back: remove them again."
    );
    Ok(())
}
