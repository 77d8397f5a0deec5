//! What OpenSK does for ES256, it does for sd-MSS.

use pq_sig::Suite;
use pqsk_ctap::testing::{Assertion, Credential, Registration, TestKey, field};
use sha2::{Digest, Sha256};
use sk_cbor::{Value, cbor_map};

use crate::support::*;

fn outputs(assertion: &Assertion) -> Value {
    sk_cbor::read(&assertion.message[37..assertion.message.len() - 32]).unwrap()
}

fn both_kinds() -> [Registration; 2] {
    [
        Registration::enveloped(Suite::DEFAULT),
        Registration::of(Suite::DEFAULT).discoverable(b"a"),
    ]
}

#[test]
fn hmac_secret_and_cred_blob_are_signed_and_outlive_an_epoch() {
    let secret_of = |key: &mut TestKey, credential: &mut Credential| {
        let (shared, public) = key.agree().unwrap();
        let salt = shared.encrypt(&[5; 32]);
        let input = cbor_map! { 1 => public, 2 => &salt[..], 3 => shared.authenticate(&salt) };
        let mut sign_in = key.hinted(credential);
        sign_in.extensions = Some(cbor_map! { "credBlob" => true, "hmac-secret" => input });
        let assertion = key.assertion(&sign_in).unwrap();
        credential.verify(&assertion).unwrap();
        assert_eq!(bytes(&outputs(&assertion), "credBlob"), [6; 32]);
        shared.decrypt(&bytes(&outputs(&assertion), "hmac-secret"))
    };
    let mut key = TestKey::new(2);
    let secrets = both_kinds().map(|mut request| {
        request.extensions = Some(cbor_map! { "credBlob" => vec![6u8; 32], "hmac-secret" => true });
        let mut credential = key.register(&request).unwrap();
        assert_eq!(
            credential.extensions,
            Some(cbor_map! { "credBlob" => true, "hmac-secret" => true })
        );
        let secret = secret_of(&mut key, &mut credential);
        key.config.restored = true;
        key.replug().unwrap();
        assert_eq!(secret_of(&mut key, &mut credential), secret);
        secret
    });
    assert_ne!(secrets[0], secrets[1]);
}

#[test]
fn large_blobs_and_their_key_are_kept() {
    let mut key = TestKey::new(3);
    let mut request = Registration::of(Suite::DEFAULT).discoverable(b"a");
    request.extensions = Some(cbor_map! { "largeBlobKey" => true });
    let credential = key.register(&request).unwrap();
    let mut sign_in = key.hinted(&credential);
    sign_in.extensions = request.extensions;
    assert_eq!(
        bytes(&key.assertion(&sign_in).unwrap().response, 7),
        bytes(&credential.response, 5)
    );

    for len in [2048, 100] {
        let mut array = vec![len as u8; len - 16];
        array.extend(&Sha256::digest(&array)[..16]);
        key.call(
            0x0C,
            Some(cbor_map! { 2 => &array[..], 3 => 0, 4 => len as u64 }),
        )
        .unwrap();
        key.replug().unwrap();
        let response = key
            .call(0x0C, Some(cbor_map! { 1 => 2048, 3 => 0 }))
            .unwrap();
        assert_eq!(field(&response, 1), Some(array.into()));
    }
}
