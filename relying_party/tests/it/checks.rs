//! The checks of WebAuthn's sections 7.1 and 7.2, and what real clients send that they must allow.

use pqsk_rp::{Algorithm, Config, Registrant, Requirement, Url};
use serde_cbor_2::Value as Cbor;
use serde_json::{Value, json};

use crate::key::{Key, SD_MSS, b64, cbor_map, unb64};
use crate::site::{Site, USER_VERIFIED, code, key};

const ALGORITHMS: [Algorithm; 6] = [
    SD_MSS,
    Algorithm::MlDsa44,
    Algorithm::MlDsa65,
    Algorithm::MlDsa87,
    Algorithm::Es256,
    Algorithm::EdDsa,
];
const BACKUP_ELIGIBLE: u8 = 0x08;
const BACKED_UP: u8 = 0x10;
const HAS_EXTENSIONS: u8 = 0x80;

/// Both ceremonies must end in `expected` when a key of either family has this fault.
async fn both(configure: fn(&mut Config), fault: impl Fn(&mut Key), expected: &str) {
    for algorithm in [SD_MSS, Algorithm::Es256] {
        let site = Site::with(configure).await;
        let (mut good, mut faulty) = (key(algorithm), key(algorithm));
        let must_verify = site.config().policy.user_verification == Requirement::Required;
        good.flags |= if must_verify { USER_VERIFIED } else { 0 };
        site.join("alice", &mut good).await.unwrap();
        good.flags &= !USER_VERIFIED;
        fault(&mut good);
        fault(&mut faulty);
        assert_eq!(code(site.join("bob", &mut faulty).await), expected);
        assert_eq!(code(site.login("alice", &mut good).await), expected);
    }
}

async fn client_data(configure: fn(&mut Config), members: Value, expected: &str) {
    let members = members.as_object().unwrap();
    both(
        configure,
        |key| {
            key.client_data
                .as_object_mut()
                .unwrap()
                .extend(members.clone())
        },
        expected,
    )
    .await;
}

fn default(_: &mut Config) {}

#[tokio::test]
async fn each_algorithm_signs_in_and_no_other_signature_does() {
    let site = Site::new().await;
    for algorithm in ALGORITHMS {
        let (mut key, registered) = site.user(algorithm.name(), algorithm).await;
        let signed = site.login(algorithm.name(), &mut key).await.unwrap();
        assert_eq!(
            (registered.algorithm, signed.algorithm),
            (algorithm, algorithm)
        );
        assert_eq!(signed.tier.is_some(), algorithm == SD_MSS);

        let challenge = site.start_login(None).await.unwrap();
        let mut response = key.get(&challenge.public_key);
        key.flags |= USER_VERIFIED;
        let claim = key.get(&challenge.public_key)["response"]["authenticatorData"].take();
        response["response"]["authenticatorData"] = claim;
        let expected = if algorithm == SD_MSS {
            "retry"
        } else {
            "invalid_signature"
        };
        assert_eq!(code(site.submit(&challenge, response).await), expected);
    }
}

#[tokio::test]
async fn the_type_and_challenge_must_match() {
    client_data(default, json!({"type": "payment.get"}), "wrong_type").await;
    client_data(
        default,
        json!({"challenge": b64(&[0; 32])}),
        "wrong_challenge",
    )
    .await;
    client_data(default, json!({"challenge": ""}), "wrong_challenge").await;
    client_data(default, json!({"challenge": null}), "malformed").await;
}

#[tokio::test]
async fn the_origin_must_be_one_of_the_sites() {
    for origin in [
        "http://example.com",
        "https://example.com:8443",
        "https://sub.example.com",
        "https://example.com.example.net",
        "https://example.com@example.net",
        "https://example.com/page",
        "blob:https://example.com/1",
        "null",
        "",
    ] {
        client_data(default, json!({"origin": origin}), "wrong_origin").await;
    }
}

#[tokio::test]
async fn frames_are_refused_unless_the_site_names_their_parent() {
    let framed: fn(&mut Config) = |config| {
        config
            .top_origins
            .push(Url::parse("https://partner.example").unwrap())
    };
    let under = |top| json!({"crossOrigin": true, "topOrigin": top});
    client_data(default, json!({"crossOrigin": true}), "cross_origin").await;
    client_data(default, under("https://partner.example"), "cross_origin").await;
    client_data(framed, under("https://example.net"), "cross_origin").await;
    client_data(framed, under("https://partner.example"), "ok").await;
}

