//! What an archive holds, what a restore keeps, and how an older database is brought up to date.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pqsk_rp::store::{MemoryStore, SqlStore, Store};
use pqsk_rp::{AccountChange, Accounts, OnClone, Registrant, Restored};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::faulty::Fault;
use crate::key::SD_MSS;
use crate::site::{Site, code, entries, key, put, remove_all, tamper};

struct Disk {
    folder: TempDir,
    store: SqlStore,
    site: Site,
}

impl Disk {
    async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let url = format!("sqlite:{}/db", folder.path().display());
        let store = SqlStore::open(&url).await.unwrap();
        let site = Site::on(store.clone(), |config| {
            config.policy.on_clone = OnClone::SuspendOnNewEpoch;
        });
        let site = site.await;
        Self {
            folder,
            store,
            site,
        }
    }

    async fn save(&self, name: &str) -> PathBuf {
        let file = self.folder.path().join(name);
        self.store.backup(&file).await.unwrap();
        file
    }

    async fn restore(&self, file: &std::path::Path) -> Restored {
        let url = format!("sqlite:{}/db", self.folder.path().display());
        SqlStore::restore(&url, file).await.unwrap()
    }

    async fn change(&self, name: &str, change: Value) {
        let change: AccountChange = serde_json::from_value(change).unwrap();
        let id = self.site.accounts().get(name).await.unwrap().user_id;
        self.site.accounts().update(&id, &change).await.unwrap();
    }

    async fn names(&self) -> Vec<String> {
        let accounts = self.site.accounts().list(None, 99).await.unwrap();
        Vec::from_iter(accounts.into_iter().map(|account| account.username))
    }
}

#[tokio::test]
async fn no_restore_gives_back_what_was_taken_away() {
    let disk = Disk::new().await;
    let (site, store, mut keys) = (&disk.site, &disk.store, Vec::new());
    for name in ["revoked", "deleted", "suspended", "disabled", "kept", "old"] {
        keys.push(site.user(name, SD_MSS).await.0);
    }
    disk.change("deleted", json!({"admin": true})).await;
    let rights = json!({"admin": true, "groups": ["a", "b"], "email": "a@example.com"});
    disk.change("kept", rights).await;
    for client in ["removed", "rotated"] {
        put(store, "oidc_client", client, Some(json!(1))).await;
    }
    let archive = disk.save("archive").await;

    let accounts = site.accounts();
    accounts
        .revoke(&site.credential("revoked").await.id)
        .await
        .unwrap();
    disk.change("deleted", json!({"username": "passing"})).await;
    accounts.delete("passing").await.unwrap();
    keys[2].flash.0 = None;
    assert_eq!(
        code(site.login("suspended", &mut keys[2]).await),
        "suspended"
    );
    disk.change("disabled", json!({"disabled": true})).await;
    disk.change("old", json!({"username": "renamed"})).await;
    site.user("later", SD_MSS).await;
    disk.change("later", json!({"admin": true})).await;
    disk.change(
        "kept",
        json!({"admin": false, "groups": ["b", "c"], "email": null}),
    )
    .await;
    put(store, "ticket", "spent", Some(json!({"credential": null}))).await;
    put(store, "oidc_client", "removed", None).await;
    put(store, "oidc_client", "rotated", Some(json!(2))).await;
    // The audit trail may have been swept since.
    store.sweep("event", i64::MAX, None).await.unwrap();

    for _ in 0..2 {
        assert_eq!(disk.restore(&archive).await.carried_over, Some(11));
        assert_eq!(
            disk.names().await,
            ["disabled", "kept", "renamed", "revoked", "suspended"]
        );
        assert!(
            accounts
                .get("revoked")
                .await
                .unwrap()
                .credentials
                .is_empty()
        );
        assert!(site.credential("suspended").await.suspended);
        assert!(accounts.get("disabled").await.unwrap().disabled);
        let kept = accounts.get("kept").await.unwrap();
        assert_eq!(
            (kept.admin, kept.groups, kept.email),
            (false, vec!["b".into()], None)
        );
        for name in ["deleted", "passing", "old", "later"] {
            assert_eq!(code(accounts.create(name).await), "name_retired", "{name}");
        }
        assert_eq!(entries(store, "ticket").await.len(), 1);
        let clients = entries(store, "oidc_client").await;
        assert_eq!(Vec::from_iter(clients.iter().map(|it| &it.value)), ["2"]);
    }
    assert_eq!(code(site.login("kept", &mut keys[4]).await), "ok");
}

