//! Opening PostgreSQL.

use std::time::Duration;

use sqlx::postgres::{PgConnection, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, Executor};

use super::{Dialect, Pool, SqlStore, StoreError, WAIT, in_time, postgres_url};

/// Sets how long a commit waits, for the session or with `true` for the transaction. A commit that
/// a crash undoes would let one signature be accepted twice. Only `remote_apply` waits for more.
macro_rules! durably {
    ($is_local:literal) => {
        concat!(
            "SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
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
    SET idle_in_transaction_session_timeout = '30s';",
    durably!(false)
);

/// What a client cannot set, and would do harm.
const UNSAFE_SETTINGS: &str = "SELECT name, setting FROM pg_settings
    WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'
    OR name = 'server_encoding' AND setting NOT IN ('UTF8', 'SQL_ASCII')";

const DIALECT: Dialect = Dialect {
    // A pooler may run a transaction in another session than the one that was set up.
    begin: concat!("BEGIN ISOLATION LEVEL READ COMMITTED;", durably!(true)),
    // The lock's number is "pqsk" in ASCII.
    begin_migration: "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1886483307)",
    has_schema: "SELECT count(*) FROM pg_tables
        WHERE tablename = 'pqsk_schema' AND schemaname = ANY (current_schemas(false))",
    bytewise: "\"C\"",
};

const CONNECTIONS: u32 = 10;
/// A connection that has rested this long is tested before use, in case the server has restarted.
const RESTED: Duration = Duration::from_millis(500);

pub(super) async fn open(url: &str) -> Result<SqlStore, StoreError> {
    let options = postgres_url::parse(url, |name| std::env::var(name).ok())?;
    // A pool would try again until its time ran out, and then hide the cause.
    in_time(async { inspect(options.connect().await?).await }).await?;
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
    Ok(SqlStore {
        readers: Pool::Postgres(pool.clone()),
        writers: Pool::Postgres(pool),
        dialect: &DIALECT,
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
