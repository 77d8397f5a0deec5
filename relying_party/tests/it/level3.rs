//! What a ceremony can ask for beyond the policy, and what the page is told afterwards.

use pqsk_rp::store::MemoryStore;
use pqsk_rp::{
    Algorithm, Challenge, LoginRequest, Registrant, RegistrationRequest, Requirement, Result, Suite,
};
use serde_json::{Value, json};

use crate::key::{SD_MSS, USER_PRESENT, b64};
use crate::site::{Site, USER_VERIFIED, code, entries, key, retry};

async fn start_login(site: &Site, name: Option<&str>, request: Value) -> Result<Challenge> {
    let request: LoginRequest = serde_json::from_value(request).unwrap();
    site.start_login_with(name, &request).await
}

fn request(request: Value) -> RegistrationRequest {
    serde_json::from_value(request).unwrap()
}

#[tokio::test]
async fn a_ceremony_can_demand_more_verification_and_never_less() {
    use Requirement::{Discouraged, Preferred, Required};
    for (policy, asked, sent) in [
        (Preferred, Required, Required),
        (Preferred, Discouraged, Preferred),
        (Discouraged, Preferred, Preferred),
        (Required, Discouraged, Required),
    ] {
        let site = Site::with(|config| config.policy.user_verification = policy).await;
        let (wish, mut key) = (json!({"userVerification": asked}), key(Algorithm::Es256));
        let without = if sent == Required {
            "user_not_verified"
        } else {
            "ok"
        };
        let request = request(wish.clone());
        assert_eq!(
            code(
                site.register(
                    Registrant::named("bob").request(&request),
                    &mut crate::site::key(SD_MSS)
                )
                .await
            ),
            without
        );

        key.flags |= USER_VERIFIED;
        site.register(Registrant::named("alice").request(&request), &mut key)
            .await
            .unwrap();
        for (flags, expected) in [
            (
                USER_PRESENT,
                if sent == Preferred { "retry" } else { without },
            ),
            (USER_PRESENT | USER_VERIFIED, "ok"),
        ] {
            let challenge = start_login(&site, Some("alice"), wish.clone())
                .await
                .unwrap();
            assert_eq!(challenge.public_key["userVerification"], json!(sent));
            key.flags = flags;
            assert_eq!(code(site.answer(&challenge, &mut key).await), expected);
        }
    }
}

#[tokio::test]
async fn a_retry_asks_for_the_same_and_salts_follow_the_hint() {
    let site = Site::new().await;
    let (mut key, registered) = site.user("alice", SD_MSS).await;
    let salt = json!({"first": "c2FsdA"});
    for name in [b64(&key.base_id), registered.credential_id] {
        let prf = json!({"eval": {"first": "AA"}, "evalByCredential": {name: salt, "AAAA": salt}});
        let wish = json!({"userVerification": "required", "hints": ["hybrid", "hybrid"], "extensions": {"prf": prf}});
        let first = start_login(&site, Some("alice"), wish).await.unwrap();
        key.flags = USER_PRESENT | USER_VERIFIED;
        let mut response = key.get(&first.public_key);
        response["response"]["signature"] = "AA".into();
        let second = retry(site.submit(&first, response).await);
        for options in [&first.public_key, &second.public_key] {
            let hinted = options["allowCredentials"][0]["id"].as_str().unwrap();
            assert_eq!(
                options["extensions"]["prf"],
                json!({"eval": {"first": "AA"}, "evalByCredential": {hinted: salt}})
            );
            assert_eq!(options["hints"], json!(["hybrid"]));
        }
        key.flags = USER_PRESENT;
        assert_eq!(
            code(site.answer(&second, &mut key).await),
            "user_not_verified"
        );
    }
}

#[tokio::test]
async fn a_registration_passes_on_its_wishes_and_keeps_what_the_client_reports() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let request = request(json!({
        "displayName": "  Alice   Liddell ",
        "residentKey": "preferred",
        "authenticatorAttachment": "cross-platform",
        "hints": ["security-key"],
        "extensions": {"prf": {}, "largeBlob": {"support": "preferred"}, "minPinLength": true},
    }));
    let challenge = site
        .start_registration(Registrant::named("alice").request(&request))
        .await
        .unwrap();
    let options = &challenge.public_key;
    assert_eq!(options["user"]["displayName"], "Alice Liddell");
    assert_eq!(options["hints"], json!(["security-key"]));
    assert_eq!(
        options["authenticatorSelection"]["residentKey"],
        "preferred"
    );
    assert_eq!(
        options["authenticatorSelection"]["authenticatorAttachment"],
        "cross-platform"
    );
    assert_eq!(
        options["extensions"],
        json!({"credProps": true, "prf": {}, "largeBlob": {"support": "preferred"}, "minPinLength": true})
    );

    let mut response = key(SD_MSS).create(options);
    response["clientExtensionResults"] = json!({
        "credProps": {"rk": true},
        "prf": {"enabled": true, "results": {"first": "c2VjcmV0"}},
        "largeBlob": "odd",
    });
    let registered = site
        .submit_registration(&challenge, response)
        .await
        .unwrap();
    let stored = site.credential("alice").await;
    assert_eq!(
        (stored.discoverable, stored.prf, stored.large_blob),
        (Some(true), Some(true), None)
    );
    assert_eq!(
        stored.aaguid.unwrap(),
        "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"
    );
    assert!(
        !entries(&store, "account").await[0]
            .value
            .contains("c2VjcmV0")
    );

    let again = Registrant::signed_in(registered.session.as_str(), None);
    assert_eq!(
        site.start_registration(again).await.unwrap().public_key["user"]["displayName"],
        "Alice Liddell"
    );
}

