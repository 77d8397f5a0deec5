//! Four ways to attest a registration, for `pqsk bench`. This is not a stable interface.
//!
//! Each function runs one short batch, and returns the microseconds of one operation. Attesting
//! leaves out storage and the key's check of its own statement, which is one more verification.

use std::boxed::Box;
use std::string::{String, ToString};
use std::vec::Vec;
use std::{format, vec};

use ring::rand::SystemRandom;
use ring::signature::{self as ecdsa, EcdsaKeyPair, KeyPair, UnparsedPublicKey};
use sha2::{Digest, Sha256};

use super::vault::release;
use super::{Issuer, N, Scheme, TICKETS_PER_KEY, issue, statement, subsets};
use crate::hash::kdf;
use crate::measure::{Ram, time};
use crate::wots::Wots;

const SITE: &str = "example.com";
/// The default of `pqsk attest init`, which makes a tree of height 10.
const KEYS: u32 = 128;
const SEED: [u8; 32] = [1; 32];
/// How many different statements a batch makes or verifies.
const BATCH: u32 = TICKETS_PER_KEY;

/// One way to attest.
pub struct Method {
    /// A short name, for JSON.
    pub name: &'static str,
    /// The name in a table.
    pub label: String,
    /// Whether a quantum computer leaves it unforgeable.
    pub post_quantum: bool,
    /// The bytes of the public key, of what a key stores for one statement, and of a statement.
    pub sizes: [usize; 3],
    /// Making one ticket or key, attesting, and verifying.
    pub batches: [Box<dyn Fn() -> f64>; 3],
}

/// The schemes of this build, then WOTS+ in the hash scheme's place, and a batch key's ECDSA.
pub fn methods() -> Vec<Method> {
    let schemes = [
        ("attest-hash", Scheme::Hash),
        ("attest-bilinear", Scheme::Bilinear),
    ];
    let built = schemes
        .into_iter()
        .filter_map(|(name, scheme)| tickets(name, scheme));
    built.chain([wots(), ecdsa()]).collect()
}

fn tickets(name: &'static str, scheme: Scheme) -> Option<Method> {
    // No size or time of the bilinear scheme depends on the number of keys.
    let keys = if scheme == Scheme::Hash { KEYS } else { 1 };
    let (issuer, bundles) = issue(scheme, SITE, keys, &SEED).ok()?;
    let (full, message) = (Ram::holding(&bundles[0]), message());
    let attest = move |issuer: &Issuer, ram: &mut Ram<Vec<Vec<u8>>>| {
        let released = release(issuer, ram, &message).expect("a ticket is left");
        statement::assemble(issuer, released).expect("it is honest")
    };
    let mut ram = full.clone();
    let statements = Vec::from_iter((0..BATCH).map(|_| attest(&issuer, &mut ram)));
    let sizes = [issuer.as_bytes(), &full.0[0], &statements[0]].map(<[u8]>::len);
    let signer = issuer.clone();
    Some(Method {
        name,
        label: scheme.to_string(),
        post_quantum: scheme.is_post_quantum(),
        sizes,
        batches: [
            Box::new(move || time(0..1, |_| issue(scheme, SITE, 1, &SEED)) / f64::from(BATCH)),
            Box::new(move || {
                let mut ram = full.clone();
                time(0..BATCH, |_| attest(&signer, &mut ram))
            }),
            Box::new(move || {
                time(&statements, |s| {
                    issuer.verify(&message, s).expect("it is honest")
                })
            }),
        ],
    })
}

/// The hash scheme's work and bytes, with a WOTS+ key where it has a table of subkeys.
fn wots() -> Method {
    let wots = Wots::new(N as u8, 4).expect("these are the default suite's");
    let hash = tickets("", Scheme::Hash).expect("every build has it");
    let (issuer, _) = issue(Scheme::Hash, SITE, KEYS, &SEED).expect("128 keys are allowed");
    let (window, message) = (subsets::window(issuer.height(), 0), message());
    let path = vec![0; issuer.lengths().rest];
    let digest =
        move |issuer: &Issuer, i, r: &[u8]| issuer.selection(i, r, &[], &message).to_be_bytes();
    let leaf = move |issuer: &Issuer, i| {
        let mut leaf = [0; N];
        wots.leaves(
            &issuer.hasher(),
            &kdf(&SEED, "sk", &[])[..N],
            subsets::address(i),
            &mut leaf,
        );
        leaf
    };
    let attest = move |issuer: &Issuer, i| {
        let mut out = kdf(&SEED, "r", &[])[..N].to_vec();
        let (secret, digest) = (kdf(&SEED, "sk", &[]), digest(issuer, i, &out));
        wots.sign(
            &issuer.hasher(),
            &secret[..N],
            subsets::address(i),
            &digest,
            &mut out,
        );
        out
    };
    let signed = Vec::from_iter((0..BATCH).map(|i| (i, attest(&issuer, i), leaf(&issuer, i))));
    let [public, ticket, statement] = hash.sizes;
    let [maker, signer] = [issuer.clone(), issuer.clone()];
    let verify = move |(i, signature, expected): &(u32, Vec<u8>, [u8; N])| {
        let (hasher, (r, chains)) = (issuer.hasher(), signature.split_at(N));
        let leaf = wots.recover(
            &hasher,
            subsets::address(*i),
            &digest(&issuer, *i, r),
            chains,
        );
        assert_eq!(*leaf, *expected);
        window.climb(&hasher, *i, leaf, &path)
    };
    Method {
        name: "attest-wots",
        label: format!("WOTS+, w = {}", wots.steps() + 1),
        post_quantum: true,
        sizes: [
            public,
            ticket,
            statement - subsets::SUBKEYS * N + wots.signature_len(),
        ],
        batches: [
            Box::new(move || time(0..BATCH, |i| leaf(&maker, i))),
            Box::new(move || time(0..BATCH, |i| attest(&signer, i))),
            Box::new(move || time(&signed, &verify)),
        ],
    }
}

/// One signature, without the certificate that comes with it and must be verified too.
fn ecdsa() -> Method {
    const SOUND: &str = "the system has a generator";
    let algorithm = &ecdsa::ECDSA_P256_SHA256_ASN1_SIGNING;
    let generate = || EcdsaKeyPair::generate_pkcs8(algorithm, &SystemRandom::new()).expect(SOUND);
    let (random, message) = (SystemRandom::new(), message());
    let key = EcdsaKeyPair::from_pkcs8(algorithm, generate().as_ref(), &random).expect(SOUND);
    let point = *key.public_key();
    let sign = move || key.sign(&random, &message).expect(SOUND);
    let (public, signature) = (
        UnparsedPublicKey::new(&ecdsa::ECDSA_P256_SHA256_ASN1, point),
        sign(),
    );
    Method {
        name: "attest-ecdsa",
        label: "ring's P-256, not post-quantum".into(),
        post_quantum: false,
        sizes: [point.as_ref().len(), SEED.len(), signature.as_ref().len()],
        batches: [
            Box::new(move || time(0..BATCH, |_| generate())),
            Box::new(move || time(0..BATCH, |_| sign())),
            Box::new(move || {
                time(0..BATCH, |_| {
                    public
                        .verify(&message, signature.as_ref())
                        .expect("it is honest")
                })
            }),
        ],
    }
}

/// About as long as the `authData` of a default credential, with a `clientDataHash`.
fn message() -> [u8; 512] {
    let mut message = [7; 512];
    message[..32].copy_from_slice(&Sha256::digest(SITE));
    message
}
