//! The stateless algorithms, and attestation.

use ctap_types::ctap2::{
    client_pin, credential_management, get_assertion, get_info, make_credential,
};
use pq_sig::Suite;
use pqsk_ctap::Action;
use pqsk_ctap::testing::{Error, Registration, SignIn, TestKey, field};
use sha2::{Digest, Sha256};
use sk_cbor::{Value, cbor_array, cbor_map};

use crate::support::*;

#[test]
fn es256_eddsa_and_ml_dsa_sign_in_without_writing() {
    let mut key = TestKey::new(1);
    for algorithm in [ES256, EDDSA, ML_DSA_44] {
        let request = Registration::offering(&[algorithm]);
        for request in [request.clone(), request.discoverable(b"a")] {
            let credential = key.register(&request).unwrap();
            assert_eq!(int(&credential.cose_key, 3), algorithm);
            key.replug().unwrap();
            let writes = key.flash.writes();
            let assertion = key.assertion(&SignIn::with(&credential)).unwrap();
            assert!(is_signed(
                &credential.cose_key,
                &assertion.message,
                &assertion.signature
            ));
            assert_eq!(
                (&assertion.message[33..37], key.flash.writes()),
                (&[0; 4][..], writes)
            );
        }
    }
}

#[test]
fn the_batch_key_attests_every_algorithm_as_es256_even_after_a_reset() {
    let mut key = TestKey::new(2);
    allow_provisioning(&mut key);
    let certificate = provision(&mut key).unwrap();
    key.replug().unwrap();
    key.call(0x07, None).unwrap();
    let offers = [ES256, EDDSA, ML_DSA_44].map(|algorithm| Registration::offering(&[algorithm]));
    let suites = [
        Registration::of(Suite::DEFAULT),
        Registration::enveloped(Suite::DEFAULT),
    ];
    for request in offers.iter().chain(&suites) {
        let credential = key.register(request).unwrap();
        let statement = field(&credential.response, 3).unwrap();
        assert_eq!(int(&statement, "alg"), ES256);
        assert_eq!(
            field(&statement, "x5c"),
            Some(cbor_array![&certificate[..]])
        );
        assert!(is_es256(
            &batch_key(),
            &credential.message,
            &bytes(&statement, "sig")
        ));
        assert_eq!(credential.message[37..53], [9; 16]);
    }
}

#[test]
fn provisioning_refuses_mistakes_and_happens_once() {
    let mut key = TestKey::new(3);
    assert_eq!(provision(&mut key), Err(NOT_ALLOWED));
    allow_provisioning(&mut key);
    let point = batch_key().to_encoded_point(false);
    // No key, another key, and a certificate that is too long.
    for (private, padding) in [(0, 0), (8, 0), (7, 1024 - point.len())] {
        let argument = [
            &[9; 16],
            &[private; 32][..],
            point.as_bytes(),
            &vec![0; padding],
        ]
        .concat();
        assert_eq!(key.vendor(None, 4, &argument), Err(INVALID_PARAMETER));
    }

    provision(&mut key).unwrap();
    assert_eq!(key.board().last_prompt, Some((Action::Provision, None)));
    assert_eq!(
        field(&key.vendor(None, 1, &[]).unwrap(), 9),
        Some(true.into())
    );
    assert_eq!(provision(&mut key), Err(NOT_ALLOWED));
}

/// `ctap-types` is Nitrokey's and SoloKeys' CTAP codec, and shares no code with OpenSK.
#[test]
fn ctap_types_decodes_the_classical_traffic() -> Result<(), Error> {
    macro_rules! decode {
        ($module:ident, $value:expr) => {{
            let mut bytes = Vec::new();
            sk_cbor::write($value, &mut bytes).unwrap();
            cbor_smol::cbor_deserialize::<$module::Response>(&bytes).unwrap()
        }};
    }
    let mut key = TestKey::new(4);
    let info = decode!(get_info, key.call(0x04, None)?);
    assert_eq!(
        (info.max_msg_size, info.max_cred_id_length),
        (Some(7609), Some(285))
    );
    assert!(info.algorithms.is_none());

    for (algorithm, user) in [(ES256, b"a"), (EDDSA, b"b")] {
        let request = Registration::offering(&[algorithm]);
        for request in [request.clone(), request.discoverable(user)] {
            let credential = key.register(&request)?;
            let made = decode!(make_credential, credential.response.clone());
            let Some(ctap_types::ctap2::AttestationStatement::Packed(statement)) = made.att_stmt
            else {
                panic!("not packed");
            };
            assert!(is_signed(
                &credential.cose_key,
                &credential.message,
                &statement.sig
            ));

            let assertion = key.lose(&credential)?;
            let got = decode!(get_assertion, assertion.response);
            assert_eq!(got.credential.id[..], credential.id);
            assert!(is_signed(
                &credential.cose_key,
                &assertion.message,
                &got.signature
            ));
        }
    }

    let token = manager(&mut key);
    let agreement = decode!(
        client_pin,
        key.call(0x06, Some(cbor_map! { 1 => 2, 2 => 2 }))?
    );
    assert!(agreement.key_agreement.is_some());
    let site: Value = cbor_map! { 1 => &Sha256::digest(SITE)[..] };
    let listed = decode!(credential_management, key.manage(&token, 4, Some(site))?);
    assert_eq!(listed.total_credentials, Some(2));
    assert!(listed.public_key.is_some());
    Ok(())
}
