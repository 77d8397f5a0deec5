//! Secrets, drawn or typed.

use icu_normalizer::ComposingNormalizerBorrowed;
use rand::TryRng;
use rand::rngs::SysRng;
use zeroize::Zeroizing;

/// Bytes from the operating system's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SysRng
        .try_fill_bytes(&mut bytes)
        .expect("Linux always has a generator");
    bytes
}

/// A PIN or passphrase in NFC, so that it is the same bytes on every keyboard.
pub fn normalized(secret: &str) -> Zeroizing<String> {
    // NFC at most triples a string. Growing the buffer would leave copies behind.
    let mut text = Zeroizing::new(String::with_capacity(3 * secret.len()));
    text.extend(ComposingNormalizerBorrowed::new_nfc().normalize_iter(secret.chars()));
    text
}
