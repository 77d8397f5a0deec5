//! The forward-secure signatures beside ML-DSA-44, for `pqsk bench`. This is not a stable interface.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;

use super::{OneTimeKey, Scheme, tree};
use crate::measure::time;
use crate::{identity, ml_dsa};

const MESSAGE: &[u8] = &[7; 100];
const SEED: [u8; 32] = [1; 32];

/// One scheme.
pub struct Subject {
    /// Its name in a table.
    pub name: &'static str,
    /// The bytes of what a verifier must trust, and of a signature.
    pub sizes: [usize; 2],
    /// Making a key, signing and verifying. Each gives the microseconds of one operation.
    pub batches: [Box<dyn Fn() -> f64>; 3],
}

type Stored = Option<Vec<u8>>;

/// ANT-FS, MT-ANT, the identity's scheme and ML-DSA-44, whose key is expanded beforehand. The
/// others load and save their state in memory at each signature.
pub fn subjects() -> [Subject; 4] {
    const SOUND: &str = "memory does not fail";
    [
        subject(
            ("ANT-FS", super::KEY_LEN),
            |ram| {
                let (seed, servers) = super::generate(ram, Scheme::AntFs, &SEED).expect(SOUND);
                let [a, b, c] = servers.map(|server| server.part(0).unwrap_or_default());
                let key = OneTimeKey::from_parts(0, [&a, &b, &c]);
                (seed, key.expect("the servers are honest"))
            },
            |_, ram, _| super::sign(ram, MESSAGE).expect(SOUND),
            |(seed, key), signature| key.verify(seed, MESSAGE, signature),
        ),
        subject(
            ("MT-ANT", tree::PublicKey::LEN),
            |ram| tree::generate(ram, tree::Height::DEFAULT, &SEED).expect(SOUND),
            |_, ram, _| tree::sign(ram, MESSAGE).expect(SOUND),
            |key, signature| key.verify(MESSAGE, signature).is_some(),
        ),
        subject(
            ("identity", identity::PublicKey::LEN),
            |ram| identity::generate(ram, identity::Params::DEFAULT, &SEED).expect(SOUND),
            |_, ram, _| identity::sign(ram, MESSAGE).expect(SOUND),
            |key, signature| key.verify(MESSAGE, signature).is_some(),
        ),
        subject(
            ("ML-DSA-44", ml_dsa::PUBLIC_KEY_LEN),
            |_| ml_dsa::KeyPair::new(&SEED),
            |pair, _, count| {
                let mut signature = [0; ml_dsa::SIGNATURE_LEN];
                pair.sign(MESSAGE, &[], [count; 32], &mut signature);
                signature.to_vec()
            },
            |pair, signature| {
                ml_dsa::verify(pair.public_key(), MESSAGE, &[], &signature.as_chunks().0[0])
            },
        ),
    ]
}

fn subject<Key: 'static>(
    (name, key_len): (&'static str, usize),
    generate: fn(&mut Stored) -> Key,
    sign: fn(&Key, &mut Stored, u8) -> Vec<u8>,
    verify: fn(&Key, &[u8]) -> bool,
) -> Subject {
    let mut fresh = None;
    let key = Rc::new(generate(&mut fresh));
    let (signer, signature) = (key.clone(), sign(&key, &mut fresh.clone(), 0));
    Subject {
        name,
        sizes: [key_len, signature.len()],
        batches: [
            Box::new(move || time(0..1, |_| generate(&mut None))),
            Box::new(move || {
                let mut ram = fresh.clone();
                time(0..64, |count| sign(&signer, &mut ram, count))
            }),
            Box::new(move || time(0..32, |_| assert!(verify(&key, &signature)))),
        ],
    }
}
