//! Ceremonies that other people's keys and browsers made, as captured by py_webauthn.

use pqsk_rp::store::MemoryStore;
use pqsk_rp::{Challenge, ImportedCredential, Registrant, Url};
use serde_json::{Value, json};

use crate::key::{b64, unb64};
use crate::site::{Site, code, store_as_format_1, tamper};

#[tokio::test]
#[ignore = "needs the folder of vectors in PQSK_VECTORS"]
async fn captures_of_py_webauthn_verify() {
    let folder = std::env::var("PQSK_VECTORS").expect("PQSK_VECTORS");
    let text = std::fs::read_to_string(format!("{folder}/py-webauthn-captures.json")).unwrap();
    let file: Value = serde_json::from_str(&text).unwrap();
    let cases = file["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 16);
    for case in cases {
        let name = &case["name"];
        assert_eq!(
            replay(case, case["credential"].clone()).await,
            "ok",
            "{name}"
        );

        // A space changes the hash and nothing else, which only an unsigned registration survives.
        let mut altered = case["credential"].clone();
        let client_data = &mut altered["response"]["clientDataJSON"];
        *client_data = b64(&[&unb64(client_data)[..], b" "].concat()).into();
        let is_none = |object| unb64(object).starts_with(b"\xa3\x63fmt\x64none");
        let expected = match case["credential"]["response"].get("attestationObject") {
            Some(object) if is_none(object) => "ok",
            Some(_) => "invalid_attestation",
            None => "invalid_signature",
        };
        assert_eq!(replay(case, altered).await, expected, "{name}");
    }
}

async fn replay(case: &Value, credential: Value) -> &'static str {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |config| {
        let origins = case["origin"]
            .as_array()
            .map_or(std::slice::from_ref(&case["origin"]), Vec::as_slice);
        config.origins = origins
            .iter()
            .map(|origin| Url::parse(origin.as_str().unwrap()).unwrap())
            .collect();
        config.rp_id = case["rpId"].as_str().unwrap().into();
    })
    .await;
    // The library always draws its own challenge, so the captured one is put in its place.
    let plant = async |drawn: &Challenge| {
        let [drawn, captured] =
            [&drawn.public_key["challenge"], &case["challenge"]].map(Value::to_string);
        tamper(&store, "ceremony", |entry| {
            entry.value = entry.value.replace(&drawn, &captured)
        })
        .await;
    };
    if case["ceremony"] == "registration" {
        let challenge = site
            .start_registration(Registrant::named("alice"))
            .await
            .unwrap();
        plant(&challenge).await;
        return code(site.submit_registration(&challenge, credential).await);
    }

    let handle = credential["response"]
        .get("userHandle")
        .map_or(b"unsent".to_vec(), unb64);
    let mut imported = ImportedCredential::new(
        unb64(&credential["rawId"]),
        unb64(&case["publicKey"]),
        handle,
    );
    imported.counter = case["storedSignCount"]
        .as_u64()
        .unwrap()
        .try_into()
        .unwrap();
    site.accounts().import("alice", imported).await.unwrap();
    // A token decides its own challenge, so this one needs a stored ceremony.
    let mut challenge = site.start_login(Some("alice")).await.unwrap();
    let id = site.credential("alice").await.id;
    let login = json!({"account": "alice", "listed": [[id, id]], "is_retry": false});
    let stored = json!({"challenge": case["challenge"], "purpose": {"login": login}});
    store_as_format_1(&store, &mut challenge, stored).await;
    code(
        site.submit(&challenge, credential)
            .await
            .inspect(|signed| assert!(!signed.clone_warning)),
    )
}
