//! The PostgreSQL driver. A read of several entries is one statement, and so is a commit.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnection, PgPool, PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, QueryBuilder, Row};

#[cfg(feature = "sqlite")]
use super::archive;
use super::{
    Change, Entry, Fallible, LIST, SELECT, VERSION, WAIT, failed, in_time, postgres_url, upgrade,
};

/// Sets how long a commit waits, for the session or with `true` for the transaction. A commit that
/// a crash undoes would let one signature be accepted twice. Only `remote_apply` waits for more.
macro_rules! durably {
    ($is_local:literal) => {
        concat!(
            "set_config('synchronous_commit', CASE current_setting('synchronous_commit')
                WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, ",
            $is_local,
            ")"
        )
    };
}

/// What each connection needs, whatever the server's defaults are or become. A stricter isolation
/// would turn each lost race into an error, and a replica that freezes must not keep its locks.
const SESSION: &str = concat!(
    "SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '30s'; SELECT ",
    durably!(false)
);

/// What a client cannot set, and would do harm.
const UNSAFE_SETTINGS: &str = "SELECT name, setting FROM pg_settings
    WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'
    OR name = 'server_encoding' AND setting NOT IN ('UTF8', 'SQL_ASCII')";

// A pooler may run a transaction in another session than the one that was set up.
const BEGIN: &str = concat!(
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT ",
    durably!(true)
);
/// The lock's number is "pqsk" in ASCII.
const BEGIN_MIGRATION: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1886483307)";
const HAS_SCHEMA: &str = "SELECT EXISTS (SELECT FROM pg_tables
    WHERE tablename = 'pqsk_schema' AND schemaname = ANY (current_schemas(false)))";

/// The errors after which nothing has changed and another try may succeed: a condition that failed
/// (see [`write`]), a serialisation failure and a deadlock.
const CONFLICTS: [&str; 3] = ["22P02", "40001", "40P01"];
/// The most changes or reads in one statement.
const AT_ONCE: usize = 32;

const CONNECTIONS: u32 = 10;
/// A connection that has rested this long is tested before use, in case the server has restarted.
const RESTED: Duration = Duration::from_millis(500);

pub(super) struct Postgres(PgPool);

pub(super) async fn open(url: &str) -> Fallible<Arc<Postgres>> {
    let options = postgres_url::parse(url, |name| std::env::var(name).ok())?;
    // A pool would try again until its time ran out, and then hide the cause.
    let first = async { inspect(options.connect().await?).await };
    in_time(async { first.await.map_err(failed) }).await?;
    let pool = (PgPoolOptions::new().max_connections(CONNECTIONS))
        .acquire_timeout(WAIT)
        .test_before_acquire(false)
        .after_connect(|connection, _| {
            Box::pin(async move { connection.execute(SESSION).await.map(drop) })
        })
        .before_acquire(|connection, about| {
            Box::pin(async move { Ok(about.idle_for < RESTED || connection.ping().await.is_ok()) })
        })
        .connect_lazy_with(options);
    Ok(Arc::new(Postgres(pool)))
}

impl Postgres {
    pub(super) async fn get_many(&self, places: &[(&str, &str)]) -> Fallible<Vec<Entry>> {
        let mut entries = Vec::new();
        for places in places.chunks(AT_ONCE) {
            // Unlike a join with a list, this has one plan whatever the table's size was at first.
            let mut sql = QueryBuilder::new("");
            let mut each = sql.separated(" UNION ALL ");
            for (kind, key) in places {
                each.push(SELECT).push_unseparated(" WHERE kind = ");
                each.push_bind_unseparated(kind);
                each.push_unseparated(" AND key = ")
                    .push_bind_unseparated(key);
            }
            let rows = sql.build().try_map(entry).fetch_all(&self.0);
            entries.extend(rows.await.map_err(failed)?);
        }
        Ok(entries)
    }

    pub(super) async fn list(&self, kind: &str, after: &str, limit: u32) -> Fallible<Vec<Entry>> {
        let list = sqlx::query(LIST).bind(kind).bind(after);
        let list = list.bind(i64::from(limit)).try_map(entry);
        list.fetch_all(&self.0).await.map_err(failed)
    }

    pub(super) async fn commit(&self, changes: &[Change]) -> Fallible<bool> {
        let committed = async {
            if changes.len() <= AT_ONCE {
                return write(changes).build().execute(&self.0).await.map(drop);
            }
            let mut tx = self.0.begin_with(BEGIN).await?;
            for changes in changes.chunks(AT_ONCE) {
                write(changes).build().execute(&mut *tx).await?;
            }
            tx.commit().await
        };
        match committed.await {
            Ok(()) => Ok(true),
            Err(sqlx::Error::Database(error))
                if error.code().is_some_and(|code| CONFLICTS.contains(&&*code)) =>
            {
                Ok(false)
            }
            Err(error) => Err(failed(error)),
        }
    }

    pub(super) async fn delete(
        &self,
        rows: &str,
        kind: &str,
        [first, second]: [i64; 2],
    ) -> Fallible<u64> {
        // A test of the kind outside the subquery would let PostgreSQL, if it thinks that kind rare,
        // run the subquery again for every row of it.
        let sql =
            format!("DELETE FROM pqsk_entries WHERE (kind, key) IN (SELECT kind, key {rows})");
        let delete = sqlx::query(AssertSqlSafe(sql))
            .bind(kind)
            .bind(first)
            .bind(second);
        Ok(delete
            .execute(&self.0)
            .await
            .map_err(failed)?
            .rows_affected())
    }

