//! The store on SQLite and PostgreSQL. They differ in how they are opened, and share every query.

#[cfg(feature = "sqlite")]
mod archive;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod postgres_url;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::fmt;
use std::time::Duration;

use sqlx::error::BoxDynError;
use sqlx::{AssertSqlSafe, Database, Decode, Type};

use super::{Change, Entry, Store, StoreError};

/// Migration `n` takes the schema from version `n - 1` to `n`. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/1.sql")];

/// How long to wait for a connection or a lock.
const WAIT: Duration = Duration::from_secs(5);
/// How long one call may take in all, so that a silent database gives errors and not a queue.
const DEADLINE: Duration = Duration::from_secs(15);
/// How many rows a sweep deletes at a time, so that sign-ins can write in between.
const SWEEP_BATCH: i64 = 1000;

const GET: &str =
    "SELECT kind, key, version, expires, value FROM pqsk_entries WHERE kind = $1 AND key = $2";
const LIST: &str = "SELECT kind, key, version, expires, value FROM pqsk_entries
    WHERE kind = $1 AND key > $2 ORDER BY key LIMIT $3";
const INSERT: &str = "INSERT INTO pqsk_entries (kind, key, version, expires, value)
    VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
const REPLACE: &str = "UPDATE pqsk_entries SET version = $3, expires = $4, value = $5
    WHERE kind = $1 AND key = $2 AND version = $6";
const DELETE: &str = "DELETE FROM pqsk_entries WHERE kind = $1 AND key = $2 AND version = $3";
// A test of the kind outside the subquery would let PostgreSQL, if it thinks that kind rare, run
// the subquery again for every row of it.
const DELETE_EXPIRED: &str = "DELETE FROM pqsk_entries WHERE (kind, key) IN (
    SELECT kind, key FROM pqsk_entries WHERE kind = $1 AND expires <= $2 ORDER BY expires LIMIT $3)";
const DELETE_EXCESS: &str = "DELETE FROM pqsk_entries WHERE (kind, key) IN (
    SELECT kind, key FROM pqsk_entries WHERE kind = $1 AND expires IS NOT NULL
    ORDER BY expires DESC LIMIT $3 OFFSET $2)";

type Row = (String, String, i64, Option<i64>, Text);

/// A value that reads as empty if it is not UTF-8. It then damages its own entry, and no query.
struct Text(String);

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
pub struct SqlStore {
    readers: Pool,
    writers: Pool,
    dialect: &'static Dialect,
}

#[derive(Clone)]
enum Pool {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

/// What the two databases spell differently.
struct Dialect {
    /// Begins a transaction whose commit is durable.
    begin: &'static str,
    /// Begins a transaction that no other migration can overlap.
    begin_migration: &'static str,
    /// Counts the tables named `pqsk_schema`.
    has_schema: &'static str,
    bytewise: &'static str,
}

/// Evaluates `$body` with `$pool` bound to whichever driver's pool is in `$any`.
macro_rules! with_pool {
    ($any:expr, $pool:ident => $body:expr) => {
        match $any {
            #[cfg(feature = "sqlite")]
            Pool::Sqlite($pool) => $body,
            #[cfg(feature = "postgres")]
            Pool::Postgres($pool) => $body,
        }
    };
}
#[cfg(feature = "sqlite")]
use with_pool;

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

    /// Waits for the calls under way, and closes the connections of every clone.
    pub async fn close(&self) {
        with_pool!(&self.readers, pool => pool.close().await);
        with_pool!(&self.writers, pool => pool.close().await);
    }

    async fn connect(url: &str, create: bool) -> Result<Self, StoreError> {
        let store = match url.split_once(':') {
            #[cfg(feature = "sqlite")]
            Some(("sqlite", _)) => sqlite::open(url, create).await?,
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => postgres::open(url).await?,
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
        store.migrated(create).await
    }

    async fn migrated(self, create: bool) -> Result<Self, StoreError> {
        let migrated = self.migrate(create).await;
        if migrated.is_err() {
            self.close().await;
        }
        migrated.map(|()| self)
    }

    /// Writes nothing to a database that is up to date, so its user needs no right to make tables.
    async fn migrate(&self, create: bool) -> Result<(), StoreError> {
        let (dialect, supported) = (self.dialect, MIGRATIONS.len() as i64);
        with_pool!(&self.writers, pool => {
            let mut tx = pool.begin_with(dialect.begin_migration).await.map_err(failed)?;
            let tables: i64 =
                sqlx::query_scalar(dialect.has_schema).fetch_one(&mut *tx).await.map_err(failed)?;
            if tables == 0 {
                if !create {
                    return Err(StoreError::Url("that database has no pqsk tables".into()));
                }
                let first = "CREATE TABLE pqsk_schema (version BIGINT NOT NULL);
                    INSERT INTO pqsk_schema VALUES (0)";
                sqlx::raw_sql(first).execute(&mut *tx).await.map_err(failed)?;
            }
            let version = sqlx::query_scalar("SELECT version FROM pqsk_schema");
            let found: i64 = version.fetch_one(&mut *tx).await.map_err(failed)?;
            if found > supported {
                return Err(StoreError::Newer { found, supported });
            }
            for (version, script) in (1..).zip(MIGRATIONS).filter(|&(version, _)| version > found) {
                let script = script.replace("{bytewise}", dialect.bytewise);
                let script = format!("{script}\nUPDATE pqsk_schema SET version = {version}");
                sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut *tx).await.map_err(failed)?;
            }
            tx.commit().await.map_err(failed)
        })
    }