#[tokio::test]
async fn what_is_only_missing_comes_back() {
    let disk = Disk::new().await;
    let (_, alice) = disk.site.user("alice", SD_MSS).await;
    let monday = disk.save("monday").await;
    disk.site.add(&alice, &mut key(SD_MSS)).await.unwrap();
    disk.site.user("bob", SD_MSS).await;
    disk.change("alice", json!({"groups": ["a"]})).await;
    let tuesday = disk.save("tuesday").await;

    let other = Disk::new().await;
    other.site.user("bob", SD_MSS).await;
    other.site.accounts().delete("bob").await.unwrap();
    assert_eq!(other.restore(&tuesday).await.carried_over, None);
    disk.restore(&monday).await;
    assert_eq!(disk.restore(&tuesday).await.carried_over, Some(0));
    put(&disk.store, "account", "bob", None).await;
    tamper(&disk.store, "account", |entry| entry.value.clear()).await;
    disk.restore(&tuesday).await;
    for disk in [disk, other] {
        assert_eq!(disk.names().await, ["alice", "bob"]);
        let alice = disk.site.accounts().get("alice").await.unwrap();
        assert_eq!((alice.credentials.len(), alice.groups.len()), (2, 1));
    }
}

#[tokio::test]
async fn the_removals_of_an_earlier_release_are_found_in_its_audit_trail() {
    let disk = Disk::new().await;
    for name in ["alice", "bob", "carol"] {
        disk.site.user(name, SD_MSS).await;
    }
    let (archive, accounts) = (disk.save("archive").await, disk.site.accounts());
    accounts
        .revoke(&disk.site.credential("alice").await.id)
        .await
        .unwrap();
    accounts.delete("bob").await.unwrap();
    accounts.delete("carol").await.unwrap();
    for kind in ["removal", "retired"] {
        remove_all(&disk.store, kind).await;
    }
    disk.site.user("carol", SD_MSS).await;
    put(&disk.store, "format", "format", Some(json!({"version": 2}))).await;
    disk.restore(&archive).await;
    assert_eq!(disk.names().await, ["alice"]);
    assert!(accounts.get("alice").await.unwrap().credentials.is_empty());
}

#[tokio::test]
async fn nothing_in_the_database_is_a_token_and_an_archive_holds_less() {
    let Disk { site, store, .. } = &Disk::new().await;
    site.user("alice", SD_MSS).await;
    let link = site
        .accounts()
        .create_enrolment("alice", Duration::from_secs(600));
    link.await.unwrap();
    let folder = TempDir::new().unwrap();
    store.backup(&folder.path().join("a")).await.unwrap();
    let archive = format!("sqlite:{}/a", folder.path().display());
    let archive = SqlStore::open_to_read(&archive).await.unwrap();
    for kind in ["account", "ceremony", "enrolment", "session"] {
        assert_eq!(entries(&archive, kind).await.is_empty(), kind != "account");
        let found = entries(store, kind).await;
        assert!(!found.is_empty());
        for text in (found.iter()).flat_map(|it| it.value.split('"').chain([&*it.key])) {
            assert_eq!(code(site.session(text).await), "not_signed_in");
            assert!(
                site.start_registration(Registrant::enrolment(text))
                    .await
                    .is_err()
            );
        }
    }
}

#[tokio::test]
async fn a_migration_goes_on_from_where_it_was_killed() {
    let store = MemoryStore::new();
    put(&store, "format", "format", Some(json!({"version": 1}))).await;
    for id in (0..1200).map(|n| format!("{n:024x}")) {
        let event =
            json!({"id": id, "at": 1, "kind": "account_deleted", "username": "a", "detail": ""});
        put(&store, "event", &id, Some(event)).await;
    }
    let (mortal, mut kills) = (Fault::LostAnswer.on(store.clone()), 0);
    for _ in 0..20 {
        mortal.countdown.store(1, SeqCst);
        kills += u32::from(Accounts::open(mortal.clone()).await.is_err());
    }
    // One empty page of accounts, and two passes over the events, of four pages each.
    assert_eq!((kills, mortal.listed.load(SeqCst)), (9, 2400));
    assert_eq!(entries(&store, "user_event").await.len(), 1200);
    assert_eq!(entries(&store, "retired").await.len(), 1);
}

/// The entries are as format 3 stores them, and must never be made again.
#[tokio::test]
async fn a_stored_place_in_a_migration_is_read() {
    for (format, indexed) in [
        (r#"{"version":3,"unfinished":["user_ids","a"]}"#, [1, 2]),
        (r#"{"version":3,"unfinished":["user_events",""]}"#, [0, 2]),
        (r#"{"version":3,"unfinished":["removals",""]}"#, [0, 0]),
    ] {
        let store = MemoryStore::new();
        let accounts = Accounts::open(store.clone()).await.unwrap();
        tokio::try_join!(accounts.create("a"), accounts.create("b")).unwrap();
        remove_all(&store, "user_id").await;
        remove_all(&store, "user_event").await;
        tamper(&store, "format", |entry| entry.value = format.into()).await;
        Accounts::open(store.clone()).await.unwrap();
        let count = async |kind| entries(&store, kind).await.len();
        assert_eq!([count("user_id").await, count("user_event").await], indexed);
    }
}
