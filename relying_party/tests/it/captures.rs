//! Ceremonies that other people's keys and browsers made, as captured by py_webauthn.

use std::time::SystemTime;

use pqsk_rp_core::{Credential, RelyingParty, Result, User, Verdict};
use serde_json::{Value, from_value, json};

use crate::key::{b64, unb64};

#[test]
#[ignore = "needs the folder of vectors in PQSK_VECTORS"]
fn captures_of_py_webauthn_verify() {
    let folder = std::env::var("PQSK_VECTORS").expect("PQSK_VECTORS");
    let text = std::fs::read_to_string(format!("{folder}/py-webauthn-captures.json")).unwrap();
    let file: Value = serde_json::from_str(&text).unwrap();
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
    let (challenge, now) = (unb64(&case["challenge"]), SystemTime::now());
    if case["ceremony"] == "registration" {
        let (id, name) = (b"1", "alice");
        let begun =
            rp.begin_registration(User { id, name }, &[], &Default::default(), now, rand::fill)?;
        let state = begun.with_challenge(&challenge)?.state;
        return (rp.finish_registration(&state, &from_value(answer).unwrap(), now)).map(drop);
    }
    let mut keys = [Credential::from_cose(
        &unb64(&answer["rawId"]),
        &unb64(&case["publicKey"]),
    )?];
    keys[0].counter = from_value(case["storedSignCount"].clone()).unwrap();
    let begun = rp.begin_login(Some(&keys), &Default::default(), now, rand::fill)?;
    let (state, answer) = (
        begun.state.with_challenge(&challenge)?,
        from_value(answer).unwrap(),
    );
    let verdict = rp
        .finish_login(&state, &answer, now)?
        .verify(&keys[0], rand::fill)?;
    assert!(matches!(verdict, Verdict::Valid(change) if !change.evidence().clone_warning));
    Ok(())
}