#[tokio::test]
async fn inputs_that_a_browser_would_refuse_are_refused_with_their_cause() {
    let site = Site::new().await;
    for (extensions, cause) in [
        (json!({"prf": true}), "prf"),
        (
            json!({"prf": {"eval": {"first": "not base64!"}}}),
            "base64url",
        ),
        (json!({"prf": {"eval": {"second": "AA"}}}), "first"),
        (json!({"largeBlob": {"support": "required"}}), "support"),
        (
            json!({"largeBlob": {"write": "A".repeat(4096)}}),
            "limit is 4096",
        ),
        (json!({"appid": "https://example.com"}), "appid"),
    ] {
        let error = start_login(&site, None, json!({"extensions": extensions}))
            .await
            .unwrap_err();
        assert!(
            error.code() == "malformed" && error.to_string().contains(cause),
            "{error}"
        );
    }
    let long = request(json!({"displayName": "x".repeat(129)}));
    let error = site
        .start_registration(Registrant::named("alice").request(&long))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("display name"), "{error}");
}

#[tokio::test]
async fn only_a_signed_in_user_registers_without_a_touch() {
    let site = Site::new().await;
    let (_, alice) = site.user("alice", SD_MSS).await;
    let conditional = request(json!({"mediation": "conditional"}));
    let own = Registrant::signed_in(alice.session.as_str(), None);
    let mut silent = key(Algorithm::Es256);
    silent.flags = 0;
    for (registrant, expected) in [
        (
            Registrant::named("bob").request(&conditional),
            "not_signed_in",
        ),
        (own, "user_not_present"),
        (own.request(&conditional), "ok"),
    ] {
        assert_eq!(code(site.register(registrant, &mut silent).await), expected);
    }
    assert_eq!(
        code(site.login("alice", &mut silent).await),
        "user_not_present"
    );
}

#[tokio::test]
async fn adding_a_key_never_makes_an_account() {
    let site = Site::new().await;
    let (_, alice) = site.user("alice", SD_MSS).await;
    let add = async |name| {
        code(
            site.register(
                Registrant::signed_in(alice.session.as_str(), name),
                &mut key(SD_MSS),
            )
            .await,
        )
    };
    assert_eq!(
        [
            add(None).await,
            add(Some("ALICE")).await,
            add(Some("bob")).await
        ],
        ["ok", "ok", "not_signed_in"]
    );
    site.accounts().delete("alice").await.unwrap();
    assert_eq!(
        [add(None).await, add(Some("alice")).await],
        ["not_signed_in"; 2]
    );
}

#[tokio::test]
async fn signals_name_every_key_under_every_handle_that_was_sent() {
    let site = Site::new().await;
    let (first, alice) = site.user("alice", Algorithm::Es256).await;
    let mut second = key(Algorithm::Es256);
    let added = site.add(&alice, &mut second).await.unwrap();
    let session = site.session(alice.session.as_str()).await.unwrap();
    let entry = async |list: &str| {
        let signals = site.signals(&session).await.unwrap();
        let mut entries = signals[list].as_array().unwrap().iter();
        entries
            .find(|entry| entry["userId"] == b64(&first.handle))
            .unwrap()
            .clone()
    };
    let accepted = |ids: &[&[u8]]| json!({"rpId": "example.com", "userId": b64(&first.handle), "allAcceptedCredentialIds": Value::from_iter(ids.iter().map(|id| b64(id)))});
    assert_eq!(
        entry("allAcceptedCredentials").await,
        accepted(&[&first.base_id, &second.base_id])
    );
    site.remove_credential(&session, &added.credential_id)
        .await
        .unwrap();
    assert_eq!(
        entry("allAcceptedCredentials").await,
        accepted(&[&first.base_id])
    );
    assert_eq!(entry("currentUserDetails").await["displayName"], "alice");
}

#[tokio::test]
async fn a_claim_of_lockout_is_noted_and_decides_nothing() {
    for (suite, noted) in [(Suite::Sdmss128Pure, true), (Suite::Sdmss128, false)] {
        let site = Site::with(|config| {
            (config.policy.lazy_commits, config.policy.suites) = (true, vec![suite])
        })
        .await;
        let (mut key, _) = site.user("alice", Algorithm::SdMss(suite)).await;
        let challenge = site.start_login(Some("alice")).await.unwrap();
        let mut response = key.get(&challenge.public_key);
        response["response"]["signature"] = b64(&[pq_sig::Marker::Exhausted.byte()]).into();
        retry(site.submit(&challenge, response).await);
        // A write before the refusal would tell a real account from a decoy.
        assert_eq!(site.credential("alice").await.lockout_reported_at, None);
        site.sweep().await.unwrap();
        assert_eq!(
            site.credential("alice").await.lockout_reported_at.is_some(),
            noted
        );
        site.login("alice", &mut key).await.unwrap();
        assert_eq!(site.credential("alice").await.lockout_reported_at, None);
    }
}
