//! Where a database is, and connecting to it once its files are seen to belong together.

use std::fmt::Display;
use std::fs::OpenOptions;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode};

use super::{Fallible, Place, Sqlite, VERSION, WAIT, failed};
use crate::store::sql::{Driver, SqlStore, StoreError, upgrade};

const READERS: usize = 4;
/// The `application_id` of an archive that has not been used as a database: "pqsk" in ASCII.
pub(super) const ARCHIVE: i32 = 0x7071_736b;
/// Reads the file alone, without its log, and makes nothing beside it.
pub(super) const ALONE: &str = "mode=ro&immutable=1";
const STRAY_LOG: &str = "it is an archive, and the -wal file beside it is another database's; \
    put the archive elsewhere, and use `pqsk admin restore`";
const LONE_LOG: &str = "it is missing or empty, and the -wal file beside it holds its last commits; \
    put the database back to keep them, or else use `pqsk admin restore` or delete the -wal file";
const LOST_LOG: &str = "another process holds it, and its -wal or -shm file is missing; \
    put back what was moved, or else stop that process with SIGTERM first";
/// As many as Linux follows.
const MOST_LINKS: usize = 40;
/// Between two tries for a lock for which SQLite does not wait.
const PAUSE: Duration = Duration::from_millis(20);

/// What follows `sqlite:` in a URL.
pub(super) struct Location {
    pub(super) path: PathBuf,
    /// SQLite's own parameters.
    pub(super) query: String,
}

/// The name of `file` with `suffix` added.
pub(super) fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The file that `path` leads to, even if it is missing.
pub(super) fn target(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(link.with_file_name(link.read_link().ok()?));
    let links = iter::successors(follow(&path.into()), follow).take(MOST_LINKS);
    let file = path.canonicalize().ok().or_else(|| links.last());
    file.unwrap_or(path.into())
}

impl Location {
    pub(super) fn of(path: impl Into<PathBuf>, query: &str) -> Self {
        Self {
            path: path.into(),
            query: query.to_owned(),
        }
    }

    pub(super) fn parse(text: &str) -> Fallible<Self> {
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

    pub(super) fn connect(&self) -> rusqlite::Result<Connection> {
        let path = percent_encode(self.path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let connection = Connection::open(format!("file:{path}?{}", self.query))?;
        connection.busy_timeout(WAIT).map(|()| connection)
    }

    pub(super) fn cannot_open(&self, cause: impl Display) -> StoreError {
        failed(format!("cannot open {}: {cause}", self.path.display()))
    }

    pub(super) fn open(mut self, create: bool) -> Fallible<Arc<Sqlite>> {
        let is_named_memory = self.query.contains("mode=memory");
        if is_named_memory {
            // Each store that opens it by that name gets the same database.
            self.query += "&cache=shared";
        }
        let in_memory = is_named_memory || self.path == Path::new(":memory:");
        if !in_memory {
            self.check_files()?;
            touch(&target(&self.path), create).map_err(|error| self.cannot_open(error))?;
        }
        let writer = self.writer().map_err(|error| self.cannot_open(error))?;
        if in_memory {
            return Sqlite::alone(writer);
        }
        let readers: rusqlite::Result<_> = (0..READERS).map(|_| self.connect()).collect();
        let readers = readers.map_err(|error| self.cannot_open(error))?;
        let place = Place::of(&self.path).map_err(|error| self.cannot_open(error))?;
        Sqlite::new(writer, readers, Some(place))
    }

    pub(super) fn open_to_read(&self) -> Fallible<SqlStore> {
        self.check_files()?;
        touch(&self.path, false).map_err(|error| self.cannot_open(error))?;
        let version = |it: &Connection| it.query_row(VERSION, [], |row| row.get(0));
        let opened = self.connect().and_then(|mut connection| {
            // Without a log no server is running. One that we could not delete would be in its way.
            let is_read_only = connection.is_readonly("main")?;
            if self.len("-wal").is_none() && (is_read_only || version(&connection).is_err()) {
                connection = Self::of(&self.path, ALONE).connect()?;
            }
            Ok((version(&connection)?, connection))
        });
        let (found, connection) = opened.map_err(|error| self.cannot_open(error))?;
        upgrade(Some(found), false, "")?;
        let driver = Sqlite::alone(connection)?;
        Ok(SqlStore(Driver::Sqlite(driver)))
    }

    /// The length of the database's file with this suffix, if there is one.
    fn len(&self, suffix: &str) -> Option<u64> {
        let file = beside(&target(&self.path), suffix);
        Some(file.metadata().ok()?.len())
    }

    /// Refuses files that SQLite would open without complaint, and then lose commits.
    pub(super) fn check_files(&self) -> Fallible<()> {
        (self.stray_log()).map_or(Ok(()), |cause| Err(self.cannot_open(cause)))?;
        // With a log or an index of its own, each process would write over the other's commits.
        // One that is opening or closing the database lacks them for a moment.
        let lacks_one = || self.len("-wal").and(self.len("-shm")).is_none();
        let started = Instant::now();
        while self.len("") > Some(0) && lacks_one() && self.is_held() {
            if started.elapsed() > WAIT {
                return Err(self.cannot_open(LOST_LOG));
            }
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// Why the log is not this file's, if it is not. SQLite would discard it, or mix the two.
    pub(super) fn stray_log(&self) -> Option<&'static str> {
        self.len("-wal").filter(|&len| len > 0)?;
        if self.len("").unwrap_or(0) == 0 {
            return Some(LONE_LOG);
        }
        let alone = Self::of(&self.path, ALONE).connect().ok()?;
        is_archive(&alone).then_some(STRAY_LOG)
    }

    /// Whether another connection has it open. Only a writer can take the lock that tells, but
    /// this one makes no index and leaves the log as it was.
    fn is_held(&self) -> bool {
        let has_log = self.len("-wal").is_some();
        let writer = Self::of(&self.path, "mode=rw").connect();
        let read = writer.and_then(|connection| {
            connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
            connection.busy_timeout(Duration::ZERO)?;
            connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version")
        });
        read.is_err_and(|error| is_busy(&error))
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
                Err(error) if is_busy(&error) && started.elapsed() < WAIT => thread::sleep(PAUSE),
                outcome => return outcome.map(|()| writer),
            }
        }
    }

    /// The first thing that is wrong with the database's pages, if any is.
    pub(super) fn damage(&self) -> rusqlite::Result<Option<String>> {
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

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn is_archive(connection: &Connection) -> bool {
    connection.query_row("PRAGMA application_id", [], |row| row.get(0)) == Ok(ARCHIVE)
}

/// Makes a missing file private to its owner, as it will hold the keys that mask hints.
///
/// A file that exists is not opened: closing it would drop this process's SQLite locks on it.
pub(super) fn touch(path: &Path, create: bool) -> io::Result<()> {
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
