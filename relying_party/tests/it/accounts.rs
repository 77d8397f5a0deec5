//! Names, sessions, managing keys, and keeping the store bounded.

use std::time::Duration;

use pqsk_rp::store::MemoryStore;
use pqsk_rp::{Algorithm, ImportedCredential, Registrant};
use webauthn_rs::WebauthnBuilder;
use webauthn_rs::prelude::{Url, Uuid};

use crate::key::{SD_MSS, b64};
use crate::site::{HOUR, ORIGIN, Site, USER_VERIFIED, code, entries, key, tamper};

#[tokio::test]
async fn a_name_is_the_same_however_it_is_typed() {
    let site = Site::new().await;
    for (first, shown, spellings) in [
        (
            " Zoe\u{308}  Ray\n",
            "Zoë Ray",
            &["zoë ray", "ZOË\u{a0}RAY", "\u{202a}Zo\u{ad}ë Ray\u{202c}"][..],
        ),
        (
            "Straße",
            "Straße",
            &["STRASSE", "STRAẞE", "\u{feff}ｓｔｒａｓｓｅ"],
        ),
        ("Οδός", "Οδός", &["ΟΔΌΣ", "οδόσ"]),
        ("'; -- <b>%", "'; -- <b>%", &["'; -- <B>%"]),
    ] {
        let (mut key, registered) = site.user(first, SD_MSS).await;
        assert_eq!(registered.username, shown);
        for &spelling in spellings {
            assert_eq!(
                site.login(spelling, &mut key).await.unwrap().username,
                shown
            );
            assert_eq!(
                site.may_begin(Registrant::named(spelling)).await,
                "username_taken"
            );
        }
    }
    assert_eq!(
        code(site.accounts().get("Zoe Ray").await),
        "unknown_account"
    );
}

#[tokio::test]
async fn unusable_names_are_refused_with_their_cause() {
    let site = Site::new().await;
    for (name, cause) in [
        (" \t", "empty"),
        ("\u{200d}\u{3164}", "empty"),
        ("a\0b", "control"),
        ("a\x1b[2J", "control"),
        (&"é".repeat(129), "longer than 128"),
        (&"\u{fdfa}".repeat(100), "longer than 128"),
    ] {
        let error = site.start_login(Some(name)).await.unwrap_err();
        assert!(
            error.code() == "invalid_username" && error.to_string().contains(cause),
            "{error}"
        );
    }
    assert_eq!(
        site.may_begin(Registrant::named(&"🔑".repeat(128))).await,
        "ok"
    );
}

#[tokio::test]
async fn adding_a_key_needs_a_session_of_that_account_from_start_to_finish() {
    let site = Site::new().await;
    let (_, alice) = site.user("alice", SD_MSS).await;
    let (_, bob) = site.user("bob", SD_MSS).await;
    let with = |token| Registrant::named("Alice").session(token);
    for token in [None, Some("made up"), Some(bob.session.as_str())] {
        assert_eq!(
            code(site.start_registration(with(token)).await),
            "username_taken"
        );
    }
    let mut spare = key(SD_MSS);
    site.add(&alice, &mut spare).await.unwrap();
    assert_eq!(
        site.login("alice", &mut spare).await.unwrap().username,
        "alice"
    );

    let challenge = site
        .start_registration(with(Some(alice.session.as_str())))
        .await
        .unwrap();
    site.end_session(alice.session.as_str()).await.unwrap();
    let response = key(SD_MSS).create(&challenge.public_key);
    assert_eq!(
        code(site.submit_registration(&challenge, response).await),
        "not_signed_in"
    );
}

#[tokio::test]
async fn an_account_holds_twenty_keys_and_each_ten_sign_ins() {
    let site = Site::new().await;
    let (mut first, alice) = site.user("alice", SD_MSS).await;
    for count in 2..=21 {
        let expected = if count <= 20 {
            "ok"
        } else {
            "too_many_credentials"
        };
        assert_eq!(code(site.add(&alice, &mut key(SD_MSS)).await), expected);
    }
    for _ in 0..12 {
        site.login("alice", &mut first).await.unwrap();
    }
    let credential = site.credential("alice").await;
    assert_eq!(credential.sign_ins, 12);
    assert!(
        credential
            .recent
            .iter()
            .map(|sign_in| sign_in.leaf.unwrap())
            .eq((2..12).rev())
    );
}

