//! Ordinary passkeys as other systems and clients hand them over: their keys, names and origins.

use pqsk_rp::store::MemoryStore;
use pqsk_rp::{Algorithm, Config, ImportedCredential, RelyingParty};
use serde_cbor_2::Value as Cbor;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::key::{b64, cbor_map, unb64};
use crate::pki::{Party, RSA_2048, RSA_3072, bytes, register, rsa_key};
use crate::site::{ORIGIN, Site, code, key};

#[tokio::test]
async fn rsa_keys_sign_in_with_their_own_padding_only() {
    let site = Site::new().await;
    for private_key in [RSA_2048, RSA_3072] {
        let [pkcs1, pss] = [Algorithm::Rs256, Algorithm::Ps256]
            .map(|algorithm| Party::with_rsa("", algorithm, private_key));
        for (own, other) in [(&pkcs1, &pss), (&pss, &pkcs1)] {
            // Some clients keep the zero with which DER marks a number as positive.
            let cose_key = rsa_key(
                own.algorithm,
                &[vec![0], own.public(-1)].concat(),
                &own.public(-2),
            );
            let (mut key, registered) = register(&site, &cose_key, "none", |_| Vec::new())
                .await
                .unwrap();
            assert_eq!(registered.algorithm, own.algorithm);
            for (signer, expected) in [(own, "ok"), (other, "invalid_signature")] {
                let challenge = site.start_login(Some(&registered.username)).await.unwrap();
                let mut response = key.get(&challenge.public_key);
                let inner = &mut response["response"];
                let hash = Sha256::digest(unb64(&inner["clientDataJSON"]));
                inner["signature"] =
                    b64(&signer.sign(&[&unb64(&inner["authenticatorData"])[..], &hash].concat()))
                        .into();
                assert_eq!(code(site.submit(&challenge, response).await), expected);
            }
        }
    }
}

#[tokio::test]
async fn a_key_that_is_weak_or_could_never_verify_is_told_why() {
    const SIZE: Option<&str> = Some("2,048 to 8,192 bits");
    let rsa = |head: &[u8], len: usize, e: &[u8]| {
        rsa_key(Algorithm::Rs256, &[head, &vec![0xff; len]].concat(), e)
    };
    let point = |algorithm: i32, curve: i32, len: usize| {
        let coordinate = || bytes(&vec![1; len]);
        cbor_map([
            (1, Cbor::from(2)),
            (3, algorithm.into()),
            (-1, curve.into()),
            (-2, coordinate()),
            (-3, coordinate()),
        ])
    };
    let site = Site::new().await;
    for (cose_key, cause) in [
        (rsa(&[], 256, &[3]), None),
        (rsa(&[], 1024, &[1, 0, 1]), None),
        (rsa(&[0; 128], 128, &[1, 0, 1]), SIZE),
        (rsa(&[0x7f], 255, &[1, 0, 1]), SIZE),
        (rsa(&[1], 1024, &[1, 0, 1]), SIZE),
        (rsa(&[], 256, &[1]), Some("exponent")),
        (rsa(&[], 256, &[1, 0, 0]), Some("exponent")),
        (point(-7, 1, 32), Some("not on its curve")),
        (point(-35, 2, 48), Some("not on its curve")),
        (point(-36, 3, 66), Some("not on its curve")),
        (point(-7, 2, 48), Some("not a valid ES256 key")),
    ] {
        let refusal = register(&site, &cose_key, "none", |_| Vec::new())
            .await
            .err()
            .map(|error| error.to_string());
        assert_eq!(refusal.is_some(), cause.is_some(), "{refusal:?}");
        assert!(
            refusal
                .zip(cause)
                .is_none_or(|(refusal, cause)| refusal.contains(cause)),
            "{cause:?}"
        );
    }
}

fn passkey(handle: u8) -> ImportedCredential {
    let (id, cose_key) = key(Algorithm::Es256).generate();
    ImportedCredential::new(id, cose_key, [handle])
}

#[tokio::test]
async fn an_import_never_merges_two_users() {
    for (first, second) in [
        ("Alice", "alice"),
        ("alice ", "alice"),
        ("alice", "ａｌｉｃｅ"),
        ("zoe\u{308}", "zoë"),
    ] {
        let site = Site::new().await;
        let accounts = site.accounts();
        accounts.import(first, passkey(1)).await.unwrap();
        assert_eq!(
            code(accounts.import(second, passkey(2)).await),
            "name_clash"
        );
        assert_eq!(accounts.get(first).await.unwrap().credentials.len(), 1);
        // One user may have two handles, or two spellings.
        accounts.import(first, passkey(3)).await.unwrap();
        accounts.import(second, passkey(1)).await.unwrap();
    }
}

#[tokio::test]
async fn an_import_keeps_the_backup_flags_and_the_model() {
    let site = Site::new().await;
    let mut imported = passkey(1);
    (
        imported.backup_eligible,
        imported.backed_up,
        imported.aaguid,
    ) = (true, true, [0xab; 16]);
    site.accounts().import("alice", imported).await.unwrap();
    let stored = site.credential("alice").await;
    assert!(stored.backed_up);
    assert_eq!(
        stored.aaguid.unwrap(),
        "abababab-abab-abab-abab-abababababab"
    );
}

#[tokio::test]
async fn extensions_and_applications_are_origins_too() {
    for (origin, stranger) in [
        (
            "chrome-extension://abcdefghijklmnop",
            "chrome-extension://ponmlkjihgfedcba",
        ),
        ("moz-extension://0a1b-2c3d", "chrome-extension://0a1b-2c3d"),
        ("android:apk-key-hash:Ab-_9", "android:apk-key-hash:ab-_9"),
    ] {
        let alone = Config::new([origin]).unwrap();
        assert!(alone.check().unwrap_err().to_string().contains("RP ID"));
        for mut config in [alone, Config::new([origin, ORIGIN]).unwrap()] {
            config.policy.open_registration = true;
            config.policy.verify_new_keys = false;
            config.rp_id = "example.com".into();
            let site = Site(RelyingParty::new(config, MemoryStore::new()).await.unwrap());
            let mut key = key(Algorithm::Es256);
            key.client_data = json!({"origin": origin});
            site.join("alice", &mut key).await.unwrap();
            site.login("alice", &mut key).await.unwrap();
            key.client_data = json!({"origin": stranger});
            assert_eq!(code(site.login("alice", &mut key).await), "wrong_origin");
        }
    }
    assert_eq!(
        Config::new(["https://bücher.example"]).unwrap().rp_id,
        "xn--bcher-kva.example"
    );
}
