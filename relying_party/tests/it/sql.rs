//! SQLite and PostgreSQL: the tests of every store, and those of opening a database.

use pqsk_rp::store::{Change, Entry, SqlStore, Store};

use crate::site::entry;
use crate::stores::on_store;

/// Two replicas that start at the same moment.
async fn open_twice(url: &str) -> [SqlStore; 2] {
    tokio::try_join!(SqlStore::open(url), SqlStore::open(url))
        .unwrap()
        .into()
}

async fn refusal(url: &str) -> String {
    SqlStore::open(url).await.unwrap_err().to_string()
}

async fn sweeps_more_than_a_batch(store: SqlStore) {
    let entry = |n: i64| Entry {
        version: 1,
        expires: Some(n),
        ..entry("k", &n.to_string(), "0")
    };
    let inserts: Vec<Change> = (1..=2100).map(|n| Change::Insert(entry(n))).collect();
    assert!(store.commit(&inserts).await.unwrap());
    assert_eq!(store.sweep("k", 1050, Some(1)).await.unwrap(), 2099);
    assert_eq!(store.list("k", "", 9).await.unwrap(), [entry(2100)]);
}

const NEWER: &str = "UPDATE pqsk_schema SET version = 2";

#[cfg(feature = "sqlite")]
mod sqlite {
    use pq_sig::State;
    use pqsk_rp::{Algorithm, Registrant, Tier};
    use tempfile::TempDir;

    use super::*;
    use crate::key::{Key, SD_MSS};
    use crate::site::{ORIGIN, Site, code, tamper};

    fn url(folder: &TempDir) -> String {
        format!("sqlite:{}", folder.path().join("rp.db").display())
    }

    async fn open() -> ([SqlStore; 2], TempDir) {
        let folder = TempDir::new().unwrap();
        (open_twice(&url(&folder)).await, folder)
    }

    fn connect(folder: &TempDir) -> rusqlite::Connection {
        rusqlite::Connection::open(folder.path().join("rp.db")).unwrap()
    }

