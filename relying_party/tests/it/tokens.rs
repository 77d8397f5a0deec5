//! Sign-ins that travel in their tokens, and what keeps them as safe as stored ones.

use std::time::{Duration, SystemTime};

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use pqsk_rp::store::{MemoryStore, Store};
use pqsk_rp::{Algorithm, Challenge, PostQuantum, Requirement};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::key::{SD_MSS, b64, unb64};
use crate::site::{Site, code, entries, remove_all, retry, tamper};

/// The tokens' key, as a reader of the database sees it.
async fn secret(store: &MemoryStore) -> [u8; 32] {
    let entry = store.get("ceremony", "key").await.unwrap().unwrap();
    let key: Value = serde_json::from_str(&entry.value).unwrap();
    serde_json::from_value(key["secret"].clone()).unwrap()
}

fn open(secret: [u8; 32], challenge: &Challenge) -> Vec<u8> {
    let token = unb64(&challenge.ceremony["v1.".len()..].into());
    let cipher = XChaCha20Poly1305::new(&secret.into());
    cipher.decrypt(token[..24].into(), &token[24..]).unwrap()
}

/// `challenge` with a token of these contents, and the challenge that they give.
fn seal(secret: [u8; 32], contents: &[u8], challenge: &Challenge) -> Challenge {
    let cipher = XChaCha20Poly1305::new(&secret.into());
    let sealed = cipher.encrypt(&[0; 24].into(), contents).unwrap();
    let hash = Sha256::digest([b"pqsk sign-in challenge\0", &secret[..], contents].concat());
    let mut forged = challenge.clone();
    forged.ceremony = format!("v1.{}", b64(&[&[0; 24], &*sealed].concat()));
    forged.public_key["challenge"] = b64(&hash).into();
    forged
}

/// `challenge` with its terms passed through `edit`.
async fn forge(store: &MemoryStore, challenge: &Challenge, edit: fn(&mut Value)) -> Challenge {
    let secret = secret(store).await;
    let mut contents: Value = serde_cbor_2::from_slice(&open(secret, challenge)).unwrap();
    edit(&mut contents["state"]["terms"]);
    seal(secret, &serde_cbor_2::to_vec(&contents).unwrap(), challenge)
}

#[tokio::test]
async fn a_flood_of_starts_and_refusals_stores_nothing_and_spoils_no_ceremony() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |config| config.max_ceremonies = 4).await;
    let (mut key, _) = site.user("alice", Algorithm::Es256).await;
    let spent = site.start_login(Some("alice")).await.unwrap();
    let answer = key.get(&spent.public_key);
    site.submit(&spent, answer.clone()).await.unwrap();
    let waiting = site.start_login(Some("alice")).await.unwrap();

    let held = async || {
        (
            entries(&store, "ceremony").await,
            entries(&store, "spent").await,
        )
    };
    let before = held().await;
    for _ in 0..100 {
        let other = site.start_login(Some("alice")).await.unwrap();
        assert_eq!(
            code(site.submit(&other, answer.clone()).await),
            "wrong_challenge"
        );
    }
    site.sweep().await.unwrap();
    assert_eq!(held().await, before);
    assert_eq!(code(site.submit(&spent, answer).await), "unknown_ceremony");
    assert_eq!(code(site.answer(&waiting, &mut key).await), "ok");
}

#[tokio::test]
async fn a_valid_signature_spends_it_everywhere_and_a_refusal_where_it_fell() {
    let store = MemoryStore::new();
    let (here, there) = (
        Site::on(store.clone(), |_| {}).await,
        Site::on(store.clone(), |_| {}).await,
    );
    for (name, algorithm) in [("alice", SD_MSS), ("bob", Algorithm::Es256)] {
        let (mut key, _) = here.user(name, algorithm).await;
        let challenge = here.start_login(Some(name)).await.unwrap();
        let answer = key.get(&challenge.public_key);
        let mut wrong = answer.clone();
        wrong["response"]["signature"] = "AAAA".into();
        assert!(here.submit(&challenge, wrong).await.is_err());
        for (site, expected) in [
            (&here, "unknown_ceremony"),
            (&there, "ok"),
            (&there, "unknown_ceremony"),
        ] {
            assert_eq!(
                code(site.submit(&challenge, answer.clone()).await),
                expected
            );
        }
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let marks = entries(&store, "spent").await;
    assert_eq!(marks.len(), 2);
    let an_hour_on = (now + Duration::from_secs(3600)).as_millis() as i64;
    assert!(marks.iter().all(|mark| mark.expires > Some(an_hour_on)));
    tamper(&store, "spent", |mark| mark.expires = Some(0)).await;
    here.sweep().await.unwrap();
    assert_eq!(entries(&store, "spent").await, []);
}

#[tokio::test]
async fn a_reader_of_the_database_can_neither_revive_an_answer_nor_lower_the_policy() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let (mut key, _) = site.user("alice", Algorithm::Es256).await;
    let challenge = site.start_login(Some("alice")).await.unwrap();
    let answer = key.get(&challenge.public_key);

    let later = forge(&store, &challenge, |terms| {
        terms["expires"] = json!(1_u64 << 46)
    })
    .await;
    assert_eq!(code(site.submit(&later, answer).await), "wrong_challenge");
    let expired = forge(&store, &challenge, |terms| terms["expires"] = json!(1)).await;
    assert_eq!(
        code(site.answer(&expired, &mut key).await),
        "unknown_ceremony"
    );

    let lax = forge(&store, &challenge, |terms| {
        terms["userVerification"] = json!("discouraged")
    })
    .await;
    let strict = Site::on(store, |config| {
        config.policy.user_verification = Requirement::Required
    })
    .await;
    assert_eq!(
        code(strict.answer(&lax, &mut key).await),
        "user_not_verified"
    );
    assert_eq!(code(site.answer(&lax, &mut key).await), "ok");
}