#[tokio::test]
async fn the_rp_id_and_flags_are_checked() {
    let strict: fn(&mut Config) = |config| config.policy.user_verification = Requirement::Required;
    both(
        default,
        |key| key.rp_id = Some("example.net".into()),
        "wrong_rp_id",
    )
    .await;
    both(default, |key| key.flags = USER_VERIFIED, "user_not_present").await;
    both(strict, |_| {}, "user_not_verified").await;
    both(strict, |key| key.flags |= USER_VERIFIED, "ok").await;
    both(default, |key| key.flags |= BACKED_UP, "backup_flags").await;
}

#[tokio::test]
async fn backup_flags_follow_the_provider_that_signed_last() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", Algorithm::Es256).await;
    for backed_up in [true, false, true] {
        key.flags ^= BACKUP_ELIGIBLE | BACKED_UP;
        site.login("alice", &mut key).await.unwrap();
        assert_eq!(site.credential("alice").await.backed_up, backed_up);
    }
}

#[tokio::test]
async fn authenticator_data_must_end_where_its_flags_say() {
    let outputs = cbor_map([
        ("credProtect", Cbor::Integer(2)),
        ("unheard-of", Cbor::Bool(true)),
    ]);
    let with = |flags: u8, tail: Vec<u8>| {
        move |key: &mut Key| (key.flags, key.tail) = (1 | flags, tail.clone())
    };
    both(default, with(HAS_EXTENSIONS, outputs.clone()), "ok").await;
    both(default, with(0, outputs.clone()), "malformed").await;
    both(
        default,
        with(HAS_EXTENSIONS, [outputs, vec![0]].concat()),
        "malformed",
    )
    .await;
    both(default, with(HAS_EXTENSIONS, Vec::new()), "malformed").await;
    both(
        default,
        with(HAS_EXTENSIONS, [0xa1, 0].repeat(5000)),
        "malformed",
    )
    .await;
}

#[tokio::test]
async fn sizes_are_limited() {
    client_data(
        default,
        json!({"padding": "x".repeat(16 * 1024)}),
        "malformed",
    )
    .await;
    let site = Site::new().await;
    for (len, expected) in [(0, "malformed"), (1024, "malformed"), (1023, "ok")] {
        let mut key = key(Algorithm::Es256);
        key.base_id = vec![7; len];
        assert_eq!(code(site.join("alice", &mut key).await), expected);
    }
}

#[tokio::test]
async fn the_outer_members_must_agree_with_the_inner() {
    let site = Site::new().await;
    for edit in [
        json!({"type": "password"}),
        json!({"id": "AAAA"}),
        json!({"id": "AAAA", "rawId": "AAAA"}),
    ] {
        let challenge = site.begin("alice").await;
        let mut response = key(SD_MSS).create(&challenge.public_key);
        response
            .as_object_mut()
            .unwrap()
            .extend(edit.as_object().unwrap().clone());
        assert_eq!(
            code(site.submit_registration(&challenge, response).await),
            "malformed"
        );
    }
}

#[tokio::test]
async fn a_registration_cut_short_anywhere_is_malformed() {
    let site = Site::new().await;
    let mut key = key(SD_MSS);
    key.base_id.truncate(32);
    for len in 0.. {
        let challenge = site.begin("alice").await;
        let mut response = key.create(&challenge.public_key);
        let object = &mut response["response"]["attestationObject"];
        let mut members: std::collections::BTreeMap<String, Cbor> =
            serde_cbor_2::from_slice(&unb64(object)).unwrap();
        let Some(Cbor::Bytes(auth_data)) = members.get_mut("authData") else {
            unreachable!()
        };
        let whole = len == auth_data.len();
        auth_data.truncate(len);
        *object = b64(&serde_cbor_2::to_vec(&members).unwrap()).into();
        let outcome = code(site.submit_registration(&challenge, response).await);
        assert_eq!(
            outcome,
            if whole { "ok" } else { "malformed" },
            "{len} bytes"
        );
        if whole {
            break;
        }
    }
}