    /// Opens a copy of a fixture.
    async fn open_copy(bytes: &[u8]) -> (SqlStore, TempDir) {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("rp.db"), bytes).unwrap();
        let store = SqlStore::open_existing(&url(&folder)).await.unwrap();
        (store, folder)
    }

    on_store!(open);

    #[tokio::test]
    async fn a_sweep_goes_on_past_one_batch() {
        sweeps_more_than_a_batch(SqlStore::open("sqlite::memory:").await.unwrap()).await;
    }

    #[tokio::test]
    async fn a_member_of_a_group_that_fails_undoes_only_itself() {
        let ([store, _], folder) = open().await;
        let insert = |key| Change::Insert(entry("test", key, "1"));
        let members = [vec!["z"], vec!["a"], vec!["b", "a"], vec!["c"]]
            .map(|keys| Vec::from_iter(keys.into_iter().map(insert)));
        // The first waits for the lock, so that the others queue behind it as one group.
        let blocker = connect(&folder);
        blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
        let commits =
            futures_util::future::try_join_all(members.iter().map(|changes| store.commit(changes)));
        let (outcomes, ()) = tokio::join!(biased; commits, async { drop(blocker) });
        assert_eq!(outcomes.unwrap(), [true, true, false, true]);
        let keys = store
            .list("test", "", 9)
            .await
            .unwrap()
            .into_iter()
            .map(|entry| entry.key);
        assert_eq!(Vec::from_iter(keys), ["a", "c", "z"]);
    }

    #[tokio::test]
    async fn reads_pass_a_crowd_of_commits_that_wait_and_a_lone_commit_follows_it() {
        let ([store, _], folder) = open().await;
        let insert = |key: &str| [Change::Insert(entry("test", key, "1"))];
        let crowd = Vec::from_iter((0..600).map(|n| insert(&n.to_string())));
        let blocker = connect(&folder);
        blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
        let commits = futures_util::future::join_all(crowd.iter().map(|it| store.commit(it)));
        let (outcomes, ()) = tokio::join!(biased; commits, async {
            assert_eq!(store.get("test", "0").await.unwrap(), None);
            drop(blocker);
        });
        assert!(outcomes.into_iter().all(Result::unwrap));
        assert!(store.commit(&insert("lone")).await.unwrap());
        assert_eq!(store.list("test", "", 999).await.unwrap().len(), 601);
    }

    #[tokio::test]
    async fn a_column_of_the_wrong_type_damages_one_account_which_can_be_deleted() {
        for column in ["version", "expires"] {
            let ([store, _], folder) = open().await;
            let site = Site::on(store.clone(), |_| {}).await;
            site.user("alice", SD_MSS).await;
            site.user("bob", SD_MSS).await;
            let damage = format!("UPDATE pqsk_entries SET {column} = 'x' WHERE key = 'bob'");
            connect(&folder).execute_batch(&damage).unwrap();

            let error = site.start_login(Some("bob")).await.unwrap_err();
            assert!(error.to_string().contains("damaged"), "{error}");
            site.accounts().delete("bob").await.unwrap();
            assert_eq!(store.list("account", "", 9).await.unwrap().len(), 1);
        }
    }

    #[tokio::test]
    async fn no_sign_in_begins_while_the_database_is_known_to_take_no_write() {
        let ([store, _], folder) = open().await;
        let site = Site::on(store, |_| {}).await;
        let (mut key, _) = site.user("alice", SD_MSS).await;
        let connection = connect(&folder);
        let full = "CREATE TRIGGER no_room BEFORE INSERT ON pqsk_entries BEGIN SELECT RAISE(ABORT, 'full'); END";
        connection.execute_batch(full).unwrap();
        assert_eq!(
            code(site.login("alice", &mut key).await),
            "store_unavailable"
        );
        assert_eq!(
            code(site.start_login(Some("alice")).await),
            "store_unavailable"
        );
        connection.execute_batch("DROP TRIGGER no_room").unwrap();
        assert_eq!(code(site.login("alice", &mut key).await), "ok");
    }

    #[tokio::test]
    async fn a_newer_database_is_refused() {
        let (_, folder) = open().await;
        connect(&folder).execute_batch(NEWER).unwrap();
        assert!(refusal(&url(&folder)).await.contains("has format 2"));
    }

    #[tokio::test]
    async fn what_cannot_be_opened_is_named_and_left_alone() {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("rp.db");
        let missing = SqlStore::open_existing(&url(&folder))
            .await
            .unwrap_err()
            .to_string();
        assert!(missing.contains("rp.db") && !path.exists(), "{missing}");

        let essay = "not a database\n".repeat(99);
        std::fs::write(&path, &essay).unwrap();
        assert!(refusal(&url(&folder)).await.contains("rp.db"));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), essay);

        for pair in [
            "immutable=1",
            "vfs=unix-none",
            "cache=shared",
            "mod=ro",
            "key=secret",
        ] {
            let refused = refusal(&format!("{}?mode=rw&&{pair}", url(&folder))).await;
            let name = pair.split_once('=').unwrap().0;
            assert!(
                refused.contains(&format!("parameter {name:?}")),
                "{refused}"
            );
            assert!(!refused.contains("secret"), "{refused}");
        }
        assert!(refusal("sqlite:").await.contains("file name"));
        let foreign = refusal("mysql://user:hunter2@localhost/db").await;
        assert!(
            foreign.contains("sqlite:FILE") && !foreign.contains("hunter2"),
            "{foreign}"
        );
    }

    #[cfg(unix)]
    #[tokio::test]
    async fn the_files_are_private() {
        use std::os::unix::fs::PermissionsExt;
        let (_stores, folder) = open().await;
        let files = folder.path().read_dir().unwrap();
        let modes: Vec<u32> = files
            .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)
            .collect();
        assert_eq!(modes, [0o600; 3]);
    }

    /// Made by `pqsk serve` and `pqsk admin` of each format, and likewise never to be made again.
    #[tokio::test]
    async fn databases_of_formats_2_and_3_open_and_the_defaults_lock_nobody_out() {
        let fixtures: [(_, &[u8]); 2] = [
            (2, include_bytes!("../fixtures/format-2.sqlite")),
            (3, include_bytes!("../fixtures/format-3.sqlite")),
        ];
        let tokens: serde_json::Value =
            serde_json::from_str(include_str!("../fixtures/formats-2-3.json")).unwrap();
        for (format, bytes) in fixtures {
            let token = |name: &str| tokens[format.to_string()][name].as_str().unwrap();
            let (store, _folder) = open_copy(bytes).await;
            // Sessions and links last a year at most, and the fixtures for ever.
            for kind in ["session", "enrolment"] {
                tamper(&store, kind, |entry| entry.expires = Some(i64::MAX)).await;
            }
            let site = Site::by_default(store).await;

            assert_eq!(
                site.session(token("session")).await.unwrap().username,
                "Zoë"
            );
            let link = Registrant::enrolment(token("link"));
            assert_eq!(site.may_begin(link).await, "ok");
            assert_eq!(code(site.accounts().create("Gone").await), "name_retired");
            // None has a PIN. Bob's ES256 session added his second key, which format 2 did not record.
            for (seed, name, algorithm, is_post_quantum) in [
                (1, "zoë", SD_MSS, true),
                (2, "bob", Algorithm::Es256, false),
                (3, "bob", Algorithm::MlDsa44, format == 2),
            ] {
                let mut key = Key::from_seed([seed; 32], algorithm, ORIGIN);
                let session = site.login(name, &mut key).await.unwrap().session;
                let session = site.session(session.as_str()).await.unwrap();
                assert_eq!(session.is_post_quantum(), is_post_quantum);
            }
            if format == 3 {
                let zoe = site.accounts().get("zoë").await.unwrap();
                assert_eq!(
                    (zoe.email.unwrap(), zoe.groups.join(",")),
                    ("zoe@example.com".into(), "a,b".into())
                );
                assert_eq!(
                    code(site.accounts().delete("zoë").await),
                    "last_administrator"
                );
                assert!(site.accounts().get("off").await.unwrap().disabled);
            }
        }
    }

    /// The fixture must never be made again: it stands for the databases that users have.
    #[tokio::test]
    async fn a_database_of_format_1_opens() {
        let known: serde_json::Value =
            serde_json::from_str(include_str!("../fixtures/format-1.json")).unwrap();
        let known = |name: &str| known[name].as_str().unwrap().to_owned();
        let (store, _folder) = open_copy(include_bytes!("../fixtures/format-1.sqlite")).await;
        let site = Site::on(store, |_| {}).await;

        for account in site.accounts().list(None, 9).await.unwrap() {
            assert_eq!(
                site.accounts().get_by_id(&account.user_id).await.unwrap(),
                account
            );
        }
        let credential = site.credential("ZOË").await;
        assert_eq!(
            (credential.label.as_str(), credential.recent[0].tier),
            ("Blue key", Some(Tier::Deep))
        );
        assert_eq!(
            site.trail("zoë").await,
            ["registered", "tier_fall", "enrolment_issued"]
        );
        assert_eq!(
            site.session(&known("session")).await.unwrap().username,
            "Zoë"
        );
        assert_eq!(
            site.may_begin(Registrant::enrolment(&known("enrolment")))
                .await,
            "ok"
        );
        let decoy = site.start_login(Some("nobody")).await.unwrap().public_key;
        assert!(
            decoy["allowCredentials"][0]["id"]
                .as_str()
                .unwrap()
                .starts_with(&known("decoy"))
        );

        let mut key = Key::from_seed([1; 32], SD_MSS, ORIGIN);
        let state = State::from_bytes(&hex::decode(known("state")).unwrap()).unwrap();
        key.flash.0 = Some(state.into());
        let signed = site.login("zoë", &mut key).await.unwrap();
        assert_eq!((signed.tier, signed.leaf), (Some(Tier::Shallow), Some(4)));
        for (seed, algorithm) in [(2, Algorithm::Es256), (3, Algorithm::MlDsa44)] {
            let mut key = Key::from_seed([seed; 32], algorithm, ORIGIN);
            assert_eq!(
                site.login("bob", &mut key).await.unwrap().algorithm,
                algorithm
            );
        }
    }
}