#[tokio::test]
async fn deleting_the_ceremonies_voids_every_token_on_running_replicas() {
    let store = MemoryStore::new();
    let (here, there) = (
        Site::on(store.clone(), |_| {}).await,
        Site::on(store.clone(), |_| {}).await,
    );
    let (mut key, _) = here.user("alice", Algorithm::Es256).await;
    let challenge = here.start_login(Some("alice")).await.unwrap();
    let answer = key.get(&challenge.public_key);
    here.submit(&challenge, answer.clone()).await.unwrap();

    let contents = open(secret(&store).await, &challenge);
    remove_all(&store, "spent").await;
    remove_all(&store, "ceremony").await;
    assert_eq!(
        code(here.submit(&challenge, answer.clone()).await),
        "unknown_ceremony"
    );
    let moved = seal(secret(&store).await, &contents, &challenge);
    assert_eq!(code(here.submit(&moved, answer).await), "wrong_challenge");
    let challenge = here.start_login(Some("alice")).await.unwrap();
    assert_eq!(code(there.answer(&challenge, &mut key).await), "ok");

    tamper(&store, "ceremony", |key| key.value = "damaged".into()).await;
    assert_eq!(code(there.login("alice", &mut key).await), "ok");
}

#[tokio::test]
async fn a_tokens_length_tells_nothing_of_the_account() {
    let site = Site::with(|config| config.policy.post_quantum = PostQuantum::PerAccount).await;
    let length = async |name| site.start_login(Some(name)).await.unwrap().ceremony.len();
    let (mut short, _) = site.user("alice", SD_MSS).await;
    assert_eq!(length("alice").await, length("alica").await);

    let (mut long, _) = site.user(&"bob".repeat(20), SD_MSS).await;
    let mut lengths = Vec::new();
    for key in [&mut short, &mut long] {
        let challenge = site.start_login(None).await.unwrap();
        let mut answer = key.get(&challenge.public_key);
        answer["response"]["signature"] = "AAAA".into();
        lengths.push(retry(site.submit(&challenge, answer).await).ceremony.len());
    }
    assert_eq!(lengths[0], lengths[1]);
}

#[tokio::test]
async fn extensions_too_deep_to_read_back_are_refused_before_the_key_signs() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    let start = async |depth| {
        let nested = (0..depth).fold(json!(1), |inner, _| json!([inner]));
        let request = serde_json::from_value(json!({"extensions": {"x": nested}})).unwrap();
        site.start_login_with(None, &request).await
    };
    assert_eq!(code(start(17).await), "malformed");
    assert_eq!(
        code(site.answer(&start(16).await.unwrap(), &mut key).await),
        "ok"
    );
}

#[tokio::test]
async fn a_token_of_version_1_opens_and_others_are_refused() {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/token-1.json")).unwrap();
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let (mut key, _) = site.user("alice", Algorithm::Es256).await;
    tamper(&store, "ceremony", |entry| {
        entry.value = fixture["key"].to_string()
    })
    .await;
    let mut challenge = site.start_login(None).await.unwrap();
    challenge.public_key["challenge"] = fixture["challenge"].clone();

    let token = fixture["token"].as_str().unwrap();
    for (ceremony, expected) in [
        (token.replace("v1.", "v2."), "malformed"),
        (token[..token.len() - 4].to_owned(), "unknown_ceremony"),
        ("v1.".to_owned(), "unknown_ceremony"),
        (format!(" {token}\r\n"), "ok"),
        (format!("{token}="), "unknown_ceremony"),
    ] {
        challenge.ceremony = ceremony;
        assert_eq!(code(site.answer(&challenge, &mut key).await), expected);
    }
}
