//! The section "Test Vectors" of WebAuthn Level 3, replayed byte for byte.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pqsk_rp_core::{
    Config, Credential, Error, RelyingParty, Requirement, Result, SignedIn, TrustAnchor, User,
    Verdict,
};
use serde_json::{Value, json};

/// What each registration gives without trust anchors, and with the vectors' root.
const EXPECTED: [(&str, &str, &str); 15] = [
    ("none-es256", "ES256", "untrusted_attestation"),
    ("none-es256-crossOrigin", "ES256", "untrusted_attestation"),
    ("none-es256-topOrigin", "ES256", "untrusted_attestation"),
    (
        "none-es256-long-credential-id",
        "ES256",
        "untrusted_attestation",
    ),
    ("packed-self-es256", "ES256", "untrusted_attestation"),
    ("packed-es256", "ES256", "ES256"),
    ("packed-es384", "ES384", "ES384"),
    ("packed-es512", "ES512", "ES512"),
    ("packed-rs256", "RS256", "RS256"),
    ("packed-eddsa", "EdDSA", "EdDSA"),
    (
        "packed-ed448",
        "algorithm_not_offered",
        "algorithm_not_offered",
    ),
    ("tpm-es256", "ES256", "ES256"),
    // Its authorisation lists are empty, and section 8.4 demands an origin and a purpose of them.
    (
        "android-key-es256",
        "invalid_attestation",
        "invalid_attestation",
    ),
    ("apple-es256", "ES256", "ES256"),
    ("fido-u2f-es256", "ES256", "ES256"),
];

#[test]
#[ignore = "needs the folder of vectors in PQSK_VECTORS"]
fn w3c_every_vector_registers_and_signs_in() {
    let file = file();
    assert_eq!(file["vectors"].as_object().unwrap().len(), EXPECTED.len());
    for (name, lax, strict) in EXPECTED {
        let vector = &file["vectors"][name];
        for (trusting, expected) in [(false, lax), (true, strict)] {
            let rp = party(&file, trusting);
            let registered = register(&rp, &vector["registration"]);
            let outcome = registered
                .as_ref()
                .map_or_else(Error::code, |new| new.algorithm.name());
            assert_eq!(outcome, expected, "{name}");
            let Ok(credential) = registered else { continue };
            assert_eq!(credential.attested, trusting, "{name}");
            assert_eq!(
                credential.aaguid.as_ref().unwrap().replace('-', ""),
                vector["registration"]["aaguid"]
            );
            assert_eq!(
                credential.id,
                bytes(&vector["registration"]["credential_id"])
            );
            let signed_in = sign_in(&rp, &credential, &vector["authentication"]).expect(name);
            assert!(!signed_in.evidence.clone_warning, "{name}");
        }
    }
}

#[test]
#[ignore = "needs the folder of vectors in PQSK_VECTORS"]
fn w3c_the_android_vector_fails_only_for_its_empty_lists() {
    let file = file();
    let (rp, vector) = (party(&file, true), &file["vectors"]["android-key-es256"]);
    let error = register(&rp, &vector["registration"]).unwrap_err();
    assert!(
        error.to_string().contains("keystore made its key"),
        "{error}"
    );

    // The object ends with the authenticator data, and those with a P-256 key of 77 bytes.
    let object = bytes(&vector["registration"]["attestationObject"]);
    let id = bytes(&vector["registration"]["credential_id"]);
    let credential = Credential::from_cose(&id, &object[object.len() - 77..]).unwrap();
    sign_in(&rp, &credential, &vector["authentication"]).unwrap();
}

#[test]
#[ignore = "needs the folder of vectors in PQSK_VECTORS"]
fn w3c_no_signature_covers_other_client_data() {
    let file = file();
    let rp = party(&file, false);
    // A space changes the hash and nothing else.
    let altered = |half: &Value| {
        let mut half = half.clone();
        half["clientDataJSON"] = format!("{}20", half["clientDataJSON"].as_str().unwrap()).into();
        half
    };
    for (name, ..) in EXPECTED.iter().filter(|(_, lax, _)| !lax.contains('_')) {
        let vector = &file["vectors"][name];
        let refusal = register(&rp, &altered(&vector["registration"])).err();
        let expected = (!name.starts_with("none")).then_some("invalid_attestation");
        assert_eq!(refusal.map(|error| error.code()), expected, "{name}");

        let credential = register(&rp, &vector["registration"]).unwrap();
        let refusal = sign_in(&rp, &credential, &altered(&vector["authentication"])).unwrap_err();
        assert_eq!(refusal.code(), "invalid_signature", "{name}");
    }
}

fn file() -> Value {
    let folder = std::env::var("PQSK_VECTORS").expect("PQSK_VECTORS");
    serde_json::from_str(&std::fs::read_to_string(format!("{folder}/w3c-webauthn.json")).unwrap())
        .unwrap()
}

fn party(file: &Value, trusting: bool) -> RelyingParty {
    let mut config = Config::new(file["origin"].as_str()).unwrap();
    config.top_origins = vec![file["top_origin"].as_str().unwrap().into()];
    let root = TrustAnchor::from_der(&bytes(&file["root"]["attestation_ca_cert"])).unwrap();
    // Some vectors register with verification and sign in without it.
    config.policy.user_verification = Requirement::Discouraged;
    config.policy.trust_anchors.extend(trusting.then_some(root));
    RelyingParty::new(config).unwrap()
}

fn register(rp: &RelyingParty, half: &Value) -> Result<Credential> {
    let user = User {
        id: b"1",
        name: "alice",
    };
    let ceremony = rp.begin_registration(user, &[], &Default::default(), now(), rand::fill)?;
    let state = ceremony.with_challenge(&bytes(&half["challenge"]))?.state;
    let response = response(
        &bytes(&half["credential_id"]),
        half,
        &["clientDataJSON", "attestationObject"],
    );
    Ok(rp
        .finish_registration(&state, &serde_json::from_value(response).unwrap(), now())?
        .credential)
}

fn sign_in(rp: &RelyingParty, credential: &Credential, half: &Value) -> Result<SignedIn> {
    let ceremony = rp.begin_login(
        Some(std::slice::from_ref(credential)),
        &Default::default(),
        now(),
        rand::fill,
    )?;
    let state = ceremony.with_challenge(&bytes(&half["challenge"]))?.state;
    let response = response(
        &credential.id,
        half,
        &["clientDataJSON", "authenticatorData", "signature"],
    );
    let response = serde_json::from_value(response).unwrap();
    match rp
        .finish_login(&state, &response, now())?
        .verify(credential, rand::fill)?
    {
        Verdict::Valid(change) => change.commit(|_, _| Ok(true)),
        Verdict::Retry(_) => panic!("no vector needs a retry"),
    }
}

fn response(id: &[u8], half: &Value, members: &[&str]) -> Value {
    let id = BASE64_URL_SAFE_NO_PAD.encode(id);
    let members = members
        .iter()
        .map(|&name| (name, BASE64_URL_SAFE_NO_PAD.encode(bytes(&half[name]))));
    json!({"id": id, "rawId": id, "type": "public-key", "response": Value::from_iter(members)})
}

fn bytes(hex: &Value) -> Vec<u8> {
    hex::decode(hex.as_str().unwrap()).unwrap()
}

/// A day in 2027.
fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}
