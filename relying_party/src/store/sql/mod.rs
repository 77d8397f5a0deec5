//! The store on SQLite and PostgreSQL. Each has a driver with the same methods, over one table.

#[cfg(feature = "sqlite")]
pub(crate) mod archive;
#[cfg(feature = "postgres")]
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod postgres_url;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Change, Entry, Store, StoreError};

/// Migration `n` takes the schema from version `n - 1` to `n`. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/1.sql")];

/// How long to wait for a connection or a lock.
const WAIT: Duration = Duration::from_secs(5);
/// How long one call may take in all, so that a silent database gives errors and not a queue.
const DEADLINE: Duration = Duration::from_secs(15);
/// How many rows a sweep deletes at a time, so that sign-ins can write in between.
const SWEEP_BATCH: i64 = 1000;

// SQLite numbers a query's parameters in the order in which they first appear, so each does so here.
const VERSION: &str = "SELECT version FROM pqsk_schema";
const SELECT: &str = "SELECT kind, key, version, expires, value FROM pqsk_entries";
const LIST: &str = "SELECT kind, key, version, expires, value FROM pqsk_entries
    WHERE kind = $1 AND key > $2 ORDER BY key LIMIT $3";
// One batch of the rows that a sweep deletes. Each driver has its own way to delete just those.
const EXPIRED: &str = "FROM pqsk_entries
    WHERE kind = $1 AND expires <= $2 ORDER BY expires LIMIT $3";
const EXCESS: &str = "FROM pqsk_entries
    WHERE kind = $1 AND expires IS NOT NULL ORDER BY expires DESC LIMIT $2 OFFSET $3";

type Fallible<T> = Result<T, StoreError>;

/// A store in SQLite (feature `sqlite`) or PostgreSQL (feature `postgres`), on Tokio.
///
/// Its two tables have names that start with `pqsk_`, so it can share a database with an
/// application. Clones share their connections.
///
/// ```no_run
/// # async fn open() -> Result<(), pqsk_rp::Error> {
/// use pqsk_rp::{Config, RelyingParty, store::SqlStore};
///
/// let store = SqlStore::open("sqlite:accounts.db").await?;
/// let rp = RelyingParty::new(Config::new(["https://example.com"])?, store).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SqlStore(Driver);

#[derive(Clone)]
enum Driver {
    #[cfg(feature = "sqlite")]
    Sqlite(Arc<sqlite::Sqlite>),
    #[cfg(feature = "postgres")]
    Postgres(Arc<postgres::Postgres>),
}

/// Evaluates `$body` with `$db` bound to whichever driver `$store` has.
macro_rules! with_driver {
    ($store:expr, $db:ident => $body:expr) => {
        match &$store.0 {
            #[cfg(feature = "sqlite")]
            Driver::Sqlite($db) => $body,
            #[cfg(feature = "postgres")]
            Driver::Postgres($db) => $body,
        }
    };
}
#[cfg(feature = "sqlite")]
use with_driver;

