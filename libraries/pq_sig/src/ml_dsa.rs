//! ML-DSA-44 (FIPS 204) from a 32-byte seed, on libcrux.
//!
//! Signing needs most of a microcontroller's RAM as stack. So each stage has a frame of its own,
//! which is gone before the next begins.

use libcrux_ml_dsa::ml_dsa_44 as ml_dsa;
use zeroize::Zeroize;

/// The length of a public key.
pub const PUBLIC_KEY_LEN: usize = 1312;
/// The length of a signature.
pub const SIGNATURE_LEN: usize = 2420;

/// The public key of `seed`.
pub fn public_key(seed: &[u8; 32]) -> [u8; PUBLIC_KEY_LEN] {
    *KeyPair::new(seed).public_key()
}

/// A signature of `message`, hedged with fresh `randomness`.
///
/// # Panics
///
/// If `context` is longer than 255 bytes.
pub fn sign(
    seed: &[u8; 32],
    message: &[u8],
    context: &[u8],
    randomness: [u8; 32],
) -> [u8; SIGNATURE_LEN] {
    let mut signature = [0; SIGNATURE_LEN];
    KeyPair::new(seed).sign(message, context, randomness, &mut signature);
    signature
}

#[inline(never)]
pub(crate) fn verify(
    key: &[u8; PUBLIC_KEY_LEN],
    message: &[u8],
    context: &[u8],
    signature: &[u8; SIGNATURE_LEN],
) -> bool {
    let key = ml_dsa::MLDSA44VerificationKey::new(*key);
    ml_dsa::verify(
        &key,
        message,
        context,
        &ml_dsa::MLDSA44Signature::new(*signature),
    )
    .is_ok()
}

/// The keys that a seed expands to, for a caller that has time before it knows the message.
pub struct KeyPair(ml_dsa::MLDSA44KeyPair);

impl KeyPair {
    /// The keys of `seed`.
    #[inline(never)]
    pub fn new(seed: &[u8; 32]) -> Self {
        Self(ml_dsa::generate_key_pair(*seed))
    }

    /// The public half.
    pub fn public_key(&self) -> &[u8; PUBLIC_KEY_LEN] {
        self.0.verification_key.as_ref()
    }

    /// As [`sign`], into `out`.
    #[inline(never)]
    pub fn sign(
        &self,
        message: &[u8],
        context: &[u8],
        randomness: [u8; 32],
        out: &mut [u8; SIGNATURE_LEN],
    ) {
        // Only this form writes in place, and only the dispatching one uses vector instructions.
        let key = &self.0.signing_key;
        let signed = if cfg!(target_pointer_width = "64") {
            ml_dsa::sign(key, message, context, randomness)
                .map(|signature| *out = *signature.as_ref())
        } else {
            ml_dsa::portable::sign_mut(key, message, context, randomness, out)
        };
        signed.expect(
            "the context is short, and rejection sampling gives up with probability 2^-256",
        );
    }
}

impl Drop for KeyPair {
    fn drop(&mut self) {
        self.0.signing_key.as_mut_slice().zeroize();
    }
}
