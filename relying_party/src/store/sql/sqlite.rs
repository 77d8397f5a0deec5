//! Opening SQLite, as a store or as an archive.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection};

use super::archive::cannot;
use super::{Dialect, MIGRATIONS, Pool, SqlStore, StoreError, WAIT};

const DIALECT: Dialect = Dialect {
    begin: "BEGIN",
    begin_migration: "BEGIN IMMEDIATE",
    has_schema: "SELECT count(*) FROM sqlite_master WHERE name = 'pqsk_schema'",
    bytewise: "BINARY",
};

const READERS: u32 = 4;

/// SQLite's result codes.
const BUSY: u32 = 5;
const CORRUPT: u32 = 11;
const NOT_A_DATABASE: u32 = 26;

pub(super) async fn open(url: &str, create: bool) -> Result<SqlStore, StoreError> {
    let in_memory = url.contains(":memory:") || url.contains("mode=memory");
    connect(parse(url)?, in_memory, create).await
}

/// Makes an empty store in `file`.
pub(super) async fn create(file: &Path) -> Result<SqlStore, StoreError> {
    touch(file, true).map_err(|error| cannot("write", file, error))?;
    let store = connect(SqliteConnectOptions::new().filename(file), false, false).await?;
    store.migrated(true).await
}

/// Opens `file` without changing it, if it is a whole store that this release reads.
pub(super) async fn open_archive(file: &Path) -> Result<SqlStore, StoreError> {
    file.metadata()
        .map_err(|error| cannot("restore", file, error))?;
    // A copy made with its log has commits there. Without one, nothing needs to be made beside it.
    let immutable = !beside(file, "-wal").exists();
    let options = SqliteConnectOptions::new()
        .filename(file)
        .read_only(true)
        .immutable(immutable);
    let unusable = |cause: &dyn std::fmt::Display| {
        cannot(
            "restore",
            file,
            format!("it is damaged, or not an archive of pqsk ({cause})"),
        )
    };
    if let Some(damage) = damage(&options)
        .await
        .map_err(|error| cannot("restore", file, error))?
    {
        return Err(unusable(&damage));
    }
    let pool = SqlitePoolOptions::new()
        .max_connections(1)
        .connect_lazy_with(options);
    let found = sqlx::query_scalar("SELECT version FROM pqsk_schema")
        .fetch_one(&pool)
        .await;
    let (found, supported) = (
        found.map_err(|error| unusable(&error))?,
        MIGRATIONS.len() as i64,
    );
    if found > supported {
        return Err(StoreError::Newer { found, supported });
    }
    Ok(SqlStore {
        readers: Pool::Sqlite(pool.clone()),
        writers: Pool::Sqlite(pool),
        dialect: &DIALECT,
    })
}

/// Readies the database at `url` to be restored from `archive`. If it is damaged, it is moved
/// aside with its log, and its new name is returned.
pub(super) async fn clear_the_way(
    url: &str,
    archive: &Path,
) -> Result<Option<PathBuf>, StoreError> {
    let options = parse(url)?.busy_timeout(WAIT);
    let Ok(file) = options.get_filename().canonicalize() else {
        return Ok(None);
    };
    if archive.canonicalize().is_ok_and(|archive| archive == file) {
        return Err(cannot("restore", archive, "it is the database itself"));
    }
    if damage(&options)
        .await
        .map_err(|error| cannot("open", &file, error))?
        .is_none()
    {
        return Ok(None);
    }
    let aside = beside(
        &file,
        &format!(".damaged-{}", crate::database::now().as_millis()),
    );
    for suffix in ["-wal", "-shm", ""] {
        match fs::rename(beside(&file, suffix), beside(&aside, suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(cannot("set aside", &file, error));
            }
            _ => {}
        }
    }
    Ok(Some(aside))
}

/// The name of `file` with `suffix` added.
pub(super) fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The first thing that is wrong with a database's pages, if any is.
async fn damage(options: &SqliteConnectOptions) -> sqlx::Result<Option<String>> {
    let check = async {
        let mut connection = options.connect().await?;
        let verdict = sqlx::query_scalar::<_, String>("PRAGMA integrity_check(1)");
        let verdict = verdict.fetch_one(&mut connection).await;
        connection.close().await.and(verdict)
    };
    match check.await {
        Ok(verdict) => Ok(Some(verdict).filter(|verdict| verdict != "ok")),
        Err(error) if matches!(code(&error), Some(CORRUPT | NOT_A_DATABASE)) => {
            Ok(Some(error.to_string()))
        }
        Err(error) => Err(error),
    }
}

fn parse(url: &str) -> Result<SqliteConnectOptions, StoreError> {
    url.parse()
        .map_err(|error: sqlx::Error| StoreError::Url(error.to_string()))
}

async fn connect(
    options: SqliteConnectOptions,
    in_memory: bool,
    create: bool,
) -> Result<SqlStore, StoreError> {
    let path = options.get_filename().to_owned();
    let cannot_open = |cause: &dyn std::fmt::Display| {
        StoreError::unavailable(format!("cannot open {}: {cause}", path.display()))
    };
    if path.as_os_str().is_empty() {
        return Err(StoreError::Url("a file name must follow sqlite:".into()));
    }
    if !in_memory {
        touch(&path, create).map_err(|error| cannot_open(&error))?;
    }

    // In WAL mode anything less than FULL can lose the last commits in a power cut.
    let options = (options.journal_mode(SqliteJournalMode::Wal))
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(WAIT);
    let pool = |connections| {
        (SqlitePoolOptions::new().max_connections(connections))
            .acquire_timeout(WAIT)
            .test_before_acquire(false)
            .idle_timeout(None)
            .max_lifetime(None)
    };
    // SQLite has one writer at a time. Queueing for a connection is fair, and its own waiting is not.
    let started = Instant::now();
    let writer = loop {
        match pool(1).connect_with(options.clone()).await {
            // The switch to WAL does not wait for another process that is making the same switch.
            Err(error) if code(&error) == Some(BUSY) && started.elapsed() < WAIT => {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            result => break result.map_err(|error| cannot_open(&error))?,
        }
    };
    let readers = if in_memory {
        writer.clone()
    } else {
        pool(READERS).connect_lazy_with(options)
    };
    Ok(SqlStore {
        readers: Pool::Sqlite(readers),
        writers: Pool::Sqlite(writer),
        dialect: &DIALECT,
    })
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

fn code(error: &sqlx::Error) -> Option<u32> {
    let extended: u32 = error.as_database_error()?.code()?.parse().ok()?;
    Some(extended & 0xff)
}
