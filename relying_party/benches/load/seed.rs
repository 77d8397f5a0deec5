//! Throwaway databases, filled with accounts whose keys can really sign.

use std::sync::Arc;

use anyhow::{Result, ensure};
use pqsk_rp::store::{Change, MemoryStore, SqlStore, Store};
use pqsk_rp::{Accounts, Algorithm, ImportedCredential};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use crate::ORIGIN;
use crate::key::{Key, SD_MSS};

/// How many accounts go into one commit.
const BATCH: usize = 1000;
const KEYS: usize = 100;

/// An account with one key, kept as its seed and state.
#[derive(Clone)]
pub struct User {
    pub name: String,
    algorithm: Algorithm,
    seed: [u8; 32],
    flash: pq_sig::measure::Ram,
    cose_key: Arc<[u8]>,
}

/// Users share [`KEYS`] key pairs, as making a million would take half an hour. Each has a
/// credential ID and a state of its own, so the server cannot tell.
pub fn users(algorithm: Algorithm, count: u32) -> Vec<User> {
    let key = |_| {
        let seed: [u8; 32] = rand::random();
        let mut key = Key::from_seed(seed, algorithm, ORIGIN);
        (seed, Arc::from(key.generate().1), key.flash)
    };
    let keys = Vec::from_iter((0..KEYS).map(key));
    let user = |(seed, cose_key, flash)| User {
        // Random names mix the two algorithms throughout the index.
        name: format!("{:016x}@example.com", rand::random::<u64>()),
        algorithm,
        seed,
        cose_key,
        flash,
    };
    (keys.into_iter().cycle().take(count as usize).map(user)).collect()
}

impl User {
    /// As long as a real key's.
    fn credential_id(&self) -> Vec<u8> {
        [&[1][..], &self.name.as_bytes()[..16].repeat(15)].concat()
    }

    pub fn answer(&mut self, options: &Value) -> Value {
        let mut key = Key::from_seed(self.seed, self.algorithm, ORIGIN);
        key.base_id = self.credential_id();
        key.flash = self.flash;
        let credential = key.get(options);
        self.flash = key.flash;
        credential
    }
}

/// A database that is deleted when this is dropped.
pub enum Database {
    Sqlite { url: String, folder: TempDir },
    Postgres { url: String, schema: String },
}

impl Database {
    /// A new schema in `postgres`, or without it a new SQLite file.
    pub fn create(postgres: Option<&str>) -> Result<Self> {
        let Some(server) = postgres else {
            // Not the system's temporary folder, which may be in memory and so make syncing free.
            let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
            let url = format!("sqlite:{}", folder.path().join("load.db").display());
            return Ok(Self::Sqlite { url, folder });
        };
        let schema = format!("load_{:x}", rand::random::<u64>());
        let joint = if server.contains('?') { '&' } else { '?' };
        let url = format!("{server}{joint}options[search_path]={schema}");
        run_in_postgres(&url, format!("CREATE SCHEMA {schema}"))?;
        Ok(Self::Postgres { url, schema })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Sqlite { .. } => "SQLite",
            Self::Postgres { .. } => "PostgreSQL",
        }
    }

    pub fn url(&self) -> &str {
        let (Self::Sqlite { url, .. } | Self::Postgres { url, .. }) = self;
        url
    }

    /// The bytes that the database takes.
    pub fn size(&self) -> Result<u64> {
        match self {
            Self::Sqlite { folder, .. } => (std::fs::read_dir(folder)?)
                .map(|file| Ok(file?.metadata()?.len()))
                .sum(),
            Self::Postgres { url, .. } => block_on(async {
                let size = sqlx::query_scalar("SELECT pg_total_relation_size('pqsk_entries')");
                let size: i64 = size
                    .fetch_one(&mut PgConnection::connect(url).await?)
                    .await?;
                Ok(size.try_into()?)
            }),
        }
    }

    /// Imports the accounts into a store in memory, and copies its entries over in large commits.
    pub fn fill<'a>(&self, users: impl Iterator<Item = &'a User>, keys: u8) -> Result<()> {
        let users: Vec<&User> = users.collect();
        block_on(async {
            let store = SqlStore::open(self.url()).await?;
            for batch in users.chunks(BATCH) {
                ensure!(
                    store.commit(&inserts(batch, keys).await?).await?,
                    "two accounts have one name"
                );
            }
            store.close().await;
            Ok(())
        })?;
        match self {
            Self::Sqlite { .. } => Ok(()),
            // Or autovacuum would do it in the middle of the measurement.
            Self::Postgres { url, .. } => {
                run_in_postgres(url, "VACUUM ANALYZE pqsk_entries".into())
            }
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Self::Postgres { url, schema } = self
            && let Err(error) = run_in_postgres(url, format!("DROP SCHEMA {schema} CASCADE"))
        {
            eprintln!("the schema {schema} is left behind: {error}");
        }
    }
}

async fn inserts(users: &[&User], keys: u8) -> Result<Vec<Change>> {
    let staging = MemoryStore::new();
    let accounts = Accounts::open(staging.clone()).await?;
    for user in users {
        let (mut id, handle) = (user.credential_id(), rand::random::<[u8; 32]>());
        for _ in 0..keys {
            let credential = ImportedCredential::new(id.clone(), &*user.cose_key, handle);
            accounts.import(&user.name, credential).await?;
            // Only the first ever signs.
            rand::fill(&mut id[1..]);
        }
    }
    let mut entries = staging.list("account", "", u32::MAX).await?;
    for entry in &mut entries {
        // A made-up history brings each entry to the size that it has on a site long in use.
        let mut account: Value = serde_json::from_str(&entry.value)?;
        let is_sd_mss = account["credentials"][0]["algorithm"] == SD_MSS.cose();
        let sign_in = |leaf: u32| {
            json!({
                "at": rand::random_range(1_700_000_000..1_800_000_000),
                "tier": is_sd_mss.then_some("shallow"),
                "leaf": is_sd_mss.then_some(leaf),
                "skipped": 0,
                "signatureBytes": if is_sd_mss { 597 } else { 71 },
                "newEpoch": null,
                "cloneWarning": false,
            })
        };
        for key in 0..usize::from(keys) {
            account["credentials"][key]["recent"] = (0..10).map(sign_in).collect();
        }
        // Every release reads this spelling, so any two builds can be compared.
        let account = account.to_string();
        entry.value = account.replace("had_post_quantum", "post_quantum");
    }
    entries.extend(staging.list("owner", "", u32::MAX).await?);
    Ok(entries.into_iter().map(Change::Insert).collect())
}

fn run_in_postgres(url: &str, sql: String) -> Result<()> {
    block_on(async {
        let mut connection = PgConnection::connect(url).await?;
        sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(&mut connection)
            .await?;
        Ok(connection.close().await?)
    })
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(work)
}
