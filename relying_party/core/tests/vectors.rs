//! Other people's ceremonies, replayed byte for byte: the section "Test Vectors" of WebAuthn
//! Level 3, and what py_webauthn captured of real keys and browsers.

use std::time::{Duration, SystemTime};

use pqsk_rp_core::encoding::{b64, from_b64};
use pqsk_rp_core::{
    Config, Credential, Error, RelyingParty, Requirement, Result, TrustAnchor, User, Verdict,
};
use serde_json::{Value, from_value, json};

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
    let file = read("w3c-webauthn");
    assert_eq!(file["vectors"].as_object().unwrap().len(), EXPECTED.len());
    for (name, lax, strict) in EXPECTED {
        let vector = &file["vectors"][name];
        for (trusting, expected) in [(false, lax), (true, strict)] {
            let rp = party(&file, trusting);
            let registered = register(&rp, exchange(vector, "registration", ""));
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
            sign_in(&rp, &credential, exchange(vector, "authentication", "")).expect(name);
        }
    }
}

#[test]
#[ignore = "needs the folder of vectors in PQSK_VECTORS"]
fn w3c_the_android_vector_fails_only_for_its_empty_lists() {
    let file = read("w3c-webauthn");
    let (rp, vector) = (party(&file, true), &file["vectors"]["android-key-es256"]);
    let error = register(&rp, exchange(vector, "registration", "")).unwrap_err();
    assert!(
        error.to_string().contains("keystore made its key"),
        "{error}"
    );

    // The object ends with the authenticator data, and those with a P-256 key of 77 bytes.
    let object = bytes(&vector["registration"]["attestationObject"]);
    let id = bytes(&vector["registration"]["credential_id"]);
    let credential = Credential::from_cose(&id, &object[object.len() - 77..]).unwrap();
    sign_in(&rp, &credential, exchange(vector, "authentication", "")).unwrap();
}

#[test]
#[ignore = "needs the folder of vectors in PQSK_VECTORS"]
fn w3c_no_signature_covers_other_client_data() {
    let file = read("w3c-webauthn");
    let rp = party(&file, false);
    // A space changes the hash and nothing else.
    const SPACE: &str = "20";
    for (name, ..) in EXPECTED.iter().filter(|(_, lax, _)| !lax.contains('_')) {
        let vector = &file["vectors"][name];
        let refusal = register(&rp, exchange(vector, "registration", SPACE)).err();
        let expected = (!name.starts_with("none")).then_some("invalid_attestation");
        assert_eq!(refusal.map(|error| error.code()), expected, "{name}");

        let credential = register(&rp, exchange(vector, "registration", "")).unwrap();
        let refusal =
            sign_in(&rp, &credential, exchange(vector, "authentication", SPACE)).unwrap_err();
        assert_eq!(refusal.code(), "invalid_signature", "{name}");
    }
}

#[test]
#[ignore = "needs the folder of vectors in PQSK_VECTORS"]
fn captures_of_py_webauthn_verify() {
    let file = read("py-webauthn-captures");
    let cases = file["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 16);
    for case in cases {
        let name = &case["name"];
        assert_eq!(replay(case, case["credential"].clone()), Ok(()), "{name}");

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
        let outcome = replay(case, altered).map_or_else(|error| error.code(), |()| "ok");
        assert_eq!(outcome, expected, "{name}");
    }
}

fn replay(case: &Value, answer: Value) -> Result<()> {
    let origins = case["origin"].as_array().cloned();
    let origins = origins.unwrap_or_else(|| vec![case["origin"].clone()]);
    let config = json!({"origins": origins, "rpId": case["rpId"]});
    let rp = RelyingParty::new(from_value(config).unwrap()).unwrap();
    let challenge = unb64(&case["challenge"]);
    if case["ceremony"] == "registration" {
        return register(&rp, (challenge, answer)).map(drop);
    }
    let mut key = Credential::from_cose(&unb64(&answer["rawId"]), &unb64(&case["publicKey"]))?;
    key.counter = from_value(case["storedSignCount"].clone()).unwrap();
    sign_in(&rp, &key, (challenge, answer))
}

fn read(name: &str) -> Value {
    let folder = std::env::var("PQSK_VECTORS").expect("PQSK_VECTORS");
    let text = std::fs::read_to_string(format!("{folder}/{name}.json")).unwrap();
    serde_json::from_str(&text).unwrap()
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

/// A challenge, and the browser's answer to it.
type Exchange = (Vec<u8>, Value);

fn register(rp: &RelyingParty, (challenge, answer): Exchange) -> Result<Credential> {
    let (id, name) = (b"1", "alice");
    let begun = rp.begin_registration(
        User { id, name },
        &[],
        &Default::default(),
        now(),
        rand::fill,
    )?;
    let state = begun.with_challenge(&challenge)?.state;
    let registered = rp.finish_registration(&state, &from_value(answer).unwrap(), now())?;
    Ok(registered.credential)
}

fn sign_in(rp: &RelyingParty, key: &Credential, (challenge, answer): Exchange) -> Result<()> {
    let listed = std::slice::from_ref(key);
    let begun = rp.begin_login(Some(listed), &Default::default(), now(), rand::fill)?;
    let (state, answer) = (
        begun.with_challenge(&challenge)?.state,
        from_value(answer).unwrap(),
    );
    match rp
        .finish_login(&state, &answer, now())?
        .verify(key, rand::fill)?
    {
        Verdict::Valid(change) if !change.evidence().clone_warning => {
            change.commit(|_, _| Ok(true)).map(drop)
        }
        other => panic!("{other:?}"),
    }
}

/// One half of a W3C vector, with `tail` in hex after its client data.
fn exchange(vector: &Value, half: &str, tail: &str) -> Exchange {
    let id = b64(&bytes(&vector["registration"]["credential_id"]));
    let mut half = vector[half].clone();
    half["clientDataJSON"] = format!("{}{tail}", half["clientDataJSON"].as_str().unwrap()).into();
    let members = "clientDataJSON attestationObject authenticatorData signature".split(' ');
    let response =
        Value::from_iter(members.filter_map(|name| Some((name, b64(&bytes(half.get(name)?))))));
    let answer = json!({"id": id, "rawId": id, "type": "public-key", "response": response});
    (bytes(&half["challenge"]), answer)
}

fn unb64(text: &Value) -> Vec<u8> {
    from_b64(text.as_str().unwrap()).unwrap()
}

fn bytes(hex: &Value) -> Vec<u8> {
    hex::decode(hex.as_str().unwrap()).unwrap()
}

/// A day in 2027.
fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}
