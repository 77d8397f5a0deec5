//! Accounts by user ID: renaming, the indexes and their migration, and what a session proves.

use std::sync::atomic::Ordering::SeqCst;

use pqsk_rp::store::{Change, MemoryStore, Store};
use pqsk_rp::{Accounts, Algorithm, Registrant, Token};
use serde_json::{Value, json};

use crate::faulty::Fault;
use crate::key::SD_MSS;
use crate::site::{HOUR, Site, USER_VERIFIED, code, entries, key, remove_all, tamper};

const YEAR_MS: i64 = 365 * 86_400_000;

async fn edit(store: &MemoryStore, kind: &str, change: impl Fn(&mut Value)) {
    tamper(store, kind, |entry| {
        let mut value = serde_json::from_str(&entry.value).unwrap();
        change(&mut value);
        entry.value = value.to_string();
    })
    .await;
}

#[tokio::test]
async fn all_that_belongs_to_an_account_follows_its_name() {
    let site = Site::new().await;
    let accounts = site.accounts();
    let (mut first, alice) = site.user("alice", SD_MSS).await;
    let link = accounts
        .create_enrolment_by_id(&alice.user_id, HOUR)
        .await
        .unwrap();
    accounts
        .set_username(&alice.user_id, "Alicia")
        .await
        .unwrap();
    // Someone else takes the old name, and gets nothing with it.
    let other = site.heir("alice", &mut key(SD_MSS)).await;
    assert_eq!(
        code(accounts.set_username(&alice.user_id, "ALICE").await),
        "username_taken"
    );
    accounts.set_username(&alice.user_id, "Lisa").await.unwrap();
    accounts.set_username(&alice.user_id, "LISA").await.unwrap();

    assert_eq!(
        accounts.get_by_id(&alice.user_id).await.unwrap().username,
        "LISA"
    );
    assert_eq!(
        accounts.get_by_id(&other.user_id).await.unwrap().username,
        "alice"
    );
    assert_eq!(code(accounts.get("alicia").await), "unknown_account");
    assert_eq!(
        site.session(alice.session.as_str()).await.unwrap().username,
        "LISA"
    );
    assert_eq!(
        site.login("lisa", &mut first).await.unwrap().user_id,
        alice.user_id
    );
    let enrolled = site
        .register(Registrant::enrolment(link.as_str()), &mut key(SD_MSS))
        .await;
    assert_eq!(enrolled.unwrap().user_id, alice.user_id);
    assert_eq!(accounts.revoke(&alice.credential_id).await.unwrap(), "LISA");

    let renamed = ["account_renamed"; 3];
    let trail = [
        &["registered", "enrolment_issued"][..],
        &renamed,
        &["registered", "revoked"],
    ]
    .concat();
    assert_eq!(site.trail("lisa").await, trail);
    let (mut paged, mut after) = (Vec::new(), None);
    while let [event] = &accounts
        .events(Some("lisa"), after.as_deref(), 1)
        .await
        .unwrap()[..]
    {
        paged.insert(0, event.kind.name());
        after = Some(event.id.clone());
    }
    assert_eq!(paged, trail);
}

#[tokio::test]
async fn what_is_exported_signs_in_where_it_is_imported() {
    let (store, to) = (MemoryStore::new(), Site::new().await);
    let from = Site::on(store.clone(), |_| {}).await;
    let (first, alice) = from.user("alice", SD_MSS).await;
    let mut keys = [
        first,
        key(SD_MSS),
        key(Algorithm::Es256),
        key(Algorithm::MlDsa44),
    ];
    keys[1].envelope = true;
    for (index, key) in keys.iter_mut().enumerate() {
        if index > 0 {
            from.add(&alice, key).await.unwrap();
        }
        from.login("alice", key).await.unwrap();
    }
    for credential in from.accounts().export("ALICE").await.unwrap() {
        to.accounts().import("alice", credential).await.unwrap();
    }
    for key in &mut keys {
        let signed_in = to.login("alice", key).await.unwrap();
        assert_eq!((signed_in.skipped, signed_in.clone_warning), (0, false));
    }

    edit(&store, "account", |account| {
        account["credentials"][0]["suspended"] = json!(true)
    })
    .await;
    assert_eq!(from.accounts().export("alice").await.unwrap().len(), 3);
}