    /// Repeats a deletion of up to one batch until it runs out of rows.
    async fn delete_all(
        &self,
        sql: &'static str,
        kind: &str,
        bound: i64,
    ) -> Result<u64, StoreError> {
        let mut total = 0;
        loop {
            let deleted = with_pool!(&self.writers, pool => {
                let query = sqlx::query(sql).bind(kind).bind(bound).bind(SWEEP_BATCH);
                in_time(query.execute(pool)).await?.rows_affected()
            });
            total += deleted;
            if deleted < SWEEP_BATCH as u64 {
                return Ok(total);
            }
        }
    }
}

impl Store for SqlStore {
    async fn get(&self, kind: &str, key: &str) -> Result<Option<Entry>, StoreError> {
        let row = with_pool!(&self.readers, pool => {
            in_time(sqlx::query_as(GET).bind(kind).bind(key).fetch_optional(pool)).await?
        });
        Ok(row.map(entry))
    }

    async fn list(&self, kind: &str, after: &str, limit: u32) -> Result<Vec<Entry>, StoreError> {
        let rows = with_pool!(&self.readers, pool => {
            let query = sqlx::query_as(LIST).bind(kind).bind(after).bind(i64::from(limit));
            in_time(query.fetch_all(pool)).await?
        });
        Ok(rows.into_iter().map(entry).collect())
    }

    async fn commit(&self, changes: &[Change]) -> Result<bool, StoreError> {
        // Each statement carries its own condition, and changes one row if that holds. PostgreSQL
        // tests it again after waiting for a row's lock, so read committed is isolation enough.
        with_pool!(&self.writers, pool => in_time(async {
            let write = |sql, entry: &Entry| {
                let query = sqlx::query(sql).bind(&entry.kind).bind(&entry.key);
                query.bind(entry.version).bind(entry.expires).bind(&entry.value)
            };
            let statement = |change: &Change| match change {
                Change::Insert(entry) => write(INSERT, entry),
                Change::Replace { version, entry } => write(REPLACE, entry).bind(version),
                Change::Delete { kind, key, version } => {
                    sqlx::query(DELETE).bind(kind).bind(key).bind(version)
                }
            };
            if let [change] = changes {
                return Ok(statement(change).execute(pool).await?.rows_affected() == 1);
            }
            let mut tx = pool.begin_with(self.dialect.begin).await?;
            for change in changes {
                if statement(change).execute(&mut *tx).await?.rows_affected() != 1 {
                    return tx.rollback().await.map(|()| false);
                }
            }
            tx.commit().await.map(|()| true)
        }).await)
    }

    async fn sweep(&self, kind: &str, now: i64, keep: Option<u32>) -> Result<u64, StoreError> {
        let expired = self.delete_all(DELETE_EXPIRED, kind, now).await?;
        match keep {
            Some(keep) => Ok(expired + self.delete_all(DELETE_EXCESS, kind, keep.into()).await?),
            None => Ok(expired),
        }
    }
}

impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore").finish_non_exhaustive()
    }
}

impl<DB: Database> Type<DB> for Text
where
    String: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        String::type_info()
    }

    fn compatible(_: &DB::TypeInfo) -> bool {
        true
    }
}

impl<'r, DB: Database> Decode<'r, DB> for Text
where
    String: Decode<'r, DB>,
{
    fn decode(value: DB::ValueRef<'r>) -> Result<Self, BoxDynError> {
        Ok(Self(String::decode(value).unwrap_or_default()))
    }
}

fn entry((kind, key, version, expires, Text(value)): Row) -> Entry {
    Entry {
        kind,
        key,
        version,
        expires,
        value,
    }
}

async fn in_time<T>(call: impl Future<Output = sqlx::Result<T>>) -> Result<T, StoreError> {
    match tokio::time::timeout(DEADLINE, call).await {
        Ok(result) => result.map_err(failed),
        Err(_) => Err(StoreError::unavailable(format!(
            "no answer in {DEADLINE:?}"
        ))),
    }
}

/// Keeps only the message, because the details of a database's error can quote a row.
fn failed(error: sqlx::Error) -> StoreError {
    StoreError::unavailable(error.to_string())
}
