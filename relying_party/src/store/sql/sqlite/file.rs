//! Opening SQLite, as a store or as an archive.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rusqlite::Connection;

use super::location::{ALONE, ARCHIVE, Location, beside, target, touch};
use super::{Fallible, Sqlite, VERSION, failed, off_thread};
use crate::store::sql::archive::cannot;
use crate::store::sql::{Driver, SqlStore, StoreError, upgrade};

pub(crate) async fn open(location: &str, create: bool) -> Fallible<Arc<Sqlite>> {
    let (text, location) = (location, Location::parse(location)?);
    let has_stray_text = text.contains(['#', ';']) || text.starts_with(char::is_whitespace);
    if has_stray_text && !location.path.exists() {
        return Err(StoreError::Url(format!(
            "there is no file {text:?}. Remove any comment, and any space after sqlite:, or write \
             # as %23, ; as %3B and the space as %20"
        )));
    }
    off_thread(move || location.open(create)).await
}

pub(crate) async fn open_to_read(location: &str) -> Fallible<SqlStore> {
    let location = Location::parse(location)?;
    off_thread(move || location.open_to_read()).await
}

/// Opens what [`clear_the_way`] set aside, for whatever can still be read in it.
pub(crate) async fn open_damaged(file: &Path) -> Fallible<SqlStore> {
    let location = Location::of(file, "mode=ro");
    off_thread(move || location.open_to_read()).await
}

/// Makes an empty store in the empty `file`. It has no log, so it needs no more room than its own
/// size, and a failure to write cannot wait until it is closed.
pub(crate) async fn create_archive(file: &Path) -> Fallible<SqlStore> {
    let location = Location::of(file, "mode=rw");
    let driver = off_thread(move || {
        let connection = location.connect().map_err(failed)?;
        let settings = format!("PRAGMA journal_mode = MEMORY; PRAGMA application_id = {ARCHIVE}");
        connection.execute_batch(&settings).map_err(failed)?;
        Sqlite::alone(connection)
    });
    SqlStore(Driver::Sqlite(driver.await?)).migrated(true).await
}

/// How many entries the archive holds, if all its pages are sound.
pub(crate) async fn read_back(file: &Path) -> Fallible<u64> {
    let location = Location::of(file, ALONE);
    off_thread(move || {
        if let Some(damage) = location.damage().map_err(failed)? {
            return Err(failed(damage));
        }
        let (connection, count) = (location.connect(), "SELECT count(*) FROM pqsk_entries");
        let count = connection.and_then(|it| it.query_row(count, [], |row| row.get(0)));
        count.map(i64::unsigned_abs).map_err(failed)
    })
    .await
}

/// An empty store in a temporary file that has no name, and so goes however the process ends.
pub(crate) async fn scratch() -> Fallible<SqlStore> {
    let driver = Sqlite::alone(Connection::open("").map_err(failed)?)?;
    SqlStore(Driver::Sqlite(driver)).migrated(true).await
}

/// Opens `file` without changing it, if it is a whole store that this release reads.
pub(crate) async fn open_archive(file: &Path) -> Fallible<SqlStore> {
    file.metadata()
        .map_err(|error| cannot("restore", file, error))?;
    // A copy made with its log has commits there. Without one, nothing needs to be made beside it.
    let location = match beside(&target(file), "-wal").exists() {
        true => Location::of(file, "mode=ro"),
        false => Location::of(file, ALONE),
    };
    off_thread(move || {
        let unreadable = |error| cannot("restore", &location.path, error);
        let unusable = |cause: &dyn Display| {
            let cause = format!("it is damaged, or not an archive of pqsk ({cause})");
            cannot("restore", &location.path, cause)
        };
        if let Some(damage) = location.damage().map_err(unreadable)? {
            return Err(unusable(&damage));
        }
        let connection = location.connect().map_err(unreadable)?;
        let found = connection.query_row(VERSION, [], |row| row.get(0));
        upgrade(Some(found.map_err(|error| unusable(&error))?), false, "")?;
        let driver = Sqlite::alone(connection)?;
        Ok(SqlStore(Driver::Sqlite(driver)))
    })
    .await
}

/// Readies the database at `location` to be restored from `archive`. If it is damaged, it is moved
/// aside with its log, and its new name is returned.
pub(crate) async fn clear_the_way(location: &str, archive: &Path) -> Fallible<Option<PathBuf>> {
    let location = Location::parse(location)?;
    let file = target(&location.path);
    if !file.exists() && location.stray_log().is_none() {
        return Ok(None);
    }
    #[cfg(unix)]
    let old = (file.metadata()).or_else(|_| beside(&file, "-wal").metadata());
    touch(&file, true).map_err(|error| cannot("write", &file, error))?;
    if archive.canonicalize().is_ok_and(|archive| archive == file) {
        return Err(cannot("restore", archive, "it is the database itself"));
    }
    let is_sound = off_thread(move || {
        if location.stray_log().is_some() {
            return Ok(false);
        }
        location.check_files()?;
        let damage = location.damage();
        Ok(damage
            .map_err(|error| location.cannot_open(error))?
            .is_none())
    });
    if is_sound.await? {
        return Ok(None);
    }
    // A server would go on with the old file, and admit the sessions that the restore ends.
    #[cfg(unix)]
    let _alone = lock_out_others(&file)?;
    let aside = beside(
        &file,
        &format!(".damaged-{}", crate::support::clock::now().as_millis()),
    );
    for suffix in ["-wal", "-shm", ""] {
        match fs::rename(beside(&file, suffix), beside(&aside, suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(cannot("set aside", &file, error));
            }
            _ => {}
        }
    }
    touch(&file, true).map_err(|error| cannot("write", &file, error))?;
    #[cfg(unix)]
    if let Ok(old) = old {
        use std::os::unix::fs::{MetadataExt, chown};
        // Only root can, and only root needs to, give the new file to the server's user.
        let _ = chown(&file, Some(old.uid()), Some(old.gid()));
    }
    Ok(Some(aside))
}

/// Takes the lock that each of SQLite's connections shares while it is open.
#[cfg(unix)]
fn lock_out_others(file: &Path) -> Fallible<fs::File> {
    use rustix::fs::{FlockOperation::NonBlockingLockExclusive, fcntl_lock};
    use rustix::io::Errno;

    let held = fs::OpenOptions::new().write(true).open(file);
    let held = held.map_err(|error| cannot("set aside", file, error))?;
    match fcntl_lock(&held, NonBlockingLockExclusive) {
        Ok(()) => Ok(held),
        Err(Errno::AGAIN | Errno::ACCESS) => {
            let cause = "it is damaged, and a server has it open; stop that first";
            Err(cannot("set aside", file, cause))
        }
        Err(error) => Err(cannot("set aside", file, error)),
    }
}

impl SqlStore {
    /// The file that `url` names, unless its database is in memory or is not SQLite.
    pub fn file_of(url: &str) -> Option<PathBuf> {
        let location = Location::parse(url.trim().strip_prefix("sqlite:")?).ok()?;
        let in_memory =
            location.query.contains("mode=memory") || location.path == Path::new(":memory:");
        (!in_memory).then_some(location.path)
    }
}