#[cfg(feature = "postgres")]
mod postgres_server {
    use std::sync::Arc;

    use futures_util::future::{join_all, try_join_all};
    use sqlx::{AssertSqlSafe, Connection, PgConnection};
    use tokio::net::{TcpListener, TcpStream};
    use tokio::sync::Notify;

    use super::*;
    use crate::site::{Site, code};

    /// A schema of its own for one test, in the database at `PQSK_TEST_POSTGRES`.
    struct Schema {
        name: String,
        url: String,
    }

    impl Schema {
        async fn new() -> Self {
            let server = std::env::var("PQSK_TEST_POSTGRES").expect("PQSK_TEST_POSTGRES");
            let name = format!("test_{:x}", rand::random::<u64>());
            let joint = if server.contains('?') { '&' } else { '?' };
            let url = format!("{server}{joint}options[search_path]={name}&application_name={name}");
            let schema = Self { name, url };
            schema.run(format!("CREATE SCHEMA {}", schema.name)).await;
            schema
        }

        async fn run(&self, sql: String) {
            let mut connection = PgConnection::connect(&self.url).await.unwrap();
            sqlx::raw_sql(AssertSqlSafe(sql))
                .execute(&mut connection)
                .await
                .unwrap();
        }
    }

    impl Drop for Schema {
        fn drop(&mut self) {
            let sql = format!("DROP SCHEMA {} CASCADE", self.name);
            tokio::task::block_in_place(|| {
                tokio::runtime::Handle::current().block_on(self.run(sql))
            });
        }
    }

