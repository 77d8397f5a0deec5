//! The PostgreSQL driver. A read of several entries is one statement, and so is a commit.

use std::sync::Arc;

use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, QueryBuilder, Row};

#[cfg(feature = "sqlite")]
use super::archive;
use super::pool::Pool;
use super::{
    Change, Entry, Fallible, LIST, SELECT, VERSION, failed, in_time, postgres_url, upgrade,
};
use crate::store::kind::ACCOUNT;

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
/// A statement whose caller has given up must not wait for a lock for ever.
const SESSION: &str = concat!(
    "SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '30s'; SET lock_timeout = '12s'; SELECT ",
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

pub(super) struct Postgres(Arc<Pool>);

pub(super) async fn open(url: &str) -> Fallible<Arc<Postgres>> {
    let options = postgres_url::parse(url, |name| std::env::var(name).ok())?;
    // A pool would try again until its time ran out, and then hide the cause.
    let first = async { inspect(options.connect().await?).await };
    in_time(async { first.await.map_err(failed) }).await?;
    Ok(Arc::new(Postgres(Pool::new(options, SESSION))))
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
            let mut lease = self.0.lease().await?;
            let rows = sql.build().try_map(entry).fetch_all(&mut *lease).await;
            entries.extend(lease.end(rows)?);
        }
        Ok(entries)
    }

    pub(super) async fn unchanged(&self, marks: &[(&str, &str, i64)]) -> Fallible<bool> {
        let mut sql = QueryBuilder::new("SELECT true");
        for (kind, key, version) in marks {
            sql.push(" AND EXISTS (SELECT FROM pqsk_entries WHERE kind = ");
            sql.push_bind(kind).push(" AND key = ").push_bind(key);
            sql.push(" AND version = ").push_bind(version).push(")");
        }
        let mut lease = self.0.lease().await?;
        let answer = sql.build_query_scalar().fetch_one(&mut *lease).await;
        lease.end(answer)
    }

    pub(super) async fn list(&self, kind: &str, after: &str, limit: u32) -> Fallible<Vec<Entry>> {
        let list = sqlx::query(LIST).bind(kind).bind(after);
        let list = list.bind(i64::from(limit)).try_map(entry);
        let mut lease = self.0.lease().await?;
        let rows = list.fetch_all(&mut *lease).await;
        lease.end(rows)
    }

    pub(super) async fn commit(&self, changes: &[Change]) -> Fallible<bool> {
        let mut places = changes.iter().map(|change| match change {
            Change::Insert(entry) | Change::Replace { entry, .. } => (&entry.kind, &entry.key),
            Change::Delete { kind, key, .. } => (kind, key),
        });
        // An account is what many commits wait for, if anything is.
        let account = places.clone().find(|(kind, _)| *kind == ACCOUNT);
        let Some((kind, key)) = account.or(places.next()) else {
            return Ok(true);
        };
        let _turn = self.0.writers.take(&format!("{kind} {key}")).await;
        let mut lease = self.0.lease().await?;
        let committed = async {
            if changes.len() <= AT_ONCE {
                return write(changes).build().execute(&mut *lease).await.map(drop);
            }
            let mut tx = lease.begin_with(BEGIN).await?;
            for changes in changes.chunks(AT_ONCE) {
                if let Err(error) = write(changes).build().execute(&mut *tx).await {
                    return tx.rollback().await.and(Err(error));
                }
            }
            tx.commit().await
        };
        let committed = match committed.await {
            Err(sqlx::Error::Database(error))
                if error.code().is_some_and(|code| CONFLICTS.contains(&&*code)) =>
            {
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        };
        lease.end(committed)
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
        let mut lease = self.0.lease().await?;
        let deleted = delete.execute(&mut *lease).await;
        Ok(lease.end(deleted)?.rows_affected())
    }

    pub(super) async fn migrate(&self, create: bool) -> Fallible<()> {
        let mut lease = self.0.lease().await?;
        let mut tx = lease.begin_with(BEGIN_MIGRATION).await.map_err(failed)?;
        let found = async {
            match sqlx::query_scalar(HAS_SCHEMA).fetch_one(&mut *tx).await? {
                true => sqlx::query_scalar(VERSION).fetch_one(&mut *tx).await,
                false => Ok(None),
            }
        };
        let script = upgrade(found.await.map_err(failed)?, create, "\"C\"")?;
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        script.execute(&mut *tx).await.map_err(failed)?;
        let committed = tx.commit().await;
        lease.end(committed)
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
        let mut lease = self.0.lease().await?;
        let mut batches = query
            .try_map(entry)
            .fetch(&mut *lease)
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
        const CLEAR: &str = "SET LOCAL idle_in_transaction_session_timeout = '10min';
            LOCK TABLE pqsk_entries IN EXCLUSIVE MODE; DELETE FROM pqsk_entries";
        const INSERT: &str = "INSERT INTO pqsk_entries (kind, key, version, expires, value) ";
        let mut lease = self.0.lease().await?;
        let replaced = async {
            let (mut tx, mut count) = (lease.begin_with(BEGIN).await?, 0);
            tx.execute(CLEAR).await?;
            let _ = from.locked.send(());
            while let Some(batch) = from.batches.recv().await {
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
            tx.rollback().await.map(|()| None)
        };
        let replaced = replaced.await;
        lease.end(replaced)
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