#[tokio::test]
async fn users_name_and_remove_their_own_keys_but_not_the_last() {
    let site = Site::new().await;
    let (mut first, alice) = site.user("alice", SD_MSS).await;
    let (_, bob) = site.user("bob", SD_MSS).await;
    let session = site.session(alice.session.as_str()).await.unwrap();
    let (accounts, id) = (site.accounts(), &alice.credential_id);

    accounts.rename("alice", id, "  Blue  key ").await.unwrap();
    assert_eq!(site.credential("alice").await.label, "Blue key");
    assert_eq!(
        code(accounts.rename("alice", id, "\x07").await),
        "invalid_label"
    );
    assert_eq!(
        code(accounts.rename("bob", id, "mine").await),
        "no_such_credential"
    );
    assert_eq!(
        code(site.remove_credential(&session, &bob.credential_id).await),
        "no_such_credential"
    );
    assert_eq!(
        code(site.remove_credential(&session, id).await),
        "last_credential"
    );

    site.add(&alice, &mut key(SD_MSS)).await.unwrap();
    let begun = [
        site.start_login(Some("alice")).await.unwrap(),
        site.start_login(None).await.unwrap(),
    ];
    site.remove_credential(&session, id).await.unwrap();
    assert_eq!(site.standing(&alice.session).await, "not_signed_in");
    for challenge in &begun {
        assert_eq!(
            code(site.answer(challenge, &mut first).await),
            "unknown_credential"
        );
    }
    assert_eq!(
        site.trail("alice").await,
        ["registered", "registered", "removed"]
    );
}

#[tokio::test]
async fn someone_who_lost_their_key_enrols_once_with_the_newest_link() {
    let site = Site::new().await;
    let (_, alice) = site.user("alice", SD_MSS).await;
    let accounts = site.accounts();
    assert_eq!(
        accounts
            .revoke(&alice.credential_id.to_uppercase())
            .await
            .unwrap(),
        "alice"
    );
    assert_eq!(
        code(accounts.revoke(&alice.credential_id).await),
        "no_such_credential"
    );
    assert_eq!(
        site.may_begin(Registrant::named("alice")).await,
        "username_taken"
    );
    assert_eq!(
        code(accounts.create_enrolment("nobody", HOUR).await),
        "unknown_account"
    );

    let start = async |token| site.start_registration(Registrant::enrolment(token)).await;
    let expired = accounts
        .create_enrolment("alice", Duration::ZERO)
        .await
        .unwrap();
    assert_eq!(code(start(expired.as_str()).await), "invalid_enrolment");
    let replaced = accounts.create_enrolment("alice", HOUR).await.unwrap();
    let link = accounts.create_enrolment("alice", HOUR).await.unwrap();
    assert_eq!(code(start(replaced.as_str()).await), "invalid_enrolment");

    let tabs = [
        start(link.as_str()).await.unwrap(),
        start(link.as_str()).await.unwrap(),
    ];
    let mut new = key(SD_MSS);
    for (tab, expected) in tabs.iter().zip(["ok", "invalid_enrolment"]) {
        let response = key(SD_MSS).create(&tab.public_key);
        let response = if expected == "ok" {
            new.create(&tab.public_key)
        } else {
            response
        };
        assert_eq!(
            code(site.submit_registration(tab, response).await),
            expected
        );
    }
    assert_eq!(
        site.login("alice", &mut new).await.unwrap().username,
        "alice"
    );
}

#[tokio::test]
async fn nothing_of_a_deleted_account_works_for_its_successor() {
    let site = Site::new().await;
    let (accounts, mut spare) = (site.accounts(), key(SD_MSS));
    let (_, alice) = site.user("alice", Algorithm::Es256).await;
    let ids = [
        site.add(&alice, &mut spare).await.unwrap().user_id,
        site.login("ALICE", &mut spare).await.unwrap().user_id,
        site.session(alice.session.as_str()).await.unwrap().user_id,
        accounts.get("alice").await.unwrap().user_id,
    ];
    assert_eq!(ids, [alice.user_id.as_str(); 4]);
    let link = accounts.create_enrolment("alice", HOUR).await.unwrap();
    accounts.delete("alice").await.unwrap();

    let heir = site.heir("alice", &mut spare).await;
    assert_eq!(site.standing(&alice.session).await, "not_signed_in");
    assert_eq!(
        site.may_begin(Registrant::enrolment(link.as_str())).await,
        "invalid_enrolment"
    );
    assert_eq!(
        code(accounts.end_sessions(&alice.user_id).await),
        "unknown_account"
    );
    assert_eq!(site.standing(&heir.session).await, "ok");
    accounts.end_sessions(&heir.user_id).await.unwrap();
    assert_eq!(site.standing(&heir.session).await, "not_signed_in");
}

