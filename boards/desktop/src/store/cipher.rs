//! Encryption under a passphrase, for stores and archives.

use std::ops::Range;
use std::path::Path;

use argon2::{Algorithm, Argon2, Block, Params, Version};
use chacha20poly1305::{AeadInPlace, KeyInit, XChaCha20Poly1305};
use pqsk_client::secret::random;
use zeroize::Zeroizing;

use crate::Error;

const COSTS: Range<usize> = 0..12;
const SALT: Range<usize> = 12..28;
const NONCE: Range<usize> = 28..52;
const TAG: Range<usize> = 52..68;

/// Argon2id's memory in KiB, passes and lanes: the second recommendation of RFC 9106.
const NEW_COSTS: [u32; 3] = [64 * 1024, 3, 4];
/// What a file may ask for.
const MAX_COSTS: [u32; 3] = [2 * 1024 * 1024, 16, 16];

/// A page's nonce and tag.
pub(super) type Seal = [u8; SEAL_LEN];
pub(super) const SEAL_LEN: usize = TAG.end - NONCE.start;

/// What opens a file.
#[derive(Clone)]
pub(super) enum Secret {
    Passphrase(Zeroizing<String>),
    /// The key that the passphrase gives, as the keyring holds it.
    Key(Zeroizing<[u8; 32]>),
}

/// The key that a passphrase gives, and how to derive it again.
pub(super) struct Cipher {
    costs: [u32; 3],
    pub(super) salt: [u8; 16],
    pub(super) key: Zeroizing<[u8; 32]>,
}

impl Cipher {
    /// A file's head ends with the cipher's fields. All of it before the tag is authenticated.
    pub(super) const FIELDS_LEN: usize = TAG.end;

    pub(super) fn new(passphrase: &str) -> Result<Self, Error> {
        if passphrase.is_empty() {
            return Err(Error::EmptyPassphrase);
        }
        Ok(Self::derive(passphrase, NEW_COSTS, random()).expect("the default costs are valid"))
    }

    /// Encrypts `body` in place, and fills in the fields at the end of `head`.
    pub(super) fn encrypt(&self, head: &mut [u8], body: &mut [u8]) {
        let start = head.len() - Self::FIELDS_LEN;
        // Copies of a store share a key, so a counter would repeat.
        let nonce = random::<24>();
        let fields = &mut head[start..];
        fields[COSTS].copy_from_slice(self.costs.map(u32::to_be_bytes).as_flattened());
        fields[SALT].copy_from_slice(&self.salt);
        fields[NONCE].copy_from_slice(&nonce);
        let (associated, tag) = head.split_at_mut(start + TAG.start);
        let made = self
            .aead()
            .encrypt_in_place_detached(&nonce.into(), associated, body);
        tag.copy_from_slice(&made.expect("the flash is far below the cipher's limit"));
    }

    /// Decrypts the `body` of the file at `path` in place, and returns its cipher.
    pub(super) fn decrypt(
        secret: &Secret,
        head: &[u8],
        body: &mut [u8],
        path: &Path,
    ) -> Result<Self, Error> {
        let start = head.len() - Self::FIELDS_LEN;
        let (associated, fields) = (&head[..start + TAG.start], &head[start..]);
        let costs = [0, 4, 8].map(|at| u32::from_be_bytes(field(&fields[COSTS], at..at + 4)));
        let salt = Self::salt(head);
        let cipher = match secret {
            Secret::Key(key) => Self {
                costs,
                salt,
                key: key.clone(),
            },
            Secret::Passphrase(passphrase) => Self::derive(passphrase, costs, salt)
                .ok_or_else(|| Error::Damaged(path.to_owned()))?,
        };
        cipher
            .aead()
            .decrypt_in_place_detached(fields[NONCE].into(), associated, body, fields[TAG].into())
            .map_err(|_| Error::WrongPassphrase)?;
        Ok(cipher)
    }

    /// The salt in a file's head, which also names its key.
    pub(super) fn salt(head: &[u8]) -> [u8; 16] {
        field(&head[head.len() - Self::FIELDS_LEN..], SALT)
    }

    /// Encrypts one page in place. The nonce is random, as a restored store repeats any counter.
    pub(super) fn encrypt_page(&self, page: &mut [u8]) -> Seal {
        let nonce = random::<24>();
        let tag = self
            .aead()
            .encrypt_in_place_detached(&nonce.into(), &[], page);
        let tag = tag.expect("a page is far below the cipher's limit");
        field(&[&nonce[..], &tag].concat(), 0..SEAL_LEN)
    }

    /// Decrypts one page in place, and says whether it is the one that `seal` was made for.
    pub(super) fn decrypt_page(&self, page: &mut [u8], seal: &Seal) -> bool {
        let (nonce, tag) = seal.split_at(NONCE.len());
        self.aead()
            .decrypt_in_place_detached(nonce.into(), &[], page, tag.into())
            .is_ok()
    }

    fn aead(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&*self.key).into())
    }

    fn derive(passphrase: &str, costs: [u32; 3], salt: [u8; 16]) -> Option<Self> {
        if costs.iter().zip(MAX_COSTS).any(|(&cost, max)| cost > max) {
            return None;
        }
        let params = Params::new(costs[0], costs[1], costs[2], None).ok()?;
        let mut memory = Zeroizing::new(vec![Block::new(); params.block_count()]);
        let mut key = Zeroizing::new([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(passphrase.as_bytes(), &salt, &mut *key, &mut *memory)
            .ok()?;
        Some(Self { costs, salt, key })
    }
}

pub(super) fn field<const N: usize>(bytes: &[u8], range: Range<usize>) -> [u8; N] {
    bytes[range]
        .try_into()
        .expect("a field's range is as long as its type")
}
