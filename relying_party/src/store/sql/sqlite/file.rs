//! Opening SQLite, as a store or as an archive.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rusqlite::{Connection, ErrorCode};

use super::{Fallible, Place, Sqlite, VERSION, WAIT, failed, off_thread};
use crate::store::sql::archive::cannot;
use crate::store::sql::{Driver, SqlStore, StoreError, upgrade};

const READERS: usize = 4;
/// The `application_id` of an archive that has not been used as a database: "pqsk" in ASCII.
const ARCHIVE: i32 = 0x7071_736b;
/// Reads the file alone, without its log, and makes nothing beside it.
const ALONE: &str = "mode=ro&immutable=1";
const STRAY_LOG: &str = "it is an archive, and the -wal file beside it is another database's; \
    put the archive elsewhere, and use `pqsk admin restore`";

/// What follows `sqlite:` in a URL.
struct Location {
    path: PathBuf,
    /// SQLite's own parameters.
    query: String,
}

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
    let location = match beside(file, "-wal").exists() {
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
    let Ok(file) = location.path.canonicalize() else {
        return Ok(None);
    };
    if archive.canonicalize().is_ok_and(|archive| archive == file) {
        return Err(cannot("restore", archive, "it is the database itself"));
    }
    let damage = off_thread(move || match location.has_stray_log() {
        true => Ok(Ok(Some(STRAY_LOG.to_owned()))),
        false => Ok(location.damage()),
    });
    let damage = damage.await?;
    if (damage.map_err(|error| cannot("open", &file, error))?).is_none() {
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
    if let Ok(old) = aside.metadata() {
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

    let held = OpenOptions::new().write(true).open(file);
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

/// The name of `file` with `suffix` added.
pub(super) fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

impl Location {
    fn of(path: impl Into<PathBuf>, query: &str) -> Self {
        Self {
            path: path.into(),
            query: query.to_owned(),
        }
    }

    fn parse(text: &str) -> Fallible<Self> {
        let text = text.strip_prefix("//").unwrap_or(text);
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        let path = percent_decode_str(path).decode_utf8();
        let path = path.map_err(|error| StoreError::Url(error.to_string()))?;
        if path.is_empty() {
            return Err(StoreError::Url("a file name must follow sqlite:".into()));
        }
        // SQLite would pass over a misspelt parameter, and has some under which a server would not
        // see what an operator changes. Only a database in memory can share its cache.
        let is_safe = |pair: &str| {
            pair.is_empty()
                || pair.starts_with("mode=")
                || pair == "cache=private"
                || pair == "cache=shared" && (query.contains("mode=memory") || path == ":memory:")
        };
        let Some(pair) = query.split('&').find(|pair| !is_safe(pair)) else {
            return Ok(Self::of(&*path, query));
        };
        // Its value may be a secret.
        let name = pair.split_once('=').map_or(pair, |(name, _)| name);
        Err(StoreError::Url(format!("remove the parameter {name:?}")))
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let path = percent_encode(self.path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let connection = Connection::open(format!("file:{path}?{}", self.query))?;
        connection.busy_timeout(WAIT).map(|()| connection)
    }

    fn open(mut self, create: bool) -> Fallible<Arc<Sqlite>> {
        let is_named_memory = self.query.contains("mode=memory");
        if is_named_memory {
            // Each store that opens it by that name gets the same database.
            self.query += "&cache=shared";
        }
        let cannot_open =
            |cause: &dyn Display| failed(format!("cannot open {}: {cause}", self.path.display()));
        let in_memory = is_named_memory || self.path == Path::new(":memory:");
        if !in_memory {
            touch(&self.path, create).map_err(|error| cannot_open(&error))?;
            if self.has_stray_log() {
                return Err(cannot_open(&STRAY_LOG));
            }
        }
        let writer = self.writer().map_err(|error| cannot_open(&error))?;
        if in_memory {
            return Sqlite::alone(writer);
        }
        let readers: rusqlite::Result<_> = (0..READERS).map(|_| self.connect()).collect();
        let readers = readers.map_err(|error| cannot_open(&error))?;
        let place = Place::of(&self.path).map_err(|error| cannot_open(&error))?;
        Sqlite::new(writer, readers, Some(place))
    }

    fn open_to_read(&self) -> Fallible<SqlStore> {
        let cannot_open =
            |cause: &dyn Display| failed(format!("cannot open {}: {cause}", self.path.display()));
        touch(&self.path, false).map_err(|error| cannot_open(&error))?;
        if self.has_stray_log() {
            return Err(cannot_open(&STRAY_LOG));
        }
        let version = |it: &Connection| it.query_row(VERSION, [], |row| row.get(0));
        let opened = self.connect().and_then(|mut connection| {
            // Without a log no server is running. One that we could not delete would be in its way.
            let is_read_only = connection.is_readonly("main")?;
            if self.log_len().is_none() && (is_read_only || version(&connection).is_err()) {
                connection = Self::of(&self.path, ALONE).connect()?;
            }
            Ok((version(&connection)?, connection))
        });
        let (found, connection) = opened.map_err(|error| cannot_open(&error))?;
        upgrade(Some(found), false, "")?;
        let driver = Sqlite::alone(connection)?;
        Ok(SqlStore(Driver::Sqlite(driver)))
    }

    fn log_len(&self) -> Option<u64> {
        let log = beside(&self.path.canonicalize().ok()?, "-wal");
        Some(log.metadata().ok()?.len())
    }

    /// Whether an archive was copied over a database whose log is still there. SQLite would mix them.
    fn has_stray_log(&self) -> bool {
        self.log_len() > Some(0)
            && (Self::of(&self.path, ALONE).connect()).is_ok_and(|alone| is_archive(&alone))
    }

    fn writer(&self) -> rusqlite::Result<Connection> {
        // In WAL mode anything less than FULL can lose the last commits in a power cut.
        // The last statement reads, and so opens the log, which `Place` needs to see.
        const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            PRAGMA temp_store = MEMORY; PRAGMA schema_version";
        let (writer, started) = (self.connect()?, Instant::now());
        if is_archive(&writer) {
            writer.execute_batch("PRAGMA application_id = 0")?;
        }
        loop {
            match writer.execute_batch(SETTINGS) {
                // The switch to WAL does not wait for another process that is making the same switch.
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && started.elapsed() < WAIT =>
                {
                    thread::sleep(Duration::from_millis(20));
                }
                outcome => return outcome.map(|()| writer),
            }
        }
    }

    /// The first thing that is wrong with the database's pages, if any is.
    fn damage(&self) -> rusqlite::Result<Option<String>> {
        let check = "PRAGMA integrity_check(1)";
        match self.connect()?.query_row(check, [], |row| row.get(0)) {
            Ok(verdict) => Ok(Some(verdict).filter(|verdict: &String| verdict != "ok")),
            Err(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                    Ok(Some(error.to_string()))
                }
                _ => Err(error),
            },
        }
    }
}

fn is_archive(connection: &Connection) -> bool {
    connection.query_row("PRAGMA application_id", [], |row| row.get(0)) == Ok(ARCHIVE)
}

/// Makes a missing file private to its owner, as it will hold the keys that mask hints.
///
/// A file that exists is not opened: closing it would drop this process's SQLite locks on it.
fn touch(path: &Path, create: bool) -> io::Result<()> {
    if !create {
        return path.metadata().map(drop);
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