    pub(super) async fn migrate(&self, create: bool) -> Fallible<()> {
        let mut tx = self.0.begin_with(BEGIN_MIGRATION).await.map_err(failed)?;
        let found = async {
            match sqlx::query_scalar(HAS_SCHEMA).fetch_one(&mut *tx).await? {
                true => sqlx::query_scalar(VERSION).fetch_one(&mut *tx).await,
                false => Ok(None),
            }
        };
        let script = upgrade(found.await.map_err(failed)?, create, "\"C\"")?;
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        script.execute(&mut *tx).await.map_err(failed)?;
        tx.commit().await.map_err(failed)
    }

    pub(super) async fn close(&self) {
        self.0.close().await;
    }
}

/// The same as SQLite's, for archives.
#[cfg(feature = "sqlite")]
impl Postgres {
    pub(super) async fn send_all(&self, condition: &str, to: archive::Outgoing) -> Fallible<()> {
        use futures_util::TryStreamExt;

        let query = sqlx::query(AssertSqlSafe(format!("{SELECT} WHERE {condition}")));
        let mut batches = query
            .try_map(entry)
            .fetch(&self.0)
            .try_chunks(archive::BATCH);
        loop {
            let batch = batches.try_next().await.map_err(|error| failed(error.1))?;
            let is_last = batch.is_none();
            if to.send(batch.unwrap_or_default()).await.is_err() || is_last {
                return Ok(());
            }
        }
    }

    pub(super) async fn replace_all(&self, mut from: archive::Incoming) -> Fallible<Option<u64>> {
        const INSERT: &str = "INSERT INTO pqsk_entries (kind, key, version, expires, value) ";
        let replaced = async {
            let (mut tx, mut count) = (self.0.begin_with(BEGIN).await?, 0);
            tx.execute("DELETE FROM pqsk_entries").await?;
            while let Some(batch) = from.recv().await {
                if batch.is_empty() {
                    return tx.commit().await.map(|()| Some(count));
                }
                let mut insert = QueryBuilder::new(INSERT);
                insert.push_values(batch, |mut row, entry| {
                    row.push_bind(entry.kind).push_bind(entry.key);
                    row.push_bind(entry.version).push_bind(entry.expires);
                    row.push_bind(entry.value);
                });
                count += insert.build().execute(&mut *tx).await?.rows_affected();
            }
            Ok(None)
        };
        replaced.await.map_err(failed)
    }
}

/// One statement that makes all the changes, in their order, or fails.
///
/// Each carries its own condition, which PostgreSQL tests again after waiting for the row's lock,
/// so read committed is isolation enough. At the first that changes no row the statement casts
/// a sentence to a number: an error is plain SQL's only way to undo those before it.
fn write(changes: &[Change]) -> QueryBuilder<sqlx::Postgres> {
    let mut sql = QueryBuilder::new("");
    for (n, change) in changes.iter().enumerate() {
        sql.push(if n == 0 { "WITH" } else { "," });
        sql.push(format_args!(" change_{n} AS ("));
        let condition = match change {
            Change::Insert(entry) => {
                sql.push("INSERT INTO pqsk_entries (kind, key, version, expires, value) VALUES (");
                let mut values = sql.separated(", ");
                values.push_bind(&entry.kind).push_bind(&entry.key);
                values.push_bind(entry.version).push_bind(entry.expires);
                values.push_bind(&entry.value);
                sql.push(") ON CONFLICT DO NOTHING");
                None
            }
            Change::Replace { version, entry } => {
                sql.push("UPDATE pqsk_entries SET version = ")
                    .push_bind(entry.version);
                sql.push(", expires = ").push_bind(entry.expires);
                sql.push(", value = ").push_bind(&entry.value);
                Some((&entry.kind, &entry.key, version))
            }
            Change::Delete { kind, key, version } => {
                sql.push("DELETE FROM pqsk_entries");
                Some((kind, key, version))
            }
        };
        if let Some((kind, key, version)) = condition {
            sql.push(" WHERE kind = ").push_bind(kind);
            sql.push(" AND key = ").push_bind(key);
            sql.push(" AND version = ").push_bind(version);
        }
        sql.push(" RETURNING 1)");
    }
    sql.push(concat!(" SELECT ", durably!(true), ", (CASE WHEN TRUE"));
    for n in 0..changes.len() {
        sql.push(format_args!(" AND EXISTS (TABLE change_{n})"));
    }
    sql.push(" THEN '1' ELSE 'pqsk lost a race, and will read again' END)::int");
    sql
}

fn entry(row: PgRow) -> sqlx::Result<Entry> {
    Ok(Entry {
        kind: row.try_get(0)?,
        key: row.try_get(1)?,
        version: row.try_get(2)?,
        expires: row.try_get(3)?,
        // A value that is not UTF-8 reads as empty. It then damages its own entry, and no query.
        value: row.try_get(4).unwrap_or_default(),
    })
}

async fn inspect(mut connection: PgConnection) -> sqlx::Result<()> {
    connection.execute(SESSION).await?;
    let found: Vec<(String, String)> = sqlx::query_as(UNSAFE_SETTINGS)
        .fetch_all(&mut connection)
        .await?;
    for (setting, value) in found {
        let harm = match setting.as_str() {
            "server_encoding" => "PostgreSQL cannot store every user name: use UTF8",
            _ => "after a power cut, PostgreSQL may forget sign-ins and so accept them again",
        };
        tracing::warn!(setting, value, "{harm}");
    }
    connection.close().await
}