#[tokio::test]
async fn an_exported_key_stays_unconfirmed_and_held_to_its_pin() {
    let (store, to) = (MemoryStore::new(), Site::new().await);
    let from = Site::on(store.clone(), |_| {}).await;
    let (_, alice) = from.user("alice", Algorithm::Es256).await;
    from.add(&alice, &mut key(SD_MSS)).await.unwrap();
    edit(&store, "account", |account| {
        account["credentials"][0]["user_verified"] = json!(false);
        account["credentials"][1]["user_verified"] = json!(true);
    })
    .await;
    for credential in from.accounts().export("alice").await.unwrap() {
        to.accounts().import("alice", credential).await.unwrap();
    }
    let arrived = to.accounts().export("alice").await.unwrap();
    let marks = Vec::from_iter(arrived.iter().map(|k| (k.user_verified, k.added_under)));
    assert_eq!(marks, [(false, None), (true, Some(Algorithm::Es256))]);
}

#[tokio::test]
async fn an_export_spares_a_fallen_counter_and_a_damaged_history_hides_no_account() {
    let (store, to) = (MemoryStore::new(), Site::new().await);
    let from = Site::on(store.clone(), |_| {}).await;
    let (mut key, _) = from.user("alice", Algorithm::Es256).await;
    from.login("alice", &mut key).await.unwrap();
    edit(&store, "account", |account| {
        let stored = &mut account["credentials"][0];
        stored["counter"] = json!(9000);
        stored["recent"][0]["cloneWarning"] = json!(true);
        stored["recent"].as_array_mut().unwrap().push(json!(7));
    })
    .await;
    assert_eq!(from.credential("alice").await.recent.len(), 1);
    for credential in from.accounts().export("alice").await.unwrap() {
        to.accounts().import("alice", credential).await.unwrap();
    }
    to.login("alice", &mut key).await.unwrap();
}

#[tokio::test]
async fn a_finish_sees_an_edit_that_kept_the_accounts_version() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    let challenge = site.start_login(Some("alice")).await.unwrap();

    let mut entry = entries(&store, "account").await.remove(0);
    entry.value = entry.value.replacen('{', r#"{"disabled":true,"#, 1);
    let version = entry.version;
    let edit = Change::Replace { version, entry };
    assert!(store.commit(&[edit]).await.unwrap());
    let outcome = site.answer(&challenge, &mut key).await;
    assert_eq!(code(outcome), "account_disabled");
}

#[tokio::test]
async fn a_migration_that_is_killed_at_any_commit_is_finished_by_the_next() {
    let store = MemoryStore::new();
    let accounts = Accounts::open(store.clone()).await.unwrap();
    let mut ids = Vec::new();
    // More than one page of the migration.
    for number in 0..600 {
        ids.push(
            accounts
                .create(&format!("user{number}"))
                .await
                .unwrap()
                .user_id,
        );
    }
    let index = async |kind| {
        let entries = entries(&store, kind).await.into_iter();
        Vec::from_iter(entries.map(|entry| (entry.key, entry.expires, entry.value)))
    };
    let expected = (index("user_id").await, index("user_event").await);

    for fatal in 1..=5 {
        remove_all(&store, "user_id").await;
        remove_all(&store, "user_event").await;
        edit(&store, "format", |format| format["version"] = json!(1)).await;
        let dying = Fault::Outage.on(store.clone());
        dying.countdown.store(fatal, SeqCst);
        assert_eq!(code(Accounts::open(dying).await), "store_unavailable");
        tokio::try_join!(Accounts::open(store.clone()), Accounts::open(store.clone())).unwrap();
        assert_eq!(
            (index("user_id").await, index("user_event").await),
            expected
        );
        assert_eq!(entries(&store, "format").await[0].value, r#"{"version":3}"#);
    }

    let metered = Fault::Outage.on(store);
    let accounts = Accounts::open(metered.clone()).await.unwrap();
    assert_eq!(accounts.get_by_id(&ids[7]).await.unwrap().username, "user7");
    assert_eq!(
        accounts
            .events(Some("USER7"), None, 100)
            .await
            .unwrap()
            .len(),
        1
    );
    assert!(
        metered.got.load(SeqCst) + metered.listed.load(SeqCst) < 110,
        "one page of the index, and not 600 events"
    );
    assert_eq!(metered.countdown.load(SeqCst), 0, "no commit");
}

#[tokio::test]
async fn a_list_passes_over_damaged_accounts_and_still_fills_its_page() {
    let store = MemoryStore::new();
    let accounts = Accounts::open(store.clone()).await.unwrap();
    for name in ["a", "b", "c", "d", "e"] {
        accounts.create(name).await.unwrap();
    }
    tamper(&store, "account", |entry| {
        if ["b", "c"].contains(&entry.key.as_str()) {
            entry.value.truncate(9);
        }
    })
    .await;
    let page = accounts.list(None, 2).await.unwrap();
    assert_eq!(
        Vec::from_iter(page.iter().map(|account| &account.username)),
        ["a", "d"]
    );
    assert_eq!(code(accounts.get("b").await), "store_damaged");
    assert_eq!(code(accounts.create("b").await), "username_taken");
}

#[tokio::test]
async fn a_session_opened_by_adding_a_key_is_no_stronger_than_the_one_that_added_it() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let (_, alice) = site.user("alice", Algorithm::Es256).await;
    let mut strong = key(SD_MSS);
    strong.flags |= USER_VERIFIED;
    let added = site.add(&alice, &mut strong).await.unwrap();
    let strength = async |token: &Token| {
        let session = site.session(token.as_str()).await.unwrap();
        (session.algorithm, session.user_verified)
    };
    assert_eq!(strength(&added.session).await, (Algorithm::Es256, false));
    let signed_in = site.login("alice", &mut strong).await.unwrap();
    site.accounts().confirm(&added.credential_id).await.unwrap();
    assert_eq!(strength(&signed_in.session).await, (SD_MSS, true));

    // The first release did not say how a session was opened. Its age tells.
    edit(&store, "session", |session| {
        session["algorithm"] = Value::Null
    })
    .await;
    edit(&store, "account", |account| {
        account["credentials"][1]["created_at"] = json!(u32::MAX)
    })
    .await;
    assert_eq!(strength(&added.session).await.0, Algorithm::Es256);
    edit(&store, "account", |account| {
        account["credentials"][1]["created_at"] = json!(1)
    })
    .await;
    assert_eq!(strength(&signed_in.session).await.0, SD_MSS);
}

