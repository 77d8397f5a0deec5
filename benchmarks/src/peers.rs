//! The signatures that sd-MSS would replace, each in its fastest well-kept Rust library.
//!
//! Each peer gets its keys parsed beforehand, outside the timing. Ours does not.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self as aws, KeyPair as _};
use fn_dsa::{KeyPairGenerator as _, SigningKey as _, VerifyingKey as _};
use pq_sig::measure::time;
use rand_core::OsRng;
use slh_dsa::signature::{Keypair as _, Signer as _, Verifier as _};

use crate::speed::Subject;

/// As long as WebAuthn's shortest `authData ‖ clientDataHash`.
type Message = [u8; 69];

pub fn p256() -> Subject {
    let generate = || aws::EcdsaKeyPair::generate(&aws::ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
    let key = generate();
    let public = aws::ParsedPublicKey::new(&aws::ECDSA_P256_SHA256_ASN1, key.public_key()).unwrap();
    subject(
        "ECDSA P-256",
        key.public_key().as_ref().len(),
        [32, 64],
        generate,
        move |message| {
            key.sign(&SystemRandom::new(), message)
                .unwrap()
                .as_ref()
                .to_vec()
        },
        move |message, signature| public.verify_sig(message, signature).is_ok(),
    )
}

pub fn ml_dsa() -> Subject {
    let generate = || aws::PqdsaKeyPair::generate(&aws::ML_DSA_44_SIGNING).unwrap();
    let key = generate();
    let public = aws::ParsedPublicKey::new(&aws::ML_DSA_44, key.public_key()).unwrap();
    subject(
        "ML-DSA-44",
        key.public_key().as_ref().len(),
        [32, 128],
        generate,
        move |message| {
            let mut signature = vec![0; aws::ML_DSA_44_SIGNING.signature_len()];
            key.sign(message, &mut signature).unwrap();
            signature
        },
        move |message, signature| public.verify_sig(message, signature).is_ok(),
    )
}

pub fn falcon() -> Subject {
    use fn_dsa::{DOMAIN_NONE, FN_DSA_LOGN_512 as LOGN, HASH_ID_RAW};
    let generate = || {
        let mut private = vec![0; fn_dsa::sign_key_size(LOGN)];
        let mut public = vec![0; fn_dsa::vrfy_key_size(LOGN)];
        let mut generator = fn_dsa::KeyPairGenerator512::default();
        generator.keygen(LOGN, &mut OsRng, &mut private, &mut public);
        (private, public)
    };
    let (private, encoded) = generate();
    let mut key = fn_dsa::SigningKey512::decode(&private).unwrap();
    let public = fn_dsa::VerifyingKey512::decode(&encoded).unwrap();
    subject(
        "Falcon-512",
        encoded.len(),
        [4, 32],
        generate,
        move |message| {
            let mut signature = vec![0; fn_dsa::signature_size(LOGN)];
            key.sign(
                &mut OsRng,
                &DOMAIN_NONE,
                &HASH_ID_RAW,
                message,
                &mut signature,
            )
            .unwrap();
            signature
        },
        move |message, signature| public.verify(signature, &DOMAIN_NONE, &HASH_ID_RAW, message),
    )
}

pub fn slh_dsa<P: slh_dsa::ParameterSet + 'static>() -> Subject {
    let generate = || {
        let [secret, prf, public] = rand::random::<[[u8; 16]; 3]>();
        slh_dsa::SigningKey::<P>::slh_keygen_internal(&secret, &prf, &public)
    };
    let key = generate();
    let public = key.verifying_key();
    subject(
        P::NAME,
        public.to_bytes().len(),
        [1, 1],
        generate,
        move |message| key.sign(message).to_vec(),
        move |message, signature| {
            public
                .verify(message, &slh_dsa::Signature::try_from(signature).unwrap())
                .is_ok()
        },
    )
}

/// A peer whose batches have so many `keys` and `signatures`.
fn subject<K>(
    name: &str,
    public_key_len: usize,
    [keys, signatures]: [u8; 2],
    generate: impl Fn() -> K + 'static,
    mut sign: impl FnMut(&Message) -> Vec<u8> + 'static,
    verify: impl Fn(&Message, &[u8]) -> bool + 'static,
) -> Subject {
    let messages = (0..signatures).map(|i| [i; 69]);
    let signed: Vec<_> = messages
        .clone()
        .map(|message| (message, sign(&message)))
        .collect();
    Subject {
        name: name.into(),
        public_key_len,
        signature_len: signed
            .iter()
            .map(|(_, signature)| signature.len())
            .sum::<usize>()
            / signed.len(),
        batches: [
            Box::new(move || time(0..keys, |_| generate())),
            Box::new(move || time(messages.clone(), |message| sign(&message))),
            Box::new(move || {
                time(&signed, |(message, signature)| {
                    assert!(verify(message, signature))
                })
            }),
        ],
    }
}
