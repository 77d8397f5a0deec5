//! Against the `slh-dsa` crate at approved shapes, and against glitches at a small one.

use core::convert::Infallible;

use ::slh_dsa::{ParameterSet, Sha2_128f, Sha2_128s, Signature, SigningKey, VerifyingKey};

use super::*;
use crate::hash::GLITCH_IN;
use crate::kernel::Kernel;

const KEY: SecretKey = SecretKey {
    seed: [1; N],
    prf: [2; N],
    public_seed: [3; N],
};
const MESSAGE: Message<'_> = Message {
    context: b"context",
    parts: &[b"a mes", b"sage"],
};
const SMALL: Shape = shape(3, 1, 3, 4);

const fn shape(layers: u8, height: u8, fors_trees: u8, fors_height: u8) -> Shape {
    Shape {
        layers,
        height,
        fors_trees,
        fors_height,
    }
}

fn root(shape: Shape) -> Node {
    Signer::<Infallible>::new(shape, &KEY, Effort::PLAIN, &mut || Ok(()))
        .root()
        .unwrap()
}

fn sign(shape: Shape, twice: bool, randomness: u8) -> Result<Vec<u8>, SignError<Infallible>> {
    let mut out = Vec::new();
    let effort = Effort { twice, threads: 1 };
    Signer::new(shape, &KEY, effort, &mut || Ok(())).sign(MESSAGE, &[randomness; N], &mut out)?;
    Ok(out)
}

fn the_crate_accepts<P: ParameterSet>(shape: Shape, signature: &[u8]) -> bool {
    let public = [&KEY.public_seed[..], &root(shape)].concat();
    VerifyingKey::<P>::try_from(&public[..])
        .unwrap()
        .try_verify_with_context(
            b"a message",
            MESSAGE.context,
            &Signature::try_from(signature).unwrap(),
        )
        .is_ok()
}

#[test]
fn sha2_128f_agrees_with_the_slh_dsa_crate_both_ways_on_every_kernel() {
    let shape = shape(22, 3, 33, 6);
    let theirs = SigningKey::<Sha2_128f>::slh_keygen_internal(&KEY.seed, &KEY.prf, &[3; N])
        .try_sign_with_context(b"a message", MESSAGE.context, Some(&[4; N]))
        .unwrap()
        .to_bytes();
    for kernel in Kernel::available() {
        kernel.choose();
        assert!(shape.verify(&KEY.public_seed, &root(shape), MESSAGE, &theirs));
        assert!(sign(shape, false, 4).unwrap() == theirs[..]);
    }
    for randomness in 5..9 {
        let ours = sign(shape, true, randomness).unwrap();
        assert!(the_crate_accepts::<Sha2_128f>(shape, &ours));
    }
}

/// Its FORS trees are too tall to compute level by level, as ours are on a microcontroller.
#[test]
fn the_slh_dsa_crate_accepts_our_sha2_128s() {
    let shape = shape(7, 9, 14, 12);
    let ours = sign(shape, false, 4).unwrap();
    assert!(the_crate_accepts::<Sha2_128s>(shape, &ours));
}

#[test]
fn every_value_of_a_signature_counts_and_so_do_its_length_and_context() {
    let (root, signature) = (root(SMALL), sign(SMALL, false, 4).unwrap());
    let verify = |message, signature: &[u8]| SMALL.verify(&[3; N], &root, message, signature);
    assert!(verify(MESSAGE, &signature));
    for i in (0..signature.len()).step_by(N - 1) {
        let mut altered = signature.clone();
        altered[i] ^= 1;
        assert!(!verify(MESSAGE, &altered), "byte {i}");
    }
    assert!(!verify(MESSAGE, &signature[1..]));
    assert!(!verify(MESSAGE, &[&signature[..], &[0]].concat()));
    let context = b"other";
    assert!(!verify(Message { context, ..MESSAGE }, &signature));
}

#[test]
fn a_glitch_can_leave_a_valid_signature_so_each_tree_is_computed_twice() {
    let (root, right) = (root(SMALL), sign(SMALL, false, 4).unwrap());
    // What is released when each run of the kernel in turn goes wrong.
    let released = |twice| {
        let glitched = |run| {
            GLITCH_IN.set(Some(run));
            let outcome = sign(SMALL, twice, 4);
            GLITCH_IN.take().is_none().then_some(outcome)
        };
        Vec::from_iter((0..).map_while(glitched).flatten())
    };
    let is_dangerous = |s: &Vec<u8>| *s != right && SMALL.verify(&[3; N], &root, MESSAGE, s);
    assert!(released(false).iter().any(is_dangerous));
    assert!(released(true).iter().all(|signature| *signature == right));
}