#[tokio::test]
async fn a_clock_that_jumps_two_years_ahead_deletes_nothing() {
    // A store from the first release has never been swept by this one.
    for was_swept in [true, false] {
        let store = MemoryStore::new();
        let site = Site::on(store.clone(), |_| {}).await;
        let (_, alice) = site.user("alice", SD_MSS).await;
        site.link("alice").await;
        if was_swept {
            site.sweep().await.unwrap();
        }
        // Moving every stored time back is the same as moving the clock ahead.
        let jump = async |by: i64| {
            for kind in ["session", "enrolment", "event", "user_event"] {
                tamper(&store, kind, |entry| {
                    entry.expires = entry.expires.map(|at| at - by)
                })
                .await;
            }
            edit(&store, "horizon", |it| {
                it["millis"] = json!(it["millis"].as_i64().unwrap() - by)
            })
            .await;
            edit(&store, "event", |it| {
                it["at"] = json!(it["at"].as_i64().unwrap() - by / 1000)
            })
            .await;
        };
        jump(2 * YEAR_MS).await;
        for _restart in 0..3 {
            let site = Site::on(store.clone(), |_| {}).await;
            assert_eq!(
                (site.sweep().await.unwrap(), site.sweep().await.unwrap()),
                (0, 0)
            );
        }
        jump(-2 * YEAR_MS).await;
        assert_eq!(site.trail("alice").await.len(), 2);
        assert_eq!(site.standing(&alice.session).await, "ok");
    }
}

#[tokio::test]
async fn a_clock_that_is_set_back_lets_new_sign_ins_through_and_no_replay() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let (mut key, _) = site.user("alice", Algorithm::Es256).await;
    site.sweep().await.unwrap();
    let challenge = site.start_login(Some("alice")).await.unwrap();
    let answer = key.get(&challenge.public_key);
    site.submit(&challenge, answer.clone()).await.unwrap();
    // Two hours pass, a sweep takes the mark, and the clock returns to the present.
    edit(&store, "horizon", |it| {
        it["millis"] = json!(it["millis"].as_i64().unwrap() + 7_200_000)
    })
    .await;
    remove_all(&store, "spent").await;
    assert_eq!(
        code(site.submit(&challenge, answer).await),
        "unknown_ceremony"
    );

    site.login("alice", &mut key).await.unwrap();
    let horizon: Value = serde_json::from_str(&entries(&store, "horizon").await[0].value).unwrap();
    assert!(entries(&store, "spent").await[0].expires > horizon["millis"].as_i64());
}

#[tokio::test]
async fn deletion_catches_up_with_a_clock_that_stays_ahead() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    site.user("alice", SD_MSS).await;
    site.sweep().await.unwrap();
    // The server was stopped for an hour, and the session expired half way through.
    let stopped = entries(&store, "event").await[0].expires.unwrap() - 3_600_000;
    edit(&store, "horizon", |horizon| {
        horizon["millis"] = json!(stopped)
    })
    .await;
    tamper(&store, "session", |entry| {
        entry.expires = Some(stopped + 1_800_000)
    })
    .await;
    let mut deleted = Vec::new();
    for _ in 0..30 {
        deleted.push(site.sweep().await.unwrap());
    }
    assert_eq!((deleted[0], deleted.iter().sum()), (0, 1));
}