#[tokio::test]
async fn accounts_and_events_come_in_pages() {
    let site = Site::new().await;
    for name in ["Carol", "alice", "Bob"] {
        site.user(name, SD_MSS).await;
    }
    let accounts = site.accounts().list(Some("ALICE"), 1).await.unwrap();
    assert!(accounts.iter().map(|account| &account.username).eq(["Bob"]));
    let newest = site.accounts().events(None, None, 1).await.unwrap();
    let older = site
        .accounts()
        .events(None, Some(&newest[0].id), 9)
        .await
        .unwrap();
    assert!(
        newest
            .iter()
            .chain(&older)
            .map(|event| &event.username)
            .eq(["Bob", "alice", "Carol"])
    );
}

#[tokio::test]
async fn a_passkey_of_webauthn_rs_is_imported_and_signs_in() {
    let origin = Url::parse(ORIGIN).unwrap();
    let theirs = WebauthnBuilder::new("example.com", &origin)
        .unwrap()
        .build()
        .unwrap();
    let uuid = Uuid::from_bytes([7; 16]);
    let (options, state) = theirs
        .start_passkey_registration(uuid, "alice", "Alice", None)
        .unwrap();
    let mut key = key(Algorithm::Es256);
    key.flags |= USER_VERIFIED;
    let response = key.create(&serde_json::to_value(options.public_key).unwrap());
    let passkey =
        theirs.finish_passkey_registration(&serde_json::from_value(response).unwrap(), &state);

    let site = Site::new().await;
    let imported = ImportedCredential::from_passkey(passkey.unwrap(), uuid.as_bytes());
    site.accounts()
        .import("alice", imported.clone())
        .await
        .unwrap();
    assert_eq!(
        code(site.accounts().import("bob", imported).await),
        "credential_exists"
    );
    let signed = site.login_nameless(&mut key).await.unwrap();
    assert_eq!(
        (signed.username.as_str(), signed.user_verified),
        ("alice", true)
    );
}

#[tokio::test]
async fn what_has_expired_is_refused_at_once_and_swept_later() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let (mut key, alice) = site.user("alice", SD_MSS).await;
    let challenge = site.begin("bob").await;
    site.link("alice").await;
    assert_eq!(site.sweep().await.unwrap(), 0);

    let pass_days = async |days: i64| {
        for kind in ["ceremony", "session", "enrolment", "event"] {
            tamper(&store, kind, |entry| {
                entry.expires = entry.expires.map(|at| at - days * 86_400_000)
            })
            .await;
        }
    };
    pass_days(1).await;
    assert_eq!(
        code(
            site.submit_registration(&challenge, key.create(&challenge.public_key))
                .await
        ),
        "unknown_ceremony"
    );
    assert_eq!(site.standing(&alice.session).await, "not_signed_in");
    assert_eq!(
        (site.sweep().await.unwrap(), site.trail("alice").await.len()),
        (3, 2)
    );
    pass_days(400).await;
    assert_eq!(
        (site.sweep().await.unwrap(), site.trail("alice").await.len()),
        (2, 0)
    );
}

#[tokio::test]
async fn a_flood_of_ceremonies_is_capped_and_shuts_nobody_out() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |config| config.max_ceremonies = 32).await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    for _ in 0..200 {
        site.begin("nobody").await;
        // One more entry is the key of the sign-ins' tokens.
        assert!(entries(&store, "ceremony").await.len() <= 32 + 2 + 1);
    }
    assert_eq!(code(site.login("alice", &mut key).await), "ok");
    site.user("bob", SD_MSS).await;
}

#[tokio::test]
async fn tokens_are_not_stored_and_records_are_not_shown() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let (key, alice) = site.user("alice", SD_MSS).await;
    let link = site.link("alice").await;
    let challenge = site.start_login(Some("alice")).await.unwrap();

    let mut stored = String::new();
    for kind in ["account", "ceremony", "session", "enrolment", "event"] {
        stored.extend(
            entries(&store, kind)
                .await
                .into_iter()
                .flat_map(|entry| [entry.key, entry.value]),
        );
    }
    let account = site.accounts().get("alice").await.unwrap();
    let shown = format!(
        "{alice:?} {link:?} {challenge:?} {store:?} {}",
        serde_json::json!(account)
    );
    for token in [alice.session.as_str(), link.as_str(), &challenge.ceremony] {
        assert!(!stored.contains(token) && !shown.contains(token));
    }
    let account: serde_json::Value =
        serde_json::from_str(&entries(&store, "account").await[0].value).unwrap();
    let record = account["credentials"][0]["key"].as_str().unwrap();
    assert!(!shown.contains(record) && !shown.contains(&b64(&key.base_id)));
}