#[tokio::test]
async fn one_ceremony_cannot_finish_the_other() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", Algorithm::Es256).await;
    let registration = site.begin("bob").await;
    let options = json!({"rpId": "example.com", "allowCredentials": [], "challenge": registration.public_key["challenge"]});
    assert_eq!(
        code(site.submit(&registration, key.get(&options)).await),
        "unknown_ceremony"
    );
}

#[tokio::test]
async fn a_registration_is_spent_by_its_first_answer() {
    let site = Site::new().await;
    let (_, alice) = site.user("alice", SD_MSS).await;
    let owner = Registrant::named("alice").session(Some(alice.session.as_str()));
    let challenge = site.start_registration(owner).await.unwrap();
    for expected in ["ok", "unknown_ceremony"] {
        let response = key(SD_MSS).create(&challenge.public_key);
        let outcome = site.submit_registration(&challenge, response).await;
        assert_eq!(code(outcome), expected);
    }
}

#[tokio::test]
async fn the_user_handle_must_be_the_credentials_own() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    let (bobs, _) = site.user("bob", SD_MSS).await;
    let (own, other) = (json!(b64(&key.handle)), json!(b64(&bobs.handle)));
    let padded = json!(b64(&key.handle) + "=");
    for (name, handle, expected) in [
        (Some("alice"), &own, "ok"),
        (Some("alice"), &padded, "ok"),
        // Some clients send this for none.
        (Some("alice"), &json!(""), "ok"),
        (Some("alice"), &Value::Null, "ok"),
        (Some("alice"), &other, "wrong_user_handle"),
        (None, &other, "wrong_user_handle"),
        (None, &Value::Null, "wrong_user_handle"),
    ] {
        let challenge = site.start_login(name).await.unwrap();
        let mut response = key.get(&challenge.public_key);
        response["response"]["userHandle"] = handle.clone();
        assert_eq!(code(site.submit(&challenge, response).await), expected);
    }
}

#[tokio::test]
async fn quirk_unknown_members_of_the_client_data_are_ignored() {
    let extras = json!({"other_keys_can_be_added_here": "…", "clientExtensions": {}, "tokenBinding": "unused", "crossOrigin": false});
    client_data(default, extras, "ok").await;
}

#[tokio::test]
async fn quirk_unknown_transports_are_stored_and_echoed() {
    let site = Site::new().await;
    let transports = json!(["smart-card", "usb", "cable"]);
    let challenge = site.begin("alice").await;
    let mut response = key(SD_MSS).create(&challenge.public_key);
    response["response"]["transports"] = transports.clone();
    site.submit_registration(&challenge, response)
        .await
        .unwrap();
    let options = site.start_login(Some("alice")).await.unwrap().public_key;
    assert_eq!(options["allowCredentials"][0]["transports"], transports);
}

#[tokio::test]
async fn quirk_a_counter_may_stay_at_zero_but_falling_back_is_a_warning() {
    let site = Site::with(|config| config.policy.on_clone = pqsk_rp::OnClone::Report).await;
    let (mut key, _) = site.user("alice", Algorithm::Es256).await;
    for (counter, warning) in [
        (0, false),
        (0, false),
        (5, false),
        (0, true),
        (5, true),
        (6, false),
    ] {
        key.counter = counter;
        assert_eq!(
            site.login("alice", &mut key).await.unwrap().clone_warning,
            warning,
            "at {counter}"
        );
    }
    assert_eq!(
        site.trail("alice").await,
        ["registered", "clone_warning", "clone_warning"]
    );
}

#[tokio::test]
async fn quirk_an_origin_may_have_a_port() {
    let two: fn(&mut Config) = |config| {
        config
            .origins
            .push(Url::parse("https://app.example.com:8443").unwrap())
    };
    client_data(two, json!({"origin": "https://app.example.com:8443"}), "ok").await;
    client_data(two, json!({"origin": "https://example.com:443"}), "ok").await;
    client_data(
        two,
        json!({"origin": "https://app.example.com"}),
        "wrong_origin",
    )
    .await;
}

#[tokio::test]
async fn quirk_cbor_maps_may_be_out_of_canonical_order() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", Algorithm::Es256).await;
    let (_, cose_key) = key.generate();
    let canonical = serde_cbor_2::to_vec(&serde_cbor_2::from_slice::<Cbor>(&cose_key).unwrap());
    assert_ne!(cose_key, canonical.unwrap());
    assert_eq!(code(site.login("alice", &mut key).await), "ok");
}