    async fn open() -> ([SqlStore; 2], Schema) {
        let schema = Schema::new().await;
        (open_twice(&schema.url).await, schema)
    }

    on_store!(
        #[ignore = "needs PostgreSQL at PQSK_TEST_POSTGRES"]
        open
    );

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL at PQSK_TEST_POSTGRES"]
    async fn a_sweep_goes_on_past_one_batch() {
        let ([store, _], _schema) = open().await;
        sweeps_more_than_a_batch(store).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL at PQSK_TEST_POSTGRES"]
    async fn a_newer_or_unused_database_is_refused() {
        let schema = Schema::new().await;
        let unused = SqlStore::open_existing(&schema.url).await.unwrap_err();
        assert!(unused.to_string().contains("no pqsk tables"), "{unused}");
        SqlStore::open(&schema.url).await.unwrap();
        schema.run(NEWER.into()).await;
        assert!(refusal(&schema.url).await.contains("has format 2"));
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL at PQSK_TEST_POSTGRES"]
    async fn silent_connections_are_replaced() {
        let schema = Schema::new().await;
        let mut url = pqsk_rp::Url::parse(&schema.url).unwrap();
        let server = url.socket_addrs(|| Some(5432)).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port()))
            .unwrap();
        // A proxy whose open connections stay open, and pass nothing more, once they are told.
        let silence = Arc::new(Notify::new());
        let told = silence.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, told) =
                    (TcpStream::connect(&server[..]).await.unwrap(), told.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                        () = told.notified() => std::future::pending().await,
                    }
                });
            }
        });
        let store = SqlStore::open(url.as_str()).await.unwrap();
        let busy = || try_join_all((0..16).map(|_| store.get("k", "k")));
        for _ in 0..20 {
            busy().await.unwrap();
        }
        silence.notify_waiters();
        let calls = join_all((0..16).map(|_| store.get("k", "k"))).await;
        assert!(calls.iter().any(Result::is_err));
        busy().await.unwrap();
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL at PQSK_TEST_POSTGRES"]
    async fn a_locked_account_holds_up_nobody_else() {
        let ([store, _], schema) = open().await;
        let site = Site::on(store, |_| {}).await;
        let (_, alice) = site.user("alice", crate::key::SD_MSS).await;
        let (mut key, _) = site.user("bob", crate::key::SD_MSS).await;
        let mut holder = PgConnection::connect(&schema.url).await.unwrap();
        let lock = "BEGIN; SELECT FROM pqsk_entries WHERE key = 'alice' FOR UPDATE";
        sqlx::raw_sql(lock).execute(&mut holder).await.unwrap();
        let relabel = |_| site.accounts().rename("alice", &alice.credential_id, "new");
        let (writes, ()) = tokio::join!(try_join_all((0..30).map(relabel)), async {
            for _ in 0..5 {
                assert_eq!(code(site.login("bob", &mut key).await), "ok");
            }
            holder.close().await.unwrap();
        });
        writes.unwrap();
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs PostgreSQL at PQSK_TEST_POSTGRES"]
    async fn lost_connections_are_replaced() {
        let ([store, _], schema) = open().await;
        let site = Site::on(store, |_| {}).await;
        let (mut key, _) = site.user("alice", crate::key::SD_MSS).await;
        let others = format!(
            "application_name = '{}' AND pid <> pg_backend_pid()",
            schema.name
        );
        schema
            .run(format!(
                "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE {others}"
            ))
            .await;
        // A connection is tested before use once it has rested for half a second.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        assert_eq!(code(site.login("alice", &mut key).await), "ok");
    }
}