impl SqlStore {
    /// Opens `sqlite:FILE` or `postgres://USER:PASSWORD@HOST/DATABASE`. It makes the file and the
    /// tables if they are missing, brings older tables up to date, and refuses newer ones.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        Self::connect(url.trim(), true).await
    }

    /// Like [`open`](Self::open), but refuses a database that pqsk has never used. This is for
    /// tools, where a mistyped path should not look like a site without users.
    pub async fn open_existing(url: &str) -> Result<Self, StoreError> {
        Self::connect(url.trim(), false).await
    }

    /// Like [`open_existing`](Self::open_existing), for a tool that only reads. It needs no right to
    /// write the database or its folder.
    pub async fn open_to_read(url: &str) -> Result<Self, StoreError> {
        #[cfg(feature = "sqlite")]
        if let Some(place) = url.trim().strip_prefix("sqlite:") {
            return sqlite::open_to_read(place).await;
        }
        Self::open_existing(url).await
    }

    /// Waits for the calls under way, and closes the connections of every clone.
    pub async fn close(&self) {
        with_driver!(self, db => db.close().await);
    }

    async fn connect(url: &str, create: bool) -> Fallible<Self> {
        let driver = match url.split_once(':') {
            #[cfg(feature = "sqlite")]
            Some(("sqlite", place)) => Driver::Sqlite(sqlite::open(place, create).await?),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Driver::Postgres(postgres::open(url).await?),
            // The URL is not quoted, as it may hold a password.
            _ => {
                let forms = [
                    #[cfg(feature = "sqlite")]
                    "sqlite:FILE",
                    #[cfg(feature = "postgres")]
                    "postgres://USER@HOST/DATABASE",
                ];
                return Err(StoreError::Url(format!(
                    "it must look like {}",
                    forms.join(" or ")
                )));
            }
        };
        Self(driver).migrated(create).await
    }

    async fn migrated(self, create: bool) -> Fallible<Self> {
        let migrated = with_driver!(self, db => db.migrate(create).await);
        if migrated.is_err() {
            self.close().await;
        }
        migrated.map(|()| self)
    }

    /// Repeats a deletion of up to one batch until it runs out of rows.
    async fn delete_all(&self, rows: &str, kind: &str, bounds: [i64; 2]) -> Fallible<u64> {
        let mut total = 0;
        loop {
            let deleted = with_driver!(self, db => in_time(db.delete(rows, kind, bounds)).await?);
            total += deleted;
            if deleted < SWEEP_BATCH as u64 {
                return Ok(total);
            }
        }
    }
}

impl Store for SqlStore {
    async fn get(&self, kind: &str, key: &str) -> Fallible<Option<Entry>> {
        Ok(self.get_many(&[(kind, key)]).await?.pop())
    }

    async fn get_many(&self, places: &[(&str, &str)]) -> Fallible<Vec<Entry>> {
        with_driver!(self, db => in_time(db.get_many(places)).await)
    }

    async fn unchanged(&self, marks: &[(&str, &str, i64)]) -> Fallible<bool> {
        with_driver!(self, db => in_time(db.unchanged(marks)).await)
    }

    async fn list(&self, kind: &str, after: &str, limit: u32) -> Fallible<Vec<Entry>> {
        with_driver!(self, db => in_time(db.list(kind, after, limit)).await)
    }

    async fn commit(&self, changes: &[Change]) -> Fallible<bool> {
        with_driver!(self, db => in_time(db.commit(changes)).await)
    }

    async fn sweep(&self, kind: &str, now: i64, keep: Option<u32>) -> Fallible<u64> {
        let mut deleted = (self.delete_all(EXPIRED, kind, [now, SWEEP_BATCH])).await?;
        if let Some(keep) = keep {
            deleted += (self.delete_all(EXCESS, kind, [SWEEP_BATCH, keep.into()])).await?;
        }
        Ok(deleted)
    }
}

impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore").finish_non_exhaustive()
    }
}

/// The statements that bring the schema from the version `found` to this release's. There are
/// none for a database that is up to date, so its user needs no right to make tables.
fn upgrade(found: Option<i64>, create: bool, bytewise_collation: &str) -> Fallible<String> {
    let supported = MIGRATIONS.len() as i64;
    let mut script = match found {
        Some(found) if found > supported => return Err(StoreError::Newer { found, supported }),
        Some(_) => String::new(),
        None if create => "CREATE TABLE pqsk_schema (version BIGINT NOT NULL);
            INSERT INTO pqsk_schema VALUES (0);"
            .to_owned(),
        None => return Err(StoreError::Url("that database has no pqsk tables".into())),
    };
    for (version, migration) in (1..).zip(MIGRATIONS) {
        if Some(version) > found {
            script += &migration.replace("{bytewise}", bytewise_collation);
            script += &format!("UPDATE pqsk_schema SET version = {version};");
        }
    }
    Ok(script)
}

async fn in_time<T>(call: impl Future<Output = Fallible<T>>) -> Fallible<T> {
    let too_late = |_| Err(failed(format_args!("no answer in {DEADLINE:?}")));
    (tokio::time::timeout(DEADLINE, call).await).unwrap_or_else(too_late)
}

/// Keeps only the message, because the details of a database's error can quote a row.
fn failed(error: impl fmt::Display) -> StoreError {
    StoreError::unavailable(error.to_string())
}
